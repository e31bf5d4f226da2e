//! A switch under test, seen from its edges: frames go in at one end and come out at others.

mod embedded;
mod end;
mod real;
mod watching;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::ops::Range;

pub(crate) use end::End;
use flowsnap::embedded::EmbeddedSwitch;
use flowsnap::watch::PacketLog;
use flowsnap::{Config, Flowsnap, Transaction};
use flowsnap_engine::block_on;
use flowsnap_switch::SwitchControl;
use flowsnap_testkit::Switch;
use real::Real;

/// Whether real switches use the kernel datapath, as `scripts/test-kernel` asks.
pub(crate) fn kernel_is_chosen() -> bool {
    match std::env::var("FLOWSNAP_DATAPATH").as_deref() {
        Ok("kernel") => true,
        Ok("userspace") | Err(_) => false,
        Ok(other) => panic!("FLOWSNAP_DATAPATH is `kernel` or `userspace`, not `{other}`"),
    }
}

pub(crate) struct Lab {
    flowsnap: Option<Flowsnap>,
    /// `None` for the embedded switch.
    real: Option<Real>,
    /// The lab's own, since flowsnap's sweeps its cache on a thread, whenever that gets to run.
    embedded: Option<EmbeddedSwitch>,
    log: Option<PacketLog>,
    /// Has [`send`](Self::send) overlook the ICMP errors of rules that reject, which may come late.
    pub(crate) overlooks_errors: bool,
}

impl Lab {
    pub(crate) fn embedded() -> Self {
        Self { flowsnap: None, real: None, embedded: None, log: None, overlooks_errors: false }
    }

    pub(crate) fn real() -> Self {
        let real = if kernel_is_chosen() { Real::on_kernel() } else { Real::on_dummy() };
        Self { real: Some(real), ..Self::embedded() }
    }

    pub(crate) fn is_real(&self) -> bool {
        self.real.is_some()
    }

    pub(crate) fn is_kernel(&self) -> bool {
        self.real.as_ref().is_some_and(Real::is_kernel)
    }

    pub(crate) fn switch(&self) -> &Switch {
        &self.real.as_ref().expect("a real switch").switch
    }

    /// Adds an interface to a real switch behind flowsnap's back.
    pub(crate) fn plug(&mut self, bridge: &str, interface: &str, number: u16) {
        self.real.as_mut().expect("a real switch").provide([interface]);
        self.switch().add_ports(bridge, [(interface, number)]);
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
        self.log = None;
    }

    /// Replaces the configuration by a TOML or JSON document, and waits until it is installed.
    #[track_caller]
    pub(crate) fn apply(&mut self, document: &str) {
        let read = if document.starts_with('{') { Config::from_json } else { Config::from_toml };
        let config = read(document).unwrap();
        if let Some(real) = &mut self.real {
            real.provide_for(&config);
        }
        if let Some(flowsnap) = &self.flowsnap {
            block_on(flowsnap.commit(Transaction::replace(config))).unwrap();
        } else {
            let builder = Flowsnap::builder(config);
            let builder = match &self.real {
                Some(real) => builder.ovs(real.switch.dir()),
                None => builder.embedded(),
            };
            self.flowsnap = Some(block_on(builder.start()).unwrap());
        }
        let flowsnap = self.flowsnap();
        block_on(flowsnap.installed(flowsnap.snapshot().version())).unwrap();
        if self.is_kernel() {
            // `installed` waits for no revalidation. Between changes, frames do meet cached flows.
            self.switch().appctl("revalidator/purge");
        } else if !self.is_real() {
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
        if let Some(real) = &self.real {
            real.introduce(vteps);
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
        let mut sent = self.exchange(&from, frames);
        sent.retain(|(_, frame)| {
            !(self.overlooks_errors && is_unreachable(frame)) || frames.contains(frame)
        });
        let mut by_end = BTreeMap::<End, Vec<Vec<u8>>>::new();
        for (end, frame) in sent {
            by_end.entry(end).or_default().push(frame);
        }
        let mut expected = frames.to_vec();
        expected.sort();
        for (end, frames) in &mut by_end {
            if self.is_kernel() {
                restore_identification(frames, &expected[0]);
            }
            frames.sort();
            assert_eq!(frames.len(), expected.len(), "frames from {from:?} at {end:?}");
            assert!(*frames == expected, "a frame from {from:?} was changed on its way to {end:?}");
        }
        by_end.into_keys().collect()
    }

    /// What the flows send for `frames`, and where.
    pub(crate) fn exchange(&mut self, from: &End, frames: &[Vec<u8>]) -> Vec<(End, Vec<u8>)> {
        match &self.real {
            Some(real) => real.inject(from, frames),
            None => embedded::inject(self.embedded.as_ref().expect("a program"), from, frames),
        }
    }

    pub(crate) fn program(&self) -> std::sync::Arc<flowsnap::Program> {
        self.flowsnap().program()
    }

    pub(crate) fn flowsnap(&self) -> &Flowsnap {
        self.flowsnap.as_ref().expect("a configuration was applied")
    }
}

/// Whether `frame` is the ICMP error "destination unreachable".
fn is_unreachable(frame: &[u8]) -> bool {
    match frame[12..14] {
        [8, 0] => (frame[23], frame[34]) == (1, 3),
        [0x86, 0xdd] => (frame[20], frame[54]) == (58, 1),
        _ => false,
    }
}

/// The kernel reassembles a datagram to track it, and gives the IPv6 fragments that it then makes
/// an identification of its own. They must still agree on it.
fn restore_identification(frames: &mut [Vec<u8>], original: &[u8]) {
    const IDENTIFICATION: Range<usize> = 58..62;
    let is_ipv6_fragment = |frame: &[u8]| frame[12..14] == [0x86, 0xdd] && frame[20] == 44;
    if is_ipv6_fragment(original) {
        let chosen = frames[0][IDENTIFICATION].to_vec();
        for frame in frames.iter_mut().filter(|frame| frame[IDENTIFICATION] == chosen) {
            frame[IDENTIFICATION].copy_from_slice(&original[IDENTIFICATION]);
        }
    }
}
