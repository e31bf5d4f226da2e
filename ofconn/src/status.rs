//! What the switch has confirmed, and what it has not.

use std::collections::BTreeMap;
use std::sync::Arc;

use flowsnap_compile::Program;
use flowsnap_engine::{
    Device, DeviceId, Kind, Link, LinkState, Map, Name, ObjectId, PortCause, Snapshot, Version,
};
use flowsnap_flow::OfPort;

use crate::openflow::Stop;
use crate::reconcile::Problem;
use crate::{Error, Repair};

const RESTORING: &str =
    "`other_config:flow-restore-wait` is set, and a switch that started so forwards nothing new";

/// Whether a port carries traffic.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortState {
    /// Its device is there, and the switch has confirmed its flows.
    Active,
    /// It will become active unprompted once this reason is gone.
    Pending(Arc<str>),
    /// The switch refused it, for this reason.
    Failed(Arc<str>),
    /// It is on another host.
    Remote,
}

impl PortState {
    /// One of `active`, `pending`, `failed` and `remote`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Pending(_) => "pending",
            Self::Failed(_) => "failed",
            Self::Remote => "remote",
        }
    }

    /// Why it is pending or has failed.
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Pending(reason) | Self::Failed(reason) => Some(reason),
            Self::Active | Self::Remote => None,
        }
    }
}

/// The program that a bridge has confirmed, or why none can be relied on.
pub(crate) type Confirmation = Result<Arc<Program>, Hindrance>;

/// Why a port is not active, as a word and as a sentence.
type Hindrance = (PortCause, Arc<str>);

/// The state of the switch at one moment. Making one costs nothing for each port.
#[derive(Clone)]
pub struct Status {
    /// The newest program that the connector has looked at.
    pub(crate) program: Arc<Program>,
    pub(crate) bridges: BTreeMap<Name, Confirmation>,
    /// The ports that `ovs-ofctl mod-port` would show as stopped, on the bridges that have any.
    pub(crate) stopped: BTreeMap<Name, Map<OfPort, Stop>>,
    /// The newest version of which the switch has confirmed all that it will.
    pub(crate) settled: Option<Version>,
    pub(crate) installed: Option<Version>,
    pub(crate) outage: Option<Error>,
    /// The switch forwards nothing new until `flow-restore-wait` is cleared.
    pub(crate) is_restoring: bool,
    pub(crate) problems: Arc<[Problem]>,
    /// The last few, oldest first.
    pub(crate) repairs: Arc<[Repair]>,
    /// Set when the connector ends, to the reason.
    pub(crate) end: Option<Error>,
}

impl Status {
    pub(crate) fn new(program: Arc<Program>, outage: Error) -> Self {
        Self {
            program,
            bridges: BTreeMap::new(),
            stopped: BTreeMap::new(),
            settled: None,
            installed: None,
            outage: Some(outage),
            is_restoring: false,
            problems: Arc::default(),
            repairs: Arc::default(),
            end: None,
        }
    }

    /// The newest configuration that the connector has looked at.
    pub fn snapshot(&self) -> &Snapshot {
        self.program.snapshot()
    }

    /// Whether the database and every bridge are connected.
    pub fn is_connected(&self) -> bool {
        self.outage.is_none()
    }

    /// Why they are not.
    pub fn outage(&self) -> Option<&Error> {
        self.outage.as_ref()
    }

    /// The newest version that the switch has confirmed, for every port whose device exists and
    /// apart from earlier versions' [`problems`](Self::problems).
    pub fn installed_version(&self) -> Option<Version> {
        self.installed
    }

    /// The newest version that the switch has answered for, be it with a refusal. The
    /// [`problems`](Self::problems) are those of this version.
    pub fn settled_version(&self) -> Option<Version> {
        self.settled
    }

    /// Each of the [`problems`](Self::problems), with the objects that it keeps from the switch.
    pub fn problems_with_objects(&self) -> impl Iterator<Item = (&Error, Vec<ObjectId>)> {
        self.problems.iter().map(|it| (&it.error, it.objects(self.snapshot()).collect()))
    }

    /// What the switch refuses at present. Each lasts until its cause is mended.
    pub fn problems(&self) -> impl Iterator<Item = &Error> {
        self.problems.iter().map(|problem| &problem.error)
    }

    /// The problem that keeps one object from the switch, if it has one.
    pub fn refusal_of(&self, kind: Kind, name: &str) -> Option<&Error> {
        let is_about_it =
            |it: &&Problem| it.objects(self.snapshot()).any(|id| id.0 == kind && id.1 == *name);
        self.problems.iter().find(is_about_it).map(|problem| &problem.error)
    }

    /// How many flows the bridges were last confirmed to need.
    pub fn flows(&self) -> usize {
        let table = |(name, confirmed): (&Name, &Confirmation)| {
            Some(confirmed.as_ref().ok()?.tables().get(name)?.len())
        };
        self.bridges.iter().filter_map(table).sum()
    }

    /// The state of one port, if the connector has seen it in the configuration.
    pub fn port(&self, name: &str) -> Option<PortState> {
        let snapshot = self.program.snapshot();
        if !snapshot.is_local(snapshot.ports().get(name)?) {
            return Some(PortState::Remote);
        }
        let has_failed = |link: &Link| matches!(link.state, LinkState::Failed(_));
        Some(match self.hindrance(name) {
            None => PortState::Active,
            Some((_, reason)) if snapshot.link(name).is_some_and(has_failed) => {
                PortState::Failed(reason)
            }
            Some((_, reason)) => PortState::Pending(reason),
        })
    }

