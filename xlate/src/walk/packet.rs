//! The working copy of a packet, and the record of which of its bits mattered.

use flowsnap_flow::protocol::{eth_type, frag, vlan};
use flowsnap_flow::{Field, Key, OfPort, Prerequisite, Subfield};

use crate::continuation::STATE_WORDS;

/// What a datapath always matches on.
const ALWAYS: Key =
    Key::mask_of(&[Field::RecircId, Field::PacketType, Field::InPort, Field::EthType]);

/// What exists only within the pipeline.
pub(crate) const PIPELINE: Key = {
    use Field::{ActsetOutput, ConjId, Metadata, Xxreg0, Xxreg1, Xxreg2, Xxreg3};
    Key::mask_of(&[Xxreg0, Xxreg1, Xxreg2, Xxreg3, Metadata, ConjId, ActsetOutput])
};

const CONNTRACK: [Field; 11] = [
    Field::CtState,
    Field::CtZone,
    Field::CtMark,
    Field::CtLabel,
    Field::CtIpv4Src,
    Field::CtIpv4Dst,
    Field::CtIpv6Src,
    Field::CtIpv6Dst,
    Field::CtIpProto,
    Field::CtTpSrc,
    Field::CtTpDst,
];

const TUNNEL: Key = {
    use Field::{TunDst, TunFlags, TunGbpFlags, TunGbpId, TunId, TunIpv6Dst, TunIpv6Src};
    use Field::{TunMetadata0, TunSrc, TunTos, TunTtl};
    Key::mask_of(&[
        TunId,
        TunSrc,
        TunDst,
        TunIpv6Src,
        TunIpv6Dst,
        TunGbpId,
        TunGbpFlags,
        TunTos,
        TunTtl,
        TunFlags,
        TunMetadata0,
    ])
};

/// The packet's own tuple beside that of its connection's first packet.
const TUPLE: [(Field, Field); 7] = [
    (Field::Ipv4Src, Field::CtIpv4Src),
    (Field::Ipv4Dst, Field::CtIpv4Dst),
    (Field::Ipv6Src, Field::CtIpv6Src),
    (Field::Ipv6Dst, Field::CtIpv6Dst),
    (Field::IpProto, Field::CtIpProto),
    (Field::TcpSrc, Field::CtTpSrc),
    (Field::TcpDst, Field::CtTpDst),
];

/// A VLAN tag; all zero for none.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Tag {
    pub(super) tpid: u16,
    pub(super) tci: u16,
}

impl Tag {
    const FIELDS: [(Field, Field); 2] =
        [(Field::VlanTpid, Field::VlanTci), (Field::InnerVlanTpid, Field::InnerVlanTci)];

    pub(super) fn is_present(self) -> bool {
        self.tci & vlan::PRESENT != 0
    }

    /// The outer and the inner tag of `key`.
    #[inline]
    pub(super) fn both(key: &Key) -> [Self; 2] {
        let tag = |(tpid, tci)| Self { tpid: key.get(tpid) as u16, tci: key.get(tci) as u16 };
        [tag(Self::FIELDS[0]), tag(Self::FIELDS[1])]
    }

    pub(super) fn set_both(key: &mut Key, tags: [Self; 2]) {
        for ((tpid, tci), tag) in Self::FIELDS.into_iter().zip(tags) {
            key.set(tpid, tag.tpid);
            key.set(tci, tag.tci);
        }
    }
}

fn clear(key: &mut Key, bits: &Key) {
    key.words_mut().iter_mut().zip(bits.words()).for_each(|(word, bits)| *word &= !bits);
}

/// `key` may be read directly only for bits that are marked already, or that no packet brings.
pub(super) struct Packet<'a> {
    pub(super) key: Key,
    pub(super) mask: &'a mut Key,
    /// A tag has been removed, so one that seems unchanged may be a new one that happens to equal it.
    pub(super) retagged: bool,
}

impl<'a> Packet<'a> {
    #[inline]
    pub(super) fn new(input: &Key, mask: &'a mut Key) -> Self {
        *mask = ALWAYS;
        let mut packet = Self { key: input.clone(), mask, retagged: false };
        if packet.is_ip() {
            packet.mark(Field::IpFrag, u128::MAX);
        }
        packet
    }

    #[inline(always)]
    pub(super) fn mark(&mut self, field: Field, bits: u128) {
        self.mask.set_masked(field, u128::MAX, bits);
    }

    #[inline(always)]
    pub(super) fn get(&mut self, field: Field) -> u128 {
        self.get_masked(field, u128::MAX)
    }

    #[inline(always)]
    pub(super) fn get_masked(&mut self, field: Field, bits: u128) -> u128 {
        self.mark(field, bits);
        self.key.get(field) & bits
    }

    #[inline]
    pub(super) fn read(&mut self, bits: Subfield) -> u128 {
        self.get_masked(bits.field(), bits.mask()) >> bits.offset()
    }

    /// Compares a field, reading only the highest bit that differs.
    pub(super) fn equals(&mut self, field: Field, value: u128) -> bool {
        let difference = self.key.get(field) ^ value;
        self.mark(field, difference.checked_ilog2().map_or(u128::MAX, |bit| 1 << bit));
        difference == 0
    }

