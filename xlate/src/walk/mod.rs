//! Walks one packet through the flow tables.
//!
//! Actions change a working copy of the packet. The datapath hears of those changes only when it
//! must, just before an output or a `ct`, as the difference from the packet that it then has.
//!
//! Invariant: whatever decides the result is read through [`Packet`], which marks the bits in the
//! megaflow mask. A bit too many costs a cache entry; a bit too few sends a packet the wrong way.
//! Likewise, the observer hears of each part of the datapath that is read, or a cached result would
//! outlive a change to it. So ports and groups are read only through the walk's own functions.
//!
//! Cost: one classifier lookup for each table visit. A walk borrows the datapath and the
//! translator's buffers, and owns nothing on the heap.

mod action_set;
mod actions;
mod commit;
mod conntrack;
mod group;
mod mirror;
mod normal;
mod output;
mod packet;
mod tables;
mod traced;
mod tunnel;

use flowsnap_flow::protocol::ip_proto;
use flowsnap_flow::{Field, Key, OfPort, Prerequisite, TableId};

use super::classifier::Tally;
use super::continuation::Pending;
use super::mirror::OutputSet;
use super::{
    Bridge, Continuation, Datapath, DatapathAction, DropReason, Event, MacTable, Observer, Port,
    PortId, Side, Sighting, Start, Subject, Translation, Translator, Verdict,
};
use crate::{BridgeId, DatapathParts, PortCondition, Upcall};
use action_set::ActionSet;
use commit::Wire;
pub(crate) use packet::PIPELINE;
use packet::Packet;

/// Why the walk is not going on to the next action.
#[derive(Clone, Copy, PartialEq)]
enum Halt {
    /// An `exit` action. It ends a bridge's or a bucket's part.
    Exit,
    /// The remaining actions are being collected, to run after a recirculation or a pause.
    Suspend(Suspension),
    /// A limit of the switch. It voids the result, unless it happened beyond a patch port.
    Failure(DropReason),
    Unmodelled,
}

#[derive(Clone, Copy, PartialEq)]
enum Suspension {
    Hash { symmetric: bool, basis: u32 },
    Pause(super::ControllerAction),
}

/// Where the walk is. A nested list of actions gives it back as it found it.
#[derive(Clone, Copy)]
struct Place<'a> {
    bridge: &'a Bridge,
    table: TableId,
    cookie: u64,
    /// What the switch limits: jumps that did not lead to a later table, and buckets.
    recursion: u8,
    /// Flows and buckets that are under way, for observers.
    depth: usize,
    /// The packet-in reason of a plain output to the controller.
    reason: u8,
    in_action_set: bool,
    /// Nothing is done to the packet after the action that is under way.
    is_last: bool,
    /// The flow is its table's catch-all of priority zero.
    in_miss_flow: bool,
}

/// What has been used of the limits that hold for a whole translation.
#[derive(Default)]
struct Spent {
    resubmits: usize,
    buckets: usize,
    branches: usize,
    action_bytes: usize,
    frames: usize,
}

/// The stack of `push` and `pop`. Clones and other bridges work on its top part only.
struct Stack<'a> {
    values: &'a mut Vec<u128>,
    floor: usize,
}

struct Output<'a> {
    actions: &'a mut Vec<DatapathAction>,
    continuations: &'a mut Vec<Continuation>,
    sightings: &'a mut Vec<Sighting>,
    upcalls: &'a mut Vec<Upcall>,
    meters: &'a mut Vec<(u32, BridgeId)>,
    tags: &'a mut Vec<u32>,
    /// What to blame if the packet goes nowhere.
    blame: DropReason,
}

