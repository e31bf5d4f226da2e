//! Real packets between network namespaces.

mod controls;
mod gateway;
mod hooks;
mod leases;
mod machine;
mod migration;

use std::net::IpAddr;

use flowsnap::{BfdState, Flowsnap, Transaction};
use flowsnap_engine::block_on;
use flowsnap_testkit::{Namespace, wait_until};
use machine::{Machine, Path, bridge};

use crate::guests::{BASICS, guest, ingress, ipv4, ipv6, mac};

/// The group `server`, which answers pings, TCP port 80 and UDP port 53.
fn server_group() -> String {
    ingress(
        "server",
        &["protocol = 'icmp'", "protocol = 'tcp', ports = 80", "protocol = 'udp', ports = 53"],
    )
}

/// Guest `to` is in the group `server`. Guest `from` may send anything.
fn assert_served(client: &Namespace, server: &Namespace, to: u16) {
    for address in [IpAddr::from(ipv4(to)), ipv6(to).into()] {
        let path = Path { from: client, to: server, address };
        path.assert_ping();
        path.assert_tcp(80, 81);
        path.assert_fragments(53, 54);
    }
}

fn assert_closed(from: &Namespace, to: &Namespace, index: u16) {
    for address in [IpAddr::from(ipv4(index)), ipv6(index).into()] {
        let path = Path { from, to, address };
        path.assert_no_ping();
        path.assert_no_tcp(80);
    }
}

fn site(basics: &str, ports: &str) -> String {
    format!("{}{basics}{}{ports}", bridge("br-int"), server_group())
}

