//! Back-off, for reconnecting and for repairing.

use std::time::{Duration, Instant};

const SHORTEST: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_millis(500);
/// An attempt that comes this long after it was allowed starts afresh.
const CALM: Duration = Duration::from_secs(1);

/// Lets a first attempt go at once, and doubles the pause while further ones keep coming.
#[derive(Debug, Default)]
pub(super) struct Pacer {
    pause: Duration,
    not_before: Option<Instant>,
}

impl Pacer {
    /// When the next attempt may be made, unless that is now.
    pub(super) fn blocked_until(&self, now: Instant) -> Option<Instant> {
        self.not_before.filter(|&time| time > now)
    }

    pub(super) fn attempted(&mut self, start: Instant, end: Instant) {
        let calm = self.not_before.is_none_or(|allowed| start > allowed + CALM);
        self.pause = if calm { SHORTEST } else { (self.pause * 2).min(LONGEST) };
        self.not_before = Some(end + self.pause);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_limit_and_start_afresh_after_a_calm() {
        let (mut pacer, mut now) = (Pacer::default(), Instant::now());
        assert_eq!(pacer.blocked_until(now), None);
        let mut pause_after = |rest: Duration| {
            now += rest;
            pacer.attempted(now, now);
            let pause = pacer.blocked_until(now).unwrap() - now;
            now += pause;
            pause.as_millis()
        };
        let pauses = [Duration::ZERO; 8].map(&mut pause_after);
        assert_eq!(pauses, [10, 20, 40, 80, 160, 320, 500, 500]);
        assert_eq!(pause_after(CALM * 2), 10);
    }
}
