//! Tables of keys. One row says how a key is read and written, what the schema says of it, and
//! which stored format it needs.
//!
//! ```text
//! keys! {
//!     Provider = Provider { bridge: "".into(), vlan: None } => {
//!         bridge: "bridge" since 1, device_name(), "A declared bridge.".required();
//!         vlan: "vlan" since 1, optional(number(VLANS)), "The network's VLAN there.";
//!     }
//! }
//! ```
//!
//! After the `=` stands the value of a table with no keys; a field that is as it has it is not
//! written. A row has the field, the key, the [format](crate::format) that brought it, its
//! [`Form`], its description, and then any methods of [`Key`]. `|` separates several keys for one
//! field. A field without a row does not compile.
//!
//! A kind's own table starts `Network with labels = ...`, which stands for the row and the methods
//! of its [labels](crate::labels).

use serde_json::Value;

use super::forms::{Form, Shape};
use super::schema::{self, Property};
use super::values::Fields;
use super::{Node, Reader};
use crate::error::{Result, refuse};
use crate::{Settings, labels};

/// A type that a document spells as a table. [`keys!`] implements it.
pub(crate) trait Table: Sized + Clone + Send + Sync + 'static {
    /// The newest format among its keys, and those of the tables declared with it.
    const NEWEST_KEY: u32;

    fn keys() -> &'static Keys<Self>;
}

/// Declares a kind's table, and the tables nested in it. See the [module](self).
macro_rules! keys {
    ($($type:ident $(with $labels:ident)? $(.$option:ident())* = $blank:expr => {$(
        $field:ident: $(
            $key:literal since $format:literal, $form:expr,
            $about:literal $(.$method:ident($($argument:expr),*))*
        )|+;
    )+})+) => {
        const NEWEST_KEY: u32 =
            $crate::format::highest(&[$crate::labels::SINCE, $($($($format),+),+),+]);

        $($($crate::labels::labelled!($type, $labels);)?)+

        $(impl $crate::document::keys::Table for $type {
            const NEWEST_KEY: u32 = NEWEST_KEY;

            fn keys() -> &'static $crate::document::keys::Keys<Self> {
                use $crate::document::keys::{Field, Key, Keys};
                static KEYS: std::sync::LazyLock<Keys<$type>> = std::sync::LazyLock::new(|| {
                    // If this does not compile, the field that it misses has no row.
                    let _ = |table: $type| $type {
                        $($field: table.$field,)+ $($labels: table.$labels)?
                    };
                    let keys = vec![$($({
                        let field = Field::<$type, _> {
                            get: |table| &table.$field,
                            get_mut: |table| &mut table.$field,
                        };
                        Key::new($key, $format, field, $form, $about)$(.$method($($argument),*))*
                    }),+),+, $(Key::labels(Field::<$type, _> {
                        get: |table| &table.$labels,
                        get_mut: |table| &mut table.$labels,
                    }))?];
                    Keys::new($blank, keys)$(.$option())*
                });
                &KEYS
            }
        })+
    };
}

pub(crate) use keys;

/// The field of `T` that a key fills.
pub(crate) struct Field<T, V> {
    pub(crate) get: fn(&T) -> &V,
    pub(crate) get_mut: fn(&mut T) -> &mut V,
}

type Read<T> = dyn Fn(&mut T, &Node, &mut Reader) -> Result<()> + Send + Sync;
/// Also gets the object's name. `None` leaves the key out.
type Write<T> = dyn Fn(&T, &str) -> Option<Value> + Send + Sync;
type Differs<T> = dyn Fn(&T, &T) -> bool + Send + Sync;

/// How a key is read and written, given its whole table. For a key that depends on more than its
/// own field; all others have a [`Form`].
pub(crate) struct Custom<T> {
    shape: Shape,
    read: Box<Read<T>>,
    write: Box<Write<T>>,
}

