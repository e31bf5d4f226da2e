//! Names of objects and devices.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

use smol_str::SmolStr;

/// The name of an object or device. Cheap to clone.
///
/// Any text converts into one; validation refuses what is not 1 to 128 of `A-Z a-z 0-9 . _ : -`,
/// starting with a letter or digit.
#[derive(Clone, PartialEq, Eq)]
pub struct Name {
    /// The first eight bytes, padded with zeros. Most steps of a search in a map compare only these.
    head: u64,
    text: SmolStr,
}

const HEAD: usize = size_of::<u64>();

impl Name {
    fn new(text: SmolStr) -> Self {
        let mut head = [0; HEAD];
        head.iter_mut().zip(text.bytes()).for_each(|(place, byte)| *place = byte);
        Self { head: u64::from_be_bytes(head), text }
    }

    /// The name as text.
    #[inline]
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

/// The order of the texts.
impl Ord for Name {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.head.cmp(&other.head).then_with(|| match (self.text.len(), other.text.len()) {
            (one @ ..=HEAD, other @ ..=HEAD) => one.cmp(&other),
            _ => self.text.cmp(&other.text),
        })
    }
}

impl PartialOrd for Name {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self::new(text.into())
    }
}

impl From<String> for Name {
    fn from(text: String) -> Self {
        Self::new(text.into())
    }
}

impl From<&String> for Name {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<&Name> for Name {
    fn from(name: &Name) -> Self {
        name.clone()
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.text
    }
}

impl AsRef<str> for Name {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl PartialEq<str> for Name {
    fn eq(&self, other: &str) -> bool {
        self.as_str() == other
    }
}

impl PartialEq<&str> for Name {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

#[cfg(test)]
mod tests {
    use super::Name;

    #[test]
    fn names_compare_as_their_texts_do() {
        let texts =
            ["", "a", "a\0", "ab", "b", "é", "abcdefgh", "abcdefgh0", "abcdefgh1", "abcdefgi"];
        for (a, b) in texts.into_iter().flat_map(|a| texts.map(|b| (a, b))) {
            assert_eq!(Name::from(a).cmp(&b.into()), a.cmp(b), "{a:?} and {b:?}");
        }
    }
}
