//! The follower's and the reporter's threads. Each has a runtime of its own, so the caller needs none.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, io};

use flowsnap_engine::Engine;
use tokio::sync::oneshot;

use super::{Member, Switch, follower, reporter};

/// How long the start waits for the first report, so that an apply right after it counts this host.
const INTRODUCTION: Duration = Duration::from_secs(2);

/// A member at work. Dropping it withdraws the report, so that no apply waits for this host.
pub struct Joined {
    member: Arc<Member>,
    threads: Vec<JoinHandle<()>>,
}

impl Member {
    /// Starts to feed `engine` from etcd, and to report on `switch`.
    pub async fn join(self, engine: Arc<Engine>, switch: Arc<impl Switch>) -> io::Result<Joined> {
        let mut joined = Joined { member: Arc::new(self), threads: Vec::new() };
        let its_switch = Arc::clone(&switch);
        joined.spawn("flowsnap-follow", Arc::clone(&engine), async move |member, engine| {
            tokio::select! {
                Err(error) = follower::run(member, engine, &*its_switch) => {
                    tracing::error!("cannot follow etcd: {error}");
                    engine.shutdown();
                }
                () = member.left() => {}
            }
        })?;
        let (introduce, introduced) = oneshot::channel::<()>();
        joined.spawn("flowsnap-report", engine, async move |member, engine| {
            let (tried, has_tried) = oneshot::channel();
            tokio::spawn(async move {
                _ = tokio::time::timeout(INTRODUCTION, has_tried).await;
                drop(introduce);
            });
            reporter::run(member, engine, &*switch, tried).await;
        })?;
        _ = introduced.await;
        Ok(joined)
    }
}

impl Joined {
    /// The member, to ask how far it has come.
    pub fn member(&self) -> &Member {
        &self.member
    }

    fn spawn(
        &mut self,
        name: &str,
        engine: Arc<Engine>,
        work: impl AsyncFnOnce(&Member, &Engine) + Send + 'static,
    ) -> io::Result<()> {
        let runtime =
            OwnRuntime(Some(tokio::runtime::Builder::new_current_thread().enable_all().build()?));
        let member = Arc::clone(&self.member);
        let run = move || {
            // A host that silently stopped following would keep old rules, so flowsnap stops too.
            if catch_unwind(AssertUnwindSafe(|| runtime.block_on(work(&member, &engine)))).is_err()
            {
                engine.shutdown();
            }
        };
        self.threads.push(thread::Builder::new().name(name.into()).spawn(run)?);
        Ok(())
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        self.member.leaving.send_replace(true);
        for thread in self.threads.drain(..) {
            // A panic has been printed.
            _ = thread.join();
        }
    }
}

impl fmt::Debug for Joined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Joined").field("host", &self.member.name).finish_non_exhaustive()
    }
}

/// A runtime whose end waits for nothing, such as a name lookup that hangs. So it may also be
/// dropped inside the caller's runtime, as it is when no thread can be had.
struct OwnRuntime(Option<tokio::runtime::Runtime>);

impl OwnRuntime {
    fn block_on(&self, work: impl Future<Output = ()>) {
        if let Some(runtime) = &self.0 {
            runtime.block_on(work);
        }
    }
}

impl Drop for OwnRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
