//! UDP connections between the guests of [`fleet`] that [`fleet::churn`] leaves alone.

use flowsnap::embedded::Handler;
use flowsnap_testkit::Frame;

use crate::fleet;

/// How many connections a workload has.
pub const CONNECTIONS: usize = 1000;

/// A frame of 60 bytes, with the ports that it enters and leaves by.
#[derive(Debug)]
pub struct Datagram {
    /// The sender's port.
    pub from: String,
    /// The receiver's port.
    pub to: String,
    /// The frame.
    pub frame: Vec<u8>,
}

impl Datagram {
    fn new([from, to]: [usize; 2], [source, destination]: [u16; 2]) -> Self {
        let link = Frame::between(fleet::mac(from), fleet::mac(to));
        let ip = link.ip(fleet::ipv4(from), fleet::ipv4(to)).payload([7; 18]);
        let frame = ip.udp(source, destination).to_vec();
        Self { from: fleet::name(from), to: fleet::name(to), frame }
    }

    /// Puts it through the switch, which must deliver it.
    pub fn send(&self, handler: &mut Handler) {
        let outcome = handler.inject(self.from.as_str(), &self.frame);
        assert!(matches!(outcome.deliveries(), [only] if only.name == self.to), "{outcome:?}");
    }
}

/// The two directions of a connection.
#[derive(Debug)]
pub struct Connection {
    /// From the end that opens it.
    pub request: Datagram,
    /// From the other end.
    pub reply: Datagram,
}

impl Connection {
    /// From this port of the first guest to the second.
    pub fn new([from, to]: [usize; 2], port: u16) -> Self {
        Self {
            request: Datagram::new([from, to], [port, 5000]),
            reply: Datagram::new([to, from], [5000, port]),
        }
    }
}

/// One of several sets of [`CONNECTIONS`]. They are scattered over all networks, and of 10,000
/// guests none is in two connections of the first two sets.
pub fn scattered(guests: usize, set: usize) -> Vec<Connection> {
    let connection = |turn: usize| {
        let from = turn * 7919 % (guests / 4) * 4;
        Connection::new([from, from + 2], 10_000 + turn as u16)
    };
    (set * CONNECTIONS..(set + 1) * CONNECTIONS).map(connection).collect()
}

/// [`CONNECTIONS`] between guests 0 and 2.
pub fn between_two() -> Vec<Connection> {
    (10_000..).take(CONNECTIONS).map(|port| Connection::new([0, 2], port)).collect()
}

/// Opens and answers the connections, and gives their requests, whose passes are then cached.
pub fn establish(handler: &mut Handler, connections: Vec<Connection>) -> Vec<Datagram> {
    let establish = |Connection { request, reply }| {
        [&request, &reply, &request].into_iter().for_each(|datagram| datagram.send(handler));
        request
    };
    connections.into_iter().map(establish).collect()
}
