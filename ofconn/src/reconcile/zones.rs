//! Whose connections the bridge's conntrack zones hold, and so which zones to flush.

use std::collections::{BTreeMap, BTreeSet};

use flowsnap_engine::Map;
use flowsnap_flow::{OfPort, TableId};
use flowsnap_xlate::ZoneOwner;

use crate::openflow::Dump;

pub(super) type Zones = Map<OfPort, ZoneOwner>;

/// How the zones' owners on the switch differ from a program's.
#[derive(Debug, Default)]
pub(super) struct Handover {
    /// Numbers that the flows give to someone whom the program does not.
    pub(super) departed: BTreeSet<OfPort>,
    /// Zones with a new owner, or a new life of the old one.
    pub(super) flush: Vec<u16>,
}

impl Handover {
    /// `old` is what this run last installed, and `dump` what the switch has, if that is in doubt.
    pub(super) fn between(old: &Zones, dump: Option<&Dump>, new: &Zones) -> Self {
        let mut handover = Self::default();
        let Some(dump) = dump else {
            for change in old.diff(new) {
                handover.departed.extend(change.old.map(|_| change.key));
                handover.flush.extend(change.new.map(|_| change.key.get()));
            }
            return handover;
        };
        let firsts = dump.entries().filter(|entry| entry.class.table == TableId::FIRST);
        let mut cookies = BTreeMap::<_, Vec<_>>::new();
        for (zone, cookie) in firsts.filter_map(|entry| ZoneOwner::read(&entry.flow()?)) {
            cookies.entry(zone).or_default().push(cookie);
        }
        for (zone, owner) in new.iter() {
            let stays = cookies.get(zone).is_some_and(|found| found.contains(&owner.cookie));
            if stays {
                cookies.remove(zone);
            }
            if !stays || old.get(zone).is_some_and(|old| old != owner) {
                handover.flush.push(zone.get());
            }
        }
        handover.departed.extend(cookies.into_keys());
        handover
    }
}
