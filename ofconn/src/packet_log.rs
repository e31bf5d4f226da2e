//! Hands the packet log to its readers.

use std::sync::Arc;

use flowsnap_responder::{LogEntry, missed};
use tokio::sync::broadcast::{self, error::RecvError};

/// So many entries wait for a reader.
const BACKLOG: usize = 4096;

/// The writing end. It never waits.
#[derive(Debug, Clone)]
pub struct LogWriter(broadcast::Sender<Arc<LogEntry>>);

impl Default for LogWriter {
    fn default() -> Self {
        Self(broadcast::Sender::new(BACKLOG))
    }
}

impl LogWriter {
    /// Gives `entry` to each reader that there is.
    pub fn write(&self, entry: LogEntry) {
        self.0.send(Arc::new(entry)).ok();
    }

    /// A reader of what is written from now on.
    pub fn reader(&self) -> PacketLog {
        PacketLog(self.0.subscribe())
    }
}

/// What `log`, `log_denied` and `audit` report. A slow reader holds nobody up, and is told how much
/// it has missed.
#[derive(Debug)]
pub struct PacketLog(broadcast::Receiver<Arc<LogEntry>>);

impl PacketLog {
    /// Waits for the next entry; `None` once flowsnap has stopped.
    pub async fn next(&mut self) -> Option<LogEntry> {
        match self.0.recv().await {
            Ok(entry) => Some(Arc::unwrap_or_clone(entry)),
            Err(RecvError::Lagged(entries)) => Some(missed(entries)),
            Err(RecvError::Closed) => None,
        }
    }
}
