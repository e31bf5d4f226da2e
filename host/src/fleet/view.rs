//! The part of a fleet's configuration that one host needs.
//!
//! Each kind says which [`Hosts`] its objects concern. So a view has every bridge and flow set, the
//! host's own ports and mirrors, the other ports of their networks, the members of the groups that
//! their rules name, and all that these refer to.
//!
//! [`View::of`] is the specification, and costs the size of the view. [`View::follow`] gives the same
//! result. It costs the change, unless that brings a network, group, set or host into the view, or
//! takes one out.

use std::collections::{HashMap, HashSet};

use flowsnap_engine::fleet::{hosts_of, local_part, references};
use flowsnap_engine::{Config, Hosts, Kind, Name, Object, ObjectChange, Port, Snapshot};

use super::{Id, own_ports};

/// An object that ports refer to, and whether those are the host's own.
type Use = (Id, bool);

#[derive(Default)]
pub(super) struct View {
    config: Config,
    /// The networks that have a port here.
    networks: HashSet<Name>,
    /// The groups that this host's rules name as their remote.
    remote_groups: HashSet<Name>,
    /// The ports that objects of the view refer to.
    named_ports: HashSet<Name>,
    /// How many of the view's ports make each use.
    uses: HashMap<Use, usize>,
}

fn uses<'a>(port: &'a Object, fleet: &'a Snapshot) -> impl Iterator<Item = Use> + 'a {
    let is_own = matches!(port, Object::Port(port) if fleet.is_local(port));
    references(port).into_iter().map(move |id| (id, is_own))
}

/// The objects of the kinds that concern these `hosts`.
fn ids_for(hosts: Hosts, fleet: &Snapshot) -> impl Iterator<Item = (Kind, &Name)> {
    let kinds = Kind::ALL.iter().filter(move |kind| hosts_of(**kind) == hosts);
    kinds.flat_map(|&kind| fleet.config().names(kind).map(move |name| (kind, name)))
}

impl View {
    pub(super) fn of(fleet: &Snapshot) -> Self {
        let mut view = Self::default();
        // The bridges in effect, so that a hypervisor finds `br-int` before the first port is here.
        for (name, bridge) in fleet.bridges().iter() {
            view.config.put(name, Object::Bridge(bridge.clone()));
        }
        let own = Vec::from_iter(own_ports(fleet));
        own.iter()
            .filter_map(|name| fleet.ports().get(*name))
            .for_each(|it| view.note_needs(it, fleet));
        let neighbours = view.networks.iter().flat_map(|network| fleet.ports_on(network).iter());
        let peers = view.remote_groups.iter().flat_map(|group| fleet.members(group).iter());
        let ports = own.into_iter().chain(neighbours).chain(peers).map(|name| (Kind::Port, name));
        let everywhere = ids_for(Hosts::All, fleet);
        let roots = ports.chain(everywhere).chain(fleet.host().map(|name| (Kind::Host, name)));
        let roots = roots.map(|(kind, name)| (kind, name.clone())).collect();
        view.include(roots, fleet);
        for (kind, name) in ids_for(Hosts::OfFirstReference, fleet) {
            view.include_if_attached(kind, name, fleet);
        }
        view
    }

    pub(super) fn config(&self) -> &Config {
        &self.config
    }

    fn note_needs(&mut self, own: &Port, fleet: &Snapshot) {
        self.networks.extend(own.network().cloned());
        let groups = own.groups().iter().filter_map(|name| fleet.config().get(Kind::Group, name));
        let remotes = groups.flat_map(|group| references(&group));
        self.remote_groups.extend(remotes.filter(|id| id.0 == Kind::Group).map(|id| id.1));
    }

    fn include(&mut self, mut wanted: Vec<Id>, fleet: &Snapshot) {
        while let Some((kind, name)) = wanted.pop() {
            if self.config.contains(kind, &name) {
                continue;
            }
            let Some(object) = fleet.config().get(kind, &name) else { continue };
            if kind == Kind::Port {
                uses(&object, fleet).for_each(|used| *self.uses.entry(used).or_default() += 1);
            }
            wanted.extend(self.put(name, object));
        }
    }

    /// Includes what is for this host of an object, if the first that it refers to is here.
    fn include_if_attached(&mut self, kind: Kind, name: &Name, fleet: &Snapshot) {
        let is_here = |(kind, name): &Id| match kind {
            Kind::Port => fleet.ports().get(name).is_some_and(|port| fleet.is_local(port)),
            _ => self.config.contains(*kind, name),
        };
        let object = fleet.config().get(kind, name);
        let attached = object.filter(|object| references(object).first().is_some_and(is_here));
        if let Some(part) = attached.and_then(|object| local_part(&object, fleet)) {
            let wanted = self.put(name.clone(), part);
            self.include(wanted, fleet);
        }
    }

