//! Flow sets that are edited flow by flow.

use std::collections::BTreeMap;

use flowsnap_engine::{
    ConfigErrorKind, Draft, FlowSet, Numbering, Snapshot, Transaction, check_as_change,
};
use flowsnap_flow::{Flow, Group};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::{change, config, draft};

const BRIDGES: &str = "bridges = { one.mode = 'flows', two.mode = 'flows' }\n";

fn flow(text: &str) -> Flow {
    text.parse().unwrap()
}

fn numbered(number: usize, actions: &str) -> Flow {
    flow(&format!("reg0={number},actions={actions}"))
}

#[test]
fn a_flow_replaces_the_one_with_its_key_and_a_missing_set_is_refused() {
    let sets = "flow_sets.s = { bridge = 'one', flows = ['ip,actions=drop', 'arp,actions=drop'] }";
    let mut draft = draft(&(BRIDGES.to_owned() + sets), Numbering::Engine);
    assert_eq!(draft.snapshot().flow_sets().get("s").unwrap().flows().len(), 2);
    let absent = ["arp,actions=1", "ipv6,actions=1"].map(|text| flow(text).key);
    draft
        .apply(&change(|c| c.put_flows("s", [flow("ip,actions=1")]).remove_flows("s", absent)))
        .unwrap();
    let expected = FlowSet::new("one", [flow("ip,actions=1")]);
    assert_eq!(draft.snapshot().flow_sets().get("s").unwrap().flows(), expected.flows());

    let error = draft.apply(&change(|c| c.put_flows("other", []))).unwrap_err();
    assert_eq!(error.kind(), ConfigErrorKind::NotFound);
}

#[test]
fn a_set_that_calls_ports_by_name_is_not_edited_flow_by_flow() {
    let sets = "ports.a = { bridge = 'one', ofport = 1 }
                flow_sets.s = { bridge = 'one', flows = ['in_port=a,actions=drop'] }";
    let mut draft = draft(&(BRIDGES.to_owned() + sets), Numbering::Engine);
    let removal = change(|c| c.remove_flows("s", [flow("in_port=1,actions=drop").key]));
    assert!(draft.apply(&removal).unwrap_err().to_string().contains("by name"));
}

/// Every allocation is some work, and a walk through the flows or the sets makes many.
#[test]
fn editing_one_flow_costs_the_same_among_any_number_of_flows_and_sets() {
    let allocations = |size: usize| {
        let mut config = config(BRIDGES);
        let group: Group = "group_id=1,type=all,bucket=actions=1".parse().unwrap();
        let flows = (0..10 * size).map(|number| numbered(number, "group:1,write_actions(1)"));
        config.put("large", FlowSet::new("one", flows).with_groups([group]));
        for number in 0..size {
            config.put(
                format!("s{number}"),
                FlowSet::new("one", [numbered(number, "group:1,write_actions(1)")]),
            );
        }
        let mut draft = Draft::new(&config, None, Numbering::Engine, Default::default()).unwrap();
        let edits = [
            change(|c| c.put_flows("large", [numbered(5 * size, "resubmit(,2)")])),
            change(|c| c.remove_flows("large", [numbered(3, "drop").key])),
            change(|c| c.put_flow_set("new", FlowSet::new("one", [flow("arp,actions=group:1")]))),
        ];
        edits.map(|edit| {
            let _reader = draft.snapshot();
            allocation_counter::measure(|| _ = draft.apply(&edit).unwrap()).bytes_total
        })
    };
    let (few, many) = (allocations(20), allocations(2000));
    assert!(few.iter().zip(many).all(|(few, many)| many < 2 * few), "{few:?} and {many:?} bytes");
}

/// Sets that hold just what `model` says, made afresh.
type Model = BTreeMap<&'static str, (&'static str, Vec<Flow>, Vec<Group>)>;

fn afresh(model: &Model) -> flowsnap_engine::Config {
    let mut config = config(BRIDGES);
    for (name, (bridge, flows, groups)) in model.clone() {
        config.put(name, FlowSet::new(bridge, flows).with_groups(groups));
    }
    config
}

fn random_edit(rng: &mut SmallRng, model: &mut Model, transaction: &mut Transaction) {
    let actions = [
        "drop",
        "1",
        "group:1",
        "write_actions(1),goto_table:1",
        "resubmit(,1)",
        "ct(table=2)",
        "clear_actions",
    ];
    let (table, number) = (rng.random_range(0..2), rng.random_range(0..3));
    let actions = actions.choose(rng).unwrap();
    let table = if actions.contains("goto") { 0 } else { table };
    let flow = flow(&format!("table={table},ip,reg0={number},actions={actions}"));
    let name = *["a", "b", "c"].choose(rng).unwrap();
    match (rng.random_range(0..8), model.get_mut(name)) {
        (0..4, Some((_, flows, _))) => {
            flows.retain(|other| other.key != flow.key);
            flows.push(flow.clone());
            transaction.put_flows(name, [flow]);
        }
        (4, Some((_, flows, _))) => {
            flows.retain(|other| other.key != flow.key);
            transaction.remove_flows(name, [flow.key]);
        }
        (5, Some(_)) => {
            model.remove(name);
            transaction.delete_flow_set(name);
        }
        (_, old) => {
            let bridge = if rng.random_bool(0.8) { "one" } else { "two" };
            let flows = old.map_or(vec![flow], |(_, flows, _)| flows.clone());
            let group = "group_id=1,type=all,bucket=actions=resubmit(,1)".parse().unwrap();
            let groups = Vec::from_iter(rng.random_bool(0.3).then_some(group));
            transaction.put(name, FlowSet::new(bridge, flows.clone()).with_groups(groups.clone()));
            model.insert(name, (bridge, flows, groups));
        }
    }
}

#[test]
fn an_edit_is_refused_just_when_its_whole_outcome_would_be() {
    let mut rng = SmallRng::seed_from_u64(1);
    let (mut draft, mut model) = (draft(BRIDGES, Numbering::Engine), Model::new());
    let mut causes =
        BTreeMap::from(["different flow", "aborts", "no flow set", "already"].map(|it| (it, 0)));
    for _ in 0..1500 {
        let (mut next, mut transaction) = (model.clone(), Transaction::new());
        (0..rng.random_range(1..4))
            .for_each(|_| random_edit(&mut rng, &mut next, &mut transaction));
        let whole = afresh(&next);
        let is_valid = Snapshot::new(&whole, None).is_ok()
            && check_as_change(&whole, None, Default::default).is_ok();
        let outcome = draft.apply(&transaction);
        assert_eq!(outcome.is_ok(), is_valid, "{model:?} and {transaction:?}: {outcome:?}");
        match outcome {
            Ok(_) => model = next,
            Err(error) => {
                let text = error.to_string();
                causes.iter_mut().for_each(|(it, count)| *count += usize::from(text.contains(it)));
            }
        }
        assert_eq!(*draft.snapshot().config(), afresh(&model));
    }
    assert!(causes.values().all(|count| *count > 5), "{causes:?}");
}
