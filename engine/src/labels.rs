//! Labels: a user's own notes on an object of any kind. They compile to nothing.
//!
//! A kind gets them from a field `labels: Settings`, and `with labels` in its
//! [`keys!`](crate::document::keys).

use serde_json::json;

use crate::document::forms::Form;
use crate::document::values;
use crate::error::{Result, excerpt};
use crate::{ConfigError, Settings};

/// The stored [format](crate::format) that brought them.
pub(crate) const SINCE: u32 = 2;

const MOST_LABELS: usize = 64;
const LONGEST_KEY: usize = 512;
const LONGEST_VALUE: usize = 4096;

/// A kind's way to its labels.
pub(crate) trait Labelled {
    fn labels_mut(&mut self) -> &mut Settings;
}

/// Gives a kind its public methods for the field `$labels`.
macro_rules! labelled {
    ($type:ident, $labels:ident) => {
        impl $type {
            /// Sets one label.
            #[must_use]
            pub fn with_label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
                self.$labels.insert(key.into(), value.into());
                self
            }

            /// Its labels, which compile to nothing.
            pub fn labels(&self) -> &$crate::Settings {
                &self.$labels
            }
        }

        impl $crate::labels::Labelled for $type {
            fn labels_mut(&mut self) -> &mut $crate::Settings {
                &mut self.$labels
            }
        }
    };
}

pub(crate) use labelled;

pub(crate) fn form() -> Form<Settings> {
    let value = json!({ "type": ["string", "integer", "boolean"], "maxLength": LONGEST_VALUE });
    let schema =
        json!({ "type": "object", "additionalProperties": value, "maxProperties": MOST_LABELS });
    Form::new(schema, values::exact_texts, |labels| labels.clone().into_iter().collect())
}

pub(crate) fn check(labels: &Settings) -> Result<()> {
    if labels.len() > MOST_LABELS {
        let error = ConfigError::new(format!("there are {} labels", labels.len()));
        return Err(error.suggest(format!("an object has {MOST_LABELS} at most")).in_key("labels"));
    }
    let check = |(key, value): (&String, &String)| {
        check_one(key, value).map_err(|error| error.in_key(key).in_key("labels"))
    };
    labels.iter().try_for_each(check)
}

fn check_one(key: &str, value: &str) -> Result<()> {
    // In a selector, the first `=` ends the key.
    if !(1..=LONGEST_KEY).contains(&key.len()) || key.contains('=') {
        return Err(ConfigError::new(format!("`{}` cannot be a label's key", excerpt(key)))
            .suggest(format!("a key has 1 to {LONGEST_KEY} bytes, and no `=`"))
            .blaming_key());
    }
    if value.len() > LONGEST_VALUE {
        return Err(ConfigError::new(format!("the label's value has {} bytes", value.len()))
            .suggest(format!("shorten it to {LONGEST_VALUE}")));
    }
    Ok(())
}
