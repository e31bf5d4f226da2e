//! Where the fuzzer enters the private parsers. Each `run` takes any bytes, and panics on a bug.

pub mod openflow;
pub mod ovsdb;
