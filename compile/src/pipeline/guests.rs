//! A snapshot as the features see it: the networks that have a port on this host, and their ports.
//!
//! [`Change::between`] finds the guests that a change concerns. It has a line for each thing that
//! [`Guest::of`] reads.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use flowsnap_engine::{
    DeviceId, Direction, Group, Link, Name, Network, Port, Snapshot, has_guest, milestones,
    peer_in_move,
};
use flowsnap_flow::{MacAddr, OfPort};

use super::routers::stale_public_ports;
use super::{Profile, Profiles, Role, RuleIds, Topology};
use crate::features::hooks;
use crate::incremental::{Id, Ids, Sign};

pub(super) type PortChange<'a> = flowsnap_engine::Change<'a, Name, Arc<Port>>;

/// The ids of the networks, profiles and routers that this host has.
#[derive(Debug, Clone, Default)]
pub(crate) struct Local {
    pub(crate) networks: Ids<Name>,
    pub(crate) profiles: Profiles,
    pub(crate) topology: Topology,
    pub(crate) rule_ids: RuleIds,
}

impl Local {
    /// Also gives the ports whose groups have moved to other slots. `None` if a hash collision has
    /// moved a profile's id.
    pub(super) fn after<'a>(
        &self,
        ports: &[PortChange<'_>],
        old: &Snapshot,
        new: &'a Snapshot,
    ) -> Option<(Self, Vec<&'a Name>)> {
        let mut after = self.clone();
        // Additions come first, so that what is used before and after keeps its id throughout.
        for (sign, snapshot) in [(Sign::Plus, new), (Sign::Minus, old)] {
            for change in ports {
                let port = if sign == Sign::Plus { change.new } else { change.old };
                if let Some(port) = port.filter(|port| snapshot.is_local(port))
                    && let Some(network) = port.network()
                {
                    after.networks.count(sign, network);
                    after.profiles.count(sign, port);
                }
            }
        }
        after.rule_ids = self.rule_ids.after(old, new)?;
        after.topology.advance(&mut after.networks, ports, [old, new]);
        let edited = old.groups().diff(new.groups()).filter_map(|it| Some((it.key, &**it.old?)));
        let moved = after.profiles.settle(&self.profiles, edited, new)?;
        Some((after, moved))
    }
}

/// A snapshot with its ids: all that flows may depend on, beside a feature's own index.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) local: &'a Local,
}

impl<'a> Scope<'a> {
    pub(crate) fn network(self, id: Id) -> Option<(&'a Name, &'a Network)> {
        let name = self.local.networks.key(id)?;
        Some((name, self.snapshot.networks().get(name)?))
    }

    /// The number of the one port that serves every overlay.
    pub(crate) fn tunnel_port(self) -> Option<OfPort> {
        self.snapshot.number(&DeviceId::Tunnel)
    }

    pub(crate) fn uplink(self, network: &Network) -> Option<Uplink> {
        let provider = network.provider()?;
        let patch = self.snapshot.number(&DeviceId::PatchTo(provider.bridge().clone()))?;
        Some(Uplink { patch, vlan: provider.vlan() })
    }

    /// The way to `host`, if `network` is an overlay.
    pub(crate) fn tunnel(self, network: &Network, host: &Name) -> Option<Tunnel> {
        let (vni, vtep) = (network.vni()?, self.snapshot.hosts().get(host)?.vtep()?);
        Some(Tunnel { port: self.tunnel_port()?, vni, vtep })
    }

    /// The way to the guests that `network` has on another host.
    pub(crate) fn exit_to(self, host: Option<&Name>, network: &Network) -> Exit {
        let tunnel = || self.tunnel(network, host?);
        let uplink = || self.uplink(network).map(Exit::Uplink);
        tunnel().map(Exit::Tunnel).or_else(uplink).unwrap_or(Exit::Nowhere)
    }

    fn networks_where(self, wanted: impl Fn(&Network) -> bool) -> impl Iterator<Item = Id> {
        let networks = self.snapshot.networks().iter().filter(move |(_, network)| wanted(network));
        networks.filter_map(move |(name, _)| self.local.networks.id(name))
    }
}

/// A port, on this host or another, of a network that this host has.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Guest<'a> {
    pub(crate) name: &'a Name,
    pub(crate) port: &'a Port,
    pub(crate) network: Id,
    /// Its network's.
    pub(crate) keys: &'a Network,
    /// Its network's.
    pub(crate) role: Role,
    /// Set if it is here and attached.
    pub(crate) seat: Option<Seat>,
    /// Its profile, if it is here and has port security.
    pub(crate) profile: Option<Profile>,
    pub(crate) exit: Exit,
    /// The port is here for a move, and its guest is on the other host.
    pub(crate) is_away: bool,
    /// The way to the host that it may have moved to by now. That host drops what comes too early.
    pub(crate) twin: Option<Tunnel>,
    pub(crate) has_egress_hooks: bool,
    /// A hook names it as a receiver, so floods reach it apart from the others.
    pub(crate) is_singled_out: bool,
}

