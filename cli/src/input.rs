//! The files that commands read. `-` is standard input.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flowsnap::{Config, Snapshot};
use flowsnap_engine::{load_part, read_part};

use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::output::Output;
use crate::words::some_of;

/// Two million flows with their statistics. A wrong file, such as a disk image, ends here.
pub(crate) const LARGEST_DUMP: u64 = 512 << 20;
/// The longest line of a file that is read as a stream, and so may be endless.
const LONGEST_LINE: usize = 64 << 10;

/// How large a configuration may turn out.
#[derive(Debug, Clone, Copy, clap::Args)]
pub(crate) struct Limit {
    /// Refuse a configuration for which a host would need more flows than this
    #[arg(long, value_name = "N", default_value_t = flowsnap_compile::USUAL_MAX_FLOWS)]
    pub(crate) max_flows: usize,
}

/// Which machine a configuration is read for.
#[derive(Debug, clap::Args)]
pub(crate) struct Host {
    /// Which of the configuration's `hosts` this machine is
    #[arg(long = "host", id = "host", value_name = "NAME")]
    pub(crate) name: Option<String>,
}

impl Host {
    /// Reads a configuration for this machine, and prints its warnings.
    pub(crate) fn read_config(&self, path: &Path, output: &mut Output) -> Result<Config> {
        let config = read_config(path, output)?;
        self.check(&config)?;
        Ok(config)
    }

    /// A misspelt host would make this machine's ports remote, and so remove them from its switch.
    pub(crate) fn check(&self, config: &Config) -> Result {
        let ports = config.ports();
        let all_placed = !ports.is_empty() && ports.values().all(|port| port.host().is_some());
        let cause = match &self.name {
            Some(name) if !config.hosts().contains_key(name.as_str()) => {
                format!("the configuration has no host `{name}`")
            }
            None if all_placed => "every port names a host, so none is on this machine".to_owned(),
            _ => return Ok(()),
        };
        let doubt = Diagnostic::from(cause).help(match config.hosts().keys().collect::<Vec<_>>() {
            hosts if hosts.is_empty() => "leave out --host".to_owned(),
            hosts => format!("give --host one of: {}", some_of(&hosts)),
        });
        if all_placed && self.name.is_some() {
            return Err(Failure::bad_input(doubt));
        }
        doubt.print_as_warning();
        Ok(())
    }
}

/// Help for someone who named a port that is not here.
pub(crate) fn local_ports(snapshot: &Snapshot) -> String {
    let local = snapshot.ports().iter().filter(|(_, port)| snapshot.is_local(port));
    match local.map(|(name, _)| name).collect::<Vec<_>>() {
        names if names.is_empty() => "this host has no ports".to_owned(),
        names => format!("this host's ports are: {}", some_of(&names)),
    }
}

/// Reads a configuration that is for no machine in particular, and prints its warnings.
pub(crate) fn read_config(path: &Path, output: &mut Output) -> Result<Config> {
    let config = if is_stdin(path) {
        Config::from_reader(io::stdin(), &name_of(path), Some(Path::new("")))?
    } else {
        Config::load(path)?
    };
    config.warnings().iter().for_each(|warning| output.warn(&warning.into()));
    Ok(config)
}

/// Reads one owner's objects, which may name others', and prints their warnings.
pub(crate) fn read_owned(path: &Path, output: &mut Output) -> Result<Config> {
    let config = if is_stdin(path) {
        read_part(io::stdin(), &name_of(path), Some(Path::new("")))?
    } else {
        load_part(path)?
    };
    config.warnings().iter().for_each(|warning| output.warn(&warning.into()));
    Ok(config)
}

pub(crate) fn is_stdin(path: &Path) -> bool {
    path == "-"
}

/// What messages call a file.
pub(crate) fn name_of(path: &Path) -> String {
    if is_stdin(path) { "<stdin>".to_owned() } else { path.display().to_string() }
}

pub(crate) fn check_one_stdin<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Result {
    match paths.into_iter().filter(|path| is_stdin(path)).count() {
        0 | 1 => Ok(()),
        _ => Err(Failure::bad_input("only one file can be `-`, standard input".to_owned())),
    }
}

pub(crate) fn open(path: &Path) -> Result<Box<dyn BufRead>> {
    if is_stdin(path) {
        return Ok(Box::new(io::stdin().lock()));
    }
    let file = File::open(path).map_err(|error| unreadable(path, &error))?;
    Ok(Box::new(BufReader::new(file)))
}

pub(crate) fn unreadable(path: &Path, error: &io::Error) -> Failure {
    Failure::bad_input(format!("cannot read {}: {error}", name_of(path)))
}

/// Each line of a text file as soon as it has come.
pub(crate) fn lines(path: &Path) -> Result<impl Iterator<Item = Result<String>>> {
    let mut stream = open(path)?;
    // No UTF-8 starts so, and nobody types UTF-16 and waits for the answer.
    if let [0xfe | 0xff, ..] = stream.fill_buf().map_err(|error| unreadable(path, &error))? {
        stream = Box::new(io::Cursor::new(text_of(stream, path, LARGEST_DUMP)?));
    }
    let (mut bytes, mut after_cr) = (stream.bytes(), false);
    Ok(std::iter::from_fn(move || {
        let mut line = Vec::new();
        while line.len() <= LONGEST_LINE {
            let byte = match bytes.next() {
                None if line.is_empty() => return None,
                None => break,
                Some(Ok(byte)) => byte,
                Some(Err(error)) => return Some(Err(unreadable(path, &error))),
            };
            match (std::mem::replace(&mut after_cr, byte == b'\r'), byte) {
                (true, b'\n') => {}
                (_, b'\r' | b'\n') => break,
                _ => line.push(byte),
            }
        }
        let too_long = || format!("a line of {} is longer than the limit of 64 KiB", name_of(path));
        Some(match line.len() {
            ..=LONGEST_LINE => Ok(String::from_utf8_lossy(&line).into_owned()),
            _ => Err(Failure::bad_input(too_long())),
        })
    }))
}

/// Reads a whole text file of at most `limit` bytes, less its byte order mark.
pub(crate) fn read_text(path: &Path, limit: u64) -> Result<String> {
    text_of(open(path)?, path, limit)
}

fn text_of(stream: impl Read, path: &Path, limit: u64) -> Result<String> {
    let (mut bytes, mut stream) = (Vec::new(), stream.take(limit + 1));
    stream.read_to_end(&mut bytes).map_err(|error| unreadable(path, &error))?;
    if stream.limit() == 0 {
        let cause = format!("{} is larger than the limit of {} MiB", name_of(path), limit >> 20);
        return Err(Failure::bad_input(cause));
    }
    let mut text = decode(bytes);
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}

/// Text with plain line ends. A lone CR left in would hide all that follows a header or a comment.
fn decode(bytes: Vec<u8>) -> String {
    let text = characters(bytes);
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}

/// PowerShell's `>` writes UTF-16. Bytes that are not text are left for the parser to point at.
fn characters(bytes: Vec<u8>) -> String {
    let unit = match bytes.first_chunk() {
        Some([0xff, 0xfe]) => u16::from_le_bytes,
        Some([0xfe, 0xff]) => u16::from_be_bytes,
        _ => {
            return String::from_utf8(bytes)
                .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        }
    };
    String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
}
