//! Where frames go: into pcap, or a line for each.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use flowsnap::embedded::{describe_frame, read_frame};
use flowsnap::flow::Field;

use super::listener::Frame;
use crate::failure::{Failure, Result};

const PCAP_MAGIC: u32 = 0xa1b2_c3d4;
const PCAP_VERSION: [u16; 2] = [2, 4];
const ETHERNET: u32 = 1;
const BUFFER_BYTES: usize = 256 << 10;

pub(super) struct Sink {
    stream: BufWriter<File>,
    is_pcap: bool,
    /// `None` is standard output.
    path: Option<PathBuf>,
    /// The file is ours, and nothing has been captured to it.
    is_unused: bool,
}

impl Sink {
    /// Proves that `path` can be written. Until [`begin`](Self::begin), a file keeps its contents.
    pub(super) fn open(path: Option<&Path>) -> Result<Self> {
        let (is_pcap, path) = (path.is_some(), path.filter(|path| *path != "-"));
        let is_unused = path.is_some_and(|path| path.symlink_metadata().is_err());
        let file = match path {
            Some(path) => File::options().write(true).create(true).truncate(false).open(path),
            None => io::stdout().as_fd().try_clone_to_owned().map(File::from),
        };
        let file = file.map_err(|error| Failure::bad_input(unwritable(path, &error)))?;
        let stream = BufWriter::with_capacity(BUFFER_BYTES, file);
        Ok(Self { stream, is_pcap, path: path.map(Path::to_owned), is_unused })
    }

    pub(super) fn begin(&mut self, snaplen: u32) -> Result {
        let file = self.stream.get_ref();
        if self.path.is_some() && file.metadata().is_ok_and(|it| it.is_file()) {
            file.set_len(0).map_err(|error| self.failure(&error))?;
        }
        if self.is_pcap {
            self.put(&PCAP_MAGIC.to_le_bytes())?;
            self.put(PCAP_VERSION.map(u16::to_le_bytes).as_flattened())?;
            self.put([0, 0, snaplen, ETHERNET].map(u32::to_le_bytes).as_flattened())?;
        }
        self.flush()?;
        self.is_unused = false;
        Ok(())
    }

    pub(super) fn write(&mut self, &Frame { time, bytes, length }: &Frame) -> Result {
        let (seconds, micros) = (time.as_secs() as u32, time.subsec_micros());
        if self.is_pcap {
            let record = [seconds, micros, bytes.len() as u32, length as u32];
            self.put(record.map(u32::to_le_bytes).as_flattened())?;
            return self.put(bytes);
        }
        let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
        let time = format!("{hour:02}:{minute:02}:{second:02}.{micros:06}Z");
        let ttl = match read_frame(bytes).0.get(Field::IpTtl) {
            0 => String::new(),
            ttl => format!(",nw_ttl={ttl}"),
        };
        self.put(format!("{time} {length:5} {}{ttl}\n", describe_frame(bytes)).as_bytes())
    }

    pub(super) fn flush(&mut self) -> Result {
        self.stream.flush().map_err(|error| self.failure(&error))
    }

    fn put(&mut self, bytes: &[u8]) -> Result {
        self.stream.write_all(bytes).map_err(|error| self.failure(&error))
    }

    fn failure(&self, error: &io::Error) -> Failure {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Failure::ClosedPipe,
            _ => Failure::failed(unwritable(self.path.as_deref(), error)),
        }
    }
}

fn unwritable(path: Option<&Path>, error: &io::Error) -> String {
    format!("cannot write to {}: {error}", path.unwrap_or("standard output".as_ref()).display())
}

impl AsFd for Sink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.get_ref().as_fd()
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        if let Some(path) = self.path.as_ref().filter(|_| self.is_unused) {
            _ = fs::remove_file(path);
        }
    }
}
