//! Flows that several owners want.

use std::fmt::Write;

use flowsnap_compile::{Compile, Origin};
use flowsnap_engine::{Group, Rule, Transaction};
use flowsnap_flow::{Field, Flow};

use crate::Compiled;

const PORT: &str = "[networks.net]
[ports.vm]
network = 'net'
mac = '02:00:00:00:00:01'
groups = ['a', 'b']
";

#[test]
fn a_shared_flow_names_all_its_owners_and_goes_with_the_last() {
    let web = || Rule::ingress().with_protocol(6).port(80);
    let mut compiled = Compiled::from_toml(&format!("{PORT}[groups.a]\n[groups.b]\n"));
    let mut put = |name, group| compiled.commit(Transaction::new().put_group(name, group));
    assert_eq!(put("a", Group::new().rule(web())), 2);
    assert_eq!(put("a", Group::new().rule(web()).rule(web())), 0);

    let flow =
        compiled.flows().find(|flow| flow.key.matches.get(Field::TcpDst).value == 80).unwrap();
    let table = compiled.program.tables().get("br-int").unwrap();
    let owners = ["rule 1 of group a", "rule 2 of group a"];
    assert!(table.origins(&flow.key).map(Origin::to_string).eq(owners));

    let mut put = |name, group| compiled.commit(Transaction::new().put_group(name, group));
    assert_eq!(put("a", Group::new().rule(web())), 0);
    assert_eq!(put("a", Group::new()), 2);
}

#[test]
fn a_rule_that_comes_and_goes_a_thousand_times_leaves_nothing_behind() {
    let from = |group| {
        Group::new().rule(Rule::ingress().with_protocol(6).port(80).with_remote_group(group))
    };
    let mut compiled = Compiled::from_toml(&format!("{PORT}[groups.a]\n[groups.b]\n"));
    compiled.commit(Transaction::new().put_group("a", from("a")));
    let before = compiled.program.clone();
    for group in [from("b"), Group::new()].iter().cycle().take(2000) {
        compiled.draft.apply(Transaction::new().put_group("b", group.clone())).unwrap();
        compiled.program = compiled.program.next(&compiled.draft.snapshot());
    }
    assert_eq!(compiled.catch_up(), 0);
    assert!(compiled.program.tables() == before.tables());
}

#[test]
fn an_address_in_five_thousand_sets_is_split_over_flows_that_fit_a_message() {
    let document = |sets| {
        (0..sets).fold(format!("{PORT}[groups.b]\n"), |mut toml, set| {
            writeln!(toml, "[address_sets.s{set}]\naddresses = ['192.0.2.1']").unwrap();
            let rule = format!("direction = 'ingress'\nfamily = 'ipv4'\nremote_set = 's{set}'");
            writeln!(toml, "[[groups.a.rules]]\n{rule}").unwrap();
            toml
        })
    };
    let is_address = |flow: &&Flow| flow.key.matches.get(Field::Ipv4Src).value == 0xc000_0201;
    let mut compiled = Compiled::from_toml(&document(5000));
    let mut sizes: Vec<_> =
        compiled.flows().filter(is_address).map(|flow| flow.actions.len()).collect();
    sizes.sort_unstable();
    assert_eq!(sizes, [904, 2048, 2048]);

    compiled.reload(&document(2));
    assert_eq!(compiled.flows().filter(is_address).count(), 1);
}
