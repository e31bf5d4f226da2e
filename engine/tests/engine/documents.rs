use std::fs;
use std::io::{self, Read};

use flowsnap_engine::{
    Config, ConfigErrorKind, Family, Group, Kind, Object, Protocol, Rule, Snapshot,
};

use crate::{BASE, config, guest, validated};

const EVERY_KEY: &str = r#"
format = 1
hosts.far.vtep = "192.0.2.2"
bridges.theirs.external = true
bridges.own = { mode = "flows", datapath = "netdev", other_config = { hwaddr = "02:00:00:00:0b:01" } }
networks.blue.vni = 100
networks.red.provider = { bridge = "theirs", vlan = 200 }
address_sets.office.addresses = ["203.0.113.0/24", "2001:db8::1"]
flow_sets.mine = { bridge = "own", flows = ["priority=5,in_port=trunk,actions=output:2"] }
expect.reach = { from = "a", to = "10.0.0.2", protocol = "tcp", port = 80, verdict = "allow" }

[groups.all]
rules = [
  { direction = "egress" },
  { direction = "ingress", protocol = "udp", ports = "53,5000-5100", remote_set = "office" },
  { direction = "ingress", family = "ipv6", protocol = "icmp", icmp_type = 0, icmp_code = 0 },
  { direction = "ingress", protocol = 200, remote_group = "all" },
  { direction = "ingress", remote = "203.0.113.66", action = "deny", priority = 100 },
]

[ports]
a = { network = "blue", mac = "02:00:00:00:00:01", ips = ["10.0.0.1"], groups = ["all"], iface_id = "x" }
b = { network = "blue", mac = "02:00:00:00:00:02", host = "far", address_pairs = [{ ip = "10.1.0.0/16" }, { ip = "10.0.0.9", mac = "02:00:00:00:00:09" }] }
"c.1" = { network = "red", mac = "02:00:00:00:00:03", type = "internal", mtu = 1450, port_security = false }
trunk = { bridge = "own", trunks = [7, 5], ofport = 9, interface = "eth9" }
patch = { bridge = "own", tag = 5, type = "patch", options.peer = "other", bfd = { enable = true, min_rx = 100 } }
"#;

#[test]
fn every_key_survives_being_written_and_read_again() {
    let config = config(EVERY_KEY);
    Snapshot::new(&config, None).unwrap();
    assert_eq!(Config::from_toml(&config.to_toml()).unwrap(), config);
    assert_eq!(Config::from_json(&config.to_json()).unwrap(), config);
    let port = config.get(Kind::Port, "b").unwrap();
    assert_eq!(Object::from_json(Kind::Port, "b", &port.to_json("b")).unwrap(), port);
}

#[test]
fn the_manuals_example_is_valid() {
    let manual =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/configuration.md"));
    let manual = manual.unwrap();
    let example = manual.split("```toml").nth(1).and_then(|rest| rest.split("```").next());
    assert_eq!(validated(example.unwrap()).unwrap().ports().len(), 3);
}

#[test]
fn builders_make_the_objects_that_a_document_does() {
    let config = config(BASE);
    let rule = Rule::ingress().with_protocol(Protocol::TCP).port(80);
    assert_eq!(*config.groups().get("web").unwrap().as_ref(), Group::new().rule(rule));
    assert_eq!(*config.ports().get("web1").unwrap().as_ref(), guest(1).group("web"));
}

#[test]
fn input_as_people_save_it_reads_as_clean_input() {
    let untidy = "\u{feff}# Saved on another system\r\n\r\n\
        [ports.web1]\r\n\
        groups = [' web ', 'web']\r\n\
        ips = ['10.0.0.1/32', ' 10.0.0.1']\r\n\
        mac = '02-00-00-00-00-01'   # dashed\r\n\
        network = 'blue'\r\ntype = 'System'\r\ninterface = 'web1'\r\nport_security = 'TRUE'\r\n\
        [networks.blue]\r\nvni = '100'\r\n\
        [[groups.web.rules]]\r\ndirection = 'Ingress'\r\nprotocol = 'TCP'\r\nports = ' 80 '\r\n";
    assert_eq!(config(untidy), config(BASE));
}

fn rule(keys: &str) -> Rule {
    let config = config(&format!("groups.g.rules = [{{ direction = 'ingress', {keys} }}]"));
    config.groups().get("g").unwrap().rules()[0].clone()
}

