//! Bad gateways. Each case is one wrong line in a valid document, refused whole and as a change.

use flowsnap_engine::{Config, Numbering, Transaction};

use crate::{draft, validated};

const VALID: &str = "\
hosts.bare = {}
hosts.far = { vtep = '192.0.2.2' }
bridges.ex = {}
groups.web = {}
networks.out = { provider = { bridge = 'ex' }, subnets = [{ prefix = '198.51.100.0/24', gateway = '198.51.100.1' }, { prefix = '2001:db8::/64' }] }
networks.a = { vni = 1, subnets = [{ prefix = '10.1.0.0/24', gateway = '10.1.0.1' }] }
networks.b = { subnets = [{ prefix = '10.2.0.0/24', gateway = '10.2.0.1' }] }
networks.wide = { subnets = [{ prefix = '10.0.0.0/8', gateway = '10.0.0.1' }] }
networks.plain = { subnets = [{ prefix = '10.3.0.0/24' }] }
networks.free = { subnets = [{ prefix = '10.4.0.0/24', gateway = '10.4.0.1' }] }
networks.taken = { subnets = [{ prefix = '10.5.0.0/24', gateway = '10.5.0.1' }] }
networks.low = { subnets = [{ prefix = '10.6.0.0/24', gateway = '10.6.0.1' }] }
ports.squatter = { network = 'taken', mac = '02:00:00:00:00:01', ips = ['10.5.0.1'] }
ports.vm = { network = 'a', mac = '02:00:00:00:00:01', ips = ['10.1.0.5'], public_ip = '198.51.100.5' }
ports.calls = { bridge = 'br-int' }
ports.eth = { bridge = 'ex' }
routers.r = { networks = ['a', 'b'], uplink = { network = 'out', ips = ['198.51.100.10'] } }
routers.lower = { networks = ['low'], uplink = { network = 'a', ips = ['10.1.0.2'], snat = false } }
balancers.lb = { router = 'r', address = '198.51.100.80', port = 80 }
services.me = { port = 'calls', addresses = ['192.0.2.254'], callers = '100.64.0.0/24' }
";

/// `lines` replace those of the same objects. The last of them is to blame.
#[track_caller]
fn refused(lines: &str, path: &str, cause: &str) {
    let object = |line: &str| line.split(' ').next().map(String::from);
    let kept = VALID.lines().filter(|old| lines.lines().all(|new| object(new) != object(old)));
    let text = Vec::from_iter(kept.chain(lines.lines())).join("\n");
    let Err(error) = validated(&text) else { panic!("accepted: {lines}") };
    let errors = Vec::from_iter([&error].into_iter().chain(error.others()));
    let found = errors.iter().find(|it| it.path() == path && it.cause().contains(cause));
    let found = found.unwrap_or_else(|| {
        panic!("{lines}\ngave {:#?}", Vec::from_iter(errors.iter().map(|it| it.to_string())))
    });
    assert!(found.suggestion().is_some(), "{found}");
    assert_eq!(found.location().unwrap().line, text.lines().count(), "{found}");
    if let Ok(config) = Config::from_toml(&text) {
        let mut draft = draft(VALID, Numbering::Engine);
        let before = draft.snapshot();
        let refusal = draft.apply(&Transaction::replace(config)).expect_err(lines);
        assert!(refusal.suggestion().is_some(), "{refusal}");
        assert_eq!(draft.snapshot(), before);
    }
}

/// Each case has the keys of an object `z` of `kind`, the key to blame, and words of the cause.
#[track_caller]
fn all_refused(kind: &str, base: &str, cases: &[[&str; 3]]) {
    for [keys, key, cause] in cases {
        let path = format!("{kind}.z.{key}");
        refused(&format!("{kind}.z = {{ {base}{keys} }}"), path.trim_end_matches('.'), cause);
    }
}

#[test]
#[rustfmt::skip]
fn subnets_and_leases() {
    all_refused("networks", "", &[
        ["subnets = [{ prefix = '224.0.0.0/8' }]", "subnets[0].prefix", "cannot be a subnet"],
        ["subnets = [{ prefix = '0.0.0.0/0' }]", "subnets[0].prefix", "cannot be a subnet"],
        ["subnets = [{ prefix = '10.9.0.0/24', gateway = '10.8.0.1' }]", "subnets[0].gateway", "is not in 10.9.0.0/24"],
        ["subnets = [{ prefix = '10.9.0.0/24', gateway = '10.9.0.255' }]", "subnets[0].gateway", "broadcast address"],
        ["subnets = [{ prefix = '10.9.0.0/24', gateway = '10.9.0.0' }]", "subnets[0].gateway", "network address"],
        ["subnets = [{ prefix = '10.9.0.0/16' }, { prefix = '10.9.1.0/24' }]", "subnets[1].prefix", "overlaps"],
        ["dhcp = true", "dhcp", "no `subnets`"],
    ]);
    all_refused("networks", "subnets = [{ prefix = '10.9.0.0/24' }, { prefix = 'fd09::/64' }], dhcp = ", &[
        ["{ mtu = 1000 }", "dhcp.mtu", "IPv6 needs"],
        ["{ routes = [{ to = '10.0.0.0/8', via = '10.8.0.1' }] }", "dhcp.routes[0].via", "none of the network's subnets"],
        ["{ routes = [{ to = 'fd00::/8', via = 'fd09::1' }] }", "dhcp.routes[0].to", "DHCPv6 carries no routes"],
    ]);
}

