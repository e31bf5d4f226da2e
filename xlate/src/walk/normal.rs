//! The `normal` action: a learning switch with VLANs.

use flowsnap_flow::protocol::{eth_type, vlan};
use flowsnap_flow::{Field, MacAddr, OfPort};

use super::Walk;
use super::packet::Tag;
use crate::{DropReason, Observer, Port, Sighting, VlanMode};

/// Destinations of link-local protocols: the IEEE's block, then vendors' discovery and
/// spanning-tree addresses.
fn is_reserved(mac: MacAddr) -> bool {
    matches!(
        mac.octets(),
        [0x01, 0x80, 0xc2, 0, 0, 0x00..=0x0f]
            | [0x00, 0xe0, 0x2b, 0, 0, 0x00 | 0x04 | 0x06]
            | [0x01, 0x00, 0x0c, 0, 0, 0]
            | [0x01, 0x00, 0x0c, 0xcc, 0xcc, 0xc0..=0xc7 | 0xcc | 0xcd]
            | [0x01, 0x00, 0x0c, 0xcd, 0xcd, 0xcd]
    )
}

/// Whether a packet from this port is a controller's own.
fn is_made_up(port: OfPort) -> bool {
    matches!(port, OfPort::NONE | OfPort::CONTROLLER)
}

impl<'a, O: Observer> Walk<'a, O> {
    #[inline(never)]
    pub(super) fn normal(&mut self) {
        let survey = self.place.bridge.survey();
        if let Some(doubt) = survey.and_then(|survey| survey.doubt_of_normal.as_ref()) {
            return self.give_up(doubt);
        }
        let source = MacAddr::from_bits(self.packet.get(Field::EthSrc) as u64);
        let destination = MacAddr::from_bits(self.packet.get(Field::EthDst) as u64);
        let (bridge, ingress) = (self.place.bridge, self.port_id(self.packet.in_port()));
        let tags = match self.tags_from(ingress.number) {
            Ok(_) if is_reserved(destination) && !is_made_up(ingress.number) => {
                return self.refuse(DropReason::ReservedMulticast);
            }
            Ok(tags) => tags,
            Err(reason) => return self.refuse(reason),
        };
        self.place.is_last = false;
        let vlan = tags[0].tci & vlan::VID;
        if !source.is_multicast() && self.port(ingress.number).is_some() {
            self.output.sightings.push(Sighting { port: ingress, vlan, mac: source });
        }
        let learned = self.macs.port_of(bridge.id(), vlan, destination);
        // An address may have been learned on a port that has since gone, or left the VLAN.
        match learned.and_then(|number| self.port(number)).filter(|port| takes(port, tags)) {
            Some(port) if port.number() == ingress.number => {
                self.refuse(DropReason::IngressPort(ingress));
            }
            Some(port) => self.send_tagged(port, tags),
            None => self.flood(|walk, port| {
                if takes(port, tags)
                    && walk.floods_to(port)
                    && !bridge.is_mirror_output(port.number())
                {
                    walk.send_tagged(port, tags);
                }
            }),
        }
    }

    /// The tags within the bridge of a packet from `port`. The outer one names its VLAN.
    pub(super) fn tags_from(&mut self, port: OfPort) -> Result<[Tag; 2], DropReason> {
        let id = self.packet.get(Field::VlanVid) as u16 & vlan::VID;
        let (bridge, ingress) = (self.place.bridge, self.port_id(port));
        let mut tags = Tag::both(&self.packet.key);
        if !tags[0].is_present() {
            tags = Default::default();
        } else if id == 0 {
            // A tag that has neither an id nor a priority is removed.
            self.packet.mark_tags();
        }
        let id = tags[0].tci & vlan::VID;
        let mode = match self.port(ingress.number) {
            Some(port) => Some(port.vlans()),
            None if is_made_up(port) => return Ok(tags),
            None if bridge.assumes_port(ingress.number) => None,
            None => return Err(DropReason::NoSuchPort(ingress)),
        };
        let cut_tag = !tags[0].is_present()
            && matches!(self.packet.eth_type(), eth_type::VLAN | eth_type::SERVICE_VLAN);
        let vlan = mode.map_or(Some(id), |mode| mode.admit(id)).filter(|_| !cut_tag);
        tags[0].tci |= vlan.ok_or(DropReason::VlanNotAllowed(ingress))?;
        if matches!(mode, Some(VlanMode::Access(_))) {
            tags[1] = Tag::default();
        }
        Ok(tags)
    }

    pub(super) fn send_tagged(&mut self, port: &'a Port, [outer, inner]: [Tag; 2]) {
        let none = Tag::default();
        let tags = match *port.vlans() {
            VlanMode::Access(_) => [none, none],
            VlanMode::NativeUntagged(own, _) if own == outer.tci & vlan::VID => [inner, none],
            _ => [outer, inner],
        };
        let on_wire = |tag: Tag| match (tag.tci & !vlan::PRESENT, tag.tpid) {
            (0, _) => none,
            (tci, 0) => Tag { tpid: eth_type::VLAN, tci: tci | vlan::PRESENT },
            (tci, tpid) => Tag { tpid, tci: tci | vlan::PRESENT },
        };
        let before = Tag::both(&self.packet.key);
        Tag::set_both(&mut self.packet.key, tags.map(on_wire));
        self.send(port);
        Tag::set_both(&mut self.packet.key, before);
    }
}

fn takes(port: &Port, [outer, inner]: [Tag; 2]) -> bool {
    let stacked = inner.tci & vlan::VID != 0 && matches!(port.vlans(), VlanMode::Access(_));
    port.vlans().carries(outer.tci & vlan::VID) && !stacked
}
