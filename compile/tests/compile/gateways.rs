//! What routers, balancers and services cost, and that their flows follow from the configuration alone.

use std::fmt::Write;

use flowsnap_compile::{Compile, Program};
use flowsnap_engine::{Balancer, Config, Draft, Numbering, Port, Snapshot, Transaction, Version};
use flowsnap_testkit::workload::DefaultGroup;
use flowsnap_testkit::world::Dice;
use serde_json::{Value, json};

use crate::Compiled;

fn network(index: u8) -> Value {
    let subnet =
        json!({ "prefix": format!("10.{index}.0.0/24"), "gateway": format!("10.{index}.0.1") });
    json!({ "vni": 1 + index, "subnets": [subnet] })
}

fn other_network(dice: &mut Dice, index: u8) -> Value {
    let mut network = network(index);
    network["subnets"][0]["gateway"] = format!("10.{index}.0.{}", dice.one_of([1, 1, 2])).into();
    let ipv6 = json!({ "prefix": format!("fd0{index}::/64"), "gateway": format!("fd0{index}::1") });
    network["subnets"].as_array_mut().unwrap().extend(dice.chance(40).then_some(ipv6));
    network["dhcp"] = dice.chance(30).into();
    if dice.chance(60) {
        network["vni"] = Value::Null;
        network["provider"] =
            json!(dice.chance(70).then(|| json!({ "bridge": "br-ex", "vlan": 1 + index })));
    }
    network
}

/// One object, drawn from pools so small that many configurations are wrong.
fn draw(dice: &mut Dice) -> (&'static str, String, Value) {
    let (index, other, last) = (dice.below(4), dice.below(4), 2 + dice.below(12));
    let host = dice.one_of([None, None, Some("here"), Some("far"), Some("farther")]);
    let (network, address) = (format!("net{other}"), format!("10.{other}.0.{last}"));
    let (kind, object) = match dice.below(12) {
        0 => return ("networks", format!("net{index}"), other_network(dice, index)),
        1..=3 => {
            let (outside, snat) = (format!("10.3.0.{last}"), dice.chance(70));
            let uplink = json!({ "network": "net3", "ips": [outside], "host": host, "snat": snat });
            let below = json!({ "network": network, "ips": [address], "host": host, "snat": snat });
            let uplink = dice.one_of([Some(&uplink), Some(&uplink), Some(&below), None]);
            let own = [format!("net{}", index % 3), format!("net{}", dice.below(3))];
            let own = &own[..=usize::from(dice.chance(30))];
            let route = json!({ "to": "172.16.0.0/12", "via": format!("10.{}.0.99", index % 3) });
            let routes = dice.chance(30).then_some([route]);
            ("routers", json!({ "networks": own, "uplink": uplink, "routes": routes }))
        }
        4 | 5 => {
            let (key, clients) =
                dice.one_of([("network", network), ("router", format!("routers{other}"))]);
            let backend = |it| format!("10.{it}.0.50:{}", 80 + it % 2);
            let balancer = json!({
                key: clients, "address": format!("10.{}.0.{last}", dice.one_of([0, 3, 3, 9])),
                "port": 80, "protocol": dice.one_of(["tcp", "udp"]),
                "backends": Vec::from_iter((0..dice.below(3)).map(backend)),
                "backend_group": dice.chance(50).then_some("web"),
            });
            ("balancers", balancer)
        }
        6 => {
            let service = json!({
                "port": format!("calls{index}"), "networks": dice.chance(50).then_some([network]),
                "addresses": [dice.one_of(["192.0.2.254", "192.0.2.253", "10.0.0.5"])],
                "callers": format!("100.{}.0.0/{}", 64 + index, dice.one_of([24, 30])),
            });
            ("services", service)
        }
        7 => return ("hosts", "far".into(), json!({ "vtep": format!("192.0.2.{}", 20 + index) })),
        _ => {
            let is_secured = dice.chance(80);
            let port = json!({
                "network": network, "mac": format!("02:00:00:00:00:{last:02x}"), "ips": [address],
                "public_ip": dice.chance(30).then(|| format!("10.3.0.{}", 2 + dice.below(12))),
                "groups": (is_secured && dice.chance(50)).then_some(["web"]),
                "host": host, "port_security": is_secured,
                "moving_to": host.filter(|_| last % 3 == 0).map(|it| if it == "here" { "far" } else { "here" }),
            });
            return ("ports", format!("vm{}", dice.below(8)), port);
        }
    };
    (kind, format!("{kind}{index}"), object)
}

/// Puts or removes one object. A service comes and goes with its port.
fn edit(dice: &mut Dice, document: &mut Value) {
    let ((kind, name, object), is_removed) = (draw(dice), dice.chance(15));
    let plain = json!({ "bridge": "br-int", "host": dice.one_of([None, None, Some("far")]) });
    let port = object["port"].as_str().map(|name| ("ports", name.to_owned(), plain));
    for (kind, name, object) in port.into_iter().chain([(kind, name, object)]) {
        document[kind][&name] = object;
        if is_removed {
            document[kind].as_object_mut().unwrap().remove(&name);
        }
    }
}

