//! OpenFlow groups and meters in flow sets.

use crate::run::Scratch;

const LAB: &str = "bridges.lab.mode = 'flows'
ports = { a = { bridge = 'lab', ofport = 1 }, b = { bridge = 'lab', ofport = 2 } }
[flow_sets.mine]
bridge = 'lab'
";

#[test]
fn they_are_listed_and_traced() {
    let keys = "meters = '''\nmeter=1 kbps burst bands=\ntype=drop rate=5 burst_size=9'''
        groups = ['group_id=5,type=all,bucket=output:b']
        flows = ['actions=meter:1,group:5']";
    let scratch = Scratch::with("lab.toml", format!("{LAB}{keys}"));
    let listing = scratch.run("compile lab.toml --json").json();
    assert_eq!(listing["meters"][0], "meter=1,kbps,burst,bands=type=drop,rate=5,burst_size=9");
    assert_eq!(listing["groups"][0], "group_id=5,type=all,bucket=bucket_id:0,actions=output:2");
    assert!(scratch.run("trace lab.toml in_port=a").text().contains("Delivered to b"));
}

#[test]
fn what_the_switch_would_reject_or_abort_on_is_refused_without_one() {
    for (keys, cause) in [
        ("flows = ['actions=group:5']", "has a group 5"),
        ("flows = ['actions=clone(controller(meter_id=4))']", "has a meter 4"),
        ("groups = ['group_id=1,type=ff,bucket=watch_group:2,output:1']", "has a group 2"),
        ("groups = ['group_id=1,type=all', 'group_id=1,type=select']", "group 1 already"),
        (
            "groups = ['group_id=1,type=all,bucket=group:2', 'group_id=2,type=all,bucket=group:1']",
            "leads back to itself",
        ),
        ("groups = ['group_id=1,type=indirect']", "has one bucket"),
        ("groups = ['group_id=1,type=ff,bucket=output:1']", "watches nothing"),
        ("meters = ['meter=1,kbps,bands=type=dscp_remark,rate=1']", "no datapath has it"),
        ("meters = ['meter=1,kbps,burst,bands=type=drop,rate=1']", "go together"),
        ("meters = ['meter=0,kbps,bands=type=drop,rate=1']", "a number from 1"),
        (
            "groups = ['group_id=1,type=all,bucket=ct(table=2)']
             flows = ['ip,actions=write_actions(output:1),goto_table:1', 'table=1,ip,actions=group:1']",
            "aborts Open vSwitch",
        ),
    ] {
        let scratch = Scratch::with("lab.toml", format!("{LAB}{keys}"));
        scratch.run("apply lab.toml").exits(2, &["lab.toml", cause]);
    }
}
