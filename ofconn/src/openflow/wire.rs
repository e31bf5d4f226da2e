//! Big-endian reading and writing. Reading never panics: the bytes come from a socket.

use bytes::BufMut;

use super::numbers::VERSION;
use crate::session::Fault;

pub(super) const HEADER_LEN: usize = 8;

/// Bytes that end too soon, or mean nothing to us.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Undecodable;

impl From<Undecodable> for Fault {
    fn from(_: Undecodable) -> Self {
        Self::garbage("a malformed OpenFlow message")
    }
}

pub(super) type Decoded<T> = Result<T, Undecodable>;

/// The outcome of encoding, with the reason why a flow cannot be sent.
pub(super) type Encoded = Result<(), String>;

#[derive(Debug, Clone, Copy)]
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn take(&mut self, length: usize) -> Decoded<&'a [u8]> {
        self.0.split_off(..length).ok_or(Undecodable)
    }

    pub(super) fn skip(&mut self, length: usize) -> Decoded<&mut Self> {
        self.take(length)?;
        Ok(self)
    }

    /// A number of up to 16 bytes.
    pub(super) fn number(&mut self, length: usize) -> Decoded<u128> {
        Ok(self.take(length)?.iter().fold(0, |sum, &byte| sum << 8 | u128::from(byte)))
    }

    fn array<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| Undecodable)
    }

    pub(super) fn u8(&mut self) -> Decoded<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub(super) fn u16(&mut self) -> Decoded<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub(super) fn u32(&mut self) -> Decoded<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub(super) fn u64(&mut self) -> Decoded<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// The type and body of a type-length-value item that is padded to 8 bytes.
    pub(super) fn item(&mut self) -> Decoded<(u16, Self)> {
        let (kind, length) = (self.u16()?, usize::from(self.u16()?));
        let body = self.take(length.checked_sub(4).ok_or(Undecodable)?)?;
        self.skip(length.next_multiple_of(8) - length)?;
        Ok((kind, Self(body)))
    }

    /// The rest of a record whose first two bytes give its whole length.
    pub(super) fn record(&mut self) -> Decoded<Self> {
        let length = usize::from(self.u16()?).checked_sub(2).ok_or(Undecodable)?;
        self.take(length).map(Self)
    }
}

/// Writing structures whose length is known only at their end.
///
/// A length that overflows is written wrong, so whoever writes a flow checks its total size.
pub(super) trait Writer: BufMut {
    /// Starts a message; returns where.
    fn open_message(&mut self, kind: u8, xid: u32) -> usize;

    /// Starts a type-length-value item; returns where.
    fn open_item(&mut self, kind: u16) -> usize;

    /// Pads the message or item at `start` to 8 bytes, and counts the padding in its length.
    fn close(&mut self, start: usize);

    /// Sets the length of the message or item at `start`, with no padding.
    fn set_length(&mut self, start: usize);

    fn pad(&mut self, start: usize);

    fn put_zeros(&mut self, count: usize) {
        self.put_bytes(0, count);
    }

    /// The low `length` bytes of `value`.
    fn put_number(&mut self, value: u128, length: usize) {
        self.put_slice(&value.to_be_bytes()[16 - length..]);
    }
}

impl Writer for Vec<u8> {
    fn open_message(&mut self, kind: u8, xid: u32) -> usize {
        let start = self.open_item(u16::from_be_bytes([VERSION, kind]));
        self.put_u32(xid);
        start
    }

    fn open_item(&mut self, kind: u16) -> usize {
        self.put_u32(u32::from(kind) << 16);
        self.len() - 4
    }

    fn close(&mut self, start: usize) {
        self.pad(start);
        self.set_length(start);
    }

    fn set_length(&mut self, start: usize) {
        let length = (self.len() - start) as u16;
        self[start + 2..start + 4].copy_from_slice(&length.to_be_bytes());
    }

    fn pad(&mut self, start: usize) {
        self.resize(start + (self.len() - start).next_multiple_of(8), 0);
    }
}

/// Flags as a number: the first is bit 0.
pub(super) fn pack_flags<const N: usize>(flags: [bool; N]) -> u16 {
    flags.iter().rev().fold(0, |bits, &flag| bits << 1 | u16::from(flag))
}

/// The reverse of [`pack_flags`]. An unknown flag could mean anything, so it is an error.
pub(super) fn unpack_flags<const N: usize>(bits: u16) -> Decoded<[bool; N]> {
    let flags = std::array::from_fn(|index| bits >> index & 1 == 1);
    if bits >> N == 0 { Ok(flags) } else { Err(Undecodable) }
}
