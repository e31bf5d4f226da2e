//! The leading lookup stages on which all flows of a subtable agree.
//!
//! Most subtables hold one kind of packet, such as ARP, and most misses are on that. Comparing those
//! words outright gives the answer and the marks that hashing them would, for a third of the work.

use arrayvec::ArrayVec;
use flowsnap_flow::{Key, Match};

const CAPACITY: usize = 4;

#[derive(Clone, Copy)]
#[repr(C, packed(2))]
struct Agreed {
    word: u8,
    ends_stage: bool,
    mask: u64,
    value: u64,
}

/// It only ever narrows, so flows that are gone may have left it shorter than it could be.
#[derive(Clone, Default)]
pub(super) struct Consensus(ArrayVec<Agreed, CAPACITY>);

impl Consensus {
    /// That of a first match, whose stages end after so many terms.
    pub(super) fn new(matches: &Match, stage_ends: impl Iterator<Item = usize>) -> Self {
        let mut words = ArrayVec::new();
        for end in stage_ends.take_while(|&end| end <= CAPACITY) {
            for (index, term) in matches.terms()[..end].iter().enumerate().skip(words.len()) {
                let (word, ends_stage) = (term.word() as u8, index + 1 == end);
                words.push(Agreed { word, ends_stage, mask: term.mask(), value: term.value() });
            }
        }
        Self(words)
    }

    /// Gives up the first stage on which a further match differs, and those after it.
    pub(super) fn narrow(&mut self, matches: &Match) {
        let pairs = self.0.iter().zip(matches.terms());
        let agreeing = pairs.take_while(|(word, term)| { word.value } == term.value()).count();
        let last = self.0[..agreeing].iter().rposition(|word| word.ends_stage);
        self.0.truncate(last.map_or(0, |last| last + 1));
    }

    /// How many words it covers.
    #[inline(always)]
    pub(super) fn words(&self) -> usize {
        self.0.len()
    }

    /// Whether `key` agrees. `mask` gets the words up to the end of the stage that decided it.
    #[inline(always)]
    pub(super) fn admits(&self, key: &Key, mask: &mut Key) -> bool {
        let mut difference = 0;
        for agreed in &self.0 {
            let word = usize::from(agreed.word);
            difference |= key.words()[word] & agreed.mask ^ agreed.value;
            mask.words_mut()[word] |= agreed.mask;
            if difference != 0 && agreed.ends_stage {
                return false;
            }
        }
        true
    }
}
