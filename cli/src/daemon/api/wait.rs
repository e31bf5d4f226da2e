//! The query string: what a request waits for, and how long.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use flowsnap::fleet::Problem;
use flowsnap::{Snapshot, SwitchError, Version};
use flowsnap_host::fleet::{Id, Revision};
use futures_util::FutureExt;

use super::scope::Scope;
use super::ticket::Ticket;
use super::{Answer, Refusal};
use crate::daemon::lanes::Share;
use crate::daemon::{Daemon, Phase};

pub(super) const DEFAULT_LIMIT: Duration = Duration::from_secs(30);
pub(super) const LONGEST_LIMIT: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Goal {
    Stored,
    Installed,
    /// This port carries traffic.
    Active(String),
}

#[derive(Debug)]
pub(super) struct Parameters {
    goal: Goal,
    /// The revision of etcd that the host must have come to first.
    revision: Option<Revision>,
    limit: Duration,
    /// Its place among the waits, if it asks for one and there was one left.
    place: Option<Share>,
    pub(super) allow_empty: bool,
    pub(super) scope: Scope,
}

impl FromRequestParts<Arc<Daemon>> for Parameters {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, daemon: &Arc<Daemon>) -> Answer<Self> {
        let Query(pairs) = Query::<Vec<(String, String)>>::try_from_uri(&parts.uri)
            .map_err(|error| Refusal::bad("", error.body_text()))?;
        let mut this = Self {
            goal: Goal::Stored,
            revision: None,
            limit: DEFAULT_LIMIT,
            place: None,
            allow_empty: false,
            scope: Scope::default(),
        };
        for (key, value) in &pairs {
            let bad =
                |wanted| Refusal::bad(key, format!("`{key}` takes {wanted}, not `{value:.140}`"));
            match key.as_str() {
                "wait" => {
                    let wanted = "`installed`, or for a port that stays `active`";
                    this.goal = goal(value, parts).ok_or_else(|| bad(wanted))?;
                }
                "timeout" => this.limit = limit(value).ok_or_else(|| bad("0 to 3600 seconds"))?,
                "revision" if daemon.following.is_some() => {
                    this.revision = Some(value.parse().map_err(|_| bad("a revision of etcd"))?);
                }
                "allow_empty" => {
                    this.allow_empty = value.parse().map_err(|_| bad("`true` or `false`"))?;
                }
                key if Scope::KEYS.contains(&key) => this.scope.take(key, value, parts)?,
                _ => {
                    return Err(Refusal::bad(key, format!("unknown parameter `{key:.140}`")).help(
                        "use `wait`, `timeout`, `allow_empty`, `label`, `owner`, \
                         `skip_claims`, or in a fleet `revision`",
                    ));
                }
            }
        }
        if this.goal != Goal::Stored || this.revision.is_some() {
            let is_short = this.goal == Goal::Installed && this.revision.is_none();
            let kept_for_it = is_short.then(|| daemon.room.install_waits.try_take(1)).flatten();
            this.place = kept_for_it.or_else(|| daemon.room.waits.try_take(1));
            // A read may turn out not to need one. A change is refused before it is made.
            if this.place.is_none() && !parts.method.is_safe() {
                return Err(no_place(daemon));
            }
        }
        Ok(this)
    }
}

pub(super) fn no_place(daemon: &Daemon) -> Refusal {
    let waits = daemon.room.waits.size();
    Refusal::too_many(format!("{waits} waits and event streams are open already"))
}

fn goal(word: &str, request: &Parts) -> Option<Goal> {
    match word {
        "installed" => Some(Goal::Installed),
        // A colon is the only character of a name that a client may have escaped.
        "active" if request.method != Method::DELETE => {
            let port = request.uri.path().strip_prefix("/v1/ports/")?;
            Some(Goal::Active(port.replace("%3A", ":").replace("%3a", ":")))
        }
        _ => None,
    }
}

fn limit(seconds: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds.parse().ok()?).ok().filter(|limit| *limit <= LONGEST_LIMIT)
}

impl Parameters {
    pub(super) fn waits_until_installed(&self) -> bool {
        self.goal == Goal::Installed
    }

