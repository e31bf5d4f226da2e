//! The pcap and pcapng formats, as far as frames and their times need them.
//!
//! Every other block and option is skipped unread. Writers disagree about those, and a library that
//! checks them all refuses captures that tcpdump reads.

use std::io::{self, BufRead};
use std::time::Duration;

/// Sixty-four times the longest frame that tcpdump records.
const LARGEST_RECORD: usize = 16 << 20;
/// Each costs memory until its section ends.
const MOST_INTERFACES: usize = 1 << 16;

const ETHERNET: u16 = 1;
const MICROSECONDS: u8 = 6;
const NANOSECONDS: u8 = 9;

const SECTION: u32 = 0x0a0d_0d0a;
const BYTE_ORDER: u32 = 0x1a2b_3c4d;
const INTERFACE: u32 = 1;
const OLD_PACKET: u32 = 2;
const SIMPLE_PACKET: u32 = 3;
const PACKET: u32 = 6;

/// One captured frame.
pub(crate) struct Frame<'a> {
    /// Since the Unix epoch.
    pub(crate) time: Duration,
    pub(crate) bytes: &'a [u8],
    /// Its place in the file, from 1. Frames that are left out count too.
    pub(crate) number: u64,
}

/// Why reading stopped before the end.
#[derive(Debug)]
pub(crate) enum Fault {
    Io(io::Error),
    NoCapture,
    Compressed,
    Damaged(&'static str),
    NotEthernet(u16),
}

type Read<T> = Result<T, Fault>;

const TOO_SHORT: Fault = Fault::Damaged("a block is shorter than its contents");

#[derive(Clone, Copy)]
struct Interface {
    link: u16,
    /// The length of a tick: a negative power of ten, or with the top bit set, of two.
    resolution: u8,
    /// Seconds to add to each time.
    offset: i64,
}

impl Interface {
    fn time(self, ticks: u64) -> Duration {
        let base: u128 = if self.resolution & 0x80 == 0 { 10 } else { 2 };
        let ticks_a_second = base.saturating_pow((self.resolution & 0x7f).into());
        let time = Duration::from_nanos_u128(u128::from(ticks) * 1_000_000_000 / ticks_a_second);
        let offset = Duration::from_secs(self.offset.unsigned_abs());
        if self.offset < 0 { time.saturating_sub(offset) } else { time.saturating_add(offset) }
    }

    fn ethernet(self) -> Read<Self> {
        if self.link == ETHERNET { Ok(self) } else { Err(Fault::NotEthernet(self.link)) }
    }
}

/// A capture that is being read.
pub(crate) struct Capture<R> {
    stream: R,
    /// The record or block at hand.
    record: Vec<u8>,
    is_big_endian: bool,
    /// The one interface of a pcap file.
    only_interface: Option<Interface>,
    /// Those of a pcapng file's present section.
    interfaces: Vec<Interface>,
    time: Duration,
    frames: u64,
    /// How many frames were of other links than Ethernet, and the last one's link type.
    pub(crate) left_out: (u64, u16),
}

impl<R: BufRead> Capture<R> {
    pub(crate) fn open(stream: R) -> Read<Self> {
        let mut capture = Self {
            stream,
            record: Vec::new(),
            is_big_endian: false,
            only_interface: None,
            interfaces: Vec::new(),
            time: Duration::ZERO,
            frames: 0,
            left_out: (0, ETHERNET),
        };
        match capture.read_header() {
            Err(Fault::Io(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(Fault::NoCapture)
            }
            read => read.map(|()| capture),
        }
    }

    fn read_header(&mut self) -> Read<()> {
        self.fill_to(4)?;
        self.is_big_endian = self.record[0] == 0xa1;
        let resolution = match self.u32(0)? {
            SECTION => return self.read_block().map(drop),
            0xa1b2_c3d4 => MICROSECONDS,
            0xa1b2_3c4d => NANOSECONDS,
            _ if self.record.starts_with(&[0x1f, 0x8b]) => return Err(Fault::Compressed),
            _ => return Err(Fault::NoCapture),
        };
        self.fill_to(24)?;
        // The high bits of the link type tell of a frame check sequence.
        let link = self.u32(20)? as u16;
        self.only_interface = Some(Interface { link, resolution, offset: 0 }.ethernet()?);
        Ok(())
    }

    pub(crate) fn next_frame(&mut self) -> Read<Option<Frame<'_>>> {
        while !self.stream.fill_buf().map_err(Fault::Io)?.is_empty() {
            self.record.clear();
            let found = match self.only_interface {
                Some(interface) => Some(self.read_record(interface)?),
                None => self.read_block()?,
            };
            if let Some((start, length)) = found {
                let bytes = self.record.get(start..).and_then(|rest| rest.get(..length));
                self.frames += 1;
                let number = self.frames + self.left_out.0;
                return Ok(Some(Frame { time: self.time, bytes: bytes.ok_or(TOO_SHORT)?, number }));
            }
        }
        Ok(None)
    }