    /// Why a port is pending or has failed.
    pub fn port_cause(&self, name: &str) -> Option<PortCause> {
        let snapshot = self.snapshot();
        snapshot.ports().get(name).filter(|port| snapshot.is_local(port))?;
        self.hindrance(name).map(|(cause, _)| cause)
    }

    /// Whether a port's link is up, if the switch is there to say so.
    pub fn is_link_up(&self, name: &str) -> Option<bool> {
        self.snapshot()
            .link(name)?
            .is_up
            .filter(|_| self.port_cause(name) != Some(PortCause::SwitchAway))
    }

    /// What keeps a local port from being active.
    fn hindrance(&self, name: &str) -> Option<Hindrance> {
        let (snapshot, id) = (self.snapshot(), DeviceId::Port(name.into()));
        let Some((link, device)) = snapshot.links().get(&id).zip(snapshot.devices().get(&id))
        else {
            return Some(self.unconfirmed(None));
        };
        let cause = link.cause.unwrap_or(PortCause::Installing);
        if let LinkState::Waiting(reason) | LinkState::Failed(reason) = &link.state {
            return Some((cause, reason.clone()));
        }
        match self.bridges.get(&device.bridge) {
            Some(Ok(_)) if self.is_restoring => Some((PortCause::Restoring, RESTORING.into())),
            Some(Ok(has)) if same_port(snapshot, has.snapshot(), name, &id) => {
                let hindrance = link.hindrance.clone().map(|reason| (cause, reason));
                hindrance.or_else(|| {
                    Some((PortCause::Stopped, self.stop(device, link.number()?)?.into()))
                })
            }
            Some(Err(hindrance)) => Some(hindrance.clone()),
            _ => Some(self.unconfirmed(Some(&device.bridge))),
        }
    }

    fn unconfirmed(&self, bridge: Option<&Name>) -> Hindrance {
        match (&self.outage, bridge.and_then(|name| self.rejection_by(name))) {
            (Some(outage), _) => (PortCause::SwitchAway, outage.to_string().into()),
            (None, Some(error)) => (PortCause::Refused, error.to_string().into()),
            (None, None) => (PortCause::Installing, "the switch has not confirmed it yet".into()),
        }
    }

    pub(crate) fn rejection_by(&self, bridge: &Name) -> Option<&Error> {
        self.problems.iter().find(|it| it.is_with_flows_of(bridge)).map(|problem| &problem.error)
    }

    fn stop(&self, device: &Device, number: OfPort) -> Option<&'static str> {
        Some(match self.stopped.get(&device.bridge)?.get(&number)? {
            Stop::NoReceive => "`ovs-ofctl mod-port` has set `no-receive` on it",
            Stop::NoForward => "`ovs-ofctl mod-port` has set `no-forward` on it",
        })
    }

    /// The state of every port, by name.
    pub fn ports(&self) -> impl Iterator<Item = (&Name, PortState)> {
        self.program.snapshot().ports().keys().filter_map(|name| Some((name, self.port(name)?)))
    }

    /// How a wait for `version` ends, if it does.
    pub(crate) fn verdict_on(&self, version: Version) -> Option<Result<(), Error>> {
        if self.settled < Some(version) {
            return self.end.clone().map(Err);
        }
        let caused = self.problems.iter().find(|problem| problem.fails(version, self.snapshot()));
        Some(caused.map_or(Ok(()), |problem| Err(problem.error.clone())))
    }

    /// How a wait for `port`, as of `version` or later, ends, if it does.
    pub(crate) fn verdict_on_port(
        &self,
        port: &str,
        version: Version,
    ) -> Option<Result<(), Error>> {
        match (self.settled >= Some(version)).then(|| self.port(port)) {
            Some(Some(PortState::Active)) => Some(Ok(())),
            Some(Some(PortState::Failed(reason))) => Some(Err(Error::Refused {
                what: format!("port `{port}`"),
                reason: (*reason).into(),
            })),
            Some(Some(PortState::Remote) | None) => Some(Err(Error::no_such_port(port))),
            Some(Some(PortState::Pending(_))) | None => self.end.clone().map(Err),
        }
    }

    pub(crate) fn same_as(&self, other: &Self) -> bool {
        let same_bridge = |((a, x), (b, y)): ((&Name, &Confirmation), (&Name, &Confirmation))| {
            a == b && x.as_ref().map(Arc::as_ptr) == y.as_ref().map(Arc::as_ptr)
        };
        Arc::ptr_eq(&self.program, &other.program)
            && (self.settled, &self.outage, &self.end) == (other.settled, &other.outage, &other.end)
            && (self.is_restoring, &self.problems) == (other.is_restoring, &other.problems)
            && self.repairs.last() == other.repairs.last()
            && self.stopped == other.stopped
            && self.bridges.len() == other.bridges.len()
            && self.bridges.iter().zip(&other.bridges).all(same_bridge)
    }
}

fn same_port(a: &Snapshot, b: &Snapshot, name: &str, id: &DeviceId) -> bool {
    let seat = |it: &Snapshot| it.links().get(id).map(|link| (link.number(), link.zone));
    let needs_zone = a.ports().get(name).is_some_and(|port| port.network().is_some());
    seat(a) == seat(b)
        && seat(b).is_some_and(|(_, zone)| zone.is_some() || !needs_zone)
        && a.ports().get(name) == b.ports().get(name)
        && a.devices().get(id) == b.devices().get(id)
}

impl std::fmt::Debug for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Status")
            .field("installed", &self.installed)
            .field("outage", &self.outage)
            .field("problems", &self.problems)
            .finish_non_exhaustive()
    }
}
