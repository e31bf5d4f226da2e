//! Which releases can read an object.
//!
//! A store that outlives a release, or that several releases share, is marked with the lowest
//! format that holds what is in it. So an older flowsnap is shut out only while a newer key is used.
//!
//! Format 1 is all of release 0.1.0. Each kind and each [key](crate::document::keys) says `since`
//! which format it exists. Once a format is released, it takes no more keys.

use crate::{Config, NEWEST_FORMAT, Object};

/// The lowest format that can hold `object`.
pub fn format_of(name: &str, object: &Object) -> u32 {
    object.format(name)
}

/// The lowest format that can hold all of `config`, in O(1).
pub fn format_of_config(config: &Config) -> u32 {
    config.formats.highest()
}

/// The highest of `formats`, at compile time.
pub(crate) const fn highest(mut formats: &[u32]) -> u32 {
    let mut highest = 1;
    while let [format, rest @ ..] = formats {
        if *format > highest {
            highest = *format;
        }
        formats = rest;
    }
    highest
}

/// How many objects need each format, so that the highest is known without a look at them all.
#[derive(Debug, Clone, Default)]
pub(crate) struct Formats([usize; NEWEST_FORMAT as usize]);

impl Formats {
    pub(crate) fn add(&mut self, name: &str, object: &Object) {
        self.0[format_of(name, object) as usize - 1] += 1;
    }

    pub(crate) fn remove(&mut self, name: &str, object: &Object) {
        self.0[format_of(name, object) as usize - 1] -= 1;
    }

    fn highest(&self) -> u32 {
        (1..=NEWEST_FORMAT).zip(self.0).filter(|(_, count)| *count > 0).last().map_or(1, |it| it.0)
    }
}
