//! One object's mention of another.

use crate::error::Step;
use crate::{ConfigError, Kind, Name};

/// The object that is named, and where in the referrer its name stands.
pub(crate) struct Reference<'a> {
    pub(crate) kind: Kind,
    pub(crate) name: &'a Name,
    key: &'static str,
    is_item: bool,
    /// The key of the nested table that has `key`, and its index if that key holds a list.
    outer: Option<(&'static str, Option<usize>)>,
}

impl<'a> Reference<'a> {
    /// `name` is the value of `key`.
    pub(crate) fn key(key: &'static str, kind: Kind, name: &'a Name) -> Self {
        Self { kind, name, key, is_item: false, outer: None }
    }

    /// `name` is in the list under `key`.
    pub(crate) fn item(key: &'static str, kind: Kind, name: &'a Name) -> Self {
        Self { is_item: true, ..Self::key(key, kind, name) }
    }

    /// The key is one of the table under `outer`, or of the table at `index` in the list there.
    pub(crate) fn under(self, outer: &'static str, index: Option<usize>) -> Self {
        Self { outer: Some((outer, index)), ..self }
    }

    /// Points `error` at the name.
    pub(crate) fn blame(&self, error: ConfigError) -> ConfigError {
        let error = if self.is_item { error.in_item(self.name) } else { error }.in_key(self.key);
        match self.outer {
            Some((outer, Some(index))) => error.under(Step::Index(index)).in_key(outer),
            Some((outer, None)) => error.in_key(outer),
            None => error,
        }
    }
}
