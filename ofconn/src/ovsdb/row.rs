//! Rows and their values, to and from JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::{Value, json};

use super::schema::{Column, Shape};
use crate::session::Fault;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Uuid(u128);

impl Uuid {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut digits = text.chars().filter(|&c| c != '-');
        let value = digits.try_fold(0, |sum, c| Some(sum << 4 | u128::from(c.to_digit(16)?)))?;
        (text.len() == 36).then_some(Self(value))
    }

    pub(super) fn to_json(self) -> Value {
        json!(["uuid", self.to_string()])
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let h = format!("{:032x}", self.0);
        write!(f, "{}-{}-{}-{}-{}", &h[..8], &h[8..12], &h[12..16], &h[16..20], &h[20..])
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Atom {
    Integer(i64),
    Text(String),
    Uuid(Uuid),
    /// The row that the transaction's operation with this index inserts.
    Inserted(usize),
}

impl Atom {
    fn parse(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => Some(Self::Text(text.clone())),
            Value::Number(number) => number.as_i64().map(Self::Integer),
            _ => Uuid::parse(tagged(value, "uuid")?.as_str()?).map(Self::Uuid),
        }
    }

    pub(super) fn to_json(&self) -> Value {
        match self {
            Self::Integer(number) => json!(number),
            Self::Text(text) => json!(text),
            Self::Uuid(uuid) => uuid.to_json(),
            Self::Inserted(index) => json!(["named-uuid", format!("row{index}")]),
        }
    }
}

/// The second element of `[tag, _]`.
fn tagged<'a>(value: &'a Value, tag: &str) -> Option<&'a Value> {
    (value[0] == tag).then(|| &value[1])
}

/// A column's value. Whatever holds nothing is `Empty`, so equal values compare equal.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum Datum {
    #[default]
    Empty,
    One(Atom),
    Set(BTreeSet<Atom>),
    Map(BTreeMap<String, String>),
}

impl Datum {
    pub(crate) fn text(text: &str) -> Self {
        Self::One(Atom::Text(text.into())).normalized()
    }

    pub(crate) fn integer(number: Option<impl Into<i64>>) -> Self {
        number.map_or(Self::Empty, |number| Self::One(Atom::Integer(number.into())))
    }

    pub(crate) fn set(atoms: impl IntoIterator<Item = Atom>) -> Self {
        Self::Set(atoms.into_iter().collect()).normalized()
    }

    pub(crate) fn map(pairs: impl IntoIterator<Item = (String, String)>) -> Self {
        Self::Map(pairs.into_iter().collect()).normalized()
    }

    fn normalized(self) -> Self {
        match &self {
            Self::One(Atom::Text(text)) if text.is_empty() => Self::Empty,
            Self::Set(atoms) if atoms.is_empty() => Self::Empty,
            Self::Map(pairs) if pairs.is_empty() => Self::Empty,
            _ => self,
        }
    }

    fn parse(value: &Value, shape: Shape) -> Option<Self> {
        if shape == Shape::Map {
            let pair = |pair: &Value| Some((pair[0].as_str()?.into(), pair[1].as_str()?.into()));
            let pairs = tagged(value, "map")?.as_array()?.iter().map(pair);
            return pairs.collect::<Option<_>>().map(|pairs| Self::Map(pairs).normalized());
        }
        let members = match tagged(value, "set") {
            Some(members) => members.as_array()?,
            None => std::slice::from_ref(value),
        };
        let datum = match (shape, members) {
            (Shape::Set, _) => Self::Set(members.iter().map(Atom::parse).collect::<Option<_>>()?),
            (_, []) => Self::Empty,
            (_, [only]) => Self::One(Atom::parse(only)?),
            _ => return None,
        };
        Some(datum.normalized())
    }

    pub(super) fn to_json(&self, column: Column) -> Value {
        match (self, column.shape()) {
            (Self::Empty, Shape::Text) => json!(""),
            (Self::Empty, Shape::Map) => json!(["map", []]),
            (Self::Empty, _) => json!(["set", []]),
            (Self::One(atom), _) => atom.to_json(),
            (Self::Set(atoms), _) => {
                json!(["set", Vec::from_iter(atoms.iter().map(Atom::to_json))])
            }
            (Self::Map(pairs), _) => json!(["map", Vec::from_iter(pairs)]),
        }
    }

    /// Applies a reported change, in time that depends on the change alone.
    fn patch(&mut self, change: Self, shape: Shape) {
        let patched = match (std::mem::take(self), change) {
            (Self::Set(mut atoms), Self::Set(toggled)) => {
                for atom in toggled {
                    if !atoms.remove(&atom) {
                        atoms.insert(atom);
                    }
                }
                Self::Set(atoms)
            }
            (Self::Map(mut pairs), Self::Map(changed)) => {
                for (key, value) in changed {
                    if pairs.remove(&key).is_none_or(|old| old != value) {
                        pairs.insert(key, value);
                    }
                }
                Self::Map(pairs)
            }
            (old, Self::Empty) if matches!(shape, Shape::Set | Shape::Map) => old,
            (_, new) => new,
        };
        *self = patched.normalized();
    }
}

