//! The targets, a module each. That of scripts is `crate::script`, beside the parser's private parts.

pub(crate) mod config;
pub(crate) mod flows;
pub(crate) mod frames;
pub(crate) mod openflow;
pub(crate) mod ovsdb;
pub(crate) mod pcap;
