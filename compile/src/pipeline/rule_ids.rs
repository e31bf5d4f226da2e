//! The numbers by which the switch tells of single rules.
//!
//! Every group's rules have them, whether or not the group has a port here. So a rule's hits outlast
//! its ports.

use flowsnap_engine::{Name, Rule, Snapshot};

use crate::digest::Digest;
use crate::incremental::{Id, Identified, Ids, Sign};

/// A group, and the name of one of its rules. An edit of the rule keeps its id, and so its count.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Counted(pub(crate) Name, pub(crate) Name);

/// A group, and one of its rules that logs or audits.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Reporting(pub(crate) Name, pub(crate) Rule);

impl Identified for Counted {
    const BITS: u32 = 29;

    fn digest(&self) -> Digest {
        Digest::new().text(&self.0).text(&self.1)
    }
}

impl Identified for Reporting {
    const BITS: u32 = 23;

    fn digest(&self) -> Digest {
        Digest::new().text(&self.0).text(&self.1.to_string())
    }
}

impl Counted {
    fn of(group: &Name, rule: &Rule) -> Option<Self> {
        rule.name().map(|name| Self(group.clone(), name.clone()))
    }
}

impl Reporting {
    fn of(group: &Name, rule: &Rule) -> Option<Self> {
        (rule.log() || rule.audit()).then(|| Self(group.clone(), rule.clone()))
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct RuleIds {
    pub(crate) counted: Ids<Counted>,
    pub(crate) reporting: Ids<Reporting>,
}

impl RuleIds {
    /// `None` if a hash collision has moved an id.
    pub(super) fn after(&self, old: &Snapshot, new: &Snapshot) -> Option<Self> {
        let mut after = self.clone();
        for edit in old.groups().diff(new.groups()) {
            // Additions come first, so that what is used before and after keeps its id throughout.
            for (sign, group) in [(Sign::Plus, edit.new), (Sign::Minus, edit.old)] {
                for rule in group.into_iter().flat_map(|group| group.rules()) {
                    Counted::of(edit.key, rule).inspect(|it| after.counted.count(sign, it));
                    Reporting::of(edit.key, rule).inspect(|it| after.reporting.count(sign, it));
                }
            }
        }
        after.counted.changes_since(&self.counted)?;
        after.reporting.changes_since(&self.reporting)?;
        Some(after)
    }

    pub(crate) fn counted(&self, group: &Name, rule: &Rule) -> Option<Id> {
        self.counted.id(&Counted::of(group, rule)?)
    }

    pub(crate) fn reporting(&self, group: &Name, rule: &Rule) -> Option<Id> {
        self.reporting.id(&Reporting::of(group, rule)?)
    }
}
