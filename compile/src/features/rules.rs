//! Security group rules. A rule table only records a verdict, so connections and floods share it.

use std::collections::BTreeSet;

use flowsnap_engine::{Direction, Name, Prefix, Remote, Rule, SetChange, Verdict};
use flowsnap_flow::{Action, Field, Match};

use crate::Origin;
use crate::digest::Digest;
use crate::incremental::{Id, Identified, Ids, Sign, Tally};
use crate::pipeline::matches::DIRECTIONS;
use crate::pipeline::{
    Change, Directed, Feature, Place, Profile, SLOTS, Scope, Sink, Stage, services,
};

/// What do the rules say?
pub(crate) const RULES: Directed = Directed::named("egress rules", "ingress rules");

/// 1 if the rules last consulted allow the packet, else 0.
pub(crate) const ALLOWED: Field = Field::Reg0;
/// The profile whose rules are asked. In a flood, 0 stands for the ports without port security.
pub(crate) const PROFILE: Field = Field::Reg2;
/// That profile's slots. Address checks use these registers too, so they hold only from
/// [`choose`] to the next check.
const SLOT: [Field; SLOTS] = [Field::Reg8, Field::Reg9, Field::Reg10, Field::Reg11];
const ALL_SLOTS: Field = Field::Xxreg2;
/// In [`PROFILE`]: the port has lost its port security while the packet was on its way. No id is
/// this large.
const UNSECURED: u32 = u32::MAX;

/// Priorities in a rule table. Those of the rules lie between them.
pub(super) const BELOW_RULES: u16 = 10;
pub(super) const ABOVE_RULES: u16 = 20_000;

/// The two clauses of every conjunction.
const REMOTE: u8 = 1;
const SERVICE: u8 = 2;

/// A changing collection of addresses that a rule names as its remote.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Addresses {
    Group(Name),
    Set(Name),
}

/// What all rules share that say the same about the same addresses. The addresses are one clause,
/// and the rules' groups, protocols and ports the other, so the two are never multiplied.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Conjunction {
    pub(crate) addresses: Addresses,
    direction: Direction,
    priority: u16,
    verdict: Verdict,
}

impl Conjunction {
    /// `None` for a rule whose remote is fixed.
    pub(crate) fn of(rule: &Rule) -> Option<Self> {
        let addresses = match rule.remote() {
            Remote::Any | Remote::Prefix(_) => return None,
            Remote::Group(group) => Addresses::Group(group.clone()),
            Remote::Set(set) => Addresses::Set(set.clone()),
            other => unreachable!("no flows are defined for the remote {other:?}"),
        };
        let (direction, priority, verdict) = (rule.direction(), rule.priority(), rule.action());
        Some(Self { addresses, direction, priority, verdict })
    }
}

