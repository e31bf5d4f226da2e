//! Reads the actions that change a packet's fields and tags.

use super::actions::Context;
use super::error::{Parsed, require};
use super::items::Item;
use super::{guarded, traced, values};
use crate::protocol::{eth_type, vlan};
use crate::{Action, Effect, Field, Prerequisite, SetField};

impl Context<'_> {
    pub(super) fn field_change<'t>(
        &mut self,
        item: Item<'t>,
        before: &mut Vec<Action>,
    ) -> Parsed<'t, Action> {
        let transport = |fields: [Field; 3]| {
            let fits = |field: &Field| self.packet.implies(field.prerequisite());
            fields.into_iter().find(fits).unwrap_or(fields[0])
        };
        let field = match &*item.keyword() {
            "set_field" => {
                let (value, name) = item.arrow()?;
                return self.set(item, values::field(name)?, value);
            }
            "load" => {
                let (value, bits) = item.arrow()?;
                let bits = self.destination(bits)?;
                return Ok(self.noting_tag(Action::load(bits, values::bits(value, bits.bits())?)));
            }
            "move" | "copy_field" => {
                let (src, dst) = item.arrow()?;
                let (src, dst) = (self.source(src)?, self.destination(dst)?);
                let cause = format!("this moves {} bits into {}", src.bits(), dst.bits());
                require(src.bits() == dst.bits(), item.text, &cause, "give both sides one width")?;
                return Ok(Action::Move { src, dst });
            }
            "mod_dl_src" => Field::EthSrc,
            "mod_dl_dst" => Field::EthDst,
            "mod_nw_src" => Field::Ipv4Src,
            "mod_nw_dst" => Field::Ipv4Dst,
            "mod_nw_tos" => Field::IpTos,
            "mod_nw_ecn" => Field::IpEcn,
            "mod_nw_ttl" | "set_nw_ttl" => Field::IpTtl,
            "mod_tp_src" => transport(guarded::SOURCE_PORTS),
            "mod_tp_dst" => transport(guarded::DESTINATION_PORTS),
            "set_tunnel" | "set_tunnel64" => Field::TunId,
            _ => return self.bare_port_or_unknown(item),
        };
        if self.packet.implies(field.prerequisite()) {
            return self.set(item, field, item.required_value()?);
        }
        self.set_if_present(item, field, before)
    }

    /// A `mod_*` action whose field only some of the packets have.
    fn set_if_present<'t>(
        &mut self,
        item: Item<'t>,
        field: Field,
        before: &mut Vec<Action>,
    ) -> Parsed<'t, Action> {
        let text = item.required_value()?;
        let ports = [guarded::SOURCE_PORTS, guarded::DESTINATION_PORTS];
        match ports.into_iter().find(|ports| ports[0] == field) {
            Some(_) if !self.parser.strict => {
                let (is_source, number) = (field == Field::TcpSrc, values::number(text)?);
                return Ok(traced::action(item, Effect::SetTransportPort { is_source, number }));
            }
            // The switch does not check a bucket, and skips what does not fit the packet.
            Some([tcp, udp, sctp]) if !self.check_packet => {
                before.extend([self.set(item, tcp, text)?, self.set(item, udp, text)?]);
                return self.set(item, sctp, text);
            }
            _ => {}
        }
        if self.check_packet && self.parser.may_add_helpers && !self.in_action_set {
            let (value, mask) = values::masked(self.parser, field, text)?;
            let set = SetField::new(field, value, mask);
            if set.is_exact()
                && let Some([push, request, lookup, pop]) =
                    guarded::change(&self.packet, set.field(), set.value())
            {
                before.extend([push, request, lookup]);
                return Ok(pop);
            }
        }
        self.set(item, field, text)
    }

    fn set<'t>(&mut self, item: Item<'t>, field: Field, text: &'t str) -> Parsed<'t, Action> {
        self.check_writable(field, item.text)?;
        let (value, mask) = values::masked(self.parser, field, text)?;
        require(
            field != Field::VlanVid || mask & !value & u128::from(vlan::PRESENT) == 0,
            text,
            "a VLAN id needs the bit 0x1000 here",
            &format!("write `{:#x}`, or use `mod_vlan_vid`", value | u128::from(vlan::PRESENT)),
        )?;
        Ok(self.noting_tag(Action::set_masked(field, value, mask)))
    }

    /// Later actions may rely on a tag that `action` adds.
    fn noting_tag(&mut self, action: Action) -> Action {
        if let Action::SetField(set) = &action
            && set.field() == Field::VlanTci
        {
            // The switch's check forgets the bits that a masked write leaves alone.
            self.packet.set(Field::VlanTci, set.value(), u128::MAX);
        }
        action
    }

    pub(super) fn vlan<'t>(
        &mut self,
        item: Item<'t>,
        before: &mut Vec<Action>,
    ) -> Parsed<'t, Action> {
        let tagged = self.packet.implies(Prerequisite::Vlan);
        let keyword = item.keyword();
        let action = match &*keyword {
            "pop_vlan" | "strip_vlan" => {
                item.no_value()?;
                if self.in_action_set {
                    self.needs(Prerequisite::Vlan, item.text, item.key)?;
                } else if self.check_packet && !tagged {
                    // The switch pops only a tag that is sure to be there.
                    before.push(set_tag_bits(0, 0));
                }
                Action::PopVlan
            }
            "push_vlan" => {
                let kind = values::number(item.required_value()?)?;
                let known = matches!(kind, eth_type::VLAN | eth_type::SERVICE_VLAN);
                require(known, item.value, "this is not a tag type", "use 0x8100 or 0x88a8")?;
                Action::PushVlan(kind)
            }
            "mod_vlan_vid" | "set_vlan_vid" => {
                Action::SetVlanVid(values::bits(item.required_value()?, 12)? as u16)
            }
            "mod_vlan_pcp" | "set_vlan_pcp" => {
                Action::SetVlanPcp(values::bits(item.required_value()?, 3)? as u8)
            }
            _ => return self.bare_port_or_unknown(item),
        };
        let pushes = matches!(action, Action::PushVlan(_)) || !tagged;
        let is_full = self.check_packet && self.packet.get(Field::InnerVlanTci).value != 0;
        require(!(pushes && is_full), item.text, "the switch handles two tags at most", "pop one")?;
        self.note_tags(&action, tagged);
        // OpenFlow 1.1 and later lack the two actions that add a tag only where there is none.
        Ok(match action {
            action if !self.check_packet => action,
            Action::SetVlanVid(id) if tagged => Action::load(Field::VlanVid.whole(), id),
            Action::SetVlanVid(id) => set_tag_bits(id, vlan::VID),
            Action::SetVlanPcp(pcp) if tagged => Action::set(Field::VlanPcp, pcp),
            Action::SetVlanPcp(pcp) => set_tag_bits(u16::from(pcp) << 13, vlan::PCP),
            action => action,
        })
    }

    fn note_tags(&mut self, action: &Action, tagged: bool) {
        let (outer, inner) = match action {
            Action::PopVlan => (self.packet.get(Field::InnerVlanTci).value != 0, false),
            Action::PushVlan(_) => (true, tagged),
            _ => (true, self.packet.get(Field::InnerVlanTci).value != 0),
        };
        let tci = |present: bool| if present { u128::from(vlan::PRESENT) } else { 0 };
        self.packet.set(Field::VlanTci, tci(outer), u128::MAX);
        self.packet.set(Field::InnerVlanTci, tci(inner), u128::MAX);
    }
}

/// Sets bits of the outer tag, and adds one to a frame that has none.
fn set_tag_bits(value: u16, mask: u16) -> Action {
    Action::set_masked(Field::VlanTci, value | vlan::PRESENT, mask | vlan::PRESENT)
}
