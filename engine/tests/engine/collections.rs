use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};

use flowsnap_engine::Map;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

#[test]
fn edits_and_diffs_agree_with_a_plain_map() {
    for seed in 0..4 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let (mut map, mut plain) = (Map::new(), BTreeMap::new());
        for round in 0..90 {
            // It grows, churns, and then shrinks to nothing.
            let growth = [0.9, 0.5, 0.0][round / 30];
            let (old_map, old_plain) = (map.clone(), plain.clone());
            for _ in 0..1 << rng.random_range(0..11) {
                let (key, value) = (rng.random_range(0..3000u32), rng.random_range(0..3u8));
                if !rng.random_bool(growth) {
                    assert_eq!(map.remove(&key), plain.remove(&key));
                } else if rng.random() {
                    assert_eq!(map.insert(key, value), plain.insert(key, value));
                } else {
                    *map.get_or_default(key) ^= value;
                    *plain.entry(key).or_default() ^= value;
                }
                if let Some(held) = map.get_mut(&(key + 1)) {
                    *held = value;
                    plain.insert(key + 1, value);
                }
            }
            let keys: BTreeSet<_> = old_plain.keys().chain(plain.keys()).collect();
            let expected = keys.into_iter().map(|key| (key, old_plain.get(key), plain.get(key)));
            let diff = old_map.diff(&map).map(|change| (change.key, change.old, change.new));
            assert!(diff.eq(expected.filter(|(_, old, new)| old != new)), "seed {seed}");
            assert_eq!(map == old_map, plain == old_plain);
            assert!(map.iter().eq(&plain) && old_map.iter().eq(&old_plain));
            assert_eq!(map.len(), plain.len());
            assert!((0..3000).step_by(7).all(|key| map.get(&key) == plain.get(&key)));
            for _ in 0..10 {
                let start = rng.random_range(0..3000);
                let end = start + (1 << rng.random_range(0..11));
                let mut bound =
                    |key| [Included(key), Excluded(key), Unbounded][rng.random_range(0..3)];
                let range = (bound(start), bound(end));
                let (mut ours, mut theirs) = (map.range(range), plain.range(range));
                while let (is_back, Some(_)) = (rng.random(), theirs.clone().next()) {
                    match is_back {
                        true => assert_eq!(ours.next_back(), theirs.next_back()),
                        false => assert_eq!(ours.next(), theirs.next()),
                    }
                }
                assert_eq!((ours.next(), ours.next_back()), (None, None));
                assert_eq!(map.range((Included(end), Included(start))).next(), None);
            }
        }
        plain.keys().for_each(|key| _ = map.remove(key));
        assert!(map.ptr_eq(&Map::new()), "nothing is left of the tree");
    }
}

#[test]
fn a_diff_compares_only_what_is_near_the_change() {
    thread_local!(static COMPARISONS: Cell<usize> = const { Cell::new(0) });
    #[derive(Clone)]
    struct Counted(u32);
    impl PartialEq for Counted {
        fn eq(&self, other: &Self) -> bool {
            COMPARISONS.set(COMPARISONS.get() + 1);
            self.0 == other.0
        }
    }

    let old: Map<_, _> = (0..50_000).map(|key| (2 * key, Counted(0))).collect();
    let mut new = old.clone();
    new.insert(31_415, Counted(1));
    new.remove(&70_000);
    assert_eq!(old.diff(&new).count(), 2);
    assert!(COMPARISONS.get() < 200, "{} comparisons", COMPARISONS.get());
}
