//! What became of a capture's frames.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use flowsnap::Program;
use flowsnap::embedded::{Loss, Outcome};
use flowsnap::translate::{BridgeId, DropReason};
use flowsnap_compile::Stage;

const NEVER_WHOLE: &str = "a fragment whose datagram was incomplete or denied";

/// Every frame counts once: as delivered, or under one reason for a drop.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) packets: u64,
    /// Cut or malformed frames, whatever became of them.
    pub(super) malformed: u64,
    /// Frames of other links than Ethernet, which are not among the `packets`.
    pub(super) left_out: u64,
    /// Frames that left by each port.
    pub(super) outputs: BTreeMap<String, u64>,
    reasons: BTreeMap<String, u64>,
    /// The serials of fragments that wait for their datagram.
    held: HashSet<u64>,
}

impl Tally {
    /// Counts a frame that could not be given to the switch.
    pub(super) fn refuse(&mut self, why: &str, is_malformed: bool) {
        self.packets += 1;
        self.malformed += u64::from(is_malformed);
        *self.reasons.entry(why.to_owned()).or_default() += 1;
    }

    pub(super) fn record(&mut self, outcome: &Outcome, program: &Program) {
        self.packets += 1;
        self.malformed += u64::from(outcome.damage().is_some());
        match outcome.loss() {
            Some(Loss::Held) => _ = self.held.insert(outcome.serial()),
            Some(loss) => *self.reasons.entry(explain(loss, program)).or_default() += 1,
            None => {}
        }
        for delivery in outcome.deliveries() {
            if !delivery.is_copy {
                self.held.remove(&delivery.serial);
            }
            *self.outputs.entry(delivery.name.clone()).or_default() += 1;
        }
    }

    /// The reasons for drops, the commonest first.
    pub(super) fn reasons(&self) -> Vec<(&str, u64)> {
        let reasons = self.reasons.iter().map(|(why, frames)| (why.as_str(), *frames));
        let held = (!self.held.is_empty()).then_some((NEVER_WHOLE, self.held.len() as u64));
        let mut reasons: Vec<_> = reasons.chain(held).collect();
        reasons.sort_by_key(|&(_, frames)| Reverse(frames));
        reasons
    }

    pub(super) fn dropped(&self) -> u64 {
        self.reasons().iter().map(|(_, frames)| frames).sum()
    }

    pub(super) fn delivered(&self) -> u64 {
        self.packets - self.dropped()
    }
}

/// A cached flow remembers only the table that dropped it; `trace` can name the rule.
pub(super) fn explain(loss: Loss, program: &Program) -> String {
    let networks = program.snapshot().networks_bridge().map(|name| BridgeId::of(name));
    let stage = match loss {
        // A flood that nobody admits may end by skipping its sender.
        Loss::Dropped(DropReason::IngressPort(port)) if Some(port.bridge) == networks => {
            return "no port takes it but the one that it came in at".to_owned();
        }
        Loss::Controller if !program.snapshot().routers().is_empty() => {
            return "it waits for its next hop's MAC, or a controller has no answer to it"
                .to_owned();
        }
        Loss::Dropped(DropReason::Flow(bridge, table)) if Some(bridge) == networks => {
            Stage::of(table)
        }
        _ => None,
    };
    stage.and_then(Stage::loss).map_or_else(|| loss.describe(program.datapath()), String::from)
}
