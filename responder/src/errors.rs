//! Returning a packet to its sender: ICMP errors, and TCP resets.

use std::net::IpAddr;

use etherparse::icmpv4::DestUnreachableHeader;
use etherparse::icmpv6::DestUnreachableCode;
use etherparse::{Icmpv4Type, Icmpv6Type, IpNumber, TcpSlice, icmpv4, icmpv6};
use flowsnap_compile::RoutingError;

use crate::frame::{self, Datagram, USUAL_TTL, written};

/// What is left for a quotation in the packet that every receiver takes: 576 and 1,280 bytes.
const MOST_QUOTED_IN_IPV4: usize = 576 - 28;
const MOST_QUOTED_IN_IPV6: usize = 1280 - 48;

/// The error that the router at `from` returns.
pub(crate) fn report(about: &Datagram<'_>, error: RoutingError, from: IpAddr) -> Option<Vec<u8>> {
    let kinds = match error {
        RoutingError::TimeExceeded => (
            Icmpv4Type::TimeExceeded(icmpv4::TimeExceededCode::TtlExceededInTransit),
            Icmpv6Type::TimeExceeded(icmpv6::TimeExceededCode::HopLimitExceeded),
        ),
        RoutingError::NoRoute => {
            unreachable(DestUnreachableHeader::Network, DestUnreachableCode::NoRoute)
        }
        RoutingError::TooBig(mtu) => (
            Icmpv4Type::DestinationUnreachable(DestUnreachableHeader::FragmentationNeeded {
                next_hop_mtu: mtu,
            }),
            Icmpv6Type::PacketTooBig { mtu: mtu.into() },
        ),
    };
    icmp(about, kinds, from)
}

/// What a machine answers that has nothing listening.
pub(crate) fn refuse(datagram: &Datagram<'_>) -> Option<Vec<u8>> {
    if datagram.protocol == IpNumber::TCP {
        return reset(datagram);
    }
    let kinds = unreachable(DestUnreachableHeader::Port, DestUnreachableCode::Port);
    icmp(datagram, kinds, datagram.to.1)
}

fn unreachable(v4: DestUnreachableHeader, v6: DestUnreachableCode) -> (Icmpv4Type, Icmpv6Type) {
    (Icmpv4Type::DestinationUnreachable(v4), Icmpv6Type::DestinationUnreachable(v6))
}

fn icmp(about: &Datagram<'_>, kinds: (Icmpv4Type, Icmpv6Type), from: IpAddr) -> Option<Vec<u8>> {
    if !may_be_returned(about) {
        return None;
    }
    let builder = frame::ip((about.to.0, from), about.from, USUAL_TTL)?;
    let quoted = |most: usize| &about.packet[..about.packet.len().min(most)];
    written(|out| match from {
        IpAddr::V4(_) => builder.icmpv4(kinds.0).write_to_vec(out, quoted(MOST_QUOTED_IN_IPV4)),
        IpAddr::V6(_) => builder.icmpv6(kinds.1).write_to_vec(out, quoted(MOST_QUOTED_IN_IPV6)),
    })
}

/// RFC 9293, 3.10.7.1.
fn reset(datagram: &Datagram<'_>) -> Option<Vec<u8>> {
    let tcp = TcpSlice::from_slice(datagram.payload).ok()?;
    if tcp.rst() || !may_be_returned(datagram) {
        return None;
    }
    let sequence = if tcp.ack() { tcp.acknowledgment_number() } else { 0 };
    let builder = frame::ip(datagram.to, datagram.from, USUAL_TTL)?;
    let mut builder = builder.tcp(tcp.destination_port(), tcp.source_port(), sequence, 0).rst();
    if !tcp.ack() {
        let length = tcp.payload().len() as u32 + u32::from(tcp.syn()) + u32::from(tcp.fin());
        builder = builder.ack(tcp.sequence_number().wrapping_add(length));
    }
    written(|out| builder.write_to_vec(out, &[]))
}

/// RFC 1812, 4.3.2.7, and RFC 4443, 2.4: one packet must never cause many, nor an error another.
fn may_be_returned(datagram: &Datagram<'_>) -> bool {
    let is_error = match (datagram.protocol, datagram.payload.first()) {
        (IpNumber::ICMP, kind) => kind.is_none_or(|it| matches!(it, 3..=5 | 11 | 12)),
        (IpNumber::IPV6_ICMP, kind) => kind.is_none_or(|it| matches!(it, 0..128 | 137)),
        _ => false,
    };
    let is_one_machine = |(mac, address): frame::Station| {
        let is_broadcast = matches!(address, IpAddr::V4(v4) if v4.is_broadcast());
        let is_nobody = address.is_unspecified() || address.is_loopback();
        !(mac.is_multicast() || address.is_multicast() || is_broadcast || is_nobody)
    };
    !is_error
        && !datagram.is_later_fragment
        && [datagram.from, datagram.to].map(is_one_machine) == [true; 2]
}
