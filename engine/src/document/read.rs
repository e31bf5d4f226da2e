//! From a tree to objects.

use std::cell::RefCell;
use std::path::Path;

use flowsnap_flow::{Flow, OfPort, ParseError, Parser};

use super::source::ListFile;
use super::text::read_file;
use super::tree::{Node, Value};
use super::values::{
    Fields, address, entries, flag, keyword, list, mac, name, number, parse_prefix, port_ranges,
    prefix, protocol, settings, string, text,
};
use super::{FORMAT, FORMAT_KEY, SCHEMA_KEY};
use crate::error::{Result, refuse};
use crate::{
    AddressSet, Bridge, Config, ConfigError, Endpoint, Expectation, FlowSet, Group, Host, Kind,
    Mirror, Name, Network, Object, Port, Provider, Remote, Rule, Verdict,
};

const MAX_LISTED_ADDRESSES: usize = 5_000_000;
/// Showing one in its line takes a parse of the whole document.
const MAX_DOUBTS: usize = 5;

/// Reads one document.
pub(super) struct Reader<'a> {
    /// What `file` keys are relative to; `None` refuses them.
    directory: Option<&'a Path>,
    pub(super) config: Config,
    pub(super) files: Vec<ListFile>,
    pub(super) doubts: Vec<ConfigError>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(directory: Option<&'a Path>) -> Self {
        Self { directory, config: Config::new(), files: Vec::new(), doubts: Vec::new() }
    }

    pub(super) fn document(&mut self, root: &Node) -> Result<()> {
        // A newer format may have keys that this one lacks, so it is named before they are.
        if let Some(format) = entries(root)?.iter().find(|entry| entry.key == FORMAT_KEY) {
            check_format(&format.node).map_err(|error| error.in_key(FORMAT_KEY))?;
        }
        let mut keys: Vec<_> = Kind::ALL.iter().map(|kind| kind.key()).collect();
        keys.extend([FORMAT_KEY, SCHEMA_KEY]);
        let fields = Fields::of(root, &keys)?;
        let mut objects = Vec::new();
        for &kind in Kind::ALL {
            let entries = fields.optional(kind.key(), entries)?.unwrap_or_default();
            objects.extend(entries.iter().map(|entry| (kind, entry)));
        }
        ConfigError::gather(objects.into_iter().map(|(kind, entry)| {
            let name = Name::from(&*entry.key);
            let object = self.object(kind, &name, &entry.node);
            let object = object.map_err(|error| error.in_object(kind, &name))?;
            if let Object::Port(port) = &object
                && self.doubts.len() < MAX_DOUBTS
                && let Err(doubt) = doubt_pairs(port, &entry.node)
            {
                self.doubts.push(doubt.in_object(kind, &name));
            }
            self.config.put(name, object);
            Ok(())
        }))
    }

    pub(super) fn object(&mut self, kind: Kind, name: &Name, node: &Node) -> Result<Object> {
        Ok(match kind {
            Kind::Bridge => bridge(node)?.into(),
            Kind::Host => host(node)?.into(),
            Kind::Network => network(node)?.into(),
            Kind::AddressSet => self.address_set(node)?.into(),
            Kind::Group => group(node)?.into(),
            Kind::Port => port(node)?.into(),
            Kind::FlowSet => self.flow_set(name, node)?.into(),
            Kind::Mirror => mirror(node)?.into(),
            Kind::Expectation => expectation(node)?.into(),
        })
    }

    fn file(&self, owner: Option<&Name>, node: &Node) -> Result<ListFile> {
        let Some(directory) = self.directory else {
            return Err(ConfigError::new("`file` works only in a configuration read from a file")
                .suggest("list the contents here instead"));
        };
        let path = directory.join(text(node)?);
        Ok(ListFile { flow_set: owner.cloned(), text: read_file(&path)?, path })
    }

    fn address_set(&mut self, node: &Node) -> Result<AddressSet> {
        let fields = Fields::of(node, &["addresses", "file"])?;
        let mut addresses = fields.list("addresses", prefix)?;
        let file = fields.optional("file", |node| {
            let file = self.file(None, node)?;
            for (index, (span, line)) in file.lines().enumerate() {
                if index == MAX_LISTED_ADDRESSES {
                    let error =
                        ConfigError::new("the list passes the limit of 5,000,000 addresses");
                    return Err(file.blame(span, error.suggest("join neighbours into prefixes")));
                }
                // A spreadsheet saves a column with quotes, and with a comma for an empty neighbour.
                let address = line.trim_end_matches(',').trim_matches('"');
                if !address.is_empty() {
                    addresses.push(parse_prefix(address).map_err(|error| file.blame(span, error))?);
                }
            }
            Ok(file)
        })?;
        // No later error points into a list of addresses, so only an empty one is kept.
        self.files.extend(file.filter(ListFile::is_empty));
        Ok(addresses.into_iter().collect())
    }

    fn flow_set(&mut self, set: &Name, node: &Node) -> Result<FlowSet> {
        let fields = Fields::of(node, &["bridge", "flows", "file"])?;
        let bridge = fields.required("bridge", name)?;
        let last_asked = RefCell::new(String::new());
        let number_of = |port: &str| {
            port.clone_into(&mut last_asked.borrow_mut());
            let port = self.config.ports().get(port).filter(|port| port.bridge() == Some(&bridge));
            port?.ofport().map(OfPort::new)
        };
        let flow_error = |error: &ParseError| {
            let name = error.token().trim_matches('"');
            let port = self.config.ports().get(name).filter(|_| name == *last_asked.borrow());
            port.and_then(|port| unnameable(name, port, &bridge)).unwrap_or_else(|| {
                let usual = "write flows as `ovs-ofctl add-flow` takes them";
                ConfigError::new(error.cause()).suggest(error.suggestion().unwrap_or(usual))
            })
        };
        let parse = |text: &str| Parser::strict().ports(&number_of).flows(text);
        let inline = |node: &Node| parse(text(node)?).map_err(|error| flow_error(&error));
        let flows = fields.optional("flows", |node| match node.value {
            Value::Text(_) => inline(node),
            _ => Ok(list(node, inline)?.concat()),
        });
        let mut flows: Vec<Flow> = flows?.unwrap_or_default();
        let file = fields.optional("file", |node| {
            let file = self.file(Some(set), node)?;
            let parsed = parse(&file.text);
            flows.extend(parsed.map_err(|error| file.blame(error.span(), flow_error(&error)))?);
            Ok(file)
        })?;
        self.files.extend(file);
        Ok(FlowSet::new(bridge, flows))
    }
}

