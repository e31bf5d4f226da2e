//! Security group rules. A rule table only records a verdict, so connections and floods share it.

use flowsnap_engine::{Direction, Name, Prefix, Remote, Rule, SetChange, Verdict};
use flowsnap_flow::{Action, Field, Match};

use super::controls::{hits, reports};
use super::outcome::{AUDIT, Effect, LOG, OUTCOME, RULE, having};
use crate::Origin;
use crate::digest::Digest;
use crate::incremental::{Id, Identified, Ids, Sign, Tally};
use crate::pipeline::matches::{DIRECTIONS, unicast};
use crate::pipeline::{
    Change, Directed, Feature, Place, Profile, SLOTS, Scope, Sink, Stage, services,
};

/// What do the rules say?
pub(crate) const RULES: Directed = Directed::named("egress rules", "ingress rules");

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
pub(super) const ABOVE_RULES: u16 = 50_000;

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
    rank: Rank,
}

/// All of a rule that decides whether it beats another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Rank {
    priority: u16,
    effect: Effect,
    is_audit: bool,
    is_logged: bool,
}

/// The kinds of flow that one rank has, from the lowest.
#[derive(Clone, Copy)]
enum Tier {
    Clause,
    Plain,
    Named,
}

impl Rank {
    fn of(rule: &Rule) -> Self {
        let (is_audit, is_logged) = (rule.audit(), rule.log() && !rule.audit());
        Self { priority: rule.priority(), effect: Effect::of(rule), is_audit, is_logged }
    }

    /// Each effect has its own flow priorities, and ordinary flows lie above clauses. So two flows that
    /// tie always agree, and a clause never shares its key with an ordinary flow. Of rules that agree,
    /// one that reports or is counted goes first.
    fn flow_priority(self, tier: Tier) -> u16 {
        let effect = Effect::COUNT * self.priority + self.effect as u16;
        10_000 + 3 * (2 * effect + u16::from(self.is_audit || self.is_logged)) + tier as u16
    }

    /// The actions of a flow that decides. `id` is the rule's, if it reports.
    fn actions(self, direction: Direction, id: Option<Id>) -> Vec<Action> {
        let outcome = self.effect.bits() | id.map_or(0, Id::get) << RULE.offset();
        match self {
            Self { is_audit: true, .. } => reports::audit(direction, outcome),
            Self { is_logged: true, .. } => vec![Action::set(OUTCOME, outcome | LOG)],
            _ => vec![Action::set(OUTCOME, outcome)],
        }
    }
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
        Some(Self { addresses, direction: rule.direction(), rank: Rank::of(rule) })
    }
}

impl Identified for Conjunction {
    fn digest(&self) -> Digest {
        let (kind, name) = match &self.addresses {
            Addresses::Group(group) => ("group", group),
            Addresses::Set(set) => ("set", set),
        };
        let Rank { priority, effect, is_audit, is_logged } = self.rank;
        let outcome =
            u64::from(effect.bits() >> 1) | u64::from(is_audit) << 8 | u64::from(is_logged) << 9;
        Digest::new()
            .text(kind)
            .text(name)
            .number((self.direction == Direction::Egress).into())
            .number(priority.into())
            .number(outcome)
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
    const REGISTERS: &[Field] = &[OUTCOME, PROFILE];

    fn fixed_flows(sink: &mut Sink<'_>) {
        for direction in DIRECTIONS {
            let stage = RULES.of(direction);
            let fact = "the port has just lost its port security";
            sink.fixed(stage, BELOW_RULES, fact, unsecured(), decide(Verdict::Allow));
            sink.last(stage, "no rule matches", [Action::set(OUTCOME, 0u32)]);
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
        for (group, &place) in places.changes(places_before) {
            stale.push(Unit::Group(place, group.clone()));
        }
        for group in old.snapshot.groups().diff(new.snapshot.groups()).map(|change| change.key) {
            stale.extend(places.values(group.clone()).map(|&it| Unit::Group(it, group.clone())));
        }
        for &(sign, _, group) in &change.groups {
            let conjunctions = group.rules().iter().filter_map(Conjunction::of);
            conjunctions.for_each(|it| self.conjunctions.count(sign, &it));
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
            if rule.audit() {
                // A flood has no connection, and cannot afford a second lookup.
                whom = whom.and(&having(0, AUDIT)).and(&unicast());
            }
            let (rank, ids) = (Rank::of(rule), &scope.local.rule_ids);
            let mut decision = rank.actions(rule.direction(), ids.reporting(name, rule));
            decision.extend(ids.counted(name, rule).map(hits::count));
            let mut add = |tier, whom: &Match, actions: &[Action]| {
                for service in rule.families().iter().flat_map(|&family| services(rule, family)) {
                    let origin = Origin::Rule { group: name.clone(), index };
                    let (stage, priority) = (RULES.of(rule.direction()), rank.flow_priority(tier));
                    sink.flow(stage, priority, origin, service.and(whom), actions);
                }
            };
            let Some(conjunction) = Conjunction::of(rule) else {
                add(
                    if rule.name().is_some() { Tier::Named } else { Tier::Plain },
                    &whom,
                    &decision,
                );
                continue;
            };
            let id = self.conjunctions.id(&conjunction)?;
            add(Tier::Clause, &whom, &clause(id, SERVICE));
            // The lookup that follows a conjunction tells its rules apart. So they still share it,
            // and its addresses are not multiplied by them.
            if is_told_apart(rule) {
                add(Tier::Plain, &whom.with(Field::ConjId, id.get()), &decision);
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
    [Action::set(OUTCOME, Effect::from(verdict).bits())]
}

/// The verdict of a conjunction. It has no further condition: once the clauses have matched, the
/// switch looks for no other conjunction.
fn conjunction(sink: &mut Sink<'_>, id: Id, conjunction: &Conjunction) {
    let origin = match &conjunction.addresses {
        Addresses::Group(group) => Origin::RemoteGroup(group.clone()),
        Addresses::Set(set) => Origin::AddressSet(set.clone()),
    };
    let Conjunction { direction, rank, .. } = *conjunction;
    let (stage, priority) = (RULES.of(direction), rank.flow_priority(Tier::Clause));
    let satisfied = Match::new().with(Field::ConjId, id.get());
    sink.flow(stage, priority, origin, satisfied, rank.actions(direction, None));
}

fn remote_clause(sink: &mut Sink<'_>, origin: Origin, id: Id, of: &Conjunction, prefix: Prefix) {
    let (stage, priority) = (RULES.of(of.direction), of.rank.flow_priority(Tier::Clause));
    sink.flow(stage, priority, origin, remote(of.direction, prefix), clause(id, REMOTE));
}

fn clause(id: Id, clause: u8) -> [Action; 1] {
    [Action::conjunction(id.get(), clause, 2)]
}

/// Whether the switch must know that it was this rule, and not one like it.
pub(crate) fn is_told_apart(rule: &Rule) -> bool {
    rule.name().is_some() || rule.log() || rule.audit()
}

fn remote(direction: Direction, prefix: Prefix) -> Match {
    match direction {
        Direction::Ingress => Match::new().ip_src(prefix.address(), prefix.length()),
        Direction::Egress => Match::new().ip_dst(prefix.address(), prefix.length()),
    }
}
