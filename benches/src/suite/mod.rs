//! The benchmarks, a module each.

mod address_set;
mod default_group;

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
        about: "120 ports in a group that admits its own members, beside OVN",
        run: default_group::run,
    },
];
