//! What the choice of link costs on the userspace datapath: one TCP stream between namespaces.

use flowsnap_testkit::workload::mac;
use flowsnap_testkit::{Namespace, Switch};

use super::Options;
use crate::command::apply;
use crate::figure::Figure;
use crate::measure::median;
use crate::report::Report;
use crate::stream::bits_per_second;

const RECEIVER: [u8; 4] = [10, 0, 0, 2];

#[derive(Clone, Copy)]
enum Wiring {
    PatchPorts,
    VethPair,
    IntoInternalPort,
    IntoVeth,
}

pub(super) fn run(options: Options) -> Report {
    let rate = |wiring| Figure::Throughput(median((0..options.runs).map(|_| measure(wiring))));
    let mut report = Report::default();
    report
        .row("Across two bridges, by patch ports", rate(Wiring::PatchPorts))
        .beside("a veth pair", rate(Wiring::VethPair));
    report
        .row("Into an internal port", rate(Wiring::IntoInternalPort))
        .beside("a veth", rate(Wiring::IntoVeth));
    report
}

fn measure(wiring: Wiring) -> u64 {
    let host = Namespace::create();
    let switch = Switch::start_in(&host);
    let sender = host.guest("sender", &mac(1), &["10.0.0.1/24"]);
    let port = |name, bridge, keys: &str| format!("[ports.{name}]\nbridge = '{bridge}'\n{keys}\n");
    let patch = |peer| format!("type = 'patch'\noptions = {{ peer = '{peer}' }}");
    let rest = match wiring {
        Wiring::PatchPorts => {
            port("a", "left", &patch("b"))
                + &port("b", "right", &patch("a"))
                + &port("receiver", "right", "")
        }
        Wiring::VethPair => {
            host.link("veth0", &host, "veth1");
            port("veth0", "left", "") + &port("veth1", "right", "") + &port("receiver", "right", "")
        }
        Wiring::IntoInternalPort => port("receiver", "left", "type = 'internal'"),
        Wiring::IntoVeth => port("receiver", "left", ""),
    };
    let guest = match wiring {
        Wiring::IntoInternalPort => None,
        _ => Some(host.guest("receiver", &mac(2), &["10.0.0.2/24"])),
    };
    let bridges = "[bridges.left]\ndatapath = 'netdev'\n[bridges.right]\ndatapath = 'netdev'\n";
    apply(&switch, &format!("{bridges}{}{rest}", port("sender", "left", "")));
    if guest.is_none() {
        // The sender's veth ends in this namespace too, and must leave the address to the port.
        host.run("ip link set sender arp off");
        host.run("ip address add 10.0.0.2/24 dev receiver");
        host.run("ip link set receiver up");
    }
    bits_per_second(&sender, guest.as_ref().unwrap_or(&host), RECEIVER.into())
}
