//! Counts the clauses of conjunctions as matching flows are found.

use flowsnap_flow::{Action, Conjunction, Flow};

/// A conjunction whose clauses all matched.
#[derive(Clone, Copy)]
pub(crate) struct Satisfied {
    pub(crate) id: u32,
    pub(crate) priority: u16,
}

impl Satisfied {
    /// Which of its clauses `flow` is.
    pub(super) fn clause_of(self, flow: &Flow) -> Option<u8> {
        let clause = conjunctions(flow).find(|clause| clause.id == self.id)?;
        (flow.key.priority == self.priority).then_some(clause.clause)
    }
}

fn conjunctions(flow: &Flow) -> impl Iterator<Item = &Conjunction> {
    flow.actions.iter().filter_map(|action| match action {
        Action::Conjunction(conjunction) => Some(conjunction),
        _ => None,
    })
}

#[derive(Clone, Copy, Default)]
struct Slot {
    round: u64,
    id: u32,
    missing: u64,
}

/// The clauses that each id still lacks: an open-addressed table that is emptied by starting a
/// new round, so that a lookup neither allocates nor pays for a larger one before it.
pub(crate) struct Tally {
    slots: Vec<Slot>,
    round: u64,
    used: usize,
    flows: usize,
}

impl Tally {
    pub(crate) fn new() -> Self {
        Self { slots: vec![Slot::default(); 256], round: 0, used: 0, flows: 0 }
    }

    /// Starts on a priority at which this many clause flows match.
    pub(super) fn restart(&mut self, flows: usize) {
        (self.round, self.used, self.flows) = (self.round + 1, 0, flows);
    }

    /// Counts a flow's clauses, up to the first that completes its conjunction.
    pub(super) fn add(&mut self, flow: &Flow) -> Option<u32> {
        let flows = self.flows;
        if flows < 2 {
            return None;
        }
        let mut possible = conjunctions(flow).filter(|clause| usize::from(clause.clauses) <= flows);
        possible.find(|clause| self.completes(clause)).map(|clause| clause.id)
    }

    fn completes(&mut self, clause: &Conjunction) -> bool {
        if self.used * 2 >= self.slots.len() {
            self.grow();
        }
        let index = self.place(clause.id);
        let slot = &mut self.slots[index];
        if slot.round != self.round {
            let missing = !u64::MAX.checked_shl(clause.clauses.into()).unwrap_or(0);
            *slot = Slot { round: self.round, id: clause.id, missing };
            self.used += 1;
        }
        slot.missing &= !1u64.wrapping_shl(clause.clause.wrapping_sub(1).into());
        slot.missing == 0
    }

    fn place(&self, id: u32) -> usize {
        let wrap = self.slots.len() - 1;
        let mut index = (u64::from(id).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize & wrap;
        while self.slots[index].round == self.round && self.slots[index].id != id {
            index = (index + 1) & wrap;
        }
        index
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![Slot::default(); self.slots.len() * 2];
        for slot in std::mem::replace(&mut self.slots, larger) {
            if slot.round == self.round {
                let index = self.place(slot.id);
                self.slots[index] = slot;
            }
        }
    }
}
