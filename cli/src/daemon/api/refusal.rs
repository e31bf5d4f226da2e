//! Why a request was not carried out, as a status code and JSON.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use flowsnap::{CommitError, ConfigError, ConfigErrorKind, Kind, Version};
use serde_json::{Value, json};
use tokio::task::JoinError;

#[derive(Debug)]
pub(super) struct Refusal {
    code: StatusCode,
    body: Value,
}

impl Refusal {
    pub(super) fn new(code: StatusCode, cause: impl ToString) -> Self {
        Self { code, body: json!({ "error": cause.to_string(), "path": "" }) }
    }

    /// The field, parameter or header called `path` is wrong.
    pub(super) fn bad(path: impl ToString, cause: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause).with("path", path.to_string())
    }

    pub(super) fn missing(kind: Kind, name: &str) -> Self {
        let error = ConfigError::at(kind, name, format!("there is no such {}", kind.noun()));
        Self { code: StatusCode::NOT_FOUND, body: describe(&error) }
    }

    pub(super) fn help(self, help: impl ToString) -> Self {
        self.with("help", help.to_string())
    }

    /// Says that the change is stored all the same, and only the wait has failed.
    pub(super) fn stored_as(self, version: Version) -> Self {
        self.with("version", version.get())
    }

    fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.body[key] = value.into();
        self
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.code, super::json(self.body)).into_response()
    }
}

impl From<ConfigError> for Refusal {
    fn from(error: ConfigError) -> Self {
        let code = match error.kind() {
            ConfigErrorKind::NotFound => StatusCode::NOT_FOUND,
            ConfigErrorKind::VersionMismatch => StatusCode::PRECONDITION_FAILED,
            ConfigErrorKind::BrokenClaim => StatusCode::UNPROCESSABLE_ENTITY,
            _ => StatusCode::BAD_REQUEST,
        };
        let refusal = Self { code, body: describe(&error) };
        match error.others() {
            [] => refusal,
            others => refusal.with("others", Value::from_iter(others.iter().map(describe))),
        }
    }
}

fn describe(error: &ConfigError) -> Value {
    let mut body = json!({ "error": error.cause(), "path": error.path() });
    if let Some(help) = error.suggestion() {
        body["help"] = help.into();
    }
    if let Some(place) = error.location() {
        (body["line"], body["column"]) = (place.line.into(), place.column.into());
    }
    body
}

impl From<CommitError> for Refusal {
    fn from(error: CommitError) -> Self {
        match error {
            CommitError::Refused(error) => error.into(),
            CommitError::NotStored(_) => Self::new(StatusCode::INSUFFICIENT_STORAGE, error)
                .help("nothing has changed: make room in the state folder, and send it again"),
            _ => Self::new(StatusCode::SERVICE_UNAVAILABLE, error),
        }
    }
}

impl From<JoinError> for Refusal {
    fn from(error: JoinError) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}
