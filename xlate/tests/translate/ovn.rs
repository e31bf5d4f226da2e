//! The flows that a real OVN installs for two switches with ACLs, a router with NAT, a load
//! balancer, a provider network and a second chassis.

use std::collections::HashSet;

use flowsnap_flow::OfPort;
use flowsnap_testkit::workload::{DefaultGroup, ipv4, ipv6, mac, name};
use flowsnap_testkit::{Ovn, Switch};
use flowsnap_xlate::{Datapath, DatapathParts, LoadDump, Port, PortKind, Tunnel};
use rand::Rng;

use crate::oracle::{self, Probe, Score, without_pass_identity};
use crate::random::Random;
use crate::{first_seed, packets_wanted};

const PORTS: u16 = 6;
const TOPOLOGY: &str = "--wait=hv ls-add dmz -- ls-add outside -- lr-add router
    -- lsp-add dmz web -- lsp-add dmz far -- lsp-add net away
    -- lrp-add router to-net 02:00:00:00:ff:01 10.0.0.254/24 fd00::fe/64
    -- lrp-add router to-dmz 02:00:00:00:ff:02 10.1.0.254/24
    -- lrp-add router to-outside 02:00:00:00:ff:03 203.0.113.1/24
    -- lrp-set-gateway-chassis to-outside hv1
    -- lr-route-add router 0.0.0.0/0 203.0.113.254
    -- static-mac-binding-add to-outside 203.0.113.254 02:00:00:00:ee:01
    -- lr-nat-add router snat 203.0.113.1 10.0.0.0/24
    -- lr-nat-add router dnat_and_snat 203.0.113.80 10.1.0.1
    -- lb-add vip 10.0.0.100:80 10.0.0.1:8080,10.0.0.2:8080 tcp -- ls-lb-add net vip
    -- lsp-add outside uplink -- lsp-set-type uplink localnet -- lsp-set-addresses uplink unknown
    -- lsp-set-options uplink network_name=physical -- set logical_switch_port uplink tag=7";

fn start(switch: &Switch) -> Datapath {
    let ovn = Ovn::start(switch);
    oracle::use_kernel_style_tunnels(switch, "br-int");
    switch.add_bridge("br-ex");
    switch.add_ports("br-ex", [("wan", 1)]);
    switch.vsctl("set open . external_ids:ovn-bridge-mappings=physical:br-ex");
    let group = DefaultGroup { ports: PORTS };
    DefaultGroup::prepare_ovn(&ovn);
    ovn.plug(group.interfaces().chain(["web".to_owned()]));
    group.install_on_ovn(&ovn);
    ovn.nbctl(TOPOLOGY.split_whitespace().collect::<Vec<_>>());
    for network in ["net", "dmz", "outside"] {
        ovn.nbctl(format!(
            "lsp-add {network} {network}-router -- lsp-set-type {network}-router router \
             -- lsp-set-addresses {network}-router router \
             -- lsp-set-options {network}-router router-port=to-{network}"
        ));
    }
    ovn.nbctl(["lsp-set-addresses", "web", "02:00:00:00:01:01 10.1.0.1"]);
    ovn.nbctl(["lsp-set-addresses", "far", "02:00:00:00:01:02 10.1.0.2"]);
    ovn.nbctl(["lsp-set-addresses", "away", "02:00:00:00:00:63 10.0.0.99"]);
    let acl = |priority, condition, verdict| {
        ovn.nbctl(["acl-add", "dmz", "to-lport", priority, condition, verdict])
    };
    acl(
        "9",
        "ip4.src == {10.0.0.1, 10.0.0.2, 10.0.0.3} && tcp.dst == {22, 443, 8080}",
        "allow-related",
    );
    acl("8", "tcp.dst >= 80 && tcp.dst <= 90", "allow-related");
    acl("7", "udp", "reject");
    acl("1", "ip", "drop");
    ovn.sbctl("chassis-add hv2 geneve 192.0.2.2 -- lsp-bind far hv2 -- lsp-bind away hv2");
    flowsnap_testkit::wait_until("OVN's tunnel, patch port and gateway", || {
        ovn.nbctl("--wait=hv sync");
        let (ports, flows) =
            (switch.vsctl("list-ports br-int"), switch.dump_flows("br-int").concat());
        ports.contains("ovn-hv2")
            && ports.contains("patch")
            && flows.contains("nat(src=203.0.113.1)")
    });
    ovn.nbctl("--wait=hv sync");
    ovn.controller().kill();
    switch.add_flows("br-ex", "priority=0 actions=output:1\npriority=1,in_port=1 actions=output:2");
    mirror(switch)
}

/// The switch's bridges, from their dumps.
fn mirror(switch: &Switch) -> Datapath {
    let mut datapath = Datapath::new();
    for bridge in ["br-int", "br-ex"] {
        for name in switch.vsctl(["list-ports", bridge]).lines() {
            let column =
                |column| switch.vsctl(["get", "interface", name, column]).trim().replace('"', "");
            let kind = match &*column("type") {
                "patch" => PortKind::Patch { peer: column("options:peer").into() },
                "geneve" => {
                    let options = column("options");
                    let options = options.trim_matches(['{', '}']).split(", ");
                    let tunnel =
                        Tunnel::new("geneve", options.filter_map(|option| option.split_once('=')));
                    PortKind::Tunnel(Box::new(tunnel.unwrap()))
                }
                _ => PortKind::System,
            };
            datapath.put_port(bridge, Port::new(OfPort::new(switch.ofport(name)), name, kind));
        }
        let dump = |what| switch.ofctl(["--no-names", what, bridge]);
        datapath.load_group_dump(bridge, &dump("dump-groups")).unwrap();
        datapath.load_dump(bridge, &dump("dump-flows")).unwrap();
    }
    datapath
}

