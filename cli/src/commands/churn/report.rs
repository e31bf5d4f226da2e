//! What a run did, for a reader and as JSON.

use std::path::Path;
use std::time::Duration;

use flowsnap::Flowsnap;
use serde_json::{Value, json};

use super::play::{Latencies, Played};
use super::progress::BfdSeen;
use super::tails::{QUANTILES, Tails};
use super::traffic::Translating;
use crate::diagnostic::Diagnostic;
use crate::failure::Result;
use crate::output::{GOOD, Output, STRONG};
use crate::words::{count, duration, some_of};

/// Counts of each stage's work.
#[derive(Clone, Copy, Debug)]
pub(super) struct Work {
    /// The refused ones too.
    pub(super) transactions: u64,
    refused: u64,
    pub(super) snapshots: u64,
    compiles: u64,
    bundles: u64,
    flow_mods: u64,
    ovsdb_transactions: u64,
}

impl Work {
    pub(super) fn of(switch: &Flowsnap) -> Self {
        let stats = switch.stats();
        Self {
            transactions: stats.engine.transactions + stats.engine.refused,
            refused: stats.engine.refused,
            snapshots: stats.engine.snapshots,
            compiles: switch.program().compiles(),
            bundles: stats.ovs.bundles,
            flow_mods: stats.ovs.flow_mods,
            ovsdb_transactions: stats.ovs.ovsdb_transactions,
        }
    }

    pub(super) fn since(self, before: Self) -> Self {
        Self {
            transactions: self.transactions - before.transactions,
            refused: self.refused - before.refused,
            snapshots: self.snapshots - before.snapshots,
            compiles: self.compiles - before.compiles,
            bundles: self.bundles - before.bundles,
            flow_mods: self.flow_mods - before.flow_mods,
            ovsdb_transactions: self.ovsdb_transactions - before.ovsdb_transactions,
        }
    }
}

#[derive(Debug)]
pub(super) struct Report {
    pub(super) played: Played,
    pub(super) work: Work,
    pub(super) lone_changes: Latencies,
    pub(super) translating: Translating,
    pub(super) translating_at_rest: Translating,
    pub(super) threads: u8,
    /// At the end, as are the flows.
    pub(super) ports: usize,
    pub(super) flows: usize,
    pub(super) bfd: BfdSeen,
}

impl Report {
    pub(super) fn print(&self, ovs: Option<&Path>, output: &mut Output) -> Result {
        if output.wants_json() {
            return output.json(&self.to_json(ovs.is_some()));
        }
        let target = match ovs {
            Some(run_dir) => format!("Open vSwitch at {}", run_dir.display()),
            None => "the embedded switch".to_owned(),
        };
        writeln!(
            output,
            "{GOOD}Played{GOOD:#} {} on {target} in {} ({}).",
            count(self.work.transactions, "transaction"),
            duration(self.played.time),
            per_second(self.work.transactions as f64 / self.played.time.as_secs_f64()),
        )?;
        self.print_summary(ovs.is_some(), output)?;
        self.print_tails(output)
    }

    fn print_summary(&self, is_real: bool, output: &mut Output) -> Result {
        let work = &self.work;
        if work.refused > 0 {
            output.item("refused", count(work.refused, "transaction"))?;
        }
        let stages = [
            (work.transactions - work.refused, "transaction"),
            (work.snapshots, "snapshot"),
            (work.compiles, "compile"),
            (work.bundles, "bundle"),
        ];
        let stages = stages.map(|(number, noun)| count(number, noun));
        output.item("coalesced", stages[..stages.len() - usize::from(!is_real)].join(" → "))?;
        if is_real {
            let writes = count(work.ovsdb_transactions, "OVSDB transaction");
            output.item("sent", format!("{}, {writes}", count(work.flow_mods, "flow-mod")))?;
        }
        output.item("translated", self.translation_summary())?;
        for (wanted, words) in [(true, "came up on"), (false, "was never seen up on")] {
            let ports: Vec<_> = self.bfd_ports(wanted).collect();
            if !ports.is_empty() {
                output.item("BFD", format!("{words} {}", some_of(&ports)))?;
            }
        }
        output.item("left", format!("{}, {}", count(self.ports, "port"), count(self.flows, "flow")))
    }

