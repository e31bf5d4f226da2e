//! Users' own flows inside the pipeline.
//!
//! Egress hooks see what a guest sends before anything judges it, and ingress hooks what it is about to
//! get once everything has. A hook only ever returns, with a verdict, so it cannot skip a stage.
//!
//! Hooks have all sixteen registers, while the pipeline's wait on the stack. They share ten tables, in
//! which `metadata`, which no hook can touch, tells one hook's flows from another's.

use std::sync::Arc;

use flowsnap_engine::{
    DeviceId, Direction, Ending, Hook, HookFlow, MOST_HOOK_TABLES, Name, Snapshot, hooks,
};
use flowsnap_flow::{Action, Field, Flow, Match, OfPort, Subfield, TableId};

use super::entry::{FRAME, NETWORK, on_network};
use super::firewall::allowed;
use super::flooding::CHUNK;
use super::port_security::PORT;
use super::rules::{RULES, choose};
use crate::Origin;
use crate::incremental::Id;
use crate::pipeline::matches::{DIRECTIONS, from_port, multicast};
use crate::pipeline::{Change, DROP, Directed, Feature, Profile, Scope, Sink, Stage, USUAL};

/// Runs each hook in turn.
pub(super) const HOOKS: Directed = Directed::named("egress hooks", "ingress hooks");
/// Has one of them dropped the packet?
const VERDICT: Directed =
    Directed::named("egress hooks' verdict", "ingress hooks' verdict").losing("a hook drops it");
/// Who gets what the ingress hooks have passed?
pub(super) const DELIVERY: Stage = Stage::named("hooked delivery");
/// Do the rules of a port that a hook names admit the flood?
const OFFER: Stage = Stage::named("named receiver").denying("denied by ingress rules");

/// For a hook's own tables, in their order.
#[rustfmt::skip]
const STEPS: [Stage; MOST_HOOK_TABLES] = [
    Stage::named("hook"), Stage::named("hook, step 2"), Stage::named("hook, step 3"),
    Stage::named("hook, step 4"), Stage::named("hook, step 5"), Stage::named("hook, step 6"),
    Stage::named("hook, step 7"), Stage::named("hook, step 8"), Stage::named("hook, step 9"),
    Stage::named("hook, step 10"),
];

const REGISTERS: [Field; 4] = [Field::Xxreg0, Field::Xxreg1, Field::Xxreg2, Field::Xxreg3];

/// While hooks run: the packet's network, its receiver, the hook whose turn it is, and the one that
/// has dropped it. Hooks count from 1, and 0 is none.
const ON_NETWORK: Subfield = Subfield::new(Field::Metadata, 0, 32);
const RECEIVER: Subfield = Subfield::new(Field::Metadata, 32, 16);
const RUNNING: Subfield = Subfield::new(Field::Metadata, 48, 8);
const DROPPED_BY: Subfield = Subfield::new(Field::Metadata, 56, 8);

const PORT_NUMBER: Subfield = Subfield::new(PORT, 0, 16);
/// In [`CHUNK`]: a flood is being offered to the one port in [`PORT`].
pub(crate) const ONE_PORT: u32 = u32::MAX;

#[derive(Debug, Clone, Default)]
pub(crate) struct Hooks;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    /// What runs the hooks of a direction.
    All(Direction),
    Hook(Name),
}

impl Feature for Hooks {
    type Unit = Unit;

    #[rustfmt::skip]
    const STAGES: &[Stage] = &[
        HOOKS.egress, VERDICT.egress, HOOKS.ingress, VERDICT.ingress, DELIVERY, OFFER,
        STEPS[0], STEPS[1], STEPS[2], STEPS[3], STEPS[4], STEPS[5], STEPS[6], STEPS[7], STEPS[8], STEPS[9],
    ];

    fn advance(&mut self, _: &Self, change: &Change<'_>, stale: &mut Vec<Unit>) -> Option<()> {
        let (before, after) = (change.before.snapshot, change.after.snapshot);
        let (old, new) = (hooks(before), hooks(after));
        let has_other_bridge = before.networks_bridge() != after.networks_bridge();
        let keeps_numbers = old.keys().eq(new.keys()) && !has_other_bridge;
        for (name, hook) in old.iter().chain(new.iter()) {
            let is_edited = !keeps_numbers || old.get(name) != new.get(name);
            stale.extend(is_edited.then_some(Unit::All(hook.direction)));
            if is_edited || change.guests().any(|(_, guest)| hook.ports.contains(guest.name)) {
                stale.push(Unit::Hook(name.clone()));
            }
        }
        Some(())
    }

