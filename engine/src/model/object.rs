use std::fmt;
use std::sync::Arc;

use super::{
    AddressSet, Bridge, BridgeMode, Direction, Expectation, FlowSet, Group, Host, Mirror,
    MirrorDirection, Network, Port, Verdict,
};
use crate::Family;

/// A value that a document spells as one of a few words.
pub(crate) trait Keyword: Copy + PartialEq + 'static {
    const WORDS: &'static [(&'static str, Self)];
}

macro_rules! keywords {
    ($($type:ident { $($variant:ident = $word:literal),+ })+) => {$(
        impl Keyword for $type {
            const WORDS: &'static [(&'static str, Self)] = &[$(($word, Self::$variant)),+];
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word),+ })
            }
        }
    )+};
}

keywords! {
    BridgeMode { Networks = "networks", Flows = "flows", Learning = "learning" }
    Direction { Ingress = "ingress", Egress = "egress" }
    Family { Ipv4 = "ipv4", Ipv6 = "ipv6" }
    MirrorDirection { From = "from", To = "to", Both = "both" }
    Verdict { Allow = "allow", Deny = "deny" }
}

macro_rules! kinds {
    ($($type:ident: $key:literal, $noun:literal;)+) => {
        /// A kind of object.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Kind {
            $(#[doc = concat!("`", $key, "`.")] $type,)+
        }

        impl Kind {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$type),+];

            /// The key that its objects live under in a document, such as `address_sets`.
            pub fn key(self) -> &'static str {
                match self { $(Self::$type => $key),+ }
            }

            /// What one object is called in a sentence, such as `address set`.
            #[doc(hidden)]
            pub fn noun(self) -> &'static str {
                match self { $(Self::$type => $noun),+ }
            }
        }

        /// An object of any kind. Cheap to clone.
        #[derive(Debug, Clone, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Object {
            $(#[doc = concat!("One of `", $key, "`.")] $type(Arc<$type>),)+
        }

        impl Object {
            /// Its kind.
            pub fn kind(&self) -> Kind {
                match self { $(Self::$type(_) => Kind::$type),+ }
            }
        }

        $(impl From<$type> for Object {
            fn from(object: $type) -> Self {
                Self::$type(Arc::new(object))
            }
        })+
    };
}

kinds! {
    Bridge: "bridges", "bridge";
    Host: "hosts", "host";
    Network: "networks", "network";
    AddressSet: "address_sets", "address set";
    Group: "groups", "group";
    Port: "ports", "port";
    FlowSet: "flow_sets", "flow set";
    Mirror: "mirrors", "mirror";
    Expectation: "expect", "expectation";
}

impl Kind {
    /// The kind whose objects live under `key`.
    pub fn from_key(key: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.key() == key)
    }
}

impl Object {
    /// Unifies the spellings that depend on the object's name.
    pub(crate) fn named(mut self, name: &str) -> Self {
        match &mut self {
            Self::Bridge(bridge) if bridge.mode.is_none() => {
                Arc::make_mut(bridge).mode = Some(BridgeMode::default_for(name, bridge.external));
            }
            Self::Port(port) if port.interface.as_deref() == Some(name) => {
                Arc::make_mut(port).interface = None;
            }
            _ => {}
        }
        self
    }
}
