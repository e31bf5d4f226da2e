//! Table lookups, lists of actions, and the switch's limits on them.

use flowsnap_flow::{Action, Field, Flow, OfPort, Subfield, TableId};

use super::{Halt, Pending, Suspension, Walk};
use crate::classifier::Hit;
use crate::{DropReason, Event, FragmentMode, Observer, Visit, aside_tag};

const MAX_RECURSION: u8 = 64;
const MAX_RESUBMITS: usize = 4096;
const MAX_ACTION_BYTES: usize = u16::MAX as usize;
/// The switch allows 64 KiB of stack, and an entry of a 32-bit register takes five bytes there.
const MAX_STACK: usize = 65_536 / 5;
/// Lists of actions that are under way at once. The switch has no such limit, but no pipeline
/// comes near it, and it keeps a hostile table from overflowing the thread's stack.
const MAX_FRAMES: usize = 400;

/// How a table is to be looked up.
#[derive(Clone, Copy)]
pub(super) struct Jump {
    pub(super) table: TableId,
    pub(super) port: Option<OfPort>,
    pub(super) original_tuple: bool,
}

impl Jump {
    pub(super) const fn to(table: TableId) -> Self {
        Self { table, port: None, original_tuple: false }
    }
}

/// What a list of actions does after one of them.
pub(super) enum Next {
    Continue,
    /// The rest of this list is skipped; the lists around it go on.
    EndList,
    /// The rest of this list runs on a copy, in which this bit says whether the frame is longer.
    OneWay(Subfield, bool),
    /// The same, once for a frame that is longer than this and once for one that is not.
    BothWays(u16, Subfield),
    Jump(Jump),
}

impl<'a, O: Observer> Walk<'a, O> {
    /// The first lookup of a pass, which counts against no limit.
    pub(super) fn begin(&mut self, table: TableId) {
        if let Some(flow) = self.visit(Jump::to(table)) {
            self.run(&flow.actions);
        }
    }

    /// Runs a list of actions.
    pub(super) fn run(&mut self, mut actions: &'a [Action]) {
        if self.spent.frames == MAX_FRAMES && self.halt.is_none() {
            return self.fail(DropReason::TooDeep);
        }
        self.spent.frames += 1;
        let place = self.place;
        while let Some((action, rest)) = actions.split_first() {
            if self.halt.is_some() {
                self.suspend(actions);
                break;
            }
            self.place.is_last = place.is_last && rest.is_empty() && self.action_set.is_empty();
            actions = match self.step(action) {
                Next::Continue => rest,
                Next::EndList => break,
                Next::OneWay(result, is_longer) => {
                    self.place.is_last = place.is_last;
                    self.run_one_way((result, is_longer), rest);
                    break;
                }
                Next::BothWays(size, result) => {
                    self.place.is_last = place.is_last;
                    self.run_both_ways(size, result, rest);
                    break;
                }
                // Pipelines are mostly chains of final jumps, which need no new frame.
                Next::Jump(jump) if rest.is_empty() => self.enter(jump),
                Next::Jump(jump) => {
                    self.call(jump);
                    rest
                }
            };
        }
        self.place = place;
        self.spent.frames -= 1;
    }

    #[cold]
    fn run_one_way(&mut self, (result, is_longer): (Subfield, bool), rest: &'a [Action]) {
        let before = self.packet.key.get(result.field());
        self.packet.write(result, is_longer.into());
        if self.place.is_last {
            self.run(rest);
            self.halt.get_or_insert(Halt::Exit);
        } else {
            self.run_on_copy(rest);
            self.packet.key.set(result.field(), before);
        }
    }

    /// Looks a table up, runs what is found, and comes back.
    pub(super) fn call(&mut self, jump: Jump) {
        let place = self.place;
        let actions = self.enter(jump);
        self.run(actions);
        self.place = place;
    }