#[test]
fn spellings_of_one_rule_are_one_rule() {
    for (one, other) in [
        ("protocol = 6", "protocol = 'tcp'"),
        ("remote = '10.0.0.1'", "remote = '10.0.0.1/32', family = 'ipv4'"),
        ("remote = '10.0.0.7/24'", "remote = '10.0.0.0/24'"),
        ("remote = '::/0'", "family = 'ipv6'"),
        ("protocol = 'icmp', family = 'ipv6'", "protocol = 58"),
        ("ports = '80-90,85-100,101,22'", "ports = [22, '80-101']"),
        ("ports = '1-65535,65535,80'", "ports = '1-65535'"),
    ] {
        assert_eq!(rule(one), rule(other), "{one}");
    }
    assert_ne!(rule("ports = '80,82'"), rule("ports = '80-82'"));
    let icmp = rule("protocol = 'icmp'");
    assert_eq!(icmp.protocol_on(Family::Ipv4), Some(Protocol::ICMP));
    assert_eq!(icmp.protocol_on(Family::Ipv6), Some(Protocol::ICMPV6));
}

#[test]
fn sound_documents_get_no_warning() {
    assert!(config(EVERY_KEY).warnings().is_empty());
    assert!(config(BASE).warnings().is_empty());
}

const WITH_FILES: &str = "bridges.own.mode = 'flows'\n\
    address_sets.office = { file = 'lists/office', addresses = ['192.0.2.9'] }\n\
    flow_sets.mine = { bridge = 'own', file = 'lists/flows' }\n";

fn load_with(addresses: &str, flows: &str) -> Result<Snapshot, flowsnap_engine::ConfigError> {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("lists")).unwrap();
    for (name, text) in
        [("c.toml", WITH_FILES), ("lists/office", addresses), ("lists/flows", flows)]
    {
        fs::write(directory.path().join(name), text).unwrap();
    }
    Snapshot::new(&Config::load(directory.path().join("c.toml"))?, None)
}

#[test]
fn lists_are_read_beside_the_document() {
    let addresses = "\u{feff}# office\r\n\r\n 192.0.2.1 # desk\r\n192.0.2.1/32\r\n2001:DB8::/32";
    let snapshot = load_with(addresses, "\u{feff}# all\r\nactions=drop\r\n").unwrap();
    let office = snapshot.address_sets().get("office").unwrap().addresses();
    assert_eq!(format!("{office:?}"), "{192.0.2.1, 192.0.2.9, 2001:db8::/32}");
    assert_eq!(snapshot.flow_sets().get("mine").unwrap().flows().len(), 1);
}

#[test]
fn a_fault_in_a_list_names_its_own_file_and_line() {
    for (addresses, flows, file, line, marked) in [
        ("192.0.2.1\n\n  192.0.2.300\n", "", "office", 3, "192.0.2.300"),
        ("", "actions=drop\nip,nw_dts=10.0.0.1,actions=drop", "flows", 2, "nw_dts"),
        ("", "\nip,actions=drop\nip actions=output:1", "flows", 3, "ip actions=output:1"),
    ] {
        let error = load_with(addresses, flows).unwrap_err();
        let place = error.location().unwrap();
        assert!(place.file.as_ref().unwrap().ends_with(file), "{error}");
        assert_eq!((place.line, &place.text[place.span.clone()]), (line, marked), "{error}");
    }
}

#[test]
fn text_from_memory_opens_no_file() {
    let error = Config::from_toml(WITH_FILES).unwrap_err();
    assert_eq!(error.path(), "address_sets.office.file");
    assert!(error.cause().contains("only in a configuration read from a file"), "{error}");
}

#[test]
fn a_missing_file_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let error = Config::load(directory.path().join("absent.toml")).unwrap_err();
    assert_eq!(error.kind(), ConfigErrorKind::Unreadable);
    assert!(error.cause().contains("absent.toml"), "{error}");
}

