//! Routed tenants through the daemon: each has a router with source NAT, two subnets and four guests.
//!
//! Both sides start with the provider network made and the guests' interfaces plugged. The time runs
//! from handing over the tenants until all of their ports have their flows.

use std::ops::RangeInclusive;
use std::time::Duration;

use flowsnap_testkit::{Args, Ovn, Switch};
use serde_json::{Value, json};

use super::Options;
use super::daemon::serve;
use crate::figure::{Figure, grouped};
use crate::measure::{median, timed};
use crate::peer::{patiently, with_share};
use crate::report::{Goal, Report};

const PROVIDER: &str = "bridges.br-ex = {}
[networks.public]
provider = { bridge = 'br-ex' }
subnets = [{ prefix = '198.18.0.0/15', gateway = '198.19.255.254' }]";

const GUESTS: u16 = 4;
/// How many tenants are then added one by one.
const FURTHER: u16 = 3;

/// One run of one side.
pub(super) struct Run {
    pub(super) time: Duration,
    /// The switch's CPU time meanwhile.
    pub(super) share: Duration,
    pub(super) flows: usize,
    pub(super) memory: u64,
    pub(super) one_more: Duration,
}

impl Run {
    /// The medians of so many runs of each side, in turns.
    pub(super) fn medians(runs: u8, ours: impl Fn() -> Self, ovn: impl Fn() -> Self) -> [Self; 2] {
        let (ours, ovn): (Vec<_>, Vec<_>) = (0..runs).map(|_| (ours(), patiently(&ovn))).unzip();
        [ours, ovn].map(|runs| Self {
            time: median(runs.iter().map(|run| run.time)),
            share: median(runs.iter().map(|run| run.share)),
            flows: median(runs.iter().map(|run| run.flows)),
            memory: median(runs.iter().map(|run| run.memory)),
            one_more: median(runs.iter().map(|run| run.one_more)),
        })
    }
}

pub(super) fn run(options: Options) -> Report {
    let count = options.size.map_or(100, |size| size.try_into().expect("fewer tenants"));
    let [ours, ovn] = Run::medians(options.runs, || on_flowsnap(count), || on_ovn(count));
    let mut report = Report::default();
    let install = report.row(format!("Install {} tenants", grouped(count.into())), ours.time);
    install.beside("OVN", ovn.time).goal(Goal::Beat(20.0));
    report.row("The switch's CPU time meanwhile", ours.share).beside("OVN", ovn.share);
    let most = Goal::Bound((100 * usize::from(count)).into());
    report.row("Flows", ours.flows).beside("OVN", ovn.flows).goal(most);
    let memory = report.row("Peak memory", Figure::Memory(ours.memory));
    memory.beside("OVN", Figure::Memory(ovn.memory)).goal(Goal::Beat(10.0));
    report.row("One more tenant", ours.one_more).beside("OVN", ovn.one_more).goal(Goal::Beat(50.0));
    report
}

fn mac(tenant: u16, last: u16) -> String {
    format!("fa:16:3e:{:02x}:{:02x}:{last:02x}", tenant >> 8, tenant & 255)
}

fn public(tenant: u16) -> String {
    format!("198.18.{}.{}", tenant >> 8, tenant & 255)
}

/// Each guest's name, subnet, MAC and address.
fn guests(tenant: u16) -> impl Iterator<Item = (String, u16, String, String)> {
    (0..GUESTS).map(move |it| {
        let address = format!("10.0.{}.{}", it / 2, 10 + it);
        (format!("vm{}", GUESTS * tenant + it), it / 2, mac(tenant, it), address)
    })
}

fn interfaces(count: u16) -> impl Iterator<Item = String> {
    (1..=count + FURTHER).flat_map(guests).map(|(name, ..)| name)
}