    /// Keeps actions for later, if that is why the walk has halted.
    #[cold]
    pub(super) fn suspend(&mut self, actions: &[Action]) {
        if matches!(self.halt, Some(Halt::Suspend(Suspension::Hash { .. }))) {
            let (table, cookie) = (self.place.table, self.place.cookie);
            self.pending.push(Pending { table, cookie, actions: actions.to_vec() });
        }
    }

    /// Whether the walk may go into another table or group.
    #[inline]
    pub(super) fn within_limits(&mut self) -> bool {
        if self.place.recursion >= MAX_RECURSION {
            self.fail(DropReason::TooDeep);
        } else if self.spent.resubmits >= MAX_RESUBMITS {
            self.fail(DropReason::TooManyResubmits);
        } else if self.spent.action_bytes > MAX_ACTION_BYTES {
            self.refuse(DropReason::TooManyActions);
            self.halt = Some(Halt::Exit);
        } else if self.stack.values.len() - self.stack.floor > MAX_STACK {
            self.fail(DropReason::StackTooDeep);
        }
        self.halt.is_none()
    }

    /// Moves the walk into a table, and gives the actions to run there.
    #[inline]
    pub(super) fn enter(&mut self, jump: Jump) -> &'a [Action] {
        if !self.within_limits() {
            return &[];
        }
        if jump.original_tuple && !(self.packet.is_ip() && self.packet.get(Field::CtIpProto) != 0) {
            return &[];
        }
        self.spent.resubmits += 1;
        self.place.recursion += u8::from(jump.table <= self.place.table);
        self.visit(jump).map_or(&[], |flow| &flow.actions)
    }

    #[inline]
    fn visit(&mut self, jump: Jump) -> Option<&'a Flow> {
        self.place.table = jump.table;
        let plain = jump.port.is_none() && !jump.original_tuple && !self.packet.is_fragment();
        let flow = if plain { self.lookup(false) } else { self.lookup_disguised(jump) };
        self.place.depth += 1;
        self.place.cookie = flow.map_or(0, |flow| flow.cookie);
        self.place.in_miss_flow =
            flow.is_some_and(|flow| flow.key.priority == 0 && flow.key.matches.is_empty());
        self.place.reason = self.place.reason_in_flows();
        flow
    }

    fn lookup(&mut self, is_swapped: bool) -> Option<&'a Flow> {
        let (bridge, table) = (self.place.bridge, self.place.table);
        let hit = bridge.table(table).map_or_else(Hit::default, |classifier| {
            classifier.lookup(&mut self.packet.key, self.packet.mask, self.tally)
        });
        match hit.flow.map(|flow| aside_tag(flow.cookie)) {
            Some(None) => self.output.blame = DropReason::Flow(bridge.id(), table),
            None => self.output.blame = DropReason::Miss(bridge.id(), table),
            Some(Some(0)) => {}
            Some(Some(tag)) => self.output.tags.push(tag),
        }
        let visit = Visit { bridge, table, packet: &self.packet.key, is_swapped, hit };
        self.observer.observe(self.place.depth, Event::Visit(visit));
        hit.flow.map(|flow| &**flow)
    }

    /// A lookup that sees some fields otherwise than the actions do.
    #[cold]
    fn lookup_disguised(&mut self, jump: Jump) -> Option<&'a Flow> {
        let mode = self.place.bridge.fragment_mode();
        if self.packet.is_fragment() && mode == FragmentMode::Drop {
            self.refuse(DropReason::Fragment);
            return None;
        }
        let undisguised = self.packet.key.clone();
        if jump.original_tuple {
            self.packet.swap_tuple();
        }
        if let Some(port) = jump.port {
            self.packet.key.set(Field::InPort, port);
        }
        if self.packet.is_fragment() && mode == FragmentMode::Normal {
            self.packet.key.set(Field::TcpSrc, 0u8);
            self.packet.key.set(Field::TcpDst, 0u8);
        }
        let flow = self.lookup(jump.original_tuple);
        if jump.original_tuple {
            self.packet.swap_tuple();
        }
        self.packet.key = undisguised;
        flow
    }
}
