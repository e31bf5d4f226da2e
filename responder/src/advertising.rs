//! When each guest gets a router advertisement that it has not asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use flowsnap_compile::{Compile, Program};
use flowsnap_flow::{Action, OfPort};

use crate::Outgoing;
use crate::lease::Lease;

/// The pause before each advertisement after a change, in seconds. The last one repeats.
const PAUSES: [u64; 4] = [1, 16, 16, 200];

/// A thousand guests that came together must not keep the switch from its other work.
const MOST_AT_ONCE: usize = 32;
const BETWEEN_BATCHES: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub(crate) struct Advertising {
    queue: BTreeSet<(Duration, OfPort)>,
    /// When each guest's next is due, and how many it has had since its last change.
    guests: BTreeMap<OfPort, (Duration, usize)>,
    not_before: Duration,
}

impl Advertising {
    /// Starts afresh with each guest whose advertisement may differ.
    pub(crate) fn follow(&mut self, old: &Program, new: &Program, now: Duration) {
        let (directory, snapshot) = (new.directory(), new.snapshot());
        if directory.lessees().is_empty() {
            return *self = Self::default();
        }
        let edited = old.snapshot().networks().diff(snapshot.networks()).map(|it| it.key);
        let rerouted = old.directory().routers().diff(directory.routers()).map(|it| it.key);
        let ports = edited.chain(rerouted).flat_map(|network| snapshot.ports_on(network).iter());
        let ports = ports.chain(old.snapshot().ports().diff(snapshot.ports()).map(|it| it.key));
        let numbers = ports.filter_map(|port| snapshot.link(port)?.number());
        let seated = old.directory().lessees().diff(directory.lessees()).map(|it| *it.key);
        for number in numbers.chain(seated).filter(|it| directory.lessees().contains_key(it)) {
            self.schedule(number, 0, now);
        }
    }

    fn schedule(&mut self, number: OfPort, sent: usize, now: Duration) {
        let due = now + Duration::from_secs(PAUSES[sent]);
        if let Some((earlier, _)) = self.guests.insert(number, (due, sent)) {
            self.queue.remove(&(earlier, number));
        }
        self.queue.insert((due, number));
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.queue.first().map(|(due, _)| self.not_before.max(*due))
    }

    pub(crate) fn tick(&mut self, program: &Program, now: Duration, out: &mut Vec<Outgoing>) {
        let full = out.len() + MOST_AT_ONCE;
        while self.deadline().is_some_and(|due| due <= now)
            && let Some((_, number)) = self.queue.pop_first()
            && let Some((_, sent)) = self.guests.remove(&number)
        {
            if let Some(frame) = Lease::of(program, number).and_then(|lease| lease.advertise()) {
                out.push(Outgoing { frame, actions: vec![Action::output(number)] });
                self.schedule(number, (sent + 1).min(PAUSES.len() - 1), now);
            }
            if out.len() == full {
                self.not_before = now + BETWEEN_BATCHES;
            }
        }
    }
}
