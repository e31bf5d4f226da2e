//! The text that a configuration came from, kept so that a later refusal can point into it.

use std::cell::LazyCell;
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use flowsnap_flow::Flow;

use super::screen::{is_odd_space, screen};
use super::tree::{self, Node, Syntax, SyntaxError, Value};
use crate::error::{Result, Step};
use crate::{ConfigError, Location, ObjectId, Prefix};

pub(crate) struct Source {
    syntax: Syntax,
    path: Option<PathBuf>,
    text: String,
    /// What is parsed in place of `text`, where that needed mending.
    mended: Option<String>,
    pub(super) files: Vec<ListFile>,
    /// Warnings about spellings that the configuration itself no longer shows.
    pub(super) doubts: Vec<ConfigError>,
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("path", &self.path).finish_non_exhaustive()
    }
}

impl Source {
    pub(super) fn new(syntax: Syntax, path: Option<&Path>, text: String) -> Result<Self> {
        let path = path.map(Path::to_owned);
        let mut source =
            Self { syntax, path, text, mended: None, files: Vec::new(), doubts: Vec::new() };
        source.mended = screen(syntax, &source.text).map_err(|error| source.blame(error))?;
        Ok(source)
    }

    pub(super) fn parse(&self) -> Result<Node<'_>> {
        let text = self.mended.as_ref().unwrap_or(&self.text);
        tree::parse(self.syntax, text).map_err(|error| self.blame(error))
    }

    fn blame(&self, SyntaxError { cause, suggestion, span }: SyntaxError) -> ConfigError {
        ConfigError::new(cause).suggest(suggestion).located(self.location(span))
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

    /// A failed export leaves an empty file, and a rule that denies its addresses then denies none.
    pub(super) fn empty_files(&self) -> impl Iterator<Item = ConfigError> {
        self.files.iter().filter(|file| file.is_empty()).map(|file| {
            ConfigError::new(format!("{} lists nothing", file.path.display()))
                .suggest("check that it was written whole, or leave out the `file` key")
        })
    }

    fn locate_in_file(&self, steps: &[Step]) -> Option<Location> {
        let [Step::Key(kind), Step::Key(name), _, Step::Item(item)] = steps else { return None };
        let owned = |file: &&ListFile| {
            file.owner.as_ref().is_some_and(|it| it.0.key() == kind && it.1 == **name)
        };
        let file = self.files.iter().find(owned)?;
        let (span, _) = file.lines().find(|(_, line)| spells(line, item))?;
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
pub(crate) struct ListFile {
    /// The object that it fills.
    pub(super) owner: Option<ObjectId>,
    pub(super) path: PathBuf,
    pub(crate) text: String,
}

impl ListFile {
    /// The lines that say something, without comments and outer spaces.
    pub(crate) fn lines(&self) -> impl Iterator<Item = (Range<usize>, &str)> {
        self.text.lines().filter_map(|line| {
            let content =
                without_comment(line).trim_matches(|c: char| c.is_whitespace() || is_odd_space(c));
            let start = content.as_ptr().addr() - self.text.as_ptr().addr();
            (!content.is_empty()).then_some((start..start + content.len(), content))
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.lines().next().is_none()
    }

    pub(crate) fn blame(&self, span: Range<usize>, error: ConfigError) -> ConfigError {
        error.located(Location::new(Some(&self.path), &self.text, span))
    }
}

/// Published block lists start their comments with `;`. Between two addresses it may well be meant
/// to join them, so that line stays whole and is refused.
fn without_comment(line: &str) -> &str {
    let line = line.split('#').next().unwrap_or(line);
    let Some((before, after)) = line.split_once(';') else { return line };
    let next = after.split([';', ',', '"', ' ', '\t']).find(|word| !word.is_empty());
    let joins = !before.trim().is_empty() && next.is_some_and(|it| it.parse::<Prefix>().is_ok());
    if joins { line } else { before }
}
