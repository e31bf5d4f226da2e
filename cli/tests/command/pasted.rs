//! Dumps as they come out of a terminal.

use flowsnap::trace::Tracer;
use flowsnap_testkit::Switch;
use serde_json::{Value, json};

use crate::run::{Outcome, Scratch};

const HEADER: &str = "OFPST_FLOW reply (OF1.3) (xid=0x2):";
const DNS: &str = "in_port=4,udp,udp_dst=53";

fn listed(table: &str, flow: &str) -> String {
    format!(" cookie=0x0, duration=1.5s, table={table}, n_packets=0, n_bytes=0, {flow}\n")
}

fn to_port(port: u8) -> String {
    listed("0", &format!("priority=3,udp,tp_dst=53 actions=load:0x1->NXM_NX_REG0[],output:{port}"))
}

fn trace(dump: &str, arguments: &str) -> Outcome {
    Scratch::with("dump", dump).run(format!("trace --flows dump {arguments}"))
}

#[track_caller]
fn outputs(dump: &str, arguments: &str) -> Value {
    trace(dump, &format!("--json {arguments}")).json()["outputs"].take()
}

#[test]
fn prompts_and_commands_are_passed_over() {
    for (before, after) in [
        (
            "kim@edge:/tmp$ sudo ovs-ofctl dump-flows br0\n[sudo] password for kim:",
            "kim@edge:/tmp$ ",
        ),
        ("[root@edge ~]# ovs-ofctl -O OpenFlow13 dump-flows br0", "[root@edge ~]# exit\nlogout"),
        ("2026-01-01T00:00:00Z|00001|vconn|WARN|version negotiation failed", ""),
        ("sh-5.1# ovs-ofctl dump-flows br0", "sh-5.1#"),
        ("```\n$ ovs-ofctl dump-flows br0 table=0", "$\n```"),
        ("mininet> dpctl dump-flows\n*** s1 --------", "mininet> "),
        ("\u{1b}]0;edge\u{7}\u{1b}[1;32m(env) kim@edge\u{1b}[0m % ./show", "\u{1b}[?2004h/ # ^C"),
    ] {
        assert_eq!(outputs(&format!("{before}\n{}{after}\n", to_port(6)), DNS), json!(["6"]));
    }
    let stray = format!("$ ovs-vsctl list-br\nbr0\n$ ovs-ofctl dump-flows br0\n{}", to_port(6));
    trace(&stray, DNS).exits(2, &["dump:2:"]);
    trace(&format!("{}priority=9,udp\n", to_port(6)), DNS).exits(2, &["dump:2:", "no actions"]);
}

#[test]
fn lines_that_a_terminal_has_wrapped_are_joined() {
    let dump = to_port(61) + &listed("0", "priority=1 actions=drop");
    for width in 40..dump.find('\n').unwrap() {
        let pieces = dump.lines().flat_map(|line| line.as_bytes().chunks(width));
        let pieces = pieces.map(|piece| format!("{}\n", str::from_utf8(piece).unwrap().trim_end()));
        let wrapped = pieces.collect::<String>() + "kim@edge:~$\n";
        assert_eq!(outputs(&wrapped, DNS), json!(["61"]), "{wrapped}");
    }
}

