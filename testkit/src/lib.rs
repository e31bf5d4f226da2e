//! A private Open vSwitch for tests and benchmarks.
//!
//! Each [`Switch`] has its own run directory and its own daemons, speaks on Unix sockets only, and
//! ends when it is dropped or when this process dies. Helpers panic on failure, with the tool's own
//! message; those named `try_*` return that message instead. Every wait has a deadline.

mod capture;
mod command;
mod daemon;
mod etcd;
mod frame;
mod inject;
mod migrant;
mod namespace;
mod ovn;
mod rpc;
mod service;
mod stream;
mod switch;
mod taps;
mod wait;
pub mod workload;
pub mod world;

pub use capture::pcap;
pub use command::Args;
pub use daemon::Daemon;
pub use etcd::Etcd;
pub use frame::{Datagram, Frame, Ip, tcp};
pub use inject::Sent;
pub use migrant::Migrant;
pub use namespace::Namespace;
pub use ovn::{Ovn, OvnSilence};
pub use service::{Connection, Reply, Service};
pub use stream::transfer;
pub use switch::Switch;
pub use taps::Taps;
pub use wait::{DEADLINE, wait_for, wait_until, wait_within};