    /// Awaits `outcome` for as long as the client stays, if the request has a place to wait in.
    async fn hold_on<T>(&self, outcome: impl Future<Output = T>, daemon: &Daemon) -> Answer<T> {
        let ticket = Ticket::current();
        ticket.step_aside(self.place.is_some());
        if self.place.is_none() {
            return tokio::task::coop::unconstrained(outcome)
                .now_or_never()
                .ok_or_else(|| no_place(daemon));
        }
        tokio::select! {
            biased;
            outcome = outcome => Ok(outcome),
            () = ticket.client_gone() => Err(Refusal::abandoned()),
        }
    }

    /// Waits until the present version has got as far as the request asks.
    pub(super) async fn catch_up(&self, daemon: &Daemon) -> Answer<()> {
        self.reach_revision(daemon).await?;
        let version = daemon.switch.snapshot().version();
        self.wait_for(version, daemon).await
    }

    /// The configuration, once it has got as far as the request asks.
    pub(super) async fn present(&self, daemon: &Daemon) -> Answer<Arc<Snapshot>> {
        // A port or an outage may take an hour, and each wait would keep its own old configuration.
        match self.goal {
            Goal::Active(_) => {
                return self.catch_up(daemon).await.map(|()| daemon.switch.snapshot());
            }
            Goal::Installed if !daemon.switch.status().is_connected() => {
                self.catch_up(daemon).await?;
            }
            Goal::Installed | Goal::Stored => self.reach_revision(daemon).await?,
        }
        let snapshot = daemon.switch.snapshot();
        self.wait_for(snapshot.version(), daemon).await.map(|()| snapshot)
    }

    /// Fails if the request asks for a revision, and the host has not taken `object` as etcd has it.
    pub(super) async fn check_taken(&self, object: &Id, daemon: &Daemon) -> Answer<()> {
        let (Some(_), Some(following), Some(fleet)) =
            (self.revision, &daemon.following, daemon.switch.fleet())
        else {
            return Ok(());
        };
        self.reach_revision(daemon).await?;
        let key = following.layout.object(object);
        match fleet.status().problems().find(|problem| problem.key == key) {
            Some(Problem { error, .. }) => {
                Err(Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, format!("{key}: {error}")))
            }
            None => Ok(()),
        }
    }

    async fn reach_revision(&self, daemon: &Daemon) -> Answer<()> {
        if let (Some(revision), Some(fleet)) = (self.revision, daemon.switch.fleet()) {
            let reached = self.hold_on(fleet.reached(revision), daemon);
            tokio::time::timeout(self.limit, reached).await.map_err(|_| {
                let cause = format!("revision {revision} has not come from etcd");
                Refusal::new(StatusCode::GATEWAY_TIMEOUT, cause).help("/v1/status says why not")
            })??;
        }
        Ok(())
    }

    /// Waits for what the request asks of `version`, which is stored.
    pub(super) async fn wait_for(&self, version: Version, daemon: &Daemon) -> Answer<()> {
        let reached = async {
            match &self.goal {
                Goal::Stored => Ok(()),
                Goal::Installed => daemon.switch.installed(version).await,
                Goal::Active(port) => daemon.switch.port_active(port).await,
            }
        };
        let refusal = tokio::select! {
            biased;
            outcome = self.hold_on(reached, daemon) => match outcome? {
                Ok(()) => return Ok(()),
                Err(error @ SwitchError::NoSuchPort { .. }) => Refusal::new(StatusCode::NOT_FOUND, error),
                Err(error) => Refusal::new(StatusCode::BAD_GATEWAY, error),
            },
            () = tokio::time::sleep(self.limit) => self.timed_out(version, daemon),
            () = daemon.reached(Phase::Leaving) => {
                let cause = "the daemon is stopping; it will install the change when it is back";
                Refusal::new(StatusCode::SERVICE_UNAVAILABLE, cause)
            }
        };
        Err(refusal.stored_as(version))
    }

    fn timed_out(&self, version: Version, daemon: &Daemon) -> Refusal {
        let status = daemon.switch.status();
        let (what, why) = match &self.goal {
            Goal::Active(port) => (
                format!("port `{port}` is not active"),
                status.port(port).and_then(|state| state.reason().map(String::from)),
            ),
            Goal::Stored | Goal::Installed => (
                format!("version {version} is not installed"),
                status.outage().map(ToString::to_string),
            ),
        };
        let why = why.unwrap_or_else(|| "the switch has not answered yet".to_owned());
        let cause = format!("{what} after {} s: {why}", self.limit.as_secs_f64());
        Refusal::new(StatusCode::GATEWAY_TIMEOUT, cause)
            .help("the daemon keeps trying; `timeout` allows a longer wait")
    }
}
