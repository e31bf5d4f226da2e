//! How one lookup finds the rules of all a port's groups, with few copies of each group's flows.
//!
//! A flood can afford one lookup for each profile, and the priorities of all groups must meet in it.
//! Flows that matched on the profile would do, but a group would need a copy of them for each profile
//! that has it. So a profile also puts its groups into four registers, its *slots*, and a rule's flows
//! match on a slot: one copy for each slot that the group is in, however many profiles there are.
//!
//! A profile with more groups than slots makes room in two steps. Groups that no other profile has
//! match on the profile, which copies nothing. If too many are still left, the smallest share the last
//! slot, and are copied for each distinct list that is in it. No group has more copies than profiles.
//!
//! All of it is a function of the profiles in use and the sizes of their groups.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use flowsnap_engine::{Group, Map, Name, Port, Snapshot};

use crate::digest::Digest;
use crate::incremental::{Id, Identified, Ids, Sign, Tally};

/// How many slots a profile has.
pub(crate) const SLOTS: usize = 4;

/// Some groups, sorted by name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GroupList(Arc<[Name]>);

impl GroupList {
    /// A port's profile, or `None` if it has no port security.
    fn of(port: &Port) -> Option<Self> {
        port.port_security().then(|| Self(port.groups().into()))
    }

    fn sorted<'a>(groups: impl IntoIterator<Item = &'a Name>) -> Self {
        Self(BTreeSet::from_iter(groups).into_iter().cloned().collect())
    }
}

impl Identified for GroupList {
    fn digest(&self) -> Digest {
        self.0.iter().fold(Digest::new(), |digest, group| digest.text(group))
    }
}

/// A profile, as registers hold it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Profile {
    pub(crate) id: Id,
    pub(crate) slots: [Option<Id>; SLOTS],
}

/// What one copy of a group's flows matches on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    Profile(Id),
    Slot(usize, Id),
}

/// How a profile's groups are divided.
#[derive(Debug, PartialEq, Eq)]
struct Layout {
    /// Those that match on the profile itself.
    own: GroupList,
    slots: Vec<GroupList>,
}

/// The profiles that have a port on this host.
#[derive(Debug, Clone, Default)]
pub(crate) struct Profiles {
    ids: Ids<GroupList>,
    by_group: Tally<Name, Id>,
    layouts: Map<Id, (Profile, Arc<Layout>)>,
    /// The ids of what the slots hold.
    contents: Ids<GroupList>,
    pub(crate) places: Tally<Name, Place>,
}

impl Profiles {
    /// The profile of a local port that has port security.
    pub(crate) fn of(&self, port: &Port) -> Option<Profile> {
        Some(self.layouts.get(&self.ids.id(&GroupList::of(port)?)?)?.0)
    }

    /// Counts a local port in or out. [`Self::settle`] must follow the last one.
    pub(crate) fn count(&mut self, sign: Sign, port: &Port) {
        if let Some(groups) = GroupList::of(port) {
            self.ids.count(sign, &groups);
        }
    }

    /// Lays out the profiles that have come since `before`, and those that they or the `edited` groups
    /// affect. Each of those groups comes as it was. Gives the ports of `snapshot` whose groups have
    /// thereby moved to other slots, or `None` if a hash collision has moved an id.
    pub(crate) fn settle<'a, 'b>(
        &mut self,
        before: &Self,
        edited: impl Iterator<Item = (&'b Name, &'b Group)>,
        snapshot: &'a Snapshot,
    ) -> Option<Vec<&'a Name>> {
        let (mut stale, mut groups) = (BTreeSet::new(), BTreeSet::new());
        for (sign, id, list) in self.ids.changes_since(&before.ids)? {
            stale.insert(id);
            for group in list.0.iter() {
                self.by_group.count(sign, group.clone(), id);
                groups.insert(group);
            }
        }
        groups.retain(|group| self.is_shared(group) != before.is_shared(group));
        let resized = edited.filter(|(name, old)| size_of(name, snapshot) != size(old));
        for group in groups.into_iter().cloned().chain(resized.map(|(name, _)| name.clone())) {
            stale.extend(self.by_group.values(group));
        }
        if stale.is_empty() {
            return Some(Vec::new());
        }

