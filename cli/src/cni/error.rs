//! A failure, as the specification has a plugin report it.

use std::io;

use serde::Deserialize;
use serde_json::{Value, json};

pub(super) type Result<T = ()> = std::result::Result<T, Error>;

/// The specification's codes, and from 100 the plugin's own.
#[derive(Debug, Clone, Copy)]
pub(super) enum Code {
    IncompatibleVersion = 1,
    UnsupportedField = 2,
    UnknownContainer = 3,
    BadVariable = 4,
    Io = 5,
    Undecodable = 6,
    BadSettings = 7,
    TryAgain = 11,
    Unavailable = 50,
    Disconnected = 51,
    /// The daemon or the switch will not have the port.
    Refused = 100,
    /// The interface or the port is there already.
    Exists = 101,
    /// `CHECK` has found a difference.
    Broken = 102,
}

/// It is also read from an IPAM plugin, whose codes are passed on.
#[derive(Debug, Deserialize)]
pub(super) struct Error {
    code: u32,
    #[serde(rename = "msg")]
    cause: String,
    #[serde(default)]
    details: String,
}

impl Error {
    pub(super) fn new(code: Code, cause: impl Into<String>) -> Self {
        Self { code: code as u32, cause: cause.into(), details: String::new() }
    }

    pub(super) fn failed_to(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::new(Code::Io, format!("cannot {}: {error}", action.into()))
    }

    /// Adds a sentence to the details.
    pub(super) fn help(mut self, help: &str) -> Self {
        if !self.details.is_empty() && !help.is_empty() {
            self.details += "; ";
        }
        self.details += help;
        self
    }

    /// Says whose failure it is.
    pub(super) fn of(self, source: &str) -> Self {
        Self { cause: format!("{source}: {}", self.cause), ..self }
    }

    pub(super) fn with_code(self, code: Code) -> Self {
        Self { code: code as u32, ..self }
    }

    pub(super) fn is(&self, code: Code) -> bool {
        self.code == code as u32
    }

    pub(super) fn cause(&self) -> &str {
        &self.cause
    }

    pub(super) fn to_json(&self, version: &str) -> Value {
        let Self { code, cause, details } = self;
        json!({ "cniVersion": version, "code": code, "msg": cause, "details": details })
    }
}
