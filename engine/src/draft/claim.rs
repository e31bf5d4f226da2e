//! What an object holds for itself alone, and what it refers to.

use std::net::IpAddr;

use flowsnap_flow::{FlowKey, MacAddr};

use crate::device::patch_names;
use crate::error::{Step, excerpt};
use crate::{BridgeMode, ConfigError, Kind, Name, Object, Port, Remote, Snapshot};

/// An object's kind and name.
pub(super) type ObjectId = (Kind, Name);

/// The `dst_port` of a VXLAN port that has none.
pub(super) const VXLAN_PORT: &str = "4789";

/// Something that no two objects may share.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Claim {
    NetworksBridge,
    Vtep(IpAddr),
    Vni(u32),
    Vlan {
        bridge: Name,
        vlan: Option<u16>,
    },
    Mac {
        network: Name,
        mac: MacAddr,
    },
    Ip {
        network: Name,
        ip: IpAddr,
    },
    Interface(Name),
    IfaceId(String),
    /// A bridge of `None` is the networks' bridge.
    Number {
        bridge: Option<Name>,
        number: u16,
    },
    /// The settings by which the switch tells tunnels apart.
    Tunnel(String),
    /// Shared by flow sets that agree on the flow.
    Flow {
        bridge: Name,
        key: Box<FlowKey>,
    },
}

pub(super) fn claims(snapshot: &Snapshot, name: &Name, object: &Object) -> Vec<Claim> {
    let mut claims = Vec::new();
    match object {
        Object::Bridge(bridge) => {
            let [patch, _] = patch_names(name);
            claims.extend([name.clone(), patch].map(Claim::Interface));
            claims.extend((bridge.mode() == BridgeMode::Networks).then_some(Claim::NetworksBridge));
        }
        Object::Host(host) => claims.extend(host.vtep.map(Claim::Vtep)),
        Object::Network(network) => {
            claims.extend(network.vni.map(Claim::Vni));
            let provider = network.provider();
            claims.extend(provider.map(|p| Claim::Vlan { bridge: p.bridge.clone(), vlan: p.vlan }));
        }
        Object::Port(port) => {
            if let Some(network) = &port.network {
                claims.extend(port.mac.map(|mac| Claim::Mac { network: network.clone(), mac }));
                claims
                    .extend(port.ips.iter().map(|&ip| Claim::Ip { network: network.clone(), ip }));
            }
            if snapshot.is_local(port) {
                claims.extend(device_claims(name, port));
            }
        }
        Object::FlowSet(set) => claims.extend(set.flows().iter().map(|flow| Claim::Flow {
            bridge: set.bridge().clone(),
            key: Box::new(flow.key.clone()),
        })),
        Object::AddressSet(_) | Object::Group(_) | Object::Mirror(_) | Object::Expectation(_) => {}
    }
    claims
}

fn device_claims(name: &Name, port: &Port) -> impl Iterator<Item = Claim> {
    let binding = match &port.iface_id {
        Some(iface_id) => Claim::IfaceId(iface_id.clone()),
        None => Claim::Interface(port.interface().unwrap_or(name).clone()),
    };
    let number = port.ofport.map(|number| Claim::Number { bridge: port.bridge.clone(), number });
    let tunnel = port.is_tunnel().then(|| {
        let dst_port = port.option("dst_port").filter(|number| *number != VXLAN_PORT);
        let ends = ["remote_ip", "local_ip"].map(|key| port.option(key));
        Claim::Tunnel(format!("{:?}", (port.device_type(), ends, port.tunnel_key(), dst_port)))
    });
    [Some(binding), number, tunnel].into_iter().flatten()
}

