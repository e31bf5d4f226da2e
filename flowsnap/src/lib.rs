//! An engine for Open vSwitch control planes, where a change costs what it changes.
//!
//! flowsnap turns networks, ports and security groups into OpenFlow flows, and keeps a switch equal
//! to them while ports come and go. Start from a complete [`Config`], and change it with
//! [`Transaction`]s from any thread:
//!
//! ```
//! use flowsnap::{Config, Flowsnap, Port, Transaction};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let config = Config::from_toml(
//!     r#"
//!     [networks.blue]
//!     [groups.web]
//!     rules = [{ direction = "ingress", protocol = "tcp", ports = "80,443" }]
//!     "#,
//! )?;
//! // On a real host: `.ovs("/var/run/openvswitch")`.
//! let switch = Flowsnap::builder(config).embedded().start().await?;
//!
//! let port = Port::on("blue", "02:00:00:00:00:07".parse()?).ip([10, 0, 0, 7]).group("web");
//! let mut change = Transaction::new();
//! change.put_port("vm7", port);
//! let version = switch.commit(change).await?; // readers see it
//! switch.installed(version).await?; // the switch has confirmed it
//! switch.port_active("vm7").await?; // its device is there: boot the guest
//!
//! assert!(switch.snapshot().members("web").contains("vm7"));
//! # Ok(())
//! # }
//! ```
//!
//! The work happens on flowsnap's own threads, so its futures run on any executor.
//!
//! | To | See |
//! |---|---|
//! | describe what should exist | [`Config`], [`Port`], [`Network`], [`Group`], [`Rule`] |
//! | start, change, and wait for the switch | [`Builder`], [`Flowsnap`], [`Transaction`] |
//! | read the present state | [`Snapshot`], [`Status`], [`Program`], [`flow`] |
//! | reach a remote switch, or plan a dry run | [`ovs`] |
//! | keep the configuration across restarts | `state`, with the Cargo feature `state` |
//! | be one host of a fleet in etcd | `fleet`, with the Cargo feature `etcd` |
//! | know what a change would do to connections | [`preview`] |
//! | ask why a packet is dropped | [`trace`] |
//! | read counters and the packet log | [`watch`] |
//! | be the slow path of your own datapath | [`translate`] |
//! | put frames through with no Open vSwitch | [`embedded`] |
//!
//! # Stability
//!
//! A program that uses what these pages show compiles and works with every later version. What is
//! hidden from them is not covered, and neither are the `flowsnap-*` crates that this one is made
//! of. Messages, the flows that a configuration compiles to, and the values of counters may change.

#![warn(clippy::exhaustive_enums, clippy::exhaustive_structs, missing_debug_implementations)]

mod atlas;
mod builder;
mod compile;
pub mod embedded;
#[cfg(feature = "etcd")]
pub mod fleet;
pub mod flow;
mod handle;
pub mod ovs;
mod packet;
pub mod preview;
#[cfg(feature = "state")]
pub mod state;
mod status;
pub mod trace;
pub mod translate;
mod translator;
pub mod watch;

pub use builder::{Builder, StartError};
pub use compile::{compile, compile_within};
pub use flowsnap_compile::Program;
pub use flowsnap_engine::{
    AddressPair, AddressSet, Affinity, Answer, Backend, Balancer, BfdState, BfdStatus, Bridge,
    BridgeMode, Change, CommitError, Config, ConfigError, ConfigErrorKind, Dhcp, Direction,
    Endpoint, EngineStats, Expectation, Family, FlowSet, Group, Helper, Host, Kind, Limits, Link,
    LinkState, Location, Map, Mirror, MirrorDirection, Name, Network, Object, ObjectChange,
    OwnPort, Port, PortCause, PortRange, Prefix, PrefixError, Protocol, Provider, Remote, Route,
    Router, Rule, Service, Set, SetChange, Settings, Snapshot, Subnet, Transaction, Uplink,
    Verdict, Version, VlanMode,
};
pub use flowsnap_flow::{MacAddr, ParseMacError};
pub use flowsnap_ofconn::{Error as SwitchError, PortState};
pub use handle::{Flowsnap, Stats};
pub use packet::Packet;
pub use status::{Status, Subscription};
pub use translator::{Translated, Translator};
