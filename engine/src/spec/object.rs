//! Kinds and objects as values, which pass each question on to the kind's [`Spec`].

use std::sync::Arc;

use serde_json::Value;

use super::{Hosts, ObjectId, Reference, Spec, Unique};
use crate::document::keys::Table;
use crate::document::{Node, Reader, schema};
use crate::draft::{Candidate, Edited};
use crate::error::Result;
use crate::format::highest;
use crate::kinds::*;
use crate::labels::{self, Labelled};
use crate::{Config, ConfigError, Name, Settings, Snapshot};

macro_rules! kind {
    ($($type:ident: $($_methods:ident),+;)+) => {
        /// The newest stored format that this release reads.
        pub const NEWEST_FORMAT: u32 = highest(&[$($type::SINCE, $type::NEWEST_KEY),+]);

        /// A kind of object.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Kind {
            $(#[doc = concat!("The kind of a [`", stringify!($type), "`].")] $type,)+
        }

        impl Kind {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$type),+];

            /// The key that its objects live under in a document, such as `address_sets`.
            pub fn key(self) -> &'static str {
                match self { $(Self::$type => $type::KEY),+ }
            }

            /// What one object is called in a sentence, such as `address set`.
            pub fn noun(self) -> &'static str {
                match self { $(Self::$type => $type::NOUN),+ }
            }

            pub(crate) fn hosts(self) -> Hosts {
                match self { $(Self::$type => $type::HOSTS),+ }
            }

            pub(crate) fn schema(self) -> schema::Property {
                match self { $(Self::$type => schema::of_kind::<$type>()),+ }
            }

            pub(crate) fn read(self, node: &Node, reader: &mut Reader) -> Result<Object> {
                match self { $(Self::$type => $type::keys().read(node, reader).map(Object::from)),+ }
            }

            pub(crate) fn check_together(self, candidate: &Candidate, edits: &[Edited]) -> Result<()> {
                match self { $(Self::$type => $type::check_together(candidate, edits)),+ }
            }

            pub(crate) fn is_checked_on_arrival(self) -> bool {
                match self { $(Self::$type => $type::ON_ARRIVAL.is_some()),+ }
            }

            pub(crate) fn has_warnings(self) -> bool {
                match self { $(Self::$type => $type::WARNING.is_some()),+ }
            }
        }
    };
}

macro_rules! object {
    ($($type:ident: $($_methods:ident),+;)+) => {
        /// An object of any kind. Cheap to clone.
        #[derive(Debug, Clone, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Object {
            $(#[doc = concat!("One [`", stringify!($type), "`].")] $type(Arc<$type>),)+
        }

        $(impl From<$type> for Object {
            fn from(object: $type) -> Self {
                Self::$type(Arc::new(object))
            }
        })+

        impl Object {
            /// Its kind.
            pub fn kind(&self) -> Kind {
                match self { $(Self::$type(_) => Kind::$type),+ }
            }

            /// Its labels, which compile to nothing.
            pub fn labels(&self) -> &Settings {
                match self { $(Self::$type(it) => it.labels()),+ }
            }

            /// Replaces all its labels.
            #[must_use]
            pub fn with_labels(mut self, labels: Settings) -> Self {
                match &mut self { $(Self::$type(it) => *Arc::make_mut(it).labels_mut() = labels),+ }
                self
            }

            pub(crate) fn named(mut self, name: &str) -> Self {
                match &mut self { $(Self::$type(it) => it.take_name(name)),+ }
                self
            }

            pub(crate) fn write(&self, name: &str) -> Value {
                match self { $(Self::$type(it) => $type::keys().write(it, name)),+ }
            }

            pub(crate) fn format(&self, name: &str) -> u32 {
                match self {
                    $(Self::$type(it) => {
                        $type::keys().format(it).max($type::SINCE).max(it.format_of_values(name))
                    }),+
                }
            }

            pub(crate) fn check(&self, name: &str) -> Result<()> {
                super::check::name(name).map_err(ConfigError::blaming_key)?;
                labels::check(self.labels())?;
                match self { $(Self::$type(it) => it.check(name)),+ }
            }

            pub(crate) fn references(&self) -> Vec<Reference<'_>> {
                match self { $(Self::$type(it) => it.references()),+ }
            }

            pub(crate) fn uniques(&self, name: &Name, snapshot: &Snapshot) -> Vec<Unique> {
                match self { $(Self::$type(it) => it.uniques(name, snapshot)),+ }
            }

            pub(crate) fn clash(
                &self,
                unique: &Unique,
                position: usize,
                holder: &ObjectId,
                snapshot: &Snapshot,
            ) -> Option<ConfigError> {
                match self { $(Self::$type(it) => it.clash(unique, position, holder, snapshot)),+ }
            }

            pub(crate) fn check_fit(&self, name: &Name, candidate: &Candidate) -> Result<()> {
                match self { $(Self::$type(it) => it.check_fit(name, candidate)),+ }
            }

            pub(crate) fn may_break_referrers(&self, old: &Self) -> bool {
                match (self, old) {
                    $((Self::$type(new), Self::$type(old)) => new.may_break_referrers(old),)+
                    _ => true,
                }
            }

            pub(crate) fn upholds(&self) -> Option<ObjectId> {
                match self { $(Self::$type(it) => it.upholds()),+ }
            }

            pub(crate) fn check_on_arrival(&self, config: &Config) -> Result<()> {
                match self {
                    $(Self::$type(it) => $type::ON_ARRIVAL.map_or(Ok(()), |check| check(it, config))),+
                }
            }

            pub(crate) fn warning(&self, config: &Config) -> Option<ConfigError> {
                match self { $(Self::$type(it) => $type::WARNING?(it, config)),+ }
            }

            pub(crate) fn check_in_fleet(&self) -> Result<()> {
                match self { $(Self::$type(it) => it.check_in_fleet()),+ }
            }

            pub(crate) fn anchors(&self) -> Vec<ObjectId> {
                match self { $(Self::$type(it) => it.anchors()),+ }
            }

            pub(crate) fn peers(&self) -> Vec<ObjectId> {
                match self { $(Self::$type(it) => it.peers()),+ }
            }

            pub(crate) fn local_part(&self, fleet: &Snapshot, host: Option<&Name>) -> Self {
                match self { $(Self::$type(it) => Self::$type(it.local_part(fleet, host))),+ }
            }
        }
    };
}

with_all_kinds!(kind);
with_all_kinds!(object);

impl Kind {
    /// The kind whose objects live under `key`.
    pub fn from_key(key: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.key() == key)
    }
}
