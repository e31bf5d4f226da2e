//! Edits of one column of a record, where a record is an object's JSON.

use flowsnap::Object;
use serde_json::{Map, Value, json};

use super::schema::{Column, Shape, Table};
use super::words::Word;
use super::datum;
use super::mistake::{Mistake, Parsed};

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
            Shape::Single | Shape::Set | Shape::Records | Shape::FailMode if has_key => {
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
        match (&self.change, &mut *cell) {
            (Change::Set(new), cell) | (Change::Add(new), cell @ Value::Null) => {
                *cell = new.clone();
            }
            (Change::SetKey(key, value), cell) => cell[key] = value.as_str().into(),
            (Change::Add(Value::Array(more)), Value::Array(members)) => {
                members.extend_from_slice(more);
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
    let mut value =
        datum::read(column.shape, text).map_err(|cause| malformed(word, column, cause))?;
    if let ("trunks", Value::Array(vlans)) = (column.key, &mut value) {
        *vlans = vlans.iter().flat_map(spelt_out).collect();
    }
    match column.shape {
        Shape::FailMode if !matches!(value.as_str(), None | Some("secure" | "standalone")) => {
            Err(word.mistake(format!("unknown fail mode {value}"), "use `secure` or `standalone`"))
        }
        Shape::Single | Shape::Set | Shape::Records if !value.is_null() => {
            let mut alone = json!({ column.key: &value });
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

/// The members of a range such as `10-12`. Anything else is left for the configuration to judge.
fn spelt_out(item: &Value) -> Vec<Value> {
    let ends = item.as_str().and_then(|text| text.split_once('-'));
    match ends.map(|(first, last)| (first.parse::<u16>(), last.parse())) {
        Some((Ok(first), Ok(last))) if first <= last => (first..=last).map(Value::from).collect(),
        _ => vec![item.clone()],
    }
}

pub(super) fn record_of(name: &str, object: &Object) -> Record {
    serde_json::from_str(&object.to_json(name)).expect("an object's JSON is a map")
}