#[test]
fn faults_in_json_have_lines_too() {
    for (text, line, cause) in [
        ("{\n\"networks\": {\n\"a\": {\"vni\": 0}}}", 3, "out of range"),
        ("{\n\"networks\": {\"a\": {},\n\"\\u0061\": {}}}", 3, "duplicate key `a`"),
        ("{\n\"networks\": {},\n,}", 3, "not valid JSON"),
        (
            "{\"groups\": {\"g\": {\"rules\": [\n{\"direction\": \"egress\",\n\"remote\": null}]}}}",
            3,
            "null",
        ),
        (
            "{\"groups\": {\"g\": {\"rules\": [\n{\"direction\": \"egress\",\n\"ports\": null}]}}}",
            3,
            "null",
        ),
    ] {
        let error = Config::from_json(text).and_then(|c| Snapshot::new(&c, None)).unwrap_err();
        assert_eq!(error.location().unwrap().line, line, "{error}");
        assert!(error.cause().contains(cause), "{error}");
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let refusal = |input: &mut dyn Read| Config::from_reader(input, "-", None).unwrap_err();
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(refusal(&mut io::repeat(b' ')).cause().contains("256 MiB"));
    for text in [format!("{{\"a\": {}}}", nested(50_000)), format!("a = {}", nested(20))] {
        assert!(refusal(&mut text.as_bytes()).cause().contains("nested"));
    }
    assert!(refusal(&mut format!("a = {}", nested(50_000)).as_bytes()).location().is_some());
    assert!(refusal(&mut &b"\xff\xfe[\0p\0"[..]).cause().contains("UTF-16"));
}

#[test]
fn a_damaged_document_is_read_or_refused_with_a_place() {
    for text in [EVERY_KEY.to_owned(), config(EVERY_KEY).to_json()] {
        for at in (0..text.len()).step_by(7) {
            let damaged = format!("{}é{}", &text[..at], &text[at + 1..]);
            let loaded = Config::from_reader(damaged.as_bytes(), "-", None);
            if let Err(error) = loaded.and_then(|config| Snapshot::new(&config, None)) {
                let place = error.location().unwrap_or_else(|| panic!("{error}"));
                assert!(place.text.get(place.span.clone()).is_some(), "{error}");
            }
        }
    }
}

#[test]
fn a_flow_says_why_it_cannot_name_a_port() {
    for (flow, cause) in [
        ("in_port=a actions=drop", "`a` has no `ofport`"),
        ("actions=a", "`a` has no `ofport`"),
        ("actions=output:far", "not on bridge `own`"),
        ("actions=output:nobody", "no port of this name"),
    ] {
        let error = Config::from_toml(&format!(
            "ports = {{ a.bridge = 'own', far = {{ bridge = 'other', ofport = 1 }} }}
             flow_sets.s = {{ bridge = 'own', flows = '{flow}' }}"
        ));
        assert!(error.as_ref().unwrap_err().cause().contains(cause), "{error:?}");
    }
}

/// Open vSwitch 3.1 was seen to abort, or not, on these.
#[test]
fn flows_that_would_abort_the_switch_are_refused_across_flow_sets() {
    const FILL: &str = "ip actions=write_actions(output:2),goto_table:1";
    for (first, second, aborts) in [
        (FILL, "table=1,ip actions=ct(table=5)", true),
        (FILL, "table=1,ip actions=clone(ct(table=5))", true),
        (FILL, "table=1 actions=controller(pause)", true),
        ("ip actions=resubmit(,1),ct(table=5)", "table=1 actions=write_actions(output:2)", true),
        (FILL, "table=1,ip actions=ct(commit),controller", false),
        (FILL, "table=1 actions=clear_actions,goto_table:2\ntable=2,ip actions=ct(table=5)", false),
        ("ip actions=ct(table=5),write_actions(output:2)", "table=5 actions=output:2", false),
        ("ip actions=ct(table=5)", "table=5 actions=write_actions(output:2)", false),
        ("ip actions=write_actions(ct(table=5))", "table=5 actions=output:2", false),
    ] {
        let refusal = validated(&format!(
            "bridges.own.mode = 'flows'
             flow_sets.a = {{ bridge = 'own', flows = '''{first}''' }}
             flow_sets.b = {{ bridge = 'own', flows = '''{second}''' }}"
        ));
        let says_so = refusal.err().map(|error| error.cause().contains("aborts"));
        assert_eq!(says_so, aborts.then_some(true), "{first}; {second}");
    }
}

#[test]
fn mending_leaves_strings_and_line_numbers_alone() {
    let clean = config("ports.p = { bridge = 'b', options.k = \"a\u{a0}b // c,]\" }");
    let toml = "ports.p\u{a0}= { bridge = 'b', options.k =\u{a0}\"a\u{a0}b // c,]\" }";
    let json = "{\"ports\":{\"p\":{\"bridge\":\"b\",\"options\":{\"k\":\"a\u{a0}b // c,]\",}}}}";
    assert_eq!([config(toml), Config::from_json(json).unwrap()], [clean.clone(), clean]);
    let error = Config::from_json("/* one\ntwo */ {\n\"prots\": {} // three\n}").unwrap_err();
    let place = error.location().unwrap();
    assert_eq!((place.line, place.text.as_str()), (3, "\"prots\": {} // three"));
}
