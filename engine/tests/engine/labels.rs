//! Labels, on every kind.

use flowsnap_engine::{Config, Kind, Numbering, Object, Settings, Transaction, format_of_config};

use crate::{BASE, change, config, draft, validated};

const OTHER_KINDS: &str = "
    [hosts.here]
    [bridges.lab]
    mode = 'flows'
    [address_sets.staff]
    addresses = ['192.0.2.1']
    [flow_sets.none]
    bridge = 'lab'
    [ports.ids]
    bridge = 'br-int'
    [mirrors.m]
    ports = ['web1']
    output = 'ids'
    [expect.c]
    from = '192.0.2.1'
    to = 'web1'
    protocol = 'icmp'
    verdict = 'deny'
";

fn notes() -> Settings {
    [("app.example/tier", " a=b \"c\"\n"), ("enable", "TRUE")]
        .map(|(key, value)| (key.into(), value.into()))
        .into()
}

#[test]
fn an_object_of_any_kind_keeps_its_labels_as_written_and_then_needs_format_2() {
    let text = [BASE, OTHER_KINDS].concat();
    let plain = config(&text);
    assert_eq!(format_of_config(&plain), 1);
    for (kind, name) in
        Kind::ALL.iter().flat_map(|&kind| plain.names(kind).map(move |it| (kind, it)))
    {
        let mut labelled = plain.clone();
        labelled.put(name, plain.get(kind, name).unwrap().with_labels(notes()));
        assert_eq!(format_of_config(&labelled), 2);
        assert_eq!(Config::from_toml(&labelled.to_toml()).unwrap(), labelled);
        assert_eq!(Config::from_json(&labelled.to_json()).unwrap(), labelled);

        let mut draft = draft(&text, Numbering::Engine);
        let before = draft.snapshot();
        draft.apply(&Transaction::replace(labelled)).unwrap();
        let after = draft.snapshot();
        assert_eq!(after.config().get(kind, name).unwrap().labels(), &notes());
        assert_eq!(before.config().diff(after.config()).count(), 1);
        assert_eq!(before.devices(), after.devices());
    }
}

#[test]
fn an_address_set_keeps_its_labels_while_its_addresses_change() {
    let mut draft = draft("address_sets.s.labels.rack = 7", Numbering::Engine);
    draft.apply(&change(|it| it.add_addresses("s", [std::net::Ipv4Addr::LOCALHOST]))).unwrap();
    let set: Object = draft.snapshot().config().get(Kind::AddressSet, "s").unwrap();
    assert_eq!(set.to_json("s").replace(' ', "").matches(r#""labels":{"rack":"7"}"#).count(), 1);
}

#[test]
fn labels_past_a_limit_are_refused() {
    let refusal = |labels: &str| validated(&format!("[hosts.h.labels]\n{labels}")).err();
    let many = |count| String::from_iter((0..count).map(|n| format!("k{n} = 1\n")));
    let long = |bytes| format!("k = '{}'", "v".repeat(bytes));
    assert_eq!((refusal(&many(64)), refusal(&long(4096))), (None, None));
    assert_eq!(refusal(&many(65)).unwrap().path(), "hosts.h.labels");
    assert_eq!(refusal(&long(4097)).unwrap().path(), "hosts.h.labels.k");
    for key in ["", "a=b", &"k".repeat(513)] {
        assert!(refusal(&format!("'{key}' = 1")).unwrap().cause().contains("key"));
    }
}