/// A key that `read` and `write` take care of. `write` also gets the object's name, and leaves the
/// key out with `None`.
pub(crate) fn custom<T: 'static>(
    shape: impl Into<Shape>,
    read: fn(&mut T, &Node, &mut Reader) -> Result<()>,
    write: fn(&T, &str) -> Option<Value>,
) -> Custom<T> {
    Custom { shape: shape.into(), read: Box::new(read), write: Box::new(write) }
}

/// What can stand for the form in a row.
pub(crate) trait Spelling<T, V> {
    fn of_field(self, field: Field<T, V>) -> Custom<T>;
}

impl<T, V> Spelling<T, V> for Custom<T> {
    fn of_field(self, _: Field<T, V>) -> Self {
        self
    }
}

impl<T: 'static, V: 'static> Spelling<T, V> for Form<V> {
    fn of_field(self, Field { get, get_mut }: Field<T, V>) -> Custom<T> {
        let Self { shape, read, write } = self;
        Custom {
            shape,
            read: Box::new(move |table, node, reader| {
                read(node, reader).map(|value| *get_mut(table) = value)
            }),
            write: Box::new(move |table, _| write(get(table))),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    Optional,
    /// The kind's own check refuses its absence, in better words.
    Checked,
    Required,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    First,
    InOrder,
    Last,
}

/// One key of the table `T`.
pub(crate) struct Key<T> {
    name: &'static str,
    about: &'static str,
    spelling: Custom<T>,
    differs: Box<Differs<T>>,
    presence: Presence,
    turn: Turn,
    then: Option<fn(&Fields) -> Result<()>>,
}

impl<T: 'static> Key<T> {
    pub(crate) fn new<V: PartialEq + 'static>(
        name: &'static str,
        format: u32,
        field: Field<T, V>,
        spelling: impl Spelling<T, V>,
        about: &'static str,
    ) -> Self {
        let get = field.get;
        let mut spelling = spelling.of_field(field);
        spelling.shape.later_keys.extend((format > 1).then(|| (Vec::new(), format)));
        Self {
            name,
            about,
            spelling,
            differs: Box::new(move |one, other| get(one) != get(other)),
            presence: Presence::Optional,
            turn: Turn::InOrder,
            then: None,
        }
    }

    pub(crate) fn labels(field: Field<T, Settings>) -> Self {
        let about = "Your own notes, as keys and values. They compile to nothing.";
        Self::new("labels", labels::SINCE, field, labels::form(), about)
    }

    /// A table without it is refused.
    pub(crate) fn required(self) -> Self {
        Self { presence: Presence::Required, ..self }
    }

    /// The schema requires it, and the kind's own check refuses its absence.
    pub(crate) fn required_by_check(self) -> Self {
        Self { presence: Presence::Checked, ..self }
    }

    /// Its writer is asked even if the field is blank, since it looks at other fields too.
    pub(crate) fn always_written(self) -> Self {
        Self { differs: Box::new(|_, _| true), ..self }
    }

    /// It is read before the others, so its fault is the one reported if there are several.
    pub(crate) fn read_first(self) -> Self {
        Self { turn: Turn::First, ..self }
    }

    /// It is read after the others, and so can depend on them.
    pub(crate) fn read_last(self) -> Self {
        Self { turn: Turn::Last, ..self }
    }

    /// After its turn, whether or not it is given, `check` looks at which keys are.
    pub(crate) fn then(self, check: fn(&Fields) -> Result<()>) -> Self {
        Self { then: Some(check), ..self }
    }

    fn written(&self, table: &T, blank: &T, name: &str) -> Option<Value> {
        let is_given = self.presence == Presence::Required || (self.differs)(table, blank);
        is_given.then(|| (self.spelling.write)(table, name))?
    }
}

/// All keys of the table `T`.
pub(crate) struct Keys<T> {
    blank: T,
    /// In the order of the rows, which is how an error lists them.
    names: Vec<&'static str>,
    /// In the order of reading.
    keys: Vec<Key<T>>,
    takes_nulls: bool,
}

