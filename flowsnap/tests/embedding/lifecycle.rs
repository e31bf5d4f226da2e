//! Starting, changing and stopping, alike on the embedded switch and on a real one.

use std::sync::Arc;

use flowsnap::{
    CommitError, Config, Flowsnap, Port, PortState, StartError, SwitchError, Transaction, Version,
};
use flowsnap_testkit::workload::{self, AddressSet, DefaultGroup};
use flowsnap_testkit::{DEADLINE, Switch};

fn policy() -> Config {
    Config::from_toml(&DefaultGroup { ports: 0 }.toml()).unwrap()
}

fn guest(number: u16) -> Port {
    let port = Port::on("net", workload::mac(number).parse().unwrap());
    port.ip(workload::ipv4(number)).ip(workload::ipv6(number)).group("default")
}

fn putting(number: u16, port: Port) -> Transaction {
    let mut change = Transaction::new();
    change.put_port(workload::name(number), port);
    change
}

async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, work).await.expect("an answer in time")
}

/// Guests boot from tasks of their own, which shows that the futures can move between threads.
async fn guests_come_and_go(switch: Flowsnap) {
    let switch = Arc::new(switch);
    let mut statuses = switch.subscribe();
    assert!(statuses.next().await.is_some());
    let mut boots = tokio::task::JoinSet::new();
    for number in 1..=20 {
        let switch = Arc::clone(&switch);
        boots.spawn(async move {
            switch.commit(putting(number, guest(number))).await.unwrap();
            switch.port_active(&workload::name(number)).await.unwrap();
        });
    }
    boots.join_all().await;
    assert_eq!(
        switch.status().ports().filter(|(_, state)| *state == PortState::Active).count(),
        20
    );

    let twin = switch.commit(putting(21, guest(1))).await;
    assert!(matches!(twin, Err(CommitError::Refused(_))), "{twin:?}");
    assert!(matches!(switch.port_active("vm21").await, Err(SwitchError::NoSuchPort { .. })));

    let mut change = Transaction::new();
    change.delete_port("vm1");
    let version = switch.commit(change).await.unwrap();
    while statuses.next().await.unwrap().installed_version() < Some(version) {}
    let status = switch.status();
    assert_eq!((status.port("vm1"), status.flows()), (None, switch.program().flow_count()));
    assert_eq!((switch.stats().engine.transactions, switch.stats().engine.refused), (21, 1));

    drop(switch);
    while statuses.next().await.is_some() {}
}

#[tokio::test]
async fn guests_come_and_go_on_the_embedded_switch() {
    soon(guests_come_and_go(Flowsnap::builder(policy()).embedded().start().await.unwrap())).await;
}

#[tokio::test]
#[ignore = "needs Open vSwitch: run scripts/test"]
async fn guests_come_and_go_on_a_real_switch() {
    let ovs = Switch::start();
    let starting = tokio::spawn(Flowsnap::builder(policy()).ovs(ovs.dir()).start());
    soon(guests_come_and_go(soon(starting).await.unwrap().unwrap())).await;
    assert_eq!(ovs.vsctl("list-ports br-int").lines().count(), 19);
}

#[tokio::test]
async fn there_is_no_default_switch() {
    assert!(matches!(Flowsnap::builder(policy()).start().await, Err(StartError::NoSwitch)));
}

#[tokio::test]
async fn a_change_that_cannot_be_stored_is_never_seen() {
    let builder = Flowsnap::builder(policy()).embedded().version(Version::new(40));
    let builder = builder.persist(|_, after| match after.ports().len() {
        0..=1 => Ok(()),
        _ => Err("the disk is full".into()),
    });
    let switch = builder.start().await.unwrap();

    assert_eq!(switch.commit(putting(1, guest(1))).await.unwrap(), Version::new(41));
    let second = switch.commit(putting(2, guest(2))).await;
    assert!(matches!(second, Err(CommitError::NotStored(_))), "{second:?}");
    assert_eq!(switch.snapshot().ports().len(), 1);
}

#[tokio::test]
async fn a_network_that_no_switch_could_flood_is_refused_with_its_line() {
    let mut config = policy();
    for number in 1..=8200 {
        config.put(workload::name(number), Port::on("net", workload::mac(number).parse().unwrap()));
    }
    let refusal = flowsnap::compile(&config, None).unwrap_err();
    assert_eq!((refusal.path().as_str(), refusal.location().unwrap().line), ("networks.net", 1));
    let started = Flowsnap::builder(config).embedded().start().await;
    assert!(matches!(&started, Err(StartError::Config(same)) if *same == refusal));
}

#[tokio::test]
#[ignore = "needs Open vSwitch: run scripts/test"]
async fn a_guest_can_be_awaited_before_its_device_exists() {
    let ovs = Switch::start();
    let switch = soon(Flowsnap::builder(policy()).ovs(ovs.dir()).start()).await.unwrap();
    let version = switch.commit(putting(1, guest(1).with_iface_id("vm1"))).await.unwrap();
    soon(switch.installed(version)).await.unwrap();
    assert!(matches!(switch.status().port("vm1"), Some(PortState::Pending(_))));

    ovs.plug("br-int", ["vm1"]);
    soon(switch.port_active("vm1")).await.unwrap();
    assert_eq!(ovs.flow_count("br-int"), switch.program().flow_count());
}

#[tokio::test]
#[ignore = "needs Open vSwitch: run scripts/test"]
async fn one_more_address_is_one_flow_mod_and_a_restart_is_none() {
    let ovs = Switch::start();
    let start = async |config| {
        let switch = Flowsnap::builder(config).ovs(ovs.dir()).start().await.unwrap();
        switch.installed(switch.snapshot().version()).await.unwrap();
        switch
    };
    let switch =
        soon(start(Config::from_toml(&AddressSet { addresses: 500 }.toml()).unwrap())).await;
    let before = switch.stats().ovs;
    let mut change = Transaction::new();
    change.add_addresses("big", [std::net::Ipv4Addr::new(192, 0, 2, 1)]);
    soon(switch.installed(switch.commit(change).await.unwrap())).await.unwrap();
    let after = switch.stats().ovs;
    assert_eq!((after.flow_mods - before.flow_mods, after.dumps), (1, before.dumps));

    let config = switch.snapshot().config().clone();
    drop(switch);
    let sent = soon(start(config)).await.stats().ovs;
    assert_eq!((sent.flow_mods, sent.ovsdb_transactions), (0, 0));
}
