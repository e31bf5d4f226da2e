//! Runs benchmarks by name, and prints a table for each.

use clap::Parser;
use clap::builder::PossibleValuesParser;
use flowsnap_benches::suite::{ALL, Options};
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
    /// Print one line of JSON for each benchmark
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options,
}

fn main() {
    let Arguments { names, list, json, options } = Arguments::parse();
    if cfg!(debug_assertions) && !list {
        eprintln!("warning: this is a debug build, so its times mean nothing; run scripts/bench");
    }
    let chosen = |name: &str| names.is_empty() || names.iter().any(|chosen| chosen == name);
    for benchmark in ALL.iter().filter(|benchmark| chosen(benchmark.name)) {
        let (name, about) = (benchmark.name, benchmark.about);
        if list {
            println!("{name:20} {about}");
        } else if json {
            println!(
                "{}",
                json!({ "benchmark": name, "rows": (benchmark.run)(options).to_json() })
            );
        } else {
            println!("## {name}\n");
            println!("{}", (benchmark.run)(options));
        }
    }
}
