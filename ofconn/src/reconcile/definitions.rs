//! Keeps one bridge's groups and meters equal to a table's.
//!
//! The switch takes a flow only if its groups and meters exist, and deletes it with them. So new
//! meters go first, then one bundle has the new groups, the flows and the groups to be deleted, and
//! old meters go last. A bundle cannot hold meters.

use std::collections::BTreeSet;

use flowsnap_compile::{Definitions, FlowTable, Origin, definitions};
use flowsnap_flow::{Definition, Need};

use super::channel::Channel;
use super::hold::Hold;
use crate::Error;
use crate::openflow::{Listed, MeterMod, as_listed};

pub(super) type Owned = (Definition, Origin);

/// What a bridge has.
#[derive(Debug, Default)]
pub(super) struct Inventory {
    /// Those that are as some table of ours wanted them.
    known: Definitions,
    others: BTreeSet<Need>,
}

/// What makes an inventory equal to a table's.
#[derive(Debug, Default)]
pub(super) struct Steps<'a> {
    /// Each after those that it needs.
    pub(super) put: Vec<&'a Owned>,
    pub(super) delete: Vec<Need>,
}

impl Steps<'_> {
    pub(super) fn is_empty(&self) -> bool {
        self.put.is_empty() && self.delete.is_empty()
    }
}

impl Inventory {
    pub(super) fn listed(listed: &[Listed], table: &FlowTable) -> Self {
        let mut inventory = Self::default();
        for (id, found) in listed {
            match definitions(table).get(id) {
                Some(owned) if found.is_some() && as_listed(&owned.0) == *found => {
                    inventory.known.insert(*id, owned.clone());
                }
                _ => _ = inventory.others.insert(*id),
            }
        }
        inventory
    }

    pub(super) fn has(&self, id: Need) -> bool {
        self.known.contains_key(&id) || self.others.contains(&id)
    }

    pub(super) fn steps<'a>(&self, table: &'a FlowTable) -> Steps<'a> {
        let wanted = definitions(table);
        let (mut differing, mut steps) = (BTreeSet::new(), Steps::default());
        for change in self.known.diff(wanted) {
            match (change.old, change.new) {
                (_, None) => steps.delete.push(*change.key),
                (Some(old), Some(new)) if old.0 == new.0 => {}
                (_, Some(_)) => _ = differing.insert(*change.key),
            }
        }
        // Depth first: an entry is opened, its needs go above it, and it is put when it is met again.
        let mut waiting = Vec::from_iter(differing.iter().rev().map(|&id| (id, false)));
        while let Some((id, is_open)) = waiting.pop() {
            let Some(owned) = wanted.get(&id) else { continue };
            if is_open {
                steps.put.push(owned);
            } else if differing.remove(&id) {
                waiting.push((id, true));
                waiting.extend(owned.0.needs().into_iter().map(|need| (need, false)));
            }
        }
        let strays = Vec::from_iter(self.others.iter().filter(|id| !wanted.contains_key(id)));
        if !strays.is_empty() && !counts_on_others(table) {
            steps.delete.extend(strays);
        }
        steps
    }

    /// Adds and modifies the meters among `steps`. One that is rejected has its object held.
    pub(super) async fn put_meters<'a>(
        &mut self,
        steps: &Steps<'a>,
        hold: &mut Hold<'a>,
        channel: &mut Channel,
    ) -> Result<(), Error> {
        let change = |&owned: &&Owned| match &owned.0 {
            Definition::Meter(it) if self.has(owned.0.id()) => Some(MeterMod::Modify(it.clone())),
            Definition::Meter(it) => Some(MeterMod::Add(it.clone())),
            Definition::Group(_) => None,
        };
        let (meters, changes): (Vec<&Owned>, _) =
            steps.put.iter().filter_map(|owned| Some((*owned, change(owned)?))).unzip();
        let rejected = channel.change_meters(changes).await?;
        for (index, &owned) in meters.iter().enumerate() {
            match rejected.iter().find(|(at, _)| *at == index) {
                Some((_, reason)) => hold.reject_definition(owned, reason.clone()),
                None => _ = self.known.insert(owned.0.id(), owned.clone().into()),
            }
        }
        Ok(())
    }

    /// Notes that a bundle has brought the groups of `table`. Unless an object is held, it has also
    /// deleted the groups that `steps` name, and the meters follow now.
    pub(super) async fn committed(
        &mut self,
        (table, steps): (&FlowTable, &Steps<'_>),
        hold: &Hold<'_>,
        channel: &mut Channel,
    ) -> Result<(), Error> {
        let before = std::mem::replace(&mut self.known, definitions(table).clone());
        if !hold.is_empty() {
            let held = steps.put.iter().filter(|owned| hold.holds(&owned.1));
            for id in held.map(|owned| owned.0.id()).chain(steps.delete.iter().copied()) {
                self.known.set(&id, before.get(&id).cloned());
            }
        }
        self.others.retain(|id| !self.known.contains_key(id));
        if !hold.is_empty() {
            return Ok(());
        }
        steps.delete.iter().for_each(|id| _ = self.others.remove(id));
        let meters = steps.delete.iter().filter_map(|id| match *id {
            Need::Meter(id) => Some(MeterMod::Delete(id)),
            Need::Group(_) => None,
        });
        match channel.change_meters(meters.collect()).await?.pop() {
            Some((_, reason)) => Err(channel.error(format!("a meter was not deleted: {reason}"))),
            None => Ok(()),
        }
    }
}

/// A flow set that release 0.1.0 stored may use groups and meters that were made by hand.
fn counts_on_others(table: &FlowTable) -> bool {
    let mut needs = table.iter().flat_map(|flow| Need::of_actions(&flow.actions));
    needs.any(|need| !definitions(table).contains_key(&need))
}