    /// Written bits are marked too: the datapath is told only of those that really change.
    #[inline]
    pub(super) fn set(&mut self, field: Field, value: u128, bits: u128) {
        self.key.set_masked(field, value, bits);
        if field.is_register() {
            return;
        }
        self.mark(field, bits);
        if matches!(field, Field::VlanTci | Field::VlanVid | Field::VlanPcp) {
            self.retagged |= self.key.get(Field::VlanTci) as u16 & vlan::PRESENT == 0;
            if self.key.get(Field::VlanTpid) == 0 && self.key.get(Field::VlanTci) != 0 {
                self.key.set(Field::VlanTpid, eth_type::VLAN);
            }
        }
    }

    pub(super) fn write(&mut self, bits: Subfield, value: u128) {
        self.set(bits.field(), value << bits.offset(), bits.mask());
    }

    pub(super) fn in_port(&self) -> OfPort {
        OfPort::new(self.key.get(Field::InPort) as u16)
    }

    pub(super) fn eth_type(&self) -> u16 {
        self.key.get(Field::EthType) as u16
    }

    pub(super) fn is_ip(&self) -> bool {
        matches!(self.eth_type(), eth_type::IPV4 | eth_type::IPV6)
    }

    #[inline]
    pub(super) fn is_fragment(&self) -> bool {
        self.key.get(Field::IpFrag) as u8 & frag::ANY != 0
    }

    pub(super) fn is_later_fragment(&self) -> bool {
        self.key.get(Field::IpFrag) as u8 & frag::LATER != 0
    }

    #[inline]
    pub(super) fn has(&mut self, prerequisite: Prerequisite) -> bool {
        use Prerequisite::{Sctp, Tcp, Udp};
        prerequisite == Prerequisite::None
            || prerequisite.holds(|field, bits| self.get_masked(field, bits))
                && !(matches!(prerequisite, Tcp | Udp | Sctp) && self.is_later_fragment())
    }

    /// Marks the tags that the packet has, whole, and that it has no more.
    pub(super) fn mark_tags(&mut self) {
        Tag::set_both(self.mask, [Tag { tpid: u16::MAX, tci: u16::MAX }; 2]);
    }

    pub(super) fn push_tag(&mut self, tpid: u16) {
        self.mark_tags();
        let [outer, _] = Tag::both(&self.key);
        Tag::set_both(&mut self.key, [Tag { tpid, tci: vlan::PRESENT }, outer]);
    }

    pub(super) fn pop_tag(&mut self) {
        self.retagged = true;
        let [outer, inner] = Tag::both(&self.key);
        if outer.is_present() {
            let inner = if inner.is_present() { inner } else { Tag::default() };
            Tag::set_both(&mut self.key, [inner, Tag::default()]);
        }
    }

    pub(super) fn clear_conntrack(&mut self) {
        clear(&mut self.key, &const { Key::mask_of(&CONNTRACK) });
    }

    /// Swaps the tuple with the connection's original one, in the packet and in the mask.
    pub(super) fn swap_tuple(&mut self) {
        for key in [&mut self.key, &mut *self.mask] {
            for (own, original) in TUPLE {
                let (a, b) = (key.get(own), key.get(original));
                key.set(own, b);
                key.set(original, a);
            }
        }
    }

    /// Leaves behind what a packet loses on a patch port.
    pub(super) fn enter_bridge(&mut self, port: OfPort) {
        self.key.words_mut()[STATE_WORDS].fill(0);
        clear(&mut self.key, &TUNNEL);
        self.clear_conntrack();
        self.key.set(Field::InPort, port);
        self.key.set(Field::ActsetOutput, OfPort::UNSET);
    }

    pub(super) fn tunnel_marks(&self) -> Key {
        self.mask.masked(&TUNNEL)
    }

    /// Forgets the marks on tunnel fields since [`tunnel_marks`](Self::tunnel_marks).
    pub(super) fn restore_tunnel_marks(&mut self, marks: &Key) {
        clear(self.mask, &TUNNEL);
        self.mask.words_mut().iter_mut().zip(marks.words()).for_each(|(word, bits)| *word |= bits);
    }

    /// Drops marks on what the arriving packet does not have.
    pub(super) fn finish_mask(&mut self, input: &Key) {
        clear(self.mask, &PIPELINE);
        if input.words().iter().zip(TUNNEL.words()).fold(0, |any, (word, bits)| any | word & bits)
            == 0
        {
            clear(self.mask, &TUNNEL);
        }
        let mut marks = Tag::both(self.mask);
        let mut outer_present = true;
        for (marks, tag) in marks.iter_mut().zip(Tag::both(input)) {
            if tag.is_present() {
                marks.tci |= if marks.tci == 0 { 0 } else { vlan::PRESENT };
            } else {
                let mattered = marks.tci != 0 && outer_present;
                *marks = Tag { tpid: 0, tci: if mattered { vlan::PRESENT } else { 0 } };
            }
            outer_present = tag.is_present();
        }
        Tag::set_both(self.mask, marks);
        if self.is_later_fragment() {
            self.mask.set(Field::TcpSrc, 0u8);
            self.mask.set(Field::TcpDst, 0u8);
        }
    }
}
