//! Flows that would abort the switch.
//!
//! Open vSwitch 3.1 fails an assertion when it sets a packet aside, for `ct(table=...)` or
//! `controller(pause)`, while the packet's action set holds something. This follows the jumps
//! between a bridge's tables and takes every match to be possible, so it misses no such path.

use std::collections::BTreeMap;

use flowsnap_flow::{Action, Flow, TableId};

use crate::error::Result;
use crate::{Config, ConfigError, Kind, Name};

/// Checks the flows of each of these bridges, across all its flow sets.
pub(super) fn check<'a>(config: &Config, bridges: impl Iterator<Item = &'a Name>) -> Result<()> {
    let mut sets_of = BTreeMap::from_iter(bridges.map(|bridge| (bridge, Vec::new())));
    if sets_of.is_empty() {
        return Ok(());
    }
    for (name, set) in config.flow_sets().iter() {
        if let Some(sets) = sets_of.get_mut(set.bridge()) {
            sets.push((name, set));
        }
    }
    sets_of.values().try_for_each(|sets| {
        let flows =
            sets.iter().flat_map(|(name, set)| set.flows().iter().map(move |it| (*name, &**it)));
        check_bridge(flows)
    })
}

fn check_bridge<'a>(flows: impl Iterator<Item = (&'a Name, &'a Flow)> + Clone) -> Result<()> {
    let mut tables = Tables { entered_filled: [false; 256], filling: [false; 256] };
    loop {
        let before = tables.clone();
        for (set, flow) in flows.clone() {
            let table = flow.key.table;
            tables.follow(flow).map_err(|action| {
                ConfigError::new(format!(
                    "a packet can reach `{action}` in table {table} after `write_actions`, \
                     which aborts Open vSwitch 3.1"
                ))
                .suggest(
                    "use `write_actions` only after it, or put `clear_actions` in an earlier table",
                )
                .in_item(flow)
                .in_key("flows")
                .in_object(Kind::FlowSet, set)
            })?;
        }
        if tables == before {
            return Ok(());
        }
    }
}

/// What is known so far of each table, by its number.
#[derive(Clone, PartialEq)]
struct Tables {
    /// A packet may come to it with something in its action set.
    entered_filled: [bool; 256],
    /// A packet that came with an empty set may go back with something in it.
    filling: [bool; 256],
}

impl Tables {
    fn follow<'a>(&mut self, flow: &'a Flow) -> Result<(), &'a Action> {
        let (table, index) = (flow.key.table, usize::from(flow.key.table.get()));
        let fills = self.run(&flow.actions, table, false)?;
        self.filling[index] |= fills;
        if self.entered_filled[index] {
            self.run(&flow.actions, table, true)?;
        }
        Ok(())
    }

    /// Whether the set may be filled after `actions`, or the action that would abort the switch.
    /// The actions in the set itself are safe, since it is emptied before they run.
    fn run<'a>(
        &mut self,
        actions: &'a [Action],
        table: TableId,
        mut filled: bool,
    ) -> Result<bool, &'a Action> {
        for action in actions {
            match action {
                Action::WriteActions(written) => filled |= !written.is_empty(),
                Action::ClearActions => filled = false,
                Action::Clone(inner) => filled |= self.run(inner, table, filled)?,
                Action::GotoTable(next) => filled = self.enter(*next, filled),
                Action::Resubmit { table: next, .. } => {
                    filled = self.enter(next.unwrap_or(table), filled);
                }
                Action::Ct(ct) if filled && ct.table.is_some() => return Err(action),
                Action::Controller(controller) if filled && controller.pause => return Err(action),
                _ => {}
            }
        }
        Ok(filled)
    }

    fn enter(&mut self, table: TableId, filled: bool) -> bool {
        let index = usize::from(table.get());
        self.entered_filled[index] |= filled;
        filled || self.filling[index]
    }
}
