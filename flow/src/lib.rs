//! OpenFlow fields, matches, actions and flows, with their `ovs-ofctl` text form.
//!
//! This crate is an internal part of [`flowsnap`](https://docs.rs/flowsnap), which is the one to
//! depend on. It makes no promise of stability of its own: any release may change anything here
//! that `flowsnap` does not show.
//!
//! Everything here is canonical: two spellings of one match or one action compare equal, so a
//! flow read back from a switch can be compared with the one that was sent.
//!
//! ```
//! use flowsnap_flow::{Field, Match};
//!
//! let narrow = Match::new().with(Field::Reg0, 7u32);
//! let wide = Match::new().masked(Field::Xreg0, 7u64 << 32, 0xffff_ffffu64 << 32);
//! assert_eq!(narrow, wide);
//! ```

mod action;
mod field;
mod flow;
mod group;
mod ids;
mod key;
mod learn;
mod mac;
mod matching;
mod meter;
mod needs;
pub mod protocol;
mod subfield;
mod text;
mod traced;

pub use action::{Action, Conjunction, Controller, Ct, CtZone, Nat, NatKind, SetField, Unmodelled};
pub use field::{Field, FieldValue, Format, Header, Prerequisite};
pub use flow::{Flow, FlowFlags, FlowKey};
pub use group::{Bucket, Group, GroupKind, Selection};
pub use ids::{GroupId, OfPort, TableId};
pub use key::{KEY_STAGE_ENDS, KEY_WORDS, Key};
pub use learn::{Learn, LearnSource, LearnSpec};
pub use mac::{MacAddr, ParseMacError};
pub use matching::{FieldMatch, Match, Term};
pub use meter::{Band, Meter};
pub use needs::{Definition, Need};
pub use subfield::Subfield;
pub use text::{Dump, DumpPart, ParseError, Parser, Printer, dump_parts, refuse_text};
pub use traced::{Effect, Traced};
