//! Keeps an Open vSwitch equal to a flowsnap program, speaking OpenFlow and OVSDB itself.
//!
//! This crate is an internal part of [`flowsnap`](https://docs.rs/flowsnap), which is the one to
//! depend on. It makes no promise of stability of its own: any release may change anything here
//! that `flowsnap` does not show.
//!
//! A [`Connector`] follows the compiler's published programs. It makes the bridges and ports that
//! they need, reports port numbers back to the engine, and installs each bridge's flows in atomic
//! bundles. [`plan()`] says what it would change, and changes nothing.
//!
//! It works on a thread of its own, so its futures need no particular runtime.

mod answering;
mod connections;
mod connector;
mod control;
mod counters;
mod error;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod link;
mod news;
mod openflow;
mod options;
mod ovsdb;
mod packet_log;
mod plan;
mod reconcile;
mod release;
mod session;
mod status;
mod target;
mod usage;
mod waits;

pub use connector::{Connector, Dialling, Subscription, plan};
pub use counters::Counters;
pub use error::{CutOff, Error, RejectedFlow};
pub use news::{Repair, ports_that_differ};
pub use options::{Mode, Options, parse_zones};
pub use packet_log::{LogWriter, PacketLog};
pub use plan::{FlowChanges, Plan, RowChange, Verb};
pub use reconcile::{CaptureError, CaptureRows, Watch};
pub use status::{PortState, Status};
pub use target::{Endpoint, Target};
