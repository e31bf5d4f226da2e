//! Sends a list of edits to a bridge as one bundle, and again without what it rejects.

use flowsnap_flow::{Definition, Flow, Need};

use super::channel::Channel;
use super::definitions::{Owned, Steps};
use super::edits::{Edit, Have};
use super::hold::{Hold, Step};
use crate::Error;
use crate::counters::Tally;
use crate::openflow::Bundle;

pub(super) struct Update<'a, 'e> {
    pub(super) edits: &'e [Edit<'a>],
    pub(super) steps: &'e Steps<'a>,
    pub(super) hold: &'e mut Hold<'a>,
    /// Starts by deleting every flow.
    pub(super) from_scratch: bool,
    /// Gives up at the first rejection, and does not work around it.
    pub(super) all_or_nothing: bool,
    /// Something sent earlier awaits confirmation, so even an empty update is worth a round trip.
    pub(super) confirm: bool,
}

pub(super) enum Outcome {
    /// With how many flow-mods, and by how many flows the table should have grown.
    Committed {
        flow_mods: usize,
        growth: isize,
    },
    Rejected,
    /// A stranger's flow could not be deleted by the match that the switch listed for it.
    Undeletable,
}

/// What a message of a bundle is about.
#[derive(Clone, Copy)]
enum Subject<'a> {
    Flow(&'a Flow),
    Group(&'a Owned),
    Deletion,
}

/// A bundle, with the subject of each of its messages.
#[derive(Default)]
struct Encoding<'a> {
    bundle: Bundle,
    added: Vec<Subject<'a>>,
    flow_mods: usize,
    growth: isize,
    unsendable: Vec<(Subject<'a>, String)>,
}

impl<'a> Update<'a, '_> {
    pub(super) async fn send(self, channel: &mut Channel, tally: &Tally) -> Result<Outcome, Error> {
        loop {
            let Encoding { bundle, added, flow_mods, growth, unsendable: mut rejected } =
                self.encode();
            let has_changes = bundle.len() > 0;
            tally.count(|counters| counters.encodes += u64::from(has_changes));
            if rejected.is_empty() && (has_changes || self.confirm) {
                for (index, reason) in channel.update(bundle).await? {
                    rejected
                        .push((*added.get(index).ok_or_else(|| channel.out_of_turn())?, reason));
                }
            }
            if rejected.is_empty() {
                tally.count(|counters| {
                    counters.flow_mods += flow_mods as u64;
                    counters.bundles += u64::from(has_changes);
                });
                return Ok(Outcome::Committed { flow_mods, growth });
            }
            for (subject, reason) in rejected {
                match subject {
                    Subject::Flow(flow) => self.hold.reject(flow, reason),
                    Subject::Group(owned) => self.hold.reject_definition(owned, reason),
                    Subject::Deletion if self.from_scratch => return Err(channel.error(reason)),
                    Subject::Deletion => return Ok(Outcome::Undeletable),
                }
            }
            if self.all_or_nothing {
                return Ok(Outcome::Rejected);
            }
        }
    }

    fn encode(&self) -> Encoding<'a> {
        let mut encoding = Encoding::default();
        if self.from_scratch {
            encoding.push(Subject::Deletion, 0, Bundle::delete_all);
        }
        for &owned in self.steps.put.iter().filter(|owned| !self.hold.holds(&owned.1)) {
            if let Definition::Group(group) = &owned.0 {
                encoding.add(Subject::Group(owned), |bundle| bundle.put_group(group));
            }
        }
        for edit in self.edits {
            match (self.hold.step(edit), &edit.have) {
                (Step::Put(flow), have) => {
                    let growth = matches!(have, Have::Nothing(_)).into();
                    encoding.push(Subject::Flow(flow), growth, |bundle| bundle.add(flow));
                }
                (Step::Remove, Have::Flow(flow)) => {
                    encoding.push(Subject::Deletion, -1, |bundle| bundle.delete(&flow.key));
                }
                (Step::Remove, Have::Dumped(entry)) => {
                    encoding.push(Subject::Deletion, -1, |bundle| bundle.delete_dumped(entry));
                }
                (Step::Remove, Have::Nothing(_)) | (Step::Leave, _) => {}
            }
        }
        // The last good flows of a held object may still use them.
        for &id in self.steps.delete.iter().filter(|_| self.hold.is_empty()) {
            if let Need::Group(id) = id {
                encoding.add(Subject::Deletion, |bundle| bundle.delete_group(id));
            }
        }
        encoding
    }
}

impl<'a> Encoding<'a> {
    /// Adds a flow-mod.
    fn push(
        &mut self,
        subject: Subject<'a>,
        growth: isize,
        write: impl FnOnce(&mut Bundle) -> Result<(), String>,
    ) {
        self.add(subject, write);
        self.flow_mods += 1;
        self.growth += growth;
    }

    fn add(&mut self, subject: Subject<'a>, write: impl FnOnce(&mut Bundle) -> Result<(), String>) {
        match write(&mut self.bundle) {
            Ok(()) => self.added.push(subject),
            Err(reason) => self.unsendable.push((subject, reason)),
        }
    }
}
