//! Random tables and packets, traced here and by the switch.

use flowsnap_flow::Action;
use flowsnap_testkit::Switch;
use flowsnap_xlate::{DatapathAction, DatapathParts, Pass, Step, StepKind, Trace};

use crate::oracle::{self, Probe, Score};
use crate::random::Random;
use crate::{add_flows, first_seed, lab, packets_wanted};

const PACKETS_FOR_EACH_TABLE: usize = 100;

/// Whether `step` finds a flow with such an action.
fn finds(step: &Step, wanted: fn(&Action) -> bool) -> bool {
    matches!(&step.kind, StepKind::Visit { flow: Some(flow), .. } if flow.actions.iter().any(wanted))
}

fn saves_state(step: &Step) -> bool {
    matches!(step.kind, StepKind::Fork(_) | StepKind::Hash(_) | StepKind::Controller)
}

/// Version 3.1 of the switch fails an assertion when it saves a packet's state while the action
/// set holds anything.
fn crashes_the_switch(pass: &Pass) -> bool {
    let writes = |step| finds(step, |action| matches!(action, Action::WriteActions(_)));
    pass.steps().iter().skip_while(|step| !writes(step)).any(saves_state)
}

/// Once the switch's trace has suspended actions, they leak into what it does afterwards.
fn goes_on_after_suspending(pass: &Pass) -> bool {
    let mut after_hash = pass.steps().iter().skip_while(|s| !matches!(s.kind, StepKind::Hash(_)));
    let pauses =
        |action: &DatapathAction| matches!(action, DatapathAction::Controller(it) if it.paused);
    let nests = |step: &Step| {
        matches!(step.kind, StepKind::Patch(..) | StepKind::Bucket(..))
            || finds(step, |action| matches!(action, Action::Clone(_)))
    };
    after_hash.any(|step| matches!(step.kind, StepKind::Fork(_)))
        || pass.translation().actions().iter().any(pauses) && pass.steps().iter().any(nests)
}

/// Long loops have tests of their own, and the switch would follow a loop of forks for ever.
fn is_fair_to_ask(trace: &Trace) -> bool {
    let is_fair = |pass: &Pass| {
        pass.steps().len() < 500 && !crashes_the_switch(pass) && !goes_on_after_suspending(pass)
    };
    trace.passes().len() < 30 && trace.passes().iter().all(is_fair)
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn random_tables_give_the_switchs_actions() {
    let switch = Switch::start();
    oracle::wire(&switch, &lab::datapath(), lab::tunnel_columns);
    let (mut score, mut passed_over) = (Score::default(), 0);
    let mut seeds = first_seed()..;
    while let Some(seed) = seeds.next().filter(|_| score.packets < packets_wanted()) {
        println!("seed {seed}");
        let mut random = Random::new(seed);
        let tables = random.tables();
        for bridge in tables.datapath.bridges() {
            oracle::install(&switch, bridge, &tables.groups);
        }
        for _ in 0..PACKETS_FOR_EACH_TABLE {
            let probe = random.probe();
            let trace = probe.trace(&tables.datapath);
            if is_fair_to_ask(&trace) {
                score.compare(&switch, &tables.datapath, &probe);
            } else {
                passed_over += 1;
            }
        }
    }
    println!("{score:?}; {passed_over} packets passed over");
    assert!(passed_over < score.packets / 3);
    assert!(score.forwarding > score.passes / 3 && score.passes > score.packets * 21 / 20);
    assert!(score.equal_megaflows > score.passes * 3 / 4);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn rare_corners_are_the_switchs() {
    let switch = Switch::start();
    oracle::wire(&switch, &lab::datapath(), lab::tunnel_columns);
    let packet = "in_port=1,tcp,ct_state=trk|est,ct_nw_proto=6,ct_nw_dst=10.0.0.9";
    let exits = "actions=exit";
    for [main, side] in [
        ["actions=write_actions(controller)", ""],
        ["actions=write_actions(output:2),goto_table:1\ntable=1 actions=exit", ""],
        ["ip actions=output:10,ct(table=1),ct(table=1)\ntable=1 actions=output:2", exits],
        ["actions=output:10,output:2", "ip actions=ct(commit,nat(src=10.0.0.9)),output:1"],
        ["actions=set_field:fd00::9->tun_ipv6_dst,set_field:7->tun_id,output:5", ""],
        [
            "ip,ct_state=+est actions=resubmit(,1,ct)\ntable=1,ip,nw_dst=10.0.0.9 actions=output:2",
            "",
        ],
    ] {
        let mut datapath = lab::datapath();
        add_flows(&mut datapath, "main", main);
        add_flows(&mut datapath, "side", side);
        datapath.bridges().for_each(|bridge| oracle::install(&switch, bridge, ""));
        Score::default().compare(&switch, &datapath, &Probe::new("main", packet));
    }
}