#[test]
fn two_bridges_dumps_are_never_merged() {
    let (first, second) = (to_port(6), listed("0", "priority=9 actions=output:7"));
    let command =
        |prompt, words, flows: &str| format!("{prompt} ovs-ofctl dump-flows {words}\n{flows}");
    for (dump, names) in [
        (format!("{HEADER}\n{first}{HEADER}\n{second}"), ["1", "2"]),
        (
            format!("# ovs-ofctl dump-flows a\n{first}$ ovs-ofctl dump-flows b\n{second}"),
            ["a", "b"],
        ),
        (format!("*** s1 ---\n{HEADER}\n{first}*** s2 ---\n{HEADER}\n{second}"), ["s1", "s2"]),
        (format!("=== s1 ===\n{first}=== s2 ===\n{second}"), ["s1", "s2"]),
        (command("a@h1:~$", "br0", &first) + &command("a@h2:~$", "br0", &second), ["1", "2"]),
        (command("$", "$BR", &first) + &command("$", "$BR", &second), ["1", "2"]),
        (
            command("$", "-O openflow13 s1", &first) + &command("$", "-O openflow13 s2", &second),
            ["s1", "s2"],
        ),
    ] {
        trace(&dump, DNS).exits(2, &["two bridges' dumps", &names.join(", ")]);
        let outputs = names.map(|name| outputs(&dump, &format!("--bridge {name} {DNS}")));
        assert_eq!(outputs, [json!(["6"]), json!(["7"])]);
        trace(&dump, &format!("--bridge c {DNS}")).exits(2, &["no dump of bridge `c`"]);
        assert!(Tracer::from_dump(&dump).is_err());
    }
    trace(&(to_port(6) + &to_port(7)), DNS).exits(2, &["dump:2:", "a second dump"]);
}

#[test]
fn one_bridge_s_dump_may_come_in_pieces() {
    let jump = listed("0", "priority=9,udp actions=goto_table:1");
    let (same, later) = (listed("0", "priority=1 actions=drop"), listed("1", "actions=output:8"));
    for dump in [
        format!("{HEADER} flags=[more]\n{jump}{HEADER}\n{same}{later}"),
        format!("{HEADER}\n{jump}{HEADER}\n{later}"),
        format!("$ ovs-ofctl dump-flows a udp\n{jump}$ ovs-ofctl dump-flows a\n{same}{later}"),
    ] {
        assert_eq!(outputs(&dump, DNS), json!(["8"]));
    }
}

#[test]
fn a_dump_does_not_say_what_normal_does_nor_whom_a_flood_reaches() {
    let dump = "arp actions=FLOOD\nip actions=mod_vlan_vid:2,NORMAL";
    trace(dump, DNS).says(&["No verdict", "ports, their VLANs and the MACs"]);
    trace(dump, "in_port=4,arp").says(&["Note: a flood also reaches"]);
}

#[test]
fn a_table_s_name_is_never_guessed_to_be_table_0() {
    let dump =
        "table=b,udp actions=output:2\ntable=a,udp actions=output:3\ntable=b,arp actions=drop";
    trace(dump, DNS).exits(2, &["which is table 0", "--no-names"]);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn colours_table_names_and_cut_port_names_change_nothing() {
    const LONG: &str = "a-name-of-more-than-15-bytes";
    let switch = Switch::start();
    switch.add_bridge("br0");
    switch.add_ports("br0", [(LONG, 1), ("out", 2)]);
    for (number, name) in [(0, "start"), (4, "\"the rules\""), (9, "deliver")] {
        let (name, column) = (format!("name={name}"), format!("flow_tables:{number}=@t"));
        let create = ["--", "--id=@t", "create", "Flow_Table", &name];
        switch.vsctl([&create[..], &["--", "set", "Bridge", "br0", &column]].concat());
    }
    switch.add_flows(
        "br0",
        "priority=1,in_port=1,ip actions=goto_table:1\ntable=1,priority=2,ip actions=ct(table=4)
         table=4,priority=9,udp actions=resubmit(,9)\ntable=9,priority=5 actions=output:2
         table=4,priority=0,arp actions=drop",
    );
    for style in ["-O OpenFlow15", "--color=always", "--rsort --no-stats"] {
        let dump =
            switch.try_run("ovs-ofctl", format!("--names {style} dump-flows br0"), "").unwrap();
        assert!(dump.contains("deliver") && !dump.contains(LONG), "{dump}");
        trace(&dump, &format!("in_port={LONG},udp")).says(&["table deliver", "Delivered to out"]);
        trace(&dump, &format!("in_port={LONG},tcp")).says(&["no flow matches in table the rules"]);
    }
}
