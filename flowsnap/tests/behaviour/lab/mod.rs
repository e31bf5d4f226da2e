//! A switch under test, seen from its edges: frames go in at one end and come out at others.

mod embedded;
mod end;
mod real;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

pub(crate) use end::End;
use flowsnap::embedded::EmbeddedSwitch;
use flowsnap::{Config, Flowsnap, Transaction};
use flowsnap_engine::block_on;
use flowsnap_testkit::Switch;

pub(crate) struct Lab {
    flowsnap: Option<Flowsnap>,
    /// `None` for the embedded switch.
    switch: Option<Switch>,
    /// The lab's own, since flowsnap's sweeps its cache on a thread, whenever that gets to run.
    embedded: Option<EmbeddedSwitch>,
}

impl Lab {
    pub(crate) fn embedded() -> Self {
        Self { flowsnap: None, switch: None, embedded: None }
    }

    pub(crate) fn real() -> Self {
        Self { flowsnap: None, switch: Some(real::start()), embedded: None }
    }

    pub(crate) fn is_real(&self) -> bool {
        self.switch.is_some()
    }

    pub(crate) fn switch(&self) -> &Switch {
        self.switch.as_ref().expect("a real switch")
    }

    /// Starts again with an empty switch.
    pub(crate) fn reset(&mut self) {
        self.stop();
        *self = if self.is_real() { Self::real() } else { Self::embedded() };
    }

    /// Ends flowsnap. The next [`apply`](Self::apply) starts another.
    pub(crate) fn stop(&mut self) {
        self.flowsnap = None;
        self.embedded = None;
    }

    /// Replaces the configuration by a TOML or JSON document, and waits until it is installed.
    #[track_caller]
    pub(crate) fn apply(&mut self, document: &str) {
        let read = if document.starts_with('{') { Config::from_json } else { Config::from_toml };
        let config = read(document).unwrap();
        if let Some(flowsnap) = &self.flowsnap {
            block_on(flowsnap.commit(Transaction::replace(config))).unwrap();
        } else {
            let builder = Flowsnap::builder(config);
            let builder = match &self.switch {
                Some(switch) => builder.ovs(switch.dir()),
                None => builder.embedded(),
            };
            self.flowsnap = Some(block_on(builder.start()).unwrap());
        }
        let flowsnap = self.flowsnap();
        block_on(flowsnap.installed(flowsnap.snapshot().version())).unwrap();
        if !self.is_real() {
            let program = flowsnap.program();
            match &self.embedded {
                Some(switch) => assert!(switch.install(&program), "an older program"),
                None => self.embedded = Some(embedded::start(&program)),
            }
        }
    }

    /// Sweeps the embedded switch's cache, which nothing else does. A real switch sweeps its own.
    pub(crate) fn revalidate(&self) {
        if let Some(switch) = &self.embedded {
            switch.revalidate();
        }
    }

    /// Makes further tunnel endpoints reachable, beside 192.0.2.10 to 192.0.2.13.
    pub(crate) fn introduce(&self, vteps: impl Iterator<Item = Ipv4Addr>) {
        if let Some(switch) = &self.switch {
            real::introduce(switch, vteps);
        }
    }

    /// Where `frame` comes out, sorted. Checks that it does so unchanged, and once at each end.
    #[track_caller]
    pub(crate) fn send(&mut self, from: &str, frame: impl AsRef<[u8]>) -> Vec<End> {
        self.send_all(from, &[frame.as_ref().to_vec()])
    }

    /// The same for the fragments of a datagram, of which an end must get all or none.
    #[track_caller]
    pub(crate) fn send_all(&mut self, from: impl Into<End>, frames: &[Vec<u8>]) -> Vec<End> {
        let from = from.into();
        let sent = match &self.switch {
            Some(switch) => real::inject(switch, &from, frames),
            None => embedded::inject(self.embedded.as_ref().expect("a program"), &from, frames),
        };
        let mut by_end = BTreeMap::<End, Vec<Vec<u8>>>::new();
        for (end, frame) in sent {
            by_end.entry(end).or_default().push(frame);
        }
        let mut expected = frames.to_vec();
        expected.sort();
        for (end, frames) in &mut by_end {
            frames.sort();
            assert_eq!(frames.len(), expected.len(), "frames from {from:?} at {end:?}");
            assert!(*frames == expected, "a frame from {from:?} was changed on its way to {end:?}");
        }
        by_end.into_keys().collect()
    }

    fn flowsnap(&self) -> &Flowsnap {
        self.flowsnap.as_ref().expect("a configuration was applied")
    }
}
