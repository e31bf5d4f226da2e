//! Seeing what a configuration does to connections, before any switch has it.
//!
//! A connection is judged by translating its first packet, and then the reply, through the compiled
//! flows of every host on its way. Nothing here reads the rules, so the answer is the switch's.
//!
//! ```
//! use flowsnap::{Config, ConfigErrorKind, preview};
//!
//! let config = Config::from_toml(
//!     r#"
//!     [networks.blue]
//!     [groups.open]
//!     rules = [{ direction = "ingress", protocol = "tcp", ports = "20-25" }]
//!     [ports.vm1]
//!     network = "blue"
//!     mac = "02:00:00:00:00:01"
//!     ips = ["10.0.0.1"]
//!     groups = ["open"]
//!
//!     [expect.no-ssh]
//!     from = "203.0.113.9"
//!     to = "vm1"
//!     protocol = "tcp"
//!     port = 22
//!     verdict = "deny"
//!     "#,
//! )?;
//! let broken = preview::check_claims(&config, None).unwrap_err();
//! assert_eq!(broken.kind(), ConfigErrorKind::BrokenClaim);
//! assert!(broken.cause().contains("allowed by rule 1 of group open"));
//! # Ok::<(), flowsnap::ConfigError>(())
//! ```

mod attempts;
mod claims;
mod connection;
mod doors;
mod excerpt;
mod fleet;
mod impact;
mod journey;
mod judgement;
mod owners;
mod programs;
#[cfg(test)]
mod tests;
mod traffic;

pub use claims::{Upheld, check_claims, check_claims_within};
pub use connection::Connection;
pub use impact::{Effect, Impact};
pub use programs::{programs, programs_within};
pub use traffic::Traffic;
