use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use flowsnap_engine::Map;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

#[test]
fn edits_and_diffs_agree_with_a_plain_map() {
    for seed in 0..10 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let (mut map, mut plain) = (Map::new(), BTreeMap::new());
        for _ in 0..60 {
            let (old_map, old_plain) = (map.clone(), plain.clone());
            for _ in 0..1 << rng.random_range(0..8) {
                let (key, value) = (rng.random_range(0..900u32), rng.random_range(0..3u8));
                if rng.random_bool(0.6) {
                    assert_eq!(map.insert(key, value), plain.insert(key, value));
                } else {
                    assert_eq!(map.remove(&key), plain.remove(&key));
                }
            }
            let keys: BTreeSet<_> = old_plain.keys().chain(plain.keys()).collect();
            let expected = keys.into_iter().map(|key| (key, old_plain.get(key), plain.get(key)));
            let diff = old_map.diff(&map).map(|change| (change.key, change.old, change.new));
            assert!(diff.eq(expected.filter(|(_, old, new)| old != new)), "seed {seed}");
            assert_eq!(map == old_map, plain == old_plain);
            assert!(map.iter().eq(&plain) && old_map.iter().eq(&old_plain));
            assert!(map.range(300..500).eq(plain.range(300..500)));
        }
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
