//! Each case adds one line to a valid document, and must be blamed for it.

use flowsnap_engine::{Config, Snapshot};

use crate::validated;

const VALID: &str = "\
bridges.ex = {}
bridges.own = { mode = 'flows' }
bridges.theirs = { external = true }
hosts.bare = {}
hosts.far = { vtep = '192.0.2.2' }
networks.blue = { vni = 100 }
networks.red = { provider = { bridge = 'ex', vlan = 7 } }
groups.web = {}
flow_sets.a = { bridge = 'own', flows = ['ip,actions=drop'] }
ports.a = { network = 'blue', mac = '02:00:00:00:00:01', ips = ['10.0.0.1'], ofport = 5 }
ports.b = { bridge = 'ex', type = 'vxlan', options = { remote_ip = '192.0.2.2' } }
";

#[track_caller]
fn refused(line: &str, path: &str, words: &str) {
    let Err(error) = validated(&format!("{VALID}{line}")) else {
        panic!("accepted: {line}");
    };
    assert_eq!(error.path(), path, "{error}");
    assert!(error.to_string().contains(words), "{error}");
    assert!(error.suggestion().is_some(), "{error}");
    assert_eq!(error.location().unwrap().line, VALID.lines().count() + 1, "{error}");
}

#[track_caller]
fn guest_refused(keys: &str, key: &str, words: &str) {
    let line = format!("ports.z = {{ network = 'blue', mac = '02:00:00:00:00:02', {keys} }}");
    refused(&line, &format!("ports.z.{key}"), words);
}

#[track_caller]
fn plain_refused(keys: &str, key: &str, words: &str) {
    refused(&format!("ports.z = {{ bridge = 'ex', {keys} }}"), &format!("ports.z.{key}"), words);
}

#[track_caller]
fn rule_refused(keys: &str, key: &str, words: &str) {
    let line = format!("groups.z.rules = [{{ direction = 'egress', {keys} }}]");
    refused(&line, &format!("groups.z.rules[0].{key}"), words);
}

#[test]
fn a_move_needs_two_hosts_that_its_network_reaches() {
    guest_refused("moving_to = 'far'", "moving_to", "needs a `host`");
    guest_refused("host = 'far', moving_to = 'far'", "moving_to", "on host `far` already");
    guest_refused("host = 'far', moving_to = 'nowhere'", "moving_to", "`nowhere`");
    guest_refused("host = 'far', moving_to = 'bare'", "moving_to", "`bare` has no `vtep`");
    refused("ports.z = { bridge = 'ex', moving_to = 'far' }", "ports.z.moving_to", "on a network");
    let alone = "networks.alone = {}
        ports.z = { network = 'alone', mac = '02:00:00:00:00:02', host = 'far', moving_to = 'bare' }";
    let error = validated(&format!("{VALID}{alone}")).unwrap_err();
    assert!(error.to_string().contains("`alone` stays on one host"), "{error}");
}

#[test]
fn unknown_keys_and_wrong_values() {
    refused("netwroks.z = {}", "netwroks", "did you mean `networks`?");
    refused("format = 2", "format", "reads format 1");
    refused("mirrors.m = { output = 'a' }", "mirrors.m.ports", "watches no port");
    refused("groups.z = {", "", "not valid TOML");
    refused("groups.'a b' = {}", "groups.\"a b\"", "contains ' '");
    refused("groups._z = {}", "groups._z", "starts with punctuation");
    refused("bridges.z.mode = 'flow'", "bridges.z.mode", "did you mean `flows`?");
    refused("bridges.a-very-long-bridge = {}", "bridges.a-very-long-bridge", "15 bytes");
    refused("bridges.z = { external = true, mode = 'flows' }", "bridges.z.mode", "external");
    refused("networks.z.vni = 16777216", "networks.z.vni", "1 to 16777215");
    refused("networks.z.vni = 1.5", "networks.z.vni", "found a fraction");
    refused("ports.z = {}", "ports.z", "neither");
    refused("ports.z.network = 'blue'", "ports.z.mac", "needs a `mac`");
    refused("ports.z = { network = 'blue', mac = '01:00:5e:00:00:01' }", "ports.z.mac", "unicast");
    refused("ports.a-very-long-port-name.bridge = 'ex'", "ports.a-very-long-port-name", "iface_id");
    guest_refused("gropus = []", "gropus", "did you mean `groups`?");
    guest_refused("ips = '10.0.0.2'", "ips", "square brackets");
    guest_refused("ips = ['10.0.0.2/24']", "ips[0]", "leave out the length");
    guest_refused("ips = ['10.0.0.2', '010.0.0.3']", "ips[1]", "octal");
    guest_refused("tag = 5", "tag", "plain ports");
    guest_refused("ofport = 0", "ofport", "1 to 65279");
    guest_refused("iface_id = 'x', type = 'internal'", "type", "iface_id");
    plain_refused("type = 'patch'", "options", "`peer`");
    plain_refused("bfd = { enabled = true }", "bfd.enabled", "did you mean `enable`?");
    plain_refused("options = { a = \"\\u0000\" }", "options.a", "NUL");
}

