//! What a look at the rules leaves in its register, and which of two rules at one priority wins.

use flowsnap_engine::{Direction, Rule, Verdict};
use flowsnap_flow::{Action, Field, Flow, Match, Subfield};

/// The bits below and [`RULE`]. It is 0 if no rule matched.
pub(crate) const OUTCOME: Field = Field::Reg0;

pub(crate) const ALLOW: u32 = 1 << 0;
/// A rule denies the packet, or rejects it.
pub(crate) const DENY: u32 = 1 << 1;
pub(crate) const REJECT: u32 = 1 << 2;
pub(crate) const STATELESS: u32 = 1 << 3;
pub(crate) const HELPER: u32 = 1 << 4;
pub(crate) const LOG: u32 = 1 << 5;
/// Set while an audit rule is dealt with. It hides all such rules from a further look.
pub(crate) const AUDIT: u32 = 1 << 6;
/// Set only in a packet that comes up, if the ingress rules were asked.
pub(crate) const INGRESS: u32 = 1 << 7;
/// The id of the rule, if it is one that reports.
pub(crate) const RULE: Subfield = Subfield::new(OUTCOME, 8, 24);
pub(crate) const ANY_RULE: u32 = u32::MAX << 8;

/// The packets whose outcome has the bits `set`, and lacks those in `clear`.
pub(crate) fn having(set: u32, clear: u32) -> Match {
    Match::new().masked(OUTCOME, set, set | clear)
}

pub(crate) fn clear(bits: u32) -> Action {
    Action::set_masked(OUTCOME, 0u32, bits)
}

/// Runs `actions`, which send the packet up, so that flowsnap knows whose rules have spoken.
pub(crate) fn telling(direction: Direction, actions: &[Action]) -> Vec<Action> {
    match direction {
        Direction::Egress => actions.into(),
        Direction::Ingress => {
            [&[Action::set_masked(OUTCOME, INGRESS, INGRESS)], actions, &[clear(INGRESS)]].concat()
        }
    }
}

/// The outcome that a flow of the rule tables sets first.
pub(crate) fn set_by(flow: &Flow) -> Option<u32> {
    match flow.actions.first()? {
        Action::SetField(set) if set.field() == OUTCOME => Some(set.value() as u32),
        _ => None,
    }
}

/// What a rule does. At equal priority the later kind wins: a refusal, or else the more special.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Effect {
    Allow,
    Helper,
    Stateless,
    Deny,
    Reject,
}

impl Effect {
    pub(crate) const COUNT: u16 = Self::Reject as u16 + 1;

    pub(crate) fn of(rule: &Rule) -> Self {
        match rule.action() {
            Verdict::Allow if rule.stateless() => Self::Stateless,
            Verdict::Allow if rule.helper().is_some() => Self::Helper,
            verdict => verdict.into(),
        }
    }

    /// Whether `rule` binds, and has this effect.
    pub(crate) fn is_of(self, rule: &Rule) -> bool {
        !rule.audit() && Self::of(rule) == self
    }

    pub(crate) fn bits(self) -> u32 {
        match self {
            Self::Allow => ALLOW,
            Self::Helper => ALLOW | HELPER,
            Self::Stateless => ALLOW | STATELESS,
            Self::Deny => DENY,
            Self::Reject => DENY | REJECT,
        }
    }
}

impl From<Verdict> for Effect {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Allow => Self::Allow,
            Verdict::Reject => Self::Reject,
            _ => Self::Deny,
        }
    }
}
