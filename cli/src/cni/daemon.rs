//! What the plugin asks of the daemon.

use std::time::Duration;

use axum::http::{Method, StatusCode};
use serde_json::{Map, Value, json};

use super::error::{Code, Error, Result};
use super::settings::{Settings, bad};
use crate::daemon::client::Client;
use crate::failure::Failure;
use crate::runtime::block_on;

pub(super) struct Daemon<'a>(Client<'a>);

impl<'a> Daemon<'a> {
    pub(super) fn of(settings: &'a Settings) -> Self {
        Self(Client { socket: &settings.socket })
    }

    /// What is at `/v1/PATH`.
    pub(super) fn get(&self, path: &str) -> Result<Value> {
        accepted(self.call(Method::GET, path, None, Duration::ZERO)?)
    }

    pub(super) fn find(&self, kind: &str, name: &str) -> Result<Option<Value>> {
        match self.call(Method::GET, &format!("{kind}/{name}"), None, Duration::ZERO)? {
            (StatusCode::NOT_FOUND, _) => Ok(None),
            reply => accepted(reply).map(Some),
        }
    }

    pub(super) fn network(&self, name: &str) -> Result<Value> {
        self.find("networks", name)?.ok_or_else(|| {
            bad("network", &format!("the daemon has no network `{name}`"))
                .help("declare it, and hand it over with `flowsnap apply --socket`")
        })
    }

    /// Returns once the port carries traffic.
    pub(super) fn put_port(&self, name: &str, port: &Value, wait: Duration) -> Result {
        accepted(self.call(Method::PUT, &when_active(name, wait), Some(port), wait)?).map(drop)
    }

    pub(super) fn await_active(&self, name: &str, wait: Duration) -> Result {
        accepted(self.call(Method::GET, &when_active(name, wait), None, wait)?).map(drop)
    }

    pub(super) fn delete_ports(&self, names: &[String], wait: Duration) -> Result {
        let ports = Map::from_iter(names.iter().map(|name| (name.clone(), Value::Null)));
        let path = format!("config?wait=installed&timeout={}", wait.as_secs());
        match self.call(Method::PATCH, &path, Some(&json!({ "ports": ports })), wait)? {
            // Stored is enough if the switch is away: it will get this before any later port.
            (_, answer) if answer["version"].is_u64() => Ok(()),
            reply => accepted(reply).map(drop),
        }
    }

    fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        wait: Duration,
    ) -> Result<(StatusCode, Value)> {
        let (path, body) = (format!("/v1/{path}"), body.map(Value::to_string).unwrap_or_default());
        block_on(self.0.exchange(method, &path, body, wait)).map_err(|failure| {
            let why = match &failure {
                Failure::Failed(faults) | Failure::BadInput(faults) => faults.first(),
                Failure::ClosedPipe => None,
            };
            error(Code::TryAgain, &why.map(|why| why.to_json()).unwrap_or_default())
        })
    }
}

fn when_active(port: &str, wait: Duration) -> String {
    format!("ports/{port}?wait=active&timeout={}", wait.as_secs())
}

fn accepted((status, answer): (StatusCode, Value)) -> Result<Value> {
    let code = match status.as_u16() {
        200 => return Ok(answer),
        408 | 429 | 503 | 504 | 507 => Code::TryAgain,
        _ => Code::Refused,
    };
    // The daemon's advice on a wait is to go on waiting, and the plugin has given up.
    let advice = if answer["version"].is_u64() { &Value::Null } else { &answer["help"] };
    Err(error(code, &json!({ "error": answer["error"], "help": advice })))
}

fn error(code: Code, fault: &Value) -> Error {
    Error::new(code, fault["error"].as_str().unwrap_or("the daemon refuses"))
        .help(fault["help"].as_str().unwrap_or_default())
}
