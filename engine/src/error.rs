//! Refusals, as plain data: where, why, and what would mend it.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::Kind;

pub(crate) type Result<T, E = ConfigError> = std::result::Result<T, E>;

/// The sort of a refusal, for programs that answer each sort differently.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigErrorKind {
    /// The input is wrong.
    Invalid,
    /// The object to delete or edit does not exist.
    NotFound,
    /// The transaction expected another version.
    VersionMismatch,
    /// A file cannot be read.
    Unreadable,
    /// The input is valid, but does not do what one of its claims says.
    BrokenClaim,
    /// The input is valid, but a host would need more flows for it than it may have.
    TooManyFlows,
}

/// A place in a text.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The file, unless the text came from memory.
    pub file: Option<PathBuf>,
    /// The line, from 1.
    pub line: usize,
    /// The character on that line, from 1.
    pub column: usize,
    /// The line's text; of a very long line, the part around the place.
    pub text: String,
    /// The bytes of `text` that are meant.
    pub span: Range<usize>,
}

impl Location {
    /// How much of a line is kept on each side of the place's start.
    const CONTEXT: usize = 200;

    pub(crate) fn new(file: Option<&Path>, text: &str, span: Range<usize>) -> Self {
        let start = text.floor_char_boundary(span.start);
        let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line_end = text[start..].find(['\r', '\n']).map_or(text.len(), |end| start + end);
        let from = text.floor_char_boundary(start.saturating_sub(Self::CONTEXT)).max(line_start);
        let to = text.floor_char_boundary(start + Self::CONTEXT).min(line_end);
        let end = text.floor_char_boundary(span.end).clamp(start, to);
        Self {
            file: file.map(Path::to_owned),
            line: text[..line_start].matches('\n').count() + 1,
            column: text[line_start..start].chars().count() + 1,
            text: text[from..to].to_owned(),
            span: start - from..end - from,
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.file {
            Some(file) => write!(f, "{}:{}:{}", file.display(), self.line, self.column),
            None => write!(f, "line {}, column {}", self.line, self.column),
        }
    }
}

/// One step from the top of a document towards a value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Step {
    Key(String),
    Index(usize),
    /// The element with this value, in a list that normalising has reordered.
    Item(String),
}

/// Why a configuration or a transaction was refused.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConfigError(Box<Details>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Details {
    kind: ConfigErrorKind,
    steps: Vec<Step>,
    blames_key: bool,
    cause: String,
    suggestion: Option<String>,
    location: Option<Location>,
    others: Vec<ConfigError>,
}

impl ConfigError {
    /// A refusal that concerns no single object.
    pub fn new(cause: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind: ConfigErrorKind::Invalid,
            steps: Vec::new(),
            blames_key: false,
            cause: cause.into(),
            suggestion: None,
            location: None,
            others: Vec::new(),
        }))
    }

    /// A refusal of one object.
    pub fn at(kind: Kind, name: &str, cause: impl Into<String>) -> Self {
        Self::new(cause).in_object(kind, name)
    }

    /// Adds advice on how to mend it.
    #[must_use]
    pub fn suggest(mut self, suggestion: impl Into<String>) -> Self {
        self.0.suggestion = Some(suggestion.into());
        self
    }

    /// Its sort.
    pub fn kind(&self) -> ConfigErrorKind {
        self.0.kind
    }

    /// The keys that lead to the value, such as `groups.web.rules[0].ports`. Empty if it concerns
    /// the whole.
    pub fn path(&self) -> String {
        let mut path = String::new();
        for step in &self.0.steps {
            match step {
                Step::Key(key) if path.is_empty() => path += &path_key(key),
                Step::Key(key) => path += &format!(".{}", path_key(key)),
                Step::Index(index) => path += &format!("[{index}]"),
                Step::Item(_) => {}
            }
        }
        path
    }

    /// The kind and name of the object that it blames, if it blames one.
    pub fn object(&self) -> Option<(Kind, &str)> {
        let [Step::Key(kind), Step::Key(name), ..] = self.0.steps.as_slice() else { return None };
        Some((Kind::from_key(kind)?, name))
    }

    /// What is wrong.
    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    /// What would mend it.
    pub fn suggestion(&self) -> Option<&str> {
        self.0.suggestion.as_deref()
    }

    /// Where it stands, if it came from text.
    pub fn location(&self) -> Option<&Location> {
        self.0.location.as_ref()
    }

    /// Further faults that were found in the same pass, at most one for each object.
    pub fn others(&self) -> &[Self] {
        &self.0.others
    }

    /// Gives a location to each fault that has a path and no location yet.
    pub(crate) fn located_by(mut self, find: &impl Fn(&Self) -> Option<Location>) -> Self {
        if self.0.location.is_none() && !self.0.steps.is_empty() {
            self.0.location = find(&self);
        }
        self.0.others = self.0.others.drain(..).map(|other| other.located_by(find)).collect();
        self
    }

    pub(crate) fn of_kind(mut self, kind: ConfigErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Paths grow from the value outwards, as the error travels up.
    pub(crate) fn under(mut self, step: Step) -> Self {
        self.0.steps.insert(0, step);
        self
    }

    pub(crate) fn in_key(self, key: &str) -> Self {
        self.under(Step::Key(key.to_owned()))
    }

    pub(crate) fn in_item(self, item: impl ToString) -> Self {
        self.under(Step::Item(item.to_string()))
    }

    pub(crate) fn in_object(self, kind: Kind, name: &str) -> Self {
        self.in_key(name).in_key(kind.key())
    }

    /// Points at the last key of the path, and not at its value.
    pub(crate) fn blaming_key(mut self) -> Self {
        self.0.blames_key = true;
        self
    }

    pub(crate) fn located(mut self, location: Location) -> Self {
        self.0.location = Some(location);
        self
    }

    pub(crate) fn steps(&self) -> &[Step] {
        &self.0.steps
    }

    pub(crate) fn blames_key(&self) -> bool {
        self.0.blames_key
    }
}