impl<'a> Guest<'a> {
    /// The port `name`, if it concerns this host.
    fn of(name: &'a Name, scope @ Scope { snapshot, local }: Scope<'a>) -> Option<Self> {
        let port = snapshot.ports().get(name)?;
        let network_name = port.network()?;
        let network = local.networks.id(network_name)?;
        let keys = snapshot.networks().get(network_name)?;
        let (role, exit) = (local.topology.role(network_name), Exit::Nowhere);
        let target = port.moving_to().filter(|target| Some(*target) != snapshot.host());
        let (twin, is_away) = (target.and_then(|target| scope.tunnel(keys, target)), false);
        let guest = Self {
            name,
            port,
            network,
            keys,
            role,
            seat: None,
            profile: None,
            exit,
            is_away,
            twin,
            has_egress_hooks: hooks::exist(snapshot, Direction::Egress),
            is_singled_out: hooks::single_out(snapshot, name),
        };
        if !snapshot.is_local(port) {
            return Some(Self { exit: scope.exit_to(port.host(), keys), ..guest });
        }
        let seat = Seat::of(&DeviceId::Port(name.clone()), snapshot);
        let profile = if port.port_security() { Some(local.profiles.of(port)?) } else { None };
        if port.moving_to().is_some() && !has_guest(snapshot, name, port) {
            let exit = scope.exit_to(peer_in_move(snapshot, port), keys);
            return Some(Self { seat, profile, exit, is_away: true, twin: None, ..guest });
        }
        let exit = match seat {
            None => Exit::Nowhere,
            Some(Seat { zone, .. }) if guest.is_tracked() => Exit::Secured { zone },
            Some(Seat { number, .. }) if port.limits().ingress_kbps().is_some() => {
                Exit::Limited(number)
            }
            Some(Seat { number, .. }) => Exit::Open(number),
        };
        Some(Self { seat, profile, exit, ..guest })
    }

    /// Each way by which its frames leave this host's flows.
    pub(crate) fn exits(&self) -> impl Iterator<Item = Exit> {
        [self.exit].into_iter().chain(self.twin.map(Exit::Tunnel))
    }

    /// Whether its network has a router, a balancer or a service.
    pub(crate) fn has_gateway(&self) -> bool {
        self.role != Role::default()
    }

    /// Whether its packets go through its conntrack zone: to be judged, or to be translated.
    pub(crate) fn is_tracked(&self) -> bool {
        self.port.port_security()
            || self.role.is_balanced
            || self.role.is_served
            || self.port.public_ip().is_some()
    }

    /// The MACs that it sends from and receives at. One may come more than once.
    pub(crate) fn macs(&self) -> impl Iterator<Item = MacAddr> {
        self.port.mac().into_iter().chain(self.port.address_pairs().iter().map(|pair| pair.mac()))
    }
}

/// What a guest has on the switch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Seat {
    pub(crate) number: OfPort,
    pub(crate) zone: u16,
}

impl Seat {
    pub(crate) fn of(device: &DeviceId, snapshot: &Snapshot) -> Option<Self> {
        let link = snapshot.links().get(device)?;
        Some(Self { number: link.number()?, zone: link.zone? })
    }
}

/// The way to a port.
///
/// Ports with security come last in a list of exits: the userspace datapath may hand stray fragments
/// to whatever follows a `ct` action.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Exit {
    /// The port is known, so its frames are not flooded, but it cannot be reached.
    Nowhere,
    Open(OfPort),
    /// The same, with a limit on what it receives.
    Limited(OfPort),
    Uplink(Uplink),
    Tunnel(Tunnel),
    Secured {
        zone: u16,
    },
}

/// The way to a provider network.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Uplink {
    pub(crate) patch: OfPort,
    pub(crate) vlan: Option<u16>,
}

/// The way to another host on an overlay.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tunnel {
    pub(crate) port: OfPort,
    pub(crate) vni: u32,
    pub(crate) vtep: IpAddr,
}

/// The step from one scope to the next.
pub(crate) struct Change<'a> {
    pub(crate) before: Scope<'a>,
    pub(crate) after: Scope<'a>,
    /// The ports, on any host, whose configuration differs.
    pub(crate) ports: Vec<PortChange<'a>>,
    /// The networks that came to this host or left it, or whose keys, role, uplink or tunnel port
    /// differ.
    pub(crate) networks: Vec<Id>,
    /// The routers, on any host, that differ, or whose networks, host or zone do.
    pub(crate) routers: Vec<&'a Name>,
    /// The ports that have or had a public address, and are among the guests or on those routers.
    pub(crate) public_ports: Vec<&'a Name>,
    /// The groups with a port here that were edited, or came or went: first as they are, to be
    /// counted in, then as they were, to be counted out.
    pub(crate) groups: Vec<(Sign, &'a Name, &'a Group)>,
    /// The guests that may differ, as they were.
    pub(crate) gone: Vec<Guest<'a>>,
    /// The same, as they are.
    pub(crate) come: Vec<Guest<'a>>,
}

