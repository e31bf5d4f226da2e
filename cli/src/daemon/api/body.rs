//! Reading a request's body, within limits of size, time and memory.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, Request, State};
use axum::http::{Method, StatusCode, header};
use flowsnap_engine::memory_to_read;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use serde_json::{Map, Value};

use super::distinct_keys::DistinctKeys;
use super::ticket::{Ticket, take_memory};
use super::{Answer, Refusal, Shared, offload};
use crate::daemon::Daemon;
use crate::daemon::connections::Seat;
use crate::daemon::lanes::Share;
use crate::daemon::limits::SMALL_BYTES;

/// As for a configuration in a file.
const MOST_BYTES: usize = 256 << 20;
/// Of JSON that is no configuration, whose reader has limits of its own.
const MOST_VALUES: usize = 4_000_000;
const TIME_LIMIT: Duration = Duration::from_secs(30);
/// Parsing this much takes less time than handing it to another thread.
const SMALL: usize = 4 << 10;

pub(super) struct Body {
    text: String,
    is_json: bool,
}

impl<S: Sync> FromRequest<S> for Body {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Answer<Self> {
        let media = request.headers().get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
        let may_be_toml = request.method() == Method::PUT && request.uri().path() == "/v1/config";
        let is_json = !may_be_toml || media.is_some_and(|media| media.contains("json"));
        let bytes = axum::body::to_bytes(request.into_body(), MOST_BYTES).await;
        let bytes = Vec::from(bytes.map_err(|error| Refusal::bad("", error))?);
        let text = String::from_utf8(bytes)
            .map_err(|error| Refusal::bad("", format!("the body is not UTF-8: {error}")))?;
        Ok(Self { text, is_json })
    }
}

/// Takes in the whole body before any route sees the request. A client that is refused while it
/// still sends gets a broken pipe, and never reads why.
pub(super) async fn take_in(State(daemon): Shared, request: Request) -> Answer<Request> {
    let (mut parts, body) = request.into_parts();
    let _burden = parts.extensions.get::<Arc<Seat>>().map(Seat::burden);
    let receiving = receive(body, parts.headers.contains_key(header::EXPECT), &daemon);
    let Arrived { bytes, memory } =
        tokio::time::timeout(TIME_LIMIT, receiving).await.map_err(|_| {
            let cause = format!("the body has not arrived after {} s", TIME_LIMIT.as_secs());
            Refusal::new(StatusCode::REQUEST_TIMEOUT, cause)
        })??;
    if let Some(memory) = memory {
        parts.extensions.insert(Arc::new(memory));
    }
    Ok(Request::from_parts(parts, bytes.into()))
}

/// What is refused is read and dropped, unless the client `asks_first` whether to send it.
async fn receive(mut body: axum::body::Body, asks_first: bool, daemon: &Daemon) -> Answer<Arrived> {
    let announced = body.size_hint().lower().try_into().unwrap_or(usize::MAX);
    let mut outcome = check_size(announced, daemon).map(|()| Arrived::default());
    if asks_first && outcome.is_err() {
        return outcome;
    }
    while let Some(frame) = body.frame().await {
        let frame =
            frame.map_err(|error| Refusal::bad("", format!("the body broke off: {error}")))?;
        if let (Ok(arrived), Some(data)) = (&mut outcome, frame.data_ref())
            && let Err(refusal) = arrived.add(data, daemon).await
        {
            outcome = Err(refusal);
        }
    }
    outcome
}

fn check_size(bytes: usize, daemon: &Daemon) -> Answer<()> {
    let over = |limit: usize| format!("the body is over the limit of {} MiB", limit >> 20);
    if bytes > MOST_BYTES {
        let refusal = Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, over(MOST_BYTES));
        return Err(refusal.help("send it as several changes"));
    }
    let limit = daemon.limits.bodies();
    if bytes > limit { Err(Refusal::too_large(over(limit))) } else { Ok(()) }
}

/// A body so far. It takes memory as it arrives, so announcing a large one takes none from others.
#[derive(Default)]
struct Arrived {
    bytes: Vec<u8>,
    memory: Option<Share>,
}

