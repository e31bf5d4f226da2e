//! Open vSwitch with an underlay, so that tunnelled frames really leave and enter as VXLAN.

use std::net::Ipv4Addr;

use flowsnap_testkit::{Frame, Switch};

use super::End;

const WIRE: &str = "wire";
const OWN_VTEP: &str = "192.0.2.1";
const OWN_MAC: &str = "02:ee:00:00:00:01";
const PEER_MAC: &str = "02:ee:00:00:00:02";
const VXLAN_PORT: u16 = 4789;

/// Offsets in a VXLAN frame.
const OUTER_DESTINATION: usize = 30;
const VNI: usize = 46;
const INNER: usize = 50;

pub(super) fn start() -> Switch {
    let switch = Switch::start();
    switch.add_bridge("underlay");
    switch.vsctl(format!("set bridge underlay other_config:hwaddr={OWN_MAC}"));
    switch.add_ports("underlay", [(WIRE, 1)]);
    switch.add_flows("underlay", "in_port=LOCAL actions=output:1\nin_port=1 actions=LOCAL");
    switch.appctl(format!("netdev-dummy/ip4addr underlay {OWN_VTEP}/16"));
    switch.appctl("ovs/route/add 192.0.0.0/16 underlay");
    introduce(&switch, (10..=13).map(|last| Ipv4Addr::new(192, 0, 2, last)));
    switch
}

pub(super) fn introduce(switch: &Switch, vteps: impl Iterator<Item = Ipv4Addr>) {
    for vtep in vteps {
        switch.appctl(format!("tnl/neigh/set underlay {vtep} {PEER_MAC}"));
    }
}

pub(super) fn inject(switch: &Switch, from: &End, frames: &[Vec<u8>]) -> Vec<(End, Vec<u8>)> {
    let wrap = |frame: &Vec<u8>| match *from {
        End::Host(vtep, vni) => {
            let payload = [&[8, 0, 0, 0], &(vni << 8).to_be_bytes(), &frame[..]].concat();
            let outer = Frame::between(PEER_MAC, OWN_MAC).ip(vtep, OWN_VTEP);
            (WIRE, outer.payload(payload).udp(50_000, VXLAN_PORT).into())
        }
        _ => from.on_interface(frame),
    };
    let (interfaces, frames): (Vec<_>, Vec<_>) = frames.iter().map(wrap).unzip();
    let unwrap = |(interface, frame): (&str, &[u8])| match interface {
        WIRE => {
            let word = |at: usize| u32::from_be_bytes(frame[at..at + 4].try_into().unwrap());
            Some((
                End::Host(word(OUTER_DESTINATION).into(), word(VNI) >> 8),
                frame[INNER..].to_vec(),
            ))
        }
        // With no overlay there is no tunnel port, and VXLAN goes to the host like any UDP.
        "underlay" => None,
        _ => End::of_interface(interface, frame),
    };
    switch.inject_all(interfaces[0], frames).iter().filter_map(unwrap).collect()
}