/// Why the flows of `bridge` cannot call this port by its name.
fn unnameable(name: &str, port: &Port, bridge: &Name) -> Option<ConfigError> {
    let (cause, suggestion) = if port.bridge() != Some(bridge) {
        (format!("port `{name}` is not on bridge `{bridge}`"), "name one of that bridge's ports")
    } else if port.ofport().is_none() {
        let cause = format!("port `{name}` has no `ofport`, so a flow cannot know its number");
        (cause, "give the port an `ofport`")
    } else {
        return None;
    };
    Some(ConfigError::new(cause).suggest(suggestion))
}

fn check_format(node: &Node) -> Result<()> {
    match number::<u32>(node)? {
        FORMAT => Ok(()),
        other => Err(ConfigError::new(format!("format {other} is not known"))
            .suggest(format!("this flowsnap reads format {FORMAT}; a newer one may read this"))),
    }
}

fn bridge(node: &Node) -> Result<Bridge> {
    let fields = Fields::of(node, &["datapath", "other_config", "mode", "external"])?;
    Ok(Bridge {
        datapath: fields.optional("datapath", string)?,
        other_config: fields.optional("other_config", settings)?,
        mode: fields.optional("mode", keyword)?,
        external: fields.optional("external", flag)?.unwrap_or(false),
    })
}

fn host(node: &Node) -> Result<Host> {
    let fields = Fields::of(node, &["vtep", "vxlan_port"])?;
    let host = fields.optional("vtep", address)?.map_or_else(Host::new, Host::at);
    Ok(fields.optional("vxlan_port", number)?.into_iter().fold(host, Host::with_vxlan_port))
}

fn network(node: &Node) -> Result<Network> {
    let provider = |node| {
        let fields = Fields::of(node, &["bridge", "vlan"])?;
        let bridge = fields.required("bridge", name)?;
        Ok(Provider { bridge, vlan: fields.optional("vlan", number)? })
    };
    let fields = Fields::of(node, &["vni", "provider"])?;
    let vni = fields.optional("vni", number)?;
    Ok(Network { vni, provider: fields.optional("provider", provider)? })
}

const PORT_KEYS: &[&str] = &[
    "network",
    "mac",
    "ips",
    "groups",
    "address_pairs",
    "port_security",
    "host",
    "bridge",
    "tag",
    "trunks",
    "type",
    "interface",
    "iface_id",
    "ofport",
    "mtu",
    "options",
    "bfd",
];
const PAIR_KEYS: &[&str] = &["ip", "mac"];

