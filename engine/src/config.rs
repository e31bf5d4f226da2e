//! A whole configuration: every object, by kind and name.

use std::sync::Arc;

use crate::document::Source;
use crate::format::Formats;
use crate::kinds::*;
use crate::{Kind, Map, Name, Object, ObjectId, Set, by_number};

/// One object on which two configurations differ.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ObjectChange {
    /// Its kind.
    pub kind: Kind,
    /// Its name.
    pub name: Name,
    /// What the older configuration has.
    pub old: Option<Object>,
    /// What the newer configuration has.
    pub new: Option<Object>,
}

macro_rules! config {
    ($($type:ident: $field:ident $(, $_edits:ident)*;)+) => {
        /// Every object of a configuration. Cheap to clone.
        ///
        /// Whether the objects fit together depends on the host, and is checked when a snapshot
        /// is made of them.
        ///
        /// ```
        /// # use flowsnap_engine as flowsnap;
        /// use flowsnap::{Config, Network};
        ///
        /// let mut built = Config::new();
        /// built.put("blue", Network::overlay(100));
        /// assert_eq!(built, Config::from_toml("networks.blue.vni = 100")?);
        /// # Ok::<(), flowsnap::ConfigError>(())
        /// ```
        #[derive(Debug, Clone, Default)]
        pub struct Config {
            $($field: Map<Name, Arc<$type>>,)+
            pub(crate) formats: Formats,
            /// The objects that its document lists as [dangling](crate::spec::loose_ends).
            pub(crate) dangling: Set<ObjectId>,
            /// Its document is one owner's, and may name objects that it lacks.
            pub(crate) is_part: bool,
            pub(crate) source: Option<Arc<Source>>,
        }

        impl Config {
            $(
                #[doc = concat!("Every declared [`", stringify!($type), "`], by name.")]
                pub fn $field(&self) -> &Map<Name, Arc<$type>> {
                    &self.$field
                }
            )+

            /// The object of `kind` called `name`.
            pub fn get(&self, kind: Kind, name: &str) -> Option<Object> {
                // Names compare faster than texts.
                let name = &Name::from(name);
                match kind {
                    $(Kind::$type => self.$field.get(name).cloned().map(Object::$type),)+
                }
            }

            /// Whether an object of `kind` is called `name`.
            pub fn contains(&self, kind: Kind, name: &str) -> bool {
                match kind {
                    $(Kind::$type => self.$field.contains_key(&Name::from(name)),)+
                }
            }

            /// The names of the objects of `kind`, rising.
            pub fn names(&self, kind: Kind) -> impl Iterator<Item = &Name> {
                let names: Box<dyn Iterator<Item = &Name> + Send> = match kind {
                    $(Kind::$type => Box::new(self.$field.keys()),)+
                };
                names
            }

            /// The number of objects.
            pub fn len(&self) -> usize {
                0 $(+ self.$field.len())+
            }

            /// Adds or replaces an object, and returns the one that it replaced.
            pub fn put(&mut self, name: impl Into<Name>, object: impl Into<Object>) -> Option<Object> {
                let name = name.into();
                let object = object.into().named(&name);
                self.formats.add(&name, &object);
                let old = match object {
                    $(Object::$type(new) => self.$field.insert(name.clone(), new).map(Object::$type),)+
                };
                old.inspect(|old| self.formats.remove(&name, old))
            }

            /// Removes an object, and returns it.
            pub fn remove(&mut self, kind: Kind, name: &str) -> Option<Object> {
                let name = &Name::from(name);
                let old = match kind {
                    $(Kind::$type => self.$field.remove(name).map(Object::$type),)+
                };
                old.inspect(|old| self.formats.remove(name, old))
            }

            /// The objects on which `newer` differs. Between the configurations of two snapshots
            /// of one engine, this costs what changed.
            pub fn diff<'a>(&'a self, newer: &'a Self) -> impl Iterator<Item = ObjectChange> + 'a {
                std::iter::empty()$(.chain(self.$field.diff(&newer.$field).map(|change| {
                    ObjectChange {
                        kind: Kind::$type,
                        name: change.key.clone(),
                        old: change.old.cloned().map(Object::$type),
                        new: change.new.cloned().map(Object::$type),
                    }
                })))+
            }
        }
    };
}

with_all_kinds!(config);

impl Config {
    /// A configuration with no objects.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether it has no objects.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = (Kind, &Name)> {
        Kind::ALL.iter().flat_map(|&kind| self.names(kind).map(move |name| (kind, name)))
    }

    /// The objects of `kind`, by rising name.
    pub(crate) fn objects(&self, kind: Kind) -> impl Iterator<Item = (&Name, Object)> {
        self.names(kind).filter_map(move |name| Some((name, self.get(kind, name)?)))
    }
}

/// A port's name in a flow counts as a spelling of its number.
impl PartialEq for Config {
    fn eq(&self, other: &Self) -> bool {
        self.diff(other).all(|it| it.old.as_ref().map(by_number) == it.new.as_ref().map(by_number))
    }
}

impl Eq for Config {}
