//! The chart of the main comparisons: a pair of bars for each, where shorter is better.
//!
//! It is drawn from the page's tables, so the two agree even if only some benchmarks have run.

use std::fmt::Write;

use crate::page::{Comparison, Page};

/// The chart's name, beside the page.
pub const FILE: &str = "benchmarks.svg";

/// For each pair: its title, and then its benchmark, row and peer.
const PAIRS: [[&str; 4]; 8] = [
    ["10,000 addresses: install", "address-set", "Install", "OVN"],
    ["The same, beside ready-made flows", "address-set", "Install", "ovs-vsctl and ovs-ofctl"],
    ["10,000 addresses: peak memory", "address-set", "Peak memory", "OVN"],
    ["10,000 addresses: flows", "address-set", "Flows", "OVN"],
    ["1,000 ports: install", "default-group", "Install 1,000 ports", "OVN"],
    ["1,000 ports: flows", "default-group", "Flows for 1,000 ports", "OVN"],
    ["One more port, through the API", "api-port", "One more port beside 1,000", "OVN"],
    ["Revalidating a cached flow", "revalidation", "One cached flow, on one core", "ovs-vswitchd"],
];

const WIDTH: usize = 860;
const TOP: usize = 52;
const PAIR_HEIGHT: usize = 50;
const BAR_HEIGHT: usize = 16;
const BARS_LEFT: f64 = 275.0;
const LONGEST_BAR: f64 = 350.0;

/// The chart as SVG. It has a background of its own, so it reads the same on any page.
pub fn draw(page: &Page) -> String {
    let height = TOP + PAIRS.len() * PAIR_HEIGHT;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="{WIDTH}" height="{height}" rx="8" fill="#f6f8fa"/>
<text x="20" y="30" font-size="15" font-weight="bold">flowsnap beside its peers: shorter is better, and each pair has its own scale</text>
"##
    );
    for (index, [title, benchmark, what, peer]) in PAIRS.into_iter().enumerate() {
        let Some(Comparison { ours, theirs, advantage }) = page.comparison(benchmark, what, peer)
        else {
            eprintln!("warning: the chart lacks `{what}` beside {peer}: run `{benchmark}` too");
            continue;
        };
        let top = TOP + index * PAIR_HEIGHT;
        let _ = writeln!(svg, r#"<text x="20" y="{}">{title}</text>"#, top + BAR_HEIGHT + 5);
        bar(&mut svg, top, advantage.recip(), "#0969da", &format!("flowsnap: {ours}"));
        bar(&mut svg, top + BAR_HEIGHT + 2, advantage, "#9aa4af", &format!("{peer}: {theirs}"));
    }
    svg + "</svg>\n"
}

/// `share` is the bar's length as a multiple of the other one's in its pair.
fn bar(svg: &mut String, top: usize, share: f64, colour: &str, label: &str) {
    let length = LONGEST_BAR * share.min(1.0);
    let (label_left, baseline) = (BARS_LEFT + length + 8.0, top + BAR_HEIGHT - 3);
    let _ = writeln!(
        svg,
        r#"<rect x="{BARS_LEFT}" y="{top}" width="{length:.1}" height="{BAR_HEIGHT}" fill="{colour}"/><text x="{label_left:.1}" y="{baseline}">{label}</text>"#
    );
}
