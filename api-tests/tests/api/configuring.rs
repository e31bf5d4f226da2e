//! Building a configuration in code, and reading it back.

use std::net::{IpAddr, SocketAddr};

use flowsnap::*;

const TEXT: &str = r#"
hosts.rack1.vtep = "192.0.2.1"
networks.blue.vni = 100
networks.public.provider = { bridge = "br-ex", vlan = 200 }
networks.green.subnets = [{ prefix = "10.1.0.0/24", gateway = "10.1.0.1" }]
routers.edge.networks = ["green"]
balancers.shop = { router = "edge", address = "10.9.0.1", port = 80, backends = ["10.1.0.5:8080"] }
services.about = { port = "calls", addresses = ["192.0.2.254"], callers = "100.64.0.0/24" }
address_sets.admins.addresses = ["198.51.100.0/24"]
flow_sets.mine = { bridge = "br0", flows = ["udp,actions=drop"] }
mirrors.watch = { ports = ["uplink"], direction = "from", output = "tap" }
expect.ssh = { from = "198.51.100.9", to = "vm1", protocol = "tcp", port = 22, verdict = "allow" }

[bridges]
br0 = { mode = "flows", datapath = "netdev", other_config = { hwaddr = "02:00:00:00:01:00" } }
br1 = {}
br-ex.external = true

[groups.web]
rules = [
  { direction = "ingress", protocol = "tcp", ports = "22,8000-8100", remote_set = "admins" },
  { direction = "ingress", protocol = "icmp", icmp_type = 8, remote = "10.0.0.0/8" },
  { direction = "egress", remote_group = "web", action = "deny", priority = 5, family = "ipv6" },
  { direction = "egress" },
]

[ports]
calls.bridge = "br-int"
uplink = { bridge = "br1", interface = "eth1", trunks = [7], mtu = 9000, bfd.enable = "true" }
tap = { bridge = "br1", type = "internal", ofport = 9 }
access = { bridge = "br1", type = "vxlan", tag = 7, options.remote_ip = "192.0.2.7" }
router = { network = "public", mac = "02:00:00:00:00:02", port_security = false }

[ports.vm1]
network = "blue"
host = "rack1"
iface_id = "vm1-eth0"
mac = "02:00:00:00:00:01"
ips = ["10.0.0.1"]
groups = ["web"]
address_pairs = [{ ip = "10.0.1.0/24" }]
"#;

fn prefix(text: &str) -> Prefix {
    text.parse().unwrap()
}

fn built() -> Config {
    let mac = |last| MacAddr::new([2, 0, 0, 0, 0, last]);
    let mut config = Config::new();
    config.put("rack1", Host::at([192, 0, 2, 1]));
    config.put("blue", Network::overlay(100));
    config.put("public", Network::provided_by("br-ex", Some(200)));
    let subnet = Subnet::new(prefix("10.1.0.0/24")).with_gateway([10, 1, 0, 1]);
    config.put("green", Network::local().subnet(subnet));
    config.put("edge", Router::new().network("green"));
    let backend = SocketAddr::from(([10, 1, 0, 5], 8080));
    config.put("shop", Balancer::on_router("edge", ([10, 9, 0, 1], 80).into()).backend(backend));
    config.put("calls", Port::plain("br-int"));
    config
        .put("about", Service::behind("calls", prefix("100.64.0.0/24")).address([192, 0, 2, 254]));
    config.put("admins", AddressSet::new().address(prefix("198.51.100.0/24")));
    config.put("mine", FlowSet::new("br0", ["udp,actions=drop".parse().unwrap()]));
    config.put("watch", Mirror::to("tap").port("uplink").with_direction(MirrorDirection::From));
    let ssh = Expectation::new(Verdict::Allow, "198.51.100.9", "vm1", Protocol::TCP);
    config.put("ssh", ssh.with_port(22));

    let own = Bridge::new().with_mode(BridgeMode::Flows).with_datapath("netdev");
    config.put("br0", own.with_other_config("hwaddr", "02:00:00:00:01:00"));
    config.put("br1", Bridge::new());
    config.put("br-ex", Bridge::external());

    let (tcp, icmp) = (Protocol::TCP, Protocol::ICMP);
    let rules = [
        Rule::ingress().with_protocol(tcp).port(22).port(8000..=8100).with_remote_set("admins"),
        Rule::ingress().with_protocol(icmp).with_icmp(8, None).with_remote(prefix("10.0.0.0/8")),
        Rule::egress().with_remote_group("web").deny().with_priority(5).with_family(Family::Ipv6),
        Rule::new(Direction::Egress),
    ];
    config.put("web", Group::from_iter(rules));

    let plain = || Port::plain("br1");
    let uplink = plain().with_interface("eth1").trunk(7).with_mtu(9000);
    config.put("uplink", uplink.with_bfd("enable", "true"));
    config.put("tap", plain().with_type("internal").with_ofport(9));
    config.put(
        "access",
        plain().with_type("vxlan").with_tag(7).with_option("remote_ip", "192.0.2.7"),
    );
    config.put("router", Port::on("public", mac(2)).with_port_security(false));
    let guest = Port::on("blue", mac(1)).with_host("rack1").with_iface_id("vm1-eth0");
    config
        .put("vm1", guest.ip([10, 0, 0, 1]).group("web").address_pair(prefix("10.0.1.0/24"), None));
    config
}

