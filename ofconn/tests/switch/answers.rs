//! Packets that come up from a real switch, and what goes back.

use std::cell::RefCell;

use flowsnap_compile::{Directory, outside_mac};
use flowsnap_engine::neighbours;
use flowsnap_flow::MacAddr;
use flowsnap_testkit::{Frame, Switch, wait_until};

use crate::rig::{BLUE, Rig, apply, apply_with, guest, options, plan};

const GATEWAY: &str = "0e:f0:00:00:00:01";
const VM1: &str = "02:00:00:00:00:01";
const VM2: &str = "02:00:00:00:00:02";
const OUTSIDE: &str = "02:00:00:00:09:01";

/// `vm1` may neither send nor receive, and `vm2` has no lease and no port security.
fn leasing() -> String {
    format!(
        "groups.closed = {{}}
        [networks.blue]
        subnets = [{{ prefix = '10.0.0.0/24' }}]
        dhcp = true
        [ports.vm2]
        network = 'blue'
        mac = '{VM2}'
        port_security = false
        {}{}",
        guest(1, "closed", ""),
        guest(3, "closed", ""),
    )
}

fn routing() -> String {
    format!(
        "bridges.br-ex = {{}}
        ports.wire.bridge = 'br-ex'
        groups.out.rules = [{{ direction = 'egress' }}]
        networks.blue.subnets = [{{ prefix = '10.0.0.0/24', gateway = '10.0.0.254' }}]
        [networks.public]
        provider = {{ bridge = 'br-ex', vlan = 7 }}
        subnets = [{{ prefix = '198.51.100.0/24', gateway = '198.51.100.1' }}]
        [routers.r]
        networks = ['blue']
        uplink = {{ network = 'public', ips = ['198.51.100.10'] }}
        {}",
        guest(1, "out", ""),
    )
}

fn discover(mac: &str) -> Vec<u8> {
    let mut message = [&[1, 1, 6][..], &[0; 233], &[99, 130, 83, 99, 53, 1, 1, 255]].concat();
    message[28..34].copy_from_slice(&mac.parse::<MacAddr>().unwrap().octets());
    let ip = Frame::between(mac, Frame::BROADCAST).ip("0.0.0.0", "255.255.255.255");
    ip.payload(message).udp(68, 67).into()
}

/// Everything that the switch sends from now on.
struct Watch<'a>(&'a Switch, RefCell<Vec<(String, Vec<u8>)>>);

impl<'a> Watch<'a> {
    fn start(switch: &'a Switch) -> Self {
        switch.capture_all_ports();
        switch.take_sent();
        Self(switch, RefCell::default())
    }

    fn at(&self, port: &str) -> Vec<Vec<u8>> {
        let (sent, mut all) = (self.0.take_sent(), self.1.borrow_mut());
        all.extend(sent.iter().map(|(port, frame)| (port.to_owned(), frame.to_vec())));
        all.iter().filter(|(at, _)| at == port).map(|(_, frame)| frame.clone()).collect()
    }

    /// Waits for the frame with this index at `port`.
    #[track_caller]
    fn nth(&self, port: &str, index: usize) -> Vec<u8> {
        wait_until(&format!("frame {index} at {port}"), || self.at(port).len() > index);
        self.at(port).remove(index)
    }
}

