//! `log`, `log_denied` and `audit`: a copy of the packet goes up, with the rules' outcome.
//!
//! The copy passes its port's meter, so that a noisy port costs no other its reports. A second copy
//! passes a small meter of its rule's, so that a noisy rule costs no other its own. That takes a meter
//! for each port and each rule, and none for each pair. The responder drops the twin.

use flowsnap_engine::{Direction, Kind, Map, Name, Port, Rule};
use flowsnap_flow::protocol::ct_state::{ESTABLISHED, INVALID, REPLY};
use flowsnap_flow::{Action, Band, Ct, Field, Match, OfPort, Subfield};

use super::{Purpose, Subjects, at_port, packet_meter};
use crate::features::firewall::{STATELESS_VERDICT, VERDICT, admitted, in_zone, judged, state};
use crate::features::gateway::balancing::DISGUISE;
use crate::features::outcome::{
    ALLOW, ANY_RULE, AUDIT, DENY, LOG, OUTCOME, RULE, clear, having, telling,
};
use crate::features::rules::RULES;
use crate::incremental::{Id, Tally};
use crate::pipeline::matches::{DIRECTIONS, FAMILIES, ip, unfragmented};
use crate::pipeline::{Change, DROP, Directed, Feature, Reporting, Scope, Sink, Stage, USUAL};
use crate::{Origin, Question};

/// Is it the first of its connection, or refused one?
pub(super) const LOG_STAGE: Directed = Directed::named("egress log", "ingress log");
/// Would the audit rule have changed its verdict?
const AUDIT_STAGE: Directed = Directed::named("egress audit", "ingress audit");
/// The copy on its port's account. The flow counts all, whether or not the meter passes them.
pub(crate) const BY_PORT: Stage = Stage::named("report");
/// The copy on its rule's account.
const BY_RULE: Stage = Stage::named("rule's report");

/// In packets. A burst stays below the hundred that the switch queues for a controller.
const FOR_A_PORT: Band = Band::new(50, Some(50));
const FOR_A_RULE: Band = Band::new(1, Some(3));
/// A rule's meter has its id above this.
const RULE_METERS: u32 = 1 << 24;

/// In a connection's mark: the low bits of the id of the audit rule that last reported it.
const AUDITED: Subfield = Subfield::new(Field::CtMark, 16, 16);
const RULE_LOW_BITS: Subfield = Subfield::new(OUTCOME, 8, 16);

#[derive(Debug, Clone, Default)]
pub(crate) struct Reports {
    subjects: Subjects,
    rules: Tally<Id, ()>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    Shared,
    Port(OfPort),
    Rule(Id),
}

impl Feature for Reports {
    type Unit = Unit;

    #[rustfmt::skip]
    const STAGES: &[Stage] = &[
        LOG_STAGE.egress, AUDIT_STAGE.egress, LOG_STAGE.ingress, AUDIT_STAGE.ingress, BY_PORT, BY_RULE,
    ];

    fn advance(&mut self, before: &Self, change: &Change<'_>, stale: &mut Vec<Unit>) -> Option<()> {
        self.subjects.follow(change, |rule: &Rule| rule.log() || rule.audit(), Port::log_denied);
        let ports = self.subjects.changes_since(&before.subjects);
        stale.extend(ports.into_iter().map(|port| port.map_or(Unit::Shared, Unit::Port)));
        for &(sign, name, group) in &change.groups {
            let ids = &sign.choose(change.before, change.after).local.rule_ids;
            let rules = group.rules().iter().filter_map(|rule| ids.reporting(name, rule));
            rules.for_each(|id| self.rules.count(sign, id, ()));
        }
        stale.extend(self.rules.changed_keys(&before.rules).copied().map(Unit::Rule));
        Some(())
    }

    fn unit_flows(&self, unit: &Unit, scope: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        match *unit {
            Unit::Shared => (!self.ports().is_empty()).then(|| shared(sink)),
            Unit::Port(number) => {
                let origin = Origin::Port(self.ports().get(&number)?.clone());
                let meter = Purpose::Reports.meter(number);
                sink.define(origin.clone(), packet_meter(meter, FOR_A_PORT));
                let copy = [Question::Report.copy(meter)];
                // Its tag is no drop's, since it has no cause.
                sink.aside((BY_PORT, USUAL), (origin, number.get().into()), at_port(number), copy);
                Some(())
            }
            Unit::Rule(id) => {
                let reporting = scope.local.rule_ids.reporting.key(id)?;
                self.rules.has(id).then(|| rule(sink, id, reporting))
            }
        }
    }
}

