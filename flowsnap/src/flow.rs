//! OpenFlow flows and packet fields, and where a program's flows come from.
//!
//! ```
//! use flowsnap::{Config, Kind};
//!
//! let config = Config::from_toml(
//!     r#"
//!     bridges.br0.mode = "flows"
//!     flow_sets.no-telnet = { bridge = "br0", flows = ["tcp,tp_dst=23,actions=drop"] }
//!     "#,
//! )?;
//! let program = flowsnap::compile(&config, None)?;
//!
//! let table = program.tables().get("br0").unwrap();
//! let flow = table.iter().find(|flow| flow.to_string().contains("tp_dst=23")).unwrap();
//! let (kind, name) = table.origins(&flow.key).find_map(|origin| origin.object()).unwrap();
//! assert_eq!((kind, name.as_str()), (Kind::FlowSet, "no-telnet"));
//! # Ok::<(), flowsnap::ConfigError>(())
//! ```

pub use flowsnap_compile::{FlowChange, FlowTable, Origin};
pub use flowsnap_flow::protocol::{ct_state, frag, tun_flags, vlan};
pub use flowsnap_flow::{
    Band, Field, FieldValue, Flow, FlowKey, Group, GroupId, Key, Meter, OfPort, ParseError, TableId,
};
