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

/// Hands each Ethernet frame of a capture to `take`, and returns how many others it has left out. A
/// file that ends in mid-frame, as that of a killed tcpdump does, gives its whole frames and a warning.
pub(crate) fn read(path: &Path, mut take: impl FnMut(Frame) -> Result) -> Result<u64> {
    let (name, mut frames) = (input::name_of(path), 0_u64);
    let mut capture = Capture::open(input::open(path)?).map_err(|it| refusal(it, path, 0))?;
    loop {
        match capture.next_frame() {
            Ok(Some(frame)) => take(frame)?,
            Ok(None) => break,
            Err(Fault::Io(error)) if error.kind() == ErrorKind::UnexpectedEof => {
                let frames = count(frames, "frame");
                Diagnostic::from(format!("{name} is cut short after {frames}")).print_as_warning();
                break;
            }
            Err(fault) => return Err(refusal(fault, path, frames)),
        }
        frames += 1;
    }
    match capture.left_out {
        (0, _) => {}
        (_, link) if frames == 0 => return Err(refusal(Fault::NotEthernet(link), path, 0)),
        (others, link) => {
            let doubt =
                format!("left out {} of {name} with no Ethernet header", count(others, "frame"));
            let note = format!("the capture has an interface of link type {link}");
            Diagnostic::from(doubt).note(note).print_as_warning();
        }
    }
    Ok(capture.left_out.0)
}

fn refusal(fault: Fault, path: &Path, frames: u64) -> Failure {
    let (name, frames) = (input::name_of(path), count(frames, "frame"));
    let not_a_capture = || Diagnostic::from(format!("{name} is not a pcap or pcapng file"));
    Failure::bad_input(match fault {
        Fault::Io(error) => return input::unreadable(path, &error),
        Fault::NoCapture => not_a_capture().help("record one with `tcpdump -w FILE`"),
        Fault::Compressed => not_a_capture()
            .help(format!("it is compressed: pipe `zcat {name}` in, and give `-` for the file")),
        Fault::Damaged(what) => format!("{name} is damaged after {frames}: {what}").into(),
        Fault::NotEthernet(link) => Diagnostic::from(format!(
            "{name} has link type {link}, whose frames have no Ethernet header"
        ))
        .help("capture on one Ethernet interface, not on `any`"),
    })
}