fn fleet(ports: &str) -> String {
    let hosts = "[hosts.h1]\nvtep = '192.0.2.1'\n[hosts.h2]\nvtep = '192.0.2.2'\n";
    let basics = BASICS.replace("[networks.net]", "[networks.net]\nvni = 7");
    site(&format!("{hosts}{basics}"), ports)
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn guests_on_one_host() {
    let machine = Machine::start();
    let [client, server] = [1, 2].map(|index| machine.boot(index));
    let ports = guest(1, "groups = ['out']") + &guest(2, "groups = ['out', 'server']");
    let _flowsnap = machine.apply(&site(BASICS, &ports), None);
    assert_served(&client, &server, 2);
    assert_closed(&server, &client, 1);
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn guests_on_two_hosts_over_vxlan() {
    let [h1, h2] = Machine::pair();
    let (client, server) = (h1.boot(1), h2.boot(2));
    let ports = guest(1, "host = 'h1'\ngroups = ['out']")
        + &guest(2, "host = 'h2'\ngroups = ['out', 'server']");
    let _flowsnaps = [h1.apply(&fleet(&ports), Some("h1")), h2.apply(&fleet(&ports), Some("h2"))];
    assert_served(&client, &server, 2);
    assert_closed(&server, &client, 1);
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn a_guest_and_the_outside_through_a_vlan_of_someone_elses_bridge() {
    let machine = Machine::start();
    let [server, outsider, other_vlan] = [1, 2, 3].map(|index| machine.boot(index));
    machine.switch.add_bridge("br-ex");
    machine.switch.vsctl("add-port br-ex vm2 tag=200 -- add-port br-ex vm3 tag=201");
    machine.switch.add_flows("br-ex", "cookie=7,actions=normal");
    let theirs = machine.switch.dump_flows("br-ex");

    let provided = "[bridges.br-ex]\nexternal = true\n[networks.net]\nprovider = { bridge = 'br-ex', vlan = 200 }";
    let basics = BASICS.replace("[networks.net]", provided);
    let port = guest(1, "groups = ['out', 'server']");
    let flowsnap = machine.apply(&site(&basics, &port), None);
    assert_served(&outsider, &server, 1);
    Path { from: &server, to: &outsider, address: ipv4(2).into() }.assert_ping();
    assert_closed(&other_vlan, &server, 1);

    let gone = block_on(
        flowsnap
            .commit(Transaction::replace(flowsnap::Config::from_toml(&bridge("br-int")).unwrap())),
    );
    block_on(flowsnap.installed(gone.unwrap())).unwrap();
    assert_eq!(machine.switch.vsctl("list-ports br-ex"), "vm2\nvm3\n");
    assert_eq!(machine.switch.dump_flows("br-ex"), theirs);
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn an_address_pair_fails_over_to_another_host_by_gratuitous_arp() {
    const SHARED: &str = "10.0.0.100";
    let [h1, h2] = Machine::pair();
    let (client, primary, standby) = (h1.boot(1), h1.boot(2), h2.boot(3));
    let server = |n, host| {
        guest(
            n,
            &format!(
                "host = '{host}'\ngroups = ['server']\naddress_pairs = [{{ ip = '{SHARED}' }}]"
            ),
        )
    };
    let ports = guest(1, "host = 'h1'\ngroups = ['out']") + &server(2, "h1") + &server(3, "h2");
    let _flowsnaps = [h1.apply(&fleet(&ports), Some("h1")), h2.apply(&fleet(&ports), Some("h2"))];
    let shared = |to| Path { from: &client, to, address: SHARED.parse().unwrap() };
    Path { from: &client, to: &standby, address: ipv4(3).into() }.assert_ping();

    primary.run(format!("ip address add {SHARED}/16 dev eth0"));
    shared(&primary).assert_tcp(80, 81);
    primary.run(format!("ip address del {SHARED}/16 dev eth0"));

    // The client sends nothing meanwhile, so only the announcement can move its entry.
    client.sysctl("ipv4/neigh/eth0/locktime", "0");
    standby.run(format!("ip address add {SHARED}/16 dev eth0"));
    standby.sysctl("ipv4/conf/eth0/arp_notify", "1");
    standby.run(format!("ip link set eth0 address {}", mac(3)));
    wait_until("the announcement", || {
        client.run(format!("ip neighbour show {SHARED}")).contains(&mac(3))
    });
    shared(&standby).assert_tcp(80, 81);
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn an_internal_port_is_usable_as_made() {
    let machine = Machine::start();
    let client = machine.boot(1);
    let ports = guest(1, "groups = ['out']")
        + &guest(2, "type = 'internal'\nmtu = 1450\ngroups = ['server']");
    let _flowsnap = machine.apply(&site(BASICS, &ports), None);

    let device = machine.namespace.run("ip link show vm2");
    assert!(device.contains(&mac(2)) && device.contains("mtu 1450"), "{device}");
    machine.namespace.run(format!("ip address add {}/16 dev vm2", ipv4(2)));
    machine.namespace.run(format!("ip address add {}/64 dev vm2 nodad", ipv6(2)));
    machine.namespace.run("ip link set vm2 up");
    assert_served(&client, &machine.namespace, 2);
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn the_snapshot_follows_bfd_on_a_fixed_tunnel_and_on_a_patch_pair() {
    const BFD: &str = "bfd = { enable = true, min_rx = 100, min_tx = 100 }";
    let bridge = |name| bridge(name) + "mode = 'flows'\n";
    let port = |name, bridge, kind, option: &str| {
        format!(
            "[ports.{name}]\nbridge = '{bridge}'\ntype = '{kind}'\noptions = {{ {option} }}\n{BFD}\n"
        )
    };
    let tunnel = |peer| {
        bridge("left") + &port("far", "left", "vxlan", &format!("remote_ip = '192.0.2.{peer}'"))
    };
    let patch = bridge("right")
        + &port("a", "left", "patch", "peer = 'b'")
        + &port("b", "right", "patch", "peer = 'a'");
    let is_up = |flowsnap: &Flowsnap, port| {
        flowsnap
            .snapshot()
            .link(port)
            .and_then(|link| link.bfd.as_ref())
            .is_some_and(|bfd| bfd.state == BfdState::Up)
    };

    let [h1, h2] = Machine::pair();
    let (here, _there) = (h1.apply(&(tunnel(2) + &patch), None), h2.apply(&tunnel(1), None));
    let version = here.snapshot().version();
    wait_until("BFD to come up", || ["far", "a", "b"].iter().all(|port| is_up(&here, port)));
    h2.namespace.run("ip link set wire down");
    wait_until("BFD to notice the cut", || !is_up(&here, "far"));
    assert_eq!(here.snapshot().version(), version);
}
