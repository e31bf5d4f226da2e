//! `ovs-ofctl` as the oracle.

use std::process::Command;

use flowsnap_flow::{Flow, Parser};

use crate::SAMPLES;

/// What `ovs-ofctl` makes of each line of `text`, after a trip through this OpenFlow version.
fn through_ofctl(version: &str, text: &str) -> Vec<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let mut command = Command::new("ovs-ofctl");
    let output = command.args(["-O", version, "parse-flows"]).arg(file.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let printed = String::from_utf8(output.stdout).unwrap();
    // A flow-mod is printed with shorter words than a dump.
    let printed = printed.replace(" idle:", " idle_timeout=").replace(" hard:", " hard_timeout=");
    let flows = printed.lines().filter_map(|line| line.split_once("): ADD "));
    let flows: Vec<_> = flows.map(|(_, flow)| flow.to_owned()).collect();
    assert_eq!(flows.len(), text.lines().count(), "{printed}");
    flows
}

fn printed(flows: &[Flow]) -> String {
    flows.iter().map(|flow| format!("{flow}\n")).collect()
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn ofctl_reads_what_we_print_and_we_read_what_it_prints() {
    let ours = Parser::strict().flows(SAMPLES).unwrap();
    for text in [SAMPLES, &printed(&ours)] {
        for version in ["OpenFlow14", "OpenFlow15"] {
            for (flow, theirs) in ours.iter().zip(through_ofctl(version, text)) {
                let read =
                    Parser::lenient().flow(&theirs).unwrap_or_else(|e| panic!("{theirs}: {e}"));
                assert_eq!(&read, flow, "{version}: {theirs}");
            }
        }
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn matches_are_printed_as_the_switch_prints_them() {
    let ours = Parser::strict().flows(SAMPLES).unwrap();
    for (flow, theirs) in ours.iter().zip(through_ofctl("OpenFlow15", SAMPLES)) {
        assert!(theirs.contains(&flow.key.matches.to_string()), "{flow}\n{theirs}");
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn groups_survive_a_trip_through_ofctl() {
    let text = "group_id=1,type=all,bucket=output:1,bucket=set_field:1->reg0,resubmit(,2)
        group_id=2,type=select,selection_method=dp_hash,bucket=weight:9,actions=ct(commit,table=3)
        group_id=3,type=select,selection_method=hash,fields(ip_src=255.0.0.0,tcp_dst),bucket=drop
        group_id=4,type=ff,bucket=bucket_id:7,watch_port:2,actions=2,bucket=watch_group:1,group:1
        group_id=5,type=indirect,bucket=actions=output:3";
    for group in Parser::lenient().groups(text).unwrap() {
        let arguments = ["-O", "OpenFlow15", "parse-group", &group.to_string()];
        let output = Command::new("ovs-ofctl").args(arguments).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        let theirs = printed.split_once(" ADD ").unwrap_or_else(|| panic!("{group}: {printed}")).1;
        assert_eq!(Parser::lenient().groups(theirs).unwrap(), [group], "{theirs}");
    }
}
