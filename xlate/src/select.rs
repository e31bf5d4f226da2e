//! A group, with the table that a select group picks its bucket from.

use flowsnap_flow::{Bucket, Group, GroupKind, Selection};

pub(crate) struct InstalledGroup {
    pub(crate) group: Group,
    /// A bucket for each value of the datapath hash's low bits. Empty if that hash is not used.
    pub(crate) slots: Vec<usize>,
}

impl InstalledGroup {
    pub(crate) fn new(group: Group) -> Self {
        let slots = match group.kind {
            GroupKind::Select(Selection::Default) => apportion(&group.buckets, 64),
            GroupKind::Select(Selection::DpHash(_)) => apportion(&group.buckets, 256),
            _ => None,
        };
        Self { group, slots: slots.unwrap_or_default() }
    }
}

/// Deals out slots by Webster's method: enough that the lightest bucket gets one, and at least 16.
fn apportion(buckets: &[Bucket], most: u64) -> Option<Vec<usize>> {
    let weights = || buckets.iter().map(|bucket| u64::from(bucket.weight));
    let lightest = weights().filter(|&weight| weight > 0).min()?;
    let count = weights().sum::<u64>().div_ceil(lightest).next_power_of_two().max(16);
    if count > most {
        return None;
    }
    let mut shares: Vec<(u64, u64)> = weights().map(|weight| (weight, 1)).collect();
    let deal = |_| {
        let ahead = |a: (u64, u64), b: (u64, u64)| a.0 * b.1 > b.0 * a.1;
        let winner = (1..shares.len())
            .fold(0, |best, index| if ahead(shares[index], shares[best]) { index } else { best });
        shares[winner].1 += 2;
        winner
    };
    Some((0..count).map(deal).collect())
}
