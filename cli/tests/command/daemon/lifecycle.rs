//! Starting and stopping.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::thread;

use flowsnap_testkit::{DEADLINE, Service, wait_until};

use super::{config_of, embedded, flowsnap, guest};
use crate::run::{PAIR, Scratch, assert_mentions};

#[test]
fn only_the_owner_can_open_the_socket_or_read_the_state() {
    let service = embedded();
    let mode = |name| fs::metadata(service.dir().join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(["api.sock", "state", "state/state.redb"].map(mode), [0o600, 0o700, 0o600]);
}

#[test]
fn what_is_in_the_way_stops_the_start_and_is_left_alone() {
    let (first, scratch) = (embedded(), Scratch::with("notes", "mine"));
    let (dir, socket) = (first.dir().display(), first.socket());
    scratch.run("serve --state s").exits(2, &["--ovs", "--embedded"]);
    scratch.run(format!("serve --embedded --state {dir}/state")).exits(1, &["another flowsnap"]);
    let on_socket = |path: &str| scratch.run(format!("serve --embedded --state s --socket {path}"));
    on_socket(socket.to_str().unwrap()).exits(1, &["another process listens"]);
    on_socket("notes").exits(1, &["not a socket"]);
    scratch.run("serve --embedded --state notes").exits(1, &["state folder notes"]);

    assert_eq!(fs::read_to_string(scratch.dir().join("notes")).unwrap(), "mine");
    assert_eq!(first.count("version"), 2);
}

#[test]
fn systemd_hears_of_readiness_and_of_the_stop() {
    let scratch = Scratch::new();
    let path = scratch.dir().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(DEADLINE)).unwrap();
    let next = || {
        let mut message = [0; 256];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).trim().to_owned()
    };
    let mut command = flowsnap();
    command.env("NOTIFY_SOCKET", &path);
    let service = Service::start(command, "--embedded");
    assert_eq!([next(), next()], ["READY=1", "STATUS=the switch is connected"]);

    assert!(service.process().terminate().success());
    assert_eq!(next(), "STOPPING=1");
    assert!(!service.socket().exists());
}

#[test]
fn on_sigterm_a_change_is_either_answered_and_stored_or_neither() {
    let service = embedded();
    let client = |first: u16| {
        let mut connection = service.connect().unwrap();
        let mut put = |n| connection.request(&format!("PUT /v1/ports/vm{n}"), guest(n));
        (first..first + 1000).map_while(|n| Some(put(n).ok()?.version())).count()
    };
    let answered: usize = thread::scope(|scope| {
        let clients = [1000, 2000, 3000, 4000].map(|first| scope.spawn(move || client(first)));
        wait_until("the clients to be busy", || service.count("version") > 50);
        assert!(service.process().terminate().success());
        clients.map(|client| client.join().unwrap()).iter().sum()
    });
    service.restart();
    assert_eq!(config_of(&service).ports().len(), 2 + answered);
}

#[test]
fn without_a_switch_it_starts_and_stores_and_every_wait_ends() {
    let service = Service::start(flowsnap(), "--ovs no-such-folder");
    let late = service.request("PUT /v1/config?wait=installed&timeout=0.05", PAIR).with_code(504);
    assert_mentions(late["error"].as_str().unwrap(), &["not installed", "no-such-folder/db.sock"]);
    assert_eq!(late["version"], 2);
    let status = service.status();
    assert!(status["connected"] == false && status["ports"]["web"]["state"] == "pending");

    let mut waiting = service.connect().unwrap();
    waiting.send("PUT /v1/ports/vm7?wait=installed&timeout=600", guest(7)).unwrap();
    wait_until("the change to be stored", || service.count("version") == 3);
    assert!(service.process().terminate().success());
    assert_eq!(waiting.receive().unwrap().with_code(503)["version"], 3);
}

#[test]
fn the_metrics_port_serves_nothing_else() {
    let service = Service::start(flowsnap(), "--embedded --metrics 127.0.0.1:0");
    let log = service.process().log();
    let address = log.split_whitespace().find_map(|word| word.strip_prefix("metrics=")).unwrap();
    let ask = |request: &str| {
        let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
        stream.write_all(format!("{request} HTTP/1.1\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    };
    assert_mentions(&ask("GET /metrics"), &["200 OK", "\nflowsnap_version 1\n"]);
    for request in ["GET /v1/config", "PUT /v1/config?allow_empty=true"] {
        assert_mentions(&ask(request), &["404 Not Found"]);
    }
}
