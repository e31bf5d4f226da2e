//! The parameters in paths, queries and headers.

use serde_json::{Value, json};

use super::reference;
use crate::daemon::api::wait::{DEFAULT_LIMIT, LONGEST_LIMIT};

pub(super) fn all() -> Value {
    let (name, flag) = (reference("schemas", "Name"), json!({ "type": "boolean" }));
    let address =
        json!({ "type": "string", "anyOf": [{ "format": "ipv4" }, { "format": "ipv6" }] });
    let seconds = json!({
        "type": "number",
        "minimum": 0,
        "maximum": LONGEST_LIMIT.as_secs(),
        "default": DEFAULT_LIMIT.as_secs(),
    });
    let words = |words: &[&str]| json!({ "type": "string", "enum": words });
    let labels = json!({ "type": "array", "items": { "type": "string", "pattern": "^[^=]" } });
    let revision = json!({ "type": "integer", "minimum": 0 });
    let version = json!({ "type": "string", "pattern": "^\"*\\+?[0-9]+\"*$" });
    let rows = [
        ("name", "path", &name, "The object's name."),
        ("address", "path", &address, "The IPv4 address that a call comes from, or its IPv6 form."),
        (
            "wait",
            "query",
            &words(&["installed"]),
            "Answer once the switch has confirmed this version.",
        ),
        ("timeout", "query", &seconds, "The limit of the wait, in seconds."),
        ("revision", "query", &revision, "Only in a fleet: first wait for this revision of etcd."),
        ("allow_empty", "query", &flag, "Allow a change that could remove everything."),
        ("label", "query", &labels, "`KEY=VALUE`, or `KEY` for any value. All must hold."),
        ("owner", "query", &name, "Replace only the objects that have the label `owner=NAME`."),
        ("skip_claims", "query", &flag, "Do not check the document's claims."),
        ("If-Match", "header", &version, "Change nothing unless this is still the version."),
    ];
    let mut all = Value::from_iter(rows.map(|(name, place, schema, about)| {
        let parameter = json!({
            "name": name,
            "in": place,
            "required": place == "path",
            "description": about,
            "schema": schema,
        });
        (name, parameter)
    }));
    all["wait_for_port"] = json!({
        "name": "wait",
        "in": "query",
        "description": "Answer once the switch has confirmed this version, or the port carries traffic.",
        "schema": words(&["installed", "active"]),
    });
    all
}
