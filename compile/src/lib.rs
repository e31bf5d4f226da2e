//! Compiles a snapshot to a [`Program`]: all that a switch must have.
//!
//! This crate is an internal part of [`flowsnap`](https://docs.rs/flowsnap), which is the one to
//! depend on. It makes no promise of stability of its own: any release may change anything here
//! that `flowsnap` does not show.
//!
//! `features` has one file for each thing that the pipeline does. `pipeline` has what they share, and
//! runs them. `incremental` makes a change cost what it changes, and knows nothing of networks.

mod budget;
mod compiler;
mod digest;
mod directory;
mod features;
mod incremental;
mod limits;
mod macs;
mod notes;
mod origin;
mod pipeline;
mod program;
mod program_datapath;
mod question;
mod usage;
mod zone;

pub use budget::{Budget, USUAL_MAX_FLOWS};
pub use compiler::{compile_after, start_compiler};
pub use digest::Digest;
pub use directory::Directory;
pub use features::controls::counters::Cause;
pub use features::controls::hits::counts_hits;
pub use features::controls::limits::{Limited, limited_by};
pub use features::dhcp::{DHCP_SERVER, leased};
pub use features::firewall::{assume_admitted, is_in_own_zone};
pub use features::gateway::hops::{Hop, HopKind, Itinerary, sockets};
pub use features::gateway::sizes::mtu_of;
pub use features::migration::{Connection, HANDOVER_TYPE, Move, Side};
pub use features::spoofing::refused_source;
pub use incremental::{Definitions, FlowChange, FlowTable, definitions};
pub use limits::admit;
pub use macs::{GATEWAY_MAC, host_mac, is_own_mac, outside_mac};
pub use notes::Announced;
pub use origin::Origin;
pub use pipeline::{Ruling, Stage, link_of};
pub use program::{Compile, Program};
pub use question::{CONTROLLER_ID, Question, RoutingError};
pub use usage::{Counts, Drops, Judgement, PortCounters, RuleHits, Usage, counter_tag};
pub use zone::{Fingerprint, FirstFlow, ZoneOwner};
