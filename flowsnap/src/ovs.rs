//! What concerns a real Open vSwitch alone: where it is, and what would change on it.
//!
//! ```no_run
//! use flowsnap::ovs::Target;
//! use flowsnap::{Config, Flowsnap};
//!
//! # async fn dry_run() -> Result<(), Box<dyn std::error::Error>> {
//! let target = Target::database("tcp:192.0.2.1:6640".parse()?)
//!     .bridge("br-int", "tcp:192.0.2.1:6653".parse()?);
//! let plan = Flowsnap::builder(Config::load("host.toml")?).ovs_at(target).plan().await?;
//! for port in &plan.ports {
//!     println!("{} port {}", port.verb, port.name);
//! }
//! # Ok(())
//! # }
//! ```

pub use flowsnap_ofconn::{
    Counters, CutOff, Endpoint, FlowChanges, Mode, Plan, RejectedFlow, Repair, RowChange, Target,
    Verb, parse_zones,
};
