//! What a benchmark found: flowsnap's figures, each beside a peer's.
//!
//! The table goes into the manual, which is for users. So goals appear only in the JSON.

use std::fmt::{self, Display};

use serde_json::{Value, json};

use crate::figure::{Figure, rounded};

/// What a figure is meant to reach.
#[derive(Clone, Copy, Debug)]
pub enum Goal {
    /// This figure or a better one.
    Bound(Figure),
    /// At least this many times better than the peer.
    Beat(f64),
    /// At most this many times worse than the peer.
    Within(f64),
}

impl Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bound(rate) if rate.more_is_better() => write!(f, "at least {rate}"),
            Self::Bound(figure) => write!(f, "at most {figure}"),
            Self::Beat(1.0) => f.write_str("no worse"),
            Self::Beat(times) => write!(f, "{times}× better"),
            Self::Within(times) => write!(f, "within {times}×"),
        }
    }
}

/// One line of a report.
#[derive(Debug)]
pub struct Row {
    what: String,
    ours: Figure,
    peer: Option<(String, Figure)>,
    /// The peer is flowsnap itself on less work, so neither figure is the better one.
    is_growth: bool,
    goal: Option<Goal>,
}

impl Row {
    /// Sets a peer's figure for the same thing.
    pub fn beside(&mut self, peer: &str, figure: impl Into<Figure>) -> &mut Self {
        self.peer = Some((peer.to_owned(), figure.into()));
        self
    }

    /// Sets flowsnap's own figure for a smaller workload. The ratio then reads as growth.
    pub fn grown_from(&mut self, workload: &str, figure: impl Into<Figure>) -> &mut Self {
        self.is_growth = true;
        self.beside(workload, figure)
    }

    /// Sets the goal. One that speaks of the peer needs [`beside`](Self::beside).
    pub fn goal(&mut self, goal: Goal) -> &mut Self {
        self.goal = Some(goal);
        self
    }

    fn advantage(&self) -> Option<f64> {
        self.peer.as_ref().map(|(_, theirs)| self.ours.advantage_over(*theirs))
    }

    fn met(&self) -> Option<bool> {
        let advantage = || self.advantage().expect("a goal that speaks of a peer has one");
        self.goal.map(|goal| match goal {
            Goal::Bound(least) if least.more_is_better() => self.ours.value() >= least.value(),
            Goal::Bound(most) => self.ours.value() <= most.value(),
            Goal::Beat(times) => advantage() >= times,
            Goal::Within(times) => advantage() * times >= 1.0,
        })
    }

    fn cells(&self) -> [String; 4] {
        let peer = self.peer.as_ref().map(|(name, figure)| format!("{name}: {figure}"));
        let ratio = self.advantage().map(|times| match times {
            _ if self.is_growth => format!("{}× as much", rounded(times.recip())),
            1.0.. => format!("{}× better", rounded(times)),
            _ => format!("{}× worse", rounded(times.recip())),
        });
        [Some(self.what.clone()), Some(self.ours.to_string()), peer, ratio]
            .map(Option::unwrap_or_default)
    }
}

/// A benchmark's findings. It prints as a Markdown table.
#[derive(Debug, Default)]
pub struct Report {
    rows: Vec<Row>,
}

impl Report {
    /// Adds one of flowsnap's figures.
    pub fn row(&mut self, what: impl Into<String>, ours: impl Into<Figure>) -> &mut Row {
        let (what, ours) = (what.into(), ours.into());
        self.rows.push_mut(Row { what, ours, peer: None, is_growth: false, goal: None })
    }

    /// The rows, with times in seconds and memory in bytes.
    pub fn to_json(&self) -> Value {
        let row = |row: &Row| {
            json!({
                "what": row.what,
                "flowsnap": row.ours.value(),
                "peer": row.peer.as_ref().map(|(name, _)| name),
                "peer_value": row.peer.as_ref().map(|(_, figure)| figure.value()),
                "times_better": row.advantage(),
                "goal": row.goal.map(|goal| goal.to_string()),
                "met": row.met(),
            })
        };
        self.rows.iter().map(row).collect()
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut lines = vec![["", "flowsnap", "Compared with", "Ratio"].map(String::from)];
        let mut subject = None;
        for row in &self.rows {
            let cells = lines.push_mut(row.cells());
            // One figure beside several peers is written once.
            if subject.replace(&row.what) == Some(&row.what) {
                cells[..2].fill(String::new());
            }
        }
        let widths: [usize; 4] = std::array::from_fn(|column| {
            let widths = || lines.iter().map(|cells| cells[column].chars().count());
            let is_used = widths().skip(1).any(|width| width > 0);
            widths().max().filter(|_| is_used).unwrap_or_default()
        });
        lines.insert(1, widths.map(|width| "-".repeat(width)));
        for cells in lines {
            for (cell, width) in cells.iter().zip(widths).filter(|(_, width)| *width > 0) {
                write!(f, "| {cell:width$} ")?;
            }
            writeln!(f, "|")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_shows_growth_as_such_and_only_the_json_has_goals() {
        let mut report = Report::default();
        let row = report.row("For 10", Figure::Time(8.0));
        row.grown_from("for 1", Figure::Time(1.0)).goal(Goal::Within(4.0));

        let table = report.to_string();
        assert_eq!(
            table.lines().last(),
            Some("| For 10 | 8.00 s   | for 1: 1.00 s | 8.00× as much |")
        );
        let json = &report.to_json()[0];
        assert_eq!((&json["goal"], &json["met"]), (&json!("within 4×"), &json!(false)));
    }

    #[test]
    fn goals_know_that_less_time_and_more_rate_are_better() {
        let met = |ours, theirs, goal| {
            Report::default().row("", ours).beside("", theirs).goal(goal).met()
        };
        for (better, worse) in
            [(Figure::Time(1.0), Figure::Time(4.0)), (Figure::Rate(4.0), Figure::Rate(1.0))]
        {
            assert_eq!(met(better, worse, Goal::Beat(4.0)), Some(true));
            assert_eq!(met(better, worse, Goal::Beat(4.1)), Some(false));
            assert_eq!(met(worse, better, Goal::Within(4.0)), Some(true));
            assert_eq!(met(worse, better, Goal::Within(3.9)), Some(false));
            assert_eq!(met(better, worse, Goal::Bound(worse)), Some(true));
            assert_eq!(met(worse, better, Goal::Bound(better)), Some(false));
        }
    }
}