struct Walk<'a, O> {
    datapath: &'a Datapath,
    macs: &'a dyn MacTable,
    observer: &'a mut O,
    tally: &'a mut Tally,
    /// The packet as it arrived.
    input: &'a Key,
    packet: Packet<'a>,
    wire: Wire,
    place: Place<'a>,
    stack: Stack<'a>,
    action_set: ActionSet<'a>,
    halt: Option<Halt>,
    pending: Vec<Pending>,
    /// An `exit` has run. The switch then leaks it into the next fork, which does nothing else.
    leaked_exit: bool,
    /// The mirror outputs of this bridge that have had their copy.
    mirrored: OutputSet,
    spent: Spent,
    output: Output<'a>,
}

pub(super) fn translate(
    translator: &mut Translator,
    datapath: &Datapath,
    start: Start<'_>,
    input: &Key,
    macs: &dyn MacTable,
    observer: &mut impl Observer,
) {
    let Translator { result, tally, stack } = translator;
    let Translation { verdict, mask, actions, continuations, sightings, upcalls, meters, tags } =
        result;
    actions.clear();
    continuations.clear();
    sightings.clear();
    upcalls.clear();
    meters.clear();
    tags.clear();
    stack.clear();
    let packet = Packet::new(input, mask);
    let bridge = match start {
        Start::Bridge(bridge) => bridge,
        Start::Resume(continuation) => continuation.bridge,
    };
    observer.consult(Subject::Bridge(bridge));
    let Some(bridge) = datapath.bridge(bridge) else {
        *verdict = Verdict::Drop(DropReason::NoSuchBridge);
        return;
    };
    let table = TableId::FIRST;
    let reason = flowsnap_flow::Controller::REASON_ACTION;
    let blame = DropReason::Miss(bridge.id(), table);
    let mut walk = Walk {
        datapath,
        macs,
        observer,
        tally,
        input,
        packet,
        wire: Wire::new(input),
        place: Place {
            bridge,
            table,
            cookie: 0,
            recursion: 0,
            depth: 0,
            reason,
            in_action_set: false,
            is_last: true,
            in_miss_flow: false,
        },
        stack: Stack { values: stack, floor: 0 },
        action_set: ActionSet::default(),
        halt: None,
        pending: Vec::new(),
        leaked_exit: false,
        mirrored: OutputSet::default(),
        spent: Spent::default(),
        output: Output { actions, continuations, sightings, upcalls, meters, tags, blame },
    };
    match start {
        Start::Bridge(_) => walk.receive(),
        Start::Resume(continuation) => walk.resume(continuation),
    }
    walk.finish_part();
    *verdict = walk.conclude();
}

impl<'a, O: Observer> Walk<'a, O> {
    fn receive(&mut self) {
        self.packet.key.set(Field::ActsetOutput, OfPort::UNSET);
        if self.is_heard() && self.decapsulate() && !self.is_for_bfd() && self.mirror_arrival() {
            self.begin(TableId::FIRST);
        }
    }

    fn resume(&mut self, continuation: &'a Continuation) {
        continuation.registers.restore(&mut self.packet.key);
        self.mark_outer_header();
        self.wire.tracked = continuation.tracked;
        if !continuation.tracked {
            self.packet.clear_conntrack();
        }
        self.stack.values.extend(&continuation.stack);
        self.action_set.extend(&continuation.action_set);
        self.mirrored = continuation.mirrored;
        if self.is_for_bfd() || !self.mirror_arrival() {
            return;
        }
        if continuation.exits {
            return self.refuse(DropReason::EarlierExit);
        }
        if continuation.pending.is_empty() {
            return self.begin(continuation.table);
        }
        for list in &continuation.pending {
            (self.place.table, self.place.cookie) = (list.table, list.cookie);
            self.run(&list.actions);
        }
    }

    /// Whether the ingress port lets the packet in.
    #[inline]
    fn is_heard(&mut self) -> bool {
        self.passes(self.packet.in_port(), |condition| condition.is_deaf)
    }

