//! Hosts.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use crate::document::forms::{Form, address, number, optional};
use crate::document::keys::keys;
use crate::draft::{Candidate, Edited};
use crate::error::{Result, gather_faults, refuse};
use crate::spec::check::{in_range, unicast};
use crate::spec::{Hosts, Reference, Spec, Unique, Uniqueness, taken};
use crate::{Family, Kind, Name, Settings, Snapshot};

pub(crate) const DEFAULT_VXLAN_PORT: u16 = 4789;
const UDP_PORTS: RangeInclusive<u16> = 1..=u16::MAX;

/// A machine of the fleet.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Host {
    pub(crate) vtep: Option<IpAddr>,
    /// `None` for the default, however that was spelled.
    pub(crate) vxlan_port: Option<u16>,
    labels: Settings,
}

impl Host {
    /// A host that takes part in no overlay.
    pub fn new() -> Self {
        Self::default()
    }

    /// A host with a VXLAN endpoint.
    pub fn at(vtep: impl Into<IpAddr>) -> Self {
        Self { vtep: Some(vtep.into()), ..Self::new() }
    }

    /// Sets the UDP port of the overlays, 4789 by default. All hosts must have the same.
    #[must_use]
    pub fn with_vxlan_port(self, port: u16) -> Self {
        Self { vxlan_port: Some(port).filter(|port| *port != DEFAULT_VXLAN_PORT), ..self }
    }

    /// The address of its VXLAN endpoint.
    pub fn vtep(&self) -> Option<IpAddr> {
        self.vtep
    }

    /// The UDP port of the overlays.
    pub fn vxlan_port(&self) -> u16 {
        self.vxlan_port.unwrap_or(DEFAULT_VXLAN_PORT)
    }
}

keys! {
    Host with labels = Host::new() => {
        vtep: "vtep" since 1, optional(address()), "The host's VXLAN endpoint.";
        vxlan_port: "vxlan_port" since 2, vxlan_port(),
            "The overlays' UDP port, 4789 by default. Equal on all hosts.";
    }
}

fn vxlan_port() -> Form<Option<u16>> {
    optional(number(UDP_PORTS)).refined(|port| Ok(port.filter(|it| *it != DEFAULT_VXLAN_PORT)))
}

pub(super) static VTEP: Uniqueness = Uniqueness(|vtep, holder| {
    taken(format!("the address {}", vtep.value), holder, "give each host its own").in_key("vtep")
});

impl Spec for Host {
    const KEY: &str = "hosts";
    const NOUN: &str = "host";
    const ABOUT: &str = "The machines of a fleet.";
    const SINCE: u32 = 1;
    const HOSTS: Hosts = Hosts::OfReferrers;

    fn check(&self, _: &str) -> Result<()> {
        self.vtep.map_or(Ok(()), unicast).map_err(|error| error.in_key("vtep"))?;
        in_range("vxlan_port", self.vxlan_port, UDP_PORTS)
    }

    fn references(&self) -> Vec<Reference<'_>> {
        Vec::new()
    }

    fn uniques(&self, _: &Name, _: &Snapshot) -> Vec<Unique> {
        Vec::from_iter(self.vtep.map(|vtep| VTEP.of(vtep)))
    }

    fn check_fit(&self, _: &Name, candidate: &Candidate) -> Result<()> {
        let Some(vtep) = self.vtep else { return Ok(()) };
        let count = |family| candidate.index.vteps.get(&family).copied().unwrap_or(0);
        let ours = count(Family::of(vtep));
        let others = count(Family::Ipv4) + count(Family::Ipv6) - ours;
        if others == 0 {
            return Ok(());
        }
        let cause = format!("{vtep} is of another IP version than {others} of the hosts' `vtep`s");
        refuse("vtep", cause, "one tunnel port serves all hosts: use one version for all")
    }

    fn may_break_referrers(&self, old: &Self) -> bool {
        old.vtep.is_some() && self.vtep.is_none()
    }

    /// A tunnel sends to the UDP port that it listens on, so hosts that differ cannot hear each other.
    fn check_together(candidate: &Candidate, edits: &[Edited]) -> Result<()> {
        if candidate.index.vxlan_ports.len() < 2 {
            return Ok(());
        }
        let hosts = candidate.snapshot.hosts();
        let edited = edits.iter().filter(|edit| edit.id.0 == Kind::Host).map(|edit| &edit.id.1);
        let edited = BTreeSet::from_iter(edited);
        // The hosts that were left alone agree. If there are none, the odd ones out are at fault.
        let left_alone = hosts.iter().find(|(name, _)| !edited.contains(name));
        let backing = |host: &Host| {
            (candidate.index.vxlan_ports.get(&host.vxlan_port()), host.vxlan_port.is_none())
        };
        let commonest = || hosts.iter().rev().max_by_key(|(_, host)| backing(host));
        let Some((other, usual)) = left_alone.or_else(commonest) else { return Ok(()) };
        let port_of = |host: &Host| match host.vxlan_port {
            Some(port) => port.to_string(),
            None => format!("{} (the default)", host.vxlan_port()),
        };
        gather_faults(edited.into_iter().map(|name| {
            let Some(odd) = hosts.get(name).filter(|it| it.vxlan_port != usual.vxlan_port) else {
                return Ok(());
            };
            let (odd, usual) = (port_of(odd), port_of(usual));
            let cause = format!(
                "host `{name}` has the VXLAN port {odd} and host `{other}` has {usual}, \
             so they could not hear each other"
            );
            refuse("vxlan_port", cause, "give all hosts the same `vxlan_port`, in one change")
                .map_err(|error| error.in_object(Kind::Host, name))
        }))
    }
}

impl Candidate<'_> {
    /// Refuses the key `host`, if that is another host and the overlay `network` cannot reach it.
    pub(crate) fn check_reachable(&self, network: &Name, host: &Name) -> Result<()> {
        let snapshot = self.snapshot;
        let is_overlay = snapshot.networks().get(network).is_some_and(|it| it.vni.is_some());
        let lacks_vtep = snapshot.hosts().get(host).is_some_and(|host| host.vtep.is_none());
        if is_overlay && lacks_vtep && !snapshot.is_here(Some(host)) {
            let cause = format!("host `{host}` has no `vtep`, so `{network}` cannot reach it");
            return refuse("host", cause, format!("add a `vtep` to host `{host}`"));
        }
        Ok(())
    }
}
