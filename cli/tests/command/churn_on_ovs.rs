//! `flowsnap churn` on a real switch.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use flowsnap_testkit::{Namespace, Switch};

use crate::churn::shipped;
use crate::run::{Outcome, PAIR, Scratch, apply, state_of};

fn churn(switch: &Switch, config: &str, script: &str, flags: &str) -> Outcome {
    let scratch = Scratch::with("host.toml", config);
    scratch.write("s.churn", script);
    let dir = switch.dir().display();
    scratch.run(format!("churn host.toml --script s.churn --ovs {dir} --json {flags}"))
}

/// A shell script for the real `ovs-vsctl`, in many of the ways that such are written.
const SHELL_SCRIPT: &str = r#"#!/bin/sh
set -e
ovs-vsctl --may-exist add-br br0; ovs-vsctl --timeout=5 add-br br1   # two on a line
ovs-vsctl -t 5 -vconsole:err -- --may-exist add-br br0 -- --if-exists del-port br0 gone --
ovs-vsctl set bridge br0 other-config:hwaddr=\"02:00:00:00:0c:01\" \
    'other_config:dp-desc="top of rack; #1"' other_config:mac-aging-time=60
ovs-vsctl remove Bridge br0 other_config mac-aging-time=60 -- add br br0 other-config mac-table-size=500
ovs-vsctl add-port br0 access tag=10 -- set int access type=internal ofport_request=7 mtu_request=1400
ovs-vsctl add-port br0 trunk "trunks=[10, 20]" -- add port trunk trunks 30 40-44 -- remove port trunk trunks 20,41-42
ovs-vsctl add-port br0 "plain" tag=5
ovs-vsctl clear Port plain tag
ovs-vsctl add-port br0 patch0
ovs-vsctl set interface patch0 type=patch
ovs-vsctl set interface patch0 options:peer=patch1
ovs-vsctl add-port br1 patch1 -- set Interface patch1 type=patch options='{peer=patch0}'
ovs-vsctl add-port br1 vx -- set Interface vx type=vxlan options:remote_ip=192.0.2.9 options:key=7 options:tos=4
ovs-vsctl remove Interface vx options tos
ovs-vsctl set-fail-mode br1 secure
ovs-vsctl add-br brief -- add-port brief short -- add-port br0 shorter
ovs-vsctl del-br brief -- --with-iface del-port shorter
"#;

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_script_from_another_system_leaves_what_ovs_vsctl_leaves() {
    let (theirs, ours) = (Switch::start(), Switch::start());
    theirs.try_run("sh", ["-s"], SHELL_SCRIPT).unwrap();
    let from_windows = format!("\u{feff}{}", SHELL_SCRIPT.replace('\n', "\r\n"));
    assert_eq!(churn(&ours, "", &from_windows, "").json()["refused"], 0);

    let state = |switch: &Switch| {
        let mut facts =
            vec![switch.vsctl("list-br -- get Bridge br0 other_config -- get-fail-mode br1")];
        facts.push(switch.vsctl("get Interface access ofport mtu_request"));
        for port in switch.vsctl("list-ports br0 -- list-ports br1").lines() {
            let columns =
                format!("get Port {port} name tag trunks -- get Interface {port} type options");
            facts.push(switch.vsctl(format!("port-to-br {port} -- {columns}")));
        }
        facts
    };
    assert_eq!(state(&ours), state(&theirs));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_burst_of_ports_takes_few_bundles_and_leaves_what_apply_leaves() {
    let switch = Switch::start();
    apply(&switch, PAIR);
    let flows = switch.dump_flows("br-int");
    let add =
        |n| format!("add-port br-int vm{n} network=blue mac=02:00:00:00:01:{n:02} groups=client\n");
    let script: String = (0..100)
        .map(add)
        .chain(["wait\n".into()])
        .chain((0..100).map(|n| format!("del-port vm{n}\n")))
        .collect();

    let report = churn(&switch, PAIR, &script, "").json();
    assert_eq!((&report["transactions"], &report["refused"]), (&200.into(), &0.into()));
    for counter in ["bundles", "ovsdb_transactions"] {
        assert!((2..40).contains(&report[counter].as_u64().unwrap()), "{report}");
    }
    assert!(report["flow_mods"].as_u64() > Some(200));
    assert_eq!(switch.dump_flows("br-int"), flows);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_bad_script_or_a_forgotten_configuration_changes_nothing() {
    let switch = Switch::start();
    apply(&switch, PAIR);
    let before = state_of(&switch);
    churn(&switch, PAIR, "del-port web\nwait\nfrobnicate", "").exits(2, &["s.churn:3:"]);
    let dir = switch.dir().display();
    Scratch::new().run(format!("churn --random 5 --ovs {dir}")).exits(2, &["--allow-empty"]);
    assert_eq!(state_of(&switch), before);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_bridge_that_is_someone_else_s_fails_the_run_and_is_left_alone() {
    let switch = Switch::start();
    switch.add_bridge("theirs");
    churn(&switch, PAIR, "add-br theirs\nwait\ndel-br theirs", "").exits(1, &["theirs", "--adopt"]);
    assert!(switch.vsctl("list-br").contains("theirs"));
}

const PATIENCE: Duration = Duration::from_secs(20);

/// Connects, asks, reads the answer and closes, with the server's part too.
fn exchange(listener: &TcpListener, server: SocketAddr) -> io::Result<()> {
    let mut client = TcpStream::connect_timeout(&server, PATIENCE)?;
    client.set_read_timeout(Some(PATIENCE))?;
    client.write_all(b"ping")?;
    let (mut served, _) = listener.accept()?;
    served.set_read_timeout(Some(PATIENCE))?;
    served.read_exact(&mut [0; 4])?;
    served.write_all(b"pong")?;
    drop(served);
    let mut answer = String::new();
    client.read_to_string(&mut answer)?;
    assert_eq!(answer, "pong");
    Ok(())
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn no_connection_is_lost_while_guests_and_a_patch_pair_with_bfd_come_and_go() {
    let host = Namespace::create();
    let switch = Switch::start_in(&host);
    let web = host.guest("web", "02:00:00:00:00:01", &["10.0.0.1/24"]);
    let db = host.guest("db", "02:00:00:00:00:02", &["10.0.0.2/24"]);
    let config = format!("[bridges.br-int]\ndatapath = 'netdev'\n{PAIR}");
    apply(&switch, &config);

    // The guests share the pair's network and groups, so the very flows that it uses are edited.
    let guests = |n: u8| {
        let group = ["client", "server"][usize::from(n % 2)];
        format!(
            "add-port br-int vm{n} type=internal network=blue mac=02:00:00:00:01:{n:02} ips=10.0.1.{n} \
             groups={group}\n--if-exists del-port vm{}\nsleep 0.1\n",
            n - 5
        )
    };
    let patch_pair = std::fs::read_to_string(shipped("patch-pair")).unwrap();
    let script = patch_pair.replace("sleep 2.5", &(10..50).map(guests).collect::<String>());

    let server = SocketAddr::from(([10, 0, 0, 2], 5432));
    let listener = db.enter(|| TcpListener::bind(server)).unwrap();
    let (report, connections) = thread::scope(|scope| {
        let churning = scope.spawn(|| churn(&switch, &config, &script, "--threads 0").json());
        let connections = web.enter(|| {
            let rounds = (0..).take_while(|_| !churning.is_finished());
            rounds
                .map(|round| exchange(&listener, server).map_err(|why| (round, why)).unwrap())
                .count()
        });
        (churning.join().unwrap(), connections)
    });
    println!("{connections} connections, none lost");
    assert!(connections > 100);
    assert_eq!(report["refused"], 0);
    assert!(report["bundles"].as_u64() > Some(10));
    assert_eq!(report["bfd_up"], serde_json::json!(["east-west", "west-east"]));
}
