//! Values in `ovs-vsctl`'s syntax: `a`, `"a b"`, `[a, b]`, `{k=v, l=w}`.
//!
//! It is more forgiving than `ovs-vsctl` in one way: an address needs no quotes for its colons.

use serde_json::{Map, Value};

use super::schema::Shape;

type Read<T> = Result<T, String>;

/// Reads a column's whole value. A column that is left empty is null, or an empty list or map.
pub(super) fn read(shape: Shape, text: &str) -> Read<Value> {
    let mut cursor = Cursor(text);
    let value = match shape {
        Shape::Single => return single(text),
        Shape::FailMode | Shape::RateLimit | Shape::Off => return single(&text.to_lowercase()),
        Shape::Unused(_) => return Ok(Value::Null),
        Shape::Set => cursor.items(['[', ']'], |cursor| cursor.atom(""))?.into(),
        Shape::Map => cursor.map()?,
        Shape::Records => cursor.items(['[', ']'], Cursor::map)?.into(),
    };
    cursor.end(value)
}

/// Reads the value of one key of a map.
pub(super) fn text(text: &str) -> Read<String> {
    if !text.starts_with('"') {
        return Ok(text.to_owned());
    }
    let mut cursor = Cursor(text);
    let quoted = cursor.quoted()?;
    cursor.end(quoted)
}

/// Splits `KEY=VALUE`, whose key may be quoted, and reads the key.
pub(super) fn key_and_rest(text: &str) -> Read<(String, &str)> {
    let mut cursor = Cursor(text);
    Ok((cursor.key()?, cursor.0))
}

/// Reads `KEY` or `KEY=VALUE`, any number of times.
pub(super) fn keys(text: &str) -> Read<Vec<(String, Option<String>)>> {
    let mut cursor = Cursor(text);
    let brackets = if text.starts_with('[') { ['[', ']'] } else { ['{', '}'] };
    let keys = cursor.items(brackets, |cursor| {
        let key = cursor.atom("=")?;
        Ok((key, cursor.take('=').then(|| cursor.atom("")).transpose()?))
    })?;
    cursor.end(keys)
}

fn single(value: &str) -> Read<Value> {
    match value.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).map(str::trim) {
        Some("") => Ok(Value::Null),
        inner => text(inner.unwrap_or(value)).map(Value::from),
    }
}

/// The text that is still to read.
struct Cursor<'a>(&'a str);

impl Cursor<'_> {
    fn take(&mut self, sign: char) -> bool {
        self.0.trim_start().strip_prefix(sign).map(|rest| self.0 = rest).is_some()
    }

    fn expected(&self, what: impl std::fmt::Display) -> String {
        match self.0.trim() {
            "" => format!("{what} is missing at the end"),
            rest => format!("{what} is missing before `{rest:.20}`"),
        }
    }

    fn end<T>(&self, value: T) -> Read<T> {
        match self.0.trim() {
            "" => Ok(value),
            rest => Err(format!("`{rest:.20}` follows the end of the value")),
        }
    }

    /// Items with commas or spaces between, and perhaps brackets around.
    fn items<T>(
        &mut self,
        [open, close]: [char; 2],
        item: impl Fn(&mut Self) -> Read<T>,
    ) -> Read<Vec<T>> {
        let (bracketed, mut items) = (self.take(open), Vec::new());
        while !(bracketed && self.take(close)) {
            match self.0.trim() {
                "" if bracketed => return Err(self.expected(format!("`{close}`"))),
                "" => break,
                _ => items.push(item(self)?),
            }
            self.take(',');
        }
        Ok(items)
    }

    fn map(&mut self) -> Read<Value> {
        let pairs = self.items(['{', '}'], |cursor| Ok((cursor.key()?, cursor.atom_or_list()?)))?;
        let mut map = Map::new();
        for (key, value) in pairs {
            if map.insert(key.clone(), value).is_some() {
                return Err(format!("key `{key:.60}` comes twice"));
            }
        }
        Ok(map.into())
    }

    fn atom_or_list(&mut self) -> Read<Value> {
        match self.0.trim_start().starts_with('[') {
            true => self.items(['[', ']'], |cursor| cursor.atom("")).map(Value::from),
            false => self.atom("").map(Value::from),
        }
    }

    fn key(&mut self) -> Read<String> {
        let key = self.atom("=")?;
        if self.take('=') { Ok(key) } else { Err(self.expected("`=`")) }
    }

    fn atom(&mut self, also_ends: &str) -> Read<String> {
        self.0 = self.0.trim_start();
        if self.0.starts_with('"') {
            return self.quoted();
        }
        let ends =
            |sign: char| sign.is_whitespace() || ",[]{}".contains(sign) || also_ends.contains(sign);
        let (atom, rest) = self.0.split_at(self.0.find(ends).unwrap_or(self.0.len()));
        self.0 = rest;
        if atom.is_empty() { Err(self.expected("a value")) } else { Ok(atom.to_owned()) }
    }

    /// The switch's strings are JSON's.
    fn quoted(&mut self) -> Read<String> {
        let mut strings = serde_json::Deserializer::from_str(self.0).into_iter::<String>();
        let string = strings.next().and_then(Result::ok);
        let string = string.ok_or("a quoted string is not closed, or has an unknown escape")?;
        self.0 = &self.0[strings.byte_offset()..];
        Ok(string)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Shape, read};

    #[test]
    fn each_shape_has_several_spellings() {
        for (shape, spellings, value) in [
            (Shape::Single, &["a:b", "\"a:b\"", "[a:b]"][..], json!("a:b")),
            (Shape::Single, &["[]"], json!(null)),
            (Shape::Set, &["1,fd00::2", "[1, \"fd00::2\"]", "1 fd00::2"], json!(["1", "fd00::2"])),
            (Shape::Map, &["a=1,b=\"x y\"", "{a=1 \"b\"=\"x y\"}"], json!({"a": "1", "b": "x y"})),
            (
                Shape::Records,
                &["a=1,b=2", "{a=1,b=2}", "[{a=1,b=2}]"],
                json!([{"a": "1", "b": "2"}]),
            ),
        ] {
            for spelling in spellings {
                assert_eq!(read(shape, spelling).as_ref(), Ok(&value), "{spelling}");
            }
        }
    }

    #[test]
    fn broken_values_are_refused() {
        for broken in ["[a", "a]", "[a]b", "\"a", "{a}", "{a=}", "{a=1", ",", "{a=1,a=2}", "[{"] {
            for shape in [Shape::Set, Shape::Map, Shape::Records] {
                assert!(read(shape, broken).is_err(), "{broken} as {shape:?}");
            }
        }
    }
}
