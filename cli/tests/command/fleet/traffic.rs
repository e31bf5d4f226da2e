//! Three switches, three daemons and an etcd, under real TCP between network namespaces.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use flowsnap_testkit::{DEADLINE, Etcd, Migrant, Namespace, Service, Switch, workload};
use serde_json::json;

use super::{admitting, apply, status_at, three_hosts};
use crate::daemon::flowsnap;

/// How long a connection that should be dropped is given to open.
const GRACE: Duration = Duration::from_millis(300);

struct Machine {
    daemon: Service,
    switch: Switch,
    namespace: Namespace,
}

impl Machine {
    /// `h1` to `h3`, whose underlay bridges are wired in a row.
    fn three(etcd: &Etcd) -> [Self; 3] {
        let machines = [1, 2, 3].map(|number| {
            let namespace = Namespace::create();
            let switch = Switch::start_in(&namespace);
            switch.add_bridge("underlay");
            switch.add_flows("underlay", "actions=normal");
            namespace.run(format!("ip address add 192.0.2.{number}/24 dev underlay"));
            namespace.run("ip link set underlay up");
            let flags =
                format!("--ovs {} --etcd {} --host h{number}", switch.dir().display(), etcd.url());
            Self { daemon: Service::start(flowsnap(), flags), switch, namespace }
        });
        for [left, right] in machines.array_windows() {
            left.namespace.link("right", &right.namespace, "left");
            for (machine, wire) in [(left, "right"), (right, "left")] {
                // Otherwise the wire's own end answers ARP for the bridge's address.
                machine.namespace.run(["ip", "link", "set", wire, "arp", "off"]);
                machine.switch.vsctl(["add-port", "underlay", wire]);
            }
        }
        machines
    }

    fn boot(&self, number: u16) -> Guest {
        let address = format!("{}/16", workload::ipv4(number));
        let namespace =
            self.namespace.guest(&workload::name(number), &workload::mac(number), &[&address]);
        namespace.run("ip link set eth0 mtu 1450");
        let listen =
            |port| namespace.enter(|| TcpListener::bind((workload::ipv4(number), port))).unwrap();
        Guest { listeners: [80, 443].map(listen), namespace }
    }
}

struct Guest {
    namespace: Namespace,
    listeners: [TcpListener; 2],
}

impl Guest {
    /// Asserts that `open` carries data to `other` and back, and that its other service is closed.
    #[track_caller]
    fn reaches(&self, other: &Self, open: u16) {
        let mut listeners = other.listeners.each_ref().map(|it| (it, it.local_addr().unwrap()));
        listeners.sort_by_key(|(_, address)| address.port() != open);
        let [(listener, open), (_, closed)] = listeners;
        let connect =
            |address, limit| self.namespace.enter(|| TcpStream::connect_timeout(&address, limit));
        let mut ends = [connect(open, DEADLINE).unwrap(), listener.accept().unwrap().0];
        for _ in 0..2 {
            let (sent, mut received) = ([7; 8000], [0; 8000]);
            ends[0].write_all(&sent).unwrap();
            ends[1].set_read_timeout(Some(DEADLINE)).unwrap();
            ends[1].read_exact(&mut received).unwrap();
            assert!(received == sent);
            ends.reverse();
        }
        assert!(connect(closed, GRACE).is_err(), "{closed} is open");
    }
}

fn in_a_ring(guests: &[Guest; 3], open: u16) {
    (0..3).for_each(|index| guests[index].reaches(&guests[(index + 1) % 3], open));
}

#[test]
#[ignore = "needs etcd, Open vSwitch and root: run scripts/test"]
fn traffic_follows_rules_and_moves_and_goes_on_without_etcd() {
    let etcd = Etcd::start();
    let machines = Machine::three(&etcd);
    let mut guests = [1, 2, 3].map(|number| machines[usize::from(number) - 1].boot(number));
    let mut config = three_hosts();
    config["bridges"] = json!({ "br-int": { "datapath": "netdev" } });
    assert_eq!(
        apply(&etcd, &config, "--wait --json").json()["installed"],
        json!(["h1", "h2", "h3"])
    );
    in_a_ring(&guests, 80);

    config["groups"]["web"] = admitting("web", 443);
    apply(&etcd, &config, "--wait").text();
    in_a_ring(&guests, 443);

    for host in ["h1", "h2", "h3"] {
        config["hosts"][host]["vxlan_port"] = 8472.into();
    }
    apply(&etcd, &config, "--wait").text();
    assert!(machines[0].switch.appctl("dpif/show").contains("dst_port=8472"));
    in_a_ring(&guests, 443);

    // The guest that is left behind runs on, so only the new place proves the move.
    let left_behind = std::mem::replace(&mut guests[1], machines[2].boot(2));
    config["ports"]["vm2"]["host"] = "h3".into();
    apply(&etcd, &config, "--wait").text();
    in_a_ring(&guests, 443);
    assert!(!machines[1].switch.vsctl("list-ports br-int").contains("vm2"));
    drop(left_behind);

    etcd.process().kill();
    machines[0].daemon.restart();
    assert_eq!(machines[0].daemon.get("/v1/status?wait=installed")["flow_mods"], 0);
    in_a_ring(&guests, 443);

    machines.iter().for_each(|machine| machine.daemon.process().pause());
    etcd.restart();
    let revision = etcd.put("/flowsnap/groups/web", admitting("web", 80));
    etcd.put("/elsewhere", "");
    etcd.compact();
    machines.iter().for_each(|machine| machine.daemon.process().resume());
    machines.iter().for_each(|machine| drop(status_at(&machine.daemon, revision)));
    in_a_ring(&guests, 80);
}

#[test]
#[ignore = "needs etcd, Open vSwitch and root: run scripts/test"]
fn a_guest_migrates_with_its_connection_to_a_host_that_lacked_its_network() {
    let etcd = Etcd::start();
    let machines = Machine::three(&etcd);
    let (hosts, server) = ([&machines[0].namespace, &machines[2].namespace], machines[1].boot(2));
    let address = format!("{}/16", workload::ipv4(1));
    let guest = Migrant::boot(hosts, "vm1", &workload::mac(1), &[&address]);
    let mut config = three_hosts();
    config["bridges"] = json!({ "br-int": { "datapath": "netdev" } });
    config["ports"].as_object_mut().unwrap().remove("vm3");
    apply(&etcd, &config, "--wait").text();
    let listener = &server.listeners[0];
    let connect = || TcpStream::connect_timeout(&listener.local_addr().unwrap(), DEADLINE);
    let (mut client, (mut server, _)) =
        (guest.namespace.enter(connect).unwrap(), listener.accept().unwrap());
    client.set_read_timeout(Some(DEADLINE)).unwrap();
    let mut server_speaks = || {
        server.write_all(&[1]).unwrap();
        client.read_exact(&mut [0]).unwrap();
    };

    for (to, host) in [(1, "h3"), (0, "h1")] {
        config["ports"]["vm1"]["moving_to"] = host.into();
        apply(&etcd, &config, "--wait").text();
        machines[2 * to].daemon.get("/v1/ports/vm1?wait=active");
        guest.move_to(to);
        guest.announce();
        server_speaks();
        config["ports"]["vm1"]["host"] = config["ports"]["vm1"]["moving_to"].take();
        apply(&etcd, &config, "--wait").text();
        server_speaks();
        assert!(!machines[2 - 2 * to].switch.vsctl("list-ports br-int").contains("vm1"));
    }
}
