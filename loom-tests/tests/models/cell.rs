use flowsnap_loom_tests::concurrent::cell::{Watcher, channel};
use loom::thread;

use crate::check;

#[test]
fn a_sleeping_watcher_is_always_woken() {
    check(4, || wake_sleepers(1, 2));
}

#[test]
fn each_of_two_watchers_is_woken() {
    check(2, || wake_sleepers(2, 1));
}

fn wake_sleepers(count: usize, last: u32) {
    let (mut publisher, watcher) = channel::<u32>(0);
    let sleep = |mut watcher: Watcher<u32>| move || watcher.wait_until(|value| *value == last);
    let sleepers = std::iter::repeat_n(watcher, count).map(sleep).map(thread::spawn);
    let sleepers: Vec<_> = sleepers.collect();
    // The publisher stays open, so closing cannot stand in for a lost wake-up.
    let publishing = thread::spawn(move || {
        (1..=last).for_each(|value| publisher.publish(value));
        publisher
    });
    for sleeper in sleepers {
        assert_eq!(sleeper.join().unwrap().as_deref(), Some(&last));
    }
    publishing.join().unwrap();
}

#[test]
fn a_watcher_gets_the_last_value_before_it_hears_of_the_close() {
    check(4, || {
        let (mut publisher, mut watcher) = channel::<u32>(0);
        let follower = thread::spawn(move || std::iter::from_fn(|| watcher.wait_changed()).last());
        publisher.publish(1);
        publisher.publish(2);
        drop(publisher);
        assert_eq!(follower.join().unwrap().as_deref(), Some(&2));
    });
}

#[test]
fn a_cached_reader_never_goes_back_and_never_stays_behind() {
    check(4, || {
        let (mut publisher, watcher) = channel::<u32>(0);
        let mut reader = watcher.cached();
        let publishing = thread::spawn(move || (1..=2).for_each(|value| publisher.publish(value)));
        let (first, second) = (**reader.get(), **reader.get());
        assert!(first <= second);
        publishing.join().unwrap();
        assert_eq!(**reader.get(), 2);
    });
}
