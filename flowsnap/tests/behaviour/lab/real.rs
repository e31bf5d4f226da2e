//! Open vSwitch with an underlay, so that tunnelled frames really leave and enter as VXLAN.

use std::net::Ipv4Addr;

use flowsnap::Config;
use flowsnap_testkit::{Frame, Namespace, Switch, Taps};

use super::End;

const WIRE: &str = "wire";
const OWN_VTEP: &str = "192.0.2.1";
const OWN_MAC: &str = "02:ee:00:00:00:01";
const PEER_MAC: &str = "02:ee:00:00:00:02";
const VXLAN_PORT: u16 = 4789;
const UDP: u8 = 17;

/// Offsets in a VXLAN frame.
const OUTER_PROTOCOL: usize = 23;
const OUTER_DESTINATION: usize = 30;
const VNI: usize = 46;
const INNER: usize = 50;

pub(super) struct Real {
    pub(super) switch: Switch,
    /// The kernel datapath's devices. The dummy datapath makes up its own.
    kernel: Option<(Taps, Namespace)>,
}

impl Real {
    pub(super) fn on_dummy() -> Self {
        let switch = Switch::start();
        switch.add_bridge("underlay");
        switch.vsctl(format!("set bridge underlay other_config:hwaddr={OWN_MAC}"));
        switch.add_ports("underlay", [(WIRE, 1)]);
        switch.add_flows("underlay", "in_port=LOCAL actions=output:1\nin_port=1 actions=LOCAL");
        switch.appctl(format!("netdev-dummy/ip4addr underlay {OWN_VTEP}/16"));
        switch.appctl("ovs/route/add 192.0.0.0/16 underlay");
        Self { switch, kernel: None }.with_usual_peers()
    }

    pub(super) fn on_kernel() -> Self {
        let (mut taps, namespace) = (Taps::default(), Namespace::create());
        taps.add(&namespace, [WIRE]);
        namespace.ip([
            format!("link set {WIRE} address {OWN_MAC} mtu 9000"),
            format!("address add {OWN_VTEP}/16 dev {WIRE}"),
        ]);
        let switch = Switch::start_on_kernel(&namespace);
        Self { switch, kernel: Some((taps, namespace)) }.with_usual_peers()
    }

    fn with_usual_peers(self) -> Self {
        self.introduce((10..=13).map(|last| Ipv4Addr::new(192, 0, 2, last)));
        self
    }

    pub(super) fn is_kernel(&self) -> bool {
        self.kernel.is_some()
    }

    pub(super) fn introduce(&self, vteps: impl Iterator<Item = Ipv4Addr>) {
        match &self.kernel {
            Some((_, namespace)) => namespace
                .ip(vteps.map(|vtep| format!("neighbour add {vtep} lladdr {PEER_MAC} dev {WIRE}"))),
            None => vteps.for_each(|vtep| {
                self.switch.appctl(format!("tnl/neigh/set underlay {vtep} {PEER_MAC}"));
            }),
        }
    }

    /// Makes the devices that a hypervisor would have made for `config`.
    pub(super) fn provide_for(&mut self, config: &Config) {
        let ports = config.ports().iter();
        let local = ports.filter(|(_, port)| {
            port.host().is_none() && matches!(port.device_type(), "" | "system")
        });
        self.provide(local.map(|(name, _)| name.as_str()));
    }

    pub(super) fn provide<'a>(&mut self, devices: impl IntoIterator<Item = &'a str>) {
        if let Some((taps, namespace)) = &mut self.kernel {
            taps.add(namespace, devices);
        }
    }

    pub(super) fn inject(&self, from: &End, frames: &[Vec<u8>]) -> Vec<(End, Vec<u8>)> {
        let (interfaces, frames): (Vec<_>, Vec<_>) =
            frames.iter().map(|frame| wrap(from, frame)).unzip();
        let sent = match &self.kernel {
            Some((taps, _)) => taps.inject(&self.switch, interfaces[0], frames),
            None => self.switch.inject_all(interfaces[0], frames),
        };
        sent.iter().filter_map(|(interface, frame)| unwrap(interface, frame)).collect()
    }

    /// What has come out since.
    pub(super) fn take_sent(&self) -> Vec<(End, Vec<u8>)> {
        let sent = match &self.kernel {
            Some((taps, _)) => taps.take_sent(),
            None => self.switch.take_sent(),
        };
        sent.iter().filter_map(|(interface, frame)| unwrap(interface, frame)).collect()
    }
}

fn wrap<'a>(from: &'a End, frame: &[u8]) -> (&'a str, Vec<u8>) {
    let &End::Host(vtep, vni) = from else { return from.on_interface(frame) };
    let payload = [&[8, 0, 0, 0], &(vni << 8).to_be_bytes(), frame].concat();
    let outer = Frame::between(PEER_MAC, OWN_MAC).ip(vtep, OWN_VTEP);
    (WIRE, outer.payload(payload).udp(50_000, VXLAN_PORT).into())
}

fn unwrap(interface: &str, frame: &[u8]) -> Option<(End, Vec<u8>)> {
    match interface {
        WIRE if frame[OUTER_PROTOCOL] == UDP => {
            let word = |at: usize| u32::from_be_bytes(frame[at..at + 4].try_into().unwrap());
            let host = End::Host(word(OUTER_DESTINATION).into(), word(VNI) >> 8);
            Some((host, frame[INNER..].to_vec()))
        }
        // With no overlay there is no tunnel port. VXLAN then goes to the host like any UDP, and
        // a real host answers that the port is closed.
        "underlay" | WIRE => None,
        _ => End::of_interface(interface, frame),
    }
}
