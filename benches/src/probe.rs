//! A workload of the crate `flowsnap-probe`, on this flowsnap and on its first release.

use std::collections::HashMap;

use crate::command::{output, sibling};

/// What tables call the first release.
pub const FIRST_RELEASE: &str = "0.1.0";

/// The figures of each run of one release.
#[derive(Debug, Default)]
pub struct Figures(Vec<HashMap<String, f64>>);

impl Figures {
    /// The median of the figure with this name. Times are in seconds.
    pub fn get(&self, name: &str) -> f64 {
        let figure = |run: &HashMap<String, f64>| *run.get(name).expect(name);
        let mut figures: Vec<f64> = self.0.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    }
}

/// Runs a workload on this flowsnap and on the first release in turn, each time in a new process,
/// and gives their figures in that order.
pub fn beside_first_release(workload: &str, size: usize, runs: u8) -> [Figures; 2] {
    let mut both = [Figures::default(), Figures::default()];
    for _ in 0..runs {
        for (figures, program) in both.iter_mut().zip(["probe", "probe-first-release"]) {
            let printed = output(sibling(program).arg(workload).arg(size.to_string()));
            figures.0.push(serde_json::from_str(&printed).expect("the probe's figures"));
        }
    }
    both
}
