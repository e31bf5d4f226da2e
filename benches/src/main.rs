//! Runs benchmarks by name, and prints a table for each.

use std::fs;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use flowsnap_benches::page::{self, Page};
use flowsnap_benches::report::Report;
use flowsnap_benches::suite::{ALL, Options, scaling};
use flowsnap_benches::{chart, machine, peer};
use serde_json::json;

/// Benchmarks of flowsnap beside its peers.
#[derive(Parser)]
struct Arguments {
    /// The benchmarks to run [default: all]
    #[arg(value_parser = PossibleValuesParser::new(ALL.iter().map(|benchmark| benchmark.name)))]
    names: Vec<String>,
    /// Say what each benchmark measures, and run none
    #[arg(long)]
    list: bool,
    /// Print one line of JSON for each benchmark, which also says whether each goal is met
    #[arg(long)]
    json: bool,
    /// Also put each table into docs/benchmarks.md, and draw its chart again
    #[arg(long, conflicts_with_all = ["size", "runs"])]
    write: bool,
    /// One measurement for `scaling`
    #[arg(long, hide = true)]
    own_cost: Option<String>,
    #[command(flatten)]
    options: Options,
}

fn main() {
    let Arguments { names, list, json, write, own_cost, options } = Arguments::parse();
    if let Some(workload) = own_cost {
        let cost = peer::patiently(|| scaling::own_cost(&workload, options.size));
        return println!("{}", cost.expect("a workload"));
    }
    if cfg!(debug_assertions) && !list {
        eprintln!("warning: this is a debug build, so its times mean nothing; run scripts/bench");
    }
    let chosen = |name: &str| names.is_empty() || names.iter().any(|chosen| chosen == name);
    for benchmark in ALL.iter().filter(|benchmark| chosen(benchmark.name)) {
        let (name, about) = (benchmark.name, benchmark.about);
        if list {
            println!("{name:20} {about}");
            continue;
        }
        let mut report = peer::patiently(|| (benchmark.run)(options));
        if let repeats @ 1.. = peer::take_repeats() {
            report.row("Runs repeated because OVN stopped answering", repeats);
        }
        if json {
            println!("{}", json!({ "benchmark": name, "rows": report.to_json() }));
        } else {
            println!("## {name}\n\n{report}");
        }
        if write {
            put_into_the_manual(name, &report);
        }
    }
}

fn put_into_the_manual(name: &str, report: &Report) {
    let mut page = Page::read();
    page.set_table("machine", &machine::table());
    page.set_table(name, &report.to_string());
    page.write();
    fs::write(page::path(chart::FILE), chart::draw(&page)).expect("room for the chart");
}
