//! Checks that objects fit together, starting from the ones that changed.

use std::iter;

use super::Edited;
use super::claim::{Claim, ObjectId, Reference, claims, references};
use super::index::Index;
use crate::error::{Result, refuse};
use crate::sharing::Station;
use crate::{
    BridgeMode, Change, ConfigError, DEFAULT_BRIDGE, FlowSet, Kind, Map, Mirror, Name, Object,
    Port, Provider, Snapshot, check,
};

/// How many mirrors the switch lets one bridge have.
const MAX_MIRRORS: usize = 32;

/// An edited configuration that may not be valid.
pub(super) struct Candidate<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) index: &'a Index,
}

impl Candidate<'_> {
    /// Checks all that these edits may have broken.
    pub(super) fn check(&self, edits: &[Edited]) -> Result<()> {
        ConfigError::gather(edits.iter().map(|edit| self.check_edit(edit)))?;
        self.check_neighbours(edits)
    }

    /// Refuses each MAC that is further past its limit than `before`, and blames a port that joined.
    pub(super) fn check_crowds(
        &self,
        before: &Map<Station, usize>,
        edits: &[Edited],
    ) -> Result<()> {
        let (ports, here) = (self.snapshot.ports(), self.snapshot.host());
        let grown = before.diff(&self.snapshot.crowded_macs).filter(|it| it.new > it.old);
        ConfigError::gather(grown.filter_map(|Change { key: station, new, .. }| {
            edits.iter().rev().find_map(|Edited { id: (kind, name), old }| {
                let port =
                    ports.get(name).filter(|it| *kind == Kind::Port && station.has(it, here))?;
                let was_one = matches!(old, Some(Object::Port(old)) if station.has(old, here));
                (!was_one).then_some(Err(station.refuse(name, port, *new?)))
            })
        }))
    }

    fn check_edit(&self, Edited { id: id @ (kind, name), old }: &Edited) -> Result<()> {
        if let Some(Object::Mirror(old)) = old {
            self.check_again(iter::once((Kind::Port, old.output.clone())))?;
        }
        let Some(new) = self.snapshot.config.get(*kind, name) else {
            if *kind == Kind::Bridge && self.snapshot.bridges.contains_key(name) {
                // `br-int` is no longer declared, but the networks still imply it.
                return self.check_again(self.index.referrers(self.snapshot, id));
            }
            return self.check_unused(id);
        };
        check::object(name, &new)
            .and_then(|()| self.check_references(&new))
            .and_then(|()| self.check_claims(id, &new))
            .and_then(|()| self.check_fit(name, &new))
            .map_err(|error| error.in_object(*kind, name))?;
        if old.as_ref().is_some_and(|old| may_break_referrers(old, &new)) {
            self.check_again(self.index.referrers(self.snapshot, id))?;
        }
        Ok(())
    }

    /// Some objects bear on others that do not name them. All of those are few.
    fn check_neighbours(&self, edits: &[Edited]) -> Result<()> {
        let snapshot = self.snapshot;
        let edited = |kind| edits.iter().any(|edit| edit.id.0 == kind);
        self.check_vxlan_ports(edits)?;
        if edited(Kind::Host) || edited(Kind::Network) {
            self.check_again(self.index.tunnels.iter().map(|name| (Kind::Port, name.clone())))?;
        }
        if edited(Kind::Bridge) || edited(Kind::Network) {
            if snapshot.networks_bridge.is_none() && !snapshot.networks().is_empty() {
                let cause = "there are networks, but no bridge is in mode `networks`";
                return Err(ConfigError::new(cause)
                    .suggest("set `mode = \"networks\"` on this bridge or another")
                    .in_key("mode")
                    .in_object(Kind::Bridge, DEFAULT_BRIDGE));
            }
            if !snapshot.bridges.contains_key(DEFAULT_BRIDGE) {
                self.check_unused(&(Kind::Bridge, DEFAULT_BRIDGE.into()))?;
            }
            self.index.providers.keys().try_for_each(|bridge| self.check_datapath(bridge))?;
        }
        let sets = edits.iter().filter(|edit| edit.id.0 == Kind::FlowSet);
        let sets = sets.filter_map(|edit| snapshot.flow_sets().get(&edit.id.1));
        check::action_set::check(&snapshot.config, sets.map(|set| set.bridge()))
    }

    fn check_again(&self, mut ids: impl Iterator<Item = ObjectId>) -> Result<()> {
        ids.try_for_each(|(kind, name)| match self.snapshot.config.get(kind, &name) {
            Some(object) => self.check_fit(&name, &object).map_err(|e| e.in_object(kind, &name)),
            None => Ok(()),
        })
    }

    fn check_unused(&self, id @ (kind, name): &ObjectId) -> Result<()> {
        let config = &self.snapshot.config;
        let Some((user_kind, user)) = self.index.referrers(self.snapshot, id).next() else {
            return Ok(());
        };
        let (noun, user_noun) = (kind.noun(), user_kind.noun());
        let mut error =
            ConfigError::new(format!("{noun} `{name}` is gone, but {user_noun} `{user}` uses it"))
                .suggest(format!("keep the {noun}, or change the {user_noun} at the same time"));
        if let Some(object) = config.get(user_kind, &user) {
            let is_it = |reference: &Reference| reference.kind == *kind && reference.name == name;
            if let Some(reference) = references(&object).into_iter().find(is_it) {
                error = reference.blame(error);
            }
        }
        Err(error.in_object(user_kind, &user))
    }

    fn check_references(&self, object: &Object) -> Result<()> {
        let config = &self.snapshot.config;
        let defined = |reference: &Reference| match reference.kind {
            // An undeclared `br-int` counts, so that its misuse gets the better message.
            Kind::Bridge => self.snapshot.bridges.contains_key(reference.name),
            kind => config.contains(kind, reference.name),
        };
        match references(object).iter().find(|reference| !defined(reference)) {
            Some(missing) => {
                Err(missing.blame(check::undefined(config, missing.kind, missing.name)))
            }
            None => Ok(()),
        }
    }

    /// The first holder keeps a claim. A later one was edited just now, and so is checked too.
    fn check_claims(&self, id: &ObjectId, object: &Object) -> Result<()> {
        for (position, claim) in claims(self.snapshot, &id.1, object).iter().enumerate() {
            let Some(holder) = self.index.holders(claim).first().filter(|first| *first != id)
            else {
                continue;
            };
            let (Object::FlowSet(set), Claim::Flow { .. }) = (object, claim) else {
                return Err(claim.taken_by(holder));
            };
            let flow = &set.flows()[position];
            let other = self.snapshot.flow_sets().get(&holder.1);
            if other.is_some_and(|other| other.flows().binary_search(flow).is_err()) {
                return Err(claim.taken_by(holder).in_item(flow).in_key("flows"));
            }
        }
        Ok(())
    }

    /// Checks an object against the contents of others. Missing ones are not its concern.
    fn check_fit(&self, name: &Name, object: &Object) -> Result<()> {
        match object {
            Object::Host(host) => self.check_vtep(host),
            Object::Network(network) => network.provider().map_or(Ok(()), |provider| {
                self.check_provider(provider).map_err(|error| error.in_key("provider"))
            }),
            Object::Port(port) if self.snapshot.is_local(port) => {
                check_device_name(name, port)?;
                self.check_tunnel(port)?;
                self.check_number(port)?;
                self.check_port_bridge(name, port)
            }
            Object::Port(port) => {
                self.check_reachable(port).and(self.check_port_bridge(name, port))
            }
            Object::Mirror(mirror) => self.check_mirror(mirror),
            Object::FlowSet(set) => self.check_flow_bridge(set),
            Object::Bridge(_)
            | Object::AddressSet(_)
            | Object::Group(_)
            | Object::Expectation(_) => Ok(()),
        }
    }

    fn check_provider(&self, Provider { bridge: name, .. }: &Provider) -> Result<()> {
        match self.snapshot.bridges.get(name) {
            Some(bridge) if bridge.mode() == BridgeMode::Networks => refuse(
                "bridge",
                format!("`{name}` is the networks' bridge"),
                "name the bridge that holds the uplink",
            ),
            _ => Ok(()),
        }
    }

    fn check_datapath(&self, provider: &Name) -> Result<()> {
        let datapath = |name| {
            let datapath = self.snapshot.bridges.get(name)?.datapath()?;
            Some(if datapath.is_empty() { "system" } else { datapath })
        };
        let Some(networks) = self.snapshot.networks_bridge() else { return Ok(()) };
        match (datapath(provider), datapath(networks)) {
            (Some(theirs), Some(ours)) if theirs != ours => refuse(
                "datapath",
                format!("patch ports cannot join this bridge to `{networks}`, on another datapath"),
                "give both the same `datapath`",
            )
            .map_err(|error| error.in_object(Kind::Bridge, provider)),
            _ => Ok(()),
        }
    }

    fn check_reachable(&self, port: &Port) -> Result<()> {
        let (Some(network), Some(host)) = (port.network(), port.host()) else { return Ok(()) };
        let is_overlay = self.snapshot.networks().get(network).is_some_and(|n| n.vni.is_some());
        if is_overlay && self.snapshot.hosts().get(host).is_some_and(|host| host.vtep.is_none()) {
            let cause = format!("host `{host}` has no `vtep`, so `{network}` cannot reach it");
            return refuse("host", cause, format!("add a `vtep` to host `{host}`"));
        }
        Ok(())
    }

    /// Guests and mirrors' outputs share the numbers of the networks' bridge, but claim them apart.
    fn check_number(&self, port: &Port) -> Result<()> {
        let shared = &self.snapshot.networks_bridge;
        let rival = match (port.ofport, &port.bridge) {
            (Some(number), None) if shared.is_some() => {
                Claim::Number { bridge: shared.clone(), number }
            }
            (Some(number), own @ Some(_)) if own == shared => {
                Claim::Number { bridge: None, number }
            }
            _ => return Ok(()),
        };
        self.index.holders(&rival).first().map_or(Ok(()), |holder| Err(rival.taken_by(holder)))
    }

    fn check_mirror(&self, mirror: &Mirror) -> Result<()> {
        let ports = self.snapshot.ports();
        let Some(output) = ports.get(&mirror.output) else { return Ok(()) };
        check::mirror::output(&mirror.output, output)?;
        let Some(bridge) = output.bridge().filter(|_| self.snapshot.is_local(output)) else {
            return Ok(());
        };
        let outputs = self.snapshot.mirrors().values().filter_map(|it| ports.get(&it.output));
        let beside = outputs.filter(|it| it.bridge() == Some(bridge) && self.snapshot.is_local(it));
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

    fn check_port_bridge(&self, port_name: &Name, port: &Port) -> Result<()> {
        let is_output = || {
            self.index.referrers(self.snapshot, &(Kind::Port, port_name.clone())).next().is_some()
        };
        let Some(name) = port.bridge() else { return Ok(()) };
        match self.snapshot.bridges.get(name) {
            Some(bridge) if bridge.external => refuse(
                "bridge",
                format!("bridge `{name}` is external, so flowsnap adds no ports to it"),
                "leave this port to the bridge's owner, or remove `external`",
            ),
            Some(bridge) if bridge.mode() == BridgeMode::Networks && !is_output() => refuse(
                "bridge",
                format!(
                    "`{name}` is the networks' bridge, where a plain port would get no traffic"
                ),
                "put `network` in place of `bridge`, use another bridge, or make it a mirror's `output`",
            ),
            _ => Ok(()),
        }
    }

    fn check_flow_bridge(&self, set: &FlowSet) -> Result<()> {
        let name = set.bridge();
        match self.snapshot.bridges.get(name) {
            Some(bridge) if bridge.mode() != BridgeMode::Flows => refuse(
                "bridge",
                format!("bridge `{name}` is not in mode `flows`"),
                "set `mode = \"flows\"` on it, or use another bridge",
            ),
            _ => Ok(()),
        }
    }
}

fn check_device_name(name: &str, port: &Port) -> Result<()> {
    if port.iface_id.is_some() {
        return Ok(());
    }
    let device = port.interface.as_deref().unwrap_or(name);
    if device == DEFAULT_BRIDGE {
        let cause = format!("the device name `{device}` is kept for the networks' bridge");
        return refuse("interface", cause, "choose another");
    }
    check::device_name(device)
        .map_err(|error| error.suggest("name the device with `interface`, or bind with `iface_id`"))
}

/// Whether the objects that refer to one must be checked again. They may be many, so a change
/// that cannot concern them must not cost a visit to each.
fn may_break_referrers(old: &Object, new: &Object) -> bool {
    match (old, new) {
        (Object::Bridge(old), Object::Bridge(new)) => {
            (old.mode, old.external) != (new.mode, new.external)
        }
        (Object::Host(old), Object::Host(new)) => old.vtep.is_some() && new.vtep.is_none(),
        (Object::Network(old), Object::Network(new)) => old.vni.is_none() && new.vni.is_some(),
        (Object::Port(_), Object::Port(_)) => true,
        _ => false,
    }
}
