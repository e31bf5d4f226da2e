//! The text that a configuration came from, kept so that a later refusal can point into it.

use std::cell::LazyCell;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use flowsnap_flow::Flow;

use super::tree::{self, Node, Syntax, Value};
use crate::error::{Result, Step};
use crate::{ConfigError, ConfigErrorKind, Kind, Location, Name, Prefix};

/// The most that is read of one document or list, in bytes.
const MAX_SIZE: usize = 64 << 20;

pub(crate) struct Source {
    pub(super) syntax: Syntax,
    pub(super) path: Option<PathBuf>,
    pub(super) text: String,
    pub(super) files: Vec<ListFile>,
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("path", &self.path).finish_non_exhaustive()
    }
}

impl Source {
    pub(super) fn new(syntax: Syntax, path: Option<&Path>, text: &str) -> Result<Self> {
        check_size(text.len(), path)?;
        let text = without_mark(text).to_owned();
        Ok(Self { syntax, path: path.map(Path::to_owned), text, files: Vec::new() })
    }

    pub(super) fn parse(&self) -> Result<Node<'_>> {
        tree::parse(self.syntax, &self.text).map_err(|error| {
            ConfigError::new(error.cause)
                .suggest("check the quotes, brackets, commas and keys here")
                .located(self.location(error.span))
        })
    }

    fn location(&self, span: Range<usize>) -> Location {
        Location::new(self.path.as_deref(), &self.text, span)
    }

    /// Follows the error's path as far as the document has it. Parses again, since errors are
    /// rare and trees are large.
    pub(crate) fn locate(&self, error: ConfigError) -> ConfigError {
        let root = LazyCell::new(|| self.parse().ok());
        error.located_by(&|error| {
            self.locate_in_file(error.steps()).or_else(|| {
                Some(self.location(follow(root.as_ref()?, error.steps(), error.blames_key())?))
            })
        })
    }

    fn locate_in_file(&self, steps: &[Step]) -> Option<Location> {
        let [Step::Key(kind), Step::Key(set), _, Step::Item(flow)] = steps else { return None };
        let owned = |file: &&ListFile| file.flow_set.as_deref() == Some(set);
        let file = self.files.iter().find(owned).filter(|_| kind == Kind::FlowSet.key())?;
        let (span, _) = file.lines().find(|(_, line)| spells(line, flow))?;
        Some(Location::new(Some(&file.path), &file.text, span))
    }
}

/// The span that `steps` lead to, unless the document lacks the very object that they name.
fn follow(root: &Node, steps: &[Step], blames_key: bool) -> Option<Range<usize>> {
    const STEPS_TO_AN_OBJECT: usize = 2;
    let (mut node, mut span) = (root, None);
    for (depth, step) in steps.iter().enumerate() {
        let found = match (step, &node.value) {
            (Step::Key(key), Value::Table(entries)) => {
                entries.iter().find(|entry| entry.key == *key).map(|entry| {
                    let is_table = matches!(entry.node.value, Value::Table(_));
                    let at_key = blames_key || is_table;
                    (&entry.node, if at_key { &entry.key_span } else { &entry.node.span })
                })
            }
            (Step::Index(index), Value::List(items)) => items.get(*index).map(|n| (n, &n.span)),
            (Step::Item(item), Value::List(items)) => {
                let is_it = |node: &&Node| matches!(&node.value, Value::Text(t) if spells(t, item));
                items.iter().find(is_it).map(|node| (node, &node.span))
            }
            _ => None,
        };
        match found {
            Some(next) => (node, span) = (next.0, Some(next.1.clone())),
            None if depth < STEPS_TO_AN_OBJECT => return None,
            None => break,
        }
    }
    span
}

/// Whether `text` is a way to write the name, address or flow that prints as `item`.
fn spells(text: &str, item: &str) -> bool {
    text.trim() == item
        || text.parse::<Prefix>().is_ok_and(|prefix| prefix.to_string() == item)
        || text.parse::<Flow>().is_ok_and(|flow| flow.to_string() == item)
}

/// What a `file` key names.
pub(super) struct ListFile {
    /// The flow set that it fills, if it holds flows.
    pub(super) flow_set: Option<Name>,
    pub(super) path: PathBuf,
    pub(super) text: String,
}

impl ListFile {
    /// The lines that say something, without comments and outer spaces.
    pub(super) fn lines(&self) -> impl Iterator<Item = (Range<usize>, &str)> {
        self.text.lines().filter_map(|line| {
            let content = line.split_once('#').map_or(line, |(content, _)| content).trim();
            let start = content.as_ptr().addr() - self.text.as_ptr().addr();
            (!content.is_empty()).then_some((start..start + content.len(), content))
        })
    }

    pub(super) fn blame(&self, span: Range<usize>, error: ConfigError) -> ConfigError {
        error.located(Location::new(Some(&self.path), &self.text, span))
    }
}

fn without_mark(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

fn check_size(size: usize, path: Option<&Path>) -> Result<()> {
    if size <= MAX_SIZE {
        return Ok(());
    }
    let what = path.map_or("the document".into(), |path| path.display().to_string());
    Err(ConfigError::new(format!("{what} is larger than the limit of {} MiB", MAX_SIZE >> 20))
        .suggest("move long lists to files of their own, or send the objects in transactions"))
}

fn unreadable(path: &Path, error: &std::io::Error) -> ConfigError {
    ConfigError::new(format!("cannot read {}: {error}", path.display()))
        .of_kind(ConfigErrorKind::Unreadable)
        .suggest("check the path and its permissions")
}

pub(super) fn read_file(path: &Path) -> Result<String> {
    read_text(File::open(path).map_err(|error| unreadable(path, &error))?, path)
}

/// Reads no further than the limit, so an endless input is refused too.
pub(super) fn read_text(input: impl Read, path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = input.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes);
    check_size(read.map_err(|error| unreadable(path, &error))?, Some(path))?;
    let mut text = String::from_utf8(bytes).map_err(|error| {
        let (bytes, good) = (error.as_bytes(), error.utf8_error().valid_up_to());
        let utf16 = matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
        let shown = String::from_utf8_lossy(&bytes[..good]);
        ConfigError::new(if utf16 { "the file is UTF-16" } else { "the file is not UTF-8 text" })
            .suggest("save it as UTF-8")
            .located(Location::new(Some(path), &shown, good..good))
    })?;
    text.drain(..text.len() - without_mark(&text).len());
    Ok(text)
}