fn path_key(key: &str) -> String {
    let plain = key.chars().all(|c| c.is_ascii_alphanumeric() || "_-:".contains(c));
    if plain && !key.is_empty() { key.to_owned() } else { format!("\"{}\"", excerpt(key)) }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(location) = self.location() {
            write!(f, "{location}: ")?;
        }
        if !self.0.steps.is_empty() {
            write!(f, "{}: ", self.path())?;
        }
        f.write_str(self.cause())?;
        self.suggestion().map_or(Ok(()), |suggestion| write!(f, "; {suggestion}"))
    }
}

impl std::error::Error for ConfigError {}

/// The refusal of a configuration whose claim `name` does not hold.
pub fn broken_claim(name: &str, cause: String) -> ConfigError {
    ConfigError::at(Kind::Expectation, name, cause).of_kind(ConfigErrorKind::BrokenClaim)
}

/// Makes `refusal` one for the number of flows.
pub fn too_many_flows(refusal: ConfigError) -> ConfigError {
    refusal.of_kind(ConfigErrorKind::TooManyFlows)
}

/// Fails with the first fault among `checks`, which carries the next ones.
pub fn gather_faults(checks: impl Iterator<Item = Result<()>>) -> Result<()> {
    const MOST_OTHERS: usize = 19;
    let mut faults = checks.filter_map(Result::err);
    let Some(mut first) = faults.next() else { return Ok(()) };
    first.0.others.extend(faults.take(MOST_OTHERS));
    Err(first)
}

/// A refusal of the value of `key`.
pub(crate) fn refuse<T>(
    key: &str,
    cause: impl Into<String>,
    suggestion: impl Into<String>,
) -> Result<T> {
    Err(ConfigError::new(cause).suggest(suggestion).in_key(key))
}

/// A user's text, made short and safe to print.
pub(crate) fn excerpt(text: &str) -> String {
    const LONGEST: usize = 140;
    let kept = &text[..text.floor_char_boundary(LONGEST)];
    format!("{}{}", kept.escape_debug(), if kept.len() < text.len() { "…" } else { "" })
}

/// Names the candidate that `word` is likely a slip for.
pub(crate) fn did_you_mean<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    let word = excerpt(word).to_lowercase();
    let distance = |candidate: &str| strsim::osa_distance(&word, &candidate.to_lowercase());
    let (distance, nearest) = candidates.into_iter().map(|c| (distance(c), c)).min()?;
    (distance <= word.len().div_ceil(3).min(3)).then(|| format!("did you mean `{nearest}`?"))
}

/// Names the choice that `word` is likely a slip for, or else all of them.
pub(crate) fn one_of<'a>(word: &str, choices: impl IntoIterator<Item = &'a str> + Clone) -> String {
    did_you_mean(word, choices.clone()).unwrap_or_else(|| {
        let choices: Vec<_> = choices.into_iter().map(|choice| format!("`{choice}`")).collect();
        format!("use one of {}", choices.join(", "))
    })
}