#[test]
fn dangling_references() {
    guest_refused("groups = ['wbe']", "groups", "did you mean `web`?");
    guest_refused("host = 'elsewhere'", "host", "declare it under `hosts`");
    rule_refused("remote_group = 'gone'", "remote_group", "no group `gone`");
    rule_refused("remote_set = 'web'", "remote_set", "no address set `web`");
    refused("networks.z.provider.bridge = 'up'", "networks.z.provider.bridge", "no bridge `up`");
    let claim = "expect.z = { from = 'a', to = 'c', protocol = 'icmp', verdict = 'deny' }";
    refused(claim, "expect.z.to", "no port `c`");
}

#[test]
fn things_used_twice() {
    refused("ports.z = { network = 'blue', mac = '02:00:00:00:00:01' }", "ports.z.mac", "port `a`");
    guest_refused("ips = ['10.0.0.1']", "ips", "port `a`");
    guest_refused("ofport = 5", "ofport", "port `a`");
    guest_refused("interface = 'a'", "interface", "port `a`");
    guest_refused("interface = 'ex'", "interface", "bridge `ex`");
    guest_refused("interface = 'br-int'", "interface", "networks' bridge");
    refused("networks.z.vni = 100", "networks.z.vni", "network `blue`");
    refused(
        "networks.z.provider = { bridge = 'ex', vlan = 7 }",
        "networks.z.provider.vlan",
        "`red`",
    );
    refused("hosts.z.vtep = '192.0.2.2'", "hosts.z.vtep", "host `far`");
    let flows = "flow_sets.z = { bridge = 'own', flows = ['ip,actions=output:1'] }";
    refused(flows, "flow_sets.z.flows", "flow set `a`");
    plain_refused("type = 'vxlan', options.remote_ip = '192.0.2.2'", "options", "port `b`");
    plain_refused(
        "type = 'vxlan', options = { remote_ip = 'flow', key = 'flow' }",
        "options",
        "overlay",
    );
    plain_refused(
        "type = 'vxlan', options = { remote_ip = '192.0.2.2', key = 100 }",
        "options",
        "overlay",
    );
}

#[test]
fn nothing_fails_open() {
    rule_refused("protocol = 'tcp', ports = ''", "ports", "empty");
    rule_refused("protocol = 'tcp', ports = []", "ports", "empty");
    rule_refused("protocol = 'tcp', ports = '80,'", "ports", "not a port");
    rule_refused("protocol = 'tcp', ports = 65536", "ports", "not a port");
    rule_refused("protocol = 'tcp', ports = '90-80,85'", "ports", "write 80-90");
    rule_refused("remote = ''", "remote", "empty");
    rule_refused("remote_group = ''", "remote_group", "no group");
    rule_refused("ports = 22", "ports", "needs a protocol");
    rule_refused("protocol = 'gre', ports = 22", "ports", "cannot match");
    rule_refused("protocol = 0", "protocol", "any protocol");
    rule_refused("protocol = 'ah'", "protocol", "extension header");
    rule_refused("protocol = 'icmp', icmp_type = 8", "icmp_type", "needs a family");
    rule_refused("protocol = 'icmp', family = 'ipv4', icmp_code = 0", "icmp_code", "needs a type");
    rule_refused("family = 'ipv4', icmp_type = 8", "icmp_type", "protocol");
    rule_refused("family = 'ipv4', remote = '::/0'", "remote", "not an ipv4 prefix");
    rule_refused("remote = '10.0.0.0/8', remote_group = 'web'", "remote_group", "both");
    rule_refused("priority = 1001", "priority", "0 to 1000");
    guest_refused("port_security = false, groups = ['web']", "groups", "port security");
    plain_refused("groups = ['web']", "groups", "on a network");
}

#[test]
fn objects_that_do_not_fit_together() {
    guest_refused("host = 'bare'", "host", "no `vtep`");
    refused("hosts.a.vtep = '2001:db8::1'", "hosts.a.vtep", "IP version");
    refused("networks.z = { vni = 5, provider.bridge = 'ex' }", "networks.z.provider", "both");
    refused(
        "networks.z.provider.bridge = 'br-int'",
        "networks.z.provider.bridge",
        "networks' bridge",
    );
    refused("ports.z.bridge = 'br-int'", "ports.z.bridge", "networks' bridge");
    refused("ports.z.bridge = 'theirs'", "ports.z.bridge", "external");
    refused("flow_sets.z.bridge = 'ex'", "flow_sets.z.bridge", "not in mode `flows`");
    refused("bridges.br-int.mode = 'learning'", "bridges.br-int.mode", "no bridge is in mode");
}

