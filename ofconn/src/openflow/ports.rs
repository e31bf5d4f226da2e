//! What `ovs-ofctl mod-port` can do to a port. The database shows only whether it is down.

use bytes::BufMut;
use flowsnap_flow::OfPort;

use super::message::open_multipart;
use super::numbers::{ANY, multipart};
use super::wire::{Decoded, Reader, Writer};

/// How a port is kept from carrying traffic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    NoReceive,
    NoForward,
}

/// A port's number, and what stops it now.
pub(crate) type PortNews = (OfPort, Option<Stop>);

pub(super) fn put_query(out: &mut Vec<u8>) {
    let start = open_multipart(out, multipart::PORTS);
    out.put_u32(ANY);
    out.close(start);
}

pub(super) fn read_listing(mut body: Reader<'_>) -> Decoded<Vec<PortNews>> {
    const BITS: [(u32, Stop); 2] = [(1 << 2, Stop::NoReceive), (1 << 5, Stop::NoForward)];
    const MAC_AND_NAME: usize = 26;
    let mut ports = Vec::new();
    while !body.is_empty() {
        let mut header = body;
        let (number, length) = (OfPort::from_wire(header.u32()?), header.u16()?);
        let config = Reader(body.take(length.into())?).skip(6 + MAC_AND_NAME)?.u32()?;
        let stop = BITS.iter().find(|(bit, _)| config & bit != 0).map(|(_, stop)| *stop);
        ports.extend(number.map(|number| (number, stop)));
    }
    Ok(ports)
}

/// The news that one port has come, changed or gone.
pub(super) fn read_status(mut body: Reader<'_>) -> Decoded<Vec<PortNews>> {
    const DELETED: u8 = 1;
    let is_there = body.u8()? != DELETED;
    let ports = read_listing(*body.skip(7)?)?.into_iter();
    Ok(ports.map(|(number, stop)| (number, stop.filter(|_| is_there))).collect())
}
