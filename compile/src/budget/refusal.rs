//! Saying which objects make a host need too many flows.

use std::cmp::Reverse;

use flowsnap_engine::{ConfigError, Kind, Name, Object, ObjectChange, Snapshot, too_many_flows};

use super::{Budget, Item, Product};
use crate::features::rules::{Addresses, Conjunction};

/// So many of the groups that name a remote are spelt out.
const GROUPS_SHOWN: usize = 3;

impl Budget {
    /// Explains the costliest item. Of the `changes`, it blames the one that has most to do with it.
    pub(super) fn refuse(
        &self,
        host: Option<&Name>,
        changes: &[ObjectChange],
        snapshot: &Snapshot,
    ) -> ConfigError {
        let costliest =
            self.items.iter().max_by_key(|(item, it)| (it.size * it.times, Reverse(*item)));
        let (item, &product) =
            costliest.unwrap_or((&Item::LocalPorts, &Product { size: 0, times: 0 }));
        let users = self.groups_that_name(item, snapshot);
        let (what, mend) = explain(item, product, &users);
        let host = host.map_or("this host".into(), |host| format!("host `{host}`"));
        let [flows, limit, share] =
            [self.flows, self.max_flows, product.size * product.times].map(grouped);
        let cause = format!(
            "{host} would need {flows} flows, and the limit is {limit}: {share} are for {what}"
        );

        let mut suspects = Vec::from_iter(users.into_iter().map(|name| (Kind::Group, name)));
        suspects.extend(item.object());
        let blamed = changes.iter().min_by_key(|change| distance(change, &suspects));
        let refusal = match blamed.map(|it| (it.kind, &it.name)).or(suspects.first().copied()) {
            Some((kind, name)) => ConfigError::at(kind, name, cause),
            None => ConfigError::new(cause),
        };
        too_many_flows(refusal).suggest(format!("{mend}, or raise the limit (`--max-flows`)"))
    }

    /// The groups in use whose rules have `item` as their remote, the one with most such rules first.
    fn groups_that_name<'a>(&self, item: &Item, snapshot: &'a Snapshot) -> Vec<&'a Name> {
        let Item::Remote(addresses) = item else { return Vec::new() };
        let in_use =
            snapshot.groups().iter().filter(|&(it, _)| self.profiles.places.has(it.clone()));
        let mut users = Vec::from_iter(in_use.map(|(name, group)| {
            let conjunctions = group.rules().iter().filter_map(Conjunction::of);
            (Reverse(conjunctions.filter(|it| it.addresses == *addresses).count()), name)
        }));
        users.sort_unstable();
        users.into_iter().take_while(|(rules, _)| rules.0 > 0).map(|(_, name)| name).collect()
    }
}

impl Item {
    fn object(&self) -> Option<(Kind, &Name)> {
        Some(match self {
            Self::Rules(group) | Self::Remote(Addresses::Group(group)) => (Kind::Group, group),
            Self::Remote(Addresses::Set(set)) => (Kind::AddressSet, set),
            Self::Network(network) => (Kind::Network, network),
            Self::FlowSet(set) => (Kind::FlowSet, set),
            Self::LocalPorts => return None,
        })
    }
}

/// How little a change has to do with the `suspects`.
fn distance(change: &ObjectChange, suspects: &[(Kind, &Name)]) -> (u8, usize) {
    if let Some(rank) = suspects.iter().position(|&it| it == (change.kind, &change.name)) {
        return (0, rank);
    }
    let Some(Object::Port(port)) = &change.new else {
        return (3, usize::from(change.new.is_none()));
    };
    let is_joined = |&(kind, name): &(Kind, &Name)| match kind {
        Kind::Group => port.groups().contains(name),
        _ => kind == Kind::Network && port.network() == Some(name),
    };
    suspects.iter().position(is_joined).map_or((2, 0), |rank| (1, rank))
}

/// What the flows of `item` are for, and how to need fewer.
fn explain(item: &Item, product: Product, users: &[&Name]) -> (String, &'static str) {
    let [size, times] = [product.size, product.times].map(grouped);
    let subject = item.object().map(|(kind, name)| format!("{} `{name}`", kind.noun()));
    let subject = subject.unwrap_or_default();
    match (item, product.times) {
        (Item::Remote(_), 1) => (
            format!("the addresses of {subject}, which rules of {} name", some_groups(users)),
            "name fewer addresses, or merge them into prefixes",
        ),
        (Item::Remote(_), _) => (
            format!(
                "the {size} addresses of {subject}, which rules of {} name with {times} \
                 combinations of direction, priority and action",
                some_groups(users)
            ),
            "give those rules fewer distinct priorities, or name fewer addresses",
        ),
        (Item::Rules(_), 1) => {
            (format!("the rules of {subject}"), "give it fewer rules or ranges of ports")
        }
        (Item::Rules(_), _) => (
            format!("the rules of {subject}, in {times} copies for different lists of groups"),
            "give it fewer rules, or its ports fewer groups",
        ),
        (Item::Network(_), _) => (format!("the ports of {subject}"), "split the network"),
        (Item::FlowSet(_), _) => (subject, "give it fewer flows"),
        (Item::LocalPorts, _) => {
            ("its own ports".into(), "give it fewer ports, or those fewer addresses")
        }
    }
}

fn some_groups(groups: &[&Name]) -> String {
    let shown = Vec::from_iter(groups.iter().take(GROUPS_SHOWN).map(|name| format!("`{name}`")));
    match (shown.join(", "), groups.len()) {
        (name, 1) => format!("group {name}"),
        (names, ..=GROUPS_SHOWN) => format!("groups {names}"),
        (names, all) => format!("groups {names} and {} more", all - GROUPS_SHOWN),
    }
}

fn grouped(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
