//! What routers, address translation and balancers share. `docs/gateway-pipeline.md` has the paths.
//!
//! A switch allows a packet six passes, and the two ports' firewalls can take four. So a guest's
//! own translations, to its public address or to a balancer's backend, are made in the guest's own
//! conntrack zone, by the `ct` with which its firewall records the connection anyway. Only what
//! guests share, the uplink's addresses, has a zone of the router's, and takes a pass.

pub(crate) mod addresses;
pub(crate) mod balancers;
pub(crate) mod balancing;
pub(crate) mod hops;
pub(crate) mod next_hops;
pub(crate) mod public_ips;
pub(crate) mod routing;
pub(crate) mod services;
pub(crate) mod sizes;
pub(crate) mod translation;
pub(crate) mod uplinks;

use flowsnap_engine::{Family, Prefix};
use flowsnap_flow::{Action, Field, Match, OfPort, Subfield};

use crate::incremental::Id;
use crate::pipeline::matches::ip;

/// The id of the router that the packet is in, or whose network it is on.
const ROUTER: Field = Field::Reg12;
/// The network that its route leads to, if that is one of the router's own.
const NEXT_NETWORK: Field = Field::Reg13;
/// Holds [`WAY`], [`FROM_OUTSIDE`], and what [`sizes`] has found.
const PASSAGE: Field = Field::Reg14;

/// Where its route leads: a [`Way`], or 0 if it has none.
const WAY: Subfield = Subfield::new(PASSAGE, 0, 2);
/// 1 if it came into this router by the uplink.
const FROM_OUTSIDE: Subfield = Subfield::new(PASSAGE, 2, 1);

#[derive(Clone, Copy)]
enum Way {
    Inside = 1,
    Outside = 2,
    /// It is for the router itself.
    Own = 3,
}

/// The ingress port of a packet that has been routed. It may leave by any port, its own too. With
/// an unused number in its place, the switch would lose flowsnap's own frames after a `ct`.
const ROUTED_HERE: OfPort = OfPort::NONE;

fn in_router(router: Id) -> Match {
    Match::new().with(ROUTER, router.get())
}

fn bound(way: Way) -> Match {
    Match::new().subfield(WAY, way as u8)
}

fn from_outside() -> Match {
    Match::new().subfield(FROM_OUTSIDE, 1u8)
}

fn to(prefix: impl Into<Prefix>) -> Match {
    let prefix = prefix.into();
    ip(prefix.family()).ip_dst(prefix.address(), prefix.length())
}

fn from(prefix: impl Into<Prefix>) -> Match {
    let prefix = prefix.into();
    ip(prefix.family()).ip_src(prefix.address(), prefix.length())
}

/// The fields of a packet's source and destination address.
fn address_fields(family: Family) -> (Field, Field) {
    match family {
        Family::Ipv4 => (Field::Ipv4Src, Field::Ipv4Dst),
        Family::Ipv6 => (Field::Ipv6Src, Field::Ipv6Dst),
    }
}

/// The same fields of its connection's first packet.
fn original_address_fields(family: Family) -> (Field, Field) {
    match family {
        Family::Ipv4 => (Field::CtIpv4Src, Field::CtIpv4Dst),
        Family::Ipv6 => (Field::CtIpv6Src, Field::CtIpv6Dst),
    }
}

fn swap((one, other): (Field, Field)) -> [Action; 3] {
    [Action::Push(one.into()), Action::copy(other, one), Action::Pop(other.into())]
}

/// The actions that make a new frame of the packet. Without `ct_clear`, the kernel would take the
/// connection that it has found for that of the next `ct` in the same zone.
fn start_afresh() -> [Action; 2] {
    [Action::set(Field::InPort, ROUTED_HERE), Action::CtClear]
}
