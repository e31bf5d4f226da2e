//! Answers the packets that come up from the networks' bridge.
//!
//! They have a connection and a thread of their own, so a flood of them delays no bundle, and encoding
//! a bundle delays no lease. Both exist only while the program has a flow that sends packets up.
//!
//! Answers follow the newest program, and not the installed one: a guest's first request can come
//! before we hear that its flows are in. What is learned goes to the engine through the reconciler,
//! which must be the only one to report.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use flowsnap_compile::{Compile, Directory, Program};
use flowsnap_engine::cell::Watcher;
use flowsnap_engine::{MilestoneId, Name, Neighbour, NeighbourId, Report, milestones, neighbours};
use flowsnap_flow::{OfPort, TableId};
use flowsnap_responder::{Logbook, MoveNews, Responder, Stale};
use tokio::sync::{mpsc, oneshot};

use crate::connector::Worker;
use crate::link::Link;
use crate::openflow::{Dump, Event, OpenFlowSession, Request};
use crate::reconcile::Context;
use crate::{Endpoint, Error, Mode, connections};

const BETWEEN_DIALS: Duration = Duration::from_millis(250);
/// Each report may cost a bundle, so a neighbour that keeps changing its MAC must not set their pace.
const BETWEEN_REPORTS: Duration = Duration::from_millis(50);

type News = BTreeMap<NeighbourId, Option<Neighbour>>;
/// Someone who waits for the next try to connect. Dropping it ends the wait.
type Waiter = oneshot::Sender<()>;

#[derive(Debug, Default)]
struct Shared {
    is_connected: AtomicBool,
    /// A move that is called off leaves frames to be sent.
    is_busy: AtomicBool,
    news: Mutex<News>,
    move_news: Mutex<MoveNews>,
}

impl Shared {
    fn news(&self) -> MutexGuard<'_, News> {
        self.news.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn move_news(&self) -> MutexGuard<'_, MoveNews> {
        self.move_news.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The reconciler's end.
pub(crate) struct Answering {
    programs: Watcher<Program>,
    shared: Arc<Shared>,
    running: Option<(Name, mpsc::UnboundedSender<Waiter>, Worker)>,
}

impl Answering {
    pub(crate) fn new(programs: Watcher<Program>) -> Self {
        Self { programs, shared: Arc::default(), running: None }
    }

    /// Has `known` in the next report.
    pub(crate) fn inherit(&self, known: Vec<(NeighbourId, Neighbour)>) {
        self.shared.news().extend(known.into_iter().map(|(id, neighbour)| (id, Some(neighbour))));
    }

    /// The same for how far moves have come.
    pub(crate) fn inherit_moves(&self, passed: Vec<(MilestoneId, Name)>) {
        self.shared.move_news().extend(passed.into_iter().map(|(id, peer)| (id, Some(peer))));
    }

    /// Adds what was learned to `report`. If `program` has no use for that, it all ends instead.
    pub(crate) fn report(&mut self, program: &Program, report: &mut Report) {
        if !program.directory().has_questions() && !self.shared.is_busy.load(Ordering::Acquire) {
            self.running = None;
            let known = neighbours(program.snapshot()).keys();
            *self.shared.news() = known.map(|id| (id.clone(), None)).collect();
            let passed = milestones(program.snapshot()).keys();
            *self.shared.move_news() = passed.map(|id| (id.clone(), None)).collect();
        }
        for (id, peer) in mem::take(&mut *self.shared.move_news()) {
            report.set_milestone(id, peer);
        }
        for (id, neighbour) in mem::take(&mut *self.shared.news()) {
            report.set_neighbour(id, neighbour);
        }
    }

    /// Tries to be listening before `bridge` gets the flows of `program`, so that the first packet
    /// after `installed` is answered.
    pub(crate) async fn prepare(
        &mut self,
        bridge: &Name,
        program: &Program,
        context: &Arc<Context>,
    ) -> Result<(), Error> {
        let is_wanted = program.directory().has_questions()
            && program.snapshot().networks_bridge() == Some(bridge)
            && context.options.mode != Mode::Once;
        if !is_wanted {
            return Ok(());
        }
        self.running.take_if(|(served, ..)| served != bridge);
        if self.running.is_none() {
            // Installing the flows will fail likewise, and say why.
            let Ok(endpoint) = context.options.target.openflow(bridge) else { return Ok(()) };
            self.start(bridge, endpoint, context)?;
        }
        if let Some((_, waiters, _)) = &self.running
            && !self.shared.is_connected.load(Ordering::Acquire)
        {
            let (waiter, tried) = oneshot::channel();
            waiters.send(waiter).ok();
            tried.await.ok();
        }
        Ok(())
    }