impl Claim {
    /// The refusal of an object that wants this although `holder` has it.
    pub(super) fn taken_by(&self, (kind, name): &ObjectId) -> ConfigError {
        let holder = format!("{} `{name}`", kind.noun());
        let taken = |key: &str, what: String, mend: &str| {
            ConfigError::new(format!("{what} is already used by {holder}"))
                .suggest(mend)
                .in_key(key)
        };
        match self {
            Self::NetworksBridge => ConfigError::new(format!("{holder} is in mode `networks` too"))
                .suggest("only one bridge can be: set the other's `mode` to `flows` or `learning`")
                .in_key("mode"),
            Self::Vtep(ip) => taken("vtep", format!("the address {ip}"), "give each host its own"),
            Self::Vni(vni) => taken("vni", format!("VNI {vni}"), "give each network its own"),
            Self::Vlan { bridge, vlan } => {
                let vlan = vlan.map_or("untagged traffic".into(), |vlan| format!("VLAN {vlan}"));
                let mend = "give each network its own `vlan`";
                taken("vlan", format!("{vlan} on bridge `{bridge}`"), mend).in_key("provider")
            }
            Self::Mac { network, mac } => {
                let what = format!("the MAC {mac} on network `{network}`");
                taken("mac", what, "give each port its own; a shared one goes in `address_pairs`")
            }
            Self::Ip { network, ip } => ConfigError::new(format!(
                "the address {ip} on network `{network}` is already used by {holder}"
            ))
            .suggest("give each port its own; a shared one goes in `address_pairs`")
            .in_item(ip)
            .in_key("ips"),
            Self::Interface(device) => {
                let mend = "bridges and interfaces share one set of names: choose another";
                taken("interface", format!("the device name `{device}`"), mend)
            }
            Self::IfaceId(id) => {
                taken("iface_id", format!("the id `{}`", excerpt(id)), "give each port its own")
            }
            Self::Number { number, .. } => {
                let mend = "give each port of a bridge its own, or leave `ofport` out";
                taken("ofport", format!("port number {number}"), mend)
            }
            Self::Tunnel(_) => {
                let mend = "the switch takes one such tunnel: change `remote_ip` or `key`";
                taken("options", "a tunnel with these ends and this key".into(), mend)
            }
            Self::Flow { .. } => ConfigError::new(format!(
                "{holder} has a different flow with the same table, priority and match"
            ))
            .suggest("a bridge holds one such flow: remove one, or change its priority"),
        }
    }
}

/// One object's mention of another.
pub(super) struct Reference<'a> {
    pub(super) kind: Kind,
    pub(super) name: &'a Name,
    place: Place,
}

enum Place {
    Key(&'static str),
    Item(&'static str),
    Provider,
    Rule(usize, &'static str),
}

impl Reference<'_> {
    pub(super) fn blame(&self, error: ConfigError) -> ConfigError {
        match self.place {
            Place::Key(key) => error.in_key(key),
            Place::Item(key) => error.in_item(self.name).in_key(key),
            Place::Provider => error.in_key("bridge").in_key("provider"),
            Place::Rule(index, key) => error.in_key(key).under(Step::Index(index)).in_key("rules"),
        }
    }
}

/// The objects that must exist for as long as `object` does.
pub(super) fn references<'a>(object: &'a Object) -> Vec<Reference<'a>> {
    let to = |kind, name: &'a Name, place| Reference { kind, name, place };
    match object {
        Object::Network(network) => {
            network.provider.iter().map(|p| to(Kind::Bridge, &p.bridge, Place::Provider)).collect()
        }
        Object::Group(group) => (group.rules().iter().enumerate())
            .filter_map(|(index, rule)| match &rule.remote {
                Remote::Group(name) => Some((Kind::Group, name, index, "remote_group")),
                Remote::Set(name) => Some((Kind::AddressSet, name, index, "remote_set")),
                Remote::Any | Remote::Prefix(_) => None,
            })
            .map(|(kind, name, index, key)| to(kind, name, Place::Rule(index, key)))
            .collect(),
        Object::Port(port) => {
            let keys = [
                (Kind::Network, port.network(), "network"),
                (Kind::Bridge, port.bridge(), "bridge"),
                (Kind::Host, port.host(), "host"),
            ];
            let keys = keys.into_iter().filter_map(|(k, n, key)| Some(to(k, n?, Place::Key(key))));
            let groups = port.groups.iter().map(|g| to(Kind::Group, g, Place::Item("groups")));
            keys.chain(groups).collect()
        }
        Object::FlowSet(set) => vec![to(Kind::Bridge, set.bridge(), Place::Key("bridge"))],
        Object::Mirror(mirror) => vec![to(Kind::Port, mirror.output(), Place::Key("output"))],
        Object::Bridge(_) | Object::Host(_) | Object::AddressSet(_) | Object::Expectation(_) => {
            Vec::new()
        }
    }
}
