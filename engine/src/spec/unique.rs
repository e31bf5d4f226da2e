//! Values that no two objects may share.

use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::{fmt, ptr};

use flowsnap_flow::MacAddr;

use super::ObjectId;
use crate::{ConfigError, Name};

/// One sort of unique value, such as a VNI. It holds the refusal of a second holder, given what
/// the first is called. Each is a `static`, whose address tells it from the others.
#[derive(Debug)]
pub(crate) struct Uniqueness(pub(crate) fn(&Unique, &str) -> ConfigError);

impl Uniqueness {
    /// `value`, unique in the whole configuration.
    pub(crate) fn of(&'static self, value: impl Into<Held>) -> Unique {
        Unique { sort: self, scope: None, value: value.into() }
    }

    /// `value`, unique within what is called `scope`, such as a network.
    pub(crate) fn within(&'static self, scope: &Name, value: impl Into<Held>) -> Unique {
        Unique { sort: self, scope: Some(scope.clone()), value: value.into() }
    }
}

impl PartialEq for Uniqueness {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }
}

impl Eq for Uniqueness {}

impl Hash for Uniqueness {
    fn hash<H: Hasher>(&self, state: &mut H) {
        ptr::hash(self, state);
    }
}

/// Something that an object holds for itself alone.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Unique {
    sort: &'static Uniqueness,
    scope: Option<Name>,
    pub(crate) value: Held,
}

impl Unique {
    /// What it is unique within; empty for the whole configuration.
    pub(crate) fn scope(&self) -> &str {
        self.scope.as_deref().unwrap_or_default()
    }

    pub(crate) fn is(&self, sort: &Uniqueness) -> bool {
        self.sort == sort
    }

    /// The refusal of an object that wants this although `holder` has it.
    pub(crate) fn taken_by(&self, (kind, name): &ObjectId) -> ConfigError {
        self.sort.0(self, &format!("{} `{name}`", kind.noun()))
    }
}

/// The usual words of a [`Uniqueness`].
pub(crate) fn taken(what: impl fmt::Display, holder: &str, mend: &str) -> ConfigError {
    ConfigError::new(format!("{what} is already used by {holder}")).suggest(mend)
}

/// The value of a [`Unique`]. Any type without a variant of its own can be text.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Held {
    /// The scope itself is what is held.
    Whole,
    Number(u32),
    Mac(MacAddr),
    Ip(IpAddr),
    Text(Box<str>),
}

macro_rules! held_from {
    ($($value:pat, $type:ty => $held:expr;)+) => {$(
        impl From<$type> for Held {
            fn from($value: $type) -> Self {
                $held
            }
        }
    )+};
}

held_from! {
    (), () => Self::Whole;
    number, u16 => Self::Number(number.into());
    number, u32 => Self::Number(number);
    mac, MacAddr => Self::Mac(mac);
    ip, IpAddr => Self::Ip(ip);
    text, &str => Self::Text(text.into());
}

impl fmt::Display for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole => Ok(()),
            Self::Number(number) => number.fmt(f),
            Self::Mac(mac) => mac.fmt(f),
            Self::Ip(ip) => ip.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}
