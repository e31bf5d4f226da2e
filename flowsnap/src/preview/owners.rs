//! Which ports a connection runs between.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use super::connection::{Connection, Station};
use crate::{Config, MacAddr, Name, Port};

type Owner = (Name, Arc<Port>);

/// The ports that may use each MAC, and those that have each address as a member of groups.
#[derive(Debug, Default)]
pub(super) struct Owners {
    by_mac: HashMap<MacAddr, Vec<Owner>>,
    by_address: HashMap<IpAddr, Vec<Owner>>,
    /// By network: those that have address pairs.
    paired: HashMap<Name, Vec<Owner>>,
}

impl Owners {
    pub(super) fn of(config: &Config) -> Self {
        let mut owners = Self::default();
        for (name, port) in config.ports().iter().filter(|(_, port)| port.network().is_some()) {
            let owner = || (name.clone(), Arc::clone(port));
            for mac in port.mac().into_iter().chain(port.address_pairs().iter().map(|it| it.mac()))
            {
                owners.by_mac.entry(mac).or_default().push(owner());
            }
            for address in BTreeSet::from_iter(port.member_addresses()) {
                owners.by_address.entry(address).or_default().push(owner());
            }
            if let Some(network) = port.network().filter(|_| !port.address_pairs().is_empty()) {
                owners.paired.entry(network.clone()).or_default().push(owner());
            }
        }
        owners
    }

    pub(super) fn of_mac(&self, mac: MacAddr) -> &[Owner] {
        self.by_mac.get(&mac).map_or(&[], Vec::as_slice)
    }

    pub(super) fn of_address(&self, address: IpAddr) -> &[Owner] {
        self.by_address.get(&address).map_or(&[], Vec::as_slice)
    }

    /// The ports that have `address`, each with the MAC that goes with it.
    pub(super) fn with_macs(
        &self,
        address: IpAddr,
    ) -> impl Iterator<Item = (&Name, &Port, MacAddr)> {
        self.of_address(address).iter().filter_map(move |(name, port)| {
            let own = port.mac().filter(|_| port.ips().contains(&address));
            let paired = port.address_pairs().iter().find(|pair| pair.ip() == address.into());
            Some((name, &**port, own.or(paired.map(|pair| pair.mac()))?))
        })
    }

    /// The ports of `network` with an address pair that holds `address`, each with that pair's MAC.
    pub(super) fn around(
        &self,
        network: &Name,
        address: IpAddr,
    ) -> impl Iterator<Item = (&Name, MacAddr)> {
        self.paired.get(network).into_iter().flatten().filter_map(move |(name, port)| {
            Some((name, port.address_pairs().iter().find(|it| it.ip().contains(address))?.mac()))
        })
    }

    /// The opener's port and the receiver's.
    ///
    /// Networks may have equal MACs, and ports may share one. The likeliest pair wins: by the
    /// addresses that they have, then by being on one network, then by being on `host`.
    pub(super) fn find(&self, connection: &Connection, host: Option<&str>) -> [Option<Name>; 2] {
        let [from, to] = connection.stations();
        let pairs = self.candidates(from).flat_map(|a| self.candidates(to).map(move |b| [a, b]));
        let likeliest = pairs.min_by_key(|&[a, b]| {
            let count = |test: &dyn Fn(&Port, Station) -> bool| {
                let ends = [(a, from), (b, to)].into_iter();
                ends.filter(|(owner, end)| owner.is_some_and(|(_, port)| test(port, *end))).count()
            };
            let network = |owner: Option<&Owner>| owner?.1.network().cloned();
            (
                count(&|port, end| !may_use(port, end)),
                network(a) != network(b),
                count(&|port, _| port.host().is_some_and(|its| Some(its.as_str()) != host)),
                count(&|port, end| port.mac() != Some(end.mac)),
            )
        });
        likeliest.unwrap_or_default().map(|owner| owner.map(|(name, _)| name.clone()))
    }

    /// The owners of the station's MAC, or one `None` if it has none.
    fn candidates(&self, station: Station) -> impl Iterator<Item = Option<&Owner>> {
        let owners = self.of_mac(station.mac);
        owners.iter().map(Some).chain(owners.is_empty().then_some(None))
    }
}

fn may_use(port: &Port, Station { mac, address, .. }: Station) -> bool {
    port.mac() == Some(mac) && port.ips().contains(&address)
        || port.address_pairs().iter().any(|pair| pair.mac() == mac && pair.ip().contains(address))
}
