//! A frame on its way through the switch.

use std::mem;
use std::net::IpAddr;

use flowsnap_flow::protocol::tun_flags;
use flowsnap_flow::{Field, Key, OfPort};

use crate::conntrack::{Identity, Tracked};
use crate::frame::{self, Damage};
use flowsnap_xlate::TunnelHeader;

/// The outer header of a frame that arrives through a tunnel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Outer {
    remote: IpAddr,
    local: IpAddr,
    id: u64,
    pub(super) udp_port: Option<u16>,
}

impl Outer {
    /// From `remote` to `local`, with this key or VNI.
    pub fn new(remote: IpAddr, local: IpAddr, id: u64) -> Self {
        Self { remote, local, id, udp_port: None }
    }

    /// To this UDP port, so that only a tunnel that listens there takes it. Without one, any may.
    #[must_use]
    pub fn with_udp_port(self, port: u16) -> Self {
        Self { udp_port: Some(port), ..self }
    }

    pub(crate) fn remote(&self) -> IpAddr {
        self.remote
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    fn fill(&self, key: &mut Key) {
        let mut set = |address, ipv4, ipv6| match address {
            IpAddr::V4(address) => key.set(ipv4, address.to_bits()),
            IpAddr::V6(address) => key.set(ipv6, address.to_bits()),
        };
        set(self.remote, Field::TunSrc, Field::TunIpv6Src);
        set(self.local, Field::TunDst, Field::TunIpv6Dst);
        key.set(Field::TunId, self.id);
        key.set(Field::TunFlags, tun_flags::KEY);
    }
}

/// A frame, and what a datapath keeps with it from one pass to the next.
#[derive(Debug, Clone)]
pub(crate) struct Packet {
    frame: Vec<u8>,
    /// What was last read from `frame`. Most passes leave a frame as it is, so it is read once.
    key: Key,
    key_is_stale: bool,
    /// What connection tracking has read from `frame`.
    pub(crate) identity: Option<Identity>,
    /// Which injected frame it is a copy of.
    pub(crate) serial: u64,
    in_port: OfPort,
    outer: Option<Outer>,
    pub(crate) recirculation: u32,
    hash: u32,
    mark: u32,
    priority: u32,
    pub(crate) tracked: Option<Tracked>,
    /// The header for outputs to tunnel ports.
    pub(crate) tunnel: Option<TunnelHeader>,
}

impl Packet {
    /// A packet whose frame has yet to be [read](Self::read).
    #[inline]
    pub(crate) fn new(frame: &[u8], serial: u64, in_port: OfPort, outer: Option<Outer>) -> Self {
        Self {
            frame: frame.to_vec(),
            key: Key::ZERO,
            key_is_stale: false,
            identity: None,
            serial,
            in_port,
            outer,
            recirculation: 0,
            hash: 0,
            mark: 0,
            priority: 0,
            tracked: None,
            tunnel: None,
        }
    }

    /// Reads the frame's fields, and says what is wrong with it.
    pub(crate) fn read(&mut self) -> Option<Damage> {
        if mem::take(&mut self.key_is_stale) {
            self.key = Key::ZERO;
        }
        self.key.set(Field::InPort, self.in_port);
        self.outer.iter().for_each(|outer| outer.fill(&mut self.key));
        frame::extract(&self.frame, &mut self.key).err()
    }

    /// The packet as flows see it.
    #[inline]
    pub(crate) fn key(&mut self) -> &Key {
        if self.key_is_stale {
            self.read();
        }
        let key = &mut self.key;
        key.set(Field::RecircId, self.recirculation);
        key.set(Field::DpHash, self.hash);
        key.set(Field::PktLen, u16::try_from(self.frame.len()).unwrap_or(u16::MAX));
        key.set(Field::PktMark, self.mark);
        key.set(Field::SkbPriority, self.priority);
        Tracked::fill(self.tracked.as_ref(), key);
        key
    }

    /// Its port, with a further bit for whether it came with an outer header.
    ///
    /// A mask names no tunnel field unless its packet had such a header. So it cannot tell those
    /// packets from others, which meet at one number when a tunnel takes over a port's.
    #[inline]
    pub(crate) fn ingress(&self) -> u32 {
        let has_outer_header = self.outer.is_some_and(|outer| !outer.local.is_unspecified());
        u32::from(self.in_port.get()) << 1 | u32::from(has_outer_header)
    }

    pub(crate) fn frame(&self) -> &[u8] {
        &self.frame
    }

    /// The frame, to change or to take.
    #[inline]
    pub(crate) fn frame_mut(&mut self) -> &mut Vec<u8> {
        (self.key_is_stale, self.identity) = (true, None);
        &mut self.frame
    }

    pub(crate) fn set(&mut self, field: Field, value: u128, mask: u128) {
        let merge = |old: &mut u32| *old = *old & !mask as u32 | (value & mask) as u32;
        match field {
            Field::PktMark => merge(&mut self.mark),
            Field::SkbPriority => merge(&mut self.priority),
            _ => frame::set_field(self.frame_mut(), field, value, mask),
        }
    }

    /// Hashes the addresses and ports. The function is our own, so a select group may choose
    /// another bucket than the switch would.
    pub(crate) fn rehash(&mut self, symmetric: bool, basis: u32) {
        use Field::{IpProto, Ipv4Dst, Ipv4Src, Ipv6Dst, Ipv6Src, TcpDst, TcpSrc};
        let key = self.key();
        let mut ends = [[Ipv4Src, Ipv6Src, TcpSrc], [Ipv4Dst, Ipv6Dst, TcpDst]]
            .map(|end| end.map(|field| key.get(field)));
        if symmetric {
            ends.sort_unstable();
        }
        self.hash = (crate::stable_hash(&(basis, key.get(IpProto), ends)) as u32).max(1);
    }
}
