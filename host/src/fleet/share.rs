//! Which objects of a fleet concern a host. Hosts ask this, and so does whoever waits for them.
//!
//! Each kind says which [`Hosts`] its objects concern, and names their anchors and peers. What
//! routers add to that is in [`reach`](super::reach). A host
//!
//! 1. *runs* itself, its own ports, what these refer to, and each object with an anchor that it runs;
//! 2. *knows* also what concerns every host, the ports of the peers of what it runs, and all that any
//!    of these refer to.
//!
//! A quiet host and its waiter must agree, so other shares for the same objects need a new format.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use flowsnap_engine::fleet::{anchors, hosts_of, local_part, peers, references};
use flowsnap_engine::{Hosts, Kind, Name, Object, Snapshot};

use super::reach::{Outposts, Routers, networks};
use super::{Id, own_ports};

/// The part of a fleet that one host needs.
pub(super) struct Share {
    pub(super) objects: HashMap<Id, Object>,
    pub(super) needs: Needs,
}

/// What draws further objects to a host.
#[derive(Default)]
pub(super) struct Needs {
    running: HashSet<Id>,
    /// The networks and groups of which it needs every port.
    peers: HashSet<Id>,
    pub(super) outposts: Outposts,
}

impl Needs {
    /// Whether the host runs an anchor of `object`.
    fn anchor(&self, object: &Object) -> bool {
        anchors(object).iter().any(|anchor| self.running.contains(anchor))
    }

    /// Whether the host runs an anchor of `object`, or must know it as an outpost.
    pub(super) fn draw(&self, object: &Object) -> bool {
        self.anchor(object) || self.outposts.has(object)
    }

    /// Whether the host needs a port that has these references.
    pub(super) fn has_peer_among(&self, references: &[Id]) -> bool {
        references.iter().any(|id| self.peers.contains(id))
    }

    /// Notes a port that has come or gone, and has left the other needs as they were.
    pub(super) fn set_running(&mut self, id: Id, is_running: bool) {
        _ = if is_running { self.running.insert(id) } else { self.running.remove(&id) };
    }
}

/// The objects of the kinds that concern these `hosts`.
pub(super) fn ids_for(hosts: Hosts, fleet: &Snapshot) -> impl Iterator<Item = Id> {
    let kinds = Kind::ALL.iter().filter(move |kind| hosts_of(**kind) == hosts);
    kinds.flat_map(|&kind| fleet.config().names(kind).map(move |name| (kind, name.clone())))
}

impl Share {
    /// The share of `host`, in a snapshot that is of that host or of none.
    pub(super) fn of(fleet: &Snapshot, host: Option<&Name>) -> Self {
        let get = |(kind, name): &Id| fleet.config().get(*kind, name);
        let port = |name: &Name| (Kind::Port, name.clone());
        let placed = host.into_iter().flat_map(|host| fleet.ports_of(host).iter());
        let own = Vec::from_iter(own_ports(fleet).chain(placed).map(port));
        let mut needs = Needs::default();
        needs.running.extend(own.iter().filter_map(get).flat_map(|port| references(&port)));
        needs.running.extend(own.into_iter().chain(host.map(|host| (Kind::Host, host.clone()))));
        let routers = Routers::of(fleet);
        routers.spread(&mut needs.running, host);
        let (outposts, mut wanted) = routers.outposts(&needs.running);
        needs.outposts = outposts;

        // The bridges in effect, so that a hypervisor finds `br-int` before the first port is here.
        let bridges = fleet.bridges().iter();
        let mut objects = HashMap::from_iter(
            bridges.map(|(name, it)| ((Kind::Bridge, name.clone()), Object::Bridge(it.clone()))),
        );
        wanted.extend(ids_for(Hosts::All, fleet));
        for id in ids_for(Hosts::OfAnchors, fleet) {
            if let Some(object) = get(&id).filter(|object| needs.anchor(object)) {
                let part = local_part(&object, fleet, host);
                wanted.extend(references(&part));
                needs.running.insert(id.clone());
                objects.insert(id, part);
            }
        }
        needs.peers.extend(needs.running.iter().filter_map(get).flat_map(|object| peers(&object)));
        needs.peers.extend(networks(&needs.running).map(|name| (Kind::Network, name.clone())));
        wanted.extend(needs.running.iter().cloned());
        wanted.extend(needs.peers.iter().flat_map(|(kind, name)| {
            let ports =
                if *kind == Kind::Group { fleet.members(name) } else { fleet.ports_on(name) };
            ports.iter().map(port)
        }));
        while let Some(id) = wanted.pop() {
            if let Entry::Vacant(place) = objects.entry(id)
                && let Some(object) = get(place.key())
            {
                wanted.extend(routers.needed_by(&object));
                wanted.extend(references(place.insert(object)));
            }
        }
        Self { objects, needs }
    }
}
