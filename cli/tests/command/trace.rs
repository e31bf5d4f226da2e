//! `trace` of a configuration.

use flowsnap_testkit::Switch;
use serde_json::{Value, json};

use crate::run::{PAIR, SHOP, Scratch, apply};

fn trace(config: &str, arguments: &str) -> Value {
    Scratch::with("host.toml", config)
        .run(format!("trace host.toml --json --fill {arguments}"))
        .json()
}

/// Each decision's ports, verdict, group and rule.
fn decisions(trace: &Value) -> Value {
    let brief = |d: &Value| json!([d["ports"], d["verdict"], d["group"], d["rule"]]);
    trace["decisions"].as_array().unwrap().iter().map(brief).collect()
}

#[test]
fn a_delivery_reads_in_the_user_s_words_with_the_flows_beneath() {
    let packet = "in_port=app1,tcp,nw_dst=10.41.0.21,tp_dst=3306";
    Scratch::with("shop.toml", SHOP).run(["trace", "shop.toml", "--fill", packet]).says(&[
        "In at app1, on network shop",
        "egress from app1: allowed by rule 1 of group managed (allow egress)",
        "ingress to orders-db: allowed by rule 1 of group database (allow ingress tcp 3306 from group app)",
        "nw_src=10.41.0.11 actions=conjunction(",
        "Delivered to orders-db",
    ]);
    let traced = trace(SHOP, packet);
    assert_eq!((&traced["outputs"], &traced["drop_reason"]), (&json!(["orders-db"]), &Value::Null));
}

#[test]
fn each_kind_of_drop_has_its_reason() {
    let tunnel = "in_port=_vxlan,tun_src=192.0.2.12,tcp,nw_src=203.0.113.50,nw_dst=10.41.0.21";
    for (packet, reason) in [
        (
            "in_port=app1,tcp,nw_dst=10.41.0.21,tp_dst=80",
            "ingress to orders-db: denied, as no rule matches",
        ),
        (&format!("{tunnel},tun_id=4100,tp_dst=22"), "denied by rule 4 of group managed"),
        (&format!("{tunnel},tun_id=7"), "no network on this host has the tunnel's VNI"),
        (
            "in_port=app1,tcp,nw_src=10.41.0.99,nw_dst=10.41.0.21",
            "port security: the address 10.41.0.99 is not app1's",
        ),
        ("in_port=app1,udp,nw_dst=10.41.0.21,tp_src=67,tp_dst=68", "may not act as a DHCP server"),
        ("in_port=app1,tcp,dl_vlan=5,nw_dst=10.41.0.21", "VLAN tag"),
        ("in_port=app1,tcp,nw_dst=10.41.0.77", "no port has its destination MAC"),
        ("in_port=app1,tcp,nw_dst=10.41.0.21 --ct-next trk,inv", "invalid"),
    ] {
        let traced = trace(SHOP, packet);
        assert_eq!(
            (&traced["verdict"], &traced["outputs"]),
            (&json!("drop"), &json!([])),
            "{packet}"
        );
        assert!(
            traced["drop_reason"].as_str().unwrap().contains(reason),
            "{packet}: {}",
            traced["drop_reason"]
        );
    }
}

#[test]
fn a_reply_needs_no_rule() {
    let packet = "in_port=db,tcp,nw_dst=10.0.0.1,tp_src=5432,tp_dst=40000";
    assert_eq!(decisions(&trace(PAIR, packet)), json!([[["db"], "deny", null, null]]));
    let reply = trace(PAIR, &format!("{packet} --ct-next trk,est,rpl --ct-next trk,est,rpl"));
    assert_eq!((&reply["outputs"], decisions(&reply)), (&json!(["web"]), json!([])));
}

#[test]
fn a_broadcast_has_a_decision_for_each_kind_of_receiver() {
    let listeners = (1..=2).map(|n| {
        format!("[ports.dns{n}]\nnetwork = 'blue'\nmac = '02:00:00:00:01:0{n}'\ngroups = ['dns']\n")
    });
    let group = "[groups.dns]\nrules = [{ direction = 'egress' }, { direction = 'ingress', protocol = 'udp' }]\n";
    let config = [PAIR, group, &listeners.collect::<String>()].concat();
    let broadcast = "in_port=web,udp,dl_dst=ff:ff:ff:ff:ff:ff,nw_dst=10.0.0.255";

    let traced = trace(&config, broadcast);
    assert_eq!(traced["outputs"], json!(["dns1", "dns2"]));
    let mut found = decisions(&traced).as_array().unwrap().clone();
    found.sort_by_key(Value::to_string);
    let expected = json!([
        [["db"], "deny", null, null],
        [["dns1", "dns2"], "allow", "dns", 2],
        [["web"], "allow", "client", 1]
    ]);
    assert_eq!(Value::Array(found), expected);

    let unheard = trace(PAIR, broadcast);
    assert!(
        unheard["drop_reason"].as_str().unwrap().starts_with("ingress to db: denied"),
        "{unheard}"
    );
}

