//! A persistent multimap that counts.

use flowsnap_engine::Map;

use crate::incremental::Sign;

/// Values by key. A value stays until it has been taken out as often as it was put in.
#[derive(Debug, Clone)]
pub(crate) struct Tally<K: Ord, V: Ord> {
    // One flat map, since most keys have one value. `None` is never stored: it starts a key's range.
    counts: Map<(K, Option<V>), usize>,
}

impl<K: Ord, V: Ord> Default for Tally<K, V> {
    fn default() -> Self {
        Self { counts: Map::default() }
    }
}

impl<K: Ord + Clone, V: Ord + Clone> Tally<K, V> {
    pub(crate) fn count(&mut self, sign: Sign, key: K, value: V) {
        let entry = (key, Some(value));
        if sign == Sign::Plus {
            *self.counts.get_or_default(entry) += 1;
        } else if let Some(count @ 2..) = self.counts.remove(&entry) {
            self.counts.insert(entry, count - 1);
        }
    }

    /// The values of `key`, rising.
    pub(crate) fn values(&self, key: K) -> impl Iterator<Item = &V> {
        let entries = self.counts.range((key.clone(), None)..).map(|(entry, _)| entry);
        entries.take_while(move |entry| entry.0 == key).filter_map(|entry| entry.1.as_ref())
    }

    pub(crate) fn has(&self, key: K) -> bool {
        self.values(key).next().is_some()
    }

    pub(crate) fn contains(&self, key: K, value: V) -> bool {
        self.counts.contains_key(&(key, Some(value)))
    }

    /// Each key with each value that it gained or lost since `older`.
    pub(crate) fn changes<'a>(&'a self, older: &'a Self) -> impl Iterator<Item = (&'a K, &'a V)> {
        let changes = older.counts.diff(&self.counts);
        let changes = changes.filter(|change| change.old.is_none() || change.new.is_none());
        changes.filter_map(|change| Some((&change.key.0, change.key.1.as_ref()?)))
    }

    /// The keys that gained or lost a value since `older`. A key may come more than once.
    pub(crate) fn changed_keys<'a>(&'a self, older: &'a Self) -> impl Iterator<Item = &'a K> {
        self.changes(older).map(|(key, _)| key)
    }
}
