use std::net::Ipv4Addr;

use flowsnap_engine::{
    AddressSet, Bridge, BridgeMode, ConfigErrorKind, Host, Kind, Load, Network, Numbering, Port,
    SetChange, Transaction, Version,
};

use crate::{BASE, change, config, draft, guest, mac};

#[test]
fn only_the_outcome_is_validated() {
    let mut draft = draft(BASE, Numbering::Engine);
    let port_before_network = change(|c| {
        c.put_port("red1", Port::on("red", mac(1))).put_network("red", Network::local())
    });
    assert_eq!(draft.apply(&port_before_network), Ok(Version::new(2)));
    draft.apply(&change(|c| c.put_port("web2", guest(2)))).unwrap();
    let swap = change(|c| c.put_port("web1", guest(2)).put_port("web2", guest(1)));
    assert_eq!(draft.apply(&swap), Ok(Version::new(4)));
}

#[test]
fn an_object_in_use_cannot_go() {
    let mut draft = draft(BASE, Numbering::Engine);
    let before = draft.snapshot();
    let error =
        draft.apply(&change(|c| c.put_port("b", guest(2)).delete_group("web"))).unwrap_err();
    assert_eq!(error.path(), "ports.web1.groups");
    assert_eq!(draft.snapshot(), before);
    draft.apply(&change(|c| c.delete_group("web").delete_port("web1"))).unwrap();
    assert!(draft.snapshot().members("web").is_empty());
}

#[test]
fn a_change_that_breaks_an_untouched_object_is_refused() {
    let more = "[hosts.far]\nvtep = '192.0.2.2'\n[bridges.own]\nmode = 'flows'\n\
        [flow_sets.mine]\nbridge = 'own'";
    let mut draft = draft(&format!("{BASE}{more}"), Numbering::Engine);
    draft.apply(&change(|c| c.put_port("far1", guest(2).with_host("far")))).unwrap();
    let second = Bridge::new().with_mode(BridgeMode::Networks);
    for (transaction, path) in [
        (change(|c| c.put_host("far", Host::new())), "ports.far1.host"),
        (change(|c| c.delete_host("far").put_host("far", Host::new())), "ports.far1.host"),
        (change(|c| c.put_bridge("own", Bridge::new())), "flow_sets.mine.bridge"),
        (
            change(|c| c.put_bridge("br-int", Bridge::new()).put_bridge("z", second)),
            "bridges.z.mode",
        ),
    ] {
        assert_eq!(draft.apply(&transaction).unwrap_err().path(), path);
    }
}

#[test]
fn a_missing_object_and_a_stale_version_have_their_own_kinds() {
    let mut draft = draft(BASE, Numbering::Engine);
    let mut kind = |transaction| draft.apply(&transaction).map_err(|error| error.kind());
    assert_eq!(kind(change(|c| c.delete_port("nobody"))), Err(ConfigErrorKind::NotFound));
    let addresses = change(|c| c.add_addresses("none", [Ipv4Addr::LOCALHOST]));
    assert_eq!(kind(addresses), Err(ConfigErrorKind::NotFound));
    let first = change(|c| c.delete_if_exists(Kind::Port, "nobody").expect_version(Version::FIRST));
    assert_eq!(kind(first.clone()), Ok(Version::new(2)));
    assert_eq!(kind(first), Err(ConfigErrorKind::VersionMismatch));
}

#[test]
fn a_claim_binds_no_later_change() {
    let claim = "[expect.e]\nfrom = 'web1'\nto = '10.0.0.2'\nprotocol = 'icmp'\nverdict = 'deny'";
    let mut draft = draft(&format!("{BASE}{claim}"), Numbering::Engine);
    draft.apply(&change(|c| c.delete_port("web1"))).unwrap();
    let dangling = draft.snapshot().config().clone();
    assert!(flowsnap_engine::Snapshot::new(&dangling, None).is_ok());
    let replace = Transaction::replace(dangling);
    draft.apply(&replace).unwrap();
    draft.apply(&change(|c| c.delete(Kind::Expectation, "e"))).unwrap();
    assert_eq!(draft.apply(&replace).unwrap_err().path(), "expect.e.from");
}

#[test]
fn replacing_with_the_same_document_shares_everything() {
    let mut draft = draft(BASE, Numbering::Engine);
    let before = draft.snapshot();
    draft.apply(&Transaction::replace(config(BASE))).unwrap();
    let after = draft.snapshot();
    assert!(after.ports().ptr_eq(before.ports()) && after.groups().ptr_eq(before.groups()));
    assert!(after.devices().ptr_eq(before.devices()) && after.links().ptr_eq(before.links()));
}

#[test]
fn a_replaced_address_set_shares_its_addresses_with_the_old_one() {
    let set = |count| (0..count).map(Ipv4Addr::from).collect::<AddressSet>();
    let mut draft = draft(BASE, Numbering::Engine);
    let mut after = |transaction| {
        draft.apply(&transaction).unwrap();
        draft.snapshot().address_sets().get("s").unwrap().addresses().clone()
    };
    let old = after(change(|c| c.put_address_set("s", set(5000))));
    let new = after(change(|c| c.put_address_set("s", set(5001))));
    let shared = old.iter().zip(new.iter()).filter(|(a, b)| std::ptr::eq(*a, *b)).count();
    assert!(shared > 4900, "only {shared} addresses are shared");

    let (gone, come) = (Ipv4Addr::from(7), Ipv4Addr::LOCALHOST);
    let edited = after(change(|c| c.remove_addresses("s", [gone]).add_addresses("s", [come])));
    let (gone, come) = (gone.into(), come.into());
    assert!(new.diff(&edited).eq([SetChange::Removed(&gone), SetChange::Added(&come)]));
}

#[test]
fn a_networks_load_counts_local_ports_group_lists_and_other_hosts() {
    let mut draft = draft(BASE, Numbering::Engine);
    let mut more = change(|c| c.put_host("far", Host::at([192, 0, 2, 2])));
    more.put_port("b", guest(2).group("web")).put_port("c", guest(3));
    more.put_port("d", guest(4).with_host("far")).put_port("e", guest(5).with_host("far"));
    draft.apply(&more).unwrap();
    let snapshot = draft.snapshot();
    assert_eq!(snapshot.load("blue"), Load { local_ports: 3, group_lists: 2, remote_hosts: 1 });
    assert_eq!(snapshot.ports_on("blue").len(), 5);
    assert!(snapshot.members("web").iter().eq(&["b", "web1"]));
    assert!(snapshot.ports_of("far").iter().eq(&["d", "e"]));
}
