//! Limits, with bursts of frames. `traffic::controls` has what TCP makes of them.

use flowsnap::{Config, Transaction};
use flowsnap_engine::block_on;
use flowsnap_testkit::{Frame, wait_until};

use super::site;
use crate::guests::{NOBODY, broadcast, ipv4, ipv6, mac, v4, v6};
use crate::lab::Lab;

const OPEN: [&str; 2] =
    ["direction = 'egress'", "direction = 'ingress', protocol = 'udp', ports = 53"];
const BURST: u64 = 150;

fn limited(limits: &str) -> String {
    site(&OPEN, &format!("limits = {{ {limits} }}"))
}

impl Lab {
    /// How many of a burst of large datagrams to `port` arrive.
    fn burst(&mut self, (from, to): (u16, u16), port: u16) -> u64 {
        let frames = (0..BURST).map(|_| v4(from, to).payload([0; 1400]).udp(4000, port));
        self.passes(&format!("vm{from}"), frames, &format!("vm{to}"))
    }

    #[track_caller]
    fn has_dropped(&self, packets: u64) {
        self.counts(|it| it.port("vm2").unwrap().dropped.limits, packets);
    }
}

on_both_switches! {
    fn a_guest_past_its_limit_loses_only_its_own_packets_and_stays_on_its_network(lab) {
        let mut dropped = 0;
        for (limits, least) in [("egress_pps = 1", 10), ("egress_kbps = 1", 50)] {
            lab.apply(&limited(limits));
            let passed = lab.burst((2, 1), 53);
            assert!((least..least + 30).contains(&passed), "{passed} passed {limits}");
            assert_eq!(lab.burst((3, 1), 53), BURST);
            assert_eq!(lab.burst((1, 2), 53), BURST);
            let request = broadcast(2).arp(1, (mac(2), ipv4(2)), ("00:00:00:00:00:00", ipv4(1)));
            assert_eq!(lab.send("vm2", request), ["vm1", "vm3"]);
            assert_eq!(lab.send("vm2", v6(2, 1).neighbour_solicitation(ipv6(1), None)), ["vm1"]);
            assert_eq!(lab.send("vm2", v4(2, 1).payload([0; 1400]).udp(68, 67)), ["vm1"]);
            dropped += BURST - passed;
            lab.has_dropped(dropped);
        }
        lab.apply(&site(&OPEN, ""));
        assert_eq!(lab.burst((2, 1), 53), BURST);
        lab.has_dropped(dropped);
        if lab.is_real() {
            lab.stop();
            lab.apply(&site(&OPEN, ""));
            lab.has_dropped(dropped);
        }
    }

    fn what_the_rules_deny_takes_nothing_from_a_guests_bandwidth(lab) {
        let secured = limited("ingress_kbps = 1");
        for site in [secured.clone(), secured.replace("groups = ['own']", "port_security = false")] {
            lab.reset();
            lab.apply(&site);
            if site == secured {
                assert_eq!(lab.burst((3, 2), 54), 0);
            }
            let passed = lab.burst((1, 2), 53);
            assert!((50..60).contains(&passed), "{passed} passed");
            assert_eq!(lab.burst((2, 1), 53), BURST);
            assert_eq!(lab.burst((1, 3), 53), BURST);
            assert_eq!(lab.send("vm1", v6(1, 2).neighbour_solicitation(ipv6(2), None)), ["vm2"]);
            lab.has_dropped(BURST - passed);
        }
    }

    fn what_a_hook_drops_takes_nothing_from_a_guests_bandwidth(lab) {
        let hook = "[flow_sets.h]\nhook = 'ingress'\nflows = ['udp,nw_src=10.0.0.3,actions=drop']";
        let secured = limited("ingress_kbps = 1") + &hook.replace("10.0.0.3", &ipv4(3).to_string());
        for site in [secured.clone(), secured.replace("groups = ['own']", "port_security = false")] {
            lab.reset();
            lab.apply(&site);
            assert_eq!(lab.burst((3, 2), 53), 0);
            let passed = lab.burst((1, 2), 53);
            assert!((50..60).contains(&passed), "{passed} passed");
            assert_eq!(lab.send("vm1", v6(1, 2).neighbour_solicitation(ipv6(2), None)), ["vm2"]);
            lab.has_dropped(BURST - passed);
        }
    }

    fn a_stateless_rule_is_no_way_round_the_limit_into_a_routers_table(lab) {
        let routed = "networks.a.subnets = [{ prefix = '10.1.0.0/24', gateway = '10.1.0.1' }]
            networks.out.subnets = [{ prefix = '192.0.2.0/24', gateway = '192.0.2.1' }]
            routers.r = { networks = ['a'], uplink = { network = 'out', ips = ['192.0.2.2'] } }
            groups.g.rules = [{ direction = 'egress', stateless = true }]
            ports.isp = { network = 'out', mac = '02:00:00:00:00:09', ips = ['192.0.2.1'], port_security = false }
            ports.vm = { network = 'a', mac = '02:00:00:00:00:01', ips = ['10.1.0.5'], groups = ['g'], limits.connections = 5 }";
        lab.apply(routed);
        let out = Frame::between("02:00:00:00:00:01", "0e:f0:00:00:00:01").ip("10.1.0.5", "192.0.2.1");
        for _ in 0..2 {
            assert_eq!(lab.passes("vm", (4000..4020).map(|port| out.udp(port, 7)), "isp"), 5);
        }
        let back = Frame::between("02:00:00:00:00:09", "0e:f2:c0:00:02:02").ip("192.0.2.1", "192.0.2.2");
        assert_eq!(lab.passes("isp", [back.udp(7, 4000)].into_iter(), "vm"), 0);
        lab.apply(&routed.replace("true }]", "true }, { direction = 'ingress', stateless = true }]"));
        assert_eq!(lab.passes("isp", [back.udp(7, 4000)].into_iter(), "vm"), 1);
    }

    fn a_port_has_no_more_connections_than_its_limit(lab) {
        let openings = |from, ports: std::ops::Range<u16>| ports.map(move |port| v4(from, 1).udp(port, 7));
        lab.apply(&limited("connections = 5"));
        (0..10).for_each(|port| assert_eq!(lab.send("vm3", v4(3, 2).udp(100 + port, 54)), NOBODY));
        assert_eq!(lab.send("vm3", v4(3, 2).udp(99, 53)), ["vm2"]);
        assert_eq!(lab.passes("vm2", openings(2, 100..120), "vm1"), 4);
        assert_eq!(lab.send("vm3", v4(3, 2).udp(98, 53)), NOBODY);
        assert_eq!(lab.passes("vm3", openings(3, 100..120), "vm1"), 20);
        // The kernel drops them where no flow can count.
        lab.has_dropped(if lab.is_kernel() { 0 } else { 17 });

        lab.apply(&limited("connections = 2"));
        assert_eq!(lab.send("vm1", v4(1, 2).udp(7, 103)), ["vm2"]);
        assert_eq!(lab.passes("vm2", openings(2, 100..120), "vm1"), 4);
        lab.apply(&limited("connections = 8"));
        assert_eq!(lab.passes("vm2", openings(2, 100..120), "vm1"), 7);
        lab.apply(&site(&OPEN, ""));
        assert_eq!(lab.passes("vm2", openings(2, 100..120), "vm1"), 20);
    }
}

