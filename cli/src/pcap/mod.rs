//! Reading the Ethernet frames of a pcap or pcapng file, as a stream.

mod format;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;

use std::io::ErrorKind;
use std::path::Path;

pub(crate) use self::format::Frame;
use self::format::{Capture, Fault};
use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::input;
use crate::words::count;

/// Hands each frame of a capture to `take`. A file that ends in mid-frame, as that of a killed
/// tcpdump does, gives its whole frames and a warning.
pub(crate) fn read(path: &Path, mut take: impl FnMut(Frame) -> Result) -> Result {
    let mut frames = 0_u64;
    let fault = match Capture::open(input::open(path)?) {
        Err(fault) => fault,
        Ok(mut capture) => loop {
            match capture.next_frame() {
                Ok(Some(frame)) => take(frame)?,
                Ok(None) => return Ok(()),
                Err(fault) => break fault,
            }
            frames += 1;
        },
    };
    let (name, frames) = (input::name_of(path), count(frames, "frame"));
    let not_a_capture = || Diagnostic::from(format!("{name} is not a pcap or pcapng file"));
    Err(Failure::bad_input(match fault {
        Fault::Io(error) if error.kind() == ErrorKind::UnexpectedEof => {
            Diagnostic::from(format!("{name} is cut short after {frames}")).print_as_warning();
            return Ok(());
        }
        Fault::Io(error) => return Err(input::unreadable(path, &error)),
        Fault::NoCapture => not_a_capture().help("record one with `tcpdump -w FILE`"),
        Fault::Compressed => not_a_capture()
            .help(format!("it is compressed: pipe `zcat {name}` in, and give `-` for the file")),
        Fault::Damaged(what) => format!("{name} is damaged after {frames}: {what}").into(),
        Fault::NotEthernet(link) => Diagnostic::from(format!(
            "{name} has link type {link}, whose frames have no Ethernet header"
        ))
        .help("capture on one Ethernet interface, not on `any`"),
    }))
}
