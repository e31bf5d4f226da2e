//! A guest that can be migrated between hosts, with its connections. It needs root, and Linux 5.18.
//!
//! Each host has a device for it all along, as it has while a hypervisor copies a machine's memory.
//! A hub joins the guest to one of them at a time.

use crate::frame::Frame;
use crate::namespace::Namespace;
use crate::taps::Taps;

/// A guest with a device on each of two hosts.
pub struct Migrant {
    /// The guest.
    pub namespace: Namespace,
    mac: String,
    hub: Namespace,
    hypervisor: Taps,
}

impl Migrant {
    /// Makes the guest as [`Namespace::guest`] does. It starts on the first host.
    pub fn boot(hosts: [&Namespace; 2], device: &str, mac: &str, addresses: &[&str]) -> Self {
        let (hub, mut hypervisor) = (Namespace::create(), Taps::default());
        hypervisor.add(&hub, ["hypervisor"]);
        let namespace = hub.guest("guest", mac, addresses);
        for (host, wire) in hosts.into_iter().zip(["host0", "host1"]) {
            host.link(device, &hub, wire);
            host.sysctl(&format!("ipv6/conf/{device}/disable_ipv6"), "1");
        }
        hub.run("ip link add name hub up type bridge ageing_time 0 mcast_snooping 0");
        hub.ip(
            ["guest", "hypervisor", "host0", "host1"].map(|it| format!("link set {it} master hub"))
        );
        let migrant = Self { namespace, mac: mac.into(), hub, hypervisor };
        migrant.move_to(0);
        migrant
    }

    /// Takes the guest to the host with this index, in silence.
    pub fn move_to(&self, host: usize) {
        let wires = [(1 - host, "on", "off"), (host, "off", "on")];
        self.hub.ip(wires.map(|(index, is_cut, carries)| {
            let floods = format!("flood {carries} mcast_flood {carries} bcast_flood {carries}");
            format!("link set host{index} type bridge_slave learning off locked {is_cut} {floods}")
        }));
    }

    /// Sends the RARP request with which QEMU ends a migration.
    pub fn announce(&self) {
        self.hypervisor.send("hypervisor", Frame::between(&self.mac, Frame::BROADCAST).rarp());
    }
}
