//! The manual's page of benchmarks, whose tables stand between `<!-- NAME -->` and `<!-- end -->`.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

const END: &str = "\n<!-- end -->";

/// Where a file of the manual is.
pub fn path(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(file)
}

/// The text of `docs/benchmarks.md`.
#[derive(Debug)]
pub struct Page(String);

/// A row of a table that has a peer, as it is written.
#[derive(Debug, PartialEq)]
pub struct Comparison<'a> {
    /// flowsnap's figure.
    pub ours: &'a str,
    /// The peer's figure.
    pub theirs: &'a str,
    /// How many times better flowsnap's is.
    pub advantage: f64,
}

impl Page {
    const FILE: &str = "benchmarks.md";

    /// Reads the page.
    pub fn read() -> Self {
        Self(fs::read_to_string(path(Self::FILE)).expect("docs/benchmarks.md"))
    }

    /// Writes the page.
    pub fn write(&self) {
        fs::write(path(Self::FILE), &self.0).expect("room for docs/benchmarks.md");
    }

    /// Replaces the table with this name.
    pub fn set_table(&mut self, name: &str, table: &str) {
        self.0.replace_range(self.place(name), &format!("\n{table}"));
    }

    /// The row of table `name` that sets `what` beside `peer`.
    pub fn comparison(&self, name: &str, what: &str, peer: &str) -> Option<Comparison<'_>> {
        let mut subject = ("", "");
        self.0[self.place(name)].lines().find_map(|line| {
            let cells = Vec::from_iter(line.split('|').map(str::trim));
            let ["", label, ours, beside, ratio, ..] = cells[..] else { return None };
            if !label.is_empty() {
                subject = (label, ours);
            }
            let theirs = beside.strip_prefix(peer)?.strip_prefix(": ")?;
            let (times, way) = ratio.split_once("× ")?;
            let times: f64 = times.replace(',', "").parse().ok()?;
            let advantage = if way == "better" { times } else { times.recip() };
            (subject.0 == what).then_some(Comparison { ours: subject.1, theirs, advantage })
        })
    }

    fn place(&self, name: &str) -> Range<usize> {
        let marker = format!("<!-- {name} -->\n");
        let start = self.0.find(&marker).map(|at| at + marker.len());
        // The marker's own line break is not the table's, or an empty place would take the next.
        let end = |start: usize| Some((start - 1 + self.0[start - 1..].find(END)?).max(start));
        let place = start.and_then(|start| Some(start..end(start)?));
        place.unwrap_or_else(|| panic!("docs/benchmarks.md lacks these lines:\n{marker}{END}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::figure::Figure;
    use crate::report::Report;
    use crate::suite::ALL;

    #[test]
    fn a_new_table_replaces_only_its_own_and_reads_back() {
        let others = "<!-- end -->\nprose\n<!-- b -->\n\n| kept |\n\n<!-- end -->\n";
        let mut page = Page(format!("<!-- a -->\n\n| stale |\n\n{others}"));
        let mut report = Report::default();
        report.row("Install", Figure::Time(2.0)).beside("slow", Figure::Time(50.0));
        report.row("Install", Figure::Time(2.0)).beside("quick", Figure::Time(1.0));
        page.set_table("a", &report.to_string());

        assert_eq!(page.0, format!("<!-- a -->\n\n{report}\n{others}"));
        let found = |peer| page.comparison("a", "Install", peer);
        let row = |theirs, advantage| Some(Comparison { ours: "2.00 s", theirs, advantage });
        assert_eq!([found("slow"), found("quick")], [row("50.0 s", 25.0), row("1.00 s", 0.5)]);
        assert_eq!(page.comparison("a", "Remove", "slow"), None);
    }

    #[test]
    fn the_first_table_of_a_place_leaves_the_next_section_alone() {
        let others = "<!-- end -->\nprose\n<!-- b -->\n\n<!-- end -->\n";
        let mut page = Page(format!("<!-- a -->\n{others}"));
        page.set_table("a", "| new |\n");
        assert_eq!(page.0, format!("<!-- a -->\n\n| new |\n{others}"));
    }

    #[test]
    fn every_benchmark_has_a_place_in_the_manual() {
        let page = Page::read();
        ALL.iter().for_each(|benchmark| _ = page.place(benchmark.name));
    }
}
