//! A set of versions that takes little room.

use std::ops::RangeInclusive;

use smallvec::SmallVec;

use crate::Version;

const MOST_RUNS: usize = 64;

/// Versions, added in rising order. It is exact about its last 64 runs, and fills the gaps between
/// older ones.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Versions(SmallVec<[(Version, Version); 1]>);

impl Versions {
    /// Adds a run that ends no earlier than any before it.
    pub fn add(&mut self, run: RangeInclusive<Version>) {
        match self.0.last_mut() {
            Some((_, last)) if *run.start() <= last.next() => *last = *run.end(),
            _ => self.0.push(run.into_inner()),
        }
        if self.0.len() > MOST_RUNS {
            let (oldest, _) = self.0.remove(0);
            self.0[0].0 = oldest;
        }
    }

    /// The oldest.
    pub fn first(&self) -> Option<Version> {
        Some(self.0.first()?.0)
    }

    /// Whether `version` is one of them.
    pub fn contains(&self, version: Version) -> bool {
        self.0.iter().any(|(first, last)| (*first..=*last).contains(&version))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_forgets_the_oldest_gaps_and_never_a_member() {
        let (mut odd, version) = (Versions::default(), Version::new);
        (1..200).step_by(2).for_each(|n| odd.add(version(n)..=version(n)));
        let missing = Vec::from_iter((0..=200).filter(|n| !odd.contains(version(*n))));
        assert_eq!(missing, Vec::from_iter([0].into_iter().chain((74..=200).step_by(2))));
    }
}
