//! The handle to a running connector.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::{self, JoinHandle};

use flowsnap_compile::{Program, Usage};
use flowsnap_engine::cell::Watcher;
use flowsnap_engine::{Report, Version};
use tokio::sync::{oneshot, watch};

use crate::reconcile::{self, Context, Feed, Reconciler, Started};
use crate::waits::Topic;
use crate::{Counters, Error, Options, PacketLog, Plan, Status, usage};

const THREAD: &str = "flowsnap-conn";

/// Keeps one switch equal to the newest program.
///
/// Dropping it closes its connections and frees the switch's lock. The flows stay.
#[derive(Debug)]
pub struct Connector {
    context: Arc<Context>,
    status: watch::Receiver<Status>,
    _worker: Worker,
}

impl Connector {
    /// Connects to the switch, and checks that nothing there is in the way, before it changes
    /// anything.
    ///
    /// `report` hands news of devices to the engine whose snapshots `programs` are compiled from,
    /// which must leave numbering to the switch. Nobody else may report to that engine meanwhile.
    pub async fn start(
        options: Options,
        programs: Watcher<Program>,
        report: impl Fn(Report) + Send + 'static,
    ) -> Result<Self, Error> {
        Dialling::new(options)?.start(programs, report).await
    }

    /// Waits until the switch has confirmed `version` or a later one, for every port whose device
    /// exists. Fails if the switch refuses something that `version` brought.
    ///
    /// Outside [`Mode::Once`](crate::Mode::Once) it waits through outages, however long.
    pub async fn installed(&self, version: Version) -> Result<(), Error> {
        self.wait(version, None, |status| status.verdict_on(version)).await
    }

    /// Waits until `port`, as `version` or a later one describes it, carries traffic.
    pub async fn port_active(&self, port: &str, version: Version) -> Result<(), Error> {
        self.wait(version, Some(port), |status| status.verdict_on_port(port, version)).await
    }

    /// `verdict` must give none before `version` is settled, and then depend only on `port`.
    async fn wait(
        &self,
        version: Version,
        port: Option<&str>,
        verdict: impl Fn(&Status) -> Option<Result<(), Error>>,
    ) -> Result<(), Error> {
        loop {
            let news = {
                let status = self.status.borrow();
                self.context.tally.count(|counters| counters.wait_checks += 1);
                if let Some(outcome) = verdict(&status) {
                    return outcome;
                }
                self.context.waits.news_of(match port {
                    Some(port) if status.settled >= Some(version) => Topic::Port(port.into()),
                    _ => Topic::Settled(version),
                })
            };
            news.ok_or(Error::Stopped)?.await;
        }
    }

    /// The state of the switch now.
    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    /// Follows the status from now on.
    pub fn subscribe(&self) -> Subscription {
        let mut status = self.status.clone();
        status.mark_changed();
        Subscription(status)
    }

    /// What the connector has done so far.
    pub fn counters(&self) -> Counters {
        self.context.tally.read()
    }

    /// Asks the switch for its counts of ports and rules, on a thread and a connection of their own.
    /// It fails while the networks' bridge has not confirmed its flows.
    pub async fn usage(&self) -> Result<Usage, Error> {
        let (status, context) = (self.status(), self.context.clone());
        let Some(bridge) = status.snapshot().networks_bridge().cloned() else {
            return Ok(Usage::default());
        };
        let Some(Ok(program)) = status.bridges.get(&bridge).cloned() else {
            let unconfirmed = "the networks' bridge has not confirmed its flows yet";
            let unconfirmed = Error::unreachable(&context.options.target.database, unconfirmed);
            return Err(status.outage.unwrap_or(unconfirmed));
        };
        let (done, outcome) = oneshot::channel();
        let _worker = Worker::spawn("flowsnap-usage", async move || {
            _ = done.send(usage::read(&context, &bridge, &program).await);
        })?;
        outcome.await.unwrap_or(Err(Error::Stopped))
    }

