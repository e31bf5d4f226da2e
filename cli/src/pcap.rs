//! Reading the Ethernet frames of a pcap or pcapng file, as a stream.

use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use pcap_file::pcap::PcapReader;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionOption;
use pcap_file::pcapng::{Block, PcapNgReader};
use pcap_file::{DataLink, PcapError, TsResolution};

use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::input;
use crate::words::count;

const PCAPNG_MAGIC: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const MICROSECONDS: u8 = 6;

/// One captured frame.
pub(crate) struct Frame<'a> {
    /// Since the Unix epoch.
    pub(crate) time: Duration,
    pub(crate) bytes: &'a [u8],
}

/// Why reading stopped before the end.
enum Fault {
    Format(PcapError),
    NotEthernet(DataLink),
    /// Whoever takes the frames has failed.
    Taker(Failure),
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self::Taker(failure)
    }
}

impl From<PcapError> for Fault {
    fn from(error: PcapError) -> Self {
        Self::Format(error)
    }
}

/// Hands each frame of a capture to `take`. A file that ends in mid-frame, as that of a killed
/// tcpdump does, gives its whole frames and a warning.
pub(crate) fn read(path: &Path, mut take: impl FnMut(Frame) -> Result) -> Result {
    let name = input::name_of(path);
    let mut stream = input::open(path)?;
    let mut magic = Vec::new();
    stream
        .by_ref()
        .take(4)
        .read_to_end(&mut magic)
        .map_err(|error| input::unreadable(path, &error))?;
    let stream = magic.as_slice().chain(stream);

    let mut frames = 0_u64;
    let take = |frame: Frame| {
        frames += 1;
        take(frame)
    };
    let not_a_capture = |_| not_a_capture(&name, &magic);
    let read = if magic == PCAPNG_MAGIC {
        read_pcapng(PcapNgReader::new(stream).map_err(not_a_capture)?, take)
    } else {
        read_pcap(PcapReader::new(stream).map_err(not_a_capture)?, take)
    };
    let frames = count(frames, "frame");
    match read {
        Ok(()) => Ok(()),
        Err(Fault::Taker(failure)) => Err(failure),
        Err(Fault::Format(PcapError::IoError(error)))
            if error.kind() == io::ErrorKind::UnexpectedEof =>
        {
            Diagnostic::from(format!("{name} is cut short after {frames}")).print_as_warning();
            Ok(())
        }
        Err(Fault::Format(PcapError::IoError(error))) => Err(input::unreadable(path, &error)),
        Err(Fault::Format(error)) => {
            Err(Failure::bad_input(format!("{name} is damaged after {frames}: {error}")))
        }
        Err(Fault::NotEthernet(link)) => Err(Failure::bad_input(
            Diagnostic::from(format!(
                "{name} has link type {link:?}, whose frames have no Ethernet header"
            ))
            .help("capture on one Ethernet interface, not on `any`"),
        )),
    }
}

fn not_a_capture(name: &str, magic: &[u8]) -> Failure {
    let help = if magic.starts_with(&GZIP_MAGIC) {
        format!("it is compressed: pipe `zcat {name}` in, and give `-` for the file")
    } else {
        "record one with `tcpdump -w FILE`".to_owned()
    };
    Failure::bad_input(Diagnostic::from(format!("{name} is not a pcap or pcapng file")).help(help))
}

fn read_pcap(
    mut reader: PcapReader<impl Read>,
    mut take: impl FnMut(Frame) -> Result,
) -> Result<(), Fault> {
    let header = reader.header();
    require_ethernet(header.datalink)?;
    let tick = match header.ts_resolution {
        TsResolution::MicroSecond => Duration::from_micros(1),
        TsResolution::NanoSecond => Duration::from_nanos(1),
    };
    // The checked reader refuses a frame that was longer on the wire than the snap length.
    while let Some(packet) = reader.next_raw_packet().transpose()? {
        let time = Duration::from_secs(packet.ts_sec.into()) + tick * packet.ts_frac;
        take(Frame { time, bytes: &packet.data })?;
    }
    Ok(())
}

fn read_pcapng(
    mut reader: PcapNgReader<impl Read>,
    mut take: impl FnMut(Frame) -> Result,
) -> Result<(), Fault> {
    // Each interface's link type and clock resolution.
    let mut interfaces = Vec::new();
    let mut time = Duration::ZERO;
    while let Some(block) = reader.next_block().transpose()? {
        let (interface, ticks, bytes) = match &block {
            // The reader calls the ticks nanoseconds, whatever the interface's resolution.
            Block::EnhancedPacket(packet) => {
                (packet.interface_id, Some(packet.timestamp.as_nanos()), &packet.data)
            }
            Block::Packet(packet) => {
                (packet.interface_id.into(), Some(packet.timestamp.into()), &packet.data)
            }
            Block::SimplePacket(packet) => (0, None, &packet.data),
            Block::SectionHeader(_) => {
                interfaces.clear();
                continue;
            }
            Block::InterfaceDescription(interface) => {
                interfaces.push((interface.linktype, resolution(&interface.options)));
                continue;
            }
            _ => continue,
        };
        let described = interfaces.get(interface as usize);
        let &(link, resolution) = described.ok_or(PcapError::InvalidInterfaceId(interface))?;
        require_ethernet(link)?;
        time = ticks.map_or(time, |ticks| ticks_to_time(ticks, resolution));
        take(Frame { time, bytes })?;
    }
    Ok(())
}

fn resolution(options: &[InterfaceDescriptionOption]) -> u8 {
    let stated = options.iter().find_map(|option| match option {
        InterfaceDescriptionOption::IfTsResol(resolution) => Some(*resolution),
        _ => None,
    });
    stated.unwrap_or(MICROSECONDS)
}

/// A resolution is a negative power of ten, or with its top bit set, of two.
fn ticks_to_time(ticks: u128, resolution: u8) -> Duration {
    let base: u128 = if resolution & 0x80 == 0 { 10 } else { 2 };
    let ticks_a_second = base.saturating_pow((resolution & 0x7f).into());
    Duration::from_nanos_u128(ticks * 1_000_000_000 / ticks_a_second)
}

fn require_ethernet(link: DataLink) -> Result<(), Fault> {
    if link == DataLink::ETHERNET { Ok(()) } else { Err(Fault::NotEthernet(link)) }
}
