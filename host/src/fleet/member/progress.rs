//! How far a host has followed etcd.

use std::collections::VecDeque;
use std::sync::Arc;

use flowsnap_engine::Version;

use crate::fleet::{Problem, Revision};

/// While the switch is away, versions pile up. Dropping some only understates what it has.
const MOST_CHECKPOINTS: usize = 64;

/// How far a host has followed etcd.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Progress {
    /// Versions of the host's configuration, each with the newest revision that it stands for.
    checkpoints: VecDeque<(Version, Revision)>,
    /// When the configuration in etcd last changed, as far as this host has seen.
    pub(super) changed_revision: Revision,
    /// Of the host's share at the newest checkpoint, if the fleet's format lets it be quiet.
    pub(super) digest: Option<u64>,
    /// Whether changes in etcd arrive.
    pub is_connected: bool,
    /// Why they do not.
    pub outage: Option<String>,
    /// Why none is acted on.
    pub halted: Option<String>,
    /// The keys that are not acted on.
    pub problems: Arc<[Problem]>,
    /// Set while etcd is too full for the host's report.
    pub unreported: Option<Problem>,
}

impl Progress {
    /// The newest revision that has been acted on, or 0.
    pub fn revision(&self) -> Revision {
        self.checkpoints.back().map_or(0, |(_, revision)| *revision)
    }

    /// The newest revision that a switch has if it has `installed`, or 0.
    pub fn installed_revision(&self, installed: Option<Version>) -> Revision {
        let reached = self.checkpoints.iter().rfind(|(version, _)| Some(*version) <= installed);
        reached.map_or(0, |(_, revision)| *revision)
    }

    pub(super) fn note(
        &mut self,
        version: Version,
        revision: Revision,
        installed: Option<Version>,
    ) {
        // The revisions of an etcd that was restored or replaced say nothing of the earlier ones.
        if revision < self.revision() {
            self.checkpoints.clear();
        }
        self.checkpoints.pop_back_if(|(last, _)| *last == version);
        self.checkpoints.push_back((version, revision));
        while self.checkpoints.get(1).is_some_and(|(next, _)| Some(*next) <= installed) {
            self.checkpoints.pop_front();
        }
        if self.checkpoints.len() > MOST_CHECKPOINTS {
            self.checkpoints.remove(1);
        }
    }
}