impl<T: Table> Keys<T> {
    pub(crate) fn new(blank: T, mut keys: Vec<Key<T>>) -> Self {
        let mut later_keys = keys.iter().flat_map(|key| &key.spelling.shape.later_keys);
        assert!(
            later_keys.all(|(_, format)| *format <= T::NEWEST_KEY),
            "a nested table belongs in the `keys!` of its kind"
        );
        let names = keys.iter().map(|key| key.name).collect();
        keys.sort_by_key(|key| key.turn);
        Self { blank, names, keys, takes_nulls: true }
    }

    /// Refuses a null, which otherwise stands for an absent key.
    pub(crate) fn without_nulls(self) -> Self {
        Self { takes_nulls: false, ..self }
    }

    pub(crate) fn read(&self, node: &Node, reader: &mut Reader) -> Result<T> {
        let fields = Fields::of(node, &self.names)?;
        if !self.takes_nulls
            && let Some(key) = fields.first_null()
        {
            let cause = format!("`{key}` is null");
            return refuse(key, cause, "give it a value, or leave the key out");
        }
        let mut table = self.blank.clone();
        for key in &self.keys {
            let read = |node| (key.spelling.read)(&mut table, node, reader);
            match key.presence {
                Presence::Required => fields.required(key.name, read)?,
                Presence::Optional | Presence::Checked => _ = fields.optional(key.name, read)?,
            }
            key.then.map_or(Ok(()), |check| check(&fields))?;
        }
        Ok(table)
    }

    /// What reads back as `table`, in the object called `name`. Defaults are left out.
    pub(crate) fn write(&self, table: &T, name: &str) -> Value {
        let entry = |key: &Key<T>| Some((key.name, key.written(table, &self.blank, name)?));
        self.keys.iter().filter_map(entry).collect()
    }

    /// The lowest format that has every key which `table` is written with.
    pub(crate) fn format(&self, table: &T) -> u32 {
        let later = self.keys.iter().filter(|key| !key.spelling.shape.later_keys.is_empty());
        let needs = later.filter_map(|key| {
            Some(key.spelling.shape.format(&key.written(table, &self.blank, "")?))
        });
        needs.max().unwrap_or(1)
    }

    pub(crate) fn shape(&self) -> Shape {
        let properties = self.keys.iter().map(|key| Property {
            key: key.name,
            schema: key.spelling.shape.schema.clone(),
            about: key.about,
            is_required: key.presence != Presence::Optional,
        });
        let later_keys = self.keys.iter().flat_map(|key| {
            let inner = key.spelling.shape.later_keys.iter();
            inner.map(|(path, format)| ([&[key.name], &path[..]].concat(), *format))
        });
        Shape {
            schema: schema::table(properties, self.takes_nulls),
            later_keys: later_keys.collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Table;
    use crate::document::forms::{flag, list, nested};

    #[derive(Clone, Default, PartialEq)]
    struct Outer {
        second: bool,
        inner: Vec<Inner>,
    }

    #[derive(Clone, Default, PartialEq)]
    struct Inner {
        first: bool,
        third: bool,
    }

    keys! {
        Outer = Outer::default() => {
            second: "second" since 2, flag(), "";
            inner: "inner" since 1, list(nested()), "";
        }
        Inner = Inner::default() => {
            first: "first" since 1, flag(), "";
            third: "third" since 3, flag(), "";
        }
    }

    #[test]
    fn the_format_is_that_of_the_newest_key_in_use_however_deep() {
        let format =
            |second, inner: &[Inner]| Outer::keys().format(&Outer { second, inner: inner.into() });
        let (old, new) = (Inner { first: true, third: false }, Inner { first: false, third: true });
        assert_eq!(format(false, &[]), 1);
        assert_eq!(format(false, &[Inner::default(), old.clone()]), 1);
        assert_eq!(format(true, &[Inner::default(), old.clone()]), 2);
        assert_eq!(format(true, &[old, new]), 3);
        assert_eq!(Outer::NEWEST_KEY, 3);
    }
}