const ALL: &str = "egress_kbps = 1000, ingress_kbps = 1000, egress_pps = 100, connections = 10";

/// The switch's meters, its zones' limits and its notes.
fn leftovers(lab: &Lab) -> (usize, usize, String) {
    let switch = lab.switch();
    let meters = switch.ofctl("dump-meters br-int").matches("meter=").count();
    let zones = switch.appctl("dpctl/ct-get-limits").matches("zone=").count();
    (meters, zones, switch.vsctl("get Open_vSwitch . external_ids").trim().to_owned())
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn limits_that_come_and_go_leave_nothing_behind() {
    let lab = &mut Lab::real();
    let (with, without) = (limited(ALL), site(&OPEN, ""));
    lab.apply(&without);
    let (flows, nothing) = (lab.switch().dump_flows("br-int"), leftovers(lab));
    for _ in 0..100 {
        lab.apply(&with);
        lab.apply(&without);
    }
    assert_eq!((lab.switch().dump_flows("br-int"), leftovers(lab)), (flows, nothing.clone()));

    lab.apply(&with);
    let (meters, zones, _) = leftovers(lab);
    assert_eq!((meters, zones), (4, 1));
    lab.stop();
    lab.switch().vsctl("del-port vm2");
    lab.apply(&without);
    assert_eq!(leftovers(lab), nothing);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_limit_on_connections_comes_back_with_the_switch_and_says_what_it_needs() {
    let lab = &mut Lab::real();
    let (pid, hidden) = (lab.switch().path("ovs-vswitchd.pid"), lab.switch().path("hidden"));
    std::fs::rename(&pid, &hidden).unwrap();
    lab.apply(&limited("egress_pps = 100"));
    let flowsnap = lab.flowsnap();
    let change = Transaction::replace(Config::from_toml(&limited(ALL)).unwrap());
    let version = block_on(flowsnap.commit(change)).unwrap();
    let error = block_on(flowsnap.installed(version)).unwrap_err().to_string();
    assert!(error.contains("limits on connections") && error.contains("control socket"), "{error}");

    std::fs::rename(&hidden, &pid).unwrap();
    wait_until("the problem to go", || flowsnap.status().problems().next().is_none());
    assert_eq!(leftovers(lab).1, 1);
    lab.switch().restart_vswitchd();
    wait_until("the limits to return", || matches!(leftovers(lab), (4, 1, _)));
}
