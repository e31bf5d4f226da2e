//! Edits of one column of a record, where a record is an object's JSON.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use flowsnap::{Kind, Object};
use serde_json::{Map, Value, json};

use super::datum;
use super::mistake::{Mistake, Parsed};
use super::schema::{Column, Shape, Table, no_rate_limits};
use super::words::Word;

pub(super) type Record = Map<String, Value>;

#[derive(Clone, Debug)]
pub(super) struct CellEdit {
    pub(super) column: &'static Column,
    pub(super) change: Change,
}

#[derive(Clone, Debug)]
pub(super) enum Change {
    /// Null empties the column.
    Set(Value),
    SetKey(String, String),
    /// Adds members, or keys that a map lacks, or the value of an empty column.
    Add(Value),
    Remove(Value),
    /// Removes keys: whatever their value, or only if they have the one given.
    RemoveKeys(Vec<(String, Option<String>)>),
}

impl Change {
    /// A script keeps its ranges of VLANs short until their line's turn comes.
    fn with_ranges_spelt_out(&self, column: &str) -> Option<Self> {
        let (change, ranges): (fn(_) -> _, _) = match self {
            _ if column != "trunks" => return None,
            Self::Set(ranges) => (Self::Set, ranges),
            Self::Add(ranges) => (Self::Add, ranges),
            Self::Remove(ranges) => (Self::Remove, ranges),
            Self::SetKey(..) | Self::RemoveKeys(_) => return None,
        };
        let vlans = BTreeSet::from_iter(ranges.as_array()?.iter().filter_map(vlans).flatten());
        Some(change(vlans.into_iter().collect()))
    }
}

fn malformed(word: &Word, column: &Column, cause: String) -> Mistake {
    let form = match column.shape {
        Shape::Set => "`[a,b]`",
        Shape::Map => "`{key=value,other=value}`",
        Shape::Records => "`[{key=value,other=value},{key=value}]`",
        _ => "one value, or `[]` for none",
    };
    word.mistake(cause, format!("`{}` takes {form}", column.key))
}

impl CellEdit {
    /// Reads `COLUMN=VALUE` or `COLUMN:KEY=VALUE`.
    pub(super) fn assignment(table: &Table, word: &Word) -> Parsed<Self> {
        let Some(end) = word.text.find([':', '=']) else {
            let help = "write `COLUMN=VALUE` or `COLUMN:KEY=VALUE`, or put `--` before a command";
            return Err(word.mistake(format!("`{:.60}` has no value", word.text), help));
        };
        let column = table.column(&word.text[..end], word)?;
        let (has_key, rest) = (word.text[end..].starts_with(':'), &word.text[end + 1..]);
        let change = match column.shape {
            Shape::Map if has_key => datum::key_and_rest(rest)
                .and_then(|(key, value)| Ok(Change::SetKey(key, datum::text(value)?)))
                .map_err(|cause| malformed(word, column, cause))?,
            Shape::Unused(_) => Change::Set(Value::Null),
            _ if has_key => {
                return Err(malformed(word, column, format!("`{}` has no keys", column.key)));
            }
            _ => Change::Set(value(table, column, rest, word)?),
        };
        Ok(Self { column, change })
    }

    pub(super) fn addition(table: &Table, column: &'static Column, word: &Word) -> Parsed<Self> {
        Ok(Self { column, change: Change::Add(value(table, column, &word.text, word)?) })
    }

    pub(super) fn removal(table: &Table, column: &'static Column, word: &Word) -> Parsed<Self> {
        let change = match column.shape {
            Shape::Map => datum::keys(&word.text)
                .map(Change::RemoveKeys)
                .map_err(|cause| malformed(word, column, cause))?,
            _ => Change::Remove(value(table, column, &word.text, word)?),
        };
        Ok(Self { column, change })
    }

    /// Whether it gives a map's `key` a value.
    pub(super) fn gives(&self, key: &str) -> bool {
        match &self.change {
            Change::SetKey(given, _) => given == key,
            Change::Set(map) | Change::Add(map) => map.get(key).is_some(),
            Change::Remove(_) | Change::RemoveKeys(_) => false,
        }
    }

