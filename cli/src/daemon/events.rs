//! The events that listeners have yet to hear.
//!
//! Each is encoded once, into one backlog of bounded size, where every listener has only a position.
//! So announcing never waits, and costs the same however slow the listeners are.

use std::collections::VecDeque;

use serde_json::{Value, json};
use tokio::sync::watch;

/// A listener takes about this much at a time.
const PORTION_BYTES: usize = 16 << 10;

#[derive(Default)]
struct Backlog {
    events: VecDeque<Box<str>>,
    bytes: usize,
    /// How many events have come before the first of these.
    forgotten: u64,
}

impl Backlog {
    fn end(&self) -> u64 {
        self.forgotten + self.events.len() as u64
    }
}

pub(super) struct Events {
    backlog: watch::Sender<Backlog>,
    most_bytes: usize,
}

impl Events {
    pub(super) fn new(most_bytes: usize) -> Self {
        Self { backlog: watch::Sender::default(), most_bytes }
    }

    /// Whether it is worth working out what to announce.
    pub(super) fn has_listeners(&self) -> bool {
        self.backlog.receiver_count() > 0
    }

    pub(super) fn announce(&self, name: &'static str, data: &Value) {
        let event = encode(name, data).into_boxed_str();
        self.backlog.send_modify(|backlog| {
            while backlog.bytes + event.len() > self.most_bytes
                && let Some(oldest) = backlog.events.pop_front()
            {
                backlog.bytes -= oldest.len();
                backlog.forgotten += 1;
            }
            backlog.bytes += event.len();
            backlog.events.push_back(event);
        });
    }

    /// Listens to what is announced from now on.
    pub(super) fn listen(&self) -> Listener {
        let backlog = self.backlog.subscribe();
        let position = backlog.borrow().end();
        Listener { backlog, position }
    }
}

pub(super) struct Listener {
    backlog: watch::Receiver<Backlog>,
    position: u64,
}

impl Listener {
    /// Waits for the next few events. After a gap it says `lost`, and goes on from the present: the
    /// client must read the status anyway, and older events would contradict it.
    pub(super) async fn next(&mut self) -> Option<String> {
        let backlog = self.backlog.wait_for(|it| it.end() > self.position).await.ok()?;
        let Some(heard) = self.position.checked_sub(backlog.forgotten) else {
            let missed = backlog.end() - std::mem::replace(&mut self.position, backlog.end());
            return Some(encode("lost", &json!({ "events": missed })));
        };
        let mut portion = String::new();
        for event in backlog.events.range(heard as usize..) {
            portion += event;
            self.position += 1;
            if portion.len() >= PORTION_BYTES {
                break;
            }
        }
        Some(portion)
    }
}

/// JSON has no raw line break, so no text in `data` can end the event.
fn encode(name: &str, data: &Value) -> String {
    format!("event: {name}\ndata: {data}\n\n")
}
