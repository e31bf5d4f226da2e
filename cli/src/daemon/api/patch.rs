//! A JSON merge patch (RFC 7396), as a transaction on the objects that it names.

use flowsnap::{Config, ConfigError, Kind, Object, Transaction};
use serde_json::{Map, Value, json};

use super::{Answer, body};

#[derive(Default)]
pub(super) struct Patch {
    /// The kinds that are `null`, and so lose every object.
    cleared: Vec<Kind>,
    objects: Vec<(Kind, String, Value)>,
}

impl Patch {
    pub(super) fn read(text: &str) -> Answer<Self> {
        let mut patch = Self::default();
        for (key, value) in body::members(text)? {
            match (Kind::from_key(&key), value) {
                (Some(kind), Value::Null) => patch.cleared.push(kind),
                (Some(kind), Value::Object(objects)) => {
                    patch.objects.extend(objects.into_iter().map(|(name, it)| (kind, name, it)));
                }
                // The reader of documents takes a known `format`, and has the words for the rest.
                (_, value) => drop(Config::from_json(&json!({ key: value }).to_string())?),
            }
        }
        Ok(patch)
    }

    /// Whether it would leave nothing of `config`, without having named each object that goes.
    pub(super) fn wipes(&self, config: &Config) -> bool {
        let unnamed: usize = self.cleared.iter().map(|&kind| config.names(kind).count()).sum();
        let named = self.objects.iter().filter(|(kind, name, _)| config.contains(*kind, name));
        unnamed > 0
            && self.objects.iter().all(|(.., patch)| patch.is_null())
            && unnamed + named.count() == config.len()
    }

    pub(super) fn merged_into(&self, config: &Config) -> Result<Transaction, ConfigError> {
        let mut transaction = Transaction::new();
        for &kind in &self.cleared {
            config.names(kind).for_each(|name| _ = transaction.delete(kind, name));
        }
        for (kind, name, patch) in &self.objects {
            if patch.is_null() {
                transaction.delete_if_exists(*kind, name);
                continue;
            }
            let old = config.get(*kind, name).map(|old| serde_json::from_str(&old.to_json(name)));
            let old =
                old.transpose().map_err(|why| ConfigError::at(*kind, name, why.to_string()))?;
            let new = merge(old.unwrap_or_default(), patch).to_string();
            transaction.put(name, Object::from_json(*kind, name, &new)?);
        }
        Ok(transaction)
    }
}

fn merge(target: Value, patch: &Value) -> Value {
    let Value::Object(edits) = patch else { return patch.clone() };
    let mut members = match target {
        Value::Object(members) => members,
        _ => Map::new(),
    };
    for (key, edit) in edits {
        let old = members.remove(key).unwrap_or_default();
        if !edit.is_null() {
            members.insert(key.clone(), merge(old, edit));
        }
    }
    members.into()
}
