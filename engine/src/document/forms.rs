//! The forms that a key's value can have. Each knows how it is read, how it is written, and its
//! schema, which takes every spelling that reading does.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use flowsnap_flow::MacAddr;
use serde_json::{Value, json};

use super::keys::Table;
use super::values::{self, Keyword};
use super::{Node, Reader, schema};
use crate::error::Result;
use crate::spec::check::MAX_NAME;
use crate::{MAX_DEVICE_NAME, Name, Prefix, Protocol, Settings};

/// What a value looks like in a document.
pub(crate) struct Shape {
    pub(crate) schema: Value,
    /// The keys within it that the first stored format lacks: the path to each, and its format. A
    /// path may end in a word that a key takes.
    pub(super) later_keys: Vec<(Vec<&'static str>, u32)>,
}

impl Shape {
    /// The lowest stored format that can hold `value`.
    pub(super) fn format(&self, value: &Value) -> u32 {
        let used = self.later_keys.iter().filter(|(path, _)| has_path(value, path));
        used.map(|(_, format)| *format).max().unwrap_or(1)
    }
}

fn has_path(value: &Value, path: &[&str]) -> bool {
    match (value, path) {
        (_, []) => true,
        (Value::String(word), [later]) => word == later,
        (Value::Array(items), _) => items.iter().any(|item| has_path(item, path)),
        (_, [key, rest @ ..]) => value.get(key).is_some_and(|inner| has_path(inner, rest)),
    }
}

/// The shape of a value with this schema, and no table of keys in it.
impl From<Value> for Shape {
    fn from(schema: Value) -> Self {
        Self { schema, later_keys: Vec::new() }
    }
}

impl<V> From<Form<V>> for Shape {
    fn from(form: Form<V>) -> Self {
        form.shape
    }
}

type Read<V> = dyn Fn(&Node, &mut Reader) -> Result<V> + Send + Sync;
/// `None` leaves the key out.
type Write<V> = dyn Fn(&V) -> Option<Value> + Send + Sync;

/// How a document spells a `V`.
pub(crate) struct Form<V> {
    pub(crate) shape: Shape,
    pub(super) read: Box<Read<V>>,
    pub(super) write: Box<Write<V>>,
}

impl<V: 'static> Form<V> {
    pub(crate) fn new(schema: Value, read: fn(&Node) -> Result<V>, write: fn(&V) -> Value) -> Self {
        Self {
            shape: schema.into(),
            read: Box::new(move |node, _| read(node)),
            write: Box::new(move |value| Some(write(value))),
        }
    }

    /// A value that is written as it prints.
    pub(crate) fn printed(schema: Value, read: fn(&Node) -> Result<V>) -> Self
    where
        V: ToString,
    {
        Self::new(schema, read, |value| value.to_string().into())
    }

    /// Passes what was read through `refine`, to unify its spellings or to refuse it.
    pub(crate) fn refined(self, refine: fn(V) -> Result<V>) -> Self {
        let read = self.read;
        Self { read: Box::new(move |node, reader| refine(read(node, reader)?)), ..self }
    }

    /// Says which stored format brought one of the words that it takes.
    pub(crate) fn with_later_word(mut self, word: &'static str, format: u32) -> Self {
        self.shape.later_keys.push((vec![word], format));
        self
    }

    /// Adds one keyword to the schema.
    pub(crate) fn with_schema(mut self, keyword: &str, value: impl Into<Value>) -> Self {
        self.shape.schema[keyword] = value.into();
        self
    }

    /// The form of a `W` that `wrap` makes. Where `unwrap` finds no `V`, the key is left out.
    pub(crate) fn wrapped<W: 'static>(
        self,
        wrap: fn(V) -> W,
        unwrap: fn(&W) -> Option<&V>,
    ) -> Form<W> {
        let Self { shape, read, write } = self;
        Form {
            shape,
            read: Box::new(move |node, reader| read(node, reader).map(wrap)),
            write: Box::new(move |value| write(unwrap(value)?)),
        }
    }
}

pub(crate) fn optional<V: 'static>(form: Form<V>) -> Form<Option<V>> {
    form.wrapped(Some, Option::as_ref)
}

pub(crate) fn list<V: 'static>(Form { shape, read, write }: Form<V>) -> Form<Vec<V>> {
    Form {
        shape: Shape { schema: schema::list(shape.schema), ..shape },
        read: Box::new(move |node, reader| values::list(node, |item| read(item, reader))),
        write: Box::new(move |items| items.iter().map(&write).collect()),
    }
}

