//! The OpenAPI description against the daemon's answers. `scripts/test-api` tries generated requests.

use std::collections::BTreeSet;

use flowsnap::Kind;
use serde_json::{Value, json};

use super::embedded;
use crate::run::{SHOP, Scratch};

fn resolved<'a>(description: &'a Value, part: &'a Value) -> &'a Value {
    let Some(target) = part["$ref"].as_str() else { return part };
    description.pointer(&target[1..]).unwrap_or_else(|| panic!("there is no {target}"))
}

fn references<'a>(part: &'a Value, found: &mut Vec<&'a Value>) {
    match part {
        Value::Object(keys) if keys.contains_key("$ref") => found.push(part),
        Value::Object(keys) => keys.values().for_each(|it| references(it, found)),
        Value::Array(items) => items.iter().for_each(|it| references(it, found)),
        _ => {}
    }
}

/// Answers' schemas are open, so a validator would not miss a key that they lack.
fn assert_described(description: &Value, schema: &Value, answer: &Value, place: &str) {
    let schema = resolved(description, schema);
    assert!(schema.is_object(), "{place} is not in daemon/api/openapi/schemas.rs");
    for key in schema["required"].as_array().into_iter().flatten().filter(|_| answer.is_object()) {
        assert!(answer.get(key.as_str().unwrap()).is_some(), "{place} lacks {key}");
    }
    if schema["anyOf"].is_array() {
        return;
    }
    for (key, value) in answer.as_object().into_iter().flatten() {
        let schema = schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
        assert_described(description, schema, value, &format!("{place}.{key}"));
    }
    for item in answer.as_array().into_iter().flatten() {
        assert_described(description, &schema["items"], item, place);
    }
}

#[test]
fn it_has_every_kind_and_no_loose_ends() {
    let description = embedded().get("/v1/openapi.json");
    assert_eq!(description, Scratch::new().run("schema --openapi").json());
    for kind in Kind::ALL {
        assert!(description["paths"][format!("/v1/{}/{{name}}", kind.key())]["put"].is_object());
    }
    let mut found = Vec::new();
    references(&description, &mut found);
    assert!(found.into_iter().all(|it| resolved(&description, it).is_object()));
    let paths = description["paths"].as_object().unwrap().values();
    let operations = Vec::from_iter(paths.flat_map(|path| path.as_object().unwrap().values()));
    let ids = BTreeSet::from_iter(operations.iter().map(|it| it["operationId"].as_str().unwrap()));
    assert_eq!(ids.len(), operations.len());
}

#[test]
fn answers_have_the_keys_that_it_describes_and_no_others() {
    let service = embedded();
    let description = service.get("/v1/openapi.json");
    let packet = "in_port=app1,tcp,nw_dst=10.41.0.21,tp_dst=3306";
    let question = json!({ "packet": packet, "fill": true }).to_string();
    for (method, path, name, body, code) in [
        ("PUT", "/v1/config", "", SHOP, 200),
        ("PUT", "/v1/config", "", "[ports.a]\n[ports.b]", 400),
        ("GET", "/v1/status", "", "", 200),
        ("GET", "/v1/ports/{name}", "app1", "", 200),
        ("GET", "/v1/ports/{name}", "none", "", 404),
        ("POST", "/v1/trace", "", &question, 200),
    ] {
        let request = format!("{method} {}", path.replace("{name}", name));
        let answer = service.request(&request, body).with_code(code);
        let responses = &description["paths"][path][method.to_lowercase()]["responses"];
        let response = resolved(&description, &responses[code.to_string()]);
        let schema = &response["content"]["application/json"]["schema"];
        assert_described(&description, schema, &answer, &request);
    }
}