fn port(node: &Node) -> Result<Port> {
    let fields = Fields::of(node, PORT_KEYS)?;
    let port = Port {
        host: fields.optional("host", name)?,
        device_type: None,
        interface: fields.optional("interface", name)?,
        iface_id: fields.optional("iface_id", string)?,
        ofport: fields.optional("ofport", number)?,
        mtu: fields.optional("mtu", number)?,
        options: fields.optional("options", settings)?.unwrap_or_default(),
        bfd: fields.optional("bfd", settings)?.unwrap_or_default(),
        network: fields.optional("network", name)?,
        mac: fields.optional("mac", mac)?,
        ips: fields.sorted("ips", address)?,
        groups: fields.sorted("groups", name)?,
        address_pairs: Vec::new(),
        port_security: fields.optional("port_security", flag)?.unwrap_or(true),
        bridge: fields.optional("bridge", name)?,
        tag: fields.optional("tag", number)?,
        trunks: fields.sorted("trunks", number)?,
    };
    if port.trunks.is_empty() && fields.optional("trunks", Ok)?.is_some() {
        return Err(ConfigError::new("`trunks` is empty, which the switch takes for every VLAN")
            .suggest("list the VLANs, or leave the key out")
            .in_key("trunks"));
    }
    let port = port.with_type(fields.optional("type", text)?.unwrap_or_default().to_lowercase());
    let pairs = fields.sorted("address_pairs", |node| {
        let fields = Fields::of(node, PAIR_KEYS)?;
        Ok((fields.required("ip", prefix)?, fields.optional("mac", mac)?))
    })?;
    Ok(pairs.into_iter().fold(port, |port, (ip, mac)| port.address_pair(ip, mac)))
}

/// `ip address` shows one address with its network's length. In a pair that means the whole network.
fn doubt_pairs(port: &Port, node: &Node) -> Result<()> {
    if port.address_pairs().iter().all(|pair| pair.ip().is_single()) {
        return Ok(());
    }
    let doubt = |node: &Node| {
        let (written, meant) = (text(node)?, prefix(node)?);
        let address = written.split('/').next().unwrap_or(written);
        if parse_prefix(address)?.address() == meant.address() {
            return Ok(());
        }
        Err(ConfigError::new(format!("`{written}` lets the port use every address in {meant}"))
            .suggest(format!("write `{address}` for that one address, or `{meant}` for all")))
    };
    let pair = |node: &Node| Fields::of(node, PAIR_KEYS)?.required("ip", doubt);
    Fields::of(node, PORT_KEYS)?.list("address_pairs", pair).map(drop)
}

fn group(node: &Node) -> Result<Group> {
    Ok(Fields::of(node, &["rules"])?.list("rules", rule)?.into_iter().collect())
}

const RULE_KEYS: &[&str] = &[
    "direction",
    "family",
    "protocol",
    "ports",
    "icmp_type",
    "icmp_code",
    "remote",
    "remote_group",
    "remote_set",
    "action",
    "priority",
];

fn rule(node: &Node) -> Result<Rule> {
    let fields = Fields::of(node, RULE_KEYS)?;
    // A template's unset variable must not widen a rule.
    if let Some(key) = fields.first_null() {
        return refuse(key, format!("`{key}` is null"), "give it a value, or leave the key out");
    }
    Ok(Rule {
        direction: fields.required("direction", keyword)?,
        family: fields.optional("family", keyword)?,
        protocol: fields.optional("protocol", protocol)?,
        ports: fields.optional("ports", port_ranges)?.unwrap_or_default(),
        icmp_type: fields.optional("icmp_type", number)?,
        icmp_code: fields.optional("icmp_code", number)?,
        remote: remote(&fields)?,
        action: fields.optional("action", keyword)?.unwrap_or(Verdict::Allow),
        priority: fields.optional("priority", number)?.unwrap_or(0),
    })
}

fn remote(fields: &Fields) -> Result<Remote> {
    let prefix = |node| match text(node)? {
        "" => Err(ConfigError::new("`remote` is empty")
            .suggest("name a prefix, or leave the key out to match anyone")),
        text => parse_prefix(text),
    };
    let remotes = [
        ("remote", fields.optional("remote", prefix)?.map(Remote::Prefix)),
        ("remote_group", fields.optional("remote_group", name)?.map(Remote::Group)),
        ("remote_set", fields.optional("remote_set", name)?.map(Remote::Set)),
    ];
    let mut given = remotes.into_iter().filter_map(|(key, remote)| Some((key, remote?)));
    match (given.next(), given.next()) {
        (Some((first, _)), Some((second, _))) => refuse(
            second,
            format!("a rule cannot have both `{first}` and `{second}`"),
            "write one rule for each",
        ),
        (only, _) => Ok(only.map_or(Remote::Any, |(_, remote)| remote)),
    }
}

fn mirror(node: &Node) -> Result<Mirror> {
    let fields = Fields::of(node, &["ports", "direction", "output"])?;
    Ok(Mirror {
        ports: fields.sorted("ports", name)?,
        direction: fields.optional("direction", keyword)?.unwrap_or_default(),
        output: fields.required("output", name)?,
    })
}

fn expectation(node: &Node) -> Result<Expectation> {
    let endpoint = |node| text(node).map(Endpoint::from);
    let fields = Fields::of(node, &["from", "to", "protocol", "port", "verdict"])?;
    Ok(Expectation {
        from: fields.required("from", endpoint)?,
        to: fields.required("to", endpoint)?,
        protocol: fields.required("protocol", protocol)?,
        port: fields.optional("port", number)?,
        verdict: fields.required("verdict", keyword)?,
    })
}
