//! OpenFlow 1.5 with Open vSwitch's extensions: the codec, and the session that speaks it.
//!
//! One version is enough, since every bridge offers it unless told not to. It is the first with
//! masked `set_field`, and it has bundles and flow monitors of its own. Only
//! [`old_monitor`] speaks another, for switches that lack those monitors.

mod bundle;
mod decode;
mod definitions;
mod dump;
mod encode;
mod message;
mod numbers;
mod old_monitor;
mod oxm;
mod packets;
mod ports;
mod session;
mod statistics;
#[cfg(test)]
mod tests;
mod wire;

pub(crate) use bundle::{Bundle, MeterMod};
pub(crate) use definitions::{Listed, as_listed};
pub(crate) use dump::{Dump, Entry, stored_key};
pub(crate) use message::{FlowClass, Fragments};
pub(crate) use old_monitor::{News, OldMonitor};
pub(crate) use ports::{PortNews, Stop};
pub(crate) use session::{Event, OpenFlowSession, Request};
pub(crate) use statistics::{Counted, Statistic};
