//! `flowsnap schema`: the configuration's JSON Schema.
//!
//! It takes every spelling that the reader takes, so an editor marks no sound file. It knows keys,
//! types and ranges; what concerns several values, such as a name that nothing defines, it does not.

use std::ops::RangeInclusive;

use serde_json::{Map, Value, json};

use crate::failure::Result;
use crate::output::Output;

const EXAMPLES: &str = "\
Examples:
  flowsnap schema > flowsnap.schema.json

For an editor to use it, start a TOML file with the line
  #:schema ./flowsnap.schema.json
or give a JSON file the key
  \"$schema\": \"./flowsnap.schema.json\"";

const NAME: &str = "[A-Za-z0-9][A-Za-z0-9._:-]";
const ADDRESS: &str = r"([0-9]{1,3}(\.[0-9]{1,3}){3}|[0-9A-Fa-f]*:[0-9A-Fa-f:.]+)";
const MAC: &str = "[0-9A-Fa-f]{1,2}([:-][0-9A-Fa-f]{1,2}){5}";
const PORT_RANGE: &str = r"[0-9]+(\s*-\s*[0-9]+)?";

const PROTOCOLS: &str = "tcp udp sctp icmp icmpv6 icmp6 ipv6-icmp igmp ipip egp dccp ipv6-encap \
    rsvp gre esp ah ospf pim vrrp pgm l2tp udplite";

/// Print the JSON Schema of a configuration, for editors and validators
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Schema;

impl Schema {
    pub(crate) fn run(self, output: &mut Output) -> Result {
        if output.wants_json() {
            output.json(&document())
        } else {
            writeln!(output, "{:#}", document())
        }
    }
}

fn document() -> Value {
    let mut schema = table(
        &[],
        [
            ("$schema", text(), "Where an editor finds this schema. flowsnap ignores it."),
            ("format", number(1..=1), "The version of this format."),
            ("bridges", named(bridge(), 15), "Bridges. `br-int` need not be declared."),
            ("hosts", named(host(), 128), "The machines of a fleet."),
            ("networks", named(network(), 128), "Networks. With no key, one stays on its host."),
            ("ports", named(port(), 128), "Ports. Each has either `network` or `bridge`."),
            ("groups", named(group(), 128), "Security groups."),
            ("address_sets", named(address_set(), 128), "Lists of addresses that rules can name."),
            ("flow_sets", named(flow_set(), 128), "Your own flows."),
            ("mirrors", named(mirror(), 128), "Copies of ports' traffic."),
            ("expect", named(expectation(), 128), "Claims that `apply` checks."),
        ],
    );
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["title"] = "flowsnap configuration".into();
    schema
}

fn bridge() -> Value {
    let mode = "`networks` carries the networks, and is the default for `br-int`. `flows` has only \
        its flow sets. `learning` is an ordinary switch, and the default otherwise.";
    table(
        &[],
        [
            ("mode", word("networks flows learning"), mode),
            ("datapath", text(), "The switch's `datapath_type`. Absent: left as it is."),
            ("other_config", settings(), "The switch's `other_config`. Absent: left as it is."),
            ("external", flag(), "Someone else's bridge, which gets only a patch port."),
        ],
    )
}

fn host() -> Value {
    table(
        &[],
        [
            ("vtep", address(), "The host's VXLAN endpoint."),
            (
                "vxlan_port",
                number(1..=65535),
                "The overlays' UDP port, 4789 by default. Equal on all hosts.",
            ),
        ],
    )
}

fn network() -> Value {
    let provider = table(
        &["bridge"],
        [
            ("bridge", name(15), "A declared bridge."),
            ("vlan", number(1..=4094), "The network's VLAN there. Absent: untagged."),
        ],
    );
    table(
        &[],
        [
            ("vni", number(1..=0xff_ffff), "Makes it a VXLAN overlay with this identifier."),
            ("provider", provider, "Reaches it through a patch pair to another bridge."),
        ],
    )
}

