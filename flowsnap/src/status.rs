//! The state of the switch, in one shape for Open vSwitch and the embedded one.

use std::collections::BTreeSet;
use std::mem;
use std::sync::{Arc, OnceLock};

use flowsnap_engine::cell::Watcher;
use flowsnap_engine::{excesses, overload};
use flowsnap_ofconn as ofconn;

use crate::ovs::Repair;
use crate::{Kind, Name, PortCause, PortState, Program, Snapshot, SwitchError, Version};

/// The state of the switch at one moment. Getting one costs nothing for each port.
#[derive(Debug, Clone)]
pub struct Status {
    source: Source,
    /// The limits that the configuration is past, once someone has asked.
    excesses: OnceLock<Vec<SwitchError>>,
}

#[derive(Debug, Clone)]
enum Source {
    Ovs(Box<ofconn::Status>),
    /// The embedded switch has every device, and refuses nothing that was compiled.
    Embedded(Arc<Program>),
}

impl Status {
    pub(crate) fn of_ovs(status: ofconn::Status) -> Self {
        Self { source: Source::Ovs(Box::new(status)), excesses: OnceLock::new() }
    }

    pub(crate) fn of_embedded(program: Arc<Program>) -> Self {
        Self { source: Source::Embedded(program), excesses: OnceLock::new() }
    }

    /// Whether the switch's database and every bridge are connected.
    pub fn is_connected(&self) -> bool {
        self.outage().is_none()
    }

    /// Why they are not.
    pub fn outage(&self) -> Option<&SwitchError> {
        self.ovs()?.outage()
    }

    /// What the switch refuses at present, and then each limit that a stored configuration is
    /// [past](SwitchError::PastLimit). Each lasts until its cause is mended.
    pub fn problems(&self) -> impl Iterator<Item = &SwitchError> {
        let snapshot = self.snapshot();
        let describe = || excesses(snapshot).map(SwitchError::past_limit).collect();
        let refusals = self.ovs().into_iter().flat_map(ofconn::Status::problems);
        refusals.chain(self.excesses.get_or_init(describe))
    }

    /// The newest version that the switch has confirmed.
    pub fn installed_version(&self) -> Option<Version> {
        match &self.source {
            Source::Ovs(status) => status.installed_version(),
            Source::Embedded(program) => {
                overload(program.snapshot()).is_none().then(|| program.snapshot().version())
            }
        }
    }

    /// How many flows the switch has confirmed, on all bridges.
    pub fn flows(&self) -> usize {
        match &self.source {
            Source::Ovs(status) => status.flows(),
            Source::Embedded(program) => program.flow_count(),
        }
    }

    /// The state of one port, once it has been compiled.
    pub fn port(&self, name: &str) -> Option<PortState> {
        match &self.source {
            Source::Ovs(status) => status.port(name),
            Source::Embedded(program) => {
                let snapshot = program.snapshot();
                let is_local = snapshot.is_local(snapshot.ports().get(name)?);
                Some(match overload(snapshot) {
                    _ if !is_local => PortState::Remote,
                    Some(reason) => PortState::Pending(reason.into()),
                    None => PortState::Active,
                })
            }
        }
    }

    /// Why a port is pending or has failed, as one of a few fixed causes.
    pub fn port_cause(&self, name: &str) -> Option<PortCause> {
        match self.ovs() {
            Some(status) => status.port_cause(name),
            None => self.port(name)?.reason().map(|_| PortCause::SwitchAway),
        }
    }

    /// Whether a local port's link is up. `None` while the switch does not say.
    pub fn is_link_up(&self, name: &str) -> Option<bool> {
        match self.ovs() {
            Some(status) => status.is_link_up(name),
            None => (self.port(name)? == PortState::Active).then_some(true),
        }
    }

    /// The problem that keeps one object from the switch, if it has one.
    pub fn refusal_of(&self, kind: Kind, name: &str) -> Option<&SwitchError> {
        self.ovs()?.refusal_of(kind, name)
    }

    /// The state of every port, by name.
    pub fn ports(&self) -> impl Iterator<Item = (&Name, PortState)> {
        let ports: Box<dyn Iterator<Item = _> + Send> = match &self.source {
            Source::Ovs(status) => Box::new(status.ports()),
            Source::Embedded(program) => {
                let names = program.snapshot().ports().keys();
                Box::new(names.filter_map(|name| Some((name, self.port(name)?))))
            }
        };
        ports
    }

    /// The ports whose state or [link](crate::Snapshot::link) may not be what it was in `earlier`,
    /// those that have come or gone included. It costs what changed, unless a bridge or the whole
    /// switch has come or gone: then it is all of them.
    pub fn ports_changed_since(&self, earlier: &Self) -> impl Iterator<Item = Name> + use<> {
        let ports: BTreeSet<Name> = match self.ovs().zip(earlier.ovs()) {
            Some((now, earlier)) => now.ports_changed_since(earlier),
            None => ofconn::ports_that_differ(earlier.snapshot(), self.snapshot()).collect(),
        };
        ports.into_iter()
    }

    /// The repairs that were made after `earlier`, oldest first. Only the last 64 are kept.
    pub fn repairs_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a Repair> {
        let both = self.ovs().zip(earlier.ovs());
        both.into_iter().flat_map(|(now, earlier)| now.repairs_since(earlier))
    }

    fn snapshot(&self) -> &Snapshot {
        match &self.source {
            Source::Ovs(status) => status.snapshot(),
            Source::Embedded(program) => program.snapshot(),
        }
    }

    pub(crate) fn ovs(&self) -> Option<&ofconn::Status> {
        match &self.source {
            Source::Ovs(status) => Some(status),
            Source::Embedded(_) => None,
        }
    }
}

/// The status as it changes. A slow reader skips to the newest, and holds nobody up.
///
/// ```
/// async fn report_ports(switch: &flowsnap::Flowsnap) {
///     let mut subscription = switch.subscribe();
///     while let Some(status) = subscription.next().await {
///         for (name, state) in status.ports() {
///             println!("{name} is {}", state.name());
///         }
///     }
/// }
/// ```
#[derive(Debug, Clone)]
pub struct Subscription(Feed);

#[derive(Debug, Clone)]
enum Feed {
    Ovs(ofconn::Subscription),
    Embedded { programs: Watcher<Program>, fresh: bool },
}

impl Subscription {
    pub(crate) fn to_ovs(subscription: ofconn::Subscription) -> Self {
        Self(Feed::Ovs(subscription))
    }

    pub(crate) fn to_embedded(programs: Watcher<Program>) -> Self {
        Self(Feed::Embedded { programs, fresh: true })
    }

    /// The present status at first, and then each change; `None` once flowsnap has stopped.
    pub async fn next(&mut self) -> Option<Status> {
        match &mut self.0 {
            Feed::Ovs(subscription) => subscription.next().await.map(Status::of_ovs),
            Feed::Embedded { programs, fresh } => {
                let program =
                    if mem::take(fresh) { programs.latest() } else { programs.changed().await? };
                Some(Status::of_embedded(program))
            }
        }
    }
}