impl Identified for Conjunction {
    fn digest(&self) -> Digest {
        let (kind, name) = match &self.addresses {
            Addresses::Group(group) => ("group", group),
            Addresses::Set(set) => ("set", set),
        };
        Digest::new()
            .text(kind)
            .text(name)
            .number((self.direction == Direction::Egress).into())
            .number(self.priority.into())
            .number((self.verdict == Verdict::Deny).into())
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Rules {
    /// Those that the rules of this host's ports need.
    conjunctions: Ids<Conjunction>,
    conjunctions_by_addresses: Tally<Addresses, Id>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    /// One copy of a group's rules.
    Group(Place, Name),
    /// The verdict of a conjunction.
    Conjunction(Id),
    /// An address of a set, for a conjunction.
    Address(Id, Prefix),
    /// A port's addresses as a member of a group, for a conjunction.
    Member(Id, Name),
}

impl Feature for Rules {
    type Unit = Unit;

    const STAGES: &[Stage] = &[RULES.egress, RULES.ingress];
    const REGISTERS: &[Field] = &[ALLOWED, PROFILE];

    fn fixed_flows(sink: &mut Sink<'_>) {
        for direction in DIRECTIONS {
            let stage = RULES.of(direction);
            let fact = "the port has just lost its port security";
            sink.fixed(stage, BELOW_RULES, fact, unsecured(), decide(Verdict::Allow));
            sink.last(stage, "no rule matches", decide(Verdict::Deny));
        }
    }

    fn advance(&mut self, before: &Self, change: &Change<'_>, stale: &mut Vec<Unit>) -> Option<()> {
        self.follow_groups(change, stale);
        self.follow_addresses(before, change, stale)
    }

    fn unit_flows(&self, unit: &Unit, scope: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        match unit {
            Unit::Group(place, group) => self.group(sink, scope, *place, group),
            &Unit::Conjunction(id) => self.conjunctions.key(id).map(|it| conjunction(sink, id, it)),
            &Unit::Address(id, prefix) => self.address(sink, scope, id, prefix),
            Unit::Member(id, port) => self.member(sink, scope, *id, port),
        }
    }
}

impl Rules {
    /// Follows groups that changed, or gained or lost a place, to their rules and conjunctions.
    fn follow_groups(&mut self, change: &Change<'_>, stale: &mut Vec<Unit>) {
        let (old, new) = (change.before, change.after);
        let (places_before, places) = (&old.local.profiles.places, &new.local.profiles.places);
        let mut groups = BTreeSet::new();
        for (group, &place) in places.changes(places_before) {
            stale.push(Unit::Group(place, group.clone()));
            if places.has(group.clone()) != places_before.has(group.clone()) {
                groups.insert(group);
            }
        }
        for group in old.snapshot.groups().diff(new.snapshot.groups()).map(|change| change.key) {
            stale.extend(places.values(group.clone()).map(|&it| Unit::Group(it, group.clone())));
            groups.insert(group);
        }
        // Additions come first, so that what is used before and after keeps its id throughout.
        for (sign, Scope { snapshot, local }) in [(Sign::Plus, new), (Sign::Minus, old)] {
            let used = groups.iter().filter(|&&name| local.profiles.places.has(name.clone()));
            let rules =
                used.filter_map(|&name| snapshot.groups().get(name)).flat_map(|it| it.rules());
            rules.filter_map(Conjunction::of).for_each(|it| self.conjunctions.count(sign, &it));
        }
    }

    /// Follows conjunctions that came or went, and sets and members that changed, to their addresses.
    fn follow_addresses(
        &mut self,
        before: &Self,
        change: &Change<'_>,
        stale: &mut Vec<Unit>,
    ) -> Option<()> {
        let (old, new) = (change.before.snapshot, change.after.snapshot);
        for (sign, id, conjunction) in self.conjunctions.changes_since(&before.conjunctions)? {
            self.conjunctions_by_addresses.count(sign, conjunction.addresses.clone(), id);
            let snapshot = if sign == Sign::Plus { new } else { old };
            stale.push(Unit::Conjunction(id));
            match &conjunction.addresses {
                Addresses::Group(group) => {
                    let members = snapshot.members(group).iter();
                    stale.extend(members.map(|port| Unit::Member(id, port.clone())));
                }
                Addresses::Set(set) => {
                    let addresses = snapshot.address_sets().get(set)?.addresses().iter();
                    stale.extend(addresses.map(|&prefix| Unit::Address(id, prefix)));
                }
            }
        }
        // A conjunction that came or went has been dealt with in full.
        let users = |addresses| before.conjunctions_by_addresses.values(addresses).copied();
        for set in old.address_sets().diff(new.address_sets()) {
            let (Some(old), Some(new)) = (set.old, set.new) else { continue };
            for id in users(Addresses::Set(set.key.clone())) {
                for change in old.addresses().diff(new.addresses()) {
                    let (SetChange::Added(&prefix) | SetChange::Removed(&prefix)) = change;
                    stale.push(Unit::Address(id, prefix));
                }
            }
        }
        for port in &change.ports {
            for group in port.old.iter().chain(&port.new).flat_map(|port| port.groups()) {
                let ids = users(Addresses::Group(group.clone()));
                stale.extend(ids.map(|id| Unit::Member(id, port.key.clone())));
            }
        }
        Some(())
    }

    /// The rules of group `name`, for the profiles that have it in `place`.
    fn group(
        &self,
        sink: &mut Sink<'_>,
        scope: Scope<'_>,
        place: Place,
        name: &Name,
    ) -> Option<()> {
        scope.local.profiles.places.contains(name.clone(), place).then_some(())?;
        let members = match place {
            Place::Profile(id) => Match::new().with(PROFILE, id.get()),
            Place::Slot(slot, id) => Match::new().with(SLOT[slot], id.get()),
        };
        for (index, rule) in scope.snapshot.groups().get(name)?.rules().iter().enumerate() {
            let mut whom = members.clone();
            if let Remote::Prefix(prefix) = rule.remote() {
                whom = whom.and(&remote(rule.direction(), *prefix));
            }
            let (priority, actions) = match Conjunction::of(rule) {
                None => (plain_priority(rule.priority(), rule.action()), decide(rule.action())),
                Some(conjunction) => {
                    let id = self.conjunctions.id(&conjunction)?;
                    (clause_priority(&conjunction), clause(id, SERVICE))
                }
            };
            for service in rule.families().iter().flat_map(|&family| services(rule, family)) {
                let origin = Origin::Rule { group: name.clone(), index };
                let stage = RULES.of(rule.direction());
                sink.flow(stage, priority, origin, service.and(&whom), actions.clone());
            }
        }
        Some(())
    }

    /// `prefix` as a remote of conjunction `id`, if it is in that conjunction's set.
    fn address(&self, sink: &mut Sink<'_>, scope: Scope<'_>, id: Id, prefix: Prefix) -> Option<()> {
        let conjunction = self.conjunctions.key(id)?;
        if let Addresses::Set(set) = &conjunction.addresses
            && scope.snapshot.address_sets().get(set)?.addresses().contains(&prefix)
        {
            remote_clause(sink, Origin::AddressSet(set.clone()), id, conjunction, prefix);
        }
        Some(())
    }

    /// The addresses of port `name` as remotes of conjunction `id`, if it is in that conjunction's group.
    fn member(&self, sink: &mut Sink<'_>, scope: Scope<'_>, id: Id, name: &Name) -> Option<()> {
        let (conjunction, port) = (self.conjunctions.key(id)?, scope.snapshot.ports().get(name)?);
        if let Addresses::Group(group) = &conjunction.addresses
            && port.groups().contains(group)
        {
            for address in port.member_addresses() {
                let origin = Origin::Member { group: group.clone(), port: name.clone() };
                remote_clause(sink, origin, id, conjunction, address.into());
            }
        }
        Some(())
    }
}

/// The actions after which the rule tables answer for `profile`. With none, they allow.
pub(super) fn choose(profile: Option<Profile>) -> [Action; 2] {
    let slots = profile.into_iter().flat_map(|profile| profile.slots);
    let slots = slots.fold(0, |all, id| all << 32 | u128::from(id.map_or(0, Id::get)));
    let id = profile.map_or(UNSECURED, |profile| profile.id.get());
    [Action::set(PROFILE, id), Action::set(ALL_SLOTS, slots)]
}

/// The packets of a port that has no port security, once it is chosen.
pub(super) fn unsecured() -> Match {
    Match::new().with(PROFILE, UNSECURED)
}

/// The actions that undo [`choose`].
pub(super) fn forget_profile() -> [Action; 2] {
    [Action::set(PROFILE, 0u32), Action::set(ALL_SLOTS, 0u128)]
}

/// The actions that record `verdict`.
pub(crate) fn decide(verdict: Verdict) -> [Action; 1] {
    [Action::set(ALLOWED, u32::from(verdict == Verdict::Allow))]
}

/// The verdict of a conjunction. It has no further condition: once the clauses have matched, the
/// switch looks for no other conjunction.
fn conjunction(sink: &mut Sink<'_>, id: Id, conjunction: &Conjunction) {
    let origin = match &conjunction.addresses {
        Addresses::Group(group) => Origin::RemoteGroup(group.clone()),
        Addresses::Set(set) => Origin::AddressSet(set.clone()),
    };
    let (stage, priority) = (RULES.of(conjunction.direction), clause_priority(conjunction));
    let satisfied = Match::new().with(Field::ConjId, id.get());
    sink.flow(stage, priority, origin, satisfied, decide(conjunction.verdict));
}

fn remote_clause(sink: &mut Sink<'_>, origin: Origin, id: Id, of: &Conjunction, prefix: Prefix) {
    let (stage, priority) = (RULES.of(of.direction), clause_priority(of));
    sink.flow(stage, priority, origin, remote(of.direction, prefix), clause(id, REMOTE));
}

fn clause(id: Id, clause: u8) -> [Action; 1] {
    [Action::conjunction(id.get(), clause, 2)]
}

/// Each priority of rules has four of flows. Deny lies above allow, and ordinary flows above clauses,
/// so two flows that tie always agree, and a clause never shares its key with an ordinary flow.
fn plain_priority(priority: u16, verdict: Verdict) -> u16 {
    10_000 + 4 * priority + 2 * u16::from(verdict == Verdict::Deny) + 1
}

fn clause_priority(conjunction: &Conjunction) -> u16 {
    plain_priority(conjunction.priority, conjunction.verdict) - 1
}

fn remote(direction: Direction, prefix: Prefix) -> Match {
    match direction {
        Direction::Ingress => Match::new().ip_src(prefix.address(), prefix.length()),
        Direction::Egress => Match::new().ip_dst(prefix.address(), prefix.length()),
    }
}