    /// Follows the packet log from now on.
    pub fn packet_log(&self) -> PacketLog {
        self.context.log.reader()
    }

    /// Does from now on what [`Options::allow_empty`] does.
    pub fn allow_empty(&self) {
        self.allow_empty_later()();
    }

    /// What does [`allow_empty`](Self::allow_empty) when it is called. It keeps no thread alive.
    pub fn allow_empty_later(&self) -> impl Fn() + Send + Sync + use<> {
        let context = self.context.clone();
        move || {
            context.may_remove.store(true, Ordering::Release);
            context.bell.notify_one();
        }
    }
}

/// A connector that has no programs yet. Meanwhile it takes the lock and reads the switch's
/// database, which for many ports takes as long as the first compile.
#[derive(Debug)]
pub struct Dialling {
    context: Arc<Context>,
    handover: oneshot::Sender<(Feed, oneshot::Sender<Started>)>,
    worker: Worker,
}

impl Dialling {
    /// Starts to connect. It changes nothing on the switch.
    pub fn new(options: Options) -> Result<Self, Error> {
        let (context, (handover, fed)) = (Arc::new(Context::new(options)), oneshot::channel());
        let shared = context.clone();
        let worker = Worker::spawn(THREAD, async move || Reconciler::run(shared, fed).await)?;
        Ok(Self { context, handover, worker })
    }

    /// Does the rest of [`Connector::start`].
    pub async fn start(
        self,
        programs: Watcher<Program>,
        report: impl Fn(Report) + Send + 'static,
    ) -> Result<Connector, Error> {
        let (started, outcome) = oneshot::channel();
        // If the worker has ended, this drops `started`, which says so.
        drop(self.handover.send((Feed::new(programs, report), started)));
        let status = outcome.await.unwrap_or(Err(Error::Stopped))?;
        Ok(Connector { context: self.context, status, _worker: self.worker })
    }
}

/// A connector's status as it changes. A slow reader skips to the newest, and holds nobody up.
#[derive(Debug, Clone)]
pub struct Subscription(watch::Receiver<Status>);

impl Subscription {
    /// The present status at first, and then each change; `None` once the connector has ended.
    pub async fn next(&mut self) -> Option<Status> {
        self.0.changed().await.ok()?;
        Some(self.0.borrow_and_update().clone())
    }
}

/// Says what [`Connector::start`] would change, or why it would fail. It writes nothing and needs no
/// lock.
///
/// It reports guessed numbers for new ports, so give it an engine that serves nothing else.
pub async fn plan(
    options: Options,
    programs: Watcher<Program>,
    report: impl Fn(Report) + Send + 'static,
) -> Result<Plan, Error> {
    let (context, feed) = (Context::new(options), Feed::new(programs, report));
    let (done, outcome) = oneshot::channel();
    let _worker = Worker::spawn(THREAD, async move || {
        _ = done.send(reconcile::preview(&context, feed).await);
    })?;
    outcome.await.unwrap_or(Err(Error::Stopped))
}

/// A thread with a runtime of its own: encoding a large bundle must not stall the embedder's.
#[derive(Debug)]
pub(crate) struct Worker(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Worker {
    pub(crate) fn spawn(
        name: &str,
        work: impl AsyncFnOnce() + Send + 'static,
    ) -> Result<Self, Error> {
        let (stop, stopped) = oneshot::channel();
        let run = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                runtime.block_on(async {
                    tokio::select! {
                        _ = stopped => {}
                        () = work() => {}
                    }
                });
                // A name lookup that hangs must not hold up whoever drops the handle.
                runtime.shutdown_background();
            }
            Err(error) => tracing::error!(%error, "cannot start the connector's runtime"),
        };
        let thread = thread::Builder::new().name(name.into()).spawn(run);
        let thread = thread.inspect_err(|error| tracing::error!(%error, "cannot start a thread"));
        Ok(Self(Some((stop, thread.map_err(|_| Error::Stopped)?))))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            // A panic has been printed, and has ended every wait.
            thread.join().ok();
        }
    }
}
