//! Random TCP conversations, mostly sound, through both switches.

use std::collections::BTreeMap;

use flowsnap_testkit::tcp::{ACK, FIN, PSH, RST, SYN};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::{HOSTS, Twins, both_ways, hex, tracking};

struct Conversation {
    rng: SmallRng,
    port: u16,
    /// The next sequence number of each end.
    next: [u32; 2],
}

impl Conversation {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).unwrap()
    }

    fn stray(&mut self) -> u32 {
        let far =
            [1, -1, 2, 300, -300, 5000, -5000, 66_000, -66_000, 70_000, -70_000, 1 << 24, 1 << 31];
        if self.rng.random_bool(0.2) { self.pick::<i32>(&far).cast_unsigned() } else { 0 }
    }

    fn segment(&mut self, end: usize, flags: u8) -> Vec<u8> {
        let ports = if end == 0 { [self.port, 80] } else { [80, self.port] };
        let (slip, data) =
            (self.stray(), if flags & SYN == 0 { self.pick(&[0, 0, 10, 400]) } else { 0 });
        let acknowledged = self.next[1 - end].wrapping_add(self.stray());
        let options = match self.pick(&[None, Some(0), Some(7)]).filter(|_| flags & SYN != 0) {
            Some(scale) => [1, 3, 3, scale],
            None => [1; 4],
        };
        let mut segment = [
            &ports.map(u16::to_be_bytes).concat()[..],
            &self.next[end].wrapping_add(slip).to_be_bytes(),
            &acknowledged.to_be_bytes(),
            &[6 << 4, flags],
            &self.pick(&[0u16, 100, 2000, 65535]).to_be_bytes(),
            &[0; 4],
            &options,
            &vec![0; data],
        ]
        .concat();
        if slip == 0 {
            self.next[end] =
                self.next[end].wrapping_add(data as u32 + (flags & (SYN | FIN)).count_ones());
        }
        let checksum = checksum(&segment);
        segment[16..18].copy_from_slice(&checksum.to_be_bytes());
        let (there, back) = both_ways(HOSTS[0]);
        [there, back][end].payload(segment).protocol(6).to_vec()
    }
}

/// The same either way between 10.0.0.1 and 10.0.0.2.
fn checksum(segment: &[u8]) -> u16 {
    let words = segment.chunks(2).map(|pair| u32::from(u16::from_be_bytes([pair[0], pair[1]])));
    let sum = words.sum::<u32>() + 2 * 0x0a00 + 1 + 2 + 6 + segment.len() as u32;
    !((sum - 1) % 0xffff + 1) as u16
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn windows_closing_and_reopening_are_judged_as_the_switch_judges_them() {
    let twins = Twins::start(&tracking("commit,zone=5"));
    let mut seen = BTreeMap::<String, usize>::new();
    for port in 1000..1150 {
        let mut rng = SmallRng::seed_from_u64(port.into());
        let mut talk = Conversation { next: rng.random(), rng, port };
        let handshake = [(0, SYN), (1, SYN | ACK), (0, ACK)];
        let mut script = handshake[..talk.pick(&[0, 1, 3, 3, 3])].to_vec();
        let flags = [
            ACK,
            ACK,
            ACK,
            ACK | PSH,
            ACK | PSH,
            ACK | FIN,
            ACK | FIN,
            RST,
            RST | ACK,
            SYN,
            SYN | ACK,
        ];
        script.extend((0..14).map(|_| (talk.pick(&[0, 1]), talk.pick(&flags))));
        for (end, flags) in script {
            let frame = talk.segment(end, flags);
            println!("end {end}: {} and {} bytes", hex(&frame[34..58]), frame.len() - 58);
            *seen.entry(twins.state(frame)).or_default() += 1;
        }
    }
    assert!(["new", "est", "est+rpl", "inv"].iter().all(|state| seen[*state] > 80), "{seen:?}");
}
