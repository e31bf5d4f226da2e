//! A connection to one bridge, as a series of questions and answers.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::time::Instant;

use flowsnap_engine::Map;
use flowsnap_flow::OfPort;
use flowsnap_responder::Outgoing;

use super::Context;
use crate::link::Link;
use crate::openflow::{
    Bundle, Dump, Event, FlowClass, Fragments, Listed, MeterMod, News, OldMonitor, OpenFlowSession,
    PortNews, Request, Stop,
};
use crate::release::Release;
use crate::session::Fault;
use crate::{Endpoint, Error};

pub(super) struct Channel {
    link: Link<OpenFlowSession>,
    endpoint: Endpoint,
    pub(super) release: Option<Release>,
    monitor: Monitor,
    fragments: Option<Fragments>,
    /// What others have changed since the last dump. `None` is anything.
    changed: BTreeSet<Option<FlowClass>>,
    pub(super) stopped: Map<OfPort, Stop>,
}

/// How we hear of others' changes.
enum Monitor {
    Off,
    OnThisLink,
    Old(Link<OldMonitor>),
}

/// A bridge's flows at one moment.
#[derive(Default)]
pub(super) struct Survey {
    pub(super) dump: Dump,
    /// Whether the bridge has no flows but these. A dump leaves out those too large to list.
    pub(super) complete: bool,
    /// Its groups and meters, until they are taken in.
    pub(super) definitions: Option<Vec<Listed>>,
}

impl Channel {
    pub(super) async fn open(context: &Context, bridge: &str) -> Result<Self, Error> {
        let endpoint = context.options.target.openflow(bridge)?;
        let session = OpenFlowSession::new(context.options.patience(), Instant::now());
        let link = Link::dial(&endpoint, session, context.bell.clone()).await;
        let link = link.map_err(|fault| Error::unreachable(&endpoint, fault))?;
        let monitor = Monitor::Off;
        let mut channel = Self {
            link,
            endpoint,
            release: None,
            monitor,
            fragments: None,
            changed: BTreeSet::new(),
            stopped: Map::new(),
        };
        channel.link.send(Request::Describe);
        let Event::Ready = channel.answer().await? else { return Err(channel.out_of_turn()) };
        let Event::Described(version) = channel.answer().await? else {
            return Err(channel.out_of_turn());
        };
        channel.release = Release::supported(&version)?;
        Ok(channel)
    }

    pub(super) fn error(&self, reason: impl ToString) -> Error {
        Error::unreachable(&self.endpoint, reason)
    }

    pub(super) fn out_of_turn(&self) -> Error {
        self.error(Fault::garbage("an answer out of turn"))
    }

    async fn answer(&mut self) -> Result<Event, Error> {
        loop {
            match self.link.next().await.map_err(|fault| self.error(fault))? {
                Event::Changed(classes) => self.changed.extend(classes),
                Event::Ports(news) => self.note_ports(news),
                event => return Ok(event),
            }
        }
    }

    fn note_ports(&mut self, news: Vec<PortNews>) {
        for (number, stop) in news {
            if self.stopped.get(&number) != stop.as_ref() {
                self.stopped.set(&number, stop);
            }
        }
    }

    /// Starts to watch for others' changes, unless it does already.
    pub(super) async fn monitor(&mut self, context: &Context) -> Result<(), Error> {
        if !matches!(self.monitor, Monitor::Off) {
            return Ok(());
        }
        self.link.send(Request::Listen);
        if self.release >= Some(Release::WITH_MONITOR) {
            self.link.send(Request::Monitor);
            self.monitor = Monitor::OnThisLink;
        } else {
            context.needs_old_monitor.store(true, Ordering::Relaxed);
            let session = OldMonitor::new(context.options.patience(), Instant::now());
            let link = Link::dial(&self.endpoint, session, context.bell.clone()).await;
            self.monitor = Monitor::Old(link.map_err(|it| old_monitor_error(&self.endpoint, &it))?);
        }
        Ok(())
    }

    /// All that an old monitor has not told yet of the changes until now.
    async fn old_news(&mut self) -> Result<Vec<Option<FlowClass>>, Error> {
        let mut changes = Vec::new();
        if let Monitor::Old(link) = &mut self.monitor {
            link.send(());
            while let News::Changed(more) =
                link.next().await.map_err(|fault| old_monitor_error(&self.endpoint, &fault))?
            {
                changes.extend(more);
            }
        }
        Ok(changes)
    }

