//! The API's description in OpenAPI 3.1, from the list of routes and the configuration's schema.

mod operation;
mod parameters;
mod schemas;

use flowsnap::Kind;
use serde_json::{Value, json};

pub(super) use self::operation::Operation;
use super::routes::{self, Route};
use super::{Answer, offload};

const ABOUT: &str = "\
The API of `flowsnap serve`, on its Unix socket. A change is answered once it is on disk. \
Ignore keys that you do not know. The schemas have keys, types and ranges; the daemon also refuses what \
concerns several values, such as a name that nothing defines.";

pub(super) async fn serve() -> Answer {
    offload(|| Ok(super::json(description()))).await
}

pub(crate) fn description() -> Value {
    let mut paths = json!({});
    for Route { method, path, operation, .. } in routes::all() {
        let kinds = if path.contains("{kind}") { Kind::ALL } else { &[] };
        for kind in kinds.iter().copied().map(Some).chain(kinds.is_empty().then_some(None)) {
            let path = fill(path, kind);
            paths[&path][method] = operation.describe(method, &path, kind);
        }
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "flowsnap", "version": env!("CARGO_PKG_VERSION"), "description": ABOUT },
        "paths": paths,
        "components": {
            "schemas": schemas::all(),
            "parameters": parameters::all(),
            "responses": operation::refusals(),
        },
    })
}

/// Puts in the names of a kind: `address_sets`, `address_set` and `AddressSet`.
fn fill(template: &str, kind: Option<Kind>) -> String {
    let Some(kind) = kind else { return template.to_owned() };
    let object = kind.key().trim_end_matches('s');
    let capitalized = object.split('_').map(|word| word[..1].to_uppercase() + &word[1..]);
    template
        .replace("{kind}", kind.key())
        .replace("{object}", object)
        .replace("{Object}", &String::from_iter(capitalized))
}

fn reference(section: &str, name: &str) -> Value {
    json!({ "$ref": format!("#/components/{section}/{name}") })
}
