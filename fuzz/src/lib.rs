//! Fuzz targets for the parsers that flowsnap has of its own.
//!
//! The target of a private parser is in that parser's crate, behind its Cargo feature `fuzzing`.

mod targets;

pub use flowsnap_ofconn::fuzzing::openflow::listing;
use flowsnap_ofconn::fuzzing::{openflow, ovsdb};
pub use targets::frames::BETWEEN_FRAMES;

/// Takes any bytes, and panics on a bug. Says whether the input was accepted, so that a test can
/// tell that the seeds get past the first check.
pub type Target = fn(&[u8]) -> bool;

/// The target with this name.
pub fn target(name: &str) -> Option<Target> {
    Some(match name {
        "config" => targets::config::run,
        "flows" => targets::flows::run,
        "frames" => targets::frames::run,
        "openflow" => openflow::run,
        "ovsdb" => ovsdb::run,
        "pcap" => flowsnap_cli::fuzzing::pcap,
        "questions" => targets::questions::run,
        "script" => targets::script::run,
        _ => return None,
    })
}
