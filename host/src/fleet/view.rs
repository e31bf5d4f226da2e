//! A host's [`Share`] of the fleet as a configuration, which follows the fleet's changes.
//!
//! [`View::of`] is the specification, and costs the size of the view. [`View::follow`] gives the same
//! result. It costs the change, unless that brings a network, group, set or host into the view, or
//! takes one out.

use std::collections::{HashMap, HashSet};

use flowsnap_engine::fleet::{hosts_of, peers, references};
use flowsnap_engine::{Config, Hosts, Kind, Name, Object, ObjectChange, Snapshot};

use super::Id;
use super::share::{Needs, Share, ids_for};

/// An object that ports refer to, and whether those are the host's own.
type Use = (Id, bool);

#[derive(Default)]
pub(super) struct View {
    config: Config,
    needs: Needs,
    /// The ports that objects of the view refer to.
    named_ports: HashSet<Name>,
    /// How many of the view's ports make each use.
    uses: HashMap<Use, usize>,
}

fn is_own(object: &Object, fleet: &Snapshot) -> bool {
    matches!(object, Object::Port(port) if fleet.is_local(port))
}

fn uses(port: &Object, fleet: &Snapshot) -> impl Iterator<Item = Use> + use<> {
    let is_own = is_own(port, fleet);
    references(port).into_iter().map(move |id| (id, is_own))
}

impl View {
    pub(super) fn of(fleet: &Snapshot) -> Self {
        let Share { objects, needs } = Share::of(fleet, fleet.host());
        let mut view = Self { needs, ..Self::default() };
        for ((kind, name), object) in objects {
            if kind == Kind::Port {
                uses(&object, fleet).for_each(|used| *view.uses.entry(used).or_default() += 1);
            }
            let ports = references(&object).into_iter().filter(|(kind, _)| *kind == Kind::Port);
            view.named_ports.extend(ports.map(|(_, port)| port));
            view.config.put(name, object);
        }
        view
    }

    pub(super) fn config(&self) -> &Config {
        &self.config
    }

    pub(super) fn needs(&self) -> &Needs {
        &self.needs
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
            (Hosts::OfAnchors, old, new) => {
                old.is_none() && !new.is_some_and(|new| self.needs.anchor(&new))
            }
            (Hosts::None, ..) => true,
            (_, Some(old), Some(new))
                if references(&old) == references(&new) && peers(&old) == peers(&new) =>
            {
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
        let new = new.filter(|new| {
            is_named || is_own(new, fleet) || self.needs.has_peer_among(&references(new))
        });
        let mut same_needs = true;
        for used in new.iter().flat_map(|port| uses(port, fleet)) {
            same_needs &= self.uses.get_mut(&used).map(|count| *count += 1).is_some();
        }
        for used in old.iter().flat_map(|port| uses(port, fleet)) {
            let count = self.uses.get_mut(&used).filter(|count| **count > 1);
            same_needs &= count.map(|count| *count -= 1).is_some();
        }
        let [was_own, is_own] = [&old, &new].map(|it| it.iter().any(|port| is_own(port, fleet)));
        let may_anchor = (was_own || is_own) && ids_for(Hosts::OfAnchors, fleet).next().is_some();
        self.needs.set_running((Kind::Port, name.clone()), is_own);
        match new {
            Some(port) => self.config.put(name, port),
            None => self.config.remove(Kind::Port, &name),
        };
        same_needs && !may_anchor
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
                // Whoever waits for the host works its share out from a snapshot of no host.
                let whole = Snapshot::new(after.config(), None).unwrap();
                let share = Share::of(&whole, after.host());
                assert_eq!(share.objects, Share::of(&after, after.host()).objects);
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
