//! The daemon: single changes through its API, many clients at once, and restarts.
//!
//! flowsnap's time for a change runs from connecting to the answer of `?wait=installed`, and
//! includes the durable write. OVN's is one `ovn-nbctl --wait=hv`.

use std::net::Ipv4Addr;
use std::thread;
use std::time::Duration;

use flowsnap_testkit::workload::{self, AddressSet, DefaultGroup};
use flowsnap_testkit::{Ovn, Service, Switch};
use serde_json::json;

use super::Options;
use crate::command::flowsnap;
use crate::figure::{Figure, grouped};
use crate::measure::{median, timed};
use crate::report::{Goal, Report};

const CLIENTS: usize = 64;
const CHANGES_EACH: usize = 50;
const IDLE: Duration = Duration::from_secs(5);

pub(super) fn serve(switch: &Switch, toml: &str) -> Service {
    let service = Service::start(flowsnap(), format!("--ovs {}", switch.dir().display()));
    service.request("PUT /v1/config?wait=installed", toml).ok();
    service
}

/// A daemon that has `ports` ports, on a switch where `spare` more are plugged.
pub(super) fn serve_ports(switch: &Switch, ports: u16, spare: u16) -> Service {
    let service = serve(switch, &DefaultGroup { ports: 0 }.toml());
    switch.plug("br-int", DefaultGroup { ports: ports + spare }.interfaces());
    service.request("PUT /v1/config?wait=installed", DefaultGroup { ports }.toml()).ok();
    service
}

fn ports_of(options: Options) -> Option<u16> {
    options.size.map(|size| size.try_into().expect("fewer than 65,536 ports"))
}

fn add_address(service: &Service, address: Ipv4Addr, query: &str) {
    let head = format!("POST /v1/address_sets/big/addresses{query}");
    service.request(&head, json!({ "add": [address] })).ok();
}

pub(super) fn one_more_address(options: Options) -> Report {
    let workload = AddressSet { addresses: options.size.unwrap_or(10_000) };
    let further = || workload::scattered().skip(workload.addresses);
    // A change is so short that a few would measure only noise.
    let samples = || further().take(7 * usize::from(options.runs));
    let ovn = {
        let switch = Switch::start();
        let ovn = Ovn::start(&switch);
        workload.prepare_ovn(&ovn);
        workload.install_on_ovn(&ovn);
        let add = |address| ovn.nbctl(format!("--wait=hv add address_set big addresses {address}"));
        median(samples().map(|address| timed(|| drop(add(address)))))
    };
    let switch = Switch::start();
    let service = serve(&switch, &workload.toml());
    let ours = median(samples().map(|it| timed(|| add_address(&service, it, "?wait=installed"))));

    let mut report = Report::default();
    report.row("One more address", ours).beside("OVN", ovn).goal(Goal::Beat(5.0));
    let addresses = further().skip(samples().count()).take(CLIENTS * CHANGES_EACH);
    crowd(&service, &Vec::from_iter(addresses), &mut report);
    report.row(format!("CPU time in {} s of idleness", IDLE.as_secs()), idle_cpu_time(&service));
    report
}

fn crowd(service: &Service, addresses: &[Ipv4Addr], report: &mut Report) {
    let writes_before = service.count("store_writes");
    let time = timed(|| {
        thread::scope(|scope| {
            for share in addresses.chunks(CHANGES_EACH) {
                scope.spawn(|| share.iter().for_each(|address| add_address(service, *address, "")));
            }
        });
    });
    let writes =
        usize::try_from(service.count("store_writes") - writes_before).expect("few writes");
    let rate = Figure::Rate(addresses.len() as f64 / time.as_secs_f64());
    report.row(format!("Stored changes, from {CLIENTS} clients"), rate);
    report.row(format!("Durable writes for those {}", grouped(addresses.len())), writes);
}

fn idle_cpu_time(service: &Service) -> Duration {
    service.get("/v1/bridges?wait=installed");
    let before = service.process().cpu_time();
    thread::sleep(IDLE);
    service.process().cpu_time().saturating_sub(before)
}

pub(super) fn one_more_port(options: Options) -> Report {
    let (ports, spare) = (ports_of(options).unwrap_or(1000), u16::from(options.runs));
    let further = || ports + 1..=ports + spare;
    let ours = {
        let switch = Switch::start();
        let service = serve_ports(&switch, ports, spare);
        let add = |number| {
            let (name, mac) = (workload::name(number), workload::mac(number));
            let ips = json!([workload::ipv4(number), workload::ipv6(number)]);
            let port = json!({ "network": "net", "mac": mac, "ips": ips, "groups": ["default"], "iface_id": name });
            let time = timed(|| {
                drop(service.request(&format!("PUT /v1/ports/{name}?wait=installed"), port).ok());
            });
            assert_eq!(service.status()["ports"][name]["state"], "active");
            time
        };
        median(further().map(add))
    };
    let switch = Switch::start();
    let ovn = Ovn::start(&switch);
    ovn.plug(DefaultGroup { ports: ports + spare }.interfaces());
    DefaultGroup::prepare_ovn(&ovn);
    DefaultGroup { ports }.install_on_ovn(&ovn);
    let add = |number| {
        // What is left over from the last change is not this one's cost.
        ovn.nbctl("--wait=hv sync");
        timed(|| DefaultGroup::add_to_ovn(&ovn, number..=number))
    };
    let theirs = median(further().map(add));

    let mut report = Report::default();
    report
        .row(format!("One more port beside {}", grouped(ports.into())), ours)
        .beside("OVN", theirs)
        .goal(Goal::Beat(20.0));
    report
}

/// The time runs from the start of the process until the switch is known to be right.
pub(super) fn restart(options: Options) -> Report {
    let mut report = Report::default();
    for ports in ports_of(options).map_or(vec![160, 1000], |ports| vec![ports]) {
        let switch = Switch::start();
        let service = serve_ports(&switch, ports, 0);
        let (mut ours, mut tools, mut flow_mods) = (Vec::new(), Vec::new(), 0);
        for _ in 0..options.runs {
            service.process().kill();
            tools.push(timed(|| {
                switch.ofctl("--no-names dump-flows br-int");
                switch.vsctl("list interface");
            }));
            ours.push(timed(|| {
                service.restart();
                service.get("/v1/bridges?wait=installed");
            }));
            flow_mods += usize::try_from(service.count("flow_mods")).expect("few flow-mods");
        }
        report
            .row(format!("Restart with {} ports", grouped(ports.into())), median(ours))
            .beside("reading the switch", median(tools))
            .goal(Goal::Within(2.0));
        report.row("Flow-mods of those restarts", flow_mods).goal(Goal::Bound(0.into()));
    }
    report
}
