//! The shapes of bodies. Those of objects come from the configuration's schema.

use flowsnap::Kind;
use flowsnap_engine::json_schema;
use serde_json::{Value, json};

use super::{fill, reference};

pub(super) fn all() -> Value {
    let mut all = json!({
        "Text": { "type": "string" },
        "OpenApi": { "type": "object" },
        "Stored": record([("version", count("The version that the change made."))]),
        "Refusal": refusal(),
        "Caller": record([("port", text("The guest's port."))]),
        "Counters": counters(),
        "Hits": hits(),
        "Status": status(),
        "PortStatus": port_status(),
        "TraceQuestion": trace_question(),
        "Trace": trace(),
    });
    add_configuration(&mut all);
    let addresses = list(all["AddressSet"]["properties"]["addresses"]["items"].clone());
    all["AddressEdit"] =
        closed(optional(record([]), [("add", addresses.clone()), ("remove", addresses)]));
    all
}

fn add_configuration(all: &mut Value) {
    let mut config = json_schema();
    if let Some(keywords) = config.as_object_mut() {
        keywords.remove("$schema");
    }
    let mut patch = config.clone();
    for &kind in Kind::ALL {
        let (name, objects) = (fill("{Object}", Some(kind)), &mut config["properties"][kind.key()]);
        all[&name] = objects["additionalProperties"].take();
        // A request names no files.
        if let Some(keys) = all[&name]["properties"].as_object_mut() {
            keys.remove("file");
        }
        objects["additionalProperties"] = reference("schemas", &name);
        all[format!("{name}List")] = map(reference("schemas", &name));
        patch["properties"][kind.key()] = json!({
            "type": ["object", "null"],
            "additionalProperties": { "type": ["object", "null"] },
            "description": format!("The keys to change in each `{name}`. `null` removes."),
        });
    }
    all["Name"] = config["properties"]["groups"]["propertyNames"].clone();
    all["Name"]["type"] = "string".into();
    (all["Config"], all["Patch"]) = (config, patch);
}

fn refusal() -> Value {
    let always = [("error", text("The cause.")), ("path", text("The key or parameter at fault."))];
    optional(
        record(always),
        [
            ("help", text("What would mend it.")),
            ("line", count("The line in the body.")),
            ("column", count("The column in that line.")),
            (
                "version",
                count("The change is stored as this version, and only the wait has failed."),
            ),
            ("others", list(reference("schemas", "Refusal"))),
        ],
    )
}

fn counters() -> Value {
    let dropped = record([
        ("spoofed", count("Packets that port security has dropped.")),
        ("egress_rules", count("Those that its egress rules have.")),
        ("ingress_rules", count("Those that its ingress rules have.")),
        ("limits", count("Those past one of its limits.")),
    ]);
    record([
        ("sent_packets", count("Packets that the guest has sent, dropped ones too.")),
        ("sent_bytes", count("Their bytes.")),
        ("received_packets", count("Packets that it was given.")),
        ("received_bytes", count("Their bytes.")),
        ("dropped", dropped),
    ])
}

fn hits() -> Value {
    let rule = record([
        ("name", text("The rule's name.")),
        ("packets", count("Packets that it has decided on this host.")),
        ("bytes", count("Their bytes.")),
    ]);
    record([("rules", list(rule))])
}

fn status() -> Value {
    let always = record([
        ("target", words(&["ovs", "embedded"])),
        ("host", nullable(text("The daemon's `--host`."))),
        ("version", count("What is stored.")),
        ("installed_version", count("What the switch has confirmed; 0 for nothing.")),
        ("connected", flag("Whether the switch's database and every bridge are connected.")),
        ("outage", nullable(text("Why not."))),
        ("problems", list(text("Something that is refused at present."))),
        ("warnings", list(text("Something that is allowed but seldom meant."))),
        ("flows", count("Flows that the switch has confirmed.")),
        ("max_flows", count("The daemon's `--max-flows`.")),
        ("flow_mods", count("Flow-mods sent since the start.")),
        ("bundles", count("Bundles sent since the start.")),
        ("ovsdb_transactions", count("Changes to the switch's database since the start.")),
        ("repairs", count("Repairs since the start.")),
        ("transactions", count("Changes since the start.")),
        ("store_writes", count("The durable writes that they took.")),
        ("ports", map(reference("schemas", "PortStatus"))),
    ]);
    let problem = record([("key", text("The key in etcd.")), ("error", text("Its fault."))]);
    let fleet = record([
        ("urls", text("Where etcd is.")),
        ("connected", flag("Whether etcd is connected.")),
        ("outage", nullable(text("Why not."))),
        ("halted", nullable(text("Why the host takes no changes."))),
        ("revision", nullable(count("The revision that the host has."))),
        ("installed_revision", nullable(count("The one that its switch has confirmed."))),
        ("problems", list(problem)),
    ]);
    optional(always, [("etcd", fleet)])
}

