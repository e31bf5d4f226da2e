//! Flows that call ports by name.

use flowsnap_engine::{
    Config, Draft, Kind, Numbering, Object, Port, by_number, format_of, stored_json,
};

use crate::{change, config, draft};

const NAMED: &str = "
    bridges.lab.mode = 'flows'
    ports.a = { bridge = 'lab', ofport = 1 }
    ports.b = { bridge = 'lab', ofport = 2 }
    [flow_sets.f]
    bridge = 'lab'
    flows = '''
        in_port=a,actions=output:b # forth
        udp,in_port=2,actions=output:1
    '''
    groups = ['group_id=1,type=all,bucket=output:b']
";

fn meaning(draft: &Draft) -> String {
    by_number(&draft.snapshot().config().get(Kind::FlowSet, "f").unwrap()).to_json("f")
}

#[test]
fn names_stay_names_and_follow_their_ports_while_numbers_stay_numbers() {
    let mut draft = draft(NAMED, Numbering::Engine);
    let port = |number| Port::plain("lab").with_ofport(number);
    draft.apply(&change(|it| it.put_port("a", port(2)).put_port("b", port(7)))).unwrap();
    let numbered = NAMED.replace("=a,", "=2,").replace(":b", ":7");
    assert_eq!(meaning(&draft), config(&numbered).get(Kind::FlowSet, "f").unwrap().to_json("f"));

    let held = draft.snapshot().config().clone();
    assert!(held.to_json().contains("\"in_port=a,actions=output:b\""));
    assert_eq!(Config::from_json(&held.to_json()).unwrap(), held);
    assert_eq!(Config::from_toml(&held.to_toml()).unwrap(), held);
}

#[test]
fn a_set_that_is_read_alone_gets_its_numbers_when_it_is_committed() {
    let (mut draft, whole) = (draft(NAMED, Numbering::Engine), config(NAMED));
    let json = whole.get(Kind::FlowSet, "f").unwrap().to_json("f");
    let alone = |json: &str| Object::from_json(Kind::FlowSet, "f", json).unwrap();
    draft.apply(&change(|it| it.delete_flow_set("f"))).unwrap();
    draft.apply(&change(|it| it.put("f", alone(&json)))).unwrap();
    assert_eq!(*draft.snapshot().config(), whole);

    let refusal = draft.apply(&change(|it| it.put("f", alone(&json.replace("=a,", "=c,")))));
    assert!(refusal.unwrap_err().to_string().contains("flow_sets.f.flows: `c`"));
    assert_eq!(*draft.snapshot().config(), whole);
}

#[test]
fn a_named_port_cannot_go_or_lose_its_number() {
    let mut draft = draft(NAMED, Numbering::Engine);
    for (change, cause) in [
        (change(|it| it.delete_port("b")), "flow set `f` uses it"),
        (change(|it| it.put_port("b", Port::plain("lab"))), "has no `ofport`"),
    ] {
        let refusal = draft.apply(&change).unwrap_err();
        assert!(refusal.cause().contains(cause), "{refusal}");
    }
    assert_eq!(*draft.snapshot().config(), config(NAMED));
}

#[test]
fn a_store_gets_the_numbers_for_format_1_and_gives_the_names_back() {
    let set = config(NAMED.split("groups").next().unwrap()).get(Kind::FlowSet, "f").unwrap();
    let read = |json: &str| Object::from_json(Kind::FlowSet, "f", json).unwrap();
    let stored = stored_json(&set, "f");
    assert_eq!(read(&stored).to_json("f"), set.to_json("f"));
    // To release 0.1.0 it is a comment like any other.
    assert_eq!(read(&stored.replace("# flowsnap", "#")), by_number(&set));
    assert_eq!(
        [&set, &read(&stored), &read(&set.to_json("f"))].map(|it| format_of("f", it)),
        [1, 1, 2]
    );
}

#[test]
fn ports_that_the_first_release_refuses_need_the_second_format() {
    let patch = || Port::plain("br0").with_type("patch").with_option("peer", "far");
    let mac = "02:00:00:00:00:01".parse().unwrap();
    for (name, port, format) in [
        ("short", patch(), 1),
        ("longer-than-a-device-name", patch().with_interface("short"), 1),
        ("longer-than-a-device-name", patch(), 2),
        ("host0", Port::plain("br0").with_type("internal").with_mac(mac), 2),
    ] {
        assert_eq!(format_of(name, &port.into()), format, "{name}");
    }
}
