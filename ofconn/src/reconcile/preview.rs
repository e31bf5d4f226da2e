//! A round of reconciling that only looks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flowsnap_compile::FlowTable;
use flowsnap_engine::{Device, DeviceId, LinkState, Name};
use flowsnap_flow::OfPort;

use super::bridge::{guests_in, milestones_in, neighbours_in, table_of};
use super::changes::Changes;
use super::channel::{Channel, Survey};
use super::database::Database;
use super::definitions::Inventory;
use super::edits::{self, Have};
use super::hold::Kept;
use super::placement::{Placement, is_renumbered, number_of};
use super::problems::Problems;
use super::reporter::{Finding, Reporter};
use super::wiring::Wiring;
use super::zones::Shortage;
use super::{Context, Feed, startup, zone_record};
use crate::ovsdb::{Access, Replica, Table};
use crate::{Error, FlowChanges, Plan, RowChange, Verb};

pub(crate) async fn preview(context: &Context, mut feed: Feed) -> Result<Plan, Error> {
    let Database { replica, touched, .. } = Database::open(context, Access::ReadOnly).await?;
    let (mut wiring, mut problems) =
        (Wiring::new(context.options.adopt.clone()), Problems::default());
    wiring.follow(feed.newest().snapshot(), &mut problems);
    wiring.observe(&replica, touched, &mut problems);
    startup::check_for_obstacles(&wiring, &replica, context).await?;
    if wiring.snapshot().config().is_empty() && !context.options.allow_empty {
        startup::check_nothing_is_removed(&mut wiring, &replica)?;
    }
    let mut changes = Changes::default();
    wiring.amend_bridges(&replica, context, &mut changes);
    wiring.rewire(&replica, &mut changes);

    let mut surveys = BTreeMap::new();
    for name in wiring.managed_bridges(&replica) {
        let survey = Channel::open(context, &name).await?.survey().await?;
        surveys.insert(name, survey);
    }
    let mut reporter = Reporter::default();
    let found = wiring.networks_bridge().and_then(|(name, _)| {
        Some((replica.named(Table::Bridge, name)?, guests_in(&surveys.get(name)?.dump)))
    });
    reporter.callers.read(found.as_ref().map(|(bridge, _)| *bridge));
    zone_record::read(&mut reporter.zones, found, &context.options, &replica)?;
    let findings = findings_with_guesses(&wiring, &replica);
    let mut report = reporter.report(wiring.snapshot(), findings, &mut problems);
    if let Some(survey) = wiring.networks_bridge().and_then(|(name, _)| surveys.get(name)) {
        let known = neighbours_in(&survey.dump, &feed.newest());
        known.into_iter().for_each(|(id, neighbour)| report.set_neighbour(id, Some(neighbour)));
        let passed = milestones_in(&survey.dump, &feed.newest());
        passed.into_iter().for_each(|(id, peer)| report.set_milestone(id, Some(peer)));
    }
    feed.send(report);
    if reporter.shortage == Some(Shortage::Retiring) {
        reporter.zones.free_retired();
        let findings = findings_with_guesses(&wiring, &replica);
        feed.informed().await?;
        feed.send(reporter.report(wiring.snapshot(), findings, &mut problems));
    }
    let program = feed.informed().await?;
    reporter.refusal().map_or(Ok(()), Err)?;

    let (mut flows, nothing) = (Vec::new(), Survey::default());
    for name in BTreeSet::from_iter(surveys.keys().chain(program.tables().keys())) {
        let survey = surveys.get(name).unwrap_or(&nothing);
        flows.push(flow_changes(name, survey, table_of(&program, name)));
    }
    flows.retain(|changes| changes.flow_mods() + changes.groups_and_meters.len() > 0);
    let pending = program.snapshot().links().iter().filter_map(|(id, link)| match id {
        DeviceId::Port(name) if link.number().is_none() => Some(name.to_string()),
        _ => None,
    });
    let (total_flows, pending_ports) = (program.flow_count(), pending.collect());
    let Changes { bridges, ports, mirrors, .. } = changes;
    Ok(Plan { bridges, ports, mirrors, flows, total_flows, pending_ports })
}

/// Every device. One that would be made has the number that it asks for, or else the lowest free one.
fn findings_with_guesses<'a>(wiring: &'a Wiring, replica: &'a Replica) -> Vec<(DeviceId, Finding)> {
    let devices = wiring.snapshot().devices();
    let plugs = replica.all(Table::Interface).filter_map(|row| replica.plug(row.name()));
    let held = plugs.filter_map(|plug| Some((plug.bridge.name(), number_of(plug)?.get())));
    let asked = devices.values().filter_map(|it| Some((it.bridge.as_str(), it.ofport_request?)));
    let taken = BTreeSet::from_iter(held.chain(asked));
    let mut unused = BTreeMap::new();
    let mut guess = |id, device: &'a Device| {
        match wiring.place(id, device, replica) {
            Placement::Missing { .. } | Placement::Closed(_) => {}
            Placement::Found(plug, _) if is_renumbered(device, plug) => {}
            _ => return None,
        }
        let numbers = unused.entry(&device.bridge).or_insert(1..=OfPort::MAX.get());
        let free = || numbers.find(|&number| !taken.contains(&(device.bridge.as_str(), number)));
        device.ofport_request.or_else(free).map(OfPort::new)
    };
    let finding = |(id, device): (&'a DeviceId, &'a Arc<Device>)| {
        let mut finding = wiring.find(id, replica);
        if let (Some((_, link, _)), Some(number)) = (&mut finding, guess(id, device)) {
            link.state = LinkState::Attached(number);
        }
        (id.clone(), finding)
    };
    devices.iter().map(finding).collect()
}

fn flow_changes(bridge: &Name, survey: &Survey, table: &FlowTable) -> FlowChanges {
    let mut learned = BTreeSet::new();
    table.iter().for_each(|flow| edits::collect_learned(&flow.actions, &mut learned));
    let mut changes = FlowChanges { bridge: bridge.to_string(), ..FlowChanges::default() };
    for edit in edits::from_dump(&survey.dump, &Kept::new(), table, &learned) {
        match (edit.want, &edit.have) {
            (Some(flow), Have::Nothing(_)) => changes.added.push(flow.clone()),
            (Some(flow), _) => changes.changed.push(flow.clone()),
            (None, have) => match have.to_flow() {
                Some(flow) => changes.removed.push(flow),
                None => changes.removed_unreadable += 1,
            },
        }
    }
    changes.removed.sort();
    let inventory = Inventory::listed(survey.definitions.as_deref().unwrap_or_default(), table);
    let steps = inventory.steps(table);
    let put = steps.put.iter().map(|(definition, _)| definition.id());
    let put = put.map(|id| (id, if inventory.has(id) { Verb::Change } else { Verb::Add }));
    let all = put.chain(steps.delete.iter().map(|&id| (id, Verb::Remove)));
    changes.groups_and_meters =
        all.map(|(id, verb)| RowChange { name: id.to_string(), verb }).collect();
    changes
}
