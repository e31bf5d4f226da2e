//! What a switch has counted, and the way from its numbers to ports and rules.

use std::collections::{BTreeMap, HashMap};

use flowsnap_engine::{DeviceId, Direction, Map, Name, Rule, Verdict};
use flowsnap_flow::{GroupId, Key, OfPort, TableId};

use crate::Directory;
use crate::features::controls::counters::{Cause, DROPPED};
use crate::features::controls::limits::Limited;
use crate::features::controls::{hits, reports};
use crate::features::outcome::{ALLOW, AUDIT, INGRESS, LOG, OUTCOME, RULE};
use crate::features::port_security::PORT;
use crate::incremental::Id;
use crate::pipeline::{Counted, Reporting};

/// What the switch has counted of its guests and of the named rules, at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Usage {
    ports: BTreeMap<Name, PortCounters>,
    hits: BTreeMap<Name, Vec<RuleHits>>,
}

impl Usage {
    /// The counters of a port on a network, if it is on this host and has its device.
    pub fn port(&self, name: &str) -> Option<&PortCounters> {
        self.ports.get(name)
    }

    /// All such ports, by name.
    pub fn ports(&self) -> impl Iterator<Item = (&Name, &PortCounters)> {
        self.ports.iter()
    }

    /// The hits of a group's named rules, in the group's order.
    pub fn hits(&self, group: &str) -> &[RuleHits] {
        self.hits.get(group).map_or(&[], Vec::as_slice)
    }

    /// All groups that have a named rule, by name.
    pub fn groups(&self) -> impl Iterator<Item = (&Name, &[RuleHits])> {
        self.hits.iter().map(|(group, hits)| (group, hits.as_slice()))
    }
}

/// A port's traffic, as its guest sees it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortCounters {
    /// The frames that the guest has sent, whatever became of them.
    pub sent_packets: u64,
    /// Their bytes.
    pub sent_bytes: u64,
    /// The frames that it was given.
    pub received_packets: u64,
    /// Their bytes.
    pub received_bytes: u64,
    /// The packets that were dropped at this port.
    pub dropped: Drops,
}

/// The packets that were dropped at one port, by cause.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Drops {
    /// By port security.
    pub spoofed: u64,
    /// By its egress rules.
    pub egress_rules: u64,
    /// By its ingress rules.
    pub ingress_rules: u64,
    /// By its limits.
    pub limits: u64,
}

/// The packets that one rule has decided on this host.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RuleHits {
    /// The rule's name.
    pub name: Name,
    /// How many packets.
    pub packets: u64,
    /// Their bytes.
    pub bytes: u64,
}

/// What the networks' bridge has counted, by its own numbers.
#[derive(Debug, Default)]
pub struct Counts {
    /// By port.
    pub ports: HashMap<OfPort, PortCounters>,
    /// Packets and bytes, by group.
    pub groups: HashMap<GroupId, [u64; 2]>,
}

impl Counts {
    /// Adds drops of a port.
    pub fn add_drops(&mut self, port: OfPort, cause: Cause, packets: u64) {
        let drops = &mut self.ports.entry(port).or_default().dropped;
        let count = match cause {
            Cause::Spoofed => &mut drops.spoofed,
            Cause::EgressRules => &mut drops.egress_rules,
            Cause::IngressRules => &mut drops.ingress_rules,
            Cause::Limits => &mut drops.limits,
        };
        *count = count.saturating_add(packets);
    }
}

/// What the flow with this cookie counts, if anything.
pub fn counter_tag(cookie: u64) -> Option<u32> {
    flowsnap_xlate::aside_tag(cookie).filter(|tag| *tag != 0)
}

/// What the rules have said of a packet that comes up to be reported or rejected.
#[derive(Debug, Clone, Copy)]
pub struct Judgement<'a> {
    /// Whose rules.
    pub port: OfPort,
    /// Which of them.
    pub direction: Direction,
    /// The rule's; for an audit rule, the one that it would have given.
    pub verdict: Verdict,
    /// The rule with its group, unless none matched.
    pub rule: Option<(&'a Name, &'a Rule)>,
    /// Whether an audit rule reports a connection that is open already, and may have reported it before.
    pub may_repeat: bool,
}

impl<'a> Directory<'a> {
    /// The table whose flows count the ports' drops.
    pub const DROPS: TableId = DROPPED.table();
    /// The table whose flows count the ports' reports. Each has its port's number for its tag.
    pub const REPORTS: TableId = reports::BY_PORT.table();

    /// The local guests that have a limit, by their numbers.
    pub fn limited(self) -> &'a Map<OfPort, Limited> {
        &self.compiled.features.limits.ports
    }

    /// The local guests that may have something to report, by their numbers.
    pub fn reporters(self) -> &'a Map<OfPort, Name> {
        self.compiled.features.reports.ports()
    }

    /// The port whose rules sent `packet` up, and which rules they are.
    pub fn judge_of(packet: &Key) -> (OfPort, Direction) {
        let is_ingress = packet.get(OUTCOME) as u32 & INGRESS != 0;
        let direction = if is_ingress { Direction::Ingress } else { Direction::Egress };
        (OfPort::new(packet.get(PORT) as u16), direction)
    }

    /// What is to be reported of `packet`. `None` if its rule has gone since.
    pub fn judgement(self, packet: &Key) -> Option<Judgement<'a>> {
        let (outcome, (port, direction)) = (packet.get(OUTCOME) as u32, Self::judge_of(packet));
        let rule = match Id::new(outcome >> RULE.offset()) {
            Some(id) => Some(self.compiled.local.rule_ids.reporting.key(id)?),
            None => None,
        };
        let rule = rule.map(|Reporting(group, rule)| (group, rule));
        let verdict = rule.map_or(Verdict::Deny, |(_, rule)| rule.action());
        let may_repeat = outcome & (AUDIT | LOG | ALLOW) == AUDIT | LOG | ALLOW;
        Some(Judgement { port, direction, verdict, rule, may_repeat })
    }

    /// `counts` in the configuration's terms. It looks at every port and named rule.
    pub fn usage(self, counts: &Counts) -> Usage {
        let (snapshot, ids) = (self.snapshot, &self.compiled.local.rule_ids);
        let ports = snapshot.links().iter().filter_map(|(id, link)| {
            let DeviceId::Port(name) = id else { return None };
            let number = link.number().filter(|_| link.zone.is_some())?;
            snapshot.ports().get(name)?.network()?;
            Some((name.clone(), counts.ports.get(&number).copied().unwrap_or_default()))
        });
        let mut hits = BTreeMap::new();
        for (_, Counted(group, _)) in ids.counted.iter() {
            hits.entry(group.clone()).or_insert_with(|| {
                let rules = snapshot.groups().get(group).into_iter().flat_map(|it| it.rules());
                Vec::from_iter(rules.filter_map(|rule| {
                    let counter = hits::counter(ids.counted(group, rule)?);
                    let [packets, bytes] = counts.groups.get(&counter).copied().unwrap_or_default();
                    Some(RuleHits { name: rule.name()?.clone(), packets, bytes })
                }))
            });
        }
        Usage { ports: ports.collect(), hits }
    }
}
