//! Fuzz targets for the parsers that flowsnap has of its own.
//!
//! Private parsers are compiled in from their shipped source files, so no crate exports anything
//! for the fuzzer's sake.

// `--all-targets` would build the unit tests of the included files, which belong to their crates.
#![cfg(not(test))]

#[allow(dead_code, unused_imports, reason = "the connector uses the rest")]
#[path = "../../ofconn/src/openflow/mod.rs"]
mod openflow;
#[allow(dead_code, unused_imports, reason = "the connector uses the rest")]
#[path = "../../ofconn/src/ovsdb/mod.rs"]
mod ovsdb;
#[allow(dead_code, reason = "the command uses the rest")]
#[path = "../../cli/src/pcap/format.rs"]
mod pcap;
#[allow(dead_code, reason = "the command uses the rest")]
mod script;
#[allow(dead_code, reason = "the connector uses the rest")]
#[path = "../../ofconn/src/session.rs"]
mod session;
mod targets;
#[allow(dead_code, reason = "the command uses the rest")]
#[path = "../../cli/src/words.rs"]
mod words;

pub use targets::frames::BETWEEN_FRAMES;
pub use targets::openflow::listing;

/// Takes any bytes, and panics on a bug. Says whether the input was accepted, so that a test can
/// tell that the seeds get past the first check.
pub type Target = fn(&[u8]) -> bool;

/// The target with this name.
pub fn target(name: &str) -> Option<Target> {
    Some(match name {
        "config" => targets::config::run,
        "flows" => targets::flows::run,
        "frames" => targets::frames::run,
        "openflow" => targets::openflow::run,
        "ovsdb" => targets::ovsdb::run,
        "pcap" => targets::pcap::run,
        "script" => script::run,
        _ => return None,
    })
}
