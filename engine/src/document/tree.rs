//! TOML and JSON, parsed to one kind of tree whose nodes know where they stand.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::error::excerpt;

/// The deepest nesting that is read. A configuration needs six levels.
const MAX_DEPTH: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Syntax {
    Toml,
    Json,
}

pub(crate) struct Node<'t> {
    pub(super) span: Range<usize>,
    pub(super) value: Value<'t>,
}

pub(super) enum Value<'t> {
    Null,
    Bool(bool),
    /// In decimal, of any size.
    Integer(Cow<'t, str>),
    Text(Cow<'t, str>),
    List(Vec<Node<'t>>),
    /// Sorted by key, each key once.
    Table(Vec<Entry<'t>>),
    /// Something that no key takes. Holds what to call it.
    Other(&'static str),
}

pub(super) struct Entry<'t> {
    pub(super) key: Cow<'t, str>,
    pub(super) key_span: Range<usize>,
    pub(super) node: Node<'t>,
}

pub(super) struct SyntaxError {
    pub(super) cause: String,
    pub(super) suggestion: &'static str,
    pub(super) span: Range<usize>,
}

impl SyntaxError {
    fn new(cause: String, span: Range<usize>) -> Self {
        Self { cause, suggestion: "check the quotes, brackets, commas and keys here", span }
    }
}

type Parsed<'t> = Result<Node<'t>, SyntaxError>;

impl Value<'_> {
    pub(super) fn describe(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "a boolean",
            Self::Integer(_) => "a number",
            Self::Text(_) => "text",
            Self::List(_) => "a list",
            Self::Table(_) => "a table",
            Self::Other(what) => what,
        }
    }
}

pub(super) fn parse(syntax: Syntax, text: &str) -> Parsed<'_> {
    match syntax {
        Syntax::Toml => {
            let table = DeTable::parse(text).map_err(|error| {
                let cause = format!("not valid TOML: {}", error.message().trim());
                SyntaxError::new(cause, error.span().unwrap_or_default())
            })?;
            from_toml(Spanned::new(0..0, DeValue::Table(table.into_inner())), 0)
        }
        Syntax::Json => Json { text }.node(Json { text }.decode(text)?, 0),
    }
}

pub(super) fn check_depth(depth: usize, span: &Range<usize>) -> Result<(), SyntaxError> {
    if depth <= MAX_DEPTH {
        return Ok(());
    }
    let cause = format!("values are nested more than {MAX_DEPTH} deep");
    Err(SyntaxError::new(cause, span.clone()))
}

fn table(mut entries: Vec<Entry<'_>>) -> Result<Value<'_>, SyntaxError> {
    entries.sort_by(|a, b| a.key.cmp(&b.key));
    match entries.array_windows().find(|[a, b]| a.key == b.key) {
        Some([_, again]) => {
            let cause = format!("duplicate key `{}`", excerpt(&again.key));
            Err(SyntaxError::new(cause, again.key_span.clone()))
        }
        None => Ok(Value::Table(entries)),
    }
}

/// Programs that have only one type of number write 22 as `22.0`.
fn fraction(number: &str) -> Value<'static> {
    match number.strip_suffix(".0") {
        Some(whole) => Value::Integer(whole.to_owned().into()),
        None => Value::Other("a fraction"),
    }
}

fn from_toml(value: Spanned<DeValue<'_>>, depth: usize) -> Parsed<'_> {
    let span = value.span();
    check_depth(depth, &span)?;
    let value = match value.into_inner() {
        DeValue::String(text) => Value::Text(text),
        DeValue::Boolean(flag) => Value::Bool(flag),
        DeValue::Integer(number) => match i128::from_str_radix(number.as_str(), number.radix()) {
            Ok(number) => Value::Integer(number.to_string().into()),
            Err(_) => Value::Other("a huge number"),
        },
        DeValue::Float(number) => fraction(number.as_str()),
        DeValue::Datetime(_) => Value::Other("a date or time"),
        DeValue::Array(items) => {
            let items = items.into_iter().map(|item| from_toml(item, depth + 1));
            Value::List(items.collect::<Result<_, _>>()?)
        }
        DeValue::Table(entries) => {
            let entries = entries.into_iter().map(|(key, value)| {
                let node = from_toml(value, depth + 1)?;
                Ok(Entry { key_span: key.span(), key: key.into_inner(), node })
            });
            table(entries.collect::<Result<_, _>>()?)?
        }
    };
    Ok(Node { span, value })
}

/// serde_json reports no spans, but a raw value is a slice of the input. So JSON is taken apart
/// one level at a time, which reads each byte once for each level above it.
struct Json<'t> {
    text: &'t str,
}

impl<'t> Json<'t> {
    fn span(&self, part: &str) -> Range<usize> {
        let start = part.as_ptr().addr() - self.text.as_ptr().addr();
        start..start + part.len()
    }

    fn decode<T: Deserialize<'t>>(&self, part: &'t str) -> Result<T, SyntaxError> {
        serde_json::from_str(part).map_err(|error| {
            let lines = part.split_inclusive('\n').take(error.line().saturating_sub(1));
            let offset = lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
            let start = self.span(part).start + offset;
            let message = error.to_string();
            let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
            SyntaxError::new(format!("not valid JSON: {cause}"), start..start + 1)
        })
    }

    fn string(&self, quoted: &'t str) -> Result<Cow<'t, str>, SyntaxError> {
        if quoted.contains('\\') {
            self.decode(quoted).map(Cow::Owned)
        } else {
            Ok(Cow::Borrowed(quoted.trim_matches('"')))
        }
    }

    fn node(&self, raw: &'t RawValue, depth: usize) -> Parsed<'t> {
        let part = raw.get();
        let span = self.span(part);
        check_depth(depth, &span)?;
        let value = match part.as_bytes() {
            [b'{', ..] => {
                let Members(members) = self.decode(part)?;
                let entries = members.into_iter().map(|(key, value)| {
                    let node = self.node(value, depth + 1)?;
                    Ok(Entry { key: self.string(key.get())?, key_span: self.span(key.get()), node })
                });
                table(entries.collect::<Result<_, _>>()?)?
            }
            [b'[', ..] => {
                let items: Vec<&RawValue> = self.decode(part)?;
                let items = items.into_iter().map(|item| self.node(item, depth + 1));
                Value::List(items.collect::<Result<_, _>>()?)
            }
            [b'"', ..] => Value::Text(self.string(part)?),
            b"null" => Value::Null,
            b"true" => Value::Bool(true),
            b"false" => Value::Bool(false),
            _ if part.contains(['.', 'e', 'E']) => fraction(part),
            _ => Value::Integer(part.into()),
        };
        Ok(Node { span, value })
    }
}

/// The members of a JSON object, duplicates included.
struct Members<'t>(Vec<(&'t RawValue, &'t RawValue)>);

impl<'t> Deserialize<'t> for Members<'t> {
    fn deserialize<D: Deserializer<'t>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(MembersVisitor(PhantomData))
    }
}

struct MembersVisitor<'t>(PhantomData<Members<'t>>);

impl<'t> Visitor<'t> for MembersVisitor<'t> {
    type Value = Members<'t>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'t>>(self, mut map: A) -> Result<Members<'t>, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Members)
    }
}