#[test]
fn any_history_is_judged_and_compiled_as_its_end_is() {
    let (mut accepted, mut with_everything) = (0, 0);
    let seeds = std::env::var("FLOWSNAP_SEEDS").map_or(6, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let (mut dice, host) =
            (Dice::new(seed), |last| json!({ "vtep": format!("192.0.2.{last}") }));
        let mut document = json!({
            "bridges": { "br-ex": {} }, "groups": { "web": {} },
            "hosts": { "here": host(1), "far": host(2), "farther": host(3) },
            "networks": { "net0": network(0), "net1": network(1), "net2": network(2), "net3": network(3) },
        });
        let read = |document: &Value| Config::from_json(&document.to_string()).unwrap();
        let draft =
            Draft::new(&read(&document), Some("here"), Numbering::Engine, Version::default())
                .unwrap();
        let mut compiled = Compiled { program: Program::compile(&draft.snapshot()), draft };
        for step in 0..250 {
            let mut edited = document.clone();
            (0..=dice.below(2)).for_each(|_| edit(&mut dice, &mut edited));
            let config = read(&edited);
            let whole = Snapshot::new(&config, Some("here")).err();
            let change = compiled.draft.apply(&Transaction::replace(config.clone())).err();
            assert_eq!(
                change.is_none(),
                whole.is_none(),
                "seed {seed}, step {step}: {change:?} {whole:?}"
            );
            if change.is_none() {
                (document, accepted) = (edited, accepted + 1);
                let is_public = config.ports().values().any(|port| port.public_ip().is_some());
                let is_served = !config.balancers().is_empty() && !config.services().is_empty();
                with_everything += u64::from(is_public && is_served);
                if dice.chance(50) {
                    compiled.catch_up();
                }
            }
        }
        compiled.reload("[hosts.here]");
        assert_eq!(compiled.program.flow_count(), 0);
    }
    assert!(accepted > 50 * seeds && with_everything > 2 * seeds, "{accepted}, {with_everything}");
}

/// Each has a router with source NAT, and two subnets of two guests.
fn tenants(count: u8) -> String {
    let mut text = String::from(
        "[bridges.br-ex]\n[groups.all]\nrules = [{ direction = 'egress' }]\n\
         [networks.public]\nprovider = { bridge = 'br-ex' }\n\
         subnets = [{ prefix = '198.18.0.0/16', gateway = '198.18.0.1' }]\n",
    );
    for tenant in 0..count {
        let uplink = format!("{{ network = 'public', ips = ['198.18.1.{tenant}'] }}");
        writeln!(
            text,
            "[routers.r{tenant}]\nnetworks = ['n{tenant}-0', 'n{tenant}-1']\nuplink = {uplink}"
        )
        .unwrap();
        for side in 0..2 {
            let subnet = format!("{{ prefix = '10.{side}.0.0/24', gateway = '10.{side}.0.1' }}");
            writeln!(text, "[networks.n{tenant}-{side}]\nsubnets = [{subnet}]").unwrap();
            for guest in 2..4 {
                let keys = format!(
                    "mac = '02:00:00:00:00:0{guest}'\nips = ['10.{side}.0.{guest}']\ngroups = ['all']"
                );
                writeln!(
                    text,
                    "[ports.p{tenant}-{side}-{guest}]\nnetwork = 'n{tenant}-{side}'\n{keys}"
                )
                .unwrap();
            }
        }
    }
    text
}

#[test]
fn a_hundred_tenants_take_ten_thousand_flows_and_one_more_costs_its_own() {
    let mut compiled = Compiled::from_toml(&tenants(100));
    assert!(compiled.program.flow_count() <= 10_000, "{}", compiled.program.flow_count());
    assert!(compiled.reload(&tenants(101)) < 100);
    assert!(compiled.program.work() < 120, "{}", compiled.program.work());

    let guest = Port::on("n7-0", "02:00:00:00:00:99".parse().unwrap()).ip([10, 0, 0, 99]);
    compiled.commit(
        Transaction::new().put_port("late", guest.group("all").with_public_ip([198, 18, 2, 1])),
    );
    assert!(compiled.program.work() < 40, "{}", compiled.program.work());
}

#[test]
fn one_more_backend_changes_one_group_and_no_flow() {
    let balancer = |index: u8, backends: u8| {
        let balancer = Balancer::on_router("r0", ([10, 9, 0, index], 80).into());
        (0..backends)
            .fold(balancer, |it, last| it.backend(std::net::IpAddr::from([10, 1, 0, last])))
    };
    let (mut compiled, mut all) = (Compiled::from_toml(&tenants(1)), Transaction::new());
    (0..200).for_each(|index| _ = all.put_balancer(format!("b{index}"), balancer(index, 10)));
    compiled.commit(&all);
    let groups = |it: &Compiled| {
        Vec::from_iter(it.program.tables().get("br-int").unwrap().groups().cloned())
    };
    let before = groups(&compiled);
    assert_eq!(compiled.commit(Transaction::new().put_balancer("b7", balancer(7, 11))), 0);
    assert_eq!(compiled.program.work(), 4, "its two flows, as they were and as they are");
    let changed =
        Vec::from_iter(before.iter().zip(groups(&compiled)).filter(|(old, new)| *old != new));
    let [(old, new)] = &changed[..] else { panic!("{} groups changed", changed.len()) };
    assert!(old.buckets.iter().all(|bucket| new.buckets.contains(bucket)), "a bucket has moved");
}

#[test]
fn a_host_that_uses_no_gateway_has_no_flow_for_the_gateways_of_others() {
    let plain = DefaultGroup { ports: 3 }.toml();
    let elsewhere = tenants(2).replace("groups = ['all']", "host = 'far'");
    let elsewhere = elsewhere.replace("ips = ['198", "host = 'far', ips = ['198");
    let flows =
        |text: &str| Compiled::from_toml(text).program.tables().get("br-int").unwrap().len();
    assert_eq!(flows(&format!("{plain}[hosts.far]\n{elsewhere}")), flows(&plain));
}