fn patch(tenants: RangeInclusive<u16>) -> Value {
    let mut patch = json!({ "networks": {}, "routers": {}, "ports": {} });
    for tenant in tenants {
        let network = |subnet| format!("n{tenant}-{subnet}");
        for it in [0, 1] {
            let subnet =
                json!({ "prefix": format!("10.0.{it}.0/24"), "gateway": format!("10.0.{it}.1") });
            patch["networks"][network(it)] = json!({ "subnets": [subnet] });
        }
        let uplink = json!({ "network": "public", "ips": [public(tenant)] });
        patch["routers"][format!("r{tenant}")] =
            json!({ "networks": [network(0), network(1)], "uplink": uplink });
        for (name, subnet, mac, address) in guests(tenant) {
            patch["ports"][&name] = json!({
                "network": network(subnet), "mac": mac, "ips": [address], "groups": ["open"], "iface_id": name,
            });
        }
    }
    patch
}

fn on_flowsnap(count: u16) -> Run {
    let switch = Switch::start();
    let open = "groups.open.rules = [{ direction = 'egress' }, { direction = 'ingress' }]";
    let service = serve(&switch, &format!("{open}\n{PROVIDER}"));
    switch.plug("br-int", interfaces(count));
    service.get("/v1/bridges?wait=installed");
    let install = |tenants: RangeInclusive<u16>| {
        let (last, body) = (*tenants.end(), patch(tenants).to_string());
        let time = timed(|| drop(service.request("PATCH /v1/config?wait=installed", body).ok()));
        let status = service.status();
        assert!(guests(last).all(|(name, ..)| status["ports"][name]["state"] == "active"));
        time
    };
    let (time, share) = with_share(&switch, || install(1..=count));
    let (flows, memory) = (switch.flow_count("br-int"), service.process().peak_memory());
    let one_more = median((count + 1..=count + FURTHER).map(|it| install(it..=it)));
    Run { time, share, flows, memory, one_more }
}

fn for_ovn(tenant: u16) -> Vec<String> {
    let (router, public) = (format!("r{tenant}"), public(tenant));
    let mut args = format!(
        "-- lr-add {router} -- set logical_router {router} options:chassis=hv1 \
         -- lr-nat-add {router} snat {public} 10.0.0.0/16 -- ls-add n{tenant}-0 -- ls-add n{tenant}-1"
    );
    let inside = [0, 1].map(|it| (format!("n{tenant}-{it}"), format!("10.0.{it}.1/24")));
    let legs = inside.into_iter().chain([("public".to_owned(), format!("{public}/15"))]);
    for ((network, address), last) in legs.zip(250..) {
        let (leg, mac) = (format!("{router}-{last}"), mac(tenant, last));
        args += &format!(
            " -- lrp-add {router} {leg} {mac} {address} -- lsp-add {network} to-{leg} \
             -- lsp-set-type to-{leg} router -- lsp-set-addresses to-{leg} router \
             -- lsp-set-options to-{leg} router-port={leg}"
        );
    }
    let mut args = format!("{args} -- lr-route-add {router} 0.0.0.0/0 198.19.255.254").words();
    for (name, subnet, mac, address) in guests(tenant) {
        args.extend(format!("-- lsp-add n{tenant}-{subnet} {name}").words());
        for command in ["lsp-set-addresses", "lsp-set-port-security"] {
            args.extend(format!("-- {command} {name}").words());
            args.push(format!("{mac} {address}"));
        }
    }
    args
}

fn on_ovn(count: u16) -> Run {
    let switch = Switch::start();
    let ovn = Ovn::start(&switch);
    switch.add_bridge("br-ex");
    switch.vsctl("set open . external_ids:ovn-bridge-mappings=physical:br-ex");
    ovn.plug(interfaces(count));
    ovn.nbctl(
        "--wait=hv ls-add public -- lsp-add public wire -- lsp-set-type wire localnet \
         -- lsp-set-addresses wire unknown -- lsp-set-options wire network_name=physical",
    );
    let install = |tenants: RangeInclusive<u16>| {
        let args = ["--wait=hv".words(), tenants.flat_map(for_ovn).collect()].concat();
        timed(|| {
            ovn.nbctl(args);
            ovn.await_guests();
        })
    };
    let (time, share) = with_share(&switch, || install(1..=count));
    let (flows, memory) = (switch.flow_count("br-int"), ovn.peak_memory());
    let one_more = median((count + 1..=count + FURTHER).map(|it| {
        // What is left over from the last change is not this one's cost.
        ovn.nbctl("--wait=hv sync");
        install(it..=it)
    }));
    Run { time, share, flows, memory, one_more }
}