#[test]
fn a_remote_port_is_reached_by_tunnel_and_traced_on_its_own_host() {
    let traced = trace(SHOP, "in_port=app1,icmp,nw_dst=10.41.0.12");
    assert_eq!(
        (&traced["outputs"], &traced["tunnel_ends"]),
        (&json!(["_vxlan"]), &json!(["rack2"]))
    );

    let scratch = Scratch::with("shop.toml", SHOP);
    scratch.run("trace shop.toml in_port=app2,ip").exits(2, &["app2", "--host rack2"]);
    scratch.run("trace shop.toml in_port=app2,ip --host rack2").says(&["In at app2"]);
}

#[test]
fn a_port_goes_by_its_own_name_or_its_device_s() {
    let config = PAIR.replace("[ports.db]", "[ports.db]\ninterface = 'tap9'");
    assert_eq!(trace(&config, "in_port=tap9,arp,arp_tpa=10.0.0.1")["in_port"], "db");
    let traced = trace(&config, "in_port=web,arp,arp_tpa=10.0.0.2");
    assert_eq!(
        (&traced["outputs"], &traced["passes"][0]["actions"]),
        (&json!(["db"]), &json!("tap9"))
    );
}

#[test]
fn without_fill_omitted_fields_are_zero_and_the_output_says_so() {
    let scratch = Scratch::with("host.toml", PAIR);
    scratch
        .run("trace host.toml in_port=web,tcp,nw_dst=10.0.0.2,tp_dst=5432")
        .says(&["Dropped", "--fill"]);
    scratch.run("trace host.toml tcp").says(&["Dropped", "in_port=NAME"]);
}

#[test]
fn a_bad_packet_or_state_is_refused_by_its_token() {
    let scratch = Scratch::with("host.toml", PAIR);
    scratch.run("trace host.toml in_port=web,tpc").exits(2, &["tpc", "`tcp`", "^^^"]);
    scratch.run("trace host.toml in_port=wbe,tcp").exits(2, &["wbe", "db, web"]);
    scratch.run("trace host.toml in_port=web --ct-next est").exits(2, &["trk"]);
    scratch.run("trace host.toml in_port=1 --bridge br9").exits(2, &["br9", "br-int"]);
    scratch.run("trace host.toml").exits(2, &["PACKET"]);
    scratch.run("trace - --batch -").exits(2, &["standard input"]);
}

#[test]
fn a_batch_answers_every_line_in_step() {
    let lines = "\u{feff}# checks\r\nin_port=web,tcp,nw_dst=10.0.0.2,tp_dst=5432\r\n\r\nin_port=web,tcp,tp_dst=x\r\nin_port=db,udp\r\n";
    let outcome =
        Scratch::with("host.toml", PAIR).run_on_input("trace host.toml --fill --batch -", lines);
    outcome.exits(2, &["<stdin>:4:"]);
    let answers: Vec<Value> =
        outcome.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(answers.len(), 3);
    assert_eq!((&answers[0]["outputs"], &answers[1]["line"]), (&json!(["db"]), &json!(4)));
    assert!(answers[2]["drop_reason"].is_string());
}

/// The megaflow and actions of each pass, with recirculation ids left out.
pub(crate) fn passes_of(trace: &Value) -> Vec<String> {
    let passes = trace["passes"].as_array().unwrap().iter();
    passes
        .flat_map(|pass| [&pass["megaflow"], &pass["actions"]])
        .map(|text| without_ids(text.as_str().unwrap()))
        .collect()
}

/// The same from `ofproto/trace`.
pub(crate) fn passes_on(switch: &Switch, bridge: &str, packet: &str) -> Vec<String> {
    let trace = switch.appctl(["ofproto/trace", "--names", bridge, packet]);
    let lines = trace.lines().filter_map(|line| {
        line.strip_prefix("Megaflow: ").or(line.strip_prefix("Datapath actions: "))
    });
    lines.map(without_ids).collect()
}

fn without_ids(text: &str) -> String {
    text.split(',').filter(|item| !item.starts_with("recirc")).collect::<Vec<_>>().join(",")
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn the_passes_are_those_of_a_real_switch() {
    let pinned = PAIR
        .replace("[ports.web]", "[ports.web]\nofport = 7")
        .replace("[ports.db]", "[ports.db]\nofport = 8");
    let switch = Switch::start();
    apply(&switch, &pinned);
    let link = "in_port=web,dl_src=02:00:00:00:00:01,dl_dst=02:00:00:00:00:02,tcp,nw_ttl=64";
    for rest in ["nw_src=10.0.0.1,tp_dst=5432", "nw_src=10.0.0.1,tp_dst=22", "nw_src=10.0.0.9"] {
        let packet = format!("{link},{rest}");
        assert_eq!(passes_of(&trace(&pinned, &packet)), passes_on(&switch, "br-int", &packet));
    }
}
