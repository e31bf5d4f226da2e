//! What the security groups said of a packet.

use std::fmt;

use flowsnap_compile::Origin;

use crate::{Direction, Name, Rule, Snapshot, Verdict};

/// So many names of ports are spelt out in a sentence.
const PORTS_SHOWN: usize = 5;

/// The answer of one port's rules, or in a flood of several ports' alike.
///
/// It prints as a sentence: `ingress to db: allowed by rule 1 of group sql (allow ingress tcp 5432)`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decision {
    pub(super) direction: Direction,
    pub(super) ports: Vec<String>,
    pub(super) verdict: Verdict,
    pub(super) origin: Origin,
    /// The verdict and its grounds, in words.
    pub(super) grounds: String,
}

impl Decision {
    /// Whether the packet was leaving the ports' guests or entering them.
    pub fn direction(&self) -> Direction {
        self.direction
    }

    /// The ports whose rules were asked. There is at least one.
    pub fn ports(&self) -> &[String] {
        &self.ports
    }

    /// The answer. A rule that rejects has denied.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// The deciding rule's group, and its index there from 0. There is none if no rule matched, or
    /// if the packet is of a kind that needs none.
    pub fn rule(&self) -> Option<(&Name, usize)> {
        match &self.origin {
            Origin::Rule { group, index, .. } => Some((group, *index)),
            _ => None,
        }
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, others) = self.ports.split_at(self.ports.len().min(PORTS_SHOWN));
        match self.direction {
            Direction::Egress => write!(f, "egress from {}", shown.join(", "))?,
            Direction::Ingress => write!(f, "ingress to {}", shown.join(", "))?,
        }
        if !others.is_empty() {
            write!(f, " and {} more", others.len())?;
        }
        write!(f, ": {}", self.grounds)
    }
}

/// Says why the rules of `port` gave `verdict`.
pub(super) fn grounds(
    snapshot: &Snapshot,
    port: &str,
    verdict: Verdict,
    origin: &Origin,
) -> String {
    let outcome = match verdict {
        Verdict::Allow => "allowed",
        _ => "denied",
    };
    if let Some(rule) = rule_of(snapshot, origin) {
        let outcome = if rule.action() == Verdict::Reject { "rejected" } else { outcome };
        return format!("{outcome} by {origin} ({rule})");
    }
    let groups = snapshot.ports().get(port).map_or(&[][..], |port| port.groups());
    let groups: Vec<_> = groups.iter().map(Name::as_str).collect();
    match (verdict, groups.as_slice()) {
        (Verdict::Allow, _) => format!("{outcome}, as {origin}"),
        (_, []) => format!("{outcome}, as {origin} (it has no groups)"),
        _ => format!("{outcome}, as {origin} (groups: {})", groups.join(", ")),
    }
}

fn rule_of<'a>(snapshot: &'a Snapshot, origin: &Origin) -> Option<&'a Rule> {
    let Origin::Rule { group, index, .. } = origin else { return None };
    snapshot.groups().get(group)?.rules().get(*index)
}
