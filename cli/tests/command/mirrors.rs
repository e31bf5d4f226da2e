//! `mirrors`: their rows on the switch, and their copies in translation.

use std::collections::BTreeMap;

use flowsnap_testkit::{Frame, Switch, tcp};
use serde_json::Value;

use crate::run::{PAIR, Scratch, apply, apply_with, state_of};

const IDS: &str = "[ports.ids]\nbridge = 'br-int'\n";

fn mirror(name: &str, ports: &str, direction: &str, output: &str) -> String {
    format!("[mirrors.{name}]\nports = [{ports}]\ndirection = '{direction}'\noutput = '{output}'\n")
}

/// Each pass's actions, without the ids of recirculations, which the switch hands out as it likes.
fn without_ids(actions: &str) -> String {
    let mut pieces = actions.split("recirc(");
    let first = pieces.next().unwrap().to_owned();
    pieces.fold(first, |text, piece| text + "recirc" + piece.split_once(')').unwrap().1)
}

/// Applies `config`, and gives for each packet the passes' actions on the switch and in `trace`.
fn both_traces(
    switch: &Switch,
    config: &str,
    bridge: &str,
    packets: &[String],
) -> Vec<[Vec<String>; 2]> {
    apply(switch, config);
    let scratch = Scratch::with("host.toml", config);
    scratch.write("packets", packets.join("\n"));
    let ours = scratch.run("trace host.toml --batch packets --json");
    assert_eq!(ours.text().lines().count(), packets.len());
    let traces = packets.iter().zip(ours.text().lines()).map(|(packet, line)| {
        let real = switch.appctl(["ofproto/trace", "--names", bridge, packet]);
        let real = real.lines().filter_map(|line| line.strip_prefix("Datapath actions: "));
        let ours: Value = serde_json::from_str(line).unwrap();
        let ours =
            ours["passes"].as_array().unwrap().iter().map(|it| it["actions"].as_str().unwrap());
        [real.map(without_ids).collect(), ours.map(without_ids).collect()]
    });
    traces.collect()
}

