//! Why a request was not carried out, as a status code and JSON.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use flowsnap::{CommitError, ConfigError, ConfigErrorKind, Kind, Version};
use serde_json::{Value, json};
use tokio::task::JoinError;

#[derive(Debug)]
pub(super) struct Refusal {
    code: StatusCode,
    body: Value,
    /// Nothing is wrong with the request, and nothing has changed: the daemon has no room now.
    is_busy: bool,
}

impl Refusal {
    pub(super) fn new(code: StatusCode, cause: impl ToString) -> Self {
        Self { code, body: json!({ "error": cause.to_string(), "path": "" }), is_busy: false }
    }

    /// The field, parameter or header called `path` is wrong.
    pub(super) fn bad(path: impl ToString, cause: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause).with("path", path.to_string())
    }

    pub(super) fn missing(kind: Kind, name: &str) -> Self {
        let error = ConfigError::at(kind, name, format!("there is no such {}", kind.noun()));
        Self { code: StatusCode::NOT_FOUND, body: describe(&error), is_busy: false }
    }

    /// Too many requests of its sort are under way.
    pub(super) fn too_many(cause: impl ToString) -> Self {
        Self { is_busy: true, ..Self::new(StatusCode::TOO_MANY_REQUESTS, cause) }
            .help("nothing has changed: ask again, or raise the daemon's --max-connections")
    }

    /// Other requests have the memory that it needs.
    pub(super) fn no_room(cause: impl ToString) -> Self {
        Self { is_busy: true, ..Self::new(StatusCode::SERVICE_UNAVAILABLE, cause) }
            .help("nothing has changed: ask again, or raise the daemon's --request-memory")
    }

    /// It needs more memory than any request gets.
    pub(super) fn too_large(cause: impl ToString) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, cause)
            .help("send it as several changes, or raise the daemon's --request-memory")
    }

    /// Nobody will read this one.
    pub(super) fn abandoned() -> Self {
        Self::new(StatusCode::REQUEST_TIMEOUT, "the client has gone")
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
        let again =
            self.is_busy.then_some([(header::RETRY_AFTER, "1"), (header::CONNECTION, "close")]);
        (self.code, again, super::json(self.body)).into_response()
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
        let refusal = Self { code, body: describe(&error), is_busy: false };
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
