//! One pass over a document before it is parsed.
//!
//! A parser spends some sixty bytes on each token before it refuses anything, so the limits are
//! checked here, with no memory. What people write and a parser would refuse, such as a comment in
//! JSON or a pasted no-break space, becomes spaces of the same length, so that spans stay true.

use std::borrow::Cow;
use std::ops::Range;

use toml_parser::lexer::TokenKind;

use super::tree::{Syntax, SyntaxError, check_depth};

/// A port takes about 60, and an address in a list 4.
const MAX_TOKENS: usize = 16_000_000;

/// The text to parse, if it is not `text` itself.
pub(super) fn screen(syntax: Syntax, text: &str) -> Result<Option<String>, SyntaxError> {
    let (mut tokens, mut depth) = (0, 0_usize);
    let bytes = each_token(syntax, text, |first, at| {
        match first {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        tokens += 1;
        if tokens > MAX_TOKENS {
            return Err(SyntaxError {
                cause: "the document passes the limit of 16,000,000 tokens here".into(),
                suggestion: "move long lists to files of their own",
                span: at..at + 1,
            });
        }
        check_depth(depth, &(at..at + 1))
    })?;
    let changed = *bytes != *text.as_bytes();
    Ok(changed.then(|| String::from_utf8(bytes.into_owned()).ok()).flatten())
}

/// Shows `visit` the first byte of each token, and its place. Gives the mended text.
pub(super) fn each_token(
    syntax: Syntax,
    text: &str,
    visit: impl FnMut(u8, usize) -> Result<(), SyntaxError>,
) -> Result<Cow<'_, [u8]>, SyntaxError> {
    let mut screen = Screen { bytes: text.as_bytes().into(), visit };
    match syntax {
        Syntax::Toml => screen.toml(text)?,
        Syntax::Json => screen.json(text)?,
    }
    Ok(screen.bytes)
}

/// A space that is not ASCII's, which text from a web page or a chat is full of.
pub(super) fn is_odd_space(c: char) -> bool {
    !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'))
}

struct Screen<'t, V> {
    bytes: Cow<'t, [u8]>,
    visit: V,
}

impl<V: FnMut(u8, usize) -> Result<(), SyntaxError>> Screen<'_, V> {
    /// Counts the token that starts at `at`.
    fn count(&mut self, at: usize) -> Result<(), SyntaxError> {
        (self.visit)(self.bytes.get(at).copied().unwrap_or_default(), at)
    }

    fn blank_odd_spaces(&mut self, text: &str, span: Range<usize>) {
        for (at, space) in text[span.clone()].match_indices(is_odd_space) {
            self.bytes.to_mut()[span.start + at..][..space.len()].fill(b' ');
        }
    }

    fn toml(&mut self, text: &str) -> Result<(), SyntaxError> {
        /// Keeps the cost of starting again linear.
        const LONGEST_WORD: usize = 300;
        let lexer_at = |start: usize| (start, toml_parser::Source::new(&text[start..]).lex());
        let (mut start, mut lexer) = lexer_at(0);
        while let Some(token) = lexer.next() {
            let span = start + token.span().start()..start + token.span().end();
            self.count(span.start)?;
            let word = &text[span.clone()];
            if token.kind() != TokenKind::Atom || word.is_ascii() || word.len() > LONGEST_WORD {
                continue;
            }
            // The lexer takes an odd space and the start of a string after it for one word.
            let quote = word.find(['"', '\'']).map(|quote| span.start + quote);
            self.blank_odd_spaces(text, span.start..quote.unwrap_or(span.end));
            if let Some(quote) = quote {
                (start, lexer) = lexer_at(quote);
            }
        }
        Ok(())
    }

    fn json(&mut self, text: &str) -> Result<(), SyntaxError> {
        // A slash that starts no comment is left for the parser to point at.
        if json_strip_comments::strip_slice(self.bytes.to_mut()).is_err() {
            self.bytes.to_mut().copy_from_slice(text.as_bytes());
        }
        let (mut in_string, mut escaped) = (false, false);
        for at in 0..self.bytes.len() {
            match self.bytes[at] {
                _ if escaped => escaped = false,
                b'\\' if in_string => escaped = true,
                b'"' if in_string => in_string = false,
                _ if in_string => {}
                sign @ (b'"' | b',' | b':' | b'[' | b']' | b'{' | b'}') => {
                    in_string = sign == b'"';
                    self.count(at)?;
                }
                0xc0.. => self.blank_odd_spaces(text, at..text.ceil_char_boundary(at + 1)),
                _ => {}
            }
        }
        Ok(())
    }
}
