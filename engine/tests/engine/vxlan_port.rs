//! The overlays' UDP port.

use flowsnap_engine::{
    Config, DeviceId, Draft, Host, Kind, Numbering, Port, Snapshot, format_of_config,
};

use crate::{BASE, change, config, draft};

const THREE: &str = "hosts = { a = {}, b = {}, c = {} }\nbridges.ex = {}\n";

fn three_hosts() -> Draft {
    draft(&format!("{THREE}{BASE}"), Numbering::Engine)
}

fn move_hosts(draft: &mut Draft, hosts: &[&str], port: u16) -> Result<(), Vec<String>> {
    let host = Host::new().with_vxlan_port(port);
    let moved = change(|c| hosts.iter().fold(c, |c, name| c.put_host(*name, host.clone())));
    draft.apply(&moved).map(drop).map_err(|error| {
        [&error].into_iter().chain(error.others()).map(|fault| fault.path()).collect()
    })
}

fn dst_port(draft: &Draft) -> Option<String> {
    draft.snapshot().devices().get(&DeviceId::Tunnel).unwrap().options.get("dst_port").cloned()
}

#[test]
fn hosts_change_together_or_not_at_all() {
    let mut draft = three_hosts();
    let refused = move_hosts(&mut draft, &["a", "b"], 8472).unwrap_err();
    assert_eq!(refused, ["hosts.a.vxlan_port", "hosts.b.vxlan_port"]);
    assert_eq!(dst_port(&draft), None);

    move_hosts(&mut draft, &["a", "b", "c"], 8472).unwrap();
    assert_eq!(dst_port(&draft).unwrap(), "8472");
    assert_eq!(move_hosts(&mut draft, &["d"], 4789).unwrap_err(), ["hosts.d.vxlan_port"]);
    draft.apply(&change(|c| c.delete_host("a").delete_host("b").delete_host("c"))).unwrap();
    assert_eq!(dst_port(&draft), None);
}

#[test]
fn a_document_s_odd_host_is_blamed() {
    for (hosts, odd) in [
        ("a = {}, b.vxlan_port = 1", "b"),
        ("a.vxlan_port = 1, b = {}", "a"),
        ("a = {}, b.vxlan_port = 1, c.vxlan_port = 1", "a"),
    ] {
        let error = Snapshot::new(&config(&format!("hosts = {{ {hosts} }}")), None).unwrap_err();
        assert_eq!((error.object(), error.others()), (Some((Kind::Host, odd)), &[][..]));
    }
}

#[test]
fn a_number_that_is_no_port_is_refused() {
    for number in ["0", "65536", "-1", "'udp'"] {
        let read = Config::from_toml(&format!("hosts.a.vxlan_port = {number}"));
        let error = read.and_then(|config| Snapshot::new(&config, None)).unwrap_err();
        assert_eq!(error.path(), "hosts.a.vxlan_port");
    }
}

#[test]
fn only_another_port_than_the_default_is_written_or_needs_a_newer_format() {
    let usual = config("hosts.a.vxlan_port = 4789");
    assert_eq!((usual.to_json(), format_of_config(&usual)), (config("hosts.a = {}").to_json(), 1));

    let mut other = config("hosts = { a.vxlan_port = 8472, b.vxlan_port = 8472 }");
    assert_eq!(config(&other.to_toml()), other);
    other.put("a", Host::new());
    assert_eq!(format_of_config(&other), 2);
    other.remove(Kind::Host, "b");
    assert_eq!(format_of_config(&other), 1);
}

#[test]
fn a_user_s_tunnel_clashes_only_on_the_overlays_port() {
    let tunnel = Port::plain("ex").with_type("vxlan").with_option("remote_ip", "flow");
    let tunnel = tunnel.with_option("key", "flow");
    let on_8472 = tunnel.clone().with_option("dst_port", "8472");
    let (mut draft, all) = (three_hosts(), ["a", "b", "c"]);
    draft.apply(&change(|c| c.put_port("own", on_8472.clone()))).unwrap();
    assert_eq!(move_hosts(&mut draft, &all, 8472).unwrap_err(), ["ports.own.options"]);

    move_hosts(&mut draft, &all, 9000).unwrap();
    draft.apply(&change(|c| c.put_port("own", tunnel.clone()))).unwrap();
    assert_eq!(move_hosts(&mut draft, &all, 4789).unwrap_err(), ["ports.own.options"]);
    move_hosts(&mut draft, &all, 8472).unwrap();
    let error = draft.apply(&change(|c| c.put_port("own", on_8472))).unwrap_err();
    assert!(error.cause().contains("UDP port 8472"), "{error}");
}