fn port_status() -> Value {
    let always = record([
        ("state", words(&["active", "pending", "failed", "remote"])),
        ("reason", nullable(text("Why it is pending or has failed."))),
        ("cause", nullable(text("The same as a fixed word, such as `no_device`."))),
        ("link", nullable(text("`up` or `down`."))),
    ]);
    let bfd = record([
        ("state", words(&["admin_down", "down", "init", "up"])),
        ("forwarding", flag("Whether the switch takes the link to work.")),
        ("diagnostic", text("Why the session last went down.")),
    ]);
    optional(always, [("ofport", nullable(count("Its OpenFlow number."))), ("bfd", bfd)])
}

fn trace_question() -> Value {
    let mut packet = text("As for `ofproto/trace`.");
    packet["examples"] = json!(["in_port=app1,tcp,nw_dst=10.41.0.21,tp_dst=3306"]);
    closed(optional(
        record([("packet", packet)]),
        [
            (
                "ct_next",
                list(text("What connection tracking says in each pass, such as `trk,est`.")),
            ),
            ("fill", flag("Take the MACs and addresses that are left out from the configuration.")),
        ],
    ))
}

fn trace() -> Value {
    let decision = record([
        ("direction", words(&["ingress", "egress"])),
        ("ports", list(text("A port whose rules decided."))),
        ("verdict", text("What they decided.")),
        ("group", nullable(text("The group of the rule that decided."))),
        ("rule", nullable(count("Its place in the group, from 1."))),
        ("summary", text("The same in words.")),
    ]);
    let hop = record([
        ("kind", text("What happened, as a fixed word such as `route`.")),
        ("object", nullable(text("The object that did it, as `KIND.NAME`."))),
        ("summary", text("The same in words.")),
    ]);
    let step = record([
        ("table", nullable(count("The flow table."))),
        ("summary", text("What happened there.")),
        ("flows", list(text("A flow that matched."))),
    ]);
    let pass = record([
        ("megaflow", text("The packets that go the same way.")),
        ("actions", text("The datapath's actions.")),
        ("ct_state", nullable(text("What connection tracking said."))),
        ("steps", list(step)),
    ]);
    record([
        ("version", count("The version that was traced.")),
        ("verdict", words(&["forward", "drop", "unknown"])),
        ("in_port", text("Where the packet came in.")),
        ("network", nullable(text("That port's network."))),
        ("outputs", list(text("A port that gets it."))),
        ("mirror_outputs", list(text("One of those that gets a mirror's copy."))),
        ("tunnel_ends", list(text("Where a tunnel takes it."))),
        ("controller", flag("Whether it is sent up from the switch.")),
        ("answers", list(text("What flowsnap then does."))),
        ("drop_reason", nullable(text("Why it is dropped."))),
        ("undecided", nullable(text("Why there is no verdict."))),
        ("decisions", list(decision)),
        ("hops", list(hop)),
        ("story", list(text("A decision or a hop, in the order in which the packet meets them."))),
        ("notes", list(text("Something that the trace has assumed."))),
        ("passes", list(pass)),
    ])
}

/// An object that always has these keys.
fn record<const N: usize>(keys: [(&str, Value); N]) -> Value {
    let required = Vec::from_iter(keys.iter().map(|(key, _)| *key));
    json!({ "type": "object", "required": required, "properties": Value::from_iter(keys) })
}

fn optional<const N: usize>(mut record: Value, keys: [(&str, Value); N]) -> Value {
    keys.into_iter().for_each(|(key, schema)| record["properties"][key] = schema);
    record
}

/// Only requests are closed, since a later release may add keys to an answer.
fn closed(mut record: Value) -> Value {
    record["additionalProperties"] = false.into();
    record
}

fn nullable(mut schema: Value) -> Value {
    schema["type"] = json!([schema["type"], "null"]);
    schema
}

fn map(values: Value) -> Value {
    json!({ "type": "object", "additionalProperties": values })
}

fn list(items: Value) -> Value {
    json!({ "type": "array", "items": items })
}

fn words(words: &[&str]) -> Value {
    json!({ "type": "string", "enum": words })
}

fn text(about: &str) -> Value {
    json!({ "type": "string", "description": about })
}

fn count(about: &str) -> Value {
    json!({ "type": "integer", "minimum": 0, "description": about })
}

fn flag(about: &str) -> Value {
    json!({ "type": "boolean", "description": about })
}
