//! The limit on the ports that share a MAC.

use std::net::Ipv4Addr;

use flowsnap_engine::{
    Config, Draft, Kind, Numbering, Port, Snapshot, Transaction, Version, check_as_change, excesses,
};
use flowsnap_testkit::world::Dice;

use crate::{change, config, guest, mac};

const HOST: Option<&str> = Some("a");
const SHARED: u32 = 0xffff;

/// It has the shared MAC twice, which counts once.
fn sharer(number: u32) -> Port {
    let pair =
        |port: Port, last| port.address_pair(Ipv4Addr::new(10, 9, 9, last), Some(mac(SHARED)));
    [1, 2].into_iter().fold(guest(number), pair)
}

fn stored(sharers: u32) -> Draft {
    let mut config = config("hosts = { a = {}, b = {} }\nnetworks = { blue = {}, red = {} }");
    (1..=sharers).for_each(|number| _ = config.put(format!("p{number}"), sharer(number)));
    Draft::new(&config, HOST, Numbering::Engine, Version::FIRST).unwrap()
}

fn problems(snapshot: &Snapshot) -> Vec<String> {
    excesses(snapshot).collect()
}

#[test]
fn the_ninth_port_of_a_network_and_host_is_refused() {
    let mut draft = stored(8);
    let before = draft.snapshot();
    for (ninth, key) in [
        (sharer(9), "address_pairs"),
        (sharer(9).with_host("a"), "address_pairs"),
        (guest(SHARED), "mac"),
    ] {
        let error = draft.apply(&change(|c| c.put_port("new", ninth))).unwrap_err();
        assert_eq!(error.path(), format!("ports.new.{key}"));
        for part in ["port `new`", "9 ports", "02:00:00:00:ff:ff", "limit is 8", "other hosts"] {
            assert!(error.to_string().contains(part), "{error}");
        }
        assert_eq!(draft.snapshot(), before);
    }
    draft.apply(&change(|c| c.put_port("far", sharer(9).with_host("b")))).unwrap();
    draft.apply(&change(|c| c.put_port("apart", Port::on("red", mac(SHARED))))).unwrap();
    assert_eq!(problems(&draft.snapshot()), [""; 0]);
}

#[test]
fn a_stored_excess_may_stay_or_shrink_but_not_grow() {
    let mut draft = stored(10);
    assert!(problems(&draft.snapshot())[0].starts_with("10 ports of network `blue` on this host"));
    draft.apply(&change(|c| c.put_port("other", guest(50)))).unwrap();
    draft.apply(&change(|c| c.put_port("p1", sharer(1).with_mtu(1400)))).unwrap();
    draft.apply(&change(|c| c.put_port("p11", sharer(11)).delete_port("p10"))).unwrap();

    let mixed = change(|c| c.put_port("p12", sharer(12)).put_port("p2", sharer(2).with_mtu(1400)));
    assert_eq!(draft.apply(&mixed).unwrap_err().object(), Some((Kind::Port, "p12")));

    draft.apply(&change(|c| c.delete_port("p11"))).unwrap();
    assert!(problems(&draft.snapshot())[0].starts_with("9 ports"));
    draft.apply(&change(|c| c.put_port("p11", sharer(11)))).unwrap_err();
    draft.apply(&change(|c| c.put_port("p9", guest(9)))).unwrap();
    assert_eq!(problems(&draft.snapshot()), [""; 0]);
}

#[test]
fn the_problem_says_when_some_ports_get_nothing_on_any_datapath() {
    let says = |sharers| problems(&stored(sharers).snapshot())[0].contains("at most 512");
    assert_eq!([says(512), says(513)], [false, true]);
}

#[test]
fn a_transaction_is_refused_exactly_when_a_count_of_the_whole_refuses_it() {
    let (mut refused, mut past) = (0, 0);
    for seed in 0..30 {
        let (mut dice, mut draft) = (Dice::new(seed), stored(7 + seed as u32 % 6));
        for step in 0..100 {
            let before = draft.snapshot();
            let (mut transaction, mut outcome) = (Transaction::new(), before.config().clone());
            for _ in 0..=dice.below(3) {
                let number = 1 + u32::from(dice.below(12));
                let (name, port) = (
                    format!("p{number}"),
                    match dice.below(16) {
                        0 => guest(SHARED),
                        1 => guest(SHARED).with_host("b"),
                        2 => guest(number),
                        3 => sharer(number).with_host("b"),
                        4 => sharer(number).with_host("a"),
                        _ => sharer(number),
                    },
                );
                transaction.put(&name, port.clone());
                outcome.put(name, port);
            }
            let whole = Snapshot::new(&outcome, HOST)
                .and_then(|_| check_as_change(&outcome, HOST, || before.config().clone()));
            let applied = draft.apply(&transaction);
            assert_eq!(applied.is_ok(), whole.is_ok(), "seed {seed}, step {step}: {applied:?}");
            refused += usize::from(applied.is_err_and(|it| it.cause().contains("limit")));

            let now = draft.snapshot();
            assert_eq!(problems(&now), problems(&Snapshot::new(now.config(), HOST).unwrap()));
            past += usize::from(check_as_change(now.config(), HOST, Config::new).is_err());
        }
    }
    assert!(refused > 200 && past > 200, "{refused} refused, {past} past the limit");
}