    /// Whether a port lets the packet by. One of a live bridge may be stopped, or not be modelled.
    #[inline]
    fn passes(&mut self, port: OfPort, is_stopped: impl Fn(&PortCondition) -> bool) -> bool {
        let bridge = self.place.bridge;
        let Some(condition) = bridge.condition(port) else { return true };
        match &condition.doubt {
            _ if is_stopped(condition) => self.refuse(DropReason::PortStopped(self.port_id(port))),
            Some(doubt) => self.give_up(doubt),
            None => return true,
        }
        false
    }

    /// Copies the packet for the mirrors of its ingress port. Returns whether it may go on.
    fn mirror_arrival(&mut self) -> bool {
        let port = self.packet.in_port();
        if self.place.bridge.is_mirror_output(port) {
            self.refuse(DropReason::MirrorOutput(self.port_id(port)));
            return false;
        }
        self.mirror(Side::From, port);
        true
    }

    /// Whether the ingress port's BFD session takes the packet.
    fn is_for_bfd(&mut self) -> bool {
        const BFD_PORT: u16 = 3784;
        let port = self.port_id(self.packet.in_port());
        let taken = self.port(port.number).is_some_and(|port| port.has_bfd())
            && self.packet.has(Prerequisite::Ipv4)
            && self.packet.get(Field::IpProto) == ip_proto::UDP.into()
            && !self.packet.is_later_fragment()
            && self.packet.equals(Field::UdpDst, BFD_PORT.into());
        if taken {
            self.refuse(DropReason::Bfd(port));
        }
        taken
    }

    fn conclude(&mut self) -> Verdict {
        self.packet.finish_mask(self.input);
        let Output { actions, continuations, blame, .. } = &mut self.output;
        unwrap_final_clone(actions);
        let goes_on = |action: &DatapathAction| {
            matches!(action, DatapathAction::Recirculate(_)) || action.delivers(self.datapath)
        };
        let verdict = match self.halt {
            Some(Halt::Failure(reason)) => Verdict::Drop(reason),
            Some(Halt::Unmodelled) => Verdict::Unknown,
            _ if actions.iter().any(goes_on) => return Verdict::Forward,
            _ => return Verdict::Drop(*blame),
        };
        actions.clear();
        continuations.clear();
        verdict
    }

    /// A port of the bridge that the walk is in. This also covers what mirrors do with it.
    #[inline]
    fn port(&mut self, number: OfPort) -> Option<&'a Port> {
        self.observer.consult(Subject::Port(self.port_id(number)));
        self.place.bridge.port(number)
    }

    fn port_id(&self, number: OfPort) -> PortId {
        PortId { bridge: self.place.bridge.id(), number }
    }

    fn emit(&mut self, action: DatapathAction) {
        self.spent.action_bytes += action.encoded_size();
        self.output.actions.push(action);
    }

    #[inline]
    fn observe(&mut self, event: Event<'_>) {
        self.observer.observe(self.place.depth, event);
    }

    fn refuse(&mut self, reason: DropReason) {
        self.output.blame = reason;
        self.observe(Event::Refused(reason));
    }

    fn fail(&mut self, reason: DropReason) {
        self.refuse(reason);
        self.halt = Some(Halt::Failure(reason));
    }

    #[cold]
    fn unmodelled(&mut self, what: &dyn std::fmt::Display) {
        self.give_up(&format!("`{what}` is not modelled"));
    }

    fn give_up(&mut self, why: &str) {
        self.observe(Event::Unmodelled(why));
        self.halt = Some(Halt::Unmodelled);
    }
}

/// Nothing follows the last action, so it can have the packet itself instead of a copy.
fn unwrap_final_clone(actions: &mut Vec<DatapathAction>) {
    let mut index = 0;
    while let Some(action) = actions.get(index) {
        index += match *action {
            DatapathAction::Clone(length) if index + 1 + length == actions.len() => {
                actions.remove(index);
                return;
            }
            DatapathAction::Clone(length) => 1 + length,
            DatapathAction::CheckLength { longer, other, .. } => 1 + longer + other,
            _ => 1,
        };
    }
}
