//! The incremental compiler: from one snapshot's flows to the next one's.
//!
//! The flows of a snapshot are the sum of small [units](unit::Unit): a port, an address of a set,
//! a group's rules for one profile. A unit's flows are a pure function of a [`Scope`], which is a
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
use std::sync::LazyLock;

use flowsnap_engine::{Map, Name, Snapshot};
use flowsnap_flow::OfPort;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

pub(crate) use keys::CHUNKS;
pub use pipeline::{Ruling, Stage};
use plan::{Plan, Scope};
use unit::Unit;

use crate::flow_table::{Edit, Sign};
use crate::{FlowTable, ZoneOwner, zone};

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
    let Some((plan, units)) = update::update(before, new) else {
        return advance(&Snapshot::default(), &Compiled::default(), new);
    };
    let after = Scope { snapshot: new, plan: &plan };
    let sides = [(Sign::Minus, before), (Sign::Plus, after)];

    let mut tables = compiled.tables.clone();
    let mut work = 0;
    for (bridge, edits) in sorted_edits(&units, sides) {
        work += edits.len();
        tables.get_or_default(bridge.clone()).apply(&edits);
    }
    for change in old.bridges().diff(new.bridges()) {
        if change.new.is_some_and(|bridge| !bridge.is_external()) {
            tables.get_or_default(change.key.clone());
        } else {
            tables.remove(change.key);
        }
    }
    let zones = updated_zones(compiled.zones.clone(), &units, sides);
    Compiled { plan, tables, zones, work }
}

type Sides<'a> = [(Sign, Scope<'a>); 2];
type EditsByBridge<'a> = BTreeMap<&'a Name, Vec<Edit>>;

fn sorted_edits<'a>(units: &'a [Unit], sides: Sides<'a>) -> EditsByBridge<'a> {
    if units.len() > UNITS_IN_A_TASK
        && let Some(pool) = &*POOL
    {
        return pool.install(|| {
            let tasks = units.par_chunks(UNITS_IN_A_TASK).map(|units| derive(units, sides));
            let mut all = tasks.reduce(EditsByBridge::new, |mut all, more| {
                for (bridge, edits) in more {
                    all.entry(bridge).or_default().extend(edits);
                }
                all
            });
            all.values_mut().for_each(|edits| edits.par_sort_by(Edit::by_key));
            all
        });
    }
    let mut all = derive(units, sides);
    all.values_mut().for_each(|edits| edits.sort_by(Edit::by_key));
    all
}

fn derive<'a>(units: &'a [Unit], sides: Sides<'a>) -> EditsByBridge<'a> {
    let mut all = EditsByBridge::new();
    for (sign, scope) in sides {
        for unit in units {
            if let Some(bridge) = unit.bridge(scope) {
                let edits = all.entry(bridge).or_default();
                unit.derive(scope, &mut pipeline::Sink::new(sign, edits));
            }
        }
    }
    all
}

fn updated_zones(
    mut zones: Map<OfPort, ZoneOwner>,
    units: &[Unit],
    sides: Sides<'_>,
) -> Map<OfPort, ZoneOwner> {
    for (sign, scope) in sides {
        for unit in units {
            if let Unit::Port(name) = unit
                && let Some(guest) = scope.guest(name)
                && let Some(number) = guest.number
                && let Some(incarnation) = scope.snapshot.incarnation(name)
            {
                let owner = ZoneOwner { cookie: zone::cookie(name, guest.port), incarnation };
                zones.set(&number, (sign == Sign::Plus).then_some(owner));
            }
        }
    }
    zones
}
