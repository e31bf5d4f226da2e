//! Injecting frames at dummy ports, and learning what the switch sent.
//!
//! Each dummy port writes what it sends to a capture file (`options:tx_pcap`, which this module adds
//! to any interface that lacks it). The dummy datapath runs on ovs-vswitchd's main loop, so one turn
//! of that loop after an injection, the files are complete.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::switch::Switch;

const PCAP_FILE_HEADER: u64 = 24;
const PCAP_RECORD_HEADER: usize = 16;

/// The frames that left a switch, by interface name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sent(BTreeMap<String, Vec<Vec<u8>>>);

impl Sent {
    pub(crate) fn of(interfaces: impl Iterator<Item = (String, Vec<Vec<u8>>)>) -> Self {
        Self(interfaces.filter(|(_, frames)| !frames.is_empty()).collect())
    }

    /// The interface that sent each frame, sorted. One that sent two frames appears twice.
    pub fn ports(&self) -> Vec<&str> {
        self.iter().map(|(port, _)| port).collect()
    }

    /// The frames that one interface sent, in order.
    pub fn frames(&self, port: &str) -> &[Vec<u8>] {
        self.0.get(port).map_or(&[], Vec::as_slice)
    }

    /// Every frame, with the interface that sent it.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.iter().flat_map(|(port, frames)| frames.iter().map(|f| (port.as_str(), &f[..])))
    }

    /// Whether nothing left the switch.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// How far each interface's capture file has been read.
#[derive(Debug, Default)]
pub(crate) struct Captures(BTreeMap<String, u64>);

impl Switch {
    /// Injects a frame at a dummy interface, and gives exactly what the switch sent because of it.
    ///
    /// The datapath's cache is emptied first, so the frame meets the flows as they are now.
    /// Connections and learned MACs stay.
    #[track_caller]
    pub fn inject(&self, port: &str, frame: impl AsRef<[u8]>) -> Sent {
        self.inject_all(port, [frame])
    }

    /// Like [`inject`](Self::inject), for several frames in a row, such as a datagram's fragments.
    #[track_caller]
    pub fn inject_all(&self, port: &str, frames: impl IntoIterator<Item: AsRef<[u8]>>) -> Sent {
        self.capture_all_ports();
        self.appctl("revalidator/purge");
        self.take_sent();
        self.receive(port, frames);
        self.take_sent()
    }

    /// Has the switch process frames as if they came in at `port`. Unlike
    /// [`inject`](Self::inject), this leaves the datapath's cache and the database alone.
    #[track_caller]
    pub fn receive(&self, port: &str, frames: impl IntoIterator<Item: AsRef<[u8]>>) {
        for frame in frames {
            self.appctl(["netdev-dummy/receive", port, &hex(frame.as_ref())]);
            // Each turn of the main loop takes one frame from a port, and only then accepts
            // connections. So an answer on a new connection means that the frame is done with.
            self.control.lock().unwrap().disconnect();
            self.appctl("version");
        }
    }

    /// Starts to record what every dummy interface sends, for [`take_sent`](Self::take_sent).
    pub fn capture_all_ports(&self) {
        let mut captures = self.captures.lock().unwrap();
        let mut commands = Vec::new();
        for row in self.rows("Interface", &["name", "type", "options"]) {
            if !matches!(row["type"].as_str(), Some("" | "system" | "internal" | "dummy")) {
                continue;
            }
            let name = row["name"].as_str().expect("an interface has a name");
            captures.0.entry(name.to_owned()).or_insert(PCAP_FILE_HEADER);
            let mut options = row["options"][1].as_array().into_iter().flatten();
            if !options.any(|pair| pair[0] == "tx_pcap") {
                let option = format!("options:tx_pcap={:?}", self.capture_file(name));
                commands.extend(["--", "set", "interface", name, &option].map(String::from));
            }
        }
        if !commands.is_empty() {
            self.vsctl(commands);
        }
    }

    /// What the recorded interfaces have sent since the last call.
    pub fn take_sent(&self) -> Sent {
        let mut captures = self.captures.lock().unwrap();
        let sent = captures
            .0
            .iter_mut()
            .map(|(name, offset)| (name.clone(), read_frames(&self.capture_file(name), offset)));
        Sent::of(sent)
    }

    fn capture_file(&self, interface: &str) -> PathBuf {
        self.path(&format!("{interface}.tx.pcap"))
    }
}

/// The whole records from `offset` on, which moves past them.
fn read_frames(capture: &Path, offset: &mut u64) -> Vec<Vec<u8>> {
    // An interface that the switch could not open has no file.
    let Ok(mut file) = File::open(capture) else { return Vec::new() };
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(*offset)).expect("a capture is seekable");
    file.read_to_end(&mut bytes).expect("a capture is readable");

    let mut frames = Vec::new();
    let mut rest = bytes.as_slice();
    while let Some((header, body)) = rest.split_first_chunk::<PCAP_RECORD_HEADER>() {
        let length = u32::from_ne_bytes([header[8], header[9], header[10], header[11]]);
        let Some((frame, after)) = body.split_at_checked(length as usize) else { break };
        frames.push(frame.to_vec());
        rest = after;
    }
    *offset += (bytes.len() - rest.len()) as u64;
    frames
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
