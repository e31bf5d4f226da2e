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

mod builder;
pub mod embedded;
mod handle;
mod packet;
pub mod preview;
mod status;
pub mod trace;
mod translator;

pub use builder::{Builder, StartError};
#[doc(hidden)]
pub use flowsnap_engine::DeviceId;
pub use flowsnap_engine::{
    AddressPair, AddressSet, Answer, BfdState, BfdStatus, Bridge, BridgeMode, Change, CommitError,
    Config, ConfigError, ConfigErrorKind, Direction, Endpoint, EngineStats, Expectation, Family,
    FlowSet, Group, Host, Kind, Link, LinkState, Location, Map, Mirror, MirrorDirection, Name,
    Network, Object, ObjectChange, Port, PortRange, Prefix, PrefixError, Protocol, Provider,
    Remote, Rule, Set, SetChange, Settings, Snapshot, Transaction, Verdict, Version,
};
pub use flowsnap_flow::{MacAddr, ParseMacError};
pub use flowsnap_xlate::Program;
pub use handle::{Flowsnap, Stats};
pub use ovs::{Error as SwitchError, PortState};
pub use packet::Packet;
pub use status::{Status, Subscription};
pub use translator::{Translated, Translator};

/// What concerns a real Open vSwitch alone.
pub mod ovs {
    #[doc(hidden)]
    pub use flowsnap_ofconn::{CaptureError, CaptureRows, Watch};
    pub use flowsnap_ofconn::{
        Counters, CutOff, Endpoint, Error, FlowChanges, Mode, Plan, PortState, RejectedFlow,
        RowChange, Target, Verb,
    };
}

/// What the command needs to validate a fleet's configuration without running it.
#[doc(hidden)]
pub mod internal {
    pub use flowsnap_engine::{Draft, Numbering};
    pub use flowsnap_xlate::admit;
}

/// OpenFlow flows, and where a program's come from.
pub mod flow {
    pub use flowsnap_flow::{Field, Flow, FlowKey, Key, OfPort, ParseError, TableId};
    pub use flowsnap_xlate::{FlowChange, FlowTable, Origin, Stage};
}

/// What a [`Translator`] takes and gives.
pub mod translate {
    pub use flowsnap_xlate::translate::{
        BridgeId, Continuation, ControllerAction, CtAction, Datapath, DatapathAction, DropReason,
        FragmentMode, MacTable, PortId, Sighting, Start, Translation, TunnelHeader, Verdict,
    };
}

/// Validates `config` for `host` and compiles it, with no switch and no thread left running.
///
/// A port that asks for no `ofport` is numbered by its name.
///
/// ```
/// let config = flowsnap::Config::from_toml("[bridges.br0]")?;
/// let program = flowsnap::compile(&config, None)?;
///
/// let flows = program.tables().get("br0").unwrap();
/// assert!(flows.iter().all(|flow| flow.to_string().ends_with("actions=NORMAL")));
/// # Ok::<(), flowsnap::ConfigError>(())
/// ```
pub fn compile(config: &Config, host: Option<&str>) -> Result<Program, ConfigError> {
    let snapshot = Snapshot::new(config, host)?;
    let networks: Vec<_> = snapshot.networks().keys().cloned().collect();
    flowsnap_xlate::admit(&snapshot, &networks).map_err(|refusal| config.locate(refusal))?;
    Ok(Program::compile(&snapshot))
}
