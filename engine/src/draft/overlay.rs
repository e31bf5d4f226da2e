//! What the one tunnel port of the overlays asks of hosts, and of users' own tunnels.

use std::collections::BTreeSet;

use super::Edited;
use super::claim::{Claim, VXLAN_PORT};
use super::relations::Candidate;
use crate::error::{Result, refuse};
use crate::{ConfigError, Family, Host, Kind, Port};

impl Candidate<'_> {
    pub(super) fn check_vtep(&self, host: &Host) -> Result<()> {
        let Some(vtep) = host.vtep else { return Ok(()) };
        let count = |family| self.index.vteps.get(&family).copied().unwrap_or(0);
        let ours = count(Family::of(vtep));
        let others = count(Family::Ipv4) + count(Family::Ipv6) - ours;
        if others == 0 {
            return Ok(());
        }
        let cause = format!("{vtep} is of another IP version than {others} of the hosts' `vtep`s");
        refuse("vtep", cause, "one tunnel port serves all hosts: use one version for all")
    }

    /// A tunnel sends to the UDP port that it listens on, so hosts that differ cannot hear each other.
    pub(super) fn check_vxlan_ports(&self, edits: &[Edited]) -> Result<()> {
        if self.index.vxlan_ports.len() < 2 {
            return Ok(());
        }
        let hosts = self.snapshot.hosts();
        let edited = edits.iter().filter(|edit| edit.id.0 == Kind::Host).map(|edit| &edit.id.1);
        let edited = BTreeSet::from_iter(edited);
        // The hosts that were left alone agree. If there are none, the odd ones out are at fault.
        let left_alone = hosts.iter().find(|(name, _)| !edited.contains(name));
        let backing = |host: &Host| {
            (self.index.vxlan_ports.get(&host.vxlan_port()), host.vxlan_port.is_none())
        };
        let commonest = || hosts.iter().rev().max_by_key(|(_, host)| backing(host));
        let Some((other, usual)) = left_alone.or_else(commonest) else { return Ok(()) };
        let port_of = |host: &Host| match host.vxlan_port {
            Some(port) => port.to_string(),
            None => format!("{} (the default)", host.vxlan_port()),
        };
        ConfigError::gather(edited.into_iter().map(|name| {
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

    /// A user's VXLAN port must neither equal the overlays' port nor take its incoming traffic.
    pub(super) fn check_tunnel(&self, port: &Port) -> Result<()> {
        if port.device_type() != "vxlan" || self.index.overlays == 0 {
            return Ok(());
        }
        let udp_port = self.snapshot.vxlan_port();
        if port.option("dst_port").unwrap_or(VXLAN_PORT) != udp_port.to_string() {
            return Ok(());
        }
        let held = |claim: Option<Claim>| claim.is_some_and(|c| !self.index.holders(&c).is_empty());
        let (remote, key) = (port.option("remote_ip").unwrap_or_default(), port.tunnel_key());
        let our_peer = remote == "flow" || held(remote.parse().ok().map(Claim::Vtep));
        let our_key = key == "flow" || held(parse_key(key).map(Claim::Vni));
        if our_peer && our_key {
            let cause = format!(
                "this tunnel duplicates the one that carries the overlay networks, \
                 on UDP port {udp_port}"
            );
            return refuse("options", cause, "give it another `dst_port`, `remote_ip` or `key`");
        }
        Ok(())
    }
}

fn parse_key(key: &str) -> Option<u32> {
    key.strip_prefix("0x").map_or_else(|| key.parse(), |hex| u32::from_str_radix(hex, 16)).ok()
}
