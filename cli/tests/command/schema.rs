//! The JSON Schema against the reader, whose refusals list what it would have taken.

use std::collections::BTreeSet;

use flowsnap::{Config, ConfigError};
use serde_json::{Value, json};

use crate::run::Scratch;

/// A valid document with every table, and with all that a number needs beside it.
const EVERY_TABLE: &str = r#"
format = 1
hosts.it.vtep = "192.0.2.2"
bridges.it = { mode = "flows", own_port.mtu = 1400 }
bridges.outside = {}
networks.it.provider = { bridge = "outside" }
networks.it.subnets = [{ prefix = "10.0.0.0/24", gateway = "10.0.0.1" }]
networks.it.dhcp.routes = [{ to = "10.9.0.0/16", via = "10.0.0.3" }]
networks.public.subnets = [{ prefix = "198.51.100.0/24" }]
routers.it = { networks = ["it"], routes = [{ to = "10.8.0.0/16", via = "10.0.0.3" }], uplink = { network = "public", ips = ["198.51.100.2"] } }
bridges.guests.mode = "networks"
ports.calls = { bridge = "guests" }
services.it = { port = "calls", addresses = ["192.0.2.254"], callers = "100.64.0.0/16" }
balancers.it = { router = "it", address = "10.7.0.1", port = 80 }
networks.overlay.vni = 5
address_sets.it = {}
flow_sets.it = { bridge = "it" }
groups.it.rules = [{ direction = "egress", family = "ipv4", protocol = "icmp", icmp_type = 0 }]
mirrors.it = { ports = ["plain"], output = "copies" }
expect.it = { from = "it", to = "10.0.0.2", protocol = "tcp", port = 80, verdict = "allow" }
ports.plain = { bridge = "outside" }
ports.copies = { bridge = "outside" }
ports.it = { interface = "tap", network = "it", mac = "02:00:00:00:00:01", address_pairs = [{ ip = "10.0.0.9" }], bfd.mult = 3, limits.connections = 5 }
"#;

/// Far from every key and word, so that the reader suggests them all.
const STRANGE: &str = "qqqqqqqqqqqq";

fn document() -> Value {
    serde_json::from_str(&Config::from_toml(EVERY_TABLE).unwrap().to_json()).unwrap()
}

/// Each table of the schema, with the place of one such in [`document`].
fn tables() -> Vec<(String, Value)> {
    let (mut tables, mut open) = (Vec::new(), vec![(String::new(), schema())]);
    while let Some((place, schema)) = open.pop() {
        if let Some(keys) = schema["properties"].as_object() {
            open.extend(keys.iter().map(|(key, value)| (format!("{place}/{key}"), value.clone())));
            tables.push((place, schema));
        } else if schema["anyOf"][1]["properties"].is_object() {
            open.push((place, schema["anyOf"][1].clone()));
        } else if schema["items"].is_object() {
            open.push((place + "/0", schema["items"].clone()));
        } else if schema["propertyNames"].is_object() {
            open.push((place + "/it", schema["additionalProperties"].clone()));
        }
    }
    tables
}

fn schema() -> Value {
    Scratch::new().run("schema").json()
}

fn keys(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table["properties"].as_object().unwrap().iter()
}

fn refusal(place: &str, key: &str, value: Value) -> Option<ConfigError> {
    let mut document = document();
    document.pointer_mut(place).unwrap()[key] = value;
    Config::from_json(&document.to_string()).and_then(|it| flowsnap::compile(&it, None)).err()
}

fn suggested(refusal: Option<ConfigError>) -> BTreeSet<String> {
    let refusal = refusal.unwrap();
    refusal.suggestion().unwrap().split('`').skip(1).step_by(2).map(String::from).collect()
}

/// The words that a value may be.
fn words(value: &Value) -> Option<BTreeSet<String>> {
    match value.get("anyOf") {
        Some(choices) => words(&choices[0]),
        None => serde_json::from_value(value["enum"].clone()).ok(),
    }
}

#[test]
fn the_schema_has_the_reader_s_keys_and_describes_each() {
    assert_eq!(tables().len(), 24);
    for (place, table) in tables() {
        let ours = keys(&table).map(|(key, _)| key.clone()).collect();
        assert_eq!(suggested(refusal(&place, STRANGE, json!(1))), ours, "at {place}");
        assert!(keys(&table).all(|(_, value)| value["description"].is_string()), "at {place}");
    }
}

#[test]
fn the_schema_requires_what_the_reader_does() {
    for (place, table) in tables() {
        for key in table["required"].as_array().unwrap() {
            assert!(refusal(&place, key.as_str().unwrap(), Value::Null).is_some(), "{place} {key}");
        }
    }
}

#[test]
fn the_schema_has_the_reader_s_words() {
    let mut compared = 0;
    for (place, table) in tables() {
        for (key, ours) in keys(&table).filter_map(|(key, value)| Some((key, words(value)?))) {
            if key == "protocol" {
                let printed = (0..=255).map(|number| flowsnap::Protocol::from(number).to_string());
                printed
                    .filter(|it| it.parse::<u8>().is_err())
                    .for_each(|it| assert!(ours.contains(&it)));
                for name in ours {
                    let rule = json!({ "groups": { "g": { "rules": [{ "direction": "egress", key: name }] } } });
                    Config::from_json(&rule.to_string()).unwrap();
                }
            } else {
                assert_eq!(suggested(refusal(&place, key, json!(STRANGE))), ours, "{place}/{key}");
            }
            compared += 1;
        }
    }
    assert_eq!(compared, 13);
}

#[test]
fn the_schema_has_the_reader_s_ranges() {
    let mut compared = 0;
    for (place, table) in tables().into_iter().filter(|(place, _)| !place.ends_with("bfd")) {
        for (key, value) in keys(&table).filter(|(_, value)| value["maximum"].is_number()) {
            let place = match key.as_str() {
                "tag" => "/ports/plain",
                "vni" => "/networks/overlay",
                _ => &place,
            };
            let [low, high] = ["minimum", "maximum"].map(|end| value[end].as_i64().unwrap());
            let taken =
                [low - 1, low, high, high + 1].map(|it| refusal(place, key, json!(it)).is_none());
            assert_eq!(taken, [false, true, true, false], "{place}/{key}");
            compared += 1;
        }
    }
    assert_eq!(compared, 21);
}

#[test]
fn a_key_may_be_null_where_the_reader_takes_that_for_absent() {
    let schema = schema();
    let port = &schema["properties"]["ports"]["additionalProperties"]["properties"];
    assert_eq!(port["ips"]["type"], json!(["array", "null"]));
    let (_, rule) = tables().into_iter().find(|(place, _)| place.contains("rules")).unwrap();
    assert!(!rule.to_string().contains("null"), "{rule}");
}
