//! Threads that translate packets as fast as they can, and time each translation.
//!
//! The packets are TCP openings between neighbours among some of the ports. Ports of the starting
//! configuration are preferred, so that the work is the same at rest and under churn. Each pass of
//! a packet, before and after connection tracking, is one translation; no cache is involved.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use flowsnap::flow::{Field, Key};
use flowsnap::translate::{BridgeId, Continuation, Start};
use flowsnap::{Flowsnap, MacAddr, Name, Port, Snapshot, Translator};

use super::tails::Tails;
use super::{join, spawn};
use crate::failure::Result;

const MOST_PORTS: usize = 256;
const MOST_PASSES: usize = 4;
const REST: Duration = Duration::from_millis(200);
/// How long one choice of packets is used, while ports come and go.
const ROUND: Duration = Duration::from_millis(50);
const NAP_WITHOUT_PORTS: Duration = Duration::from_micros(200);

const IPV4: u16 = 0x0800;
const TCP: u8 = 6;
const SYN: u16 = 0x02;
const TRACKED_AND_NEW: u8 = 0x21;

/// What the threads did in one stretch of time.
#[derive(Debug, Default)]
pub(super) struct Translating {
    pub(super) tails: Tails,
    /// Translations a second, of all threads, while they had packets.
    pub(super) rate: f64,
}

impl Translating {
    pub(super) fn is_empty(&self) -> bool {
        self.tails.len() == 0
    }
}

struct Pass {
    bridge: BridgeId,
    resumes: Option<Continuation>,
    key: Key,
}

impl Pass {
    fn start(&self) -> Start<'_> {
        self.resumes.as_ref().map_or(Start::Bridge(self.bridge), Start::Resume)
    }
}

pub(super) struct Traffic<'a> {
    switch: &'a Flowsnap,
    threads: u8,
    first: Arc<Snapshot>,
    translations: AtomicU64,
}

/// Stops the threads however the work beside them ends.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl<'a> Traffic<'a> {
    pub(super) fn new(switch: &'a Flowsnap, threads: u8) -> Self {
        Self { switch, threads, first: switch.snapshot(), translations: AtomicU64::new(0) }
    }

    /// How many there have been so far.
    pub(super) fn translations(&self) -> u64 {
        self.translations.load(Relaxed)
    }

    pub(super) fn at_rest(&self) -> Result<Translating> {
        if self.threads == 0 || self.passes(&mut self.switch.translator()).is_empty() {
            return Ok(Translating::default());
        }
        Ok(self.during(|| thread::sleep(REST))?.1)
    }

    /// Translates for as long as `work` takes.
    pub(super) fn during<T>(&self, work: impl FnOnce() -> T) -> Result<(T, Translating)> {
        let stop = &AtomicBool::new(false);
        thread::scope(|scope| {
            let stopper = StopOnDrop(stop);
            let (starting, all_started) = mpsc::channel::<()>();
            let start = |_| {
                let (translator, starting) = (self.switch.translator(), starting.clone());
                spawn(scope, "churn-packets", move || {
                    drop(starting);
                    self.translate(translator, stop)
                })
            };
            let threads = (0..self.threads).map(start).collect::<Result<Vec<_>>>()?;
            drop(starting);
            _ = all_started.recv();
            let outcome = work();
            drop(stopper);
            let mut all = Translating::default();
            for one in threads.into_iter().map(join) {
                all.tails.absorb(&one.tails);
                all.rate += one.rate;
            }
            Ok((outcome, all))
        })
    }

    fn translate(&self, mut translator: Translator, stop: &AtomicBool) -> Translating {
        let (mut tails, mut busy) = (Tails::default(), Duration::ZERO);
        loop {
            let passes = self.passes(&mut translator);
            if passes.is_empty() {
                thread::sleep(NAP_WITHOUT_PORTS);
            }
            let (start, count) = (Instant::now(), tails.len());
            let mut last = start;
            for pass in passes.iter().cycle() {
                std::hint::black_box(translator.translate_with(pass.start(), &pass.key, &()));
                let now = Instant::now();
                tails.record(now - last);
                last = now;
                if now - start > ROUND || stop.load(Relaxed) {
                    break;
                }
            }
            busy += last - start;
            self.translations.fetch_add(tails.len() - count, Relaxed);
            if stop.load(Relaxed) {
                let rate = tails.len() as f64 / busy.as_secs_f64().max(f64::MIN_POSITIVE);
                return Translating { tails, rate };
            }
        }
    }

    fn passes(&self, translator: &mut Translator) -> Vec<Pass> {
        let program = self.switch.program();
        let ports = program.snapshot().ports();
        let attached =
            |name: &Name| Some((program.datapath().port_named(name)?, &**ports.get(name)?));
        let some_of = |all: &Snapshot| {
            let step = all.ports().len() / MOST_PORTS + 1;
            all.ports().keys().step_by(step).filter_map(attached).collect::<Vec<_>>()
        };
        let senders = Some(some_of(&self.first)).filter(|senders| !senders.is_empty());
        let senders = senders.unwrap_or_else(|| some_of(program.snapshot()));

        let mut passes = Vec::new();
        for (index, (id, from)) in senders.iter().enumerate() {
            let mut others = senders[index + 1..].iter().chain(&senders[..index]);
            let neighbour = others.find(|(_, to)| to.network() == from.network());
            let key =
                opening(from, neighbour.map(|(_, to)| *to)).with(Field::InPort, id.number.get());
            let first = Pass { bridge: id.bridge, resumes: None, key };
            let next = |pass: &Pass| {
                let translation = translator.translate_with(pass.start(), &pass.key, &());
                let resumes = Some(translation.continuations().first()?.clone());
                Some(Pass {
                    resumes,
                    key: pass.key.clone().with(Field::CtState, TRACKED_AND_NEW),
                    ..*pass
                })
            };
            passes.extend(std::iter::successors(Some(first), next).take(MOST_PASSES));
        }
        passes
    }
}

/// The first packet of a connection to port 80. An end with no address of its own gets a made-up one.
fn opening(from: &Port, to: Option<&Port>) -> Key {
    let addresses = |port: Option<&Port>, stand_in: u8| {
        let mac = port.and_then(Port::mac).unwrap_or(MacAddr::new([2, 0xff, 0, 0, 0, stand_in]));
        let ip = match port.and_then(|port| port.ips().first()) {
            Some(IpAddr::V4(ip)) => *ip,
            _ => Ipv4Addr::new(192, 0, 2, stand_in),
        };
        (mac, ip)
    };
    let (source, destination) = (addresses(Some(from), 1), addresses(to, 2));
    Key::ZERO
        .with(Field::EthSrc, source.0)
        .with(Field::EthDst, destination.0)
        .with(Field::EthType, IPV4)
        .with(Field::Ipv4Src, source.1)
        .with(Field::Ipv4Dst, destination.1)
        .with(Field::IpProto, TCP)
        .with(Field::IpTtl, 64_u8)
        .with(Field::TcpSrc, 40_000_u16)
        .with(Field::TcpDst, 80_u16)
        .with(Field::TcpFlags, SYN)
}
