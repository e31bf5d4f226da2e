//! Mirroring: each output gets at most one copy of a packet in each bridge, over all its passes.

use flowsnap_flow::OfPort;

use super::Walk;
use crate::{Mirrors, Observer, Side};

impl<O: Observer> Walk<'_, O> {
    /// Sends the copies that are due when the packet passes `port` on this `side`.
    #[inline]
    pub(super) fn mirror(&mut self, side: Side, port: OfPort) {
        if let Some(mirrors) = self.place.bridge.mirrors() {
            self.send_copies(mirrors, side, port);
        }
    }

    #[inline(never)]
    fn send_copies(&mut self, mirrors: &Mirrors, side: Side, port: OfPort) {
        let watchers = mirrors.watchers(side, port);
        while let Some(place) = watchers.first_outside(self.mirrored) {
            // In either direction, the frame is taken as if it had come in on the watched port.
            let Ok(tags) = self.tags_from(port) else { return };
            self.mirrored.insert(place);
            if let Some(output) = self.port(mirrors.output(place)) {
                self.send_tagged(output, tags);
            }
        }
    }
}
