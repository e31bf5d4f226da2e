//! Remote ports, all in one group that admits its members.
//!
//! flowsnap's time is the whole `apply` process, which reads the file, compiles it and installs the
//! flows. The peer is given those flows ready-made. For both, the bridge and its ports exist already.

use std::fmt::Write;
use std::net::Ipv4Addr;
use std::time::Duration;

use flowsnap_testkit::Switch;
use flowsnap_testkit::workload::{ipv4, ipv6, mac, name};

use super::Options;
use crate::command::apply;
use crate::figure::grouped;
use crate::floor::Bundle;
use crate::measure::{median, timed};
use crate::report::{Goal, Report};

const LOCAL: &str = "[networks.net]
vni = 100

[groups.default]
rules = [{ direction = 'egress' }, { direction = 'ingress', remote_group = 'default' }]

[ports.local]
network = 'net'
mac = '02:ff:00:00:00:01'
groups = ['default']
";

pub(super) fn run(options: Options) -> Report {
    let sizes = match options.size {
        None => vec![(500, 50), (10_000, 500)],
        Some(ports) => vec![(ports.try_into().expect("at most 65,535 ports"), 500)],
    };
    let mut report = Report::default();
    for (ports, hosts) in sizes {
        let runs: Vec<_> = (0..options.runs).map(|_| measure(&fleet(ports, hosts))).collect();
        report
            .row(
                format!("{} remote ports on {hosts} hosts", grouped(ports.into())),
                median(runs.iter().map(|run| run.ours)),
            )
            .beside("ovs-ofctl --bundle", median(runs.iter().map(|run| run.ready_made)))
            .goal(Goal::Within(1.5));
        // Each port has two addresses in the group, which are not counted against it.
        let budget = Goal::Bound((usize::from(ports) * (3 + 2)).into());
        report.row("Their flows, with two each for the group", runs[0].added).goal(budget);
    }
    report
}

struct Run {
    ours: Duration,
    ready_made: Duration,
    added: usize,
}

fn measure(fleet: &str) -> Run {
    let prepared = || {
        let switch = Switch::start();
        apply(&switch, LOCAL);
        switch
    };
    let switch = prepared();
    let before = switch.dump_flows("br-int");
    let ours = apply(&switch, fleet).cost.time;
    let mut flows = switch.dump_flows("br-int");
    let added = flows.len() - before.len();
    flows.retain(|flow| before.binary_search(flow).is_err());
    drop(switch);

    let switch = prepared();
    let bundle = Bundle::of(&switch, &flows);
    Run { ours, ready_made: timed(|| bundle.install()), added }
}

fn fleet(ports: u16, hosts: u16) -> String {
    let mut toml = LOCAL.to_owned();
    for host in 0..hosts {
        let vtep = Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 1).to_bits() + u32::from(host));
        let _ = write!(toml, "\n[hosts.h{host}]\nvtep = '{vtep}'\n");
    }
    for port in 1..=ports {
        let (name, mac, ipv4, ipv6, host) =
            (name(port), mac(port), ipv4(port), ipv6(port), port % hosts);
        let _ = write!(
            toml,
            "\n[ports.{name}]\nhost = 'h{host}'\nnetwork = 'net'\nmac = '{mac}'\n\
             ips = ['{ipv4}', '{ipv6}']\ngroups = ['default']\n"
        );
    }
    toml
}