    fn start(
        &mut self,
        bridge: &Name,
        endpoint: Endpoint,
        context: &Arc<Context>,
    ) -> Result<(), Error> {
        self.shared.is_connected.store(false, Ordering::Release);
        let (sender, waiters) = mpsc::unbounded_channel();
        let server = Server {
            context: context.clone(),
            shared: self.shared.clone(),
            programs: self.programs.clone(),
            responder: Responder::default(),
            logbook: Logbook::default(),
            epoch: Instant::now(),
            ring_at: None,
            rung: None,
            endpoint,
            waiters,
        };
        let worker = Worker::spawn("flowsnap-answer", async move || server.run().await)?;
        self.running = Some((bridge.clone(), sender, worker));
        Ok(())
    }
}

/// The thread's end.
struct Server {
    context: Arc<Context>,
    shared: Arc<Shared>,
    endpoint: Endpoint,
    programs: Watcher<Program>,
    waiters: mpsc::UnboundedReceiver<Waiter>,
    responder: Responder,
    logbook: Logbook,
    epoch: Instant,
    /// When the reconciler is to be told that there is news, and when it last was.
    ring_at: Option<Instant>,
    rung: Option<Instant>,
}

impl Server {
    async fn run(mut self) {
        let (mut waiter, mut last_error) = (None, None);
        loop {
            let link = self.subscribe().await;
            self.shared.is_connected.store(link.is_ok(), Ordering::Release);
            drop(waiter.take());
            let was_connected = link.is_ok();
            let Err(error) = async { self.serve(link?).await }.await;
            self.shared.is_connected.store(false, Ordering::Release);
            if error == Error::Stopped {
                return;
            }
            if was_connected || last_error.as_ref() != Some(&error) {
                tracing::warn!("leases and other answers stop for now: {error}");
            }
            last_error = Some(error);
            waiter = tokio::time::timeout(BETWEEN_DIALS, self.waiters.recv()).await.ok().flatten();
        }
    }

    async fn subscribe(&mut self) -> Result<Link<OpenFlowSession>, Error> {
        let lost = |fault| Error::unreachable(&self.endpoint, fault);
        let session = OpenFlowSession::new(self.context.options.patience(), Instant::now());
        let mut link = Link::dial(&self.endpoint, session, Arc::default()).await.map_err(lost)?;
        link.next().await.map_err(lost)?;
        link.send(Request::DumpTable(Directory::REPORTS));
        link.send(Request::Subscribe);
        link.send(Request::Describe);
        self.logbook.follow(&self.programs.load());
        loop {
            match link.next().await.map_err(lost)? {
                Event::Dumped(dump) => self.logbook.start(reports_in(&dump)),
                Event::Described(_) => return Ok(link),
                _ => {}
            }
        }
    }

    async fn serve(&mut self, mut link: Link<OpenFlowSession>) -> Result<Infallible, Error> {
        let (mut dumps, mut knows_tracker) = (Dumps::default(), false);
        let program = self.programs.latest();
        self.follow(&program);
        drop(program);
        loop {
            self.responder.take_frames().into_iter().for_each(|it| link.send(Request::Packet(it)));
            self.logbook.take_entries().into_iter().for_each(|it| self.context.log.write(it));
            self.pass_on_news();
            if self.serve_moves(&mut knows_tracker).await {
                continue;
            }
            let due = self.responder.deadline().into_iter().chain(self.logbook.deadline());
            let due = due.map(|due| self.epoch + due).chain(self.ring_at).min();
            let timer = tokio::time::sleep_until(due.unwrap_or(self.epoch).into());
            // Programs come first, so that a packet is never judged by one older than its flows.
            tokio::select! {
                biased;
                program = self.programs.changed() => {
                    self.follow(&*program.ok_or(Error::Stopped)?);
                }
                Some(_) = self.waiters.recv() => {}
                () = timer, if due.is_some() => {
                    if self.responder.tick(self.epoch.elapsed()) {
                        dumps.want(Directory::NEIGHBOURS, &link);
                    }
                    if self.logbook.is_count_due(self.epoch.elapsed()) {
                        dumps.want(Directory::REPORTS, &link);
                    }
                }
                event = link.next() => {
                    let event = event.map_err(|fault| Error::unreachable(&self.endpoint, fault))?;
                    let table = matches!(event, Event::Dumped(_)).then(|| dumps.finish(&link));
                    self.hear(event, table.flatten(), &link);
                }
            }
        }
    }

