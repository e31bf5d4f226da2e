//! Proving that a TCP connection carries data.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use crate::wait::DEADLINE;

/// Sends 200 kB from one end of a connection, and asserts that the other gets them.
#[track_caller]
pub fn transfer(mut from: &TcpStream, mut to: &TcpStream) {
    let sent: Vec<u8> = (0..=250).cycle().take(200_000).collect();
    let mut received = vec![0; sent.len()];
    from.set_write_timeout(Some(DEADLINE)).expect("an open socket");
    to.set_read_timeout(Some(DEADLINE)).expect("an open socket");
    let (written, read) = thread::scope(|scope| {
        let writer = scope.spawn(|| from.write_all(&sent));
        let read = to.read_exact(&mut received);
        (writer.join().expect("writing does not panic"), read)
    });
    read.and(written).expect("the data arrives");
    assert!(received == sent, "the data was changed");
}