/// A list whose order and repeats mean nothing.
pub(crate) fn sorted<V: Ord + 'static>(item: Form<V>) -> Form<Vec<V>> {
    list(item).refined(|mut items| {
        items.sort_unstable();
        items.dedup();
        items.shrink_to_fit();
        Ok(items)
    })
}

/// A table within an object.
pub(crate) fn nested<T: Table>() -> Form<T> {
    Form {
        shape: T::keys().shape(),
        read: Box::new(|node, reader| T::keys().read(node, reader)),
        write: Box::new(|table| Some(T::keys().write(table, ""))),
    }
}

/// A table that turns something on. `true` stands for one with no keys, and `false` for none.
pub(crate) fn switched<T: Table + Default + PartialEq>() -> Form<Option<Box<T>>> {
    let Shape { schema, later_keys } = T::keys().shape();
    Form {
        shape: Shape { schema: schema::either(schema::flag(), schema), later_keys },
        read: Box::new(|node, reader| match values::entries(node) {
            Ok(_) => Ok(Some(Box::new(T::keys().read(node, reader)?))),
            Err(_) => Ok(values::flag(node)?.then(Box::default)),
        }),
        write: Box::new(|table| {
            let table = table.as_deref()?;
            Some(if *table == T::default() { true.into() } else { T::keys().write(table, "") })
        }),
    }
}

pub(crate) fn text() -> Form<String> {
    Form::printed(schema::text(), |node| values::text(node).map(str::to_owned))
}

/// The name of an object.
pub(crate) fn name() -> Form<Name> {
    Form::printed(schema::name(MAX_NAME), values::name)
}

/// The name of a bridge or an interface, which the kernel keeps short.
pub(crate) fn device_name() -> Form<Name> {
    Form::printed(schema::name(MAX_DEVICE_NAME), values::name)
}

pub(crate) fn flag() -> Form<bool> {
    Form::new(schema::flag(), values::flag, |flag| (*flag).into())
}

/// `range` is for the schema. Reading takes whatever fits `N`, and the kind's check narrows that,
/// since it also sees the objects that are built in code.
pub(crate) fn number<N>(range: RangeInclusive<N>) -> Form<N>
where
    N: TryFrom<u64> + Into<u32> + Copy + 'static,
{
    let schema = schema::number((*range.start()).into()..=(*range.end()).into());
    Form::new(schema, values::number, |number| Value::from(Into::<u32>::into(*number)))
}

pub(crate) fn keyword<K: Keyword>() -> Form<K> {
    Form::printed(schema::word(K::WORDS.iter().map(|(word, _)| *word)), values::keyword)
}

pub(crate) fn mac() -> Form<MacAddr> {
    Form::printed(schema::matching("[0-9A-Fa-f]{1,2}([:-][0-9A-Fa-f]{1,2}){5}"), values::mac)
}

const ADDRESS: &str = r"([0-9]{1,3}(\.[0-9]{1,3}){3}|[0-9A-Fa-f]*:[0-9A-Fa-f:.]+)";

pub(crate) fn address() -> Form<IpAddr> {
    Form::printed(schema::matching(&format!(r"{ADDRESS}(\s*/\s*(32|128))?")), values::address)
}

pub(crate) fn ipv4_address() -> Form<Ipv4Addr> {
    Form::printed(
        schema::matching(r"[0-9]{1,3}(\.[0-9]{1,3}){3}(\s*/\s*32)?"),
        values::ipv4_address,
    )
}

pub(crate) fn prefix() -> Form<Prefix> {
    Form::printed(schema::matching(&format!(r"{ADDRESS}(\s*/\s*[0-9]{{1,3}})?")), values::prefix)
}

pub(crate) fn protocol() -> Form<Protocol> {
    let names = schema::word(crate::protocol::NAMES.iter().map(|(name, _)| *name));
    Form::printed(schema::either(names, schema::number(0..=255)), values::protocol)
}

pub(crate) fn settings() -> Form<Settings> {
    let value = json!({ "type": ["string", "integer", "boolean"] });
    let schema = json!({ "type": "object", "additionalProperties": value });
    Form::new(schema, values::settings, |settings| settings.clone().into_iter().collect())
}