#[test]
#[rustfmt::skip]
fn routers() {
    all_refused("routers", "", &[
        ["networks = ['free', 'wide']", "networks", "10.0.0.0/8 of network `wide` overlaps 10.4.0.0/24"],
        ["networks = ['wide'], uplink = { network = 'free', ips = ['10.4.0.2'] }", "networks", "overlaps"],
        ["networks = ['plain']", "networks", "no subnet with a `gateway`"],
        ["networks = ['taken']", "networks", "port `squatter` has 10.5.0.1"],
        ["networks = ['b']", "networks", "has router `r` already"],
        ["networks = ['fere']", "networks", "fere"],
    ]);
    all_refused("routers", "networks = ['free'], routes = ", &[
        ["[{ to = '10.9.0.0/16', via = '10.4.0.1' }]", "routes[0].via", "the router itself"],
        ["[{ to = '10.9.0.0/16', via = '10.1.0.9' }]", "routes[0].via", "in no subnet"],
        ["[{ to = 'fd00::/8', via = '10.4.0.9' }]", "routes[0].via", "another IP version"],
        ["[{ to = '10.9.0.0/16', via = '10.4.0.8' }, { to = '10.9.0.0/16', via = '10.4.0.9' }]", "routes[1].to", "has a route already"],
    ]);
    all_refused("routers", "networks = ['free'], uplink = ", &[
        ["{ network = 'free', ips = ['10.4.0.2'] }", "uplink.network", "own networks"],
        ["{ network = 'out' }", "uplink.ips", "no address"],
        ["{ network = 'out', ips = ['198.51.100.2', '198.51.100.2'] }", "uplink.ips[1]", "listed twice"],
        ["{ network = 'out', ips = ['203.0.113.2'] }", "uplink.ips[0]", "in no subnet of `out`"],
        ["{ network = 'out', ips = ['198.51.100.1'] }", "uplink.ips[0]", "is the gateway"],
        ["{ network = 'out', ips = ['198.51.100.10'] }", "uplink.ips", "router `r`"],
        ["{ network = 'out', ips = ['198.51.100.5'] }", "uplink.ips[0]", "port `vm`"],
        ["{ network = 'out', ips = ['198.51.100.80'] }", "uplink.ips[0]", "balancer `lb`"],
        ["{ network = 'out', ips = ['198.51.100.2'], host = 'nowhere' }", "uplink.host", "nowhere"],
        ["{ network = 'a', ips = ['10.1.0.3'], host = 'bare', snat = false }", "uplink.host", "no `vtep`"],
        ["{ network = 'a', ips = ['10.1.0.3'] }", "uplink.network", "six passes"],
        ["{ network = 'low', ips = ['10.6.0.3'], snat = false }", "uplink.network", "six passes"],
    ]);
}

#[test]
#[rustfmt::skip]
fn ports_on_routed_networks() {
    all_refused("ports", "network = 'a', mac = '02:00:00:00:00:02', ", &[
        ["ips = ['10.1.0.1']", "ips", "is the gateway of network `a`, which router `r` has"],
        ["ips = ['10.1.0.2']", "ips", "router `lower`"],
        ["ips = ['192.0.2.254']", "ips", "service `me`"],
        ["host = 'far'", "host", "spans hosts, but its network `b` stays on one"],
        ["ips = ['10.1.0.6'], public_ip = '198.51.100.5'", "public_ip", "port `vm`"],
        ["ips = ['10.1.0.6'], public_ip = '198.51.100.10'", "public_ip", "router `r`"],
        ["ips = ['10.1.0.6'], public_ip = '198.51.100.80'", "public_ip", "balancer `lb`"],
        ["ips = ['10.1.0.6'], public_ip = '198.51.100.1'", "public_ip", "is the gateway"],
        ["ips = ['10.1.0.6'], public_ip = '203.0.113.6'", "public_ip", "in no subnet of `out`"],
        ["ips = ['10.9.0.6'], public_ip = '198.51.100.6'", "public_ip", "in no routed subnet"],
    ]);
    all_refused("ports", "", &[
        ["network = 'a', mac = '0e:f0:00:00:00:01'", "mac", "routers have the MACs"],
        ["network = 'out', mac = '02:00:00:00:00:02', ips = ['198.51.100.5']", "ips", "port `vm`"],
        ["network = 'free', mac = '02:00:00:00:00:02', ips = ['10.4.0.6'], public_ip = '198.51.100.6'", "public_ip", "no router with an uplink"],
    ]);
}

