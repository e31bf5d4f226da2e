//! Bob Jenkins's lookup3 hash, as `multipath` gives it on a little-endian machine.
//!
//! The switch's results differ from the published function's in one way: a last block that is whole
//! is mixed like the others, and gets no final round.

pub(crate) fn hash(bytes: &[u8], basis: u32) -> u32 {
    let mut state = [0xdead_beef_u32.wrapping_add(bytes.len() as u32).wrapping_add(basis); 3];
    for block in bytes.chunks(12) {
        for (sum, word) in state.iter_mut().zip(block.chunks(4)) {
            *sum = sum.wrapping_add(word.iter().rev().fold(0, |all, &it| all << 8 | u32::from(it)));
        }
        state = if block.len() == 12 { mix(state) } else { finish(state) };
    }
    state[2]
}

fn mix(state: [u32; 3]) -> [u32; 3] {
    [4, 6, 8, 16, 19, 4].into_iter().fold(state, |[a, b, c], turn| {
        [b, c.wrapping_add(b), a.wrapping_sub(c) ^ c.rotate_left(turn)]
    })
}

fn finish(state: [u32; 3]) -> [u32; 3] {
    let [b, c, a] = [14, 11, 25, 16, 4, 14, 24]
        .into_iter()
        .fold(state, |[a, b, c], turn| [b, (c ^ b).wrapping_sub(b.rotate_left(turn)), a]);
    [a, b, c]
}
