//! Sends a list of edits to a bridge as one bundle, and again without what it rejects.

use flowsnap_flow::Flow;

use super::channel::Channel;
use super::edits::{Edit, Have};
use super::hold::{Hold, Step};
use crate::Error;
use crate::counters::Tally;
use crate::openflow::Bundle;

pub(super) struct Update<'a, 'e> {
    pub(super) edits: &'e [Edit<'a>],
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

/// A bundle, with the flow that each of its flow-mods adds.
#[derive(Default)]
struct Encoding<'a> {
    bundle: Bundle,
    added: Vec<Option<&'a Flow>>,
    growth: isize,
    unsendable: Vec<(Option<&'a Flow>, String)>,
}

impl<'a> Update<'a, '_> {
    pub(super) async fn send(self, channel: &mut Channel, tally: &Tally) -> Result<Outcome, Error> {
        loop {
            let Encoding { bundle, added, growth, unsendable: mut rejected } = self.encode();
            let flow_mods = bundle.len();
            tally.count(|counters| counters.encodes += u64::from(flow_mods > 0));
            if rejected.is_empty() && (flow_mods > 0 || self.confirm) {
                for (index, reason) in channel.update(bundle).await? {
                    rejected
                        .push((*added.get(index).ok_or_else(|| channel.out_of_turn())?, reason));
                }
            }
            if rejected.is_empty() {
                tally.count(|counters| {
                    counters.flow_mods += flow_mods as u64;
                    counters.bundles += u64::from(flow_mods > 0);
                });
                return Ok(Outcome::Committed { flow_mods, growth });
            }
            for (flow, reason) in rejected {
                match flow {
                    Some(flow) => self.hold.reject(flow, reason),
                    None if self.from_scratch => return Err(channel.error(reason)),
                    None => return Ok(Outcome::Undeletable),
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
            encoding.push(None, 0, Bundle::delete_all);
        }
        for edit in self.edits {
            match (self.hold.step(edit), &edit.have) {
                (Step::Put(flow), have) => {
                    let growth = matches!(have, Have::Nothing(_)).into();
                    encoding.push(Some(flow), growth, |bundle| bundle.add(flow));
                }
                (Step::Remove, Have::Flow(flow)) => {
                    encoding.push(None, -1, |bundle| bundle.delete(&flow.key));
                }
                (Step::Remove, Have::Dumped(entry)) => {
                    encoding.push(None, -1, |bundle| bundle.delete_dumped(entry));
                }
                (Step::Remove, Have::Nothing(_)) | (Step::Leave, _) => {}
            }
        }
        encoding
    }
}

impl<'a> Encoding<'a> {
    fn push(
        &mut self,
        added: Option<&'a Flow>,
        growth: isize,
        write: impl FnOnce(&mut Bundle) -> Result<(), String>,
    ) {
        match write(&mut self.bundle) {
            Ok(()) => self.added.push(added),
            Err(reason) => self.unsendable.push((added, reason)),
        }
        self.growth += growth;
    }
}
