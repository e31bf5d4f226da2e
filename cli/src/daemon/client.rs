//! Talking to a daemon, for `status` and `apply --socket`.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{Method, Request, StatusCode, header};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::UnixStream;

use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};

/// How long a daemon may take beyond any wait that it was asked for.
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Client<'a> {
    pub(crate) socket: &'a Path,
}

impl Client<'_> {
    pub(crate) async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, String::new(), PATIENCE).await
    }

    /// Sends a request whose `path` tells the daemon to wait for `wait` at most.
    pub(crate) async fn put(&self, path: &str, json: String, wait: Duration) -> Result<Value> {
        self.call(Method::PUT, path, json, wait + PATIENCE).await
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        json: String,
        limit: Duration,
    ) -> Result<Value> {
        let exchange = tokio::time::timeout(limit, self.exchange(method, path, json)).await;
        let silent = |_| Err(format!("no answer after {} s", limit.as_secs()).into());
        let (code, bytes) =
            exchange.unwrap_or_else(silent).map_err(|error| self.unreachable(error))?;
        let answer = serde_json::from_slice(&bytes).ok().filter(Value::is_object);
        let answer = answer.ok_or_else(|| self.unreachable("its answer is not flowsnap's"))?;
        if code.is_success() {
            return Ok(answer);
        }
        let others = answer["others"].as_array().into_iter().flatten();
        let faults = [&answer].into_iter().chain(others).map(diagnostic).collect();
        Err(if code.is_client_error() {
            Failure::BadInput(faults)
        } else {
            Failure::Failed(faults)
        })
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        json: String,
    ) -> Result<(StatusCode, Bytes), Box<dyn Error>> {
        let stream = TokioIo::new(UnixStream::connect(self.socket).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::HOST, "flowsnap")
            .header(header::CONTENT_TYPE, "application/json");
        let response = sender.send_request(request.body(Body::from(json))?).await?;
        Ok((response.status(), response.into_body().collect().await?.to_bytes()))
    }

    fn unreachable(&self, why: impl std::fmt::Display) -> Failure {
        let cause = format!("cannot talk to a daemon at {}: {why}", self.socket.display());
        let help = "check that `flowsnap serve` runs with this socket, and as the same user";
        Failure::failed(Diagnostic::from(cause).help(help))
    }
}

fn diagnostic(refusal: &Value) -> Diagnostic {
    let text = |key| refusal[key].as_str().filter(|text: &&str| !text.is_empty());
    let mut diagnostic = Diagnostic::from(text("error").unwrap_or("refused").to_owned());
    diagnostic = text("path").into_iter().fold(diagnostic, Diagnostic::in_value);
    if let Some(version) = refusal["version"].as_u64() {
        diagnostic = diagnostic.note(format!("the daemon has stored it as version {version}"));
    }
    text("help").into_iter().fold(diagnostic, Diagnostic::help)
}
