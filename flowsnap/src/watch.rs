//! Watching guests: the ports' counters, the hits of named rules, and the packet log.
//!
//! ```
//! use flowsnap::{Config, Flowsnap};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let config = Config::from_toml(
//!     "networks.blue = {}
//!      ports.vm1 = { network = 'blue', mac = '02:00:00:00:00:01' }",
//! )?;
//! let switch = Flowsnap::builder(config).embedded().start().await?;
//!
//! let forged = [[0xff; 6], [2, 0, 0, 0, 0, 9], [0x88, 0xb5, 0, 0, 0, 0]].concat();
//! switch.embedded().unwrap().inject("vm1", forged);
//! let usage = switch.usage().await?;
//! assert_eq!(usage.port("vm1").unwrap().dropped.spoofed, 1);
//! # Ok(())
//! # }
//! ```

pub use flowsnap_compile::{Drops, PortCounters, RuleHits, Usage};
pub use flowsnap_ofconn::PacketLog;
pub use flowsnap_responder::{LogEntry, PacketReport};
