//! The throughput of one TCP connection.

use std::io::{self, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use flowsnap_testkit::{DEADLINE, Namespace};

const SENDING: Duration = Duration::from_secs(1);

/// Sends for a second to `address` in `receiver`, and times it until the last byte has arrived.
pub fn bits_per_second(sender: &Namespace, receiver: &Namespace, address: IpAddr) -> u64 {
    let listener = receiver.enter(|| TcpListener::bind((address, 0))).expect("a listener");
    let target = listener.local_addr().expect("the listener's address");
    let mut out = sender.enter(|| TcpStream::connect_timeout(&target, DEADLINE)).expect("a path");
    let (mut incoming, _) = listener.accept().expect("the connection");
    out.set_write_timeout(Some(DEADLINE)).expect("a deadline");
    incoming.set_read_timeout(Some(DEADLINE)).expect("a deadline");

    let start = Instant::now();
    let bytes = thread::scope(|scope| {
        scope.spawn(move || {
            while start.elapsed() < SENDING {
                out.write_all(&[0; 1 << 16]).expect("the stream flows");
            }
        });
        io::copy(&mut incoming, &mut io::sink()).expect("the stream flows")
    });
    (8.0 * bytes as f64 / start.elapsed().as_secs_f64()) as u64
}