impl Reports {
    /// The ports that may have something to report.
    pub(crate) fn ports(&self) -> &Map<OfPort, Name> {
        &self.subjects.ports
    }
}

/// The actions of an audit rule that would have had this `outcome`. They ask the binding rules, and
/// leave their outcome. In between, the register has the audit rule's but for the bit [`ALLOW`].
pub(crate) fn audit(direction: Direction, outcome: u32) -> Vec<Action> {
    vec![
        Action::set(OUTCOME, AUDIT),
        RULES.of(direction).run(),
        Action::Push(OUTCOME.into()),
        Action::set_masked(OUTCOME, outcome | AUDIT, !ALLOW),
        AUDIT_STAGE.of(direction).run(),
        Action::Pop(OUTCOME.into()),
    ]
}

const REPORTED: &str = "its connection has been reported";

fn rule(sink: &mut Sink<'_>, id: Id, Reporting(group, rule): &Reporting) {
    let (origin, meter) = (Origin::Object(Kind::Group, group.clone()), RULE_METERS + id.get());
    let its_own = Match::new().subfield(RULE, id.get());
    sink.define(origin.clone(), packet_meter(meter, FOR_A_RULE));
    sink.aside((BY_RULE, USUAL), (origin, 0), its_own.clone(), [Question::RuleReport.copy(meter)]);
    if rule.audit() {
        let direction = rule.direction();
        let known = judged(admitted(direction), 0).subfield(AUDITED, id.get() as u16);
        let packets = its_own.and(&having(ALLOW, 0)).and(&known);
        sink.fixed_aside(AUDIT_STAGE.of(direction), 30, REPORTED, packets, DROP);
    }
}

fn shared(sink: &mut Sink<'_>) {
    for direction in DIRECTIONS {
        let report = telling(direction, &[BY_PORT.run(), BY_RULE.run()]);
        logs(sink, direction, &report);
        audits(sink, direction, &report);
    }
    sink.fixed_aside(BY_PORT, 0, "the port reports nothing", Match::new(), DROP);
    sink.fixed_aside(BY_RULE, 0, "no rule has matched", Match::new(), DROP);
}

fn logs(sink: &mut Sink<'_>, direction: Direction, report: &[Action]) {
    let stage = LOG_STAGE.of(direction);
    let hairpin = (direction == Direction::Ingress).then_some(DISGUISE);
    for verdict in
        [VERDICT.of(direction), STATELESS_VERDICT.of(direction)].into_iter().chain(hairpin)
    {
        let actions = [stage.run(), clear(LOG | ANY_RULE), verdict.run()];
        sink.fixed(verdict, 60, "its rule is logged", having(LOG, 0), actions);
    }
    let known = having(LOG | ALLOW, 0).and(&judged(admitted(direction), 0));
    sink.fixed_aside(stage, 30, "its connection is open already", known, DROP);
    sink.fixed_aside(stage, 20, "it opens a connection, or is refused one", having(LOG, 0), report);
    sink.fixed_aside(stage, 10, "no rule matches", Match::new().with(OUTCOME, 0u32), report);
    sink.fixed_aside(stage, 0, "a rule has denied it", Match::new(), DROP);
}

fn audits(sink: &mut Sink<'_>, direction: Direction, report: &[Action]) {
    let mut add = |priority, fact, packets, actions: &[Action]| {
        sink.fixed_aside(AUDIT_STAGE.of(direction), priority, fact, packets, actions);
    };
    for packets in [state(INVALID, 0), state(REPLY, 0)] {
        add(40, "it can open no connection", packets, &DROP);
    }
    let would_deny = having(ALLOW | DENY, 0);
    let known = would_deny.clone().and(&judged(admitted(direction), 0));
    // The connection may be older than the rule. Its mark cannot be set with its first packet, since it
    // could then get no translation. So it comes up once more, and the bit `LOG` says so.
    let remember =
        Ct { commit: true, exec: vec![Action::copy(RULE_LOW_BITS, AUDITED)], ..in_zone() };
    let (again, remember) =
        (Action::set_masked(OUTCOME, LOG, LOG), Action::Clone([remember.into()].into()));
    for family in FAMILIES {
        let open = unfragmented(ip(family)).and(&known).and(&state(ESTABLISHED, 0));
        let actions = [std::slice::from_ref(&again), report, std::slice::from_ref(&remember)];
        add(25, "the rule would have ended its connection", open, &actions.concat());
    }
    add(20, REPORTED, known, &DROP);
    add(10, "the rule would have denied it", would_deny, report);
    add(10, "the rule would have allowed it", having(0, ALLOW | DENY), report);
    add(0, "the rule would have changed nothing", Match::new(), &DROP);
}
