//! Whether a configuration is valid on every host of its fleet.
//!
//! Validating all of it for each host would cost hosts × ports. So it is validated once, and each
//! host then checks only what depends on the host: its devices, what its switch can flood, and how many
//! flows it needs.

use std::collections::{BTreeMap, HashMap};

use flowsnap_compile::{Budget, admit};
use flowsnap_engine::fleet::{anchors, check_placed, hosts_of, references};
use flowsnap_engine::{Config, ConfigError, Hosts, Kind, Name, Snapshot};

use super::{Id, own_ports};

/// A flood to fewer other hosts than this is far from any limit of the switch.
const MANY_HOSTS: usize = 200;

/// Checks a whole document that is to go into etcd. No host may need more than `max_flows`.
pub fn fleet(config: &Config, max_flows: usize) -> Result<(), ConfigError> {
    on_every_host(config, max_flows).map_err(|error| config.locate(error))
}

fn on_every_host(config: &Config, max_flows: usize) -> Result<(), ConfigError> {
    for (kind, name) in super::ids(config) {
        config.get(kind, &name).map_or(Ok(()), |object| check_placed(&name, &object))?;
    }
    if config.hosts().is_empty() && !config.is_empty() {
        return Err(ConfigError::new(
            "the configuration has no `hosts`, so no daemon would act on it",
        )
        .suggest("add a [hosts.NAME] for each daemon's --host"));
    }
    let whole = Snapshot::new(config, None)?;
    let spread =
        config.networks().keys().map(|network| (network, one_for_each_host(network, &whole)));
    let crowds: HashMap<_, _> = spread.filter(|(_, ports)| ports.len() > MANY_HOSTS).collect();
    let mut budget = Budget::of(&whole, max_flows);
    config.hosts().keys().try_for_each(|host| {
        budget.check_host(host, &whole)?;
        let own = Vec::from_iter(whole.ports_of(host).iter().chain(own_ports(&whole)));
        let networks = own.iter().filter_map(|name| config.ports().get(*name)?.network().cloned());
        let mut networks = Vec::from_iter(networks);
        networks.sort_unstable();
        networks.dedup();
        let others = networks.iter().filter_map(|network| crowds.get(network)).flatten().copied();
        let part = part_with(own.into_iter().chain(others), host, config);
        admit(&Snapshot::new(&part, Some(host))?, &networks)
    })
}

fn one_for_each_host<'a>(network: &str, whole: &'a Snapshot) -> Vec<&'a Name> {
    let ports = whole.ports_on(network).iter();
    let by_host = ports.filter_map(|name| Some((whole.ports().get(name)?.host(), name)));
    BTreeMap::from_iter(by_host).into_values().collect()
}

/// The smallest configuration that has `ports`, `host`, the bridges, and what goes with
/// those, such as the mirrors to these ports.
fn part_with<'a>(ports: impl Iterator<Item = &'a Name>, host: &Name, config: &Config) -> Config {
    let mut wanted: Vec<Id> = ports.map(|name| (Kind::Port, name.clone())).collect();
    wanted.extend(config.bridges().keys().map(|name| (Kind::Bridge, name.clone())));
    wanted.push((Kind::Host, host.clone()));
    let mut part = Config::new();
    include(&mut part, wanted, config);
    for &kind in Kind::ALL.iter().filter(|kind| hosts_of(**kind) == Hosts::OfAnchors) {
        let goes_with_part = |name: &&Name| {
            let anchors = config.get(kind, name).map(|it| anchors(&it)).unwrap_or_default();
            anchors.iter().any(|(kind, name)| part.contains(*kind, name))
        };
        let wanted = config.names(kind).filter(goes_with_part).map(|name| (kind, name.clone()));
        let wanted = wanted.collect();
        include(&mut part, wanted, config);
    }
    part
}

/// Copies the `wanted` objects, and all that they refer to, from `config`.
fn include(part: &mut Config, mut wanted: Vec<Id>, config: &Config) {
    while let Some((kind, name)) = wanted.pop() {
        if let Some(object) = config.get(kind, &name).filter(|_| !part.contains(kind, &name)) {
            wanted.extend(references(&object));
            part.put(name, object);
        }
    }
}