fn port() -> Value {
    let pair = table(
        &["ip"],
        [
            ("ip", prefix(), "An address or a prefix."),
            ("mac", matching(MAC), "The MAC that goes with it. Absent: the port's."),
        ],
    );
    let mut trunks = list(number(0..=4095));
    trunks["minItems"] = 1.into();
    table(
        &[],
        [
            ("network", name(128), "The network that it is on."),
            ("mac", matching(MAC), "Its MAC address. Required on a network."),
            ("ips", list(address()), "Its addresses on the network."),
            ("groups", list(name(128)), "Its security groups. With none, nothing is admitted."),
            ("address_pairs", list(pair), "More sources that it may use."),
            ("port_security", flag(), "`false`: no address checks and no rules."),
            ("bridge", name(15), "Makes it an ordinary port of this bridge."),
            ("tag", number(0..=4095), "An ordinary port's access VLAN."),
            ("trunks", trunks, "The VLANs that an ordinary port carries. Absent: all."),
            ("host", name(128), "The host that it is on. Absent: this machine."),
            ("type", text(), "`system` (the default), `internal`, `patch`, `vxlan` or another."),
            ("interface", name(15), "The device's name, where it differs from the port's."),
            ("iface_id", text(), "Binds to the interface that is plugged with this `iface-id`."),
            ("ofport", number(1..=65_279), "The OpenFlow port number to ask for."),
            ("mtu", number(68..=65_535), "The MTU to ask for."),
            ("options", settings(), "The interface's options, such as `peer` or `remote_ip`."),
            ("bfd", bfd(), "Bidirectional forwarding detection, as in the switch."),
        ],
    )
}

fn bfd() -> Value {
    let count = || number(0..=u32::MAX);
    let keys = [
        ("enable", flag(), "Turns it on."),
        ("min_rx", count(), "The shortest interval for receiving, in milliseconds."),
        ("min_tx", count(), "The shortest interval for sending, in milliseconds."),
        ("mult", count(), "How many missed packets mean that the link is down."),
        ("decay_min_rx", count(), "The interval for receiving on an idle link."),
        ("forwarding_if_rx", flag(), "Counts any traffic as a sign of life."),
        ("cpath_down", flag(), "Tells the peer that the path beyond is down."),
        ("check_tnl_key", flag(), "Takes only packets whose tunnel key is 0."),
        ("oam", flag(), "Sets the tunnel's OAM flag on its packets."),
        ("bfd_local_src_mac", matching(MAC), "The source MAC of its packets."),
        ("bfd_local_dst_mac", matching(MAC), "The destination MAC of its packets."),
        ("bfd_remote_dst_mac", matching(MAC), "The destination MAC that the peer must use."),
        ("bfd_src_ip", address(), "The source address of its packets."),
        ("bfd_dst_ip", address(), "The destination address of its packets."),
    ];
    table_without_nulls(&[], keys)
}

fn group() -> Value {
    let ports =
        either(number(0..=65_535), matching(&format!(r"{PORT_RANGE}(\s*,\s*{PORT_RANGE})*")));
    let ports = either(ports.clone(), json!({ "type": "array", "items": ports, "minItems": 1 }));
    let rule = table_without_nulls(
        &["direction"],
        [
            ("direction", word("ingress egress"), "`ingress` is into the port."),
            ("family", word("ipv4 ipv6"), "Absent: both, or the one that other keys imply."),
            ("protocol", protocol(), "A name or a number. Absent: any."),
            ("ports", ports, "Destination ports, such as 22 or \"80,443,8000-8100\"."),
            ("icmp_type", number(0..=255), "Needs ICMP and a family."),
            ("icmp_code", number(0..=255), "Needs `icmp_type`."),
            ("remote", prefix(), "The other end is in this prefix."),
            ("remote_group", name(128), "The other end is in this group."),
            ("remote_set", name(128), "The other end is in this address set."),
            ("action", word("allow deny"), "Absent: `allow`."),
            ("priority", number(0..=1000), "The highest decides; `deny` wins a tie. Absent: 0."),
        ],
    );
    table(&[], [("rules", list(rule), "A packet that no rule allows is dropped.")])
}

fn address_set() -> Value {
    table(
        &[],
        [
            ("addresses", list(prefix()), "Addresses and prefixes of either family."),
            ("file", text(), "A file with more, one a line, relative to this document."),
        ],
    )
}