fn numbered(config: &str) -> String {
    config
        .replace("[ports.web]", "[ports.web]\nofport = 1")
        .replace("[ports.db]", "[ports.db]\nofport = 2")
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn copies_agree_with_the_switch_and_come_once_across_recirculation() {
    let web = "in_port=web,dl_src=02:00:00:00:00:01";
    let sql = "tcp,dl_dst=02:00:00:00:00:02,nw_src=10.0.0.1,nw_dst=10.0.0.2,nw_ttl=64";
    let packets = [
        format!("{web},{sql},tp_dst=5432"),
        format!("{web},{sql},tp_dst=22"),
        format!("{web},dl_vlan=5,{sql},tp_dst=5432"),
        format!(
            "{web},arp,dl_dst=ff:ff:ff:ff:ff:ff,arp_op=1,arp_spa=10.0.0.1,arp_sha=02:00:00:00:00:01"
        ),
        format!("in_port=ids,{sql},tp_dst=5432"),
    ];
    let cases = [
        (mirror("m", "'web'", "from", "ids"), [1, 1, 1, 1, 0]),
        (mirror("m", "'db'", "to", "ids"), [1, 0, 0, 1, 0]),
        (mirror("m", "'db'", "from", "ids"), [0, 0, 0, 0, 0]),
        (mirror("m", "'web', 'db'", "both", "ids"), [1, 1, 1, 1, 0]),
        (mirror("m", "'web'", "from", "ids") + &mirror("n", "'db'", "to", "ids"), [1, 1, 1, 1, 0]),
        (
            mirror("m", "'web'", "from", "ids")
                + &mirror("n", "'db'", "to", "ids2")
                + "[ports.ids2]\nbridge = 'br-int'",
            [2, 1, 1, 2, 0],
        ),
    ];
    let switch = Switch::start();
    for (mirrors, copies) in cases {
        let traces =
            both_traces(&switch, &format!("{}{IDS}{mirrors}", numbered(PAIR)), "br-int", &packets);
        assert!(traces[0][0].len() > 3, "the first packet recirculates");
        for (([real, ours], copies), packet) in traces.iter().zip(copies).zip(&packets) {
            assert_eq!(ours, real, "{mirrors}{packet}");
            assert_eq!(real.concat().matches("ids").count(), copies, "{mirrors}{packet}");
        }
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn copies_agree_with_the_switch_under_every_vlan_mode_and_across_patch_ports() {
    let ports = [("a", "tag = 5"), ("b", "trunks = [5, 6]"), ("c", ""), ("d", "tag = 6")];
    let patch = |name, bridge, peer| {
        format!(
            "[ports.{name}]\nbridge = '{bridge}'\nofport = 9\ntype = 'patch'\noptions.peer = '{peer}'\n"
        )
    };
    let mut base = "[bridges.br0]\nmode = 'flows'\n[bridges.br1]\nmode = 'flows'\n\
        [flow_sets.near]\nbridge = 'br0'\nflows = ['udp,actions=3,mod_nw_ttl:9,9,2,1', 'tcp,actions=ct(table=1),1', \
        'table=1,actions=clone(mod_vlan_vid:6,2),3']\n\
        [flow_sets.far]\nbridge = 'br1'\nflows = ['actions=1']\n\
        [ports.far]\nbridge = 'br1'\nofport = 1\n[ports.far-ids]\nbridge = 'br1'\nofport = 2\n"
        .to_owned()
        + &patch("p0", "br0", "p1")
        + &patch("p1", "br1", "p0")
        + &mirror("far", "'far'", "both", "far-ids");
    for (number, (name, vlans)) in (1..).zip(ports) {
        base += &format!("[ports.{name}]\nbridge = 'br0'\nofport = {number}\n{vlans}\n");
    }
    let mut packets = Vec::new();
    for port in ["a", "b", "c", "d"] {
        for tag in ["", "dl_vlan=5,", "dl_vlan=7,"] {
            packets
                .extend(["udp", "tcp"].map(|kind| format!("in_port={port},{tag}{kind},nw_ttl=64")));
        }
    }
    let switch = Switch::start();
    for (watched, output) in [("'a'", "c"), ("'b'", "c"), ("'a', 'b', 'c'", "d"), ("'c', 'd'", "b")]
    {
        for direction in ["from", "to", "both"] {
            let mirror = mirror("m", watched, direction, output);
            let traces = both_traces(&switch, &format!("{base}{mirror}"), "br0", &packets);
            for ([real, ours], packet) in traces.iter().zip(&packets) {
                assert_eq!(ours, real, "{mirror}{packet}");
            }
        }
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_learning_bridge_floods_nothing_to_an_output_but_the_copy() {
    let ports = ["a", "b", "ids"].map(|name| format!("[ports.{name}]\nbridge = 'br0'\n")).concat();
    let config = format!("[bridges.br0]\n{ports}{}", mirror("m", "'a'", "from", "ids"));
    let packets = ["in_port=a".to_owned(), "in_port=b".to_owned()];
    let traces = both_traces(&Switch::start(), &config, "br0", &packets);
    for (traces, expected) in traces.iter().zip([&["b", "br0", "ids"][..], &["a", "br0"]]) {
        for passes in traces {
            let mut outputs = Vec::from_iter(passes[0].split(','));
            outputs.sort_unstable();
            assert_eq!(outputs, expected);
        }
    }
}

fn mirror_rows(switch: &Switch) -> BTreeMap<String, usize> {
    let rows = switch.rows("Mirror", &["name", "select_src_port"]);
    let ports = |row: &Value| row["select_src_port"][1].as_array().map_or(1, Vec::len);
    rows.iter().map(|row| (row["name"].as_str().unwrap().to_owned(), ports(row))).collect()
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_mirror_comes_with_its_ports_is_repaired_and_goes_without_touching_another() {
    let switch = Switch::start();
    let config = format!("{PAIR}{IDS}{}", mirror("m", "'web', 'db'", "both", "ids"));
    apply_with(&switch, &config, "--dry-run").says(&["add mirror m"]);
    assert_eq!(apply(&switch, &config)["ovsdb_transactions"], 1);
    let syn = Frame::between("02:00:00:00:00:01", "02:00:00:00:00:02").ip("10.0.0.1", "10.0.0.2");
    assert_eq!(switch.inject("web", syn.tcp(40000, 5432, tcp::SYN)).ports(), ["db", "ids"]);

    let before = state_of(&switch);
    apply(&switch, &config);
    assert_eq!(state_of(&switch), before);

    switch.vsctl("clear mirror m select_src_port");
    switch.vsctl("--id=@m create mirror name=theirs output_vlan=9 -- add bridge br-int mirrors @m");
    apply(&switch, &config);
    assert_eq!(mirror_rows(&switch), [("m".into(), 2), ("theirs".into(), 0)].into());
    apply(&switch, PAIR);
    assert_eq!(mirror_rows(&switch), [("theirs".into(), 0)].into());
}

#[test]
fn a_dropped_packet_that_is_mirrored_still_says_why_it_is_dropped() {
    let scratch =
        Scratch::with("host.toml", format!("{PAIR}{IDS}{}", mirror("m", "'web'", "from", "ids")));
    let trace = "trace host.toml --fill in_port=web,tcp,nw_dst=10.0.0.2,tp_dst=22";
    scratch.run(trace).says(&["Mirrored to ids", "Dropped", "ingress to db: denied"]);
    let report = scratch.run(format!("{trace} --json")).json();
    assert_eq!(report["outputs"], serde_json::json!(["ids"]));
}

#[test]
fn a_mirror_that_the_switch_could_not_keep_is_refused() {
    let other = "[bridges.br0]\n[ports.x]\nbridge = 'br0'\n[ports.p]\nbridge = 'br0'\ntype = 'patch'\noptions.peer = 'q'\n";
    let many = String::from_iter((0..33).map(|n| mirror(&format!("m{n}"), "'web'", "both", "ids")));
    let cases = [
        (IDS.to_owned(), "a mirror's `output`"),
        (mirror("m", "'web'", "both", "db"), "name a plain port"),
        (mirror("m", "'web'", "both", "nobody"), "no port `nobody`"),
        (mirror("m", "'wbe'", "both", "ids") + IDS, "no port `wbe`"),
        (mirror("m", "", "both", "ids") + IDS, "watches no port"),
        (mirror("m", "'ids'", "both", "ids") + IDS, "both watched and the output"),
        (mirror("m", "'web'", "both", "x") + other, "within one bridge"),
        (mirror("m", "'p'", "both", "x") + other, "patch port"),
        (mirror("m", "'x'", "both", "p") + other, "patch port"),
        (mirror("m", "'web'", "both", "ids") + IDS + "ofport = 1", "port number 1"),
        (many + IDS, "more than 32 mirrors"),
    ];
    for (objects, phrase) in cases {
        Scratch::with("host.toml", numbered(PAIR) + &objects)
            .run("apply host.toml")
            .exits(2, &[phrase]);
    }
}
