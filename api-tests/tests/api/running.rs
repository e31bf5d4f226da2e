//! A host agent's calls, from tasks and from plain threads.

use std::sync::{Arc, mpsc};
use std::thread;

use flowsnap::*;

fn guest() -> Transaction {
    let mut change = Transaction::new();
    change.put_port("vm1", Port::on("blue", MacAddr::new([2, 0, 0, 0, 0, 1])));
    change.put_network("blue", Network::local());
    change
}

/// Spawning shows that every future is `Send`.
#[tokio::test]
async fn a_task_plugs_a_guest_and_each_change_is_stored() {
    let (store, stored) = mpsc::channel();
    let builder = Flowsnap::builder(Config::new()).embedded().version(Version::new(7));
    let builder = builder.mode(ovs::Mode::Patient).adopt("br-int").allow_empty(true);
    let builder = builder.persist(move |_, after| Ok(store.send(after.version().get())?));

    let task = tokio::spawn(async move {
        let switch = builder.start().await.unwrap();
        let version = switch.commit(guest()).await.unwrap();
        switch.installed(version).await.unwrap();
        switch.port_active("vm1").await.unwrap();

        let status = switch.subscribe().next().await.unwrap();
        assert!(status.is_connected() && status.problems().next().is_none());
        assert_eq!(status.installed_version(), Some(version));
        for (name, state) in status.ports() {
            assert_eq!(state, PortState::Active);
            assert!(switch.snapshot().link(name).and_then(Link::number).is_some());
            switch.port_active(name).await.unwrap();
        }
        switch.stats()
    });
    let stats = task.await.unwrap();
    assert_eq!((stats.engine.transactions, stats.ovs.flow_mods), (1, 0));
    assert_eq!(Vec::from_iter(stored.try_iter()), [8]);
}

#[tokio::test]
async fn a_thread_tells_refusals_apart() {
    let switch = Arc::new(Flowsnap::builder(Config::new()).embedded().start().await.unwrap());
    let kinds = thread::spawn(move || {
        let (mut stale, mut missing) = (guest(), Transaction::new());
        stale.expect_version(Version::new(9));
        missing.delete(Kind::Port, "vm1");
        let computed = Transaction::compute(|_| Err(ConfigError::at(Kind::Port, "vm1", "no")));
        [stale, missing, computed].map(|change| match switch.submit(change).wait() {
            Err(CommitError::Refused(error)) => error.kind(),
            other => panic!("{other:?}"),
        })
    });
    use ConfigErrorKind::{Invalid, NotFound, VersionMismatch};
    assert_eq!(kinds.join().unwrap(), [VersionMismatch, NotFound, Invalid]);
}

#[tokio::test]
async fn a_dry_run_needs_a_real_switch() {
    let planned = tokio::spawn(Flowsnap::builder(Config::new()).embedded().plan());
    assert!(matches!(planned.await.unwrap(), Err(StartError::NoSwitch)));
}
