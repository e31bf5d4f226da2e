//! Translation: from a packet to datapath actions and a megaflow mask, as Open vSwitch does it.
//!
//! This crate is an internal part of [`flowsnap`](https://docs.rs/flowsnap), which is the one to
//! depend on. It makes no promise of stability of its own: any release may change anything here
//! that `flowsnap` does not show.
//!
//! A [`Datapath`] is an immutable set of bridges with their flows and ports. A [`Translator`],
//! one for each thread, walks a packet through it and gives a [`Translation`]. A [`Trace`] is the
//! same walk with a record of every step, over all of the packet's passes.
//!
//! ```
//! use flowsnap_xlate::{Datapath, DatapathParts, LoadDump, Trace};
//!
//! let mut datapath = Datapath::new();
//! let bridge = datapath.load_dump("br0", "tcp,tp_dst=80 actions=output:2")?;
//! let packet = datapath.parse_packet(bridge, "in_port=1,tcp,tp_dst=80")?;
//!
//! let trace = Trace::run(&datapath, bridge, &packet, &[]);
//! assert_eq!(trace.passes()[0].actions(), "2");
//! assert_eq!(trace.passes()[0].megaflow(), "recirc_id=0,eth,tcp,in_port=1,nw_frag=no,tp_dst=80");
//! # Ok::<(), flowsnap_flow::ParseError>(())
//! ```

mod action;
mod action_text;
mod aside;
mod bridge;
mod classifier;
mod consulted;
mod continuation;
mod datapath;
mod difference;
mod dump;
mod hash_trie;
mod hooks;
mod lookup3;
mod mirror;
mod port;
mod select;
mod survey;
mod trace;
mod translation;
mod translator;
mod tunnel;
mod upcall;
mod verdict;
mod walk;

pub use action::{ControllerAction, CtAction, DatapathAction, TunnelHeader};
pub use aside::{aside_cookie, aside_tag, counted_tags};
pub use bridge::{Bridge, BridgeId, FragmentMode, allow_assumptions, bridge_number};
pub use consulted::{Consulted, Lookup, Subject};
pub use continuation::Continuation;
pub use datapath::{Datapath, DatapathParts};
pub use difference::{Difference, differences};
pub use dump::LoadDump;
pub use hash_trie::HashTrie;
pub use hooks::{Event, MacTable, Observer, Sighting, Visit};
pub use mirror::{Mirrors, Side};
pub use port::{Port, PortId, PortKind, VlanMode};
pub use survey::{PortCondition, Survey};
pub use trace::{Pass, Step, StepKind, Trace, Tracking, assume_translated};
pub use translation::Translation;
pub use translator::{Start, Translator};
pub use tunnel::{Tunnel, TunnelOptionError};
pub use upcall::{Upcall, meter_bridge, packet_out};
pub use verdict::{DropReason, Verdict};
