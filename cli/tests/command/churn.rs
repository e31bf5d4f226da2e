//! `flowsnap churn` on the embedded switch.

use std::process::Command;

use serde_json::Value;

use crate::run::{Outcome, PAIR, SHOP, Scratch, assert_mentions};

pub(crate) fn shipped(script: &str) -> String {
    format!("{}/../benches/churn/{script}.churn", env!("CARGO_MANIFEST_DIR"))
}

fn play(script: impl AsRef<[u8]>, flags: &str) -> Outcome {
    let scratch = Scratch::with("host.toml", PAIR);
    scratch.write("s.churn", script);
    scratch.run(format!("churn host.toml --script s.churn --threads 0 {flags}"))
}

fn refused_lines(report: &Value) -> Vec<u64> {
    let refusals = report["refusals"].as_array().unwrap();
    refusals.iter().map(|refusal| refusal["line"].as_u64().unwrap()).collect()
}

#[test]
fn the_shipped_scripts_end_where_they_began() {
    let scratch = Scratch::with("shop.toml", SHOP);
    let start = scratch.run("apply shop.toml --json").json();
    for (script, transactions) in [("guests", 27), ("tenant", 30)] {
        let script = shipped(script);
        let report =
            scratch.run(["churn", "shop.toml", "--script", &script, "--repeat=3", "--json"]).json();
        assert_eq!(
            (&report["transactions"], &report["refused"]),
            (&transactions.into(), &0.into())
        );
        assert_eq!(report["flows"], start["flows"]);
        assert!(report["translations"].as_u64() > Some(0));
    }
}

#[test]
fn random_changes_are_valid_coalesce_and_follow_their_seed() {
    let scratch = Scratch::with("shop.toml", SHOP);
    let run = |flags| scratch.run(format!("churn {flags} --random 1000 --repeat 3 --json")).json();
    let reports = ["--seed 1", "--seed 1", "--seed 2", "shop.toml"].map(run);
    for report in &reports {
        assert_eq!((&report["transactions"], &report["refused"]), (&3000.into(), &0.into()));
        assert!(report["snapshots"].as_u64() < Some(3000), "{report}");
        assert!(report["compiles"].as_u64() <= report["snapshots"].as_u64());
        assert!(report["at_rest"]["translations"].as_u64() > Some(0));
    }
    assert_eq!(reports[0]["flows"], reports[1]["flows"]);
    assert_ne!(reports[0]["flows"], reports[2]["flows"]);
}

#[test]
fn the_report_sets_churn_beside_rest() {
    let outcome = Scratch::with("host.toml", PAIR).run("churn host.toml --random 50 --rate 500");
    outcome.says(&["Played 50 transactions on the embedded switch", "snapshot", "compile"]);
    outcome.says(&["change visible", "change installed", "translation", "at rest", "99.9%"]);
    assert_eq!(outcome.stderr, "");
}

#[test]
fn a_terminal_shows_progress() {
    let scratch = Scratch::with("s.churn", "add-br br0\nsleep 0.5\ndel-br br0");
    let churn = format!("{} churn --script s.churn", env!("CARGO_BIN_EXE_flowsnap"));
    let mut terminal = Command::new("script");
    terminal.args(["-qec", &churn, "/dev/null"]).current_dir(scratch.dir()).env("TERM", "xterm");
    let screen = String::from_utf8(terminal.output().unwrap().stdout).unwrap();
    assert_mentions(&screen, &[" 50%  1 transaction, 1 snapshot", "Played"]);
}

#[test]
fn a_refused_line_is_reported_changes_nothing_and_stops_no_other() {
    let script = "\
        add-br br0
        add-port br0 a -- add-port br-int thief network=blue mac=02:00:00:00:00:01
        set Port a tag=5
        add-port br0 a
        add-port br0 a
        --may-exist add-port br0 a -- --may-exist add-br br0 -- --if-exists del-br gone
        --may-exist add-port br-int a
        del-port br-int a
        add-port br0 guest network=blue mac=02:00:00:00:00:09
        add-port nowhere b
        del-br br-int
        add Port a tag 5 -- add Port a tag 6
        add Address_Set none addresses 10.0.0.1
        del-br br0
        del-port a";
    let outcome = play(script, "--json");
    let report = outcome.json();
    assert_eq!(refused_lines(&report), [2, 3, 5, 7, 8, 9, 10, 11, 12, 13, 15]);
    assert_eq!((&report["transactions"], &report["refused"]), (&15.into(), &11.into()));
    assert_eq!(report["ports"], 2);
    outcome.exits(0, &["s.churn:2:", "02:00:00:00:00:01", "there is no port `a`", "--may-exist"]);
}

