//! Mirrors.

use std::sync::Arc;

use crate::collections::insert_sorted;
use crate::document::forms::{keyword, name, sorted};
use crate::document::keys::keys;
use crate::document::values::keywords;
use crate::draft::Candidate;
use crate::error::{Result, refuse};
use crate::spec::check::undefined;
use crate::spec::{Hosts, ObjectId, Reference, Review, Spec, Unique};
use crate::{
    BridgeMode, Config, ConfigError, DEFAULT_BRIDGE, Kind, Name, Port, Settings, Snapshot,
};

/// How many mirrors the switch lets one bridge have.
const MAX_MIRRORS: usize = 32;

/// Which of a port's frames a mirror copies.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MirrorDirection {
    /// Those that come from the port, even if the switch then drops them.
    From,
    /// Those that the switch sends to the port.
    To,
    /// Both.
    #[default]
    Both,
}

keywords!(MirrorDirection { From = "from", To = "to", Both = "both" });

impl MirrorDirection {
    /// Whether frames that come from a port are copied.
    pub fn copies_from(self) -> bool {
        self != Self::To
    }

    /// Whether frames that go to a port are copied.
    pub fn copies_to(self) -> bool {
        self != Self::From
    }
}

/// Copies the frames of some ports to a plain port of the same bridge.
///
/// ```
/// # use flowsnap_engine as flowsnap;
/// use flowsnap::{Mirror, MirrorDirection};
///
/// let sent_by_guests = Mirror::to("ids").port("vm1").port("vm2").with_direction(MirrorDirection::From);
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mirror {
    pub(crate) ports: Vec<Name>,
    pub(crate) direction: MirrorDirection,
    pub(crate) output: Name,
    labels: Settings,
}

impl Mirror {
    /// A mirror whose copies leave by `output`. It needs at least one [`port`](Self::port).
    pub fn to(output: impl Into<Name>) -> Self {
        Self {
            ports: Vec::new(),
            direction: MirrorDirection::default(),
            output: output.into(),
            labels: Settings::new(),
        }
    }

    /// Adds a port to watch.
    #[must_use]
    pub fn port(mut self, port: impl Into<Name>) -> Self {
        insert_sorted(&mut self.ports, port.into());
        self
    }

    /// Sets which frames are copied.
    #[must_use]
    pub fn with_direction(self, direction: MirrorDirection) -> Self {
        Self { direction, ..self }
    }

    /// The ports that it watches, sorted. Some may have been deleted since.
    pub fn ports(&self) -> &[Name] {
        &self.ports
    }

    /// Which frames are copied.
    pub fn direction(&self) -> MirrorDirection {
        self.direction
    }

    /// The port that the copies leave by.
    pub fn output(&self) -> &Name {
        &self.output
    }
}

keys! {
    Mirror with labels = Mirror::to("") => {
        ports: "ports" since 1, sorted(name()), "The ports to watch.".required_by_check();
        direction: "direction" since 1, keyword(), "Of the watched ports. Absent: `both`.";
        output: "output" since 1, name(),
            "An ordinary port, which then carries only the copies.".required();
    }
}

impl Spec for Mirror {
    const KEY: &str = "mirrors";
    const NOUN: &str = "mirror";
    const ABOUT: &str = "Copies of ports' traffic.";
    const SINCE: u32 = 1;
    const HOSTS: Hosts = Hosts::OfAnchors;
    const ON_ARRIVAL: Review<Self, Result<()>> = Some(check_watched);
    const WARNING: Review<Self, Option<ConfigError>> = Some(out_of_reach);

    fn check(&self, _: &str) -> Result<()> {
        if self.ports.is_empty() {
            return refuse("ports", "the mirror watches no port", "list at least one in `ports`");
        }
        if self.ports.contains(&self.output) {
            let cause = format!("port `{}` is both watched and the output", self.output);
            return refuse("output", cause, "send the copies to another port");
        }
        Ok(())
    }