impl Arrived {
    async fn add(&mut self, data: &[u8], daemon: &Daemon) -> Answer<()> {
        let (length, pool) = (self.bytes.len() + data.len(), &daemon.room.bodies);
        check_size(length, daemon)?;
        if length > SMALL_BYTES {
            let kib = (length >> 10) - self.memory.as_ref().map_or(0, Share::num_permits);
            let more = take_memory(daemon, pool, kib).await.ok_or_else(|| {
                let mib = pool.size() >> 10;
                Refusal::no_room(format!("the bodies of other requests fill their {mib} MiB"))
            })?;
            match &mut self.memory {
                Some(memory) => memory.merge(more),
                none => *none = Some(more),
            }
        }
        self.bytes.extend_from_slice(data);
        Ok(())
    }
}

impl Body {
    /// Whether it can only be JSON, by its route or because the client says so.
    pub(super) fn is_json(&self) -> bool {
        self.is_json
    }

    /// For a parser that guesses the syntax, whatever the client has called it.
    pub(super) fn of_either_syntax(self) -> Self {
        Self { is_json: false, ..self }
    }

    pub(super) async fn parse<T: Send + 'static>(
        self,
        parse: impl FnOnce(&str) -> Answer<T> + Send + 'static,
    ) -> Answer<T> {
        if self.text.len() <= SMALL {
            return parse(&self.text);
        }
        let limit = Ticket::current().daemon.limits.memory;
        offload(move || match memory_to_read(&self.text, self.is_json) {
            needed if needed > limit => Err(Refusal::too_large(format!(
                "reading the body could take {} MiB of memory, and the limit is {} MiB",
                needed.div_ceil(1 << 20),
                limit >> 20
            ))),
            _ => parse(&self.text),
        })
        .await
    }
}

/// Reads a JSON object.
pub(super) fn members(text: &str) -> Answer<Map<String, Value>> {
    let text = text.trim_start_matches('\u{feff}');
    if values_in(text) > MOST_VALUES {
        let cause = "the body is over the limit of 4,000,000 values";
        return Err(
            Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause).help("send it as several changes")
        );
    }
    match serde_json::from_str(text).and_then(|DistinctKeys| serde_json::from_str(text)) {
        Ok(Value::Object(members)) => Ok(members),
        Ok(_) => Err(Refusal::bad("", "the body is not a JSON object")),
        Err(error) => Err(Refusal::bad("", format!("not valid JSON: {error}"))),
    }
}

/// Counts without parsing, since a parsed value takes many times the memory of its text.
fn values_in(json: &str) -> usize {
    let (mut in_string, mut escaped) = (false, false);
    let starts_one = |byte: &u8| {
        let was_escaped = std::mem::take(&mut escaped);
        match byte {
            b'\\' => escaped = !was_escaped,
            b'"' => in_string ^= !was_escaped,
            _ => {}
        }
        !in_string && matches!(byte, b',' | b'[' | b'{')
    };
    json.bytes().filter(starts_one).count()
}

/// Reads a JSON object that may have only these keys, and gives their values.
pub(super) fn fields<const N: usize>(text: &str, keys: [&str; N]) -> Answer<[Option<Value>; N]> {
    let mut members = members(text)?;
    let values = keys.map(|key| members.remove(key));
    match members.keys().next() {
        None => Ok(values),
        Some(key) => Err(Refusal::bad(format!("{key:.140}"), format!("unknown key `{key:.140}`"))
            .help(format!("use `{}`", keys.join("` or `")))),
    }
}

/// Reads the value of `key`, a list of strings that may be missing.
pub(super) fn list<T, E: ToString>(
    key: &str,
    value: Option<Value>,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Answer<Vec<T>> {
    let items = match value {
        None => Vec::new(),
        Some(Value::Array(items)) => items,
        Some(_) => return Err(Refusal::bad(key, format!("`{key}` is not a list"))),
    };
    let item = |(index, item): (usize, &Value)| {
        let bad = |cause| Refusal::bad(format!("{key}[{index}]"), cause);
        let text = item.as_str().ok_or_else(|| bad(format!("an item of `{key}` is not text")))?;
        parse(text.trim()).map_err(|error| bad(format!("`{text:.140}`: {}", error.to_string())))
    };
    items.iter().enumerate().map(item).collect()
}