        let (mut come, mut gone, mut moved) = (Vec::new(), Vec::new(), Vec::new());
        for id in stale {
            let (list, old) = (self.ids.key(id), before.layouts.get(&id));
            let new = list.map(|list| self.lay_out(list, snapshot));
            if new.as_ref() != old.map(|(_, layout)| &**layout) {
                moved.extend(old.and(list).into_iter().flat_map(|list| ports_with(list, snapshot)));
                come.extend(new.map(|layout| (id, layout)));
                gone.extend(old);
            }
        }
        self.replace(gone, come);
        self.contents.changes_since(&before.contents).map(|_| moved)
    }

    fn replace(&mut self, gone: Vec<&(Profile, Arc<Layout>)>, come: Vec<(Id, Layout)>) {
        // Additions come first, so that what is used before and after keeps its id throughout.
        for list in come.iter().flat_map(|(_, layout)| &layout.slots) {
            self.contents.count(Sign::Plus, list);
        }
        for (profile, layout) in gone {
            layout.slots.iter().for_each(|list| self.contents.count(Sign::Minus, list));
            self.count_places(Sign::Minus, profile, layout);
            self.layouts.remove(&profile.id);
        }
        for (id, layout) in come {
            let slots = std::array::from_fn(|slot| self.contents.id(layout.slots.get(slot)?));
            self.count_places(Sign::Plus, &Profile { id, slots }, &layout);
            self.layouts.insert(id, (Profile { id, slots }, Arc::new(layout)));
        }
    }

    fn count_places(&mut self, sign: Sign, profile: &Profile, layout: &Layout) {
        let slots = profile.slots.iter().flatten().enumerate();
        let slots = slots.map(|(slot, &id)| Place::Slot(slot, id)).zip(&layout.slots);
        for (place, list) in slots.chain([(Place::Profile(profile.id), &layout.own)]) {
            list.0.iter().for_each(|group| self.places.count(sign, group.clone(), place));
        }
    }

    fn lay_out(&self, groups: &GroupList, snapshot: &Snapshot) -> Layout {
        let all_fit = groups.0.len() <= SLOTS;
        let (mut slotted, own): (Vec<_>, Vec<_>) =
            groups.0.iter().partition(|group| all_fit || self.is_shared(group));
        let mut smallest = None;
        if slotted.len() > SLOTS {
            slotted.sort_by_key(|group| Reverse(size_of(group, snapshot)));
            smallest = Some(GroupList::sorted(slotted.split_off(SLOTS - 1)));
            slotted.sort();
        }
        let alone = slotted.into_iter().map(|group| GroupList::sorted([group]));
        Layout { own: GroupList::sorted(own), slots: alone.chain(smallest).collect() }
    }

    fn is_shared(&self, group: &Name) -> bool {
        self.by_group.values(group.clone()).nth(1).is_some()
    }
}

/// It steps at 4 rules, 16, 64 and so on, so that an edit seldom moves a group.
fn size(group: &Group) -> u32 {
    group.rules().len().checked_ilog(4).unwrap_or(0)
}

fn size_of(group: &Name, snapshot: &Snapshot) -> u32 {
    snapshot.groups().get(group).map_or(0, |group| size(group))
}

/// The local ports that have exactly these groups.
fn ports_with<'a>(list: &GroupList, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a Name> {
    let fewest = list.0.iter().map(|group| snapshot.members(group)).min_by_key(|it| it.len());
    fewest.into_iter().flat_map(|members| members.iter()).filter(move |&name| {
        let port = snapshot.ports().get(name);
        port.is_some_and(|port| snapshot.is_local(port) && *port.groups() == *list.0)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The behaviour tests rely on this collision. It also pins the digest, which must never change.
    #[test]
    fn two_known_profiles_want_the_same_id() {
        let home = |group: &str| GroupList([group.into()].into()).home().get();
        assert_eq!(["group-6853", "group-30978"].map(home), [1_961_786_289; 2]);
    }
}
