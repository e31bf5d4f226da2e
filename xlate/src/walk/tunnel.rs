//! Packets that come from tunnels and go to them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use flowsnap_flow::protocol::tun_flags;
use flowsnap_flow::{Field, Key};

use super::Walk;
use crate::tunnel::Source;
use crate::{DatapathAction, DropReason, Observer, Tunnel, TunnelHeader};

const SOURCE: [Field; 2] = [Field::TunSrc, Field::TunIpv6Src];
const DESTINATION: [Field; 2] = [Field::TunDst, Field::TunIpv6Dst];
const ECN: u8 = 0b11;
const CONGESTED: u8 = 0b11;
const ECN_CAPABLE: u8 = 0b10;

#[inline]
fn address(key: &Key, [ipv4, ipv6]: [Field; 2]) -> Option<IpAddr> {
    match (key.get(ipv4), key.get(ipv6)) {
        (0, 0) => None,
        (0, bits) => Some(Ipv6Addr::from_bits(bits).into()),
        (bits, _) => Some(Ipv4Addr::from_bits(bits as u32).into()),
    }
}

impl<O: Observer> Walk<'_, O> {
    /// Marks the outer header, which a datapath always matches on, and says if there is one.
    #[inline]
    pub(super) fn mark_outer_header(&mut self) -> bool {
        let Some(destination) = address(self.input, DESTINATION) else { return false };
        let family = usize::from(destination.is_ipv6());
        for field in [Field::TunId, SOURCE[family], DESTINATION[family], Field::TunTos] {
            self.packet.mark(field, !0);
        }
        self.packet.mark(Field::TunFlags, (!tun_flags::OAM).into());
        true
    }

    /// Marks what passes from the ingress tunnel into another, or into a continuation.
    pub(super) fn mark_tunnel_options(&mut self) {
        if address(self.input, DESTINATION).is_some() {
            for field in [Field::TunFlags, Field::TunGbpId, Field::TunGbpFlags, Field::TunMetadata0]
            {
                self.packet.mark(field, !0);
            }
        }
    }

    /// Hands a tunnel's congestion mark on to the packet. False if the packet cannot take it.
    #[inline]
    pub(super) fn decapsulate(&mut self) -> bool {
        let congested = self.mark_outer_header()
            && self.packet.get(Field::TunTos) as u8 & ECN == CONGESTED
            && self.packet.is_ip();
        if congested && self.packet.get(Field::IpEcn) == 0 {
            self.refuse(DropReason::Congestion);
            return false;
        }
        if congested {
            self.packet.set(Field::IpEcn, CONGESTED.into(), !0);
        }
        true
    }

    /// Sets the outer header for an output to `tunnel`, unless there is nowhere to send to.
    #[inline(never)]
    pub(super) fn encapsulate(&mut self, tunnel: &Tunnel) -> Option<()> {
        let (tos, ttl) = self.outer_tos_and_ttl(tunnel);
        let own = address(self.input, DESTINATION);
        self.mark_tunnel_options();
        let key = &self.packet.key;
        let end = |source, fields| match source {
            Source::Fixed(address) => address,
            Source::Packet => address(key, fields),
        };
        let dst = end(tunnel.remote, DESTINATION);
        // The switch refuses only the address that the packet came to, which may be none at all.
        let Some(dst) = (dst != own).then_some(dst)? else { return Some(()) };
        let id = match tunnel.key {
            Source::Fixed(id) => id,
            Source::Packet => Some(key.get(Field::TunId) as u64),
        };
        let flag = |set: bool, flag: u8| if set { flag } else { 0 };
        let only_in = |kind: &str, field| if tunnel.kind == kind { key.get(field) } else { 0 };
        let header = TunnelHeader {
            id: id.unwrap_or(0),
            src: end(tunnel.local, SOURCE),
            dst,
            tos,
            ttl,
            udp_port: tunnel.udp_port,
            flags: key.get(Field::TunFlags) as u8 & tun_flags::OAM
                | flag(tunnel.dont_fragment, tun_flags::DONT_FRAGMENT)
                | flag(tunnel.checksum, tun_flags::CHECKSUM)
                | flag(id.is_some(), tun_flags::KEY),
            group_policy: (
                only_in("vxlan", Field::TunGbpId) as u16,
                only_in("vxlan", Field::TunGbpFlags) as u8,
            ),
            option: only_in("geneve", Field::TunMetadata0) as u32,
        };
        if self.wire.tunnel.replace(header) != Some(header) {
            self.emit(DatapathAction::SetTunnel(header));
        }
        Some(())
    }

    fn outer_tos_and_ttl(&mut self, tunnel: &Tunnel) -> (u8, u8) {
        let is_ip = self.packet.is_ip();
        let mut inner =
            |field, bits: u8| is_ip.then(|| self.packet.get_masked(field, bits.into()) as u8);
        let ttl = match tunnel.ttl {
            Source::Fixed(ttl) => ttl,
            Source::Packet => inner(Field::IpTtl, !0).unwrap_or(64),
        };
        let dscp = match tunnel.tos {
            Source::Fixed(tos) => tos,
            Source::Packet => inner(Field::IpTos, !ECN).unwrap_or(0),
        };
        // Congestion is reported by the inner header alone.
        let ecn = inner(Field::IpTos, ECN).unwrap_or(0);
        (dscp | if ecn == CONGESTED { ECN_CAPABLE } else { ecn }, ttl)
    }
}
