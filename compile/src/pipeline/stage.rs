//! The tables of the networks' bridge, and what a trace calls them.

use std::fmt;

use flowsnap_engine::Direction;
use flowsnap_flow::{Action, TableId};

use crate::features::{Features, TABLES};

/// A table of the networks' bridge.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stage {
    table: TableId,
    name: &'static str,
    loss: Option<&'static str>,
    obeys_rules: bool,
}

impl Stage {
    /// The stage of this name in [`TABLES`]. For a constant, any other name does not compile.
    pub(crate) const fn named(name: &'static str) -> Self {
        let (mut row, mut column) = (0, 0);
        while !TABLES[row][column].eq_ignore_ascii_case(name) {
            (row, column) =
                if column + 1 < TABLES[row].len() { (row, column + 1) } else { (row + 1, 0) };
            assert!(row < TABLES.len(), "the stage is missing from `TABLES`");
        }
        let table = TableId::new((10 * row + column) as u8);
        Self { table, name, loss: None, obeys_rules: false }
    }

    /// Gives the words that sum up why packets end here.
    pub(crate) const fn losing(self, loss: &'static str) -> Self {
        Self { loss: Some(loss), ..self }
    }

    /// The same, for a stage that only carries out what the rules have said.
    pub(crate) const fn denying(self, loss: &'static str) -> Self {
        Self { obeys_rules: true, ..self.losing(loss) }
    }

    /// The action that runs this stage and comes back.
    pub(crate) const fn run(self) -> Action {
        Action::resubmit(self.table)
    }

    /// The stage that `table` of the networks' bridge holds.
    pub fn of(table: TableId) -> Option<Self> {
        Features::STAGES.iter().copied().flatten().copied().find(|stage| stage.table == table)
    }

    /// Its table.
    pub const fn table(self) -> TableId {
        self.table
    }

    /// Why packets end here, in words for a summary.
    pub fn loss(self) -> Option<&'static str> {
        self.loss
    }

    /// Whether it drops only what the rules have denied, so that a rule is the real reason.
    pub fn obeys_rules(self) -> bool {
        self.obeys_rules
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

/// A stage that each direction has once.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Directed {
    pub(crate) egress: Stage,
    pub(crate) ingress: Stage,
}

impl Directed {
    pub(crate) const fn named(egress: &'static str, ingress: &'static str) -> Self {
        Self { egress: Stage::named(egress), ingress: Stage::named(ingress) }
    }

    pub(crate) const fn losing(self, loss: &'static str) -> Self {
        Self { egress: self.egress.losing(loss), ingress: self.ingress.losing(loss) }
    }

    pub(crate) const fn denying(self) -> Self {
        Self {
            egress: self.egress.denying("denied by egress rules"),
            ingress: self.ingress.denying("denied by ingress rules"),
        }
    }

    pub(crate) const fn of(self, direction: Direction) -> Stage {
        match direction {
            Direction::Egress => self.egress,
            Direction::Ingress => self.ingress,
        }
    }
}