    /// Asks the switch what moves need to know, and returns whether that was anything. Nothing else
    /// is missed meanwhile: the thread that answers is also the one that sends packets up.
    async fn serve_moves(&mut self, knows_tracker: &mut bool) -> bool {
        let (zones, program) = (self.responder.wanted_zones(), self.responder.program());
        let is_needed =
            !zones.is_empty() || !*knows_tracker && !program.directory().moves().is_empty();
        let Some(bridge) = program.snapshot().networks_bridge().filter(|_| is_needed).cloned()
        else {
            return false;
        };
        let options = &self.context.options;
        if !mem::replace(knows_tracker, true) {
            self.responder.set_lenient(connections::tracker_is_lenient(options, &bridge).await);
        }
        for zone in zones {
            let found =
                connections::of_zone(options, &bridge, zone).await.unwrap_or_else(|cause| {
                    tracing::warn!(
                        "a moving guest's connections resume only when their openers speak: {cause}"
                    );
                    Vec::new()
                });
            self.responder.hear_connections(zone, &found);
        }
        true
    }

    fn follow(&mut self, program: &Program) {
        self.responder.follow(program, self.epoch.elapsed());
        self.logbook.follow(program);
    }

    /// `table` is that of a dump.
    fn hear(&mut self, event: Event, table: Option<TableId>, link: &Link<OpenFlowSession>) {
        match event {
            Event::Packet(packet) if let Some(stale) = Stale::of(packet.asked()) => {
                link.send(Request::Forget(stale));
            }
            Event::Packet(packet) => {
                self.logbook.hear(packet.asked(), self.epoch.elapsed());
                self.responder.hear(packet.asked(), self.epoch.elapsed());
            }
            Event::Dumped(dump) if table == Some(Directory::REPORTS) => {
                self.logbook.count(reports_in(&dump), self.epoch.elapsed());
            }
            Event::Dumped(dump) => {
                let flows = dump.entries().filter_map(|entry| entry.flow().zip(entry.packets()));
                self.responder.count(flows, self.epoch.elapsed());
            }
            _ => {}
        }
    }

    fn pass_on_news(&mut self) {
        // A guest is cut off until these are installed, so they do not wait.
        let move_news = self.responder.take_move_news();
        let is_busy = self.responder.is_busy();
        let was_busy = self.shared.is_busy.swap(is_busy, Ordering::AcqRel);
        if !move_news.is_empty() || was_busy && !is_busy {
            self.shared.move_news().extend(move_news);
            self.context.bell.notify_one();
        }
        let (news, now) = (self.responder.take_news(), Instant::now());
        if !news.is_empty() {
            self.shared.news().extend(news);
            self.ring_at = Some(self.rung.map_or(now, |rung| rung + BETWEEN_REPORTS));
        }
        if self.ring_at.take_if(|due| *due <= now).is_some() {
            self.rung = Some(now);
            self.context.bell.notify_one();
        }
    }
}

/// How many packets each port would have reported.
fn reports_in(dump: &Dump) -> impl Iterator<Item = (OfPort, u64)> {
    dump.tagged().map(|(number, packets)| (OfPort::new(number as u16), packets))
}

/// The tables whose counts are wanted. The first has been asked for, since a session dumps one at a time.
#[derive(Default)]
struct Dumps(VecDeque<TableId>);

impl Dumps {
    fn want(&mut self, table: TableId, link: &Link<OpenFlowSession>) {
        if self.0.is_empty() {
            link.send(Request::DumpTable(table));
        }
        if !self.0.contains(&table) {
            self.0.push_back(table);
        }
    }

    /// The table whose dump has come.
    fn finish(&mut self, link: &Link<OpenFlowSession>) -> Option<TableId> {
        let finished = self.0.pop_front();
        if let Some(&next) = self.0.front() {
            link.send(Request::DumpTable(next));
        }
        finished
    }
}
