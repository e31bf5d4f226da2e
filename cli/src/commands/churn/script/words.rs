//! Splits a script into lines of words, as a shell would, but runs and expands nothing.

use std::iter::Peekable;
use std::mem;
use std::ops::Range;
use std::str::CharIndices;

use super::mistake::{Mistake, Parsed};

/// A word with its quotes taken off, and the bytes of the script that it came from.
#[derive(Debug)]
pub(super) struct Word {
    pub(super) text: String,
    pub(super) span: Range<usize>,
    /// The first sign in it that a shell would act on, with its place.
    pub(super) sign: Option<(usize, char)>,
}

impl Word {
    pub(super) fn mistake(&self, cause: impl Into<String>, help: impl Into<String>) -> Mistake {
        Mistake::new(self.span.clone(), cause, help)
    }

    /// A word that is not in the script, and is blamed as this one.
    pub(super) fn standing_for(&self, text: String) -> Self {
        Self { text, span: self.span.clone(), sign: None }
    }
}

/// The lines that have any words. A line ends at a newline or a `;`.
pub(super) struct Lines<'a> {
    text: &'a str,
    rest: Peekable<CharIndices<'a>>,
}

impl<'a> Lines<'a> {
    pub(super) fn of(text: &'a str) -> Self {
        Self { text, rest: text.char_indices().peekable() }
    }

    fn position(&mut self) -> usize {
        self.rest.peek().map_or(self.text.len(), |&(at, _)| at)
    }

    fn take(&mut self, wanted: impl Fn(char) -> bool) -> Option<char> {
        self.rest.next_if(|&(_, next)| wanted(next)).map(|(_, taken)| taken)
    }

    /// Takes a backslash that ends its line, with the end of the line.
    fn take_continuation(&mut self) -> bool {
        let start = self.position();
        let Some(after) = self.text[start..].strip_prefix('\\') else { return false };
        let after = after.trim_start_matches([' ', '\t', '\r']);
        let continues = after.is_empty() || after.starts_with('\n');
        if continues {
            self.skip_to_end_of_line();
            self.rest.next();
        }
        continues
    }

    fn skip_to_end_of_line(&mut self) {
        while self.take(|next| next != '\n').is_some() {}
    }

    fn word(&mut self) -> Parsed<Word> {
        let (start, mut text, mut first_sign) = (self.position(), String::new(), None);
        loop {
            if self.take_continuation() {
                continue;
            }
            let at = self.position();
            match self.take(|next| !next.is_whitespace() && next != ';') {
                None => return Ok(Word { text, span: start..at, sign: first_sign }),
                Some('\\') => text.extend(self.take(|_| true)),
                Some(quote @ ('\'' | '"')) => {
                    first_sign = first_sign.or(self.quoted(at, quote, &mut text)?);
                }
                Some(sign @ ('$' | '`' | '|' | '&' | '<' | '>' | '(' | ')')) => {
                    first_sign.get_or_insert((at, sign));
                    text.push(sign);
                }
                Some(plain) => text.push(plain),
            }
        }
    }

    /// A quote ends on its own line, so that one left open is blamed and not the next. Gives the
    /// first sign in it.
    fn quoted(
        &mut self,
        start: usize,
        quote: char,
        text: &mut String,
    ) -> Parsed<Option<(usize, char)>> {
        let mut first_sign = None;
        loop {
            if quote == '"' && self.take_continuation() {
                continue;
            }
            let at = self.position();
            match self.take(|next| next != '\n') {
                None => {
                    let help = format!("end it with {quote}");
                    return Err(Mistake::new(start..start + 1, "this quote is not closed", help));
                }
                Some(end) if end == quote => return Ok(first_sign),
                Some(plain) if quote == '\'' => text.push(plain),
                Some('\\') => text.push(self.take(|next| "\"\\$`".contains(next)).unwrap_or('\\')),
                Some(sign @ ('$' | '`')) => {
                    first_sign.get_or_insert((at, sign));
                    text.push(sign);
                }
                Some(plain) => text.push(plain),
            }
        }
    }
}

impl Iterator for Lines<'_> {
    type Item = Parsed<Vec<Word>>;

    fn next(&mut self) -> Option<Self::Item> {
        let (mut words, mut mistake) = (Vec::new(), None);
        loop {
            if self.take_continuation() {
                continue;
            }
            match self.rest.peek().map(|&(_, next)| next) {
                None | Some('\n' | ';') if mistake.is_some() => return mistake.map(Err),
                None | Some('\n' | ';') if !words.is_empty() => {
                    return Some(Ok(mem::take(&mut words)));
                }
                None => return None,
                Some('#') => self.skip_to_end_of_line(),
                Some(gap) if gap.is_whitespace() || matches!(gap, ';' | '\u{feff}') => {
                    self.rest.next();
                }
                Some(_) => match self.word() {
                    Ok(word) => words.push(word),
                    Err(found) => _ = mistake.get_or_insert(found),
                },
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Lines;

    fn split(text: &str) -> Vec<Vec<String>> {
        let words = |line: Vec<super::Word>| line.into_iter().map(|word| word.text).collect();
        Lines::of(text).map(|line| words(line.unwrap())).collect()
    }

    #[test]
    fn quotes_and_escapes_work_as_in_a_shell() {
        let words = split(r#"a 'b c' "d \" \e"f g\ h \"i\" '' j#k '$;' # l"#);
        assert_eq!(words, [["a", "b c", r#"d " \ef"#, "g h", "\"i\"", "", "j#k", "$;"]]);
    }

    #[test]
    fn lines_continue_after_a_backslash_but_not_in_a_comment() {
        let lines = split("a \\\r\n  b\\ \nc\r\n\n# d \\\ne; f \\");
        assert_eq!(lines, [vec!["a", "bc"], vec!["e"], vec!["f"]]);
    }
}
