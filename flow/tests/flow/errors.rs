//! Bad text gets its token, a cause and a mend.

use flowsnap_flow::Parser;

/// A flow, the token that is blamed, and words of the suggestion.
const REFUSED: &[(&str, &str, &str)] = &[
    ("nw_src=10.0.0.1 actions=drop", "nw_src=10.0.0.1", "add `ip`"),
    ("ip,tp_dst=22 actions=drop", "tp_dst=22", "`tcp`, `udp`"),
    ("ipv6,nw_dst=10.0.0.1 actions=drop", "nw_dst=10.0.0.1", "add `ip`"),
    ("ip,ct_state=+trk+est,ct_tp_dst=1 actions=drop", "ct_tp_dst=1", "ct_nw_proto"),
    ("ip,ct_state=+trk,ct_nw_proto=6 actions=drop", "ct_nw_proto=6", "+trk+est"),
    ("vlan_tci=0x3000/0x3000 actions=drop", "vlan_tci=0x3000/0x3000", "all three"),
    ("actions=write_actions(exit)", "write_actions(exit)", "move it"),
    ("tcp,udp actions=drop", "udp", "two flows"),
    ("ip,nw_scr=10.0.0.1 actions=drop", "nw_scr", "`nw_src`"),
    ("priorty=5 actions=drop", "priorty", "`priority`"),
    ("priority=70000 actions=drop", "70000", "0 to 65535"),
    ("table=254 actions=drop", "254", "0 to 253"),
    ("table=acl actions=drop", "acl", "--no-names"),
    ("ip,nw_src=10.0.0.256 actions=drop", "10.0.0.256", "10.0.0.1"),
    ("ip,nw_src=10.0.0.0/33 actions=drop", "33", "0 to 32"),
    ("ip,nw_proto=6/1 actions=drop", "nw_proto=6/1", "exact"),
    ("ct_state=+trk+estt actions=drop", "estt", "`est`"),
    ("in_port=eth0 actions=drop", "eth0", "number"),
    ("ip,nw_src=10.0.0.1", "ip,nw_src=10.0.0.1", "actions="),
    ("delete ip actions=drop", "delete", "should exist"),
    ("actions=outptu:1", "outptu:1", "`output`"),
    ("actions=output:65280", "65280", "65279"),
    ("actions=drop,output:1", "drop", "remove"),
    ("actions=sample(probability=1)", "sample(probability=1)", "do without"),
    ("actions=ct(commit)", "ct(commit)", "`ip` or `ipv6`"),
    ("ip actions=ct(commit", "(commit", "`)`"),
    ("ip actions=ct(comit)", "comit", "`commit`"),
    ("ip actions=ct(nat(src=10.0.0.1))", "ct(nat(src=10.0.0.1))", "`commit`"),
    ("ip actions=set_field:1->ct_mark", "set_field:1->ct_mark", "exec"),
    ("actions=write_actions(pop_vlan)", "pop_vlan", "vlan_tci"),
    ("dl_vlan=1 actions=set_field:5->vlan_vid", "5", "0x1005"),
    ("actions=load:256->reg0[0..7]", "256", "0 to 255"),
    ("actions=load:1->reg0[30..32]", "reg0[30..32]", "reg0[0..31]"),
    ("actions=move:reg0->metadata", "move:reg0->metadata", "width"),
    ("table=5 actions=goto_table:5", "goto_table:5", "resubmit"),
    ("actions=goto_table:5,output:1", "output:1", "order"),
    ("actions=conjunction(1,1/2),output:1", "conjunction(1,1/2),output:1", "conj_id"),
    ("actions=conjunction(1,3/2)", "conjunction(1,3/2)", "from 1"),
];

#[test]
fn a_flow_set_is_refused_with_token_and_suggestion() {
    for &(text, token, mend) in REFUSED {
        let error = Parser::strict().flow(text).expect_err(text);
        assert_eq!(error.token(), token, "{text}: {error}");
        assert!(error.suggestion().is_some_and(|words| words.contains(mend)), "{text}: {error}");
    }
}

#[test]
fn an_error_knows_its_line_and_place() {
    let text = "# first\r\nip actions=drop\r\nip actions=outptu:1\r\n";
    let error = Parser::lenient().flows(text).unwrap_err();
    assert_eq!(&text[error.span()], "outptu:1");
    assert_eq!(error.to_string(), "line 3: `outptu:1`: unknown action; did you mean `output`?");
}

#[test]
fn endless_nesting_is_refused() {
    let text = format!("actions={}{}", "clone(".repeat(5000), ")".repeat(5000));
    assert_eq!(Parser::lenient().flow(&text).unwrap_err().cause(), "actions are nested too deeply");
}

#[test]
fn only_a_select_group_has_weights() {
    let group = |kind| format!("group_id=1,type={kind},bucket=weight:2,actions=output:1");
    assert_eq!(Parser::lenient().groups(&group("select")).unwrap()[0].buckets[0].weight, 2);
    assert_eq!(Parser::lenient().groups(&group("all")).unwrap_err().token(), "weight:2");
}
