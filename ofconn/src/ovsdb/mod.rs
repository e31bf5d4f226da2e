//! A client for the `Open_vSwitch` database: RFC 7047, with the `monitor_cond` extension.

mod framing;
mod replica;
mod row;
mod schema;
mod session;
mod transaction;

pub(crate) use framing::Framer;
pub(crate) use replica::{Plug, Record, Replica, Touched, iface_id};
pub(crate) use row::{Atom, Datum, Row, Uuid};
pub(crate) use schema::{Column, Table};
pub(crate) use session::{Access, Event, Failure, OvsdbSession};
pub(crate) use transaction::Transaction;
