//! What is wrong with a text, and where.

use std::fmt;
use std::ops::Range;

pub(super) type Parsed<'t, T> = Result<T, Problem<'t>>;

/// An error whose token is still a slice of the input.
pub(super) struct Problem<'t> {
    token: &'t str,
    cause: String,
    suggestion: Option<String>,
    /// The text is sound, but means something that is not modelled.
    pub(super) unmodelled: bool,
}

impl<'t> Problem<'t> {
    pub(super) fn new(token: &'t str, cause: impl Into<String>) -> Self {
        Self { token, cause: cause.into(), suggestion: None, unmodelled: false }
    }

    pub(super) fn unmodelled(token: &'t str, what: &str) -> Self {
        Self { unmodelled: true, ..Self::new(token, format!("flowsnap does not model {what}")) }
    }

    /// Marks it as something that a switch may well have printed.
    pub(super) fn unmodelled_if(self, unmodelled: bool) -> Self {
        Self { unmodelled, ..self }
    }

    pub(super) fn suggest(mut self, suggestion: impl Into<String>) -> Self {
        self.suggestion = Some(suggestion.into());
        self
    }

    /// Suggests the name in `known` that `word` may be a slip for, or else `otherwise`.
    pub(super) fn suggest_among<'k>(
        self,
        word: &str,
        known: impl IntoIterator<Item = &'k str>,
        otherwise: &str,
    ) -> Self {
        match closest(word, known) {
            Some(name) => self.suggest(format!("did you mean `{name}`?")),
            None => self.suggest(otherwise),
        }
    }

    pub(super) fn locate(self, input: &str) -> ParseError {
        let offset = self.token.as_ptr().addr().wrapping_sub(input.as_ptr().addr());
        let start = offset.min(input.len());
        let before = &input.as_bytes()[..start];
        ParseError(Box::new(Details {
            line: 1 + before.iter().filter(|&&byte| byte == b'\n').count(),
            span: start..(start + self.token.len()).min(input.len()),
            token: self.token.to_owned(),
            cause: self.cause,
            suggestion: self.suggestion,
        }))
    }
}

/// Fails with `cause` and `suggestion` unless `condition` holds.
pub(super) fn require<'t>(
    condition: bool,
    token: &'t str,
    cause: &str,
    suggestion: &str,
) -> Parsed<'t, ()> {
    if condition { Ok(()) } else { Err(Problem::new(token, cause).suggest(suggestion)) }
}

/// Whether `word` may be a name that a later switch knows. A slip for one in `known` is not.
pub(super) fn may_be_new<'k>(word: &str, known: impl IntoIterator<Item = &'k str>) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic())
        && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && closest(word, known).is_none()
}

/// The name in `known` that `word` is a likely slip for.
fn closest<'k>(word: &str, known: impl IntoIterator<Item = &'k str>) -> Option<&'k str> {
    const LONGER_THAN_ANY_NAME: usize = 64;
    if word.len() > LONGER_THAN_ANY_NAME {
        return None;
    }
    let word = word.to_ascii_lowercase();
    let most = (word.len() / 3).clamp(1, 2);
    // An edit removes one letter at most. This spares a dump of unknown names most of the distances.
    let letters = |text: &str| text.chars().fold(0_u64, |set, c| set | 1 << (c as u32 % 64));
    let (ours, length) = (letters(&word), word.chars().count());
    let near = known.into_iter().filter(|name| {
        name.len().abs_diff(length) <= most && (ours & !letters(name)).count_ones() as usize <= most
    });
    let distances = near.map(|name| (strsim::osa_distance(&word, name), name));
    let (distance, name) = distances.min_by_key(|&(distance, _)| distance)?;
    (distance <= most).then_some(name)
}

/// Why a text could not be read, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    line: usize,
    span: Range<usize>,
    token: String,
    cause: String,
    suggestion: Option<String>,
}

/// An error about all of `text`, which parses but cannot be used.
pub fn refuse_text(text: &str, cause: &str, suggestion: &str) -> ParseError {
    Problem::new(text, cause).suggest(suggestion).locate(text)
}

impl ParseError {
    /// The number of the line, from 1.
    pub fn line(&self) -> usize {
        self.0.line
    }

    /// Where the token lies in the whole input, in bytes.
    pub fn span(&self) -> Range<usize> {
        self.0.span.clone()
    }

    /// The offending text.
    pub fn token(&self) -> &str {
        &self.0.token
    }

    /// What is wrong with it.
    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    /// How to mend it.
    pub fn suggestion(&self) -> Option<&str> {
        self.0.suggestion.as_deref()
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 80;
        write!(f, "line {}: `", self.line())?;
        for (index, c) in self.token().chars().take(SHOWN + 1).enumerate() {
            match c {
                _ if index == SHOWN => f.write_str("...")?,
                _ if c.is_control() => write!(f, "{}", c.escape_default())?,
                _ => write!(f, "{c}")?,
            }
        }
        write!(f, "`: {}", self.cause())?;
        self.suggestion().map_or(Ok(()), |suggestion| write!(f, "; {suggestion}"))
    }
}

impl std::error::Error for ParseError {}
