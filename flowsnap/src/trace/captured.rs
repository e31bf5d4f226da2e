//! From a line of `flowsnap capture` to the packet as its sender sent it.

use flowsnap_flow::protocol::vlan;
use flowsnap_flow::{Field, OfPort, ParseError, refuse_text};
use flowsnap_xlate::{DatapathParts, PortId, VlanMode};

use super::Tracer;
use crate::packet::address_in;
use crate::{MacAddr, Packet, Port};

/// Whether a packet that parses has the time that such a line starts with.
pub(super) fn is_captured(text: &str) -> bool {
    let is_time =
        |word: &str| word.starts_with(|c: char| c.is_ascii_digit()) && word.ends_with('Z');
    text.split([' ', ',']).any(is_time)
}

impl Tracer {
    pub(super) fn as_sent(&self, mut packet: Packet, text: &str) -> Result<Packet, ParseError> {
        if packet.in_port().number == OfPort::NONE {
            let cause = "a captured frame does not say where it came in, and its source MAC is not \
                         known at any one port";
            let unknown = || refuse_text(text, cause, "add in_port=NAME");
            packet = Packet::new(self.sender(&packet).ok_or_else(unknown)?, packet.key);
        }
        // A mirror's copy has gained the tag of an access port, which takes no tagged frame.
        let id = packet.key.get(Field::VlanVid) as u16 & vlan::VID;
        if self
            .datapath
            .port(packet.in_port())
            .is_some_and(|it| *it.vlans() == VlanMode::Access(id))
        {
            packet.key.set(Field::VlanTci, 0_u8);
            packet.key.set(Field::VlanTpid, 0_u8);
        }
        Ok(packet)
    }

    /// The one port that has the packet's source MAC, or where a live bridge has learned it.
    fn sender(&self, Packet { bridge, key }: &Packet) -> Option<PortId> {
        let mac = MacAddr::from_bits(key.get(Field::EthSrc) as u64);
        let mut senders = Vec::new();
        if let Some(program) = self.program() {
            let has_mac = |port: &Port| {
                port.mac() == Some(mac) || port.address_pairs().iter().any(|it| it.mac() == mac)
            };
            let mut owners =
                Vec::from_iter(program.snapshot().ports().iter().filter(|it| has_mac(it.1)));
            if owners.len() > 1 {
                let sources = [Field::Ipv4Src, Field::Ipv6Src].map(|field| address_in(key, field));
                owners.retain(|(_, port)| port.ips().iter().any(|ip| sources.contains(ip)));
            }
            senders.extend(owners.iter().filter_map(|(name, _)| self.datapath.port_named(name)));
        } else {
            let learned = self.datapath.bridge(*bridge)?.survey()?.macs.iter();
            let learned = learned.filter(|((_, known), _)| *known == mac);
            senders.extend(learned.map(|(_, &number)| PortId::new(*bridge, number)));
        }
        senders.first().copied().filter(|first| senders.iter().all(|other| other == first))
    }
}
