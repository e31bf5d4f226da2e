//! The counters of guests' ports, and the hits of named rules.
//!
//! Each handler has a sheet that only it writes, so counting takes no lock and no atomic addition. A
//! reader adds all sheets up. A sheet outlives its handler, and goes to the next one.

use std::array;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use flowsnap_compile::{Cause, Counts};
use flowsnap_engine::concurrent::lock;
use flowsnap_flow::{GroupId, OfPort};

/// Rows are made this many at a time, when one of them is first used.
const PAGE: usize = 256;

/// The columns of a row. Each of these has packets and then bytes; the drops follow, by [`Cause`].
pub(crate) const SENT: usize = 0;
pub(crate) const RECEIVED: usize = 2;
const CAUSES: [Cause; 4] = [Cause::Spoofed, Cause::EgressRules, Cause::IngressRules, Cause::Limits];
const COLUMNS: usize = 8;

const fn column_of(cause: Cause) -> usize {
    RECEIVED + 1 + cause as usize
}

#[derive(Default)]
#[repr(align(64))]
struct Row([AtomicU64; COLUMNS]);

/// What one handler has counted on the networks' bridge.
pub(crate) struct Sheet {
    pages: [OnceLock<Box<[Row; PAGE]>>; (1 << u16::BITS) / PAGE],
    hits: Mutex<HashMap<GroupId, [u64; 2]>>,
}

impl Sheet {
    #[inline]
    fn row(&self, port: OfPort) -> &[AtomicU64; COLUMNS] {
        let (number, empty) =
            (usize::from(port.get()), || Box::new(array::from_fn(|_| Row::default())));
        &self.pages[number / PAGE].get_or_init(empty)[number % PAGE].0
    }

    /// Counts a frame as [`SENT`] or [`RECEIVED`].
    #[inline]
    pub(crate) fn count_frame(&self, port: OfPort, column: usize, bytes: usize) {
        let row = self.row(port);
        add(&row[column], 1);
        add(&row[column + 1], bytes as u64);
    }

    pub(crate) fn count_drop(&self, port: OfPort, cause: Cause) {
        add(&self.row(port)[column_of(cause)], 1);
    }

    pub(crate) fn count_hit(&self, group: GroupId, bytes: usize) {
        let mut hits = lock(&self.hits);
        let [packets, total] = hits.entry(group).or_default();
        (*packets, *total) = (*packets + 1, *total + bytes as u64);
    }
}

#[inline]
fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed) + amount, Relaxed);
}

#[derive(Default)]
pub(crate) struct Sheets(Mutex<Shelf>);

#[derive(Default)]
struct Shelf {
    all: Vec<Arc<Sheet>>,
    free: Vec<Arc<Sheet>>,
    /// What a number had when its last port left.
    inherited: HashMap<OfPort, [u64; COLUMNS]>,
}

impl Shelf {
    fn sum(&self, port: OfPort) -> [u64; COLUMNS] {
        let number = usize::from(port.get());
        let pages = || self.all.iter().filter_map(|sheet| sheet.pages[number / PAGE].get());
        array::from_fn(|column| {
            pages().map(|page| page[number % PAGE].0[column].load(Relaxed)).sum()
        })
    }
}

impl Sheets {
    /// A sheet that nobody else writes until it is [given back](Self::give_back).
    pub(crate) fn take(&self) -> Arc<Sheet> {
        let mut shelf = lock(&self.0);
        shelf.free.pop().unwrap_or_else(|| {
            let pages = array::from_fn(|_| OnceLock::new());
            let sheet = Arc::new(Sheet { pages, hits: Mutex::default() });
            shelf.all.push(Arc::clone(&sheet));
            sheet
        })
    }

    pub(crate) fn give_back(&self, sheet: Arc<Sheet>) {
        lock(&self.0).free.push(sheet);
    }

    /// Has the next port with this number start from zero.
    pub(crate) fn forget_port(&self, port: OfPort) {
        let mut shelf = lock(&self.0);
        let sum = shelf.sum(port);
        if sum != [0; COLUMNS] {
            shelf.inherited.insert(port, sum);
        }
    }

    pub(crate) fn forget_hits(&self, group: GroupId) {
        lock(&self.0).all.iter().for_each(|sheet| _ = lock(&sheet.hits).remove(&group));
    }

    /// The counts of these ports, and all hits.
    pub(crate) fn read(&self, ports: impl Iterator<Item = OfPort>) -> Counts {
        let (shelf, mut counts) = (lock(&self.0), Counts::default());
        for port in ports {
            let (sum, inherited) = (shelf.sum(port), shelf.inherited.get(&port));
            let own = |column: usize| sum[column] - inherited.map_or(0, |it| it[column]);
            let counters = counts.ports.entry(port).or_default();
            (counters.sent_packets, counters.sent_bytes) = (own(SENT), own(SENT + 1));
            (counters.received_packets, counters.received_bytes) =
                (own(RECEIVED), own(RECEIVED + 1));
            CAUSES
                .into_iter()
                .for_each(|cause| counts.add_drops(port, cause, own(column_of(cause))));
        }
        for sheet in &shelf.all {
            for (&group, &[packets, bytes]) in lock(&sheet.hits).iter() {
                let total = counts.groups.entry(group).or_default();
                *total = [total[0] + packets, total[1] + bytes];
            }
        }
        counts
    }
}
