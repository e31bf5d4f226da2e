use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use flowsnap_testkit::{DEADLINE, Namespace, Switch};

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn guests_speak_tcp_through_a_userspace_switch() {
    let host = Namespace::create();
    let left = host.guest("left", "02:00:00:00:00:01", &["10.0.0.1/24", "fd00::1/64"]);
    let right = host.guest("right", "02:00:00:00:00:02", &["10.0.0.2/24", "fd00::2/64"]);
    let switch = Switch::start_in(&host);
    switch.add_bridge("br0");
    switch.add_ports("br0", [("left", 1), ("right", 2)]);
    switch.add_flows("br0", "actions=normal");

    for address in ["10.0.0.2:80", "[fd00::2]:80"] {
        let address = address.parse().unwrap();
        let listener = right.enter(|| TcpListener::bind(address)).unwrap();
        let mut client = left.enter(|| TcpStream::connect_timeout(&address, DEADLINE)).unwrap();
        client.write_all(b"hello").unwrap();
        drop(client);
        let mut heard = String::new();
        listener.accept().unwrap().0.read_to_string(&mut heard).unwrap();
        assert_eq!(heard, "hello");
    }
}
