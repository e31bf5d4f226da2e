//! A whole switch inside this process, so that flows can be tried on real frames with no Open
//! vSwitch and no privileges.
//!
//! This crate is an internal part of [`flowsnap`](https://docs.rs/flowsnap), which is the one to
//! depend on. It makes no promise of stability of its own: any release may change anything here
//! that `flowsnap` does not show.
//!
//! A [`Handler`] reads a frame's fields, finds its megaflow or translates one, and runs the actions,
//! connection tracking and recirculation included. Installing a program holds up no handler, and
//! outdates only the megaflows that the change can affect. A sweep then translates those again.
//!
//! ```
//! use flowsnap_switch::{EmbeddedSwitch, SwitchControl};
//! use flowsnap_xlate::{Datapath, DatapathParts, LoadDump};
//!
//! let mut datapath = Datapath::new();
//! datapath.load_dump("br0", "in_port=left actions=output:right")?;
//! let switch = EmbeddedSwitch::with_datapath(datapath);
//!
//! let frame = [0xff; 60];
//! assert_eq!(switch.inject("left", frame).ports(), ["right"]);
//! assert!(switch.inject("right", frame).loss().is_some());
//! # Ok::<(), flowsnap_flow::ParseError>(())
//! ```

mod answering;
#[expect(unreachable_pub, reason = "the loom models' crate exports this folder")]
mod cache;
mod conntrack;
mod counters;
mod dependents;
mod frame;
mod handler;
mod macs;
mod megaflow;
mod meters;
mod outcome;
mod packet;
mod revalidation;
mod step;
mod switch;
mod sync;
mod trail;
mod usage;
mod workers;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

pub use counters::SwitchStats;
pub use frame::{Damage, extract};
pub use handler::{Entrance, Handler};
pub use megaflow::CachedFlow;
pub use outcome::{Delivery, Loss, Outcome};
pub use packet::Outer;
pub use revalidation::Revalidation;
pub use switch::{EmbeddedSwitch, SwitchControl};
pub use workers::{Handlers, follow};

/// A hash that is the same on every thread and in every run.
fn stable_hash(value: &impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
