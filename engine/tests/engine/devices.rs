use flowsnap_engine::{
    Bridge, BridgeMode, DeviceId, Draft, Link, LinkState, Network, Numbering, Report, Snapshot,
    Version,
};
use flowsnap_flow::OfPort;

use crate::{BASE, change, config, draft, guest, mac, validated};

/// `bridge/interface=number` for each device.
fn numbers(snapshot: &Snapshot) -> String {
    let devices = snapshot.devices().iter().map(|(id, device)| {
        let number = snapshot.number(id).map_or("none".into(), |number| number.to_string());
        format!("{}/{}={number}", device.bridge, device.interface().unwrap())
    });
    devices.collect::<Vec<_>>().join(" ")
}

#[test]
fn numbers_go_by_name_around_those_that_are_asked_for() {
    let text = "bridges.x = {}\nports.c.bridge = 'x'\nports.a.bridge = 'x'\n\
        ports.b = { bridge = 'x', ofport = 1 }\nnetworks.n.provider.bridge = 'x'";
    let snapshot = validated(text).unwrap();
    assert_eq!(numbers(&snapshot), "x/a=2 x/b=1 x/c=3 br-int/_to_x=1 x/_at_x=4");
}

#[test]
fn later_ports_renumber_only_a_port_whose_number_they_ask_for() {
    let mut draft = draft(BASE, Numbering::Engine);
    let mut after = |transaction| draft.apply(&transaction).map(|_| numbers(&draft.snapshot()));
    let added = after(change(|c| c.put_port("a", guest(2)))).unwrap();
    assert_eq!(added, "br-int/a=3 br-int/web1=1 br-int/_vxlan=2");
    let asked = after(change(|c| c.put_port("b", guest(3).with_ofport(1)))).unwrap();
    assert_eq!(asked, "br-int/a=3 br-int/b=1 br-int/web1=4 br-int/_vxlan=2");
    let reused = after(change(|c| c.delete_port("a").put_port("c", guest(4)))).unwrap();
    assert_eq!(reused, "br-int/b=1 br-int/c=3 br-int/web1=4 br-int/_vxlan=2");
}

#[test]
fn the_networks_bridge_is_implied_by_networks_and_can_be_replaced() {
    assert!(validated("groups.g = {}").unwrap().bridges().is_empty());
    let mut draft = draft(BASE, Numbering::Engine);
    let other = Bridge::new().with_mode(BridgeMode::Networks);
    draft.apply(&change(|c| c.put_bridge("guests", other))).unwrap();
    assert!(draft.snapshot().bridges().keys().eq(&["guests"]));
    assert_eq!(numbers(&draft.snapshot()), "guests/web1=1 guests/_vxlan=2");
}

#[test]
fn the_tunnel_comes_with_the_first_overlay_and_starts_at_this_hosts_vtep() {
    let config = config("hosts.me.vtep = '192.0.2.1'\nnetworks.blue = {}");
    let mut draft = Draft::new(&config, Some("me"), Numbering::Engine, Version::FIRST).unwrap();
    assert!(draft.snapshot().devices().is_empty());
    draft.apply(&change(|c| c.put_network("blue", Network::overlay(5)))).unwrap();
    let snapshot = draft.snapshot();
    let options = &snapshot.devices().get(&DeviceId::Tunnel).unwrap().options;
    assert_eq!(
        format!("{options:?}"),
        r#"{"key": "flow", "local_ip": "192.0.2.1", "remote_ip": "flow"}"#
    );
}

#[test]
fn patch_ports_of_long_bridge_names_fit_and_pair_up() {
    let text = "bridges = { provider-east-1 = {}, provider-east-2 = {} }\n\
        networks.a.provider.bridge = 'provider-east-1'\n\
        networks.b.provider.bridge = 'provider-east-2'";
    let snapshot = validated(text).unwrap();
    let end = |id| snapshot.devices().get(&id).unwrap();
    let [one, two] = ["provider-east-1", "provider-east-2"].map(|bridge| {
        let (to, at) =
            (end(DeviceId::PatchTo(bridge.into())), end(DeviceId::PatchAt(bridge.into())));
        assert_eq!(at.interface().unwrap().as_str(), to.options["peer"]);
        assert_eq!(to.interface().unwrap().as_str(), at.options["peer"]);
        to.interface().unwrap()
    });
    assert!(one != two && one.len() == 15, "{one} {two}");
}

#[test]
fn a_port_begins_a_new_life_only_when_its_identity_does() {
    let mut draft = draft(BASE, Numbering::Engine);
    let elsewhere = flowsnap_engine::Port::on("red", mac(2));
    for (transaction, is_new) in [
        (change(|c| c.put_port("web1", guest(1).with_mtu(9000))), false),
        (change(|c| c.delete_port("web1").put_port("web1", guest(1).with_mtu(9000))), true),
        (change(|c| c.put_port("web1", guest(2))), true),
        (change(|c| c.put_network("red", Network::local()).put_port("web1", elsewhere)), true),
    ] {
        let version = draft.apply(&transaction).unwrap();
        let life = draft.snapshot().incarnation(&"web1".into()).unwrap();
        assert_eq!(life.since() == version, is_new, "{transaction:?}");
    }
}

#[test]
fn a_reported_number_holds_only_for_the_interface_that_it_was_reported_for() {
    let mut draft = draft(BASE, Numbering::Switch);
    let id = DeviceId::Port("web1".into());
    assert_eq!(draft.snapshot().number(&id), None);

    let mut report = Report::new();
    let link = Link::new(LinkState::Attached(OfPort::new(7)), None);
    report.set(id.clone(), draft.snapshot().devices().get(&id).unwrap(), link);
    draft.report(report);
    assert_eq!((draft.snapshot().version(), draft.snapshot().reports()), (Version::FIRST, 1));

    for (transaction, number) in [
        (change(|c| c.delete_port("web1")), None),
        (change(|c| c.put_port("web1", guest(2))), Some(OfPort::new(7))),
        (change(|c| c.put_port("web1", guest(2).with_interface("tap9"))), None),
    ] {
        draft.apply(&transaction).unwrap();
        assert_eq!(draft.snapshot().number(&id), number);
    }
}
