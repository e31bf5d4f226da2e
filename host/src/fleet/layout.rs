//! What lies under the prefix.
//!
//! | Key | Value |
//! |---|---|
//! | `KIND/NAME` | the object's JSON |
//! | `.applied` | the `Marker` of the last apply |
//! | `.staged/KIND/NAME` | what a large apply will put at `KIND/NAME`; empty if it deletes that |
//! | `~lock` | held under a lease by the apply that is writing |
//! | `~status/HOST` | a daemon's report, under its lease |
//!
//! Hosts watch the keys that sort before `~`. So they do not hear each other's reports, which would
//! cost the square of their number.
//!
//! An apply that fits in one etcd transaction is one. A larger one first writes its changes under
//! `.staged/`, where they mean nothing. Then it sets the marker's `staged`, and in that one revision
//! they all take effect, hiding the objects' own keys. Last it moves them to those keys, which
//! changes nothing for a reader. Wherever it dies, readers see all of it or none.
//!
//! The marker's `format` is the lowest that holds every object, and changes in the revision in which
//! they do. A host that does not know it halts, and does not act on just the objects that it can read.
//! From format 2 on, hosts report only the changes that concern them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::str::FromStr;

use flowsnap_engine::{Kind, NEWEST_FORMAT};
use serde::{Deserialize, Serialize};

use super::Id;

const MARKER: &str = ".applied";
const STAGED: &str = ".staged/";

/// Makes and reads the keys of one fleet.
#[derive(Debug, Clone)]
pub struct Layout {
    /// Ends in a slash.
    prefix: String,
}

/// What a watched key stands for.
pub(super) enum Key {
    Marker,
    Object(Id),
    Staged(Id),
    Unknown,
}

impl FromStr for Layout {
    type Err = &'static str;

    fn from_str(prefix: &str) -> Result<Self, Self::Err> {
        match prefix.trim_end_matches('/') {
            "" => Err("it would take in all of etcd; name a folder, such as /flowsnap"),
            prefix => Ok(Self { prefix: format!("{prefix}/") }),
        }
    }
}

impl Layout {
    /// The folder, which ends in a slash.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    pub(super) fn watched(&self) -> Range<String> {
        self.prefix.clone()..format!("{}~", self.prefix)
    }

    /// The key of an object.
    pub fn object(&self, (kind, name): &Id) -> String {
        format!("{}{name}", self.objects(*kind))
    }

    pub(super) fn objects(&self, kind: Kind) -> String {
        format!("{}{}/", self.prefix, kind.key())
    }

    pub(super) fn staged(&self, (kind, name): &Id) -> String {
        format!("{}{}/{name}", self.stage(), kind.key())
    }

    pub(super) fn stage(&self) -> String {
        format!("{}{STAGED}", self.prefix)
    }

    pub(super) fn marker(&self) -> String {
        format!("{}{MARKER}", self.prefix)
    }

    pub(super) fn lock(&self) -> String {
        format!("{}~lock", self.prefix)
    }

    pub(super) fn reports(&self) -> String {
        format!("{}~status/", self.prefix)
    }

    pub(super) fn parse(&self, key: &str) -> Key {
        let id = |rest: &str| {
            let (kind, name) = rest.split_once('/')?;
            // A key that was not UTF-8 has lost its bytes, so it could never be written back.
            let name = Some(name).filter(|name| !name.contains(char::REPLACEMENT_CHARACTER))?;
            Some((Kind::from_key(kind)?, name.into()))
        };
        let known =
            key.strip_prefix(&self.prefix).and_then(|rest| match rest.strip_prefix(STAGED) {
                Some(rest) => id(rest).map(Key::Staged),
                None if rest == MARKER => Some(Key::Marker),
                None => id(rest).map(Key::Object),
            });
        known.unwrap_or(Key::Unknown)
    }
}

/// What the last apply has to say. A fleet that is written by hand has none.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Marker {
    pub(super) format: u32,
    /// The format that the fleet keeps even if its objects need less.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) least_format: Option<u32>,
    /// Whether what lies under `.staged/` is in effect.
    #[serde(default)]
    pub(super) staged: bool,
    /// The hosts that applies have removed. Any other host that is missing must be an accident.
    #[serde(default)]
    pub(super) retired: BTreeSet<String>,
}

impl Default for Marker {
    fn default() -> Self {
        Self { format: 1, least_format: None, staged: false, retired: BTreeSet::new() }
    }
}

#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum BadMarker {
    #[error("format {0} is from a newer flowsnap: upgrade this one")]
    Newer(u64),
    #[error("it is damaged ({0}): apply the configuration again")]
    Damaged(String),
}

impl Marker {
    pub(super) fn read(bytes: &[u8]) -> Result<Self, BadMarker> {
        let damaged = |error: serde_json::Error| BadMarker::Damaged(error.to_string());
        let value: serde_json::Value = serde_json::from_slice(bytes).map_err(damaged)?;
        match value["format"].as_u64() {
            Some(format) if format > NEWEST_FORMAT.into() => Err(BadMarker::Newer(format)),
            _ => serde_json::from_value(value).map_err(damaged),
        }
    }

    pub(super) fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }
}