    /// Whether someone else has changed flows, other than by teaching the switch `learned` ones.
    pub(super) fn has_drifted(&mut self, learned: &BTreeSet<FlowClass>) -> Result<bool, Error> {
        while let Some(event) = self.link.try_next().map_err(|fault| self.error(fault))? {
            match event {
                Event::Changed(classes) => self.changed.extend(classes),
                Event::Ports(news) => self.note_ports(news),
                _ => return Err(self.out_of_turn()),
            }
        }
        while let Monitor::Old(link) = &mut self.monitor
            && let Some(News::Changed(classes)) =
                link.try_next().map_err(|fault| old_monitor_error(&self.endpoint, &fault))?
        {
            self.changed.extend(classes);
        }
        let mut changed = std::mem::take(&mut self.changed).into_iter();
        Ok(changed.any(|class| class.is_none_or(|class| !learned.contains(&class))))
    }

    pub(super) async fn count(&mut self) -> Result<usize, Error> {
        self.link.send(Request::Count);
        match self.answer().await? {
            Event::Counted(count) => Ok(count),
            _ => Err(self.out_of_turn()),
        }
    }

    pub(super) async fn survey(&mut self) -> Result<Survey, Error> {
        // No monitor reports a change of the fragment mode, so that is in doubt too.
        self.fragments = None;
        self.old_news().await?;
        self.link.send(Request::Count);
        self.link.send(Request::Dump);
        self.link.send(Request::List);
        let (Event::Counted(count), Event::Dumped(dump)) =
            (self.answer().await?, self.answer().await?)
        else {
            return Err(self.out_of_turn());
        };
        self.changed.clear();
        let Event::Listed(definitions) = self.answer().await? else {
            return Err(self.out_of_turn());
        };
        Ok(Survey { complete: count == dump.len(), dump, definitions: Some(definitions) })
    }

    /// Returns whether the mode had to be sent, in which case an update must confirm it.
    pub(super) fn set_fragments(&mut self, mode: Fragments) -> bool {
        let differs = self.fragments.replace(mode) != Some(mode);
        if differs {
            self.link.send(Request::SetFragments(mode));
            // The switch tells of ports unasked only after that message, so this leaves no gap.
            self.link.send(Request::ListPorts);
        }
        differs
    }

    /// Has the switch check its cached flows now, and not at its next regular round.
    pub(super) fn revalidate(&self) {
        self.link.send(Request::Revalidate);
    }

    /// Returns once the switch has sent them.
    pub(super) async fn send_frames(&mut self, frames: Vec<Outgoing>) -> Result<(), Error> {
        if frames.is_empty() {
            return Ok(());
        }
        frames.into_iter().for_each(|frame| self.link.send(Request::Packet(frame)));
        self.link.send(Request::Describe);
        self.answer().await.map(drop)
    }

    pub(super) async fn flush(&mut self, zones: Vec<u16>) -> Result<(), Error> {
        self.link.send(Request::Flush(zones));
        match self.answer().await? {
            Event::Flushed => Ok(()),
            _ => Err(self.out_of_turn()),
        }
    }

    /// Returns the changes that were rejected. The others are made.
    pub(super) async fn change_meters(
        &mut self,
        changes: Vec<MeterMod>,
    ) -> Result<Vec<(usize, String)>, Error> {
        if changes.is_empty() {
            return Ok(Vec::new());
        }
        self.link.send(Request::ChangeMeters(changes));
        match self.answer().await? {
            Event::Committed => Ok(Vec::new()),
            Event::Rejected(rejected) => Ok(rejected),
            _ => Err(self.out_of_turn()),
        }
    }

    /// Returns the rejected flow-mods. If there are any, the flows are as they were.
    pub(super) async fn update(&mut self, bundle: Bundle) -> Result<Vec<(usize, String)>, Error> {
        let flow_mods = bundle.len();
        self.link.send(Request::Update(bundle));
        match self.answer().await? {
            Event::Committed => {}
            Event::Rejected(rejected) => return Ok(rejected),
            _ => return Err(self.out_of_turn()),
        }
        // An old monitor does not say whose a change was. Each of our flow-mods explains one.
        let changes = self.old_news().await?;
        if changes.len() > flow_mods || changes.contains(&None) {
            self.changed.extend(changes);
        }
        Ok(Vec::new())
    }
}

fn old_monitor_error(endpoint: &Endpoint, fault: &Fault) -> Error {
    let reason = format!("before 3.0 it tells of changed flows only by OpenFlow 1.0, and {fault}");
    Error::unreachable(endpoint, reason)
}
