//! `Builder::etcd`, on a private etcd.

use flowsnap::fleet::{self, Error};
use flowsnap::{Builder, CommitError, Config, Flowsnap, StartError};
use flowsnap_testkit::{Etcd, wait_until};

use crate::{adding_network, block_on, networks};

const REPORT: &str = "/lab/~status/a";

fn host(name: &str, etcd: &Etcd) -> Builder {
    let fleet = fleet::Etcd::new([etcd.url()]).prefix("/lab");
    Flowsnap::builder(Config::new()).embedded().host(name).etcd(fleet)
}

/// Two hosts with a network and a port each. Gives the last revision.
fn fill(etcd: &Etcd) -> i64 {
    for (number, host, network) in [(1, "a", "blue"), (2, "b", "red")] {
        etcd.put(&format!("/lab/hosts/{host}"), format!(r#"{{"vtep": "192.0.2.{number}"}}"#));
        etcd.put(&format!("/lab/networks/{network}"), format!(r#"{{"vni": {number}}}"#));
        let mac = format!("02:00:00:00:00:0{number}");
        let port = format!(
            r#"{{"host": "{host}", "network": "{network}", "mac": "{mac}", "ips": ["10.0.0.1"]}}"#
        );
        etcd.put(&format!("/lab/ports/vm{number}"), port);
    }
    etcd.revision()
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn a_host_takes_its_share_and_reports_until_it_is_dropped() {
    let etcd = Etcd::start();
    let switch = block_on(host("a", &etcd).start()).unwrap();
    let (fleet, revision) = (switch.fleet().unwrap(), fill(&etcd));
    let revision = etcd.put("/lab/ports/bad", "{").max(revision);
    block_on(fleet.reached(revision));
    block_on(switch.port_active("vm1")).unwrap();
    assert_eq!(networks(&switch), ["blue"]);

    let status = fleet.status();
    assert!(status.is_connected() && status.halted().is_none(), "{status:?}");
    assert_eq!(status.installed_revision(), revision);
    assert_eq!(Vec::from_iter(status.problems().map(|it| it.key)), ["/lab/ports/bad"]);
    let installed = format!(r#""installed_revision":{revision}"#);
    wait_until("the report", || etcd.list(REPORT).values().any(|it| it.contains(&installed)));

    let local = block_on(switch.commit(adding_network("green")));
    assert!(matches!(local, Err(CommitError::Refused(_))), "{local:?}");
    drop(switch);
    assert!(etcd.list(REPORT).is_empty());
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn with_a_state_folder_it_starts_while_etcd_is_away_and_then_catches_up() {
    let (etcd, dir) = (Etcd::start(), tempfile::tempdir().unwrap());
    let start = |name| block_on(host(name, &etcd).state(dir.path()).start());
    let revision = fill(&etcd);
    block_on(start("a").unwrap().fleet().unwrap().reached(revision));
    etcd.process().kill();
    assert!(matches!(start("c"), Err(StartError::Fleet(Error::OtherHost { .. }))));

    let switch = start("a").unwrap();
    let fleet = switch.fleet().unwrap();
    block_on(switch.port_active("vm1")).unwrap();
    wait_until("the outage to show", || fleet.status().outage().is_some());

    etcd.restart();
    block_on(fleet.reached(etcd.delete("/lab/ports/vm1")));
    assert!(switch.snapshot().ports().is_empty());
}

#[test]
fn wrong_settings_stop_the_start() {
    let refusal = |host: Option<&str>, etcd| {
        let builder = Flowsnap::builder(Config::new()).embedded().etcd(etcd);
        match block_on(host.into_iter().fold(builder, Builder::host).start()) {
            Err(StartError::Fleet(error)) => error,
            other => panic!("{other:?}"),
        }
    };
    let address = Etcd::free_address();
    let at = |scheme| fleet::Etcd::new([format!("{scheme}{address}")]);
    assert!(matches!(refusal(None, at("http://")), Error::NoHost));
    assert!(matches!(refusal(Some("a"), fleet::Etcd::new([""; 0])), Error::NoUrl));
    assert!(matches!(refusal(Some("a"), at("ftp://")), Error::BadUrl { .. }));
    assert!(matches!(refusal(Some("a"), at("http://me:secret@")), Error::UserInUrl));
    assert!(matches!(refusal(Some("a"), at("http://").prefix("/")), Error::NoPrefix));
    assert!(matches!(refusal(Some("a"), at("http://").authority("")), Error::PlainUrl { .. }));
    assert!(matches!(refusal(Some("a"), at("https://").identity("x", "y")), Error::Tls { .. }));
    assert!(!format!("{:?}", at("http://").login("me", "secret")).contains("secret"));
}
