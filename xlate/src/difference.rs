//! How two datapaths differ, in the terms of what translations [consult](crate::Consulted).
//!
//! Cost: what the two share is skipped, so comparing one with its edited clone costs the edit.

use std::ops::RangeInclusive;
use std::sync::Arc;

use flowsnap_flow::{FlowKey, TableId};

use crate::{Bridge, BridgeId, Datapath, Mirrors, PortId, PortKind, Subject};

/// One way in which two datapaths differ.
#[derive(Clone, Debug)]
pub enum Difference<'a> {
    /// This came, went or changed.
    Subject(Subject),
    /// The flow with this key came, went or changed.
    Flow(BridgeId, &'a FlowKey),
    /// A tie between two flows of one of these priorities may now fall the other way.
    Ties(BridgeId, TableId, RangeInclusive<u16>),
}

/// Gives `found` each difference, some perhaps twice.
pub fn differences(old: &Datapath, new: &Datapath, found: &mut impl FnMut(Difference<'_>)) {
    old.bridges.compare(&new.bridges, &mut |old, new| match (old, new) {
        (Some(old), Some(new)) if Arc::ptr_eq(old, new) => {}
        (Some(old), Some(new)) => {
            if old.settings() != new.settings() {
                whole_bridge(new, found);
            }
            ports(old, new, found);
            old.groups.compare(&new.groups, &mut |one, other| {
                let [one, other] = [one, other].map(|group| group.map(|it| &it.group));
                if let Some(group) = one.or(other).filter(|_| one != other) {
                    found(Difference::Subject(Subject::Group(new.id(), group.id)));
                }
            });
            flows(old, new, found);
        }
        (old, new) => old.or(new).into_iter().for_each(|bridge| whole_bridge(bridge, found)),
    });
}

fn whole_bridge(bridge: &Bridge, found: &mut impl FnMut(Difference<'_>)) {
    found(Difference::Subject(Subject::Bridge(bridge.id())));
    found(Difference::Subject(Subject::Patches));
}

fn ports(old: &Bridge, new: &Bridge, found: &mut impl FnMut(Difference<'_>)) {
    let mut changed = |number, is_patch: bool| {
        let both = [Subject::Port(PortId::new(new.id(), number)), Subject::Ports(new.id())];
        let subjects = both.into_iter().chain(is_patch.then_some(Subject::Patches));
        subjects.for_each(|subject| found(Difference::Subject(subject)));
    };
    old.ports.compare(&new.ports, &mut |one, other| {
        for port in one.into_iter().chain(other).filter(|_| one != other) {
            changed(port.number(), matches!(port.kind(), PortKind::Patch { .. }));
        }
    });
    if old.mirrors().map(std::ptr::from_ref) != new.mirrors().map(std::ptr::from_ref) {
        let none = Mirrors::default();
        let [old, new] = [old, new].map(|bridge| bridge.mirrors().unwrap_or(&none));
        old.ports_that_differ(new).for_each(|number| changed(number, false));
    }
}

fn flows(old: &Bridge, new: &Bridge, found: &mut impl FnMut(Difference<'_>)) {
    for table in (0..=u8::MAX).take(old.tables.len().max(new.tables.len())).map(TableId::new) {
        let [old_table, new_table] = [old, new].map(|bridge| bridge.table(table));
        let ties = crate::classifier::compare(old_table, new_table, &mut |key| {
            found(Difference::Flow(new.id(), key));
        });
        ties.into_iter().for_each(|range| found(Difference::Ties(new.id(), table, range)));
    }
}