    fn unit_flows(&self, unit: &Unit, scope: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        let mut numbered = hooks(scope.snapshot).iter().zip(1u8..);
        match unit {
            &Unit::All(direction) => {
                let numbers = numbered.filter(|((_, hook), _)| hook.direction == direction);
                let numbers = Vec::from_iter(numbers.map(|(_, number)| number));
                (!numbers.is_empty()).then(|| run_all(sink, direction, &numbers))
            }
            Unit::Hook(name) => {
                let ((_, hook), number) = numbered.find(|((it, _), _)| *it == name)?;
                let origin = Origin::FlowSet(name.clone());
                for flow in &hook.flows {
                    own_flow(sink, scope, (&origin, hook, number), flow);
                }
                let dropped = Match::new().subfield(DROPPED_BY, number);
                sink.flow(VERDICT.of(hook.direction), USUAL, origin, dropped, DROP);
                Some(())
            }
        }
    }
}

/// Whether any hook sees the packets of `direction`.
pub(crate) fn exist(snapshot: &Snapshot, direction: Direction) -> bool {
    hooks(snapshot).values().any(|hook| hook.direction == direction)
}

/// Whether the first hook of a direction has come, or the last has gone. Every guest's flows differ then.
pub(crate) fn have_toggled(old: &Snapshot, new: &Snapshot) -> bool {
    DIRECTIONS.into_iter().any(|direction| exist(old, direction) != exist(new, direction))
}

/// Whether a hook names `port` as a receiver.
pub(crate) fn single_out(snapshot: &Snapshot, port: &Name) -> bool {
    hooks(snapshot).values().any(|hook| hook.receivers.contains(port))
}

/// The most table visits that hooks add to a flood to so many `local_ports`.
pub(crate) fn visits_in_a_flood(snapshot: &Snapshot, local_ports: usize) -> usize {
    const AROUND_HOOKS: usize = 6;
    let sum = |direction, weigh: fn(&Hook) -> usize| -> usize {
        hooks(snapshot).values().filter(|it| it.direction == direction).map(|it| weigh(it)).sum()
    };
    let [egress, ingress] = [Direction::Egress, Direction::Ingress].map(|direction| {
        let tables = sum(direction, |hook| hook.tables.len());
        if tables == 0 { 0 } else { tables + AROUND_HOOKS }
    });
    egress + ingress * (1 + sum(Direction::Ingress, |hook| hook.receivers.len()).min(local_ports))
}

fn run_all(sink: &mut Sink<'_>, direction: Direction, numbers: &[u8]) {
    let saved = || REGISTERS.into_iter().chain([Field::Metadata]);
    let mut actions = Vec::from_iter(saved().map(|field| Action::Push(field.into())));
    actions.extend([Action::set(Field::Metadata, 0u64), Action::copy(NETWORK, ON_NETWORK)]);
    actions.push(Action::copy(PORT_NUMBER, RECEIVER));
    for &number in numbers {
        actions.extend(REGISTERS.map(|field| Action::set(field, 0u128)));
        actions.extend([Action::load(RUNNING, number), STEPS[0].run()]);
    }
    actions.push(VERDICT.of(direction).run());
    sink.last(HOOKS.of(direction), "the hooks see it, in order of name", actions);

    let mut onward = Vec::from_iter(saved().rev().map(|field| Action::Pop(field.into())));
    if direction == Direction::Egress {
        onward.push(FRAME.run());
    } else {
        onward.push(DELIVERY.run());
        delivery(sink);
    }
    sink.last(VERDICT.of(direction), "no hook drops it", onward);
}

/// Each receiver's hooks get a copy, so what they change or drop is that receiver's alone.
fn on_a_copy() -> Action {
    Action::Clone([HOOKS.ingress.run()].into())
}

