//! Connection tracking, and the other ways in which a packet comes round again.

use flowsnap_flow::{Action, Ct, CtZone, Field, TableId};

use super::{Halt, Suspension, Walk};
use crate::continuation::Registers;
use crate::{Continuation, CtAction, DatapathAction, Event, Observer};

impl<O: Observer> Walk<'_, O> {
    #[inline(never)]
    pub(super) fn track(&mut self, ct: &Ct) {
        let zone = match ct.zone {
            CtZone::Value(zone) => zone,
            CtZone::Field(bits) => self.packet.read(bits) as u16,
        };
        self.commit();
        let (commit, force, alg, nat) = (ct.commit, ct.force, ct.alg, ct.nat);
        let mut action = CtAction { zone, commit, force, mark: (0, 0), label: (0, 0), alg, nat };
        ct.exec.iter().for_each(|write| self.write_connection(write, &mut action));
        self.emit(DatapathAction::Ct(action));
        if let Some(table) = ct.table {
            self.observer.observe(self.place.depth, Event::Fork(&self.packet.key, &action));
            self.recirculate(table, true);
        } else {
            self.observer.observe(self.place.depth, Event::Record(&self.packet.key, &action));
        }
        // What the tracker finds is visible only to the fork.
        self.packet.clear_conntrack();
        self.wire.tracked = false;
    }

    /// The datapath writes exactly these bits whatever they were, so they need no mark.
    fn write_connection(&mut self, write: &Action, action: &mut CtAction) {
        let (field, value, mask) = match *write {
            Action::SetField(ref set) => (set.field(), set.value(), set.mask()),
            Action::Move { src, dst } if self.packet.has(src.field().prerequisite()) => {
                (dst.field(), self.packet.read(src) << dst.offset(), dst.mask())
            }
            Action::Move { .. } => return,
            _ => return self.unmodelled(write),
        };
        self.packet.key.set_masked(field, value, mask);
        if field == Field::CtMark {
            let (value, mask) = (value as u32, mask as u32);
            action.mark = (action.mark.0 & !mask | value, action.mark.1 | mask);
        } else {
            action.label = (action.label.0 & !mask | value, action.label.1 | mask);
        }
    }

    pub(super) fn untrack(&mut self) {
        if std::mem::take(&mut self.wire.tracked) {
            self.packet.clear_conntrack();
            self.emit(DatapathAction::CtClear);
        }
    }

    fn recirculate(&mut self, table: TableId, tracked: bool) {
        self.mark_tunnel_options();
        // No flow can read this, so it need not tell one continuation from another.
        self.packet.key.set(Field::TunTtl, 0u8);
        self.emit(DatapathAction::Recirculate(self.output.continuations.len()));
        self.output.continuations.push(Continuation {
            bridge: self.place.bridge.id(),
            table,
            registers: Registers::of(&self.packet.key),
            tracked,
            exits: std::mem::take(&mut self.leaked_exit),
            mirrored: self.mirrored,
            stack: self.stack.values[self.stack.floor..].to_vec(),
            action_set: self.action_set.iter().map(|&action| action.clone()).collect(),
            pending: std::mem::take(&mut self.pending),
        });
    }

    /// Once the suspended actions have been collected, hands the packet over. That ends the
    /// part of the bridge or bucket.
    #[inline]
    pub(super) fn settle_suspension(&mut self) {
        if let Some(Halt::Suspend(suspension)) = self.halt {
            self.hand_over(suspension);
        }
    }

    #[cold]
    fn hand_over(&mut self, suspension: Suspension) {
        self.halt = Some(Halt::Exit);
        self.commit();
        match suspension {
            Suspension::Hash { symmetric, basis } => {
                self.emit(DatapathAction::Hash { symmetric, basis });
                self.recirculate(self.place.table, self.wire.tracked);
            }
            Suspension::Pause(action) => self.emit(DatapathAction::Controller(action)),
        }
    }
}
