//! A hash that is the same on every machine and in every release.
//!
//! Ids and cookies are made from it and outlive the process on the switch. If it changed, an
//! upgrade would rewrite every flow and end every connection.

/// 64-bit FNV-1a, with a final mix so that similar names differ in all bits.
#[derive(Debug, Clone, Copy)]
pub struct Digest(u64);

impl Digest {
    /// The hash of nothing.
    #[expect(clippy::new_without_default, reason = "nothing asks for one")]
    pub fn new() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }

    /// Takes in a text, with an end mark that no text contains.
    #[must_use]
    pub fn text(self, text: &str) -> Self {
        self.bytes(text.as_bytes()).bytes(&[0xff])
    }

    /// Takes in a number.
    #[must_use]
    pub fn number(self, number: u64) -> Self {
        self.bytes(&number.to_be_bytes())
    }

    /// The hash of all that it has taken in.
    pub fn finish(self) -> u64 {
        let mixed = (self.0 ^ self.0 >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mixed ^ mixed >> 32
    }

    fn bytes(self, bytes: &[u8]) -> Self {
        let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        Self(bytes.iter().fold(self.0, step))
    }
}
