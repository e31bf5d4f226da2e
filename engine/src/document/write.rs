//! From objects back to a document that reads as the same objects. Defaults are left out.

use serde_json::{Map, Value};

use super::{FORMAT, FORMAT_KEY};
use crate::{
    AddressPair, Bridge, BridgeMode, Config, Expectation, Kind, MirrorDirection, Network, Object,
    Port, Remote, Rule, Settings, Verdict,
};

#[derive(Default)]
struct Table(Map<String, Value>);

impl Table {
    fn value(mut self, key: &str, value: Option<impl Into<Value>>) -> Self {
        self.0.extend(value.map(|value| (key.to_owned(), value.into())));
        self
    }

    fn text(self, key: &str, value: Option<impl ToString>) -> Self {
        self.value(key, value.map(|value| value.to_string()))
    }

    fn list(self, key: &str, items: impl Iterator<Item = impl Into<Value>>) -> Self {
        let items: Vec<Value> = items.map(Into::into).collect();
        self.value(key, Some(items).filter(|items| !items.is_empty()))
    }

    fn texts(self, key: &str, items: impl IntoIterator<Item = impl ToString>) -> Self {
        self.list(key, items.into_iter().map(|item| item.to_string()))
    }

    fn settings(self, key: &str, settings: Option<&Settings>) -> Self {
        self.value(key, settings.map(|settings| settings.clone().into_iter().collect::<Value>()))
    }
}

impl From<Table> for Value {
    fn from(table: Table) -> Self {
        Self::Object(table.0)
    }
}

pub(super) fn document(config: &Config) -> Value {
    let mut document = Table::default().value(FORMAT_KEY, Some(FORMAT));
    for &kind in Kind::ALL {
        let objects: Map<_, _> = config
            .names(kind)
            .filter_map(|name| Some((name.to_string(), object(name, &config.get(kind, name)?))))
            .collect();
        document = document.value(kind.key(), Some(objects).filter(|all| !all.is_empty()));
    }
    document.into()
}

pub(super) fn object(name: &str, object: &Object) -> Value {
    let table = Table::default();
    match object {
        Object::Bridge(it) => bridge(name, it),
        Object::Host(host) => table.text("vtep", host.vtep).value("vxlan_port", host.vxlan_port),
        Object::Network(it) => network(it),
        Object::AddressSet(set) => table.texts("addresses", set.addresses().iter()),
        Object::Group(group) => table.list("rules", group.rules().iter().map(rule)),
        Object::Port(it) => port(it),
        Object::FlowSet(set) => {
            table.text("bridge", Some(set.bridge())).texts("flows", set.flows())
        }
        Object::Mirror(mirror) => table
            .texts("ports", mirror.ports())
            .text("direction", Some(mirror.direction).filter(|it| *it != MirrorDirection::Both))
            .text("output", Some(mirror.output())),
        Object::Expectation(it) => expectation(it),
    }
    .into()
}

fn bridge(name: &str, bridge: &Bridge) -> Table {
    let default_mode = BridgeMode::default_for(name, bridge.external);
    Table::default()
        .text("datapath", bridge.datapath())
        .settings("other_config", bridge.other_config())
        .text("mode", bridge.mode.filter(|mode| *mode != default_mode))
        .value("external", bridge.external.then_some(true))
}

fn network(network: &Network) -> Table {
    let provider = network.provider().map(|provider| {
        Table::default().text("bridge", Some(&provider.bridge)).value("vlan", provider.vlan)
    });
    Table::default().value("vni", network.vni).value("provider", provider)
}

fn port(port: &Port) -> Table {
    let pair = |pair: &AddressPair| {
        let other_mac = Some(pair.mac()).filter(|mac| Some(*mac) != port.mac);
        Table::default().text("ip", Some(pair.ip())).text("mac", other_mac)
    };
    Table::default()
        .text("host", port.host())
        .text("type", port.device_type.as_ref())
        .text("interface", port.interface())
        .text("iface_id", port.iface_id())
        .value("ofport", port.ofport)
        .value("mtu", port.mtu)
        .settings("options", Some(&port.options).filter(|options| !options.is_empty()))
        .settings("bfd", Some(&port.bfd).filter(|bfd| !bfd.is_empty()))
        .text("network", port.network())
        .text("mac", port.mac)
        .texts("ips", &port.ips)
        .texts("groups", &port.groups)
        .list("address_pairs", port.address_pairs.iter().map(pair))
        .value("port_security", (!port.port_security).then_some(false))
        .text("bridge", port.bridge())
        .value("tag", port.tag)
        .list("trunks", port.trunks.iter().copied())
}

fn rule(rule: &Rule) -> Table {
    let ports: Vec<_> = rule.ports.iter().map(ToString::to_string).collect();
    let table = Table::default()
        .text("direction", Some(rule.direction))
        .text("family", rule.family)
        .text("protocol", rule.protocol)
        .text("ports", (!ports.is_empty()).then(|| ports.join(",")))
        .value("icmp_type", rule.icmp_type)
        .value("icmp_code", rule.icmp_code)
        .text("action", Some(rule.action).filter(|action| *action != Verdict::Allow))
        .value("priority", Some(rule.priority).filter(|priority| *priority != 0));
    match &rule.remote {
        Remote::Any => table,
        Remote::Prefix(prefix) => table.text("remote", Some(prefix)),
        Remote::Group(group) => table.text("remote_group", Some(group)),
        Remote::Set(set) => table.text("remote_set", Some(set)),
    }
}

fn expectation(expectation: &Expectation) -> Table {
    Table::default()
        .text("from", Some(&expectation.from))
        .text("to", Some(&expectation.to))
        .text("protocol", Some(expectation.protocol))
        .value("port", expectation.port)
        .text("verdict", Some(expectation.verdict))
}