#[test]
fn a_line_that_is_refused_each_time_is_shown_once_and_counted_each_time() {
    let report = play("del-port ghost", "--repeat 5 --json").json();
    assert_eq!((refused_lines(&report), &report["refused"]), (vec![1], &5.into()));
}

#[test]
fn a_mistake_names_its_line_and_its_mend() {
    for (line, phrases) in [
        ("ad-port br0 p", &["unknown command `ad-port`", "did you mean `add-port`?"][..]),
        ("emer-reset", &["unknown command", "add-br, del-br"]),
        ("set-controller br0 ptcp:", &["no `set-controller`", "flow set"]),
        ("set Bridge br0 stp_enable=true", &["cannot turn `stp_enable` on"]),
        ("set Port p vlan_mode=dot1q-tunnel", &["dot1q-tunnel", "access"]),
        ("set Interface p ingress_policing_rate=100", &["rate limits", "not supported"]),
        ("--id=@q create QoS type=linux-htb", &["rate limits", "not supported"]),
        ("for i in 1 2", &["`for` needs a shell"]),
        ("sudo ssh far ovs-vsctl add-br a", &["`ssh` would run this"]),
        ("sudo tee x <<END", &["`<` needs a shell"]),
        ("sudo ovs-vsclt add-br a", &["unknown command"]),
        ("set Port p trunks=0-65535", &["0-65535", "4095"]),
        ("set Interface p tpye=patch", &["unknown column `tpye` of Interface", "`type`"]),
        ("set Interface p t=patch", &["unknown column `t`"]),
        ("set Brigde br0 mode=flows", &["unknown table", "`Bridge`"]),
        ("add-port br0", &["add-port BRIDGE PORT"]),
        ("add-port br0 p set Port p tag=1", &["`set` has no value", "`--`"]),
        ("add-port br0 p tag=ten", &["`ten`", "digits"]),
        ("add-port br0 p ips=[10.0.0.1", &["`]` is missing"]),
        ("add address_set s addresses 10.0.0.256", &["10.0.0.256"]),
        ("add group g rules direction=sideways", &["sideways"]),
        ("set Port p tag:x=1", &["`tag` has no keys"]),
        ("--if-exists add-br br1", &["no option `--if-exists`"]),
        ("ovs-vsctl --db=unix:db.sock add-br br1", &["--ovs"]),
        ("ovs-vsctl", &["no command"]),
        ("add-br 'br1", &["not closed"]),
        ("add-br br$i", &["needs a shell"]),
        ("add-br a && add-br b", &["`--`"]),
        ("sleep -1", &["not a number of seconds"]),
        ("sleep 1e99", &["not a number of seconds"]),
        ("add-br a -- wait", &["line of its own"]),
        ("é\u{0}\u{1b}", &["unknown command"]),
    ] {
        let outcome = play(format!("sleep 100\n# a comment\n{line}\nadd-br br2\n"), "");
        outcome.exits(2, &[&["s.churn:3:"], phrases].concat());
    }
}

#[test]
fn wrong_usage_exits_with_2() {
    let scratch = Scratch::new();
    scratch.run("churn").exits(2, &["--script", "--random"]);
    scratch.run("churn --random 1 --script s").exits(2, &["cannot be used with"]);
    scratch.run("churn --random 1 --repeat 0").exits(2, &["--repeat"]);
    scratch.run("churn --script missing").exits(2, &["cannot read missing"]);
    scratch.run("churn - --script -").exits(2, &["only one file"]);
}

#[test]
fn an_empty_script_plays_nothing() {
    let report = Scratch::new().run_on_input("churn --script - --json", "# nothing\n").json();
    assert_eq!((&report["transactions"], &report["snapshots"]), (&0.into(), &0.into()));
}

#[test]
fn labels_are_a_column_of_every_table() {
    let too_long = "v".repeat(5000);
    let script = format!(
        "set port web labels:tier=front\ncreate address_set name=s\nadd address_set s labels a=b\n\
         add address_set s labels c={too_long}\nset network blue labels:c={too_long}\n"
    );
    assert_eq!(refused_lines(&play(script, "--json").json()), [4, 5]);
}