    /// Adds an object, and returns what it refers to.
    fn put(&mut self, name: Name, object: Object) -> Vec<Id> {
        let referred = references(&object);
        let ports = referred.iter().filter(|(kind, _)| *kind == Kind::Port);
        self.named_ports.extend(ports.map(|(_, port)| port.clone()));
        self.config.put(name, object);
        referred
    }

    /// Turns the view of `before` into that of `after`.
    pub(super) fn follow(&mut self, before: &Snapshot, after: &Snapshot) {
        let mut changes = before.config().diff(after.config());
        let same_bridges = before.bridges().diff(after.bridges()).next().is_none();
        if !(same_bridges && changes.all(|change| self.absorb(change, after))) {
            *self = Self::of(after);
        }
    }

    /// Takes in a change, unless it alters what else the view needs.
    fn absorb(
        &mut self,
        ObjectChange { kind, name, new, .. }: ObjectChange,
        fleet: &Snapshot,
    ) -> bool {
        match (hosts_of(kind), self.config.get(kind, &name), new) {
            (Hosts::OfPeers, old, new) => self.absorb_port(name, old, new, fleet),
            (Hosts::OfReferrers, None, _) => kind != Kind::Host || fleet.host() != Some(&name),
            (Hosts::OfFirstReference, ..) => false,
            (Hosts::None, ..) => true,
            (_, Some(old), Some(new)) if references(&old) == references(&new) => {
                self.config.put(name, new);
                true
            }
            _ => false,
        }
    }

    fn absorb_port(
        &mut self,
        name: Name,
        old: Option<Object>,
        new: Option<Object>,
        fleet: &Snapshot,
    ) -> bool {
        let is_named = self.named_ports.contains(&name);
        let new = new
            .filter(|new| is_named || matches!(new, Object::Port(port) if self.wants(port, fleet)));
        let mut same_needs = true;
        for used in new.iter().flat_map(|port| uses(port, fleet)) {
            same_needs &= self.uses.get_mut(&used).map(|count| *count += 1).is_some();
        }
        for used in old.iter().flat_map(|port| uses(port, fleet)) {
            let count = self.uses.get_mut(&used).filter(|count| **count > 1);
            same_needs &= count.map(|count| *count -= 1).is_some();
        }
        let is_own = |port: &Object| matches!(port, Object::Port(port) if fleet.is_local(port));
        let may_have_attachments = old.iter().chain(&new).any(is_own)
            && ids_for(Hosts::OfFirstReference, fleet).next().is_some();
        match new {
            Some(port) => self.config.put(name, port),
            None => self.config.remove(Kind::Port, &name),
        };
        same_needs && !may_have_attachments
    }

    fn wants(&self, port: &Port, fleet: &Snapshot) -> bool {
        fleet.is_local(port)
            || port.network().is_some_and(|network| self.networks.contains(network))
            || port.groups().iter().any(|group| self.remote_groups.contains(group))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use flowsnap_compile::Program;
    use flowsnap_testkit::world::{Dice, World};

    use flowsnap_compile::Compile;

    use super::*;

    fn snapshot(world: &World) -> Snapshot {
        Snapshot::new(&Config::from_json(&world.to_json()).unwrap(), Some("host0")).unwrap()
    }

    #[test]
    fn following_any_history_gives_the_view_of_its_end_which_is_valid_alone() {
        for seed in 0..20 {
            let mut dice = Dice::new(seed);
            let mut world = dice.world();
            let mut before = snapshot(&world);
            let mut view = View::of(&before);
            for step in 0..40 {
                (0..=dice.below(3)).for_each(|_| dice.change(&mut world));
                let after = snapshot(&world);
                view.follow(&before, &after);
                assert_eq!(view.config, View::of(&after).config, "seed {seed}, step {step}");
                Snapshot::new(&view.config, Some("host0")).unwrap();
                before = after;
            }
        }
    }

    #[test]
    fn a_view_compiles_to_the_flows_of_the_whole_but_for_hosts_that_it_has_no_use_for() {
        let flows = |snapshot: &Snapshot| -> BTreeSet<String> {
            let program = Program::compile(snapshot);
            let flows = program.tables().get("br-int").unwrap().iter().map(|flow| flow.to_string());
            flows.filter(|flow| !flow.contains("tun_src=")).collect()
        };
        let mut narrower = 0;
        for seed in 0..60 {
            let mut world = Dice::new(seed).world();
            // One kind of network, so that both have the same devices, and so the same numbers.
            for (network, vni) in world.networks.values_mut().zip(1..) {
                (network.vni, network.provider) = (Some(vni), None);
            }
            for (port, index) in world.ports.values_mut().zip(0..) {
                port.host = Some(format!("host{}", u8::from(index > 0)));
            }
            let whole = snapshot(&world);
            let view = View::of(&whole).config;
            narrower += usize::from(view.ports().len() < whole.ports().len());
            let part = flows(&Snapshot::new(&view, Some("host0")).unwrap());
            let differences = Vec::from_iter(part.symmetric_difference(&flows(&whole)).cloned());
            assert_eq!(differences, [""; 0], "seed {seed}");
        }
        assert!(narrower > 20);
    }
}
