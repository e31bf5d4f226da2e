//! `examples/shop.toml`, unchanged, between real TCP stacks.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use flowsnap_testkit::Namespace;

use crate::host::{Connection, Host, listen};

/// How long a connection that should be dropped is given to come about.
const GRACE: Duration = Duration::from_millis(500);

#[track_caller]
fn assert_open(from: &Namespace, to: &Namespace, address: &str) {
    let address: SocketAddr = address.parse().unwrap();
    Connection::open(from, address, &listen(to, address.port()));
}

#[track_caller]
fn assert_closed(from: &Namespace, to: &Namespace, address: &str) {
    let address: SocketAddr = address.parse().unwrap();
    let _listener = listen(to, address.port());
    let attempt = from.enter(|| TcpStream::connect_timeout(&address, GRACE));
    assert_eq!(attempt.err().map(|error| error.kind()), Some(ErrorKind::TimedOut), "{address}");
}

fn guest(host: &Host, device: &str, last: u8) -> Namespace {
    let addresses = [&*format!("10.41.0.{last}/24"), &format!("fd41::{last}/64")];
    let guest = host.namespace.guest(device, &format!("52:54:00:41:00:{last}"), &addresses);
    // Real guests leave checksums and segmentation to their device.
    guest.run("ethtool -K eth0 tx on");
    guest.ip(["link set eth0 mtu 1450"]);
    guest
}

/// The other host and its guest `app2` in one, on Linux's own VXLAN device.
fn rack2(host: &Host) -> Namespace {
    let rack2 = Namespace::create();
    host.namespace.link("wire", &rack2, "wire");
    host.namespace.ip(["address add 192.0.2.11/24 dev wire"]);
    rack2.ip([
        "address add 192.0.2.12/24 dev wire",
        "link add app2 up address 52:54:00:41:00:12 mtu 1450 \
         type vxlan id 4100 remote 192.0.2.11 dstport 4789",
        "address add 10.41.0.12/24 dev app2",
        "address add 10.41.0.99/24 dev app2",
    ]);
    rack2
}

/// The physical network behind `eth1`, with a customer, an admin and a visitor on VLAN 310.
fn outside(host: &Host) -> Namespace {
    let outside = host.namespace.guest("eth1", "02:00:00:00:03:10", &[]);
    outside.ip([
        "link add link eth0 name tagged up type vlan id 310",
        "address add 198.51.100.80/32 dev tagged",
        "address add 203.0.113.5/32 dev tagged",
        "address add 203.0.113.50/32 dev tagged",
    ]);
    outside
}

#[test]
fn the_example_carries_what_it_allows_and_nothing_else() {
    let host = Host::start();
    let (app1, db) = (guest(&host, "app1", 11), guest(&host, "orders-db", 21));
    let (rack2, outside) = (rack2(&host), outside(&host));
    host.apply_file(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/shop.toml"));

    for (database, app) in [("10.41.0.21", "10.41.0.11"), ("[fd41::21]", "[fd41::11]")] {
        assert_open(&app1, &db, &format!("{database}:3306"));
        assert_closed(&app1, &db, &format!("{database}:22"));
        assert_closed(&db, &app1, &format!("{app}:3306"));
    }
    assert_open(&db, &app1, "10.41.0.11:8089");
    assert_closed(&db, &app1, "[fd41::11]:8089");

    assert_open(&rack2, &db, "10.41.0.21:3306");
    rack2.ip(["route add 10.41.0.21 dev app2 src 10.41.0.99"]);
    assert_closed(&rack2, &db, "10.41.0.21:3306");

    let edge = &host.namespace;
    edge.ip([
        "link set edge up",
        "address add 198.51.100.10/24 dev edge",
        "route add default dev edge",
    ]);
    let come_from = |source| outside.ip([format!("route replace default dev tagged src {source}")]);
    come_from("198.51.100.80");
    assert_open(&outside, edge, "198.51.100.10:443");
    assert_closed(&outside, edge, "198.51.100.10:22");
    come_from("203.0.113.50");
    assert_closed(&outside, edge, "198.51.100.10:22");
    assert_closed(&outside, edge, "198.51.100.10:443");
    come_from("203.0.113.5");
    assert_open(&outside, edge, "198.51.100.10:22");
}