    /// Fails only where a column would have two values.
    pub(super) fn apply(&self, record: &mut Record) -> Result<(), String> {
        let key = self.column.key;
        let cell = record.entry(key).or_insert(Value::Null);
        let spelt = self.change.with_ranges_spelt_out(key);
        match (spelt.as_ref().unwrap_or(&self.change), &mut *cell) {
            (Change::Set(new), cell) | (Change::Add(new), cell @ Value::Null) => {
                *cell = new.clone();
            }
            (Change::SetKey(key, value), cell) => cell[key] = value.as_str().into(),
            (Change::Add(Value::Array(more)), Value::Array(members)) => {
                members.extend_from_slice(more);
                if key == "trunks" {
                    members.sort_by_key(Value::as_u64);
                    members.dedup();
                }
            }
            (Change::Add(Value::Object(more)), Value::Object(map)) => {
                more.iter().for_each(|(key, value)| _ = map.entry(key).or_insert(value.clone()));
            }
            (Change::Add(new), old) if new != old && !new.is_null() => {
                return Err(format!("`{key}` holds one value, and has {old} already"));
            }
            (Change::Remove(Value::Array(gone)), Value::Array(members)) => {
                members.retain(|member| !gone.contains(member));
            }
            (Change::Remove(gone), old) if gone == old => *old = Value::Null,
            (Change::RemoveKeys(gone), Value::Object(map)) => map.retain(|key, value| {
                let text = value.as_str().map_or_else(|| value.to_string(), String::from);
                let is_it = |wanted: &String| *wanted == text;
                !gone.iter().any(|(name, wanted)| name == key && wanted.as_ref().is_none_or(is_it))
            }),
            _ => {}
        }
        if cell.is_null() {
            record.remove(key);
        }
        Ok(())
    }
}

/// Reads a value, checks it as a configuration's, and gives it in the spelling that records have.
fn value(table: &Table, column: &Column, text: &str, word: &Word) -> Parsed<Value> {
    let value = datum::read(column.shape, text).map_err(|cause| malformed(word, column, cause))?;
    match column.shape {
        Shape::Set if column.key == "trunks" && value != json!([]) => {
            match value.as_array().into_iter().flatten().find(|item| vlans(item).is_none()) {
                Some(item) => Err(word.mistake(
                    format!("{:.60} is not a VLAN or a range of them", item.to_string()),
                    "write numbers up to 4095, such as `5,10-12`",
                )),
                None => Ok(value),
            }
        }
        Shape::RateLimit if !matches!(value.as_str(), None | Some("0")) => {
            Err(no_rate_limits(word))
        }
        // To go on without, say, spanning tree could make a loop on a real switch.
        Shape::Off if !matches!(value.as_str(), None | Some("false")) => {
            Err(word.mistake(format!("flowsnap cannot turn `{}` on", column.key), "remove it"))
        }
        Shape::FailMode if !matches!(value.as_str(), None | Some("secure" | "standalone")) => {
            Err(word.mistake(format!("unknown fail mode {value}"), "use `secure` or `standalone`"))
        }
        Shape::Single | Shape::Set | Shape::Records if !value.is_null() => {
            // An object cannot be read without its required keys.
            let mut alone = match table.kind {
                Kind::Balancer => json!({ "address": "192.0.2.1", "port": 1 }),
                Kind::Service => json!({ "port": "any", "callers": "192.0.2.0/24" }),
                _ => json!({}),
            };
            alone[column.key] = value.clone();
            if column.key == "address_pairs" {
                // A pair that names no MAC takes its port's, and only then is written without one.
                alone["mac"] = "00:00:00:00:00:00".into();
            }
            let alone = alone.to_string();
            let object = Object::from_json(table.kind, "any", &alone).map_err(|error| {
                let mistake = malformed(word, column, error.cause().to_owned());
                Mistake { help: error.suggestion().map_or(mistake.help, String::from), ..mistake }
            })?;
            // A default is left out of a record.
            Ok(record_of("any", &object).remove(column.key).unwrap_or(value))
        }
        _ => Ok(value),
    }
}

/// The VLANs of `5` or `10-12`.
fn vlans(item: &Value) -> Option<RangeInclusive<u16>> {
    let text = item.as_str()?;
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
        .filter(|range| !range.is_empty() && *range.end() <= 4095)
}

pub(super) fn record_of(name: &str, object: &Object) -> Record {
    serde_json::from_str(&object.to_json(name)).expect("an object's JSON is a map")
}
