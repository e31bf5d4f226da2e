//! Tells the datapath how the packet has changed.

use flowsnap_flow::protocol::{eth_type, ip_proto};
use flowsnap_flow::{Field, Key, Prerequisite};

use super::Walk;
use super::packet::Tag;
use crate::{DatapathAction, Observer, TunnelHeader};

const ETHERNET: &[Field] = &[Field::EthSrc, Field::EthDst];
const IPV4: &[Field] = &[Field::Ipv4Src, Field::Ipv4Dst, Field::IpTos, Field::IpTtl];
const IPV6: &[Field] =
    &[Field::Ipv6Src, Field::Ipv6Dst, Field::Ipv6Label, Field::IpTos, Field::IpTtl];
const ARP: &[Field] = &[Field::ArpSpa, Field::ArpTpa, Field::ArpOp, Field::ArpSha, Field::ArpTha];
const ND: &[Field] = &[Field::NdTarget, Field::NdSll, Field::NdTll];
const KERNEL: &[Field] = &[Field::SkbPriority, Field::PktMark];

/// Every field above the Ethernet header that actions can change.
const UPPER: Key = {
    use Field::{ArpOp, IpTos, IpTtl, Ipv4Dst, Ipv4Src, Ipv6Dst, Ipv6Label, Ipv6Src};
    use Field::{NdSll, NdTarget, NdTll, TcpDst, TcpSrc};
    Key::mask_of(&[
        Ipv4Src, Ipv4Dst, Ipv6Src, Ipv6Dst, Ipv6Label, IpTos, IpTtl, ArpOp, NdTarget, NdSll, NdTll,
        TcpSrc, TcpDst,
    ])
};

/// The packet as the datapath will have it after the actions so far.
#[derive(Clone)]
pub(super) struct Wire {
    key: Key,
    pub(super) tunnel: Option<TunnelHeader>,
    /// It has connection state that `ct_clear` must remove.
    pub(super) tracked: bool,
}

impl Wire {
    #[inline]
    pub(super) fn new(input: &Key) -> Self {
        Self { key: input.clone(), tunnel: None, tracked: false }
    }
}

impl<O: Observer> Walk<'_, O> {
    /// Emits the changes since the last commit, in the switch's order.
    #[inline(never)]
    pub(super) fn commit(&mut self) {
        self.commit_fields(ETHERNET);
        let words = self.packet.key.words().iter().zip(self.wire.key.words()).zip(UPPER.words());
        let changed = words.fold(0, |changed, ((new, old), bits)| changed | (new ^ old) & bits);
        if changed != 0 {
            self.commit_upper_layers();
        }
        self.commit_tags();
        self.commit_fields(KERNEL);
    }

    fn commit_upper_layers(&mut self) {
        let protocol = self.packet.get(Field::IpProto) as u8;
        match self.packet.eth_type() {
            _ if protocol == 0 => return,
            eth_type::ARP => return self.commit_fields(ARP),
            eth_type::IPV4 => self.commit_fields(IPV4),
            eth_type::IPV6 => self.commit_fields(IPV6),
            _ => return,
        }
        let is_nd = Prerequisite::Nd.holds(|field, bits| self.packet.key.get(field) & bits);
        if is_nd {
            self.commit_fields(ND);
        }
        match (protocol, self.packet.eth_type()) {
            (ip_proto::TCP, _) => self.commit_fields(&[Field::TcpSrc, Field::TcpDst]),
            (ip_proto::UDP, _) => self.commit_fields(&[Field::UdpSrc, Field::UdpDst]),
            (ip_proto::SCTP, _) => self.commit_fields(&[Field::SctpSrc, Field::SctpDst]),
            (ip_proto::ICMP, eth_type::IPV4) => {
                self.commit_whole([Field::IcmpType, Field::IcmpCode]);
            }
            (ip_proto::ICMPV6, eth_type::IPV6) => {
                self.commit_whole([Field::Icmpv6Type, Field::Icmpv6Code]);
            }
            _ => {}
        }
    }

    fn has_changed(&self, field: Field) -> bool {
        self.packet.key.get(field) != self.wire.key.get(field)
    }

    /// Writes the marked bits of each field that differs. They include every bit that was set.
    #[inline]
    fn commit_fields(&mut self, fields: &[Field]) {
        for &field in fields {
            if self.has_changed(field) {
                self.commit_field(field);
            }
        }
    }

    fn commit_field(&mut self, field: Field) {
        const ECN: u128 = 0b11;
        let (value, mut mask) = (self.packet.key.get(field), self.packet.mask.get(field));
        // Output to a tunnel marks these bits, but only to read them.
        if field == Field::IpTos && self.wire.tunnel.is_some() && !self.has_changed(Field::IpEcn) {
            mask &= !ECN;
        }
        self.wire.key.set(field, value);
        self.emit(DatapathAction::Set { field, value: value & mask, mask });
    }

    /// For a header that the datapath can only write whole.
    fn commit_whole(&mut self, fields: [Field; 2]) {
        if fields.iter().any(|&field| self.has_changed(field)) {
            for field in fields {
                self.packet.mark(field, !0);
                self.commit_field(field);
            }
        }
    }

    /// Pops and pushes tags, down to the inner ones that both versions share.
    fn commit_tags(&mut self) {
        let (old, new) = (Tag::both(&self.wire.key), Tag::both(&self.packet.key));
        if old != new || self.packet.retagged {
            self.packet.mark_tags();
        }
        if old == new {
            return;
        }
        let count = |tags: &[Tag; 2]| tags.iter().take_while(|tag| tag.is_present()).count();
        let (had, has) = (&old[..count(&old)], &new[..count(&new)]);
        let shared = had.iter().rev().zip(has.iter().rev()).take_while(|(a, b)| a == b).count();
        (shared..had.len()).for_each(|_| self.emit(DatapathAction::PopVlan));
        for tag in has.iter().rev().skip(shared) {
            self.emit(DatapathAction::PushVlan { tpid: tag.tpid, tci: tag.tci });
        }
        Tag::set_both(&mut self.wire.key, new);
    }
}
