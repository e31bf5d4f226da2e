//! The JSON Schema of a document, and the pieces that it is made of.
//!
//! It takes every spelling that the reader takes, so an editor marks no sound file. It knows keys,
//! types and ranges; what concerns several values, such as a name that nothing defines, it does not.

use std::ops::RangeInclusive;

use serde_json::{Map, Value, json};

use super::{DANGLING_KEY, FORMAT, FORMAT_KEY, SCHEMA_KEY};
use crate::Kind;
use crate::spec::Spec;

const NAME: &str = "[A-Za-z0-9][A-Za-z0-9._:-]";

/// The JSON Schema of a configuration.
pub fn json_schema() -> Value {
    let own = [
        Property::new(
            SCHEMA_KEY,
            text(),
            "Where an editor finds this schema. flowsnap ignores it.",
        ),
        Property::new(FORMAT_KEY, number(FORMAT..=FORMAT), "The version of this format."),
        Property::new(
            DANGLING_KEY,
            list(text()),
            "In a backup: the objects, as `KIND/NAME`, whose ports have gone.",
        ),
    ];
    let mut schema = table(own.into_iter().chain(Kind::ALL.iter().map(|kind| kind.schema())), true);
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["title"] = "flowsnap configuration".into();
    schema
}

/// One key of a table.
#[derive(Clone)]
pub(crate) struct Property {
    pub(crate) key: &'static str,
    pub(crate) schema: Value,
    pub(crate) about: &'static str,
    pub(crate) is_required: bool,
}

impl Property {
    /// A key that may be absent.
    pub(crate) fn new(key: &'static str, schema: Value, about: &'static str) -> Self {
        Self { key, schema, about, is_required: false }
    }
}

/// The objects of one kind, under their names.
pub(crate) fn of_kind<K: Spec>() -> Property {
    let names = json!({ "pattern": format!("^{NAME}{{0,{}}}$", K::LONGEST_NAME - 1) });
    let object = K::keys().shape().schema;
    let all = json!({ "type": "object", "propertyNames": names, "additionalProperties": object });
    Property::new(K::KEY, all, K::ABOUT)
}

/// If it `takes_nulls`, a null stands for an absent key.
pub(crate) fn table(properties: impl Iterator<Item = Property>, takes_nulls: bool) -> Value {
    let (mut keys, mut required) = (Map::new(), Vec::new());
    for Property { key, mut schema, about, is_required } in properties {
        if is_required {
            required.push(key);
        } else if takes_nulls {
            allow_null(&mut schema);
        }
        schema["description"] = about.into();
        keys.insert(key.to_owned(), schema);
    }
    json!({ "type": "object", "properties": keys, "required": required, "additionalProperties": false })
}

fn allow_null(schema: &mut Value) {
    let (choices, absent) = match schema.get("anyOf") {
        Some(_) => ("anyOf", json!({ "type": "null" })),
        None => ("type", json!("null")),
    };
    schema[choices] = match schema[choices].take() {
        Value::Array(others) => others.into_iter().chain([absent]).collect(),
        only => json!([only, absent]),
    };
}

pub(crate) fn list(item: Value) -> Value {
    json!({ "type": "array", "items": item })
}

pub(crate) fn either(one: Value, other: Value) -> Value {
    json!({ "anyOf": [one, other] })
}

pub(crate) fn text() -> Value {
    json!({ "type": ["string", "integer"] })
}

pub(crate) fn matching(pattern: &str) -> Value {
    json!({ "type": "string", "pattern": format!(r"^\s*({pattern})\s*$") })
}

pub(super) fn name(longest: usize) -> Value {
    let mut name = matching(&format!("{NAME}{{0,{}}}", longest - 1));
    name["type"] = json!(["string", "integer"]);
    name
}

pub(crate) fn number(range: RangeInclusive<u32>) -> Value {
    let mut number = matching("[0-9]+");
    number["type"] = json!(["integer", "string"]);
    (number["minimum"], number["maximum"]) = (json!(range.start()), json!(range.end()));
    number
}

/// One of these words. Editors offer the list, and the pattern takes any case.
pub(crate) fn word<'a>(words: impl Iterator<Item = &'a str>) -> Value {
    let words = Vec::from_iter(words);
    either(json!({ "enum": words }), matching(&in_any_case(&words.join("|"))))
}

fn in_any_case(pattern: &str) -> String {
    let both = |c: char| match c {
        'a'..='z' => format!("[{c}{}]", c.to_ascii_uppercase()),
        _ => c.to_string(),
    };
    pattern.chars().map(both).collect()
}

pub(crate) fn flag() -> Value {
    either(json!({ "type": "boolean" }), matching(&in_any_case("true|false")))
}