    fn references(&self) -> Vec<Reference<'_>> {
        vec![Reference::key("output", Kind::Port, &self.output)]
    }

    fn uniques(&self, _: &Name, _: &Snapshot) -> Vec<Unique> {
        Vec::new()
    }

    fn check_fit(&self, _: &Name, candidate: &Candidate) -> Result<()> {
        let ports = candidate.snapshot.ports();
        let Some(output) = ports.get(&self.output) else { return Ok(()) };
        check_output(&self.output, output)?;
        let users =
            candidate.index.referrers(candidate.snapshot, &(Kind::Port, self.output.clone()));
        if let Some((_, service)) = users.into_iter().find(|(kind, _)| *kind == Kind::Service) {
            let cause = format!("service `{service}` is behind port `{}`", self.output);
            return refuse("output", cause, "an output carries only copies: name another port");
        }
        let Some(bridge) = output.bridge().filter(|_| candidate.snapshot.is_local(output)) else {
            return Ok(());
        };
        let outputs = candidate.snapshot.mirrors().values().filter_map(|it| ports.get(&it.output));
        let beside =
            outputs.filter(|it| it.bridge() == Some(bridge) && candidate.snapshot.is_local(it));
        if beside.count() > MAX_MIRRORS {
            let cause = format!("bridge `{bridge}` has more than {MAX_MIRRORS} mirrors");
            return refuse(
                "output",
                cause,
                "the switch allows no more: let one watch several ports",
            );
        }
        Ok(())
    }

    fn may_break_referrers(&self, _: &Self) -> bool {
        false
    }

    /// A plain port may be on the networks' bridge only as an output.
    fn upholds(&self) -> Option<ObjectId> {
        Some((Kind::Port, self.output.clone()))
    }

    fn anchors(&self) -> Vec<ObjectId> {
        vec![(Kind::Port, self.output.clone())]
    }

    /// With none of its ports here it stays whole and copies nothing, since its output may need it.
    fn local_part(self: &Arc<Self>, fleet: &Snapshot, host: Option<&Name>) -> Arc<Self> {
        let bridge_of = |name: &Name| {
            let port =
                fleet.ports().get(name).filter(|it| it.host().is_none() || it.host() == host)?;
            port.bridge().or(fleet.networks_bridge()).filter(|_| port.device_type() != "patch")
        };
        let bridge = bridge_of(&self.output);
        let mut here = Self::clone(self);
        here.ports.retain(|port| bridge_of(port) == bridge);
        if here.ports.is_empty() { Arc::clone(self) } else { Arc::new(here) }
    }
}

fn check_output(name: &str, port: &Port) -> Result<()> {
    if port.bridge.is_none() {
        let cause = format!("port `{name}` is on a network, but an output carries only copies");
        return refuse("output", cause, "name a plain port: one with `bridge`, not `network`");
    }
    not_patch(name, port).map_err(|error| error.in_key("output"))
}

/// Checks the ports that a mirror watches. Later changes may delete or move them.
fn check_watched(mirror: &Mirror, config: &Config) -> Result<()> {
    let output = config.ports().get(&mirror.output).and_then(|port| port.bridge());
    let declared = config.bridges().iter().find(|(_, it)| it.mode() == BridgeMode::Networks);
    let networks_bridge = declared.map_or(DEFAULT_BRIDGE, |(name, _)| name.as_str());
    let check = |name: &str| {
        let port = config.ports().get(name).ok_or_else(|| undefined(config, Kind::Port, name))?;
        let bridge = port.bridge().map_or(networks_bridge, |bridge| bridge.as_str());
        match output.filter(|output| output.as_str() != bridge) {
            Some(other) => Err(ConfigError::new(format!(
                "port `{name}` is on bridge `{bridge}`, and the output is on `{other}`"
            ))
            .suggest("a mirror stays within one bridge: give each bridge its own")),
            None => not_patch(name, port),
        }
    };
    let mut ports = mirror.ports.iter();
    ports.try_for_each(|name| check(name).map_err(|error| error.in_item(name).in_key("ports")))
}

/// A warning about the first watched port that is on another host than the output.
fn out_of_reach(mirror: &Mirror, config: &Config) -> Option<ConfigError> {
    let home = config.ports().get(&mirror.output)?.host()?;
    mirror.ports.iter().find_map(|name| {
        let host = config.ports().get(name)?.host().filter(|host| *host != home)?;
        let cause = format!("port `{name}` is not mirrored while it is on host `{host}`");
        let warning = ConfigError::new(cause).suggest(format!("the output is on host `{home}`"));
        Some(warning.in_item(name).in_key("ports"))
    })
}

fn not_patch(name: &str, port: &Port) -> Result<()> {
    if port.device_type() == "patch" {
        let cause = format!("`{name}` is a patch port, which Open vSwitch cannot mirror");
        return Err(
            ConfigError::new(cause).suggest("use a port where the traffic enters or leaves")
        );
    }
    Ok(())
}
