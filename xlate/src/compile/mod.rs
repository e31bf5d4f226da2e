//! The incremental compiler: from one snapshot's flows to the next one's.
//!
//! The flows of a snapshot are the sum of small units: a [guest](Guest), or [another](Unit) such as
//! an address of a set or a group's rules for one profile. A unit's flows are a pure function of a [`Scope`], which is a
//! snapshot and the [plan](plan::Plan) of ids and indexes that goes with it. To advance:
//!
//! 1. [`update`] brings the plan up to the new snapshot, and names the units that may differ.
//! 2. Each of those is derived twice: in the old scope to withdraw it, in the new to put it in.
//! 3. The [flow tables](crate::FlowTable) take in the edits; most of them cancel.
//!
//! So nothing is remembered about a unit, nothing is mutated, and the work is that of the units
//! named. A full compile is the advance from the empty snapshot. Large changes are derived and
//! sorted on a thread pool of our own, since the global one belongs to the embedder.

mod ids;
mod keys;
mod pipeline;
mod plan;
mod tally;
mod unit;
mod update;

use std::collections::BTreeMap;
use std::mem;
use std::sync::LazyLock;

use flowsnap_engine::{Map, Name, Snapshot};
use flowsnap_flow::OfPort;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

pub(crate) use keys::CHUNKS;
use pipeline::Sink;
pub use pipeline::{Ruling, Stage, assume_admitted};
use plan::{Guest, Plan, Scope, Seat};
use unit::Unit;
use update::Stale;

use crate::flow_table::{Edit, Sign};
use crate::{Fingerprint, FlowTable, ZoneOwner};

/// Fewer units than this are not worth waking another thread for.
const UNITS_IN_A_TASK: usize = 2048;

/// `None` if no thread could be started, in which case the caller does all the work.
static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    ThreadPoolBuilder::new().thread_name(|index| format!("flowsnap-compile-{index}")).build().ok()
});

/// All that is derived from a snapshot.
#[derive(Debug, Clone, Default)]
pub(crate) struct Compiled {
    plan: Plan,
    pub(crate) tables: Map<Name, FlowTable>,
    pub(crate) zones: Map<OfPort, ZoneOwner>,
    pub(crate) work: usize,
}

/// What is derived from `new`, given what was `compiled` from `old`.
pub(crate) fn advance(old: &Snapshot, compiled: &Compiled, new: &Snapshot) -> Compiled {
    let before = Scope { snapshot: old, plan: &compiled.plan };
    let Some((plan, stale)) = update::update(before, new) else {
        return advance(&Snapshot::default(), &Compiled::default(), new);
    };
    let after = Scope { snapshot: new, plan: &plan };
    let sides = [(Sign::Minus, before), (Sign::Plus, after)];

    let mut tables = compiled.tables.clone();
    let mut work = 0;
    for (bridge, edits) in sorted_edits(&stale, sides) {
        work += edits.len();
        tables.get_or_default(bridge.clone()).apply(edits);
    }
    for change in old.bridges().diff(new.bridges()) {
        if change.new.is_some_and(|bridge| !bridge.is_external()) {
            tables.get_or_default(change.key.clone());
        } else {
            tables.remove(change.key);
        }
    }
    let zones = updated_zones(compiled.zones.clone(), &stale.guests, new);
    Compiled { plan, tables, zones, work }
}

type Sides<'a> = [(Sign, Scope<'a>); 2];
type EditsByBridge<'a> = BTreeMap<&'a Name, Vec<Edit>>;

/// A share of the deriving, on one side.
#[derive(Clone, Copy)]
enum Task<'a> {
    Units(&'a [Unit]),
    Guests(&'a [Guest<'a>]),
}

fn sorted_edits<'a>(stale: &'a Stale<'a>, sides: Sides<'a>) -> EditsByBridge<'a> {
    let tasks = sides.into_iter().zip(&stale.guests).flat_map(|(side, guests)| {
        let units = stale.units.chunks(UNITS_IN_A_TASK).map(Task::Units);
        units.chain(guests.chunks(UNITS_IN_A_TASK).map(Task::Guests)).map(move |task| (side, task))
    });
    let size = stale.units.len() + stale.guests.iter().map(Vec::len).sum::<usize>();
    if size > UNITS_IN_A_TASK
        && let Some(pool) = &*POOL
    {
        let tasks = Vec::from_iter(tasks);
        return pool.install(|| {
            let shares = tasks.into_par_iter().fold(EditsByBridge::new, derive);
            let mut all = shares.reduce(EditsByBridge::new, |mut all, more| {
                for (bridge, mut edits) in more {
                    let held = all.entry(bridge).or_default();
                    // Order does not matter yet, so the shorter list is the one to be copied.
                    if held.len() < edits.len() {
                        mem::swap(held, &mut edits);
                    }
                    held.extend(edits);
                }
                all
            });
            all.values_mut().for_each(|edits| edits.par_sort_by(Edit::by_key));
            all
        });
    }
    let mut all = tasks.fold(EditsByBridge::new(), derive);
    all.values_mut().for_each(|edits| edits.sort_by(Edit::by_key));
    all
}

fn derive<'a>(
    mut all: EditsByBridge<'a>,
    ((sign, scope), task): ((Sign, Scope<'a>), Task<'a>),
) -> EditsByBridge<'a> {
    match task {
        Task::Units(units) => {
            for unit in units {
                if let Some(bridge) = unit.bridge(scope) {
                    unit.derive(scope, &mut Sink::new(sign, all.entry(bridge).or_default()));
                }
            }
        }
        Task::Guests(guests) => {
            if let Some(bridge) = scope.snapshot.networks_bridge() {
                let mut sink = Sink::new(sign, all.entry(bridge).or_default());
                guests.iter().for_each(|guest| pipeline::guest(&mut sink, guest));
            }
        }
    }
    all
}

fn updated_zones(
    mut zones: Map<OfPort, ZoneOwner>,
    [gone, come]: &[Vec<Guest<'_>>; 2],
    new: &Snapshot,
) -> Map<OfPort, ZoneOwner> {
    gone.iter().filter_map(|guest| guest.seat).for_each(|seat| _ = zones.remove(&seat.number));
    for guest in come {
        if let Some(Seat { number, zone }) = guest.seat
            && let Some(incarnation) = new.incarnation(guest.name)
        {
            let fingerprint = Fingerprint::of(guest.name, guest.port);
            zones.insert(number, ZoneOwner { zone, fingerprint, incarnation });
        }
    }
    zones
}
