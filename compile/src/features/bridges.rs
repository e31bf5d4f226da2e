//! What a bridge has by its mode, and users' own flows.

use flowsnap_engine::{BridgeMode, Name};
use flowsnap_flow::{Action, Definition, OfPort};

use super::Features;
use super::entry::ENTRY;
use crate::Origin;
use crate::pipeline::{Change, Feature, Scope, Sink};

#[derive(Debug, Clone, Default)]
pub(crate) struct Bridges;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    Bridge(Name),
    FlowSet(Name),
}

impl Feature for Bridges {
    type Unit = Unit;

    fn advance(&mut self, _: &Self, change: &Change<'_>, stale: &mut Vec<Unit>) -> Option<()> {
        let (old, new) = (change.before.snapshot, change.after.snapshot);
        stale.extend(old.bridges().diff(new.bridges()).map(|it| Unit::Bridge(it.key.clone())));
        stale.extend(old.flow_sets().diff(new.flow_sets()).map(|it| Unit::FlowSet(it.key.clone())));
        Some(())
    }

    fn unit_flows(&self, unit: &Unit, scope: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        match unit {
            Unit::Bridge(name) => match scope.snapshot.bridges().get(name)?.mode() {
                BridgeMode::Networks => Features::fixed_flows(sink),
                BridgeMode::Learning => {
                    let fact = "the bridge is a learning switch";
                    sink.last(ENTRY, fact, [Action::output(OfPort::NORMAL)]);
                }
                BridgeMode::Flows => {}
                other => unreachable!("no flows are defined for the mode {other}"),
            },
            Unit::FlowSet(name) => {
                let (set, origin) =
                    (scope.snapshot.flow_sets().get(name)?, Origin::FlowSet(name.clone()));
                set.flows().iter().for_each(|flow| sink.wish(origin.clone(), flow.clone()));
                let groups = set.groups().iter().cloned().map(Definition::Group);
                for definition in groups.chain(set.meters().iter().cloned().map(Definition::Meter))
                {
                    sink.define(origin.clone(), definition);
                }
            }
        }
        Some(())
    }

    fn bridge<'a>(unit: &'a Unit, Scope { snapshot, .. }: Scope<'a>) -> Option<&'a Name> {
        match unit {
            Unit::Bridge(name) => (!snapshot.bridges().get(name)?.is_external()).then_some(name),
            Unit::FlowSet(name) => Some(snapshot.flow_sets().get(name)?.bridge()),
        }
    }
}
