//! Runs the [features](crate::features) over a change, and holds what they share.

mod feature;
mod guests;
pub(crate) mod matches;
mod profiles;
mod routers;
mod rule_ids;
mod ruling;
mod services;
mod sink;
mod stage;
mod topology;

pub(crate) use feature::{Feature, NoUnit, features};
use flowsnap_engine::{Direction, Map, Name, Snapshot, overload};
use flowsnap_flow::OfPort;
pub(crate) use guests::{Change, Exit, Guest, Local, Scope, Seat, Tunnel, Uplink};
pub(crate) use profiles::{Place, Profile, Profiles, SLOTS};
pub(crate) use routers::{Leg, LocalRouter, Outpost, PublicPort, uplink_address, uplink_mac};
pub(crate) use rule_ids::{Counted, Reporting, RuleIds};
pub use ruling::Ruling;
pub(crate) use services::services;
pub(crate) use sink::{DROP, Sink, USUAL};
pub(crate) use stage::Directed;
pub use stage::Stage;
pub use topology::link_of;
pub(crate) use topology::{Clients, Role, Topology};

use crate::features::{Features, Unit, hooks};
use crate::incremental::{EditsByBridge, Sign, UNITS_IN_A_TASK, sorted_edits};
use crate::{Fingerprint, FlowTable, ZoneOwner};

/// All that is derived from a snapshot.
#[derive(Debug, Clone, Default)]
pub(crate) struct Compiled {
    pub(crate) local: Local,
    pub(crate) features: Features,
    pub(crate) tables: Map<Name, FlowTable>,
    pub(crate) zones: Map<OfPort, ZoneOwner>,
    pub(crate) work: usize,
}

/// What is derived from `new`, given what was `compiled` from `old`. That is nothing if `new` is past
/// its [budget](crate::Budget).
pub(crate) fn advance(old: &Snapshot, compiled: &Compiled, new: &Snapshot) -> Compiled {
    if overload(new).is_some() {
        return Compiled::default();
    }
    (overload(old).is_none().then(|| try_advance(old, compiled, new)).flatten())
        .unwrap_or_else(|| advance(&Snapshot::default(), &Compiled::default(), new))
}

/// `None` if nearly every flow may differ, so that it is best to start from nothing: the networks
/// have moved to another bridge, the host is another, hooks have come into use or gone out of
/// it, or a hash collision has moved an id.
fn try_advance(old: &Snapshot, compiled: &Compiled, new: &Snapshot) -> Option<Compiled> {
    if let Some(bridge) = old.networks_bridge()
        && (new.networks_bridge().is_some_and(|new| new != bridge)
            || old.host() != new.host()
            || hooks::have_toggled(old, new))
    {
        return None;
    }
    let ports = Vec::from_iter(old.ports().diff(new.ports()));
    let (local, moved) = compiled.local.after(&ports, old, new)?;
    let before = Scope { snapshot: old, local: &compiled.local };
    let change = Change::between(before, Scope { snapshot: new, local: &local }, ports, moved)?;
    let (features, units) = compiled.features.advance(&change)?;

    let (mut tables, mut work) = (compiled.tables.clone(), 0);
    for (bridge, edits) in edits(&change, &units, compiled, &features) {
        work += edits.flows.len();
        tables.get_or_default(bridge.clone()).apply(edits);
    }
    for change in old.bridges().diff(new.bridges()) {
        if change.new.is_some_and(|bridge| !bridge.is_external()) {
            tables.get_or_default(change.key.clone());
        } else {
            tables.remove(change.key);
        }
    }
    let zones = updated_zones(compiled.zones.clone(), &change);
    Some(Compiled { local, features, tables, zones, work })
}

/// A share of the deriving, on one side of the change.
#[derive(Clone, Copy)]
enum Task<'a> {
    Units(&'a [Unit]),
    Guests(&'a [Guest<'a>]),
}

fn edits<'a>(
    change: &'a Change<'a>,
    units: &'a [Unit],
    before: &'a Compiled,
    after: &'a Features,
) -> EditsByBridge<'a> {
    let sides = [
        ((Sign::Minus, change.before, &before.features), &change.gone),
        ((Sign::Plus, change.after, after), &change.come),
    ];
    let tasks = sides.into_iter().flat_map(|(side, guests)| {
        let units = units.chunks(UNITS_IN_A_TASK).map(Task::Units);
        units.chain(guests.chunks(UNITS_IN_A_TASK).map(Task::Guests)).map(move |task| (side, task))
    });
    let size = units.len() + change.gone.len() + change.come.len();
    sorted_edits(tasks, size, |mut all, ((sign, scope, features), task)| {
        let is_hooked = hooks::exist(scope.snapshot, Direction::Ingress);
        match task {
            Task::Units(units) => {
                for unit in units {
                    if let Some(bridge) = unit.bridge(scope) {
                        let mut sink = Sink::new(
                            sign,
                            all.entry(bridge).or_default(),
                            before.tables.get(bridge),
                        )
                        .with_ingress_hooks(
                            is_hooked && scope.snapshot.networks_bridge() == Some(bridge),
                        );
                        features.unit_flows(unit, scope, &mut sink);
                    }
                }
            }
            Task::Guests(guests) => {
                if let Some(bridge) = scope.snapshot.networks_bridge() {
                    let mut sink =
                        Sink::new(sign, all.entry(bridge).or_default(), before.tables.get(bridge))
                            .with_ingress_hooks(is_hooked);
                    guests.iter().for_each(|guest| Features::guest_flows(guest, &mut sink));
                }
            }
        }
        all
    })
}

fn updated_zones(mut zones: Map<OfPort, ZoneOwner>, change: &Change<'_>) -> Map<OfPort, ZoneOwner> {
    for seat in change.gone.iter().filter_map(|guest| guest.seat) {
        zones.remove(&seat.number);
    }
    for guest in &change.come {
        if let Some(Seat { number, zone }) = guest.seat
            && let Some(incarnation) = change.after.snapshot.incarnation(guest.name)
        {
            let fingerprint = Fingerprint::of(guest.name, guest.port);
            zones.insert(number, ZoneOwner { zone, fingerprint, incarnation });
        }
    }
    zones
}