/// `flow` as it must be where there are ingress hooks. All flows that deliver to the port in [`PORT`]
/// come by here, so no feature can forget the hooks, and none pays for them where there are none.
pub(crate) fn divert(mut flow: Arc<Flow>) -> Arc<Flow> {
    let output = Action::OutputField(PORT_NUMBER);
    if flow.key.table != DELIVERY.table() && flow.actions.contains(&output) {
        let outputs = Arc::make_mut(&mut flow).actions.iter_mut().filter(|it| **it == output);
        outputs.for_each(|action| *action = on_a_copy());
    }
    flow
}

fn delivery(sink: &mut Sink<'_>) {
    sink.last(DELIVERY, "it is for one port", [Action::OutputField(PORT_NUMBER)]);
    sink.fixed(OFFER, USUAL, "it is allowed", allowed(Match::new()), [HOOKS.ingress.run()]);
    sink.last(OFFER, "the receiver's ingress rules do not allow it", DROP);
}

fn own_flow(
    sink: &mut Sink<'_>,
    scope: Scope<'_>,
    (origin, hook, number): (&Origin, &Hook, u8),
    HookFlow { sender, receiver, flow, ending, .. }: &HookFlow,
) -> Option<()> {
    let step = |table: TableId| STEPS.get(hook.tables.range(..table).count()).copied();
    let number_of = |port: &Name| {
        scope
            .snapshot
            .links()
            .get(&DeviceId::Port(port.clone()))
            .and_then(|it| it.zone.and(it.number()))
    };
    let mut packets = flow.key.matches.clone().subfield(RUNNING, number).subfield(DROPPED_BY, 0u8);
    if let Some(port) = receiver {
        packets = packets.subfield(RECEIVER, number_of(port)?);
    }
    let senders = match sender {
        None => vec![Match::new()],
        Some(port) if hook.direction == Direction::Egress => vec![from_port(number_of(port)?)],
        // By its MACs, which is the same on whichever host it is.
        Some(port) => {
            let port = scope.snapshot.ports().get(port)?;
            let network = scope.local.networks.id(port.network()?)?;
            let macs = port.mac().into_iter().chain(port.address_pairs().iter().map(|it| it.mac()));
            let from =
                |mac| Match::new().subfield(ON_NETWORK, network.get()).with(Field::EthSrc, mac);
            macs.map(from).collect()
        }
    };
    let last = match *ending {
        Ending::Drop => Some(Action::load(DROPPED_BY, number)),
        Ending::Next => None,
        Ending::Table(table) => Some(step(table)?.run()),
    };
    let actions = Vec::from_iter(flow.actions.iter().cloned().chain(last));
    // The flow's own `dl_src` must hold as well.
    let source = flow.key.matches.get(Field::EthSrc);
    let fits = |it: &Match| {
        let mac = it.get(Field::EthSrc);
        (mac.value ^ source.value) & mac.mask & source.mask == 0
    };
    for sender in senders.into_iter().filter(fits) {
        let packets = packets.clone().and(&sender);
        sink.flow(
            step(flow.key.table)?,
            flow.key.priority,
            origin.clone(),
            packets,
            actions.clone(),
        );
    }
    Some(())
}

/// The actions that deliver to a port that has no firewall.
pub(super) fn deliver(number: OfPort) -> [Action; 2] {
    [Action::set(PORT, number), on_a_copy()]
}

/// The action that offers a flood to one port that a hook names.
pub(super) fn offer(number: OfPort, profile: Option<Profile>) -> Action {
    let mut actions = vec![Action::set(PORT, number), Action::set(CHUNK, ONE_PORT)];
    match profile {
        Some(_) => {
            actions.extend(choose(profile).into_iter().chain([RULES.ingress.run(), OFFER.run()]));
        }
        None => actions.push(HOOKS.ingress.run()),
    }
    Action::Clone(actions.into())
}

/// The action that runs the hooks once for all other ports of a flood, and then `visits` those.
pub(super) fn before_flood(
    sink: &mut Sink<'_>,
    (origin, network): (Origin, Id),
    is_multicast: bool,
    visits: Vec<Action>,
) -> Action {
    let frames = on_network(network).with(PORT, 0u32);
    let (priority, frames) =
        if is_multicast { (USUAL + 1, frames.and(&multicast())) } else { (USUAL, frames) };
    sink.flow(DELIVERY, priority, origin, frames, visits);
    Action::Clone([Action::set(PORT, 0u32), HOOKS.ingress.run()].into())
}