/// Some columns of a row. Those that are absent read as empty.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Row(Vec<(Column, Datum)>);

impl Row {
    pub(super) fn parse(value: &Value) -> Result<Self, Fault> {
        let object = value.as_object().ok_or_else(|| Fault::garbage("a row is not an object"))?;
        let known = object.iter().filter_map(|(name, value)| Some((Column::named(name)?, value)));
        let parse = |(column, value): (Column, &Value)| match Datum::parse(value, column.shape()) {
            Some(datum) => Ok((column, datum)),
            None => Err(Fault::garbage(format!("a malformed `{}` column", column.name()))),
        };
        known.map(parse).collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn to_json(&self) -> Value {
        self.iter().map(|(column, datum)| (column.name(), datum.to_json(column))).collect()
    }

    pub(super) fn patch(&mut self, change: Self) {
        for (column, datum) in change.0 {
            self.slot(column).patch(datum, column.shape());
        }
    }

    fn slot(&mut self, column: Column) -> &mut Datum {
        let index = self.0.iter().position(|entry| entry.0 == column).unwrap_or_else(|| {
            self.0.push((column, Datum::Empty));
            self.0.len() - 1
        });
        &mut self.0[index].1
    }

    pub(crate) fn with(mut self, column: Column, datum: Datum) -> Self {
        *self.slot(column) = datum;
        self
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Column, &Datum)> {
        self.0.iter().map(|(column, datum)| (*column, datum))
    }

    pub(crate) fn get(&self, column: Column) -> &Datum {
        self.0.iter().find(|entry| entry.0 == column).map_or(&Datum::Empty, |entry| &entry.1)
    }

    pub(crate) fn name(&self) -> &str {
        self.text(Column::Name)
    }

    pub(crate) fn text(&self, column: Column) -> &str {
        match self.get(column) {
            Datum::One(Atom::Text(text)) => text,
            _ => "",
        }
    }

    pub(crate) fn integer(&self, column: Column) -> Option<i64> {
        match self.get(column) {
            Datum::One(Atom::Integer(number)) => Some(*number),
            _ => None,
        }
    }

    pub(crate) fn members(&self, column: Column) -> impl Iterator<Item = &Atom> {
        let atoms = match self.get(column) {
            Datum::Set(atoms) => Some(atoms),
            _ => None,
        };
        atoms.into_iter().flatten()
    }

    pub(crate) fn contains(&self, column: Column, atom: &Atom) -> bool {
        matches!(self.get(column), Datum::Set(atoms) if atoms.contains(atom))
    }

    pub(crate) fn references(&self, column: Column) -> impl Iterator<Item = Uuid> {
        self.members(column).filter_map(|atom| match atom {
            Atom::Uuid(uuid) => Some(*uuid),
            _ => None,
        })
    }

    pub(crate) fn pairs(&self, column: Column) -> impl Iterator<Item = (&String, &String)> {
        let pairs = match self.get(column) {
            Datum::Map(pairs) => Some(pairs),
            _ => None,
        };
        pairs.into_iter().flatten()
    }

    pub(crate) fn value(&self, column: Column, key: &str) -> Option<&str> {
        match self.get(column) {
            Datum::Map(pairs) => pairs.get(key).map(String::as_str),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(value: Value) -> Row {
        Row::parse(&value).unwrap()
    }

    #[test]
    fn a_change_toggles_set_members_edits_maps_and_replaces_single_values() {
        let mut port = row(json!({
            "tag": 5, "trunks": ["set", [1, 2]], "type": "patch",
            "options": ["map", [["kept", "1"], ["changed", "1"], ["gone", "1"]]],
        }));
        port.patch(row(json!({
            "tag": ["set", []], "trunks": ["set", [2, 3]], "type": "",
            "options": ["map", [["changed", "2"], ["gone", "1"], ["new", "1"]]],
        })));
        let expected = json!({
            "tag": ["set", []], "trunks": ["set", [1, 3]], "type": "",
            "options": ["map", [["changed", "2"], ["kept", "1"], ["new", "1"]]],
        });
        assert_eq!(port.to_json(), expected);
    }

    #[test]
    fn a_value_of_the_wrong_shape_names_its_column() {
        let fault = Row::parse(&json!({"options": ["map", [[1, 2]]]})).unwrap_err();
        assert!(fault.to_string().contains("`options`"), "{fault}");
    }
}