#[test]
#[rustfmt::skip]
fn balancers() {
    all_refused("balancers", "address = '10.9.0.1', port = 80, ", &[
        ["backends = []", "", "neither `router` nor `network`"],
        ["router = 'r', network = 'a'", "network", "both"],
        ["router = 'q'", "router", "`q`"],
        ["router = 'r', backend_group = 'wbe'", "backend_group", "wbe"],
        ["router = 'r', protocol = 'sctp'", "protocol", "cannot be balanced"],
        ["router = 'r', affinity = 'clients'", "affinity", "clients"],
        ["router = 'r', backends = ['fd00::1']", "backends", "another IP version"],
        ["router = 'r', backends = ['10.9.0.1:81']", "backends", "own address"],
        ["router = 'r', backends = ['10.1.0.5:0']", "backends", "0 is no port"],
        ["router = 'r', backends = ['vm:80']", "backends[0]", "not an address"],
    ]);
    all_refused("balancers", "port = 80, ", &[
        ["router = 'r', address = '198.51.100.80'", "port", "balancer `lb`"],
        ["router = 'r', address = '198.51.100.5'", "address", "port `vm`"],
        ["router = 'r', address = '198.51.100.1'", "address", "is the gateway"],
        ["router = 'r', address = '10.1.0.5'", "address", "port `vm`"],
        ["network = 'a', address = '192.0.2.254'", "address", "service `me`"],
        ["network = 'a', address = '224.0.0.1'", "address", "224.0.0.1"],
        ["router = 'r', address = '2001:db8::80'", "address", "no address of this IP version"],
        ["router = 'lower', address = '10.1.0.80'", "address", "six passes"],
    ]);
}

#[test]
#[rustfmt::skip]
fn services() {
    for [keys, key, cause] in [
        ["port = 'more', addresses = ['192.0.2.9'], callers = 'fd00::/64'", "callers", "no IPv4 prefix"],
        ["port = 'more', addresses = ['192.0.2.9'], callers = '100.64.0.0/16'", "callers", "overlaps"],
        ["port = 'more', addresses = [], callers = '100.65.0.0/24'", "addresses", "no address"],
        ["port = 'more', addresses = ['100.65.0.9'], callers = '100.65.0.0/24'", "addresses", "one of the `callers`"],
        ["port = 'more', addresses = ['192.0.2.254'], callers = '100.65.0.0/24'", "addresses", "service `me` has"],
        ["port = 'more', addresses = ['10.1.0.5'], callers = '100.65.0.0/24'", "addresses", "port `vm`"],
        ["port = 'more', addresses = ['192.0.2.9'], callers = '100.65.0.0/24', networks = []", "networks", "is empty"],
    ] {
        let lines = format!("ports.more = {{ bridge = 'br-int' }}\nservices.z = {{ {keys} }}");
        refused(&lines, &format!("services.z.{key}"), cause);
    }
    all_refused("services", "addresses = ['192.0.2.9'], callers = '100.65.0.0/24', ", &[
        ["port = 'calls'", "port", "behind this port too"],
        ["port = 'vm'", "port", "no plain port"],
        ["port = 'eth'", "port", "no plain port"],
    ]);
    let crowded = "ports.third = { network = 'free', mac = '02:00:00:00:00:01' }\n\
                   services.me = { port = 'calls', addresses = ['192.0.2.254'], callers = '100.64.0.0/30' }";
    refused(crowded, "services.me.callers", "for 2 guests, not 3");
}

#[test]
fn a_change_cannot_take_away_what_another_object_rests_on() {
    for (old, new, words) in [
        (", uplink = { network = 'out', ips = ['198.51.100.10'] }", "", "no router with an uplink"),
        ("networks = ['a', 'b']", "networks = ['b']", "no router with an uplink"),
        ("gateway = '10.1.0.1'", "gateway = '10.1.0.5'", "10.1.0.5"),
        ("gateway = '198.51.100.1'", "gateway = '198.51.100.80'", "is the gateway"),
        ("prefix = '198.51.100.0/24'", "prefix = '198.51.100.0/29'", "in no subnet"),
        ("prefix = '10.2.0.0/24'", "prefix = '10.0.0.0/8'", "overlaps"),
        ("routers.r =", "routers.renamed =", "`r`"),
    ] {
        let change = Transaction::replace(crate::config(&VALID.replace(old, new)));
        let refusal = draft(VALID, Numbering::Engine).apply(&change).expect_err(new);
        assert!(refusal.to_string().contains(words) && refusal.suggestion().is_some(), "{refusal}");
    }
}