#[test]
fn code_and_text_make_the_same_configuration() {
    let config = built();
    assert_eq!(Vec::from_iter(config.diff(&Config::from_toml(TEXT).unwrap())), []);
    assert_eq!(Config::from_toml(&config.to_toml()).unwrap(), config);
    assert_eq!(Config::from_json(&config.to_json()).unwrap(), config);
    assert_eq!(Config::from_reader(TEXT.as_bytes(), "text", None).unwrap(), config);
    for &kind in Kind::ALL {
        let name = config.names(kind).next().expect("an object of each kind");
        let object = config.get(kind, name).unwrap();
        assert_eq!(Object::from_json(kind, name, &object.to_json(name)).unwrap(), object);
    }
}

#[test]
fn a_snapshot_gives_back_what_was_put_in() {
    let snapshot = Snapshot::new(&built(), Some("rack1")).unwrap();
    assert_eq!(snapshot.vtep(), Some(IpAddr::from([192, 0, 2, 1])));
    assert!(snapshot.members("web").iter().eq(snapshot.ports_on("blue").iter()));

    let guest: &Port = snapshot.ports().get("vm1").unwrap();
    assert!(snapshot.is_local(guest) && guest.port_security());
    assert_eq!((guest.iface_id(), guest.groups()), (Some("vm1-eth0"), &["web".into()][..]));
    assert_eq!(Some(guest.address_pairs()[0].mac()), guest.mac());

    let rule = &snapshot.groups().get("web").unwrap().rules()[0];
    assert_eq!((rule.protocol(), rule.action()), (Some(Protocol::TCP), Verdict::Allow));
    assert_eq!((rule.ports()[1].last(), rule.remote()), (8100, &Remote::Set("admins".into())));

    let provider = snapshot.networks().get("public").unwrap().provider().unwrap();
    assert_eq!((provider.bridge().as_str(), provider.vlan()), ("br-ex", Some(200)));
}

#[test]
fn a_preview_checks_claims_and_compiles_a_change() {
    let (old, mut new) = (built(), built());
    assert_eq!(preview::check_claims(&old, Some("rack1")).unwrap()[0].name(), "ssh");

    new.put("admins", AddressSet::new());
    let broken = preview::check_claims(&new, Some("rack1")).unwrap_err();
    assert_eq!(broken.kind(), ConfigErrorKind::BrokenClaim);
    assert_eq!(broken.object(), Some((Kind::Expectation, "ssh")));

    let programs = preview::programs(&old, &new, Some("rack1")).unwrap();
    let [before, after] = programs.each_ref().map(|it| it.tables().get("br-int").unwrap());
    assert!(after.changes_since(before).any(|it| matches!(it, flow::FlowChange::Remove(_))));
}

#[test]
fn a_mistake_has_a_place() {
    let error = Config::from_toml("\nnetworks.blue.vnni = 1").unwrap_err();
    assert_eq!((error.kind(), error.location().unwrap().line), (ConfigErrorKind::Invalid, 2));
    assert!(error.suggestion().is_some() && error.others().is_empty());
}
