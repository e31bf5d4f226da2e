//! Port numbers for a host with no switch to choose them.

use flowsnap_flow::OfPort;
use foldhash::HashMap;

use crate::{DeviceId, Name};

/// The numbers in use on each bridge.
#[derive(Debug, Default)]
pub(super) struct Numbers(HashMap<Name, Pool>);

#[derive(Debug, Default)]
struct Pool {
    holders: HashMap<OfPort, DeviceId>,
    /// Bit `n` stands for number `n + 1`. The search for a free one reads 64 at a time.
    used: Vec<u64>,
}

fn position(number: OfPort) -> (usize, u64) {
    let bit = usize::from(number.get() - 1);
    (bit / 64, 1 << (bit % 64))
}

impl Numbers {
    pub(super) fn holder(&self, bridge: &Name, number: OfPort) -> Option<&DeviceId> {
        self.0.get(bridge)?.holders.get(&number)
    }

    pub(super) fn lowest_free(&self, bridge: &Name) -> Option<OfPort> {
        let used = self.0.get(bridge).map_or(&[][..], |pool| &pool.used);
        let full = used.iter().take_while(|word| **word == u64::MAX).count();
        let bit = full * 64 + used.get(full).map_or(0, |word| word.trailing_ones() as usize);
        u16::try_from(bit + 1).ok().map(OfPort::new).filter(|number| *number <= OfPort::MAX)
    }

    pub(super) fn take(&mut self, bridge: &Name, number: OfPort, device: &DeviceId) {
        let pool = self.0.entry(bridge.clone()).or_default();
        let (word, bit) = position(number);
        pool.used.resize(pool.used.len().max(word + 1), 0);
        pool.used[word] |= bit;
        pool.holders.insert(number, device.clone());
    }

    pub(super) fn release(&mut self, bridge: &Name, number: OfPort) {
        let Some(pool) = self.0.get_mut(bridge) else { return };
        let (word, bit) = position(number);
        pool.used[word] &= !bit;
        pool.holders.remove(&number);
        if pool.holders.is_empty() {
            self.0.remove(bridge);
        }
    }
}
