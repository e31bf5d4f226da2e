//! `Builder::state`.

use std::fs;
use std::path::Path;

use flowsnap::state::{Error, Folder};
use flowsnap::{Builder, CommitError, Config, Flowsnap, StartError, Transaction, Version};
use flowsnap_testkit::Switch;

use crate::{adding_network, block_on, networks};

const GUEST: &str = "networks.blue = {}
ports.vm = { network = 'blue', mac = '02:00:00:00:00:01', ips = ['10.0.0.1'], type = 'internal' }";

fn builder(toml: &str, dir: &Path) -> Builder {
    Flowsnap::builder(Config::from_toml(toml).unwrap()).embedded().state(dir)
}

fn start(toml: &str, dir: &Path) -> Flowsnap {
    block_on(builder(toml, dir).start()).unwrap()
}

#[test]
fn the_first_configuration_is_stored_and_later_ones_give_way_to_the_folder() {
    let dir = tempfile::tempdir().unwrap();
    drop(block_on(builder("networks.blue = {}", dir.path()).version(Version::new(7)).start()));
    let second = start("networks.red = {}", dir.path());
    assert_eq!(block_on(second.commit(adding_network("green"))).unwrap(), Version::new(8));
    drop(second);

    let third = start("", dir.path());
    assert_eq!(networks(&third), ["blue", "green"]);
    assert_eq!(third.snapshot().version(), Version::new(8));
}

#[test]
fn an_empty_configuration_is_stored_only_if_it_is_meant() {
    let dir = tempfile::tempdir().unwrap();
    assert!(!start("", dir.path()).has_stored_config());
    let seeded = start("networks.blue = {}", dir.path());
    assert_eq!(networks(&seeded), ["blue"]);
    block_on(seeded.commit(Transaction::replace(Config::new()))).unwrap();
    drop(seeded);
    assert_eq!(networks(&start("networks.blue = {}", dir.path())), [""; 0]);

    let other = tempfile::tempdir().unwrap();
    block_on(builder("", other.path()).allow_empty(true).start()).unwrap();
    assert_eq!(Folder::open(other.path()).unwrap().config(), Some(&Config::new()));
}

#[test]
fn a_folder_that_is_in_use_or_damaged_stops_the_start() {
    let dir = tempfile::tempdir().unwrap();
    let refusal = || block_on(builder("", dir.path()).start()).unwrap_err();
    let holder = start(GUEST, dir.path());
    assert!(matches!(refusal(), StartError::State(Error::InUse { .. })));
    drop(holder);

    fs::write(dir.path().join("state.redb"), "notes").unwrap();
    assert!(matches!(refusal(), StartError::State(Error::Damaged { .. })));
    assert_eq!(fs::read(dir.path().join("state.redb")).unwrap(), b"notes");
}

#[test]
fn a_batch_that_the_persist_step_refuses_does_not_reach_the_folder() {
    let dir = tempfile::tempdir().unwrap();
    let picky = builder("", dir.path()).persist(|_, after| match after.networks().get("red") {
        Some(_) => Err("no red".into()),
        None => Ok(()),
    });
    let switch = block_on(picky.start()).unwrap();
    block_on(switch.commit(adding_network("blue"))).unwrap();
    let refused = block_on(switch.commit(adding_network("red")));
    assert!(matches!(refused, Err(CommitError::NotStored(_))), "{refused:?}");
    drop(switch);
    assert_eq!(networks(&start("", dir.path())), ["blue"]);
}

#[test]
fn a_start_that_fails_stores_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let refused = block_on(builder(GUEST, dir.path()).ovs(dir.path().join("no-switch")).start());
    assert!(matches!(refused, Err(StartError::Switch(_))), "{refused:?}");
    assert_eq!(networks(&start("networks.red = {}", dir.path())), ["red"]);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_plan_reads_a_folder_that_is_in_use_and_makes_none() {
    let (dir, ovs) = (tempfile::tempdir().unwrap(), Switch::start());
    let plan = |toml, dir: &Path| block_on(builder(toml, dir).ovs(ovs.dir()).plan()).unwrap();
    let missing = dir.path().join("missing");
    let from_the_builder = plan(GUEST, &missing);
    assert!(!missing.exists());

    let _holder = start(GUEST, dir.path());
    assert_eq!(plan("", dir.path()), from_the_builder);
    assert_ne!(plan("", &missing), from_the_builder);
}