fn probe(random: &mut Random) -> Probe {
    let [from, to] = [(); 2].map(|()| random.rng.random_range(1..=PORTS));
    let stranger = format!("198.51.100.{}", random.rng.random_range(1..255));
    let (bridge, ingress, source, gateway) = match random.rng.random_range(0..10) {
        0 => ("br-ex", "in_port=1,dl_vlan=7,dl_src=02:00:00:00:ee:01".into(), stranger.clone(), 3),
        1 => ("br-int", "in_port=web,dl_src=02:00:00:00:01:01".into(), "10.1.0.1".into(), 2),
        2 => {
            let tunnel = random.pick(
                "in_port=ovn-hv2-0,tun_src=192.0.2.2,tun_dst=127.0.0.1,tun_id={n},tun_metadata0=0x7000{n}",
            );
            ("br-int", format!("{tunnel},dl_src=02:00:00:00:00:63"), "10.0.0.99".into(), 1)
        }
        kind => {
            let source = ipv4(if kind == 3 { to } else { from }).to_string();
            ("br-int", format!("in_port={},dl_src={}", name(from), mac(from)), source, 1)
        }
    };
    let router = format!("02:00:00:00:ff:0{gateway}");
    let (next_hop, target) = match random.rng.random_range(0..10) {
        0..=3 => (mac(to), ipv4(to).to_string()),
        4 => ("02:00:00:00:00:63".into(), "10.0.0.99".into()),
        5 => (
            random.pick("ff:ff:ff:ff:ff:ff 01:00:5e:00:00:01"),
            random.pick("10.0.0.255 10.0.0.254 224.0.0.1"),
        ),
        6 => (router, stranger),
        7 => (router, "10.0.0.100".into()),
        _ => (
            router,
            random.pick("10.1.0.1 10.1.0.2 10.1.0.9 10.0.0.254 10.0.0.1 203.0.113.80 203.0.113.1"),
        ),
    };
    let ttl = random.pick("64 64 64 64 64 1");
    let v4 = format!("nw_src={source},nw_dst={target},nw_ttl={ttl}");
    let v6 = format!("ipv6_src={},ipv6_dst={},nw_ttl=255", ipv6(from), ipv6(to));
    let (client, any) = (random.rng.random_range(32768..61000), random.rng.random_range(1..65535));
    let payload = random.pick(&format!(
        "tcp,{v4},tcp_src={client},tcp_dst={{service}},tcp_flags=2 tcp,{v4},tcp_src={client},tcp_dst=80 \
         tcp,{v4},tcp_src={client},tcp_dst={any} udp,{v4},udp_src={client},udp_dst={{service}} \
         udp,{v4},udp_src=68,udp_dst=67 udp,{v4},nw_frag=later icmp,{v4},icmp_type=8 \
         tcp6,{v6},tcp_src={client},tcp_dst={{service}} \
         icmp6,{v6},icmpv6_type=135,nd_target={},nd_sll={} \
         arp,arp_op=1,arp_spa={source},arp_tpa={target},arp_sha={}",
        ipv6(to), mac(from), mac(from),
    ));
    let extra =
        random.pick("dp_hash=0 dp_hash=1 dp_hash=2 dp_hash=7,ct_mark=1 dp_hash=4,ct_mark=2");
    Probe {
        bridge,
        packet: format!("{ingress},dl_dst={next_hop},{extra},{payload}"),
        ct_next: random.states(),
    }
}

#[test]
#[ignore = "needs Open vSwitch and OVN: run scripts/test"]
fn ovns_flows_give_the_switchs_actions_in_no_more_megaflows() {
    let switch = Switch::start();
    let datapath = start(&switch);
    let mut random = Random::new(first_seed());
    let mut score = Score::default();
    let (mut our_megaflows, mut their_megaflows, mut seen) =
        (HashSet::new(), HashSet::new(), HashSet::new());
    for _ in 0..packets_wanted() {
        let (ours, theirs) = score.compare(&switch, &datapath, &probe(&mut random));
        // A later pass is told apart by where it resumes, which both sides agree on.
        let resumed = ours.passes().iter().flat_map(|pass| {
            let forks = pass.translation().continuations().iter().cloned().map(Some);
            forks.collect::<Vec<_>>()
        });
        for ((pass, megaflow), start) in
            ours.passes().iter().zip(&theirs.megaflows).zip([None].into_iter().chain(resumed))
        {
            our_megaflows.insert((start.clone(), without_pass_identity(pass.megaflow())));
            their_megaflows.insert((start, without_pass_identity(megaflow)));
            let kinds = [
                "nat(src",
                "nat(dst",
                "geneve(",
                "push_vlan",
                "hash(",
                "userspace(",
                "commit",
                "web",
            ];
            seen.extend(kinds.into_iter().filter(|kind| pass.actions().contains(kind)));
        }
    }
    let (ours, theirs) = (our_megaflows.len(), their_megaflows.len());
    println!("{score:?}; {ours} megaflows, against the switch's {theirs}");
    assert_eq!(seen.len(), 8, "the packets reached only {seen:?}");
    assert!(ours * 10 <= theirs * 11);
}
