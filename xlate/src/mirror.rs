//! The mirrors of a bridge.

use std::collections::HashMap;

use flowsnap_flow::OfPort;

/// Some of a bridge's mirror outputs, a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct OutputSet(u32);

impl OutputSet {
    /// The place of the first output that `done` lacks.
    pub(crate) fn first_outside(self, done: Self) -> Option<usize> {
        let due = self.0 & !done.0;
        (due != 0).then(|| due.trailing_zeros() as usize)
    }

    pub(crate) fn insert(&mut self, place: usize) {
        self.0 |= 1 << place;
    }
}

/// Which frames of a port are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// Those that come from it.
    From,
    /// Those that are sent to it.
    To,
}

/// The mirrors of one bridge. Those with the same output count as one, since a packet is copied to
/// each output only once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mirrors {
    outputs: Vec<OfPort>,
    watchers: HashMap<(Side, OfPort), OutputSet>,
}

impl Mirrors {
    /// Keeps `output` for copies, and copies the `watched` frames to it. Like the switch, it
    /// ignores outputs past the 32nd.
    pub fn add(&mut self, output: OfPort, watched: impl IntoIterator<Item = (Side, OfPort)>) {
        if !self.is_output(output) && self.outputs.len() < u32::BITS as usize {
            self.outputs.push(output);
        }
        let Some(place) = self.outputs.iter().position(|known| *known == output) else { return };
        for frames in watched {
            self.watchers.entry(frames).or_default().insert(place);
        }
    }

    /// Whether `port` is kept for copies.
    pub(crate) fn is_output(&self, port: OfPort) -> bool {
        self.outputs.contains(&port)
    }

    /// The ports that the two treat differently, some perhaps twice.
    pub(crate) fn ports_that_differ<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = OfPort> {
        let both = [self, other].into_iter();
        let outputs = both.clone().flat_map(|it| it.outputs.iter().copied());
        let watched = both.flat_map(|it| it.watchers.keys().copied());
        let watched = watched.filter(|&frames| !self.copies(frames).eq(other.copies(frames)));
        let outputs = outputs.filter(|&port| self.is_output(port) != other.is_output(port));
        outputs.chain(watched.map(|(_, port)| port))
    }

    /// The outputs that get a copy of these frames, each with its place.
    fn copies(&self, (side, port): (Side, OfPort)) -> impl Iterator<Item = (usize, &OfPort)> {
        let OutputSet(places) = self.watchers(side, port);
        self.outputs.iter().enumerate().filter(move |(place, _)| places >> place & 1 == 1)
    }

    pub(crate) fn output(&self, place: usize) -> OfPort {
        self.outputs[place]
    }

    pub(crate) fn watchers(&self, side: Side, port: OfPort) -> OutputSet {
        self.watchers.get(&(side, port)).copied().unwrap_or_default()
    }
}
