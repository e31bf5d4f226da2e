//! A host's [`Share`] of the fleet as a configuration, which follows the fleet's changes.
//!
//! [`View::of`] is the specification, and costs the size of the view. [`View::follow`] gives the same
//! result. It costs the change, unless that brings a network, group, set or host into the view, or
//! takes one out, or changes a router or where a public address is.

use std::collections::{HashMap, HashSet};

use flowsnap_engine::fleet::{hosts_of, peers, references};
use flowsnap_engine::{Config, Hosts, Kind, Name, Object, ObjectChange, Snapshot};

use super::Id;
use super::reach::public_on;
use super::share::{Needs, Share};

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
            (_, old, new) if kind == Kind::Balancer => self.absorb_balancer(name, old, new),
            (Hosts::OfAnchors, old, new) => {
                old.is_none() && !new.is_some_and(|new| self.needs.draw(&new))
            }
            // Uplinks on an overlay must be known.
            (_, Some(Object::Network(old)), Some(Object::Network(new)))
                if old.vni().is_some() != new.vni().is_some() =>
            {
                false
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

    /// A balancer brings nothing but its `backend_group`.
    fn absorb_balancer(&mut self, name: Name, old: Option<Object>, new: Option<Object>) -> bool {
        let new = new.filter(|new| self.needs.draw(new));
        let [was, is] = [&old, &new].map(|balancer| {
            balancer.iter().flat_map(references).find(|(kind, _)| *kind == Kind::Group)
        });
        match new {
            Some(balancer) => self.config.put(name, balancer),
            None => self.config.remove(Kind::Balancer, &name),
        };
        was == is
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
            is_named
                || is_own(new, fleet)
                || self.needs.outposts.has(new)
                || self.needs.has_peer_among(&references(new))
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
        let is_plain = |port: &Object| matches!(port, Object::Port(it) if it.network().is_none());
        let may_anchor = (was_own || is_own)
            && (!fleet.mirrors().is_empty() || old.iter().chain(&new).any(is_plain));
        let [was_public, is_public] = [&old, &new].map(|port| match port {
            Some(Object::Port(port)) => {
                public_on(port).map(|it| (it.clone(), port.host().cloned()))
            }
            _ => None,
        });
        self.needs.set_running((Kind::Port, name.clone()), is_own);
        match new {
            Some(port) => self.config.put(name, port),
            None => self.config.remove(Kind::Port, &name),
        };
        same_needs && !may_anchor && was_public == is_public
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use flowsnap_compile::Program;
    use flowsnap_engine::{Network, Port};
    use flowsnap_testkit::world::site::Site;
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

    /// Every host has ports on an overlay and at a provider, so that its devices are always the same.
    fn with_all_devices(site: &Site) -> Config {
        let mut config = Config::from_json(&site.to_json()).unwrap();
        for (host, last) in site.world.hosts.keys().zip(1u16..) {
            let networks =
                [Network::overlay(last.into()), Network::provided_by("br-ex", Some(last))];
            for (sort, network) in ["tunnelled", "provided"].into_iter().zip(networks) {
                let name = format!("{sort}{last}");
                let port = Port::on(name.as_str(), "02:00:00:00:00:01".parse().unwrap());
                config.put(name.as_str(), network);
                config.put(name, port.with_host(host.as_str()));
            }
        }
        config
    }

    #[test]
    fn a_host_gets_all_that_its_routers_reach_and_hears_whoever_sends_to_it() {
        let flows = |snapshot: &Snapshot| -> BTreeSet<String> {
            let program = Program::compile(snapshot);
            let table = program.tables().get("br-int").unwrap();
            let groups = table.groups().map(|group| group.to_string());
            let flows = table.iter().map(|flow| flow.to_string());
            flows.filter(|flow| !flow.contains("tun_src=")).chain(groups).collect()
        };
        let mut narrower = 0;
        for seed in 0..40 {
            let mut dice = Dice::new(seed);
            let mut site = dice.site(true);
            // The fewer ports there are, the less comes to a host by chance.
            site.world.ports.retain(|_, _| seed % 2 == 0 || dice.chance(50));
            dice.change_site(&mut site);
            let config = with_all_devices(&site);
            let hosts = Vec::from_iter(site.world.hosts.iter().map(|(host, keys)| {
                let whole = Snapshot::new(&config, Some(host)).unwrap();
                let view = View::of(&whole).config;
                narrower += usize::from(view.ports().len() + 6 < config.ports().len());
                let part = flows(&Snapshot::new(&view, Some(host)).unwrap());
                let differences =
                    Vec::from_iter(part.symmetric_difference(&flows(&whole)).cloned());
                assert_eq!(differences, [""; 0], "seed {seed}, {host}: {}", site.to_json());
                (host, keys.vtep, view, part)
            }));
            for ((sender, .., flows), (host, vtep, view, _)) in
                hosts.iter().flat_map(|sender| hosts.iter().map(move |host| (sender, host)))
            {
                let sends = flows.iter().any(|flow| flow.contains(&format!("{vtep}->tun_dst")));
                assert!(
                    !sends || view.hosts().contains_key(sender.as_str()),
                    "seed {seed}: {host} is deaf to {sender}"
                );
            }
        }
        assert!(narrower > 40, "{narrower}");
    }

    #[test]
    fn following_any_history_of_gateways_gives_the_view_of_its_end() {
        let snapshot = |site: &Site| {
            Snapshot::new(&Config::from_json(&site.to_json()).unwrap(), Some("host0")).unwrap()
        };
        for seed in 0..20 {
            let mut dice = Dice::new(seed);
            let mut site = dice.site(true);
            let mut before = snapshot(&site);
            let mut view = View::of(&before);
            for step in 0..40 {
                dice.change_site(&mut site);
                let after = snapshot(&site);
                view.follow(&before, &after);
                assert_eq!(view.config, View::of(&after).config, "seed {seed}, step {step}");
                let share = Share::of(&Snapshot::new(after.config(), None).unwrap(), after.host());
                assert_eq!(share.objects, Share::of(&after, after.host()).objects);
                before = after;
            }
        }
    }

    #[test]
    fn a_host_gets_nothing_of_other_tenants_and_absorbs_its_own_guests_and_backends() {
        let tenant = |n: u8| {
            format!(
                "hosts.h{n}.vtep = '192.0.2.{n}'
                 networks.n{n} = {{ vni = {n}, subnets = [{{ prefix = '10.0.0.0/24', gateway = '10.0.0.1' }}] }}
                 routers.r{n} = {{ networks = ['n{n}'], uplink = {{ network = 'out', ips = ['198.18.0.{n}'], host = 'edge' }} }}
                 ports.p{n} = {{ host = 'h{n}', network = 'n{n}', mac = '02:00:00:00:00:01', ips = ['10.0.0.2'] }}
                 balancers.b{n} = {{ router = 'r{n}', address = '10.9.0.1', port = 80 }}\n"
            )
        };
        let shared = "hosts.edge.vtep = '192.0.2.99'
            networks.out = { vni = 99, subnets = [{ prefix = '198.18.0.0/16' }] }
            ports.isp = { host = 'edge', network = 'out', mac = '02:00:00:00:00:01' }\n";
        let text = tenant(1) + &tenant(2) + shared;
        let read =
            |text: &str| Snapshot::new(&Config::from_toml(text).unwrap(), Some("h1")).unwrap();
        let before = read(&text);
        let mut view = View::of(&before);
        let names = Kind::ALL.iter().flat_map(|&kind| view.config.names(kind)).map(Name::as_str);
        let expected = ["b1", "br-int", "edge", "h1", "n1", "out", "p1", "r1"];
        assert_eq!(BTreeSet::from_iter(names), expected.into());

        let guest = "ports.new = { host = 'h1', network = 'n1', mac = '02:00:00:00:00:02' }";
        let after =
            read(&(text.replace("port = 80", "port = 80, backends = ['10.0.0.2']") + guest));
        assert!(before.config().diff(after.config()).all(|change| view.absorb(change, &after)));
        assert_eq!(view.config, View::of(&after).config);
    }
}