#[test]
fn what_may_repeat_is_accepted() {
    let more = "\
        ports.c = { network = 'red', mac = '02:00:00:00:00:01', ips = ['10.0.0.1'], host = 'bare' }\n\
        ports.d = { network = 'blue', mac = '02:00:00:00:00:02', address_pairs = [{ ip = '10.0.0.1' }] }\n\
        ports.e = { bridge = 'ex', ofport = 5 }\n\
        ports.f = { bridge = 'ex', interface = 'a', host = 'far' }\n\
        flow_sets.b = { bridge = 'own', flows = ['ip,actions=drop'] }\n";
    let config = Config::from_toml(&format!("{VALID}{more}")).unwrap();
    assert_eq!(Snapshot::new(&config, None).unwrap().ports().len(), 6);
    // On that host, `a` and `f` are both local.
    assert_eq!(Snapshot::new(&config, Some("far")).unwrap_err().path(), "ports.f.interface");
}

#[test]
fn the_faults_of_several_objects_come_together() {
    let error = validated("networks.a.vni = 0\nnetworks.b = {}\nports.c = {}").unwrap_err();
    let lines = [&error, &error.others()[0]].map(|fault| fault.location().unwrap().line);
    assert_eq!(lines, [1, 3]);
}

#[test]
fn the_blamed_item_of_a_sorted_list_is_marked() {
    let port = "[ports.z]\nnetwork = 'blue'\nmac = '02:00:00:00:00:02'\n";
    let text = format!("{VALID}{port}ips = [\n  '10.0.0.9',\n  '10.0.0.1/32',\n]");
    let error = validated(&text).unwrap_err();
    let place = error.location().unwrap();
    assert_eq!((place.column, &place.text[place.span.clone()]), (3, "'10.0.0.1/32'"));
}

#[test]
fn an_empty_list_of_trunks_does_not_open_every_vlan() {
    plain_refused("trunks = []", "trunks", "empty");
}

#[test]
fn controls_that_could_not_work() {
    guest_refused("limits = { connections = 0 }", "limits.connections", "1 to 1000000000");
    guest_refused("limits = { egress_mbps = 1 }", "limits.egress_mbps", "`egress_kbps`");
    guest_refused(
        "port_security = false, limits.connections = 5",
        "limits.connections",
        "no rules",
    );
    guest_refused("port_security = false, log_denied = true", "log_denied", "no rules");
    plain_refused("limits.egress_pps = 5", "limits", "on a network");
    rule_refused("name = 'a b'", "name", "contains ' '");
    rule_refused("stateless = true, action = 'reject'", "stateless", "rules that allow");
    rule_refused("helper = 'sip'", "helper", "`tftp`");
    rule_refused("helper = 'ftp'", "helper", "tcp port 21");
    rule_refused("helper = 'tftp', protocol = 'udp', ports = 6969", "helper", "udp port 69");
    rule_refused("helper = 'ftp', protocol = 'tcp', stateless = true", "helper", "tracks none");
    let twice = "{ direction = 'egress', name = 'out' }";
    refused(
        &format!("groups.z.rules = [{twice}, {twice}]"),
        "groups.z.rules[1].name",
        "earlier rule",
    );
    let claim = "expect.z = { from = 'a', to = '10.0.0.2', protocol = 'icmp', verdict = 'reject' }";
    refused(claim, "expect.z.verdict", "write `deny`");
}

#[test]
fn the_first_stored_format_holds_no_control() {
    let format = |line: String| {
        let config = Config::from_toml(&format!("networks.blue = {{}}\n{line}")).unwrap();
        assert_eq!(Config::from_json(&config.to_json()).unwrap(), config);
        flowsnap_engine::format_of_config(&config)
    };
    let rule = |keys| format(format!("groups.z.rules = [{{ direction = 'egress', {keys} }}]"));
    assert_eq!(["action = 'deny'", "log = false"].map(rule), [1, 1]);
    let later =
        ["action = 'reject'", "name = 'a'", "log = true", "audit = true", "stateless = true"];
    assert_eq!(later.map(rule), [2; 5]);
    let port = |keys| {
        format(format!("ports.z = {{ network = 'blue', mac = '02:00:00:00:00:01', {keys} }}"))
    };
    assert_eq!(["limits = {}", "limits.egress_pps = 1", "log_denied = true"].map(port), [1, 2, 2]);
}
