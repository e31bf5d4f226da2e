//! Actions that a trace follows in a dump, and that flowsnap never installs.

use crate::{OfPort, Subfield};

/// Such an action.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Traced {
    /// What it does.
    pub effect: Effect,
    /// All of it as it was written.
    pub text: String,
}

/// What a [`Traced`] action does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Effect {
    /// `sample`: reports the packet to a collector, if there is one.
    Sample,
    /// `mod_tp_src` or `mod_tp_dst` in a flow that names no protocol.
    SetTransportPort {
        /// Which of the two.
        is_source: bool,
        /// The new port.
        number: u16,
    },
    /// `output(port=...,max_len=...)`: sends the start of the packet.
    Truncate {
        /// Where to.
        port: OfPort,
        /// How many bytes.
        length: u32,
    },
    /// `multipath`: chooses one of some links by a hash.
    Multipath {
        /// What is hashed, such as `symmetric_l4`.
        fields: String,
        /// What the hash starts from.
        basis: u16,
        /// How the hash becomes a link, such as `modulo_n`.
        algorithm: String,
        /// How many links there are: at least one.
        links: u32,
        /// Gets the link's number.
        result: Subfield,
    },
    /// `bundle` or `bundle_load`: chooses one of the ports that are up.
    Bundle {
        /// It takes the first, and needs no hash.
        is_active_backup: bool,
        /// The ports.
        members: Vec<OfPort>,
        /// Gets the port's number. Without it the packet is sent there.
        result: Option<Subfield>,
    },
}
