//! The benchmarks, a module each.

mod address_set;
mod backlog;
mod balancers;
mod capture;
mod change_cost;
mod classifier;
mod cni;
mod daemon;
mod default_group;
mod fleet;
mod fleet_writes;
mod frames;
mod migration;
mod no_products;
mod overlay;
mod port_burst;
mod repair;
mod revalidation;
pub mod scaling;
mod tenants;
mod under_churn;
mod wiring;

use crate::report::Report;

/// What the user may set for a run.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Options {
    /// Size of the workload, in place of the benchmark's own (addresses, ports or flows)
    #[arg(long, value_name = "N")]
    pub size: Option<usize>,
    /// How many times to measure each side; the median counts
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    pub runs: u8,
}

/// A benchmark that can be chosen by name.
#[derive(Debug)]
pub struct Benchmark {
    /// Its name on the command line.
    pub name: &'static str,
    /// What it measures, in one line.
    pub about: &'static str,
    /// Runs flowsnap and its peers.
    pub run: fn(Options) -> Report,
}

/// Every benchmark, in the order in which they run.
pub const ALL: &[Benchmark] = &[
    Benchmark {
        name: "address-set",
        about: "Ten ports with a rule each on one set of 10,000 addresses, beside OVN",
        run: address_set::run,
    },
    Benchmark {
        name: "default-group",
        about: "120 and 1,000 ports in a group that admits its own members, beside OVN",
        run: default_group::run,
    },
    Benchmark {
        name: "tenants",
        about: "100 tenants with a router, source NAT and four guests each, beside OVN",
        run: tenants::run,
    },
    Benchmark {
        name: "balancers",
        about: "2,000 balancers of ten backends, and one more backend, beside OVN",
        run: balancers::run,
    },
    Benchmark {
        name: "no-products",
        about: "1,000 ports that share 1,000 rules; 400 claims among 4,000 ports on 200 hosts",
        run: no_products::run,
    },
    Benchmark {
        name: "revalidation",
        about: "Cached flows translated again on OVN's pipeline for 20 ports, beside ovs-vswitchd",
        run: revalidation::run,
    },
    Benchmark {
        name: "scaling",
        about: "flowsnap's own time and memory at ten times the size of five workloads",
        run: scaling::run,
    },
    Benchmark {
        name: "frames",
        about: "Cached frames on one thread, on two and under churn, beside 0.1.0 and Open vSwitch",
        run: frames::run,
    },
    Benchmark {
        name: "under-churn",
        about: "Frames beside 10,000 ports and 1,000 changes a second, against a lock and a full copy",
        run: under_churn::run,
    },
    Benchmark {
        name: "change-cost",
        about: "One port's change, alone and in a burst, beside release 0.1.0; memory over a million changes",
        run: change_cost::run,
    },
    Benchmark {
        name: "port-burst",
        about: "500 ports added and removed on a real switch, one transaction each, beside ovs-vsctl",
        run: port_burst::run,
    },
    Benchmark {
        name: "backlog",
        about: "A bundle of 300,000 flows, with 1,000 changes while it is in flight, beside ovs-ofctl",
        run: backlog::run,
    },
    Benchmark {
        name: "repair",
        about: "A wiped table of 10,000 flows, put back unprompted",
        run: repair::run,
    },
    Benchmark {
        name: "overlay",
        about: "500 and 10,000 remote ports, beside ovs-ofctl with the same flows",
        run: overlay::run,
    },
    Benchmark {
        name: "migration",
        about: "The longest gap in a guest's traffic as it moves 20 times, beside OVN",
        run: migration::run,
    },
    Benchmark {
        name: "wiring",
        about: "TCP throughput through patch and internal ports, beside veths",
        run: wiring::run,
    },
    Benchmark {
        name: "api-address",
        about: "One more address in a set of 10,000 through the daemon, beside OVN; 64 clients",
        run: daemon::one_more_address,
    },
    Benchmark {
        name: "api-port",
        about: "One more plugged port beside 1,000 through the daemon, beside OVN",
        run: daemon::one_more_port,
    },
    Benchmark {
        name: "restart",
        about: "The daemon's restart with 160 and 1,000 ports, beside reading the switch",
        run: daemon::restart,
    },
    Benchmark {
        name: "cni",
        about: "100 containers added at once by the CNI plugin, and deleted, beside `bridge`",
        run: cni::run,
    },
    Benchmark {
        name: "capture",
        about: "A watched port's throughput, beside no capture and ovs-tcpdump",
        run: capture::run,
    },
    Benchmark {
        name: "classifier",
        about: "A lookup and a change in a table of 100 flows, and in one of 300,000",
        run: classifier::run,
    },
    Benchmark {
        name: "fleet",
        about: "One daemon of a fleet with 100,000 ports on 1,000 hosts in etcd",
        run: fleet::run,
    },
    Benchmark {
        name: "fleet-writes",
        about: "What 50 daemons write to etcd for one change, in each format",
        run: fleet_writes::run,
    },
];