    /// Reads a record of a pcap file, and gives the start and length of its frame.
    fn read_record(&mut self, interface: Interface) -> Read<(usize, usize)> {
        const HEADER: usize = 16;
        self.fill_to(HEADER)?;
        let length = self.u32(8)? as usize;
        self.fill_to(length.saturating_add(HEADER))?;
        self.time = Duration::from_secs(self.u32(0)?.into()) + interface.time(self.u32(4)?.into());
        Ok((HEADER, length))
    }

    /// Reads a block of a pcapng file, and gives the start and length of its frame, if it has one.
    fn read_block(&mut self) -> Read<Option<(usize, usize)>> {
        const SHORTEST: usize = 12;
        self.fill_to(SHORTEST)?;
        let kind = self.u32(0)?;
        if kind == SECTION {
            self.is_big_endian = self.record[8..12] == BYTE_ORDER.to_be_bytes();
            if self.u32(8)? != BYTE_ORDER {
                return Err(Fault::Damaged("a section has no byte order"));
            }
            self.interfaces.clear();
        }
        let length = self.u32(4)?;
        self.fill_to((length as usize).max(SHORTEST).next_multiple_of(4))?;
        let end = self.record.len() - 4;
        if self.u32(end)? != length || (length as usize) < SHORTEST {
            return Err(Fault::Damaged("a block's two lengths differ"));
        }
        self.record.truncate(end);
        match kind {
            INTERFACE => self.describe_interface().map(|()| None),
            PACKET | OLD_PACKET => {
                let id = if kind == PACKET { self.u32(8)? } else { self.number(8, 2)? as u32 };
                let ticks = u64::from(self.u32(12)?) << 32 | u64::from(self.u32(16)?);
                let Some(interface) = self.interface(id)? else { return Ok(None) };
                self.time = interface.time(ticks);
                Ok(Some((28, self.u32(20)? as usize)))
            }
            // It has no time, and only the frame's length on the wire.
            SIMPLE_PACKET => {
                let length = (self.u32(8)? as usize).min(end - 12);
                Ok(self.interface(0)?.map(|_| (12, length)))
            }
            _ => Ok(None),
        }
    }

    fn describe_interface(&mut self) -> Read<()> {
        const RESOLUTION: u64 = 9;
        const OFFSET: u64 = 14;
        if self.interfaces.len() == MOST_INTERFACES {
            return Err(Fault::Damaged("it has over 65,536 interfaces"));
        }
        let link = self.number(8, 2)? as u16;
        let (mut interface, mut at) = (Interface { link, resolution: MICROSECONDS, offset: 0 }, 16);
        while let (Ok(code @ 1..), Ok(length)) = (self.number(at, 2), self.number(at + 2, 2)) {
            match (code, length) {
                (RESOLUTION, 1) => interface.resolution = self.number(at + 4, 1)? as u8,
                (OFFSET, 8) => interface.offset = self.number(at + 4, 8)?.cast_signed(),
                _ => {}
            }
            at += 4 + (length as usize).next_multiple_of(4);
        }
        self.interfaces.push(interface);
        Ok(())
    }

    /// The interface of a frame, unless that has to be left out.
    fn interface(&mut self, id: u32) -> Read<Option<Interface>> {
        let described = self.interfaces.get(id as usize).copied();
        let interface = described.ok_or(Fault::Damaged("a frame's interface is not described"))?;
        if interface.link != ETHERNET {
            self.left_out = (self.left_out.0 + 1, interface.link);
        }
        Ok(interface.ethernet().ok())
    }

    fn fill_to(&mut self, length: usize) -> Read<()> {
        if length > LARGEST_RECORD {
            return Err(Fault::Damaged("a record is larger than the limit of 16 MiB"));
        }
        let filled = self.record.len();
        self.record.resize(length, 0);
        self.stream.read_exact(&mut self.record[filled..]).map_err(Fault::Io)
    }

    fn number(&self, at: usize, length: usize) -> Read<u64> {
        let bytes = self.record.get(at..at + length).ok_or(TOO_SHORT)?.iter();
        let append = |number, byte: &u8| number << 8 | u64::from(*byte);
        Ok(if self.is_big_endian { bytes.fold(0, append) } else { bytes.rev().fold(0, append) })
    }

    fn u32(&self, at: usize) -> Read<u32> {
        self.number(at, 4).map(|number| number as u32)
    }
}