fn flow_set() -> Value {
    let flows = json!({ "type": ["array", "string"], "items": { "type": "string" } });
    table(
        &["bridge"],
        [
            ("bridge", name(15), "A bridge in mode `flows`."),
            ("flows", flows, "Flows in ovs-ofctl's syntax: a list, or a text with one a line."),
            ("file", text(), "A file with more, one a line, relative to this document."),
        ],
    )
}

fn mirror() -> Value {
    table(
        &["ports", "output"],
        [
            ("ports", list(name(128)), "The ports to watch."),
            ("direction", word("from to both"), "Of the watched ports. Absent: `both`."),
            ("output", name(128), "An ordinary port, which then carries only the copies."),
        ],
    )
}

fn expectation() -> Value {
    table(
        &["from", "to", "protocol", "verdict"],
        [
            ("from", text(), "A port on a network, or an address."),
            ("to", text(), "A port on a network, or an address."),
            ("protocol", protocol(), "A name or a number."),
            ("port", number(0..=65_535), "The destination port, for `tcp`, `udp` and `sctp`."),
            ("verdict", word("allow deny"), "What must become of the connection."),
        ],
    )
}

/// A key, the schema of its value, and its description.
type Key = (&'static str, Value, &'static str);

/// A table in which null stands for an absent key.
fn table<const N: usize>(required: &[&str], mut keys: [Key; N]) -> Value {
    for (_, value, _) in keys.iter_mut().filter(|(key, ..)| !required.contains(key)) {
        let choices = value.get("anyOf").map_or("type", |_| "anyOf");
        let absent = if choices == "type" { json!("null") } else { json!({ "type": "null" }) };
        value[choices] = match value[choices].take() {
            Value::Array(others) => others.into_iter().chain([absent]).collect(),
            only => json!([only, absent]),
        };
    }
    table_without_nulls(required, keys)
}

fn table_without_nulls<const N: usize>(required: &[&str], keys: [Key; N]) -> Value {
    let described = |(key, mut value, description): Key| {
        value["description"] = description.into();
        (key.to_owned(), value)
    };
    let keys = Map::from_iter(keys.map(described));
    json!({ "type": "object", "properties": keys, "required": required, "additionalProperties": false })
}

/// Objects under their names.
fn named(object: Value, longest: u8) -> Value {
    let names = json!({ "pattern": format!("^{NAME}{{0,{}}}$", longest - 1) });
    json!({ "type": "object", "propertyNames": names, "additionalProperties": object })
}

fn list(item: Value) -> Value {
    json!({ "type": "array", "items": item })
}

fn either(one: Value, other: Value) -> Value {
    json!({ "anyOf": [one, other] })
}

fn text() -> Value {
    json!({ "type": ["string", "integer"] })
}

fn matching(pattern: &str) -> Value {
    json!({ "type": "string", "pattern": format!(r"^\s*({pattern})\s*$") })
}

fn name(longest: u8) -> Value {
    let mut name = matching(&format!("{NAME}{{0,{}}}", longest - 1));
    name["type"] = json!(["string", "integer"]);
    name
}

fn number(range: RangeInclusive<u32>) -> Value {
    let mut number = matching("[0-9]+");
    number["type"] = json!(["integer", "string"]);
    (number["minimum"], number["maximum"]) = (json!(range.start()), json!(range.end()));
    number
}

/// One of these words. Editors offer the list, and the pattern takes any case.
fn word(words: &str) -> Value {
    let words = Vec::from_iter(words.split_whitespace());
    either(json!({ "enum": words }), matching(&in_any_case(&words.join("|"))))
}

fn in_any_case(pattern: &str) -> String {
    let both = |c: char| match c {
        'a'..='z' => format!("[{c}{}]", c.to_ascii_uppercase()),
        _ => c.to_string(),
    };
    pattern.chars().map(both).collect()
}

fn flag() -> Value {
    either(json!({ "type": "boolean" }), matching(&in_any_case("true|false")))
}

fn protocol() -> Value {
    either(word(PROTOCOLS), number(0..=255))
}

fn address() -> Value {
    matching(&format!(r"{ADDRESS}(\s*/\s*(32|128))?"))
}

fn prefix() -> Value {
    matching(&format!(r"{ADDRESS}(\s*/\s*[0-9]{{1,3}})?"))
}

fn settings() -> Value {
    json!({ "type": "object", "additionalProperties": { "type": ["string", "integer", "boolean"] } })
}
