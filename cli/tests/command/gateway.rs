//! What the commands make of routers, address translation, balancers and services.

use flowsnap::Config;
use flowsnap_testkit::{Etcd, Frame, Service, Switch, pcap, tcp};
use serde_json::{Value, json};

use crate::daemon::{config_of, flowsnap};
use crate::expect::{assert_verdict, check, claim};
use crate::run::{Scratch, apply, assert_mentions};

const EXAMPLE: &str = include_str!("../../../examples/gateway.toml");
const GATEWAY: &str = "0e:f0:00:00:00:01";
const PAGE1: &str = "52:54:00:51:01:11";
const STORE: &str = "52:54:00:51:02:21";
const ISP: &str = "02:00:00:00:ff:ff";
/// The MACs of 203.0.113.10 and 203.0.113.21.
const WIKI: &str = "0e:f2:cb:00:71:0a";
const BENCH: &str = "0e:f2:cb:00:71:15";
const CLIENT: &str = "198.51.100.7";

fn without_claims() -> &'static str {
    EXAMPLE.split("[expect]").next().unwrap()
}

fn trace(config: &str, arguments: &str) -> Value {
    Scratch::with("host.toml", config)
        .run(format!("trace host.toml --json --fill {arguments}"))
        .json()
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn the_example_installs_and_then_sends_nothing() {
    let switch = Switch::start();
    assert_eq!(apply(&switch, EXAMPLE)["claims"], 8);
    assert_eq!(apply(&switch, EXAMPLE)["flow_mods"], 0);
}

#[test]
fn the_example_shows_its_claims_being_checked() {
    check(EXAMPLE).says(&["8 claims hold", "the-wiki-is-public"]);
}

#[test]
fn a_trace_tells_each_hop_in_its_place_among_the_rules() {
    let packet = "in_port=store,tcp,nw_dst=203.0.113.11,tp_src=7,tp_dst=443";
    let config = EXAMPLE.replace("backend_group = \"pages\"", "backends = ['10.50.1.11']");
    let story = "In at store, on network wiki-data
  egress from store: allowed by rule 1 of group outgoing (allow egress)
  balancer wiki: destination 203.0.113.11:443 becomes 10.50.1.11:8443
  router wiki: routed by 10.50.1.0/24 to network wiki-front
  network wiki-front: next hop 10.50.1.11 is port page1
  ingress to page1: allowed by rule 1 of group pages (allow ingress tcp 8443)
Delivered to page1
";
    Scratch::with("host.toml", &config)
        .run(["trace", "host.toml", "--fill", packet])
        .says(&[story]);
    let hop = &trace(&config, packet)["hops"][0];
    assert_eq!([&hop["kind"], &hop["object"]], ["balancer", "balancers.wiki"]);
}

#[test]
fn a_trace_follows_every_kind_of_translation() {
    let udp = EXAMPLE.replace("port = 443\n", "port = 443\nprotocol = 'udp'\n");
    let alone = EXAMPLE.replace("backend_group = \"pages\"", "backends = ['10.50.1.11']");
    let outside = format!("in_port=eth1,tcp,nw_src={CLIENT}");
    #[rustfmt::skip]
    let cases = [
        (EXAMPLE, "in_port=page1,tcp6,ipv6_dst=fd50:2::21,tp_dst=5432", "route next_hop", "routed by fd50:2::/64"),
        (EXAMPLE, "in_port=page1,udp,nw_dst=198.51.100.7", "route snat unresolved", "source 10.50.1.11 becomes 203.0.113.10"),
        (EXAMPLE, "in_port=bench,udp,nw_dst=198.51.100.7", "public_ip route unresolved", "by 0.0.0.0/0 via 203.0.113.1 to its uplink"),
        (EXAMPLE, &format!("{outside},nw_dst=203.0.113.21,tp_dst=22"), "route next_hop public_ip", "203.0.113.21:22 becomes 10.50.1.11:22"),
        (EXAMPLE, &format!("{outside},nw_dst=203.0.113.11,tp_dst=443"), "balancer route next_hop", "one of 2 backends"),
        (EXAMPLE, "in_port=page2,udp,nw_dst=198.51.100.7 --host rack2", "route route", "handed to host"),
        (EXAMPLE, "in_port=bench,tcp,nw_dst=192.0.2.254", "service unresolved", "service metadata: source 10.50.1.11 becomes 100.64.0.1"),
        (EXAMPLE, "in_port=page1,icmp,icmp_type=8,nw_dst=10.50.1.1", "route answer", "answers the ping"),
        (EXAMPLE, "in_port=page1,arp,arp_tpa=10.50.1.1", "answer", "router wiki: it answers for 10.50.1.1"),
        (&alone, "in_port=page1,tcp,nw_dst=203.0.113.11,tp_dst=443", "balancer balancer", "its own client"),
        (&udp.replace("\"tcp\", ports = 8443", "'udp'"), "in_port=store,udp,nw_dst=203.0.113.11,tp_dst=443", "balancer route next_hop", ":8443"),
    ];
    for (config, packet, kinds, words) in cases {
        // On another host, what names no host would be there too.
        let config = match packet.contains("--host") {
            true => {
                config.replace("113.10\"]", "113.10\"], host = 'rack1'")
                    + "[hosts.rack1]\nvtep = '192.0.2.11'"
            }
            false => config.to_owned(),
        };
        let traced = trace(&config, packet);
        let hops = traced["hops"].as_array().unwrap();
        let found = Vec::from_iter(hops.iter().map(|hop| hop["kind"].as_str().unwrap())).join(" ");
        assert_eq!(
            (traced["verdict"].as_str(), &*found),
            (Some("forward"), kinds),
            "{packet}: {hops:?} {}",
            traced["drop_reason"]
        );
        assert_mentions(&traced["hops"].to_string(), &[words]);
    }
}

#[test]
fn each_drop_in_a_gateway_has_its_real_reason() {
    let outside = |rest: &str| format!("in_port=eth1,tcp,{rest}");
    #[rustfmt::skip]
    let cases = [
        ("in_port=page1,tcp,nw_dst=10.50.2.21,tp_dst=22".to_owned(), "ingress to store: denied"),
        ("in_port=page1,udp6,ipv6_dst=2001:db8::1,dl_dst=0e:f0:00:00:00:01,ipv6_src=fe80::5054:ff:fe51:111".into(), "router wiki: multicast and link-local"),
        ("in_port=page1,sctp,nw_dst=10.50.1.1".into(), "router wiki: it is for the router itself"),
        (outside("nw_src=10.50.2.9,nw_dst=203.0.113.11,tp_dst=443"), "router wiki: it comes from outside, with a source in the router's own subnets"),
        (outside("nw_src=198.51.100.7,nw_dst=10.50.2.21"), "router wiki: it is for no address that the outside may reach"),
        (outside("nw_src=198.51.100.7,nw_dst=203.0.113.10"), "router wiki: it comes from outside, and belongs to no connection"),
        (outside("nw_src=198.51.100.200,nw_dst=203.0.113.21,tp_dst=22"), "ingress to bench: denied"),
    ];
    for (packet, reason) in cases {
        let traced = trace(EXAMPLE, &packet);
        assert!(
            traced["drop_reason"].as_str().is_some_and(|it| it.contains(reason)),
            "{packet}: {}",
            traced["drop_reason"]
        );
    }
    let unheard = trace(EXAMPLE, "in_port=store,arp,arp_tpa=10.50.2.99");
    assert!(!unheard["drop_reason"].to_string().contains("announce"), "{}", unheard["drop_reason"]);
    let reply =
        trace(EXAMPLE, &outside("nw_src=198.51.100.7,nw_dst=203.0.113.10 --ct-next trk,est,rpl"));
    assert_eq!((&reply["verdict"], &reply["drop_reason"]), (&json!("unknown"), &Value::Null));
}

#[test]
fn a_frames_length_is_for_traces_and_not_for_flows() {
    let large =
        trace(EXAMPLE, "in_port=eth1,tcp,nw_src=198.51.100.7,nw_dst=203.0.113.21,pkt_len=1514");
    assert_mentions(&large["answers"].to_string(), &["too big, MTU 1450"]);
    let flows = "bridges.br0.mode = 'flows'\nflow_sets.a = { bridge = 'br0', flows = ['pkt_len=100,actions=drop'] }";
    check(flows).exits(2, &["pkt_len=100", "only the datapath can match"]);
}

#[test]
fn claims_cross_routers_translation_and_hosts() {
    #[rustfmt::skip]
    let cases = [
        (["page1", "10.50.2.21", "tcp 5432"], "allow", "routed by 10.50.2.0/24"),
        (["page2", "fd50:2::21", "tcp 22"], "deny", "ingress to store: denied"),
        (["bench", "10.50.2.21", "tcp 5432"], "deny", "no way leads to port store"),
        (["bench", "page2", "tcp 8443"], "allow", "balancer wiki"),
        (["bench", "page2", "tcp 22"], "deny", "is denied"),
        (["page2", "bench", "tcp 22"], "deny", "ingress to bench: denied"),
        (["store", "203.0.113.11", "tcp 443"], "allow", "becomes 10.50.1.11:8443"),
        (["store", "203.0.113.11", "tcp 80"], "deny", "is denied"),
        (["page1", "203.0.113.11", "tcp 443"], "allow", "its own client"),
        (["page2", "203.0.113.99", "icmp"], "allow", "source NAT"),
        (["page2", "2001:db8::1", "icmp"], "deny", "no route has 2001:db8::1"),
        (["page2", "10.50.2.1", "icmp"], "allow", "answers the ping"),
        (["page2", "10.50.2.1", "tcp 22"], "deny", "refuses it with a reset"),
        ([CLIENT, "203.0.113.20", "icmp"], "allow", "router lab"),
        ([CLIENT, "203.0.113.10", "tcp 22"], "deny", "belongs to no connection"),
        ([CLIENT, "page2", "tcp 8443"], "allow", "balancer wiki"),
        (["203.0.113.21", "203.0.113.11", "tcp 443"], "allow", "egress from bench"),
        (["10.50.2.99", "page1", "tcp 8443"], "allow", "ingress to page1"),
        (["page2", "192.0.2.254", "udp 53"], "allow", "service metadata"),
    ];
    for (traffic, verdict, reason) in cases {
        assert_verdict(without_claims(), traffic, verdict, &[reason]);
    }
    let hidden =
        without_claims().to_owned() + &claim("c", "203.0.113.10", "bench", "tcp 22", "deny");
    check(&hidden).exits(2, &["expect.c", "router `wiki`, and hides who is sending"]);
}

#[test]
fn a_claim_about_a_balancer_speaks_of_every_backend() {
    let with = |backends: &str| without_claims().replace("backend_group = \"pages\"", backends);
    let traffic = [CLIENT, "203.0.113.11", "tcp 443"];
    assert_verdict(&with(""), traffic, "deny", &["it has no backend"]);
    assert_verdict(
        &with("backends = ['10.50.2.99']"),
        traffic,
        "deny",
        &["no port on network wiki-data"],
    );
    let mixed = with("backends = ['10.50.1.12', '10.50.2.21']");
    for (verdict, reason) in
        [("allow", "ingress to store: denied"), ("deny", "ingress to page2: allowed")]
    {
        check(&(mixed.clone() + &claim("c", CLIENT, "203.0.113.11", "tcp 443", verdict)))
            .exits(1, &[reason]);
    }
}

#[test]
fn a_port_is_also_reached_as_a_backend_by_its_address_pairs_and_its_public_address() {
    let with = |backend: &str, pair: &str| {
        let backends = format!("backends = ['{backend}']");
        let pairs = format!("[ports.page1]\naddress_pairs = [{{ ip = '{pair}' }}]");
        without_claims()
            .replace("backend_group = \"pages\"", &backends)
            .replace("[ports.page1]", &pairs)
    };
    for pair in ["10.50.1.99", "10.50.1.96/28"] {
        for traffic in [[CLIENT, "page1", "tcp 8443"], [CLIENT, "203.0.113.11", "tcp 443"]] {
            assert_verdict(&with("10.50.1.99", pair), traffic, "allow", &["ingress to page1"]);
        }
    }
    let narrow = "[ports.store]\nnetwork = 'wiki-data'\nmac = '52:54:00:51:02:21'\nips = ['10.50.2.21']
        groups = ['narrow']\n[groups.narrow]\nrules = [{ direction = 'egress', remote = '203.0.113.11' }]\n[ports.spare]";
    let public = with("203.0.113.21:22", "10.50.1.99").replace("198.51.100.0/25", "203.0.113.10");
    let (before, after) = public.split_once("[ports.store]").unwrap();
    let public =
        format!("{before}{narrow}{}", after.replace(":02:21", ":02:22").replace("2.21", "2.22"));
    assert_verdict(&public, ["store", "bench", "tcp 22"], "allow", &["balancer wiki"]);
}

#[test]
fn what_a_balancer_cannot_serve_is_denied_for_its_true_reason() {
    let add = |keys: &str| format!("{}[balancers.more]\nport = 22\n{keys}\n", without_claims());
    let own = add("router = 'lab'\naddress = '10.9.9.9'\nbackends = ['203.0.113.21']");
    let own = own.replace("198.51.100.0/25", "0.0.0.0/0");
    assert_verdict(&own, ["bench", "10.9.9.9", "tcp 22"], "deny", &["its own destination"]);
    let local = add("network = 'wiki-front'\naddress = '10.50.1.50'\nbackends = ['10.50.1.11']");
    let reason = "balancer more takes nothing that is routed";
    assert_verdict(&local, ["store", "10.50.1.50", "tcp 22"], "deny", &[reason]);
    let from_public = ["203.0.113.21", "page2", "tcp 8443"];
    assert_verdict(without_claims(), from_public, "allow", &["egress from bench"]);
    check(&add("router = 'lab'\naddress = '127.0.0.1'")).exits(2, &["never routed"]);
}

#[test]
fn diff_knows_that_tcp_ends_with_its_outside_address_and_pairs_a_near_backends_answers() {
    let scratch = Scratch::with("old", without_claims());
    let page2 = "52:54:00:51:01:12";
    let frames = [
        Frame::between(BENCH, ISP).ip("203.0.113.21", CLIENT).tcp(40001, 443, tcp::SYN),
        Frame::between(BENCH, ISP).ip("203.0.113.21", CLIENT).udp(40002, 53),
        Frame::between(WIKI, ISP).ip("203.0.113.10", CLIENT).tcp(40003, 443, tcp::SYN),
        Frame::between(PAGE1, GATEWAY).ip("10.50.1.11", "203.0.113.11").tcp(40004, 443, tcp::SYN),
        Frame::between(page2, PAGE1).ip("203.0.113.11", "10.50.1.11").tcp(443, 40004, tcp::ACK),
    ];
    scratch.write("traffic", pcap(frames));
    scratch.write("new", without_claims().replace("113.21", "113.22").replace("113.10", "113.12"));
    let report = scratch.run("diff old new --traffic traffic --json").json();
    let counts = ["", "_cut", "_opened", "_unjudged"].map(|it| &report[format!("connections{it}")]);
    assert_eq!(counts, [4, 1, 0, 1], "{report}");
    assert_mentions(&report["cut"].to_string(), &["40001", "would be 203.0.113.22"]);
}

/// As captured at the guests' ports and at the uplink.
fn capture() -> Vec<Vec<u8>> {
    let from_page = |to: &str| Frame::between(PAGE1, GATEWAY).ip("10.50.1.11", to);
    let frames = [
        from_page("10.50.2.21").tcp(40001, 5432, tcp::SYN),
        Frame::between(GATEWAY, STORE).ip("10.50.1.12", "10.50.2.21").tcp(40002, 5432, tcp::SYN),
        from_page(CLIENT).tcp(40003, 443, tcp::SYN),
        Frame::between(WIKI, ISP).ip("203.0.113.10", CLIENT).tcp(40003, 443, tcp::SYN),
        Frame::between(ISP, WIKI).ip(CLIENT, "203.0.113.11").tcp(40004, 443, tcp::SYN),
        Frame::between(ISP, BENCH).ip(CLIENT, "203.0.113.21").tcp(40005, 22, tcp::SYN),
        from_page("192.0.2.254").tcp(40006, 80, tcp::SYN),
        Frame::between(ISP, WIKI).ip(CLIENT, "203.0.113.10").tcp(443, 40003, tcp::SYN | tcp::ACK),
    ];
    frames.map(Vec::from).into()
}

#[test]
fn diff_says_which_connections_a_change_of_the_gateway_cuts_and_its_undoing_opens() {
    let scratch = Scratch::with("old", without_claims());
    scratch.write("traffic", pcap(capture()));
    #[rustfmt::skip]
    let cases: [(&str, &str, &str, &[u64]); 7] = [
        ("\"wiki-front\", \"wiki-data\"", "'wiki-front'", "routers", &[40001, 40002]),
        ("[\"203.0.113.10\"] }", "['203.0.113.10'], host = 'rack2' }", "routers", &[]),
        (", gateway = \"203.0.113.1\"", "", "networks", &[40003]),
        ("port = 443\n", "port = 444\n", "balancers", &[40004]),
        ("target_port", "backends = ['10.50.2.21']\ntarget_port", "balancers", &[40004]),
        ("public_ip = \"203.0.113.21\"", "", "ports", &[40005]),
        ("callers =", "networks = ['lab']\ncallers =", "services", &[40006]),
    ];
    for (old, new, kind, ports) in cases {
        scratch.write("new", without_claims().replace(old, new));
        for (files, effect, other) in [("old new", "cut", "opened"), ("new old", "opened", "cut")] {
            let report = scratch.run(format!("diff {files} --traffic traffic --json")).json();
            let clients = report[effect].as_array().unwrap().iter().map(|it| &it["from_port"]);
            assert_eq!(Vec::from_iter(clients), Vec::from_iter(ports), "{new}: {}", report[effect]);
            assert_eq!(report[other], json!([]), "{new}");
            assert!(
                kind.starts_with(report["objects"][0]["kind"].as_str().unwrap()),
                "{}",
                report["objects"]
            );
            assert_mentions(&report["unjudged"].to_string(), &["hides who is sending"]);
            assert_eq!(report["connections_unjudged"], 1);
        }
    }
}

#[test]
fn replay_routes_and_translates_and_leaves_out_what_this_host_has_sent() {
    let scratch = Scratch::with(
        "host.toml",
        EXAMPLE.replace("backend_group = \"pages\"", "backends = ['10.50.1.11']"),
    );
    scratch.write("traffic", pcap(capture()));
    let summary = scratch.run("replay host.toml traffic --default-port eth1 --json").json();
    let outputs =
        ["store", "eth1", "page1", "bench", "metadata0"].map(|port| &summary["outputs"][port]);
    assert_eq!(outputs, [2, 1, 2, 1, 1], "{summary}");
    let left_out =
        json!({ "this host has routed or made it, so it was captured on its way out": 1 });
    assert_eq!(summary["drop_reasons"], left_out);
    scratch.run("replay host.toml traffic --list").says(&["page2 -> store  pkt_len="]);
}

#[test]
fn a_script_makes_and_changes_a_gateway_and_random_changes_fit_one() {
    let scratch = Scratch::with("host.toml", EXAMPLE);
    let script = "
        create Network name=new vni=9 subnets='{prefix=10.9.0.0/24, gateway=10.9.0.1}' dhcp=true
        create Router name=new networks=new uplink='{network=internet, ips=[203.0.113.30]}'
        add Router new routes '{to=172.16.0.0/12, via=10.9.0.9}'
        create Balancer name=new router=new address=10.8.0.1 port=80 backends=10.9.0.5:8080
        add Balancer new backends 10.9.0.6 -- set Service metadata networks=new,lab
        set Router new uplink='{network=internet, ips=[203.0.113.10]}'
        destroy Balancer new -- destroy Router new -- clear Service metadata networks -- destroy Network new";
    scratch.write("s.churn", script);
    let report = scratch.run("churn host.toml --script s.churn --threads 0 --json").json();
    let refusals = report["refusals"].as_array().unwrap();
    assert_eq!(Vec::from_iter(refusals.iter().map(|it| &it["line"])), [7], "{refusals:?}");
    assert_eq!(report["flows"], scratch.run("apply host.toml --json").json()["flows"]);
    let random = scratch.run("churn host.toml --random 200 --threads 1 --json").json();
    assert_eq!(random["refusals"], json!([]));
}

#[test]
fn the_daemon_takes_a_gateway_whole_and_in_parts() {
    let service = Service::start(flowsnap(), "--embedded");
    service.request("PUT /v1/config?wait=installed", EXAMPLE).version();
    assert_eq!(config_of(&service), Config::from_toml(EXAMPLE).unwrap());
    for (kind, name) in [("routers", "lab"), ("balancers", "wiki"), ("services", "metadata")] {
        let mut object = service.get(&format!("/v1/{kind}/{name}"));
        object["labels"] = json!({ "team": "a" });
        service.request(&format!("PUT /v1/{kind}/{name}"), &object).version();
        assert_eq!(service.get(&format!("/v1/{kind}"))[name], object);
    }
    let twice = json!({ "ports": { "page1": { "public_ip": "203.0.113.21" } } });
    let refusal = service.request("PATCH /v1/config", twice).with_code(400);
    assert_eq!(refusal["path"], "ports.page1.public_ip");
    let question =
        json!({ "packet": "in_port=store,tcp,nw_dst=203.0.113.11,tp_dst=443", "fill": true });
    let first_hop =
        || service.request("POST /v1/trace", &question).with_code(200)["hops"][0]["kind"].clone();
    assert_eq!(first_hop(), "balancer");
    service.request("DELETE /v1/balancers/wiki", "").version();
    assert_eq!(first_hop(), "route");
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn each_host_of_a_fleet_gets_the_routers_that_it_runs() {
    let etcd = Etcd::start();
    let mut fleet: Value =
        serde_json::from_str(&Config::from_toml(EXAMPLE).unwrap().to_json()).unwrap();
    let publish = |fleet: &Value, flags: &str| {
        Scratch::with("fleet.json", fleet.to_string())
            .run(format!("apply fleet.json {flags} --etcd {}", etcd.url()))
    };
    for (host, vtep) in [("rack1", "192.0.2.11"), ("rack3", "192.0.2.13")] {
        fleet["hosts"][host] = json!({ "vtep": vtep });
    }
    for (port, host) in [("page1", "rack1"), ("store", "rack3"), ("bench", "rack1")] {
        fleet["ports"][port]["host"] = host.into();
    }
    publish(&fleet, "").exits(2, &["routers.wiki.uplink", "must have a `host`"]);
    fleet["routers"]["wiki"]["uplink"]["host"] = "rack1".into();
    let rack3 =
        Service::start(flowsnap(), format!("--embedded --etcd {} --host rack3", etcd.url()));
    let names = |fleet: &Value, kind: &str| {
        let revision = &publish(fleet, "--json").json()["revision"];
        rack3.get(&format!("/v1/status?wait=installed&revision={revision}"));
        Vec::from_iter(rack3.get(&format!("/v1/{kind}")).as_object().unwrap().keys().cloned())
    };
    assert_eq!(names(&fleet, "routers"), ["wiki"]);
    assert_eq!(names(&fleet, "balancers"), ["wiki"]);
    assert_eq!(names(&fleet, "ports"), ["eth1", "metadata0", "page1", "page2", "store"]);
    fleet["routers"]["lab"]["uplink"]["host"] = "rack3".into();
    assert_eq!(names(&fleet, "routers"), ["lab", "wiki"]);
    assert!(names(&fleet, "ports").contains(&"bench".to_owned()));
}
