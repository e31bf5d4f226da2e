//! Watches a run: one live line on a terminal, and the BFD sessions that come up.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::Scope;
use std::time::Instant;

use flowsnap::{BfdState, Flowsnap, Name, Snapshot};
use flowsnap_engine::DeviceId;

use super::report::{Work, per_second};
use super::spawn;
use super::traffic::Traffic;
use crate::failure::Result;
use crate::progress::{TICK, draw};
use crate::words::count;

/// Each port that had a BFD session, and whether that was ever seen up.
pub(super) type BfdSeen = BTreeMap<Name, bool>;

pub(super) struct Progress<'a> {
    switch: &'a Flowsnap,
    traffic: &'a Traffic<'a>,
    total: u64,
    /// With the last snapshot that was looked at.
    bfd: Mutex<(Arc<Snapshot>, BfdSeen)>,
}

impl<'a> Progress<'a> {
    pub(super) fn new(switch: &'a Flowsnap, traffic: &'a Traffic<'a>, total: u64) -> Self {
        Self { switch, traffic, total, bfd: Mutex::default() }
    }

    /// Watches until the result is dropped.
    pub(super) fn show<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
    ) -> Result<Sender<()>> {
        let (watching, stopped) = mpsc::channel();
        let before = Work::of(self.switch);
        spawn(scope, "churn-progress", move || {
            let mut last = (Instant::now(), self.traffic.translations());
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                self.note_bfd();
                let now = (Instant::now(), self.traffic.translations());
                let rate = (now.1 - last.1) as f64 / (now.0 - last.0).as_secs_f64();
                draw(&self.line(Work::of(self.switch).since(before), rate));
                last = now;
            }
            self.note_bfd();
            draw("");
        })?;
        Ok(watching)
    }

    fn line(&self, work: Work, translation_rate: f64) -> String {
        format!(
            "{:3}%  {}, {}, translating {}",
            work.transactions * 100 / self.total.max(1),
            count(work.transactions, "transaction"),
            count(work.snapshots, "snapshot"),
            per_second(translation_rate),
        )
    }

    pub(super) fn note_bfd(&self) {
        let (last, seen) = &mut *self.bfd();
        let snapshot = self.switch.snapshot();
        for change in last.links().diff(snapshot.links()) {
            if let (DeviceId::Port(port), Some(link)) = (change.key, change.new)
                && let Some(session) = &link.bfd
            {
                *seen.entry(port.clone()).or_default() |= session.state == BfdState::Up;
            }
        }
        *last = snapshot;
    }

    pub(super) fn into_bfd(self) -> BfdSeen {
        std::mem::take(&mut self.bfd().1)
    }

    fn bfd(&self) -> MutexGuard<'_, (Arc<Snapshot>, BfdSeen)> {
        self.bfd.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
