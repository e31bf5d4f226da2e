//! The actions that only dumps have, and the two ways of a packet whose length is not given.

use flowsnap_flow::protocol::{eth_type, ip_proto, vlan};
use flowsnap_flow::{Action, Effect, Field, OfPort, Subfield, Traced};

use super::{Halt, Walk};
use crate::{DatapathAction, DropReason, Event, Observer, PortKind, lookup3};

/// Each check doubles the work that follows it.
const MAX_BRANCHES: usize = 256;

const SAMPLED: &str = "`sample` is taken to have no collector; with one, that gets a report too";
const BOTH_WAYS: &str = "the packet has no `pkt_len`, so it is followed both ways at \
                         `check_pkt_larger`; a real one takes only one of them";

impl<'a, O: Observer> Walk<'a, O> {
    #[cold]
    pub(super) fn follow(&mut self, Traced { effect, text }: &Traced) {
        let unknown_hash = || format!("the hash of `{text}` depends on how the switch was built");
        match *effect {
            Effect::Sample => self.observe(Event::Note(SAMPLED)),
            Effect::SetTransportPort { is_source, number } => self.set_port(is_source, number),
            Effect::Truncate { port, length } => self.send_start(port, length),
            Effect::Multipath { ref fields, basis, ref algorithm, links, result } => {
                let link = match (self.hash(fields, basis.into()), algorithm.as_str()) {
                    _ if links == 1 => 0,
                    (Some(hash), "modulo_n") => hash % links,
                    (Some(hash), "hash_threshold") => hash / (u32::MAX / links + 1),
                    _ => return self.give_up(&unknown_hash()),
                };
                self.packet.write(result, link.into());
            }
            Effect::Bundle { is_active_backup, ref members, result } => {
                let up = Vec::from_iter(members.iter().copied().filter(|&it| self.is_up(it)));
                match (up.first().copied(), result) {
                    _ if up.len() > 1 && !is_active_backup => self.give_up(&unknown_hash()),
                    (port, Some(bits)) => {
                        self.packet.write(bits, port.unwrap_or(OfPort::NONE).get().into());
                    }
                    (port, None) => self.output(port.unwrap_or(OfPort::NONE)),
                }
            }
        }
    }

    /// The switch keeps ICMP's type and code where it keeps the ports, and so changes those too.
    fn set_port(&mut self, is_source: bool, number: u16) {
        if !self.packet.is_ip() || self.packet.is_later_fragment() {
            return;
        }
        let field = if is_source { Field::TcpSrc } else { Field::TcpDst };
        let number = match self.packet.get(Field::IpProto) as u8 {
            ip_proto::ICMP | ip_proto::ICMPV6 => number & 0xff,
            _ => number,
        };
        self.packet.set(field, number.into(), !0);
    }

    fn send_start(&mut self, number: OfPort, length: u32) {
        let is_device = match self.port(number) {
            Some(port) => !matches!(port.kind(), PortKind::Patch { .. }),
            None => self.place.bridge.assumes_port(number),
        };
        if !is_device {
            return self.refuse(DropReason::CannotTruncate(self.port_id(number)));
        }
        if number != self.packet.in_port() {
            self.emit(DatapathAction::Truncate(length));
        }
        self.output(number);
    }

    /// The hash of these fields, if every build of the switch has the same.
    fn hash(&mut self, fields: &str, basis: u32) -> Option<u32> {
        let kind = self.packet.eth_type();
        let [source, destination] = match kind {
            eth_type::IPV6 => [Field::Ipv6Src, Field::Ipv6Dst],
            _ => [Field::Ipv4Src, Field::Ipv4Dst],
        };
        let bytes = match fields {
            "eth_src" => self.mixed(&[Field::EthSrc]),
            "nw_src" | "nw_dst" if !self.packet.is_ip() => return Some(basis),
            "nw_src" => self.mixed(&[source]),
            "nw_dst" => self.mixed(&[destination]),
            "symmetric_l3" | "symmetric_l4" => {
                let ends = if self.packet.is_ip() { &[source, destination][..] } else { &[] };
                let mut bytes = self.mixed(ends);
                bytes.resize(16, 0);
                bytes.extend(kind.to_be_bytes());
                if fields == "symmetric_l4" {
                    bytes.extend(self.link_and_transport());
                }
                bytes.resize(bytes.len().next_multiple_of(4), 0);
                bytes
            }
            _ => return None,
        };
        Some(lookup3::hash(&bytes, basis))
    }

    /// What `symmetric_l4` hashes beyond `symmetric_l3`.
    fn link_and_transport(&mut self) -> Vec<u8> {
        let protocol = if self.packet.is_ip() { self.packet.get(Field::IpProto) as u8 } else { 0 };
        let [outer, inner] = [Field::VlanTci, Field::InnerVlanTci]
            .map(|tag| self.packet.get_masked(tag, vlan::VID.into()) as u16);
        let ports = match protocol {
            ip_proto::TCP | ip_proto::SCTP => self.mixed(&[Field::TcpSrc, Field::TcpDst]),
            _ => vec![0; 2],
        };
        let macs = self.mixed(&[Field::EthSrc, Field::EthDst]);
        [&(outer ^ inner).to_be_bytes()[..], &ports, &macs, &[protocol]].concat()
    }

    /// The exclusive or of fields of one width, as on the wire.
    fn mixed(&mut self, fields: &[Field]) -> Vec<u8> {
        let length = fields.first().map_or(0, |field| usize::from(field.bits() / 8));
        let value = fields.iter().fold(0, |all, &field| all ^ self.packet.get(field));
        value.to_be_bytes()[16 - length..].to_vec()
    }

    /// Leaves the choice to the datapath, as the switch does: `rest` runs once for each answer.
    #[cold]
    pub(super) fn run_both_ways(&mut self, size: u16, result: Subfield, rest: &'a [Action]) {
        self.spent.branches += 1;
        if self.spent.branches > MAX_BRANCHES {
            return self.give_up("the frame's length is checked too often: give it a `pkt_len`");
        }
        self.observe(Event::Note(BOTH_WAYS));
        self.commit();
        let (key, wire) = (self.packet.key.clone(), self.wire.clone());
        let (start, is_last) = (self.output.actions.len(), self.place.is_last);
        self.emit(DatapathAction::CheckLength { size, longer: 0, other: 0 });
        let [longer, other] = [true, false].map(|is_longer| {
            let before = self.output.actions.len();
            if self.halt.is_none() {
                self.observe(Event::Branch(size, is_longer));
                self.packet.write(result, is_longer.into());
                self.run(rest);
                self.finish_part();
                (self.packet.key, self.wire) = (key.clone(), wire.clone());
                // An `exit` holds beyond its branch only if that is the second.
                self.halt = self.halt.filter(|&halt| !is_longer || halt != Halt::Exit);
            }
            self.output.actions.len() - before
        });
        self.output.actions[start] = DatapathAction::CheckLength { size, longer, other };
        if is_last {
            self.halt.get_or_insert(Halt::Exit);
        }
    }
}
