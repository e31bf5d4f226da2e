//! What one route takes and answers.

use flowsnap::Kind;
use serde_json::{Value, json};

use super::{fill, reference};

const JSON: &str = "application/json";

/// Each status code of a refusal, with its name among the components and its meaning.
const OF_ANY_REQUEST: &[(u16, &str, &str)] = &[
    (400, "BadRequest", "The request is wrong. Nothing has changed."),
    (404, "NotFound", "The object does not exist. Nothing has changed."),
    (408, "TooSlow", "The body took over 30 s. Nothing has changed."),
    (413, "TooLarge", "The body is over a limit of size or memory. Nothing has changed."),
    (429, "TooMany", "Other clients have all the room: ask again. Nothing has changed."),
    (
        503,
        "Unavailable",
        "With `Retry-After`, ask again. Otherwise the daemon is stopping, or the switch is away.",
    ),
    (504, "TimedOut", "The wait ran out. A change is stored all the same."),
];
const OF_A_WAIT: &[(u16, &str, &str)] = &[
    (
        422,
        "Unprocessable",
        "A document breaks its own claim, or a host has refused a value in etcd.",
    ),
    (502, "SwitchRefuses", "The switch refuses an object. A change is stored all the same."),
];
const OF_A_CHANGE: &[(u16, &str, &str)] = &[
    (409, "Conflict", "The host follows etcd, or nothing is stored and the switch is in use."),
    (412, "VersionMismatch", "`If-Match` is not the present version. Nothing has changed."),
    (507, "NotStored", "The change could not be stored. Nothing has changed."),
];

/// Its texts may have the placeholders of [`fill`], and name schemas and parameters of the components.
#[derive(Default)]
pub(in crate::daemon::api) struct Operation {
    id: &'static str,
    summary: &'static str,
    parameters: &'static [&'static str],
    body: Option<&'static str>,
    takes_toml: bool,
    media_type: &'static str,
    answer: &'static str,
    has_etag: bool,
    can_wait: bool,
    is_change: bool,
}

impl Operation {
    pub(in crate::daemon::api) fn read(
        id: &'static str,
        summary: &'static str,
        answer: &'static str,
    ) -> Self {
        Self { id, summary, answer, media_type: JSON, ..Self::default() }
    }

    pub(in crate::daemon::api) fn text(
        id: &'static str,
        summary: &'static str,
        media_type: &'static str,
    ) -> Self {
        Self { media_type, ..Self::read(id, summary, "Text") }
    }

    pub(in crate::daemon::api) fn change(id: &'static str, summary: &'static str) -> Self {
        Self { is_change: true, ..Self::read(id, summary, "Stored").waiting().tagged() }
    }

    /// It takes `wait`, `timeout` and `revision`.
    pub(in crate::daemon::api) fn waiting(self) -> Self {
        Self { can_wait: true, ..self }
    }

    /// Its answer has an `ETag`.
    pub(in crate::daemon::api) fn tagged(self) -> Self {
        Self { has_etag: true, ..self }
    }

    pub(in crate::daemon::api) fn with(self, parameters: &'static [&'static str]) -> Self {
        Self { parameters, ..self }
    }

    pub(in crate::daemon::api) fn body(self, schema: &'static str) -> Self {
        Self { body: Some(schema), ..self }
    }

    pub(in crate::daemon::api) fn or_toml(self) -> Self {
        Self { takes_toml: true, ..self }
    }

    pub(super) fn describe(&self, method: &str, path: &str, kind: Option<Kind>) -> Value {
        let content = |schema| json!({ "schema": reference("schemas", &fill(schema, kind)) });
        let mut operation = json!({
            "operationId": fill(self.id, kind),
            "summary": fill(self.summary, kind),
            "parameters": self.all_parameters(method, path),
            "responses": {
                "200": { "description": "Done.", "content": { self.media_type: content(self.answer) } },
            },
        });
        if self.has_etag {
            operation["responses"]["200"]["headers"]["ETag"] = json!({
                "description": "The version, for a later `If-Match`.",
                "required": true,
                "schema": { "type": "string" },
            });
        }
        let refusals =
            [(true, OF_ANY_REQUEST), (self.can_wait, OF_A_WAIT), (self.is_change, OF_A_CHANGE)];
        for (code, name, _) in refusals.iter().filter(|it| it.0).flat_map(|it| it.1) {
            operation["responses"][code.to_string()] = reference("responses", name);
        }
        if let Some(body) = self.body {
            operation["requestBody"] =
                json!({ "required": true, "content": { JSON: content(body) } });
        }
        if self.takes_toml {
            operation["requestBody"]["content"]["application/toml"] = content("Text");
        }
        operation
    }

    fn all_parameters(&self, method: &str, path: &str) -> Value {
        let in_path = path.split('/').filter_map(|it| it.strip_prefix('{')?.strip_suffix('}'));
        let mut names = Vec::from_iter(in_path);
        if self.can_wait {
            let is_of_port = path == "/v1/ports/{name}" && method != "delete";
            names.extend([if is_of_port { "wait_for_port" } else { "wait" }, "timeout"]);
            // A host that has revisions takes no changes.
            names.extend(if self.is_change {
                &["allow_empty", "If-Match"][..]
            } else {
                &["revision"]
            });
        }
        names.extend(self.parameters);
        names.into_iter().map(|name| reference("parameters", name)).collect()
    }
}

pub(super) fn refusals() -> Value {
    let describe = |&(code, name, meaning): &(u16, &'static str, &str)| {
        let content = json!({ JSON: { "schema": reference("schemas", "Refusal") } });
        let mut response = json!({ "description": meaning, "content": content });
        if matches!(code, 429 | 503) {
            response["headers"]["Retry-After"] = json!({ "schema": { "type": "integer" } });
        }
        (name, response)
    };
    [OF_ANY_REQUEST, OF_A_WAIT, OF_A_CHANGE].into_iter().flatten().map(describe).collect()
}