    fn translation_summary(&self) -> String {
        let (churn, rest) = (&self.translating, &self.translating_at_rest);
        let threads = count(self.threads, "thread");
        match (churn.is_empty(), rest.is_empty()) {
            (true, _) if self.threads == 0 => "nothing, as asked".to_owned(),
            (true, _) => "nothing: no port was there long enough to send from".to_owned(),
            (false, true) => {
                format!("{} on {threads}; at rest there is no port", per_second(churn.rate))
            }
            (false, false) => format!(
                "{} on {threads}, {:.0}% of the {} at rest",
                per_second(churn.rate),
                100.0 * churn.rate / rest.rate,
                per_second(rest.rate),
            ),
        }
    }

    fn print_tails(&self, output: &mut Output) -> Result {
        let (churn, rest) = (&self.played.latencies, &self.lone_changes);
        let headings = QUANTILES.map(|(heading, ..)| format!("{heading:>10}")).concat();
        writeln!(output, "\n  {STRONG}{:30}{headings}{STRONG:#}", "latency")?;
        for (what, churn, rest) in [
            ("change visible", &churn.visible, &rest.visible),
            ("change installed", &churn.installed, &rest.installed),
            ("translation", &self.translating.tails, &self.translating_at_rest.tails),
        ] {
            writeln!(output, "  {what:18}{:12}{}", "in churn", cells(churn))?;
            writeln!(output, "  {:18}{:12}{}", "", "at rest", cells(rest))?;
        }
        Ok(())
    }

    fn bfd_ports(&self, came_up: bool) -> impl Iterator<Item = &str> {
        self.bfd.iter().filter(move |(_, up)| **up == came_up).map(|(port, _)| port.as_str())
    }

    fn to_json(&self, is_real: bool) -> Value {
        let phase = |changes: &Latencies, translating: &Translating| {
            json!({
                "change_visible": changes.visible.to_json(),
                "change_installed": changes.installed.to_json(),
                "translation": translating.tails.to_json(),
                "translations": translating.tails.len(),
                "translations_per_second": translating.rate,
            })
        };
        let work = &self.work;
        json!({
            "target": if is_real { "ovs" } else { "embedded" },
            "transactions": work.transactions,
            "refused": work.refused,
            "snapshots": work.snapshots,
            "compiles": work.compiles,
            "bundles": work.bundles,
            "flow_mods": work.flow_mods,
            "ovsdb_transactions": work.ovsdb_transactions,
            "translations": self.translating.tails.len() + self.translating_at_rest.tails.len(),
            "seconds": self.played.time.as_secs_f64(),
            "ports": self.ports,
            "flows": self.flows,
            "bfd_up": self.bfd_ports(true).collect::<Value>(),
            "refusals": self.played.refusals.iter().map(Diagnostic::to_json).collect::<Value>(),
            "in_churn": phase(&self.played.latencies, &self.translating),
            "at_rest": phase(&self.lone_changes, &self.translating_at_rest),
        })
    }
}

fn cells(tails: &Tails) -> String {
    let cell = |quantile| tails.quantile(quantile).map_or("-".to_owned(), latency);
    QUANTILES.map(|(.., quantile)| format!("{:>10}", cell(quantile))).concat()
}

fn latency(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ 1.0.. => format!("{seconds:.2} s"),
        seconds @ 1e-3.. => format!("{:.1} ms", seconds * 1e3),
        seconds @ 1e-6.. => format!("{:.1} µs", seconds * 1e6),
        _ => format!("{} ns", time.as_nanos()),
    }
}

pub(super) fn per_second(rate: f64) -> String {
    match rate {
        1e6.. => format!("{:.2} M/s", rate / 1e6),
        1e4.. => format!("{:.0} k/s", rate / 1e3),
        1e2.. => format!("{rate:.0}/s"),
        _ => format!("{rate:.1}/s"),
    }
}
