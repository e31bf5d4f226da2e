//! Action sets: unordered actions that run at the end of a pipeline, or as a group's bucket.

use flowsnap_flow::{Action, Effect, Field, OfPort};
use smallvec::SmallVec;

use super::tables::Next;
use super::{Place, Walk};
use crate::Observer;

const REASON_ACTION_SET: u8 = 3;
pub(super) const REASON_GROUP: u8 = 4;

/// Actions in the order in which they were written.
pub(super) type ActionSet<'a> = SmallVec<[&'a Action; 16]>;

/// When an action of a set runs. Of several in one slot the last counts, except for `Change`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Slot {
    PopVlan,
    PushVlan,
    DecTtl,
    Change,
    // Only the greatest of the slots from here on runs, and without one nothing does.
    Ct,
    CtClear,
    Resubmit,
    Output,
    Group,
}

fn slot(action: &Action) -> Option<Slot> {
    Some(match action {
        Action::PopVlan => Slot::PopVlan,
        Action::PushVlan(_) => Slot::PushVlan,
        Action::DecTtl => Slot::DecTtl,
        Action::SetField(_)
        | Action::Move { .. }
        | Action::SetVlanVid(_)
        | Action::SetVlanPcp(_)
        | Action::SetQueue(_)
        | Action::Unmodelled(_) => Slot::Change,
        Action::Traced(it) if matches!(it.effect, Effect::SetTransportPort { .. }) => Slot::Change,
        Action::Ct(_) => Slot::Ct,
        Action::CtClear => Slot::CtClear,
        Action::Resubmit { .. } => Slot::Resubmit,
        Action::Output(_) => Slot::Output,
        Action::Controller(controller) if controller.is_plain() => Slot::Output,
        Action::Group(_) => Slot::Group,
        _ => return None,
    })
}

/// The actions of a set that run, in order.
fn ordered<'a>(set: impl DoubleEndedIterator<Item = &'a Action> + Clone) -> ActionSet<'a> {
    let in_slot = |wanted| set.clone().filter(move |action| slot(action) == Some(wanted));
    let Some(last) = set.clone().filter_map(slot).max().filter(|&slot| slot > Slot::Change) else {
        return set.filter(|action| matches!(action, Action::Unmodelled(_))).collect();
    };
    let first = [Slot::PopVlan, Slot::PushVlan, Slot::DecTtl].map(|slot| in_slot(slot).next_back());
    first
        .into_iter()
        .flatten()
        .chain(in_slot(Slot::Change))
        .chain(in_slot(last).next_back())
        .collect()
}

impl Place<'_> {
    /// A flow that a bucket resubmits to is no longer in the group.
    pub(super) fn reason_in_flows(&self) -> u8 {
        if self.in_action_set {
            REASON_ACTION_SET
        } else {
            flowsnap_flow::Controller::REASON_ACTION
        }
    }
}

impl<'a, O: Observer> Walk<'a, O> {
    pub(super) fn write_actions(&mut self, actions: &'a [Action]) {
        self.action_set.extend(actions);
        let has_group = self.action_set.iter().any(|action| slot(action) == Some(Slot::Group));
        let output = self.action_set.iter().rev().find(|action| slot(action) == Some(Slot::Output));
        let port = match output.filter(|_| !has_group) {
            Some(Action::Output(port)) => *port,
            Some(_) => OfPort::CONTROLLER,
            None => OfPort::UNSET,
        };
        self.packet.key.set(Field::ActsetOutput, port);
    }

    pub(super) fn clear_actions(&mut self) {
        self.action_set.clear();
        self.packet.key.set(Field::ActsetOutput, OfPort::UNSET);
    }

    /// Ends the part of a bridge or a clone: runs the action set, or settles a suspension.
    #[inline]
    pub(super) fn finish_part(&mut self) {
        if self.halt.is_none() && !self.action_set.is_empty() {
            self.run_action_set();
        }
        self.settle_suspension();
    }

    #[inline(never)]
    fn run_action_set(&mut self) {
        let (set, place) = (std::mem::take(&mut self.action_set), self.place);
        (self.place.in_action_set, self.place.reason) = (true, REASON_ACTION_SET);
        self.place.is_last = true;
        self.run_as_set(set.iter().copied());
        self.place = place;
    }

    pub(super) fn run_as_set(&mut self, set: impl DoubleEndedIterator<Item = &'a Action> + Clone) {
        for action in ordered(set) {
            match self.step(action) {
                Next::Continue if self.halt.is_none() => {}
                Next::Continue | Next::EndList | Next::OneWay(..) | Next::BothWays(..) => break,
                Next::Jump(jump) => self.call(jump),
            }
        }
    }
}
