//! How two versions of a flow table differ.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use flowsnap_flow::FlowKey;

use super::Classifier;
use super::subtable::Subtable;

/// Gives `changed` the key of each flow that came, went or changed.
///
/// Of two matching flows with one priority, that of the earlier subtable wins, and a flow that is
/// neither of them can move a subtable. So this returns the priorities whose ties may have turned.
pub(crate) fn compare(
    old: Option<&Classifier>,
    new: Option<&Classifier>,
    changed: &mut impl FnMut(&FlowKey),
) -> Vec<RangeInclusive<u16>> {
    let [old, new] = [old, new].map(|table| table.map_or(&[][..], |table| &table.subtables));
    if std::ptr::eq(old, new) {
        return Vec::new();
    }
    if old.iter().map(|it| &it.shape).eq(new.iter().map(|it| &it.shape)) {
        old.iter().zip(new).for_each(|(old, new)| old.compare(new, changed));
        return Vec::new();
    }
    let mut unpaired: BTreeMap<_, _> = old.iter().enumerate().map(|it| (&it.1.shape, it)).collect();
    let (none, mut old_places, mut ties) = (Subtable::default(), Vec::new(), Vec::new());
    for new in new {
        let Some((place, old)) = unpaired.remove(&new.shape) else {
            none.compare(new, changed);
            continue;
        };
        old.compare(new, changed);
        old_places.push(place);
        if old.top_priority != new.top_priority {
            ties.push(old.lowest_priority()..=old.top_priority.min(new.top_priority));
        }
    }
    unpaired.values().for_each(|(_, old)| old.compare(&none, changed));
    if old_places.is_sorted() { Vec::new() } else { ties }
}
