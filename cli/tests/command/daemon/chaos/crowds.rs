//! Clients that misbehave. Each crowd is larger than the daemon's limit on connections.

use std::thread;

use flowsnap_testkit::world::Dice;
use flowsnap_testkit::{Connection, Service};

use crate::daemon::tiny_tables;

const SIZE: usize = 120;
const LISTEN: &str = "GET /v1/events HTTP/1.1\r\n\r\n";

fn client(service: &Service, bytes: &str) -> Connection {
    let mut connection = service.connect().unwrap();
    connection.send_raw(bytes).unwrap();
    connection
}

/// They say nothing, stop in mid-request, or never read.
pub(super) fn slow(service: &Service, dice: &mut Dice) -> Vec<Connection> {
    let unread = "GET /metrics HTTP/1.1\r\n\r\n".repeat(60);
    let stalls = ["", "GET /v1/con", "PATCH /v1/config HTTP/1.1\r\nContent-Length: 99\r\n\r\n{"];
    let bytes = |index| if index < 3 { unread.as_str() } else { dice.one_of(stalls) };
    (0..SIZE).map(bytes).map(|bytes| client(service, bytes)).collect()
}

/// They take every wait, read all at once, and send what needs all the memory or more.
pub(super) fn greedy(service: &Service) -> Vec<Connection> {
    let (too_much, nearly) = (tiny_tables(15_000), tiny_tables(3000));
    thread::scope(|scope| {
        scope.spawn(|| service.request("PUT /v1/config", &too_much).with_code(413));
        for _ in 0..2 {
            scope.spawn(|| service.request("PUT /v1/config", &nearly).with_code(400));
        }
    });
    let readers = (0..20).map(|_| client(service, "GET /v1/config HTTP/1.1\r\n\r\n"));
    for mut reader in Vec::from_iter(readers) {
        let reply = reader.receive().unwrap();
        assert!(reply.code == 200 || reply.header("retry-after").is_some(), "{reply:?}");
    }
    (0..SIZE).map(|_| client(service, LISTEN)).collect()
}

/// They hang up at any point of a request, or before its answer.
pub(super) fn vanishing(service: &Service, dice: &mut Dice) {
    let change = "POST /v1/address_sets/ledger/addresses?wait=installed HTTP/1.1\r\n\
                  Content-Length: 22\r\n\r\n{\"add\": [\"192.0.2.1\"]}";
    for _ in 0..SIZE {
        let request =
            dice.one_of([change, LISTEN, "GET /v1/config?wait=installed HTTP/1.1\r\n\r\n"]);
        let length = if dice.chance(50) { request.len() } else { dice.below(110).into() };
        drop(client(service, &request[..length.min(request.len())]));
    }
}
