//! Flows that would abort the switch.
//!
//! Open vSwitch 3.1 fails an assertion when it sets a packet aside, for `ct(table=...)` or
//! `controller(pause)`, while the packet's action set holds something. This follows the jumps
//! between a bridge's tables and takes every match to be possible, so it misses no such path.

use std::collections::BTreeSet;

use flowsnap_flow::{Action, Ct, GroupId, TableId};

use super::FlowSet;
use crate::error::Result;
use crate::{ConfigError, Kind, Name};

/// Checks the flows and groups of one bridge, across all its flow `sets`.
pub(super) fn check(sets: &[(&Name, &FlowSet)]) -> Result<()> {
    let refusal = |action: &Action, place: Place| {
        let place = match place {
            Place::Table(table) => format!("table {table}"),
            Place::Group(group) => format!("group {group}"),
        };
        ConfigError::new(format!(
            "a packet can reach `{action}` in {place} after `write_actions`, \
             which aborts Open vSwitch 3.1"
        ))
        .suggest("use `write_actions` only after it, or put `clear_actions` in an earlier table")
    };
    let mut places = Places::default();
    loop {
        let before = places.clone();
        for &(name, set) in sets {
            for flow in set.flows() {
                let place = Place::Table(flow.key.table);
                places.follow(&flow.actions, place).map_err(|action| {
                    refusal(action, place)
                        .in_item(flow)
                        .in_key("flows")
                        .in_object(Kind::FlowSet, name)
                })?;
            }
            for group in set.groups() {
                let place = Place::Group(group.id);
                group
                    .buckets
                    .iter()
                    .try_for_each(|bucket| places.follow(&bucket.actions, place))
                    .map_err(|action| {
                    refusal(action, place).in_key("groups").in_object(Kind::FlowSet, name)
                })?;
            }
        }
        if places == before {
            return Ok(());
        }
    }
}

/// Whether [`check`] would refuse the flows and groups that have these routes.
pub(super) fn may_abort<'a>(routes: impl Iterator<Item = &'a Route> + Clone) -> bool {
    let mut places = Places::default();
    loop {
        let before = places.clone();
        if routes.clone().any(|route| places.follow(&route.actions, route.place).is_err()) {
            return true;
        }
        if places == before {
            return false;
        }
    }
}

/// What matters here of a flow or a bucket. However many flows there are, they have few routes.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Route {
    place: Place,
    actions: Box<[Action]>,
}

impl Route {
    pub(super) fn of(place: Place, actions: &[Action]) -> Self {
        Self { place, actions: outline(actions) }
    }

    /// Whether it can put something in the action set.
    pub(super) fn fills(&self) -> bool {
        fn any(actions: &[Action]) -> bool {
            actions.iter().any(|it| matches!(it, Action::WriteActions(_)) || any(it.nested()))
        }
        any(&self.actions)
    }
}

/// The actions that [`Places::run`] looks at, without the details that it does not.
fn outline(actions: &[Action]) -> Box<[Action]> {
    let pause = || Ct { table: Some(TableId::FIRST), ..Ct::default() }.into();
    let kept = actions.iter().filter_map(|action| match action {
        Action::WriteActions(written) if !written.is_empty() => {
            Some(Action::WriteActions([Action::Exit].into()))
        }
        Action::Clone(inner) => Some(Action::Clone(outline(inner))),
        Action::ClearActions | Action::GotoTable(_) | Action::Group(_) => Some(action.clone()),
        &Action::Resubmit { table, .. } => Some(Action::Resubmit { port: None, table, ct: false }),
        Action::Ct(ct) => ct.table.is_some().then(pause),
        Action::Controller(controller) => controller.pause.then(pause),
        _ => None,
    });
    kept.collect()
}

/// Where actions run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Place {
    Table(TableId),
    Group(GroupId),
}

/// What is known so far of each place.
#[derive(Clone, Default, PartialEq)]
struct Places {
    /// A packet may come to these with something in its action set.
    entered_filled: BTreeSet<Place>,
    /// A packet that came to these with an empty set may go back with something in it.
    filling: BTreeSet<Place>,
}

impl Places {
    fn follow<'a>(&mut self, actions: &'a [Action], place: Place) -> Result<(), &'a Action> {
        if self.run(actions, place, false)? {
            self.filling.insert(place);
        }
        if self.entered_filled.contains(&place) {
            self.run(actions, place, true)?;
        }
        Ok(())
    }

    /// Whether the set may be filled after `actions`, or the action that would abort the switch.
    /// The actions in the set itself are safe, since it is emptied before they run.
    fn run<'a>(
        &mut self,
        actions: &'a [Action],
        place: Place,
        mut filled: bool,
    ) -> Result<bool, &'a Action> {
        for action in actions {
            match action {
                Action::WriteActions(written) => filled |= !written.is_empty(),
                Action::ClearActions => filled = false,
                Action::Clone(inner) => filled |= self.run(inner, place, filled)?,
                Action::GotoTable(next) => filled = self.enter(Place::Table(*next), filled),
                Action::Group(group) => filled = self.enter(Place::Group(*group), filled),
                Action::Resubmit { table: next, .. } => {
                    filled = self.enter(next.map_or(place, Place::Table), filled);
                }
                Action::Ct(ct) if filled && ct.table.is_some() => return Err(action),
                Action::Controller(controller) if filled && controller.pause => return Err(action),
                _ => {}
            }
        }
        Ok(filled)
    }

    fn enter(&mut self, place: Place, filled: bool) -> bool {
        if filled {
            self.entered_filled.insert(place);
        }
        filled || self.filling.contains(&place)
    }
}
