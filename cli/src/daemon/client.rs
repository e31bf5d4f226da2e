//! Talking to a daemon, for `status`, `events`, `--socket` and the CNI plugin.

use std::error::Error;
use std::path::Path;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::http::{Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::{Map, Value};
use tokio::net::UnixStream;

use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};

/// How long a daemon may take beyond any wait that it was asked for.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long a daemon that is busy is asked again.
const RETRY_TIME: Duration = Duration::from_secs(10);

pub(crate) struct Client<'a> {
    pub(crate) socket: &'a Path,
}

impl Client<'_> {
    pub(crate) async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, String::new(), PATIENCE).await
    }

    pub(crate) async fn post(&self, path: &str, json: String) -> Result<Value> {
        self.call(Method::POST, path, json, PATIENCE).await
    }

    /// Sends a request whose `path` tells the daemon to wait for `wait` at most.
    pub(crate) async fn put(&self, path: &str, json: String, wait: Duration) -> Result<Value> {
        self.call(Method::PUT, path, json, wait + PATIENCE).await
    }

    /// Gives the status code and the answer, whether or not the daemon refuses.
    pub(crate) async fn exchange(
        &self,
        method: Method,
        path: &str,
        json: String,
        wait: Duration,
    ) -> Result<(StatusCode, Value)> {
        let exchange = async { self.decode(self.ask(method, path, json.into()).await?).await };
        self.patiently(wait + PATIENCE, exchange).await
    }

    /// Hands the name and the data of each event to `hear`, until the daemon stops.
    pub(crate) async fn listen(
        &self,
        mut hear: impl FnMut(&str, Map<String, Value>) -> Result,
    ) -> Result {
        let response =
            self.patiently(PATIENCE, self.ask(Method::GET, "/v1/events", Bytes::new())).await?;
        if !response.status().is_success() {
            return self.read(response).await.map(drop);
        }
        let (mut body, mut unread, mut name) = (response.into_body(), Vec::new(), String::new());
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| self.unreachable("the events broke off"))?;
            unread.extend(frame.data_ref().into_iter().flatten());
            let whole = unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
            for line in String::from_utf8_lossy(unread.drain(..whole).as_slice()).lines() {
                match line.split_once(": ") {
                    Some(("event", event)) => event.clone_into(&mut name),
                    Some(("data", data)) => {
                        hear(&name, serde_json::from_str(data).map_err(|_| self.foreign())?)?;
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        json: String,
        limit: Duration,
    ) -> Result<Value> {
        let exchange = async { self.read(self.ask(method, path, json.into()).await?).await };
        self.patiently(limit, exchange).await
    }

    async fn patiently<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let silent = |_| self.unreachable(format!("no answer after {} s", limit.as_secs()));
        tokio::time::timeout(limit, work).await.map_err(silent)?
    }

    async fn decode(&self, response: Response<Incoming>) -> Result<(StatusCode, Value)> {
        let code = response.status();
        let body = response.into_body().collect().await.map_err(|error| self.unreachable(error))?;
        let answer = serde_json::from_slice(&body.to_bytes()).ok().filter(Value::is_object);
        Ok((code, answer.ok_or_else(|| self.foreign())?))
    }

    async fn read(&self, response: Response<Incoming>) -> Result<Value> {
        let (code, answer) = self.decode(response).await?;
        if code.is_success() {
            return Ok(answer);
        }
        let others = answer["others"].as_array().into_iter().flatten();
        let faults = [&answer].into_iter().chain(others).map(diagnostic).collect();
        Err(if code.is_client_error() && code != StatusCode::TOO_MANY_REQUESTS {
            Failure::BadInput(faults)
        } else {
            Failure::Failed(faults)
        })
    }

    /// Sends a request, and for a while sends it again if the daemon has no room for it.
    async fn ask(&self, method: Method, path: &str, json: Bytes) -> Result<Response<Incoming>> {
        let start = Instant::now();
        loop {
            let response = self.send(method.clone(), path, json.clone()).await;
            let response = response.map_err(|error| self.unreachable(error))?;
            let seconds = response.headers().get(header::RETRY_AFTER);
            match seconds.and_then(|it| it.to_str().ok()?.parse::<u16>().ok()) {
                Some(seconds) if start.elapsed() < RETRY_TIME => {
                    tokio::time::sleep(Duration::from_secs(seconds.into())).await;
                }
                _ => return Ok(response),
            }
        }
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        json: Bytes,
    ) -> Result<Response<Incoming>, Box<dyn Error>> {
        let stream = TokioIo::new(UnixStream::connect(self.socket).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::HOST, "flowsnap")
            .header(header::CONTENT_TYPE, "application/json");
        Ok(sender.send_request(request.body(Body::from(json))?).await?)
    }

    fn foreign(&self) -> Failure {
        self.unreachable("its answer is not flowsnap's")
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
