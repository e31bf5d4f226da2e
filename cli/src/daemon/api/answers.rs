//! Large answers, whose memory counts until their clients have taken them.

use std::sync::{Arc, Mutex, Weak};

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use axum::response::Response;
use flowsnap::Version;
use hyper::body::Body as _;

use super::ticket::{Ticket, offload, take_memory};
use super::{Answer, Refusal, json_at};
use crate::daemon::connections::Burden;
use crate::daemon::lanes::Share;
use crate::daemon::limits::SMALL_BYTES;
use crate::daemon::lock;

struct Text {
    bytes: Bytes,
    _memory: Option<Share>,
}

impl Text {
    async fn new(bytes: Bytes, ticket: &Ticket) -> Answer<Arc<Self>> {
        let Some(pool) = ticket.lane().answers.as_ref().filter(|_| bytes.len() > SMALL_BYTES)
        else {
            return Ok(Arc::new(Self { bytes, _memory: None }));
        };
        // One that is larger than the pool has it to itself: whatever is held can be read.
        let kib = bytes.len().div_ceil(1024).min(pool.size());
        let memory = take_memory(&ticket.daemon, pool, kib).await.ok_or_else(|| {
            let mib = pool.size() >> 10;
            Refusal::no_room(format!("answers that others have yet to read fill their {mib} MiB"))
        })?;
        Ok(Arc::new(Self { bytes, _memory: Some(memory) }))
    }

    fn send(self: Arc<Self>, response: Response, ticket: &Ticket) -> Response {
        let loan = Loan { text: self, _burden: ticket.burden() };
        let mut response = response.map(|_| Bytes::from_owner(loan).into());
        response.extensions_mut().insert(Counted);
        response
    }
}

/// One connection's hold on a text.
struct Loan {
    text: Arc<Text>,
    _burden: Option<Burden>,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.text.bytes
    }
}

#[derive(Clone, Copy)]
struct Counted;

/// Has a large answer take its share of memory, or refuses it if there is none.
pub(super) async fn account_for(mut response: Response) -> Answer {
    let is_large = response.body().size_hint().lower() > SMALL_BYTES as u64;
    if !is_large || response.extensions().get::<Counted>().is_some() {
        return Ok(response);
    }
    let (ticket, body) = (Ticket::current(), std::mem::take(response.body_mut()));
    Ok(Text::new(bytes_of(body).await?, &ticket).await?.send(response, &ticket))
}

async fn bytes_of(body: Body) -> Answer<Bytes> {
    let bytes = axum::body::to_bytes(body, usize::MAX).await;
    bytes.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))
}

/// The JSON of one version, which is made once for all who read it at the same time.
#[derive(Default)]
pub(in crate::daemon) struct SharedAnswer(Mutex<(Version, Weak<Text>)>);

impl SharedAnswer {
    pub(super) async fn at(
        &self,
        version: Version,
        write: impl FnOnce() -> String + Send + 'static,
    ) -> Answer {
        let ticket = Ticket::current();
        ticket.take_turn().await?;
        let (known, text) = lock(&self.0).clone();
        let text = match text.upgrade().filter(|_| known == version) {
            Some(text) => text,
            None => {
                let json = offload(move || Ok(write() + "\n")).await?;
                Text::new(json.into(), &ticket).await?
            }
        };
        *lock(&self.0) = (version, Arc::downgrade(&text));
        Ok(text.send(json_at(version, ""), &ticket))
    }
}