fn offered(frame: &[u8]) -> &[u8] {
    &frame[58..62]
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_port_whose_groups_allow_nothing_gets_its_lease_and_nobody_else_hears() {
    let switch = Switch::start();
    let rig = Rig::start(&switch, &leasing());
    let watch = Watch::start(&switch);
    switch.receive("vm1", [discover(VM1)]);
    assert_eq!(offered(&watch.nth("vm1", 0)), [10, 0, 0, 1]);
    assert_eq!((watch.at("vm2"), watch.at("vm3")), (vec![], vec![]));
    rig.assert_in_step(&switch);

    switch.restart_vswitchd();
    rig.await_recovery(&switch);
    switch.receive("vm1", [discover(VM1)]);
    assert_eq!(offered(&watch.nth("vm1", 1)), [10, 0, 0, 1]);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_port_with_no_address_in_a_subnet_is_left_to_other_servers() {
    let switch = Switch::start();
    let _rig = Rig::start(&switch, &leasing().replace("'10.0.0.1'", "'10.9.0.1'"));
    assert_eq!(switch.inject("vm1", discover(VM1)).ports(), ["vm2"]);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_guest_that_floods_uses_up_only_its_own_meter() {
    let switch = Switch::start();
    let rig = Rig::start(&switch, &leasing());
    let watch = Watch::start(&switch);
    switch.appctl("time/stop");
    switch.receive("vm1", vec![discover(VM1); 120]);
    switch.receive("vm3", [discover("02:00:00:00:00:03")]);
    assert_eq!(offered(&watch.nth("vm3", 0)), [10, 0, 0, 3]);
    assert!((1..=50).contains(&watch.at("vm1").len()), "{} answers", watch.at("vm1").len());

    rig.change(&leasing().replace("dhcp = true", "").replace("subnets", "#")).unwrap();
    assert!(!switch.ofctl("dump-meters br-int").contains("meter="));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_next_hop_is_resolved_with_no_loss_and_survives_a_restart() {
    let switch = Switch::start();
    let rig = Rig::start(&switch, &routing());
    let watch = Watch::start(&switch);
    let send = |port| {
        switch.receive(
            "vm1",
            [Frame::between(VM1, GATEWAY).ip("10.0.0.1", "192.0.2.9").udp(port, 53)],
        );
    };
    let receiver =
        |index| MacAddr::new(watch.nth("wire", index)[..6].try_into().unwrap()).to_string();
    let await_flow = |rig: &Rig, mac: &str| {
        wait_until("the next hop's flow", || {
            let table = Directory::NEIGHBOURS;
            switch.ofctl(format!("dump-flows br-int table={table}")).contains(mac)
        });
        assert_eq!(neighbours(&rig.engine.snapshot()).len(), 1);
    };
    send(1000);
    let request = watch.nth("wire", 0);
    assert_eq!(request[42..46], [198, 51, 100, 1]);
    let asker = MacAddr::new(request[6..12].try_into().unwrap());
    switch.receive(
        "wire",
        [Frame::between(OUTSIDE, asker).vlan(7).arp_reply("198.51.100.1", "198.51.100.10")],
    );
    await_flow(&rig, OUTSIDE);
    let first =
        watch.at("wire").iter().position(|it| it[16..18] == [8, 0]).expect("the first packet");
    assert_eq!(receiver(first), OUTSIDE);

    drop(rig);
    assert!(plan(options(&switch), &routing()).unwrap().flows.is_empty());
    assert_eq!(apply(&switch, &routing()).flow_mods, 0);
    let rig = Rig::start(&switch, &routing());
    assert_eq!(rig.counters().flow_mods, 0);
    send(1001);
    assert_eq!(receiver(first + 1), OUTSIDE);

    let moved = "02:00:00:00:09:02";
    let gratuitous = Frame::between(moved, Frame::BROADCAST).vlan(7);
    switch.receive("wire", [gratuitous.arp_request("198.51.100.1", "198.51.100.1")]);
    await_flow(&rig, moved);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn an_address_is_announced_when_it_comes_and_not_on_a_restart() {
    let (switch, public) = (Switch::start(), routing() + "public_ip = '198.51.100.21'");
    let rig = Rig::start(&switch, &routing());
    let watch = Watch::start(&switch);
    rig.change(&public).unwrap();
    let link = Frame::between(outside_mac([198, 51, 100, 21].into()), Frame::BROADCAST).vlan(7);
    let announcement = [link.arp_request("198.51.100.21", "198.51.100.21")];
    assert_eq!(watch.at("wire"), announcement);
    drop(rig);
    let _rig = Rig::start(&switch, &public);
    assert_eq!(watch.at("wire"), announcement);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn an_error_reaches_its_guest_through_the_firewall() {
    let switch = Switch::start();
    let _rig = Rig::start(&switch, &routing());
    let watch = Watch::start(&switch);
    switch.receive(
        "vm1",
        [Frame::between(VM1, GATEWAY).ip("10.0.0.1", "192.0.2.9").ttl(1).udp(1, 53)],
    );
    let error = watch.nth("vm1", 0);
    assert_eq!((&error[26..30], error[34]), (&[10, 0, 0, 254][..], 11));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn only_a_release_before_3_1_refuses_routers_rates_and_logs() {
    let switch = Switch::start();
    let is_old = switch.appctl("version").contains(") 2.");
    for (config, what) in [
        (routing(), "routers"),
        (BLUE.to_owned() + &guest(1, "open", "limits.egress_pps = 9"), "limits on rates"),
        (BLUE.to_owned() + &guest(1, "open", "log_denied = true"), "log or reject"),
    ] {
        let refusal = apply_with(options(&switch), &config).err().map(|it| it.to_string());
        assert_eq!(refusal.is_some(), is_old, "{refusal:?}");
        assert!(refusal.is_none_or(|it| it.contains(what) && it.contains("3.1 or later")));
    }
}
