//! Reads the actions that change a packet's fields and tags.

use super::actions::Context;
use super::error::{Parsed, Problem, require};
use super::items::Item;
use super::values;
use crate::protocol::{eth_type, vlan};
use crate::{Action, Field, Prerequisite};

impl Context<'_> {
    pub(super) fn field_change<'t>(&mut self, item: Item<'t>) -> Parsed<'t, Action> {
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
            "mod_tp_src" => transport([Field::TcpSrc, Field::UdpSrc, Field::SctpSrc]),
            "mod_tp_dst" => transport([Field::TcpDst, Field::UdpDst, Field::SctpDst]),
            "set_tunnel" | "set_tunnel64" => Field::TunId,
            _ => return self.bare_port_or_unknown(item),
        };
        if field.prerequisite() == Prerequisite::Tcp
            && !self.parser.strict
            && !self.packet.implies(Prerequisite::Tcp)
        {
            return Err(Problem::unmodelled(item.text, "a change of port for any protocol"));
        }
        self.set(item, field, item.required_value()?)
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
                self.needs(Prerequisite::Vlan, item.text, item.key)?;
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
        let set = match action {
            Action::SetVlanVid(id) if self.check_packet => Action::load(Field::VlanVid.whole(), id),
            Action::SetVlanPcp(pcp) if self.check_packet => Action::set(Field::VlanPcp, pcp),
            action => return Ok(action),
        };
        before.extend((!tagged).then_some(Action::PushVlan(eth_type::VLAN)));
        Ok(set)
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