impl<'a> Change<'a> {
    /// `names` are the ports whose groups have moved to other slots. `None` if a hash collision has
    /// moved a network's id.
    pub(super) fn between(
        before: Scope<'a>,
        after: Scope<'a>,
        ports: Vec<PortChange<'a>>,
        mut names: Vec<&'a Name>,
    ) -> Option<Self> {
        let (old, new, ids) = (before.snapshot, after.snapshot, &after.local.networks);
        names.extend(ports.iter().map(|change| change.key));
        let moved = ids.changes_since(&before.local.networks)?.into_iter().map(|(_, id, _)| id);
        let edited = old.networks().diff(new.networks()).filter_map(|change| ids.id(change.key));
        let (topology, was) = (&after.local.topology, &before.local.topology);
        let recast = topology.recast(was)?.filter_map(|network| ids.id(network));
        let mut networks = Vec::from_iter(moved.chain(edited).chain(recast));
        for host in old.hosts().diff(new.hosts()) {
            names.extend(new.ports_of(host.key).iter());
        }
        names.extend(milestones(old).diff(milestones(new)).map(|change| &change.key.0));
        for hook in flowsnap_engine::hooks(old).diff(flowsnap_engine::hooks(new)) {
            names.extend(hook.old.into_iter().chain(hook.new).flat_map(|it| &it.receivers));
        }
        for device in changed_devices(old, new) {
            match device {
                DeviceId::Port(port) => names.push(port),
                DeviceId::PatchAt(_) => {}
                DeviceId::PatchTo(bridge) => networks.extend(after.networks_where(|network| {
                    network.provider().is_some_and(|provider| provider.bridge() == bridge)
                })),
                DeviceId::Tunnel => networks.extend(after.networks_where(|it| it.vni().is_some())),
            }
        }
        let named = networks.iter().filter_map(|&id| ids.key(id).or(before.local.networks.key(id)));
        names.extend(named.clone().flat_map(|network| new.ports_on(network).iter()));
        // An uplink's network may be edited though it is not here.
        let edited = old.networks().diff(new.networks()).map(|change| change.key);
        let routers = topology.stale_routers(was, named.chain(edited), [old, new]);
        // A stable sort, since it only has to merge a few sorted runs.
        names.sort();
        names.dedup();
        let [gone, come] = [before, after]
            .map(|scope| names.iter().filter_map(|name| Guest::of(name, scope)).collect());
        let public_ports = stale_public_ports([before, after], &names, &routers);
        let groups = changed_groups(before, after);
        Some(Self { before, after, ports, networks, routers, public_ports, groups, gone, come })
    }

    /// Each guest that may differ: first as it is, to be counted in, then as it was, to be counted out.
    pub(crate) fn guests(&self) -> impl Iterator<Item = (Sign, &Guest<'a>)> {
        let come = self.come.iter().map(|guest| (Sign::Plus, guest));
        come.chain(self.gone.iter().map(|guest| (Sign::Minus, guest)))
    }
}

fn changed_groups<'a>(before: Scope<'a>, after: Scope<'a>) -> Vec<(Sign, &'a Name, &'a Group)> {
    let (were, are) = (&before.local.profiles.places, &after.local.profiles.places);
    let moved = are.changed_keys(were).filter(|&it| are.has(it.clone()) != were.has(it.clone()));
    let edited = before.snapshot.groups().diff(after.snapshot.groups()).map(|change| change.key);
    let (names, mut groups) = (BTreeSet::from_iter(moved.chain(edited)), Vec::new());
    for (sign, Scope { snapshot, local }) in [(Sign::Plus, after), (Sign::Minus, before)] {
        let used = names.iter().filter(|&&name| local.profiles.places.has(name.clone()));
        groups.extend(used.filter_map(|&name| Some((sign, name, &**snapshot.groups().get(name)?))));
    }
    groups
}

/// The devices with another number, zone or incarnation.
fn changed_devices<'a>(old: &'a Snapshot, new: &'a Snapshot) -> impl Iterator<Item = &'a DeviceId> {
    let place = |link: Option<&Link>| Some((link?.number()?, link?.zone));
    let links = old.links().diff(new.links()).filter(move |it| place(it.old) != place(it.new));
    links.map(|change| change.key).chain(old.devices().diff(new.devices()).map(|change| change.key))
}
