//! Bridges with every kind of port, for random flows to run on.
//!
//! `main` has tunnels and a patch to `side`, which has one to `leaf`. Only `leaf` and `lan` flood,
//! and only to plain ports, since the order of a flood is the switch's secret.

use flowsnap_flow::OfPort;
use flowsnap_xlate::{Datapath, DatapathParts, Port, PortKind, Tunnel, VlanMode};

pub(crate) const PATCH: u16 = 10;
pub(crate) const PATCH_BACK: u16 = 11;

type Options = &'static [(&'static str, &'static str)];

/// Name, type and options.
const TUNNELS: [(&str, &str, Options); 3] = [
    ("vx", "vxlan", &[("remote_ip", "flow"), ("key", "flow")]),
    (
        "fixed",
        "vxlan",
        &[
            ("remote_ip", "192.0.2.7"),
            ("local_ip", "192.0.2.1"),
            ("key", "9"),
            ("dst_port", "8472"),
            ("csum", "true"),
        ],
    ),
    (
        "gre",
        "gre",
        &[
            ("remote_ip", "192.0.2.8"),
            ("tos", "inherit"),
            ("ttl", "inherit"),
            ("df_default", "false"),
        ],
    ),
];

pub(crate) fn patch(datapath: &mut Datapath, ends: [(&str, u16); 2]) {
    let name = |(bridge, number): (&str, u16)| format!("{bridge}p{number}");
    for [near, far] in [ends, [ends[1], ends[0]]] {
        let kind = PortKind::Patch { peer: name(far).into() };
        datapath.put_port(near.0, Port::new(OfPort::new(near.1), name(near), kind));
    }
}

pub(crate) fn plain(bridge: &str, number: u16) -> Port {
    Port::new(OfPort::new(number), format!("{bridge}{number}"), PortKind::System)
}

/// Adds a bridge with its local port and ports 1 to `ports`.
pub(crate) fn bridge(datapath: &mut Datapath, name: &str, ports: u16) {
    datapath.put_port(name, Port::new(OfPort::LOCAL, name, PortKind::Internal));
    for number in 1..=ports {
        datapath.put_port(name, plain(name, number));
    }
}

pub(crate) fn datapath() -> Datapath {
    let mut datapath = Datapath::new();
    for name in ["main", "side", "leaf", "lan"] {
        bridge(&mut datapath, name, 3);
    }
    datapath.put_port("main", plain("main", 4).with_bfd(true));
    for (number, (name, kind, options)) in (5..).zip(TUNNELS) {
        let tunnel = Box::new(Tunnel::new(kind, options.iter().copied()).unwrap());
        datapath.put_port("main", Port::new(OfPort::new(number), name, PortKind::Tunnel(tunnel)));
    }
    let modes = [
        VlanMode::Access(5),
        VlanMode::Access(6),
        VlanMode::Trunk(vec![5, 7]),
        VlanMode::NativeTagged(5, vec![6]),
        VlanMode::NativeUntagged(6, Vec::new()),
        VlanMode::Access(5),
    ];
    for name in ["leaf", "lan"] {
        for (number, mode) in (2..).zip(modes.clone()) {
            datapath.put_port(name, plain(name, number).with_vlans(mode));
        }
    }
    patch(&mut datapath, [("main", PATCH), ("side", PATCH_BACK)]);
    patch(&mut datapath, [("side", PATCH), ("leaf", PATCH_BACK)]);
    datapath
}

/// A tunnel's columns for `ovs-vsctl`.
pub(crate) fn tunnel_columns(name: &str) -> String {
    let (_, kind, options) = TUNNELS.iter().find(|tunnel| tunnel.0 == name).unwrap();
    let options = options.iter().map(|(key, value)| format!(" options:{key}={value}"));
    format!("type={kind}{}", options.collect::<String>())
}
