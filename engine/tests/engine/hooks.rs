//! What a hook may say, and how it is stored.

use flowsnap_engine::{Config, Direction, FlowSet, Numbering, format_of_config};

use crate::{BASE, change, config, draft, validated};

fn hook(direction: &str, flows: &str) -> String {
    format!("{BASE}[flow_sets.h]\nhook = '{direction}'\nflows = '''{flows}'''\n")
}

#[track_caller]
fn refused(document: &str, words: &str) {
    let error = validated(document).expect_err(document);
    assert!(error.path().starts_with("flow_sets."), "{error}");
    assert!(error.to_string().contains(words), "{error}");
    assert!(error.suggestion().is_some() && error.location().is_some(), "{error}");
}

#[test]
fn what_could_go_around_the_rules_or_reach_the_pipeline_is_refused() {
    for direction in ["egress", "ingress"] {
        let outputs =
            ["output:1", "output:web1", "normal", "flood", "in_port", "output:reg5[0..15]"];
        for action in outputs {
            refused(&hook(direction, &format!("actions={action},next")), "cannot output");
        }
        for action in [
            "controller",
            "group:1",
            "meter:1",
            "ct(commit)",
            "ct_clear",
            "clone(output:1)",
            "exit",
            "learn(table=1)",
            "note:02",
            "dec_ttl",
            "mod_nw_ttl:255",
            "push:reg0[]",
            "pop:reg0[]",
            "mod_nw_src:10.0.0.9",
            "mod_nw_dst:10.0.0.9",
            "mod_dl_src:02:00:00:00:00:09",
            "mod_tp_dst:22",
            "mod_dl_dst:02:00:00:00:00:09",
            "push_vlan:0x8100",
            "set_field:1->metadata",
            "set_field:1->in_port",
            "set_field:1->tun_id",
            "set_field:1->pkt_mark",
            "move:reg0[]->nw_src[]",
            "move:metadata[0..31]->reg0[]",
        ] {
            refused(&hook(direction, &format!("tcp,actions={action},next")), "a hook cannot do");
        }
        for action in ["exit", "write_metadata:1", "write_actions(output:1)", "conjunction(1,1/2)"]
        {
            refused(&hook(direction, &format!("actions={action}")), "a hook cannot do");
        }
        for action in ["resubmit(,1)", "resubmit(,2)", "resubmit(1,3)", "resubmit(,3),next"] {
            refused(&hook(direction, &format!("table=2,actions={action}")), "a later table");
        }
        for field in
            ["metadata=1", "ct_state=+trk", "tun_id=1", "pkt_mark=1", "conj_id=1", "in_port:1"]
        {
            refused(&hook(direction, &format!("{field},actions=drop")), "cannot match on");
        }
        for property in ["cookie=1", "idle_timeout=1", "check_overlap"] {
            refused(&hook(direction, &format!("{property},actions=drop")), "no cookie, timeout");
        }
    }
}

#[test]
fn a_mistake_is_named_with_its_mend() {
    for (flows, words) in [
        ("ip,actions=mod_nw_tos:32", "must end in"),
        ("ip,actions=next,mod_nw_tos:32", "`next` must be the last"),
        ("actions=drop,next", "`drop` cannot stand"),
        ("tp_dst=1,actions=drop", "tp_dst"),
        ("in_port=1,actions=drop", "by its name"),
        ("in_port=nobody,actions=drop", "`nobody`"),
        ("out_port=web1,actions=drop", "before `out_port` is known"),
        ("ip,actions=drop\nip actions=next", "has the table, priority and match"),
    ] {
        refused(&hook("egress", flows), words);
    }
    let chain =
        String::from_iter((0..10).map(|it| format!("table={it},actions=goto_table:{}\n", it + 1)));
    refused(&hook("egress", &chain), "10 tables");
    refused(&(hook("egress", "") + "bridge = 'br-int'"), "cannot have `bridge`");
    refused(
        &(hook("egress", "") + "meters = 'meter=1,kbps,bands=type=drop,rate=1'"),
        "cannot have `meters`",
    );
    refused("flow_sets.h.flows = []", "`bridge` is missing");
    refused(
        &String::from_iter((0..33).map(|it| format!("flow_sets.h{it}.hook = 'egress'\n"))),
        "32 hooks",
    );
    let plain =
        hook("egress", "in_port=eth,actions=drop") + "[bridges.b]\n[ports.eth]\nbridge = 'b'";
    refused(&plain, "on no network");
}

#[test]
fn a_hook_reads_back_as_it_was_written_and_holds_on_to_its_ports() {
    let flows =
        "out_port=web1,ip,actions=mod_nw_tos:32,NEXT # marked\npriority=5 actions=goto_table:7";
    let document = hook("ingress", flows);
    let read = config(&document);
    assert_eq!(Config::from_json(&read.to_json()).unwrap(), read);
    assert_eq!(
        **read.flow_sets().get("h").unwrap(),
        FlowSet::for_hook(Direction::Ingress, flows).unwrap()
    );
    assert_eq!(format_of_config(&read), 2);

    let mut draft = draft(&document, Numbering::Engine);
    let refusal = draft.apply(&change(|it| it.delete_port("web1"))).unwrap_err();
    assert!(refusal.to_string().contains("flow set `h` uses it"), "{refusal}");
    let one_more = change(|it| it.put_flows("h", ["actions=normal".parse().unwrap()]));
    assert!(draft.apply(&one_more).unwrap_err().to_string().contains("one by one"));
}
