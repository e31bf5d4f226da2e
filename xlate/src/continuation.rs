//! Where a recirculated packet goes on.

use std::ops::Range;

use flowsnap_flow::{Action, Field, Key, TableId};

use crate::BridgeId;
use crate::mirror::OutputSet;

/// The words of a key that hold tunnel fields, metadata and registers, and nothing else.
pub(crate) const STATE_WORDS: Range<usize> = 0..16;
/// State that shares its word with fields that the datapath owns.
const STATE_FIELDS: [Field; 4] =
    [Field::InPort, Field::ActsetOutput, Field::TunFlags, Field::TunGbpFlags];

/// What the pipeline knew when it sent a packet round the datapath again: the bridge and table,
/// the registers and metadata, the stack and the action set.
///
/// It is plain data that refers to no [`Datapath`](super::Datapath), so it can be resumed on a
/// newer one. Making one allocates nothing unless the stack or the action set is in use, or a
/// select group has suspended a list of actions.
///
/// A cache gives each distinct continuation a number when it installs a megaflow, and puts that
/// number in the [`RecircId`](Field::RecircId) of packets that resume it. That field is in every
/// mask. Revalidation needs no numbers: it compares continuations with `==`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Continuation {
    pub(crate) bridge: BridgeId,
    pub(crate) table: TableId,
    pub(crate) registers: Registers,
    pub(crate) tracked: bool,
    /// It drops the packet, because an `exit` ran before it was made.
    pub(crate) exits: bool,
    pub(crate) mirrored: OutputSet,
    pub(crate) stack: Vec<u128>,
    pub(crate) action_set: Vec<Action>,
    /// Suspended lists of actions, innermost first. With none, the table is looked up.
    pub(crate) pending: Vec<Pending>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pending {
    pub(crate) table: TableId,
    pub(crate) cookie: u64,
    pub(crate) actions: Vec<Action>,
}

impl Continuation {
    /// The bridge where the packet goes on.
    pub fn bridge(&self) -> BridgeId {
        self.bridge
    }

    /// Reads a little of each of its cache lines.
    pub fn preload(&self) {
        let [first, .., middle, _, _, _, _, _, _, last] = self.registers.words;
        std::hint::black_box(first ^ middle ^ last ^ self.bridge.0 ^ self.stack.len() as u64);
    }
}

/// The part of a key that the datapath does not carry from one pass to the next.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Registers {
    words: [u64; STATE_WORDS.end],
    fields: [u16; STATE_FIELDS.len()],
}

impl Registers {
    pub(crate) fn of(key: &Key) -> Self {
        Self {
            words: std::array::from_fn(|word| key.words()[word]),
            fields: STATE_FIELDS.map(|field| key.get(field) as u16),
        }
    }

    pub(crate) fn restore(&self, key: &mut Key) {
        key.words_mut()[STATE_WORDS].copy_from_slice(&self.words);
        for (field, value) in STATE_FIELDS.into_iter().zip(self.fields) {
            key.set(field, value);
        }
    }
}
