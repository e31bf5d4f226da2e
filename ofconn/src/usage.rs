//! Reads the counters of the networks' bridge.
//!
//! Each reading has a connection of its own, so it waits for no round, and no round for it.

use std::sync::Arc;
use std::time::Instant;

use flowsnap_compile::{Cause, Compile, Counts, Directory, Program, Usage, limited_by};
use flowsnap_engine::{DeviceId, Map, Name};

use crate::link::Link;
use crate::openflow::{Counted, Event, OpenFlowSession, Request, Statistic};
use crate::reconcile::Context;
use crate::{Error, Options};

/// The drops of meters that have since been changed or deleted, which resets their counts.
#[derive(Debug, Clone, Default)]
pub(crate) struct Carried {
    pub(crate) drops: Map<Name, u64>,
    /// Set while such a change is under way, when no sum is right.
    pub(crate) is_changing: bool,
}

/// What `bridge` has counted, which has the flows of `program`.
pub(crate) async fn read(
    context: &Context,
    bridge: &Name,
    program: &Program,
) -> Result<Usage, Error> {
    let (mut watched, all) =
        (context.carried.subscribe(), [Counted::Ports, Counted::Groups, Counted::Meters]);
    loop {
        let settled = watched.wait_for(|it| !it.is_changing).await.map(|it| it.drops.clone());
        let carried = settled.map_err(|_| Error::Stopped)?;
        let mut counts = counts(&context.options, bridge, &all).await?;
        if watched.has_changed().is_ok_and(|has| has) {
            continue;
        }
        for (name, &drops) in carried.iter() {
            if let Some(number) = program.snapshot().number(&DeviceId::Port(name.clone())) {
                counts.add_drops(number, Cause::Limits, drops);
            }
        }
        return Ok(program.directory().usage(&counts));
    }
}

/// The counts of the flows that count drops, and these statistics.
pub(crate) async fn counts(
    options: &Options,
    bridge: &Name,
    wanted: &[Counted],
) -> Result<Counts, Error> {
    let endpoint = options.target.openflow(bridge)?;
    let lost = |fault| Error::unreachable(&endpoint, fault);
    let session = OpenFlowSession::new(options.patience(), Instant::now());
    let mut link = Link::dial(&endpoint, session, Arc::default()).await.map_err(lost)?;
    let mut counts = Counts::default();
    loop {
        match link.next().await.map_err(lost)? {
            Event::Ready => {
                wanted.iter().for_each(|&counted| link.send(Request::Statistics(counted)));
                link.send(Request::DumpTable(Directory::DROPS));
            }
            Event::Statistics(statistics) => {
                statistics.into_iter().for_each(|it| add(&mut counts, it));
            }
            Event::Dumped(dump) => {
                for (tag, packets) in dump.tagged() {
                    if let Some((port, cause)) = Cause::of_tag(tag) {
                        counts.add_drops(port, cause, packets);
                    }
                }
                return Ok(counts);
            }
            _ => {}
        }
    }
}

fn add(counts: &mut Counts, statistic: Statistic) {
    match statistic {
        // The guest sends what the switch receives.
        Statistic::Port { number, received, sent } => {
            let counters = counts.ports.entry(number).or_default();
            [counters.sent_packets, counters.sent_bytes] = received;
            [counters.received_packets, counters.received_bytes] = sent;
        }
        Statistic::Group(id, count) => _ = counts.groups.insert(id, count),
        Statistic::Meter(id, dropped) => {
            if let Some(port) = limited_by(id) {
                counts.add_drops(port, Cause::Limits, dropped);
            }
        }
    }
}
