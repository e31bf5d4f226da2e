//! What a submitter learns of its transaction.

use std::error::Error;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use crate::concurrent::promise::Pending;
use crate::{ConfigError, Version, block_on};

/// Why a transaction did not take effect.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum CommitError {
    /// It is invalid, or admission refused it.
    #[error(transparent)]
    Refused(#[from] ConfigError),
    /// The batch that it was in could not be stored.
    #[error("the change could not be stored: {0}")]
    NotStored(Arc<dyn Error + Send + Sync>),
    /// The engine had stopped before the transaction got in.
    #[error("the engine has stopped")]
    Stopped,
    /// The writer panicked while the transaction was in its care. The engine has stopped.
    #[error("the engine's writer panicked")]
    WriterPanicked,
}

/// The outcome of a queued transaction: await it on any runtime, or [`wait`](Self::wait) for it.
/// Dropping it does not withdraw the transaction.
#[must_use = "a refusal shows only in the answer"]
pub struct Answer(pub(crate) Option<Pending<Result<Version, CommitError>>>);

impl Answer {
    /// Blocks this thread until the transaction is visible or refused.
    pub fn wait(self) -> Result<Version, CommitError> {
        block_on(self)
    }

    /// Whether waiting would return at once.
    pub fn is_ready(&self) -> bool {
        self.0.as_ref().is_none_or(Pending::is_ready)
    }
}

impl Future for Answer {
    type Output = Result<Version, CommitError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(pending) = &mut self.0 else { return Poll::Ready(Err(CommitError::Stopped)) };
        Pin::new(pending).poll(context).map(|kept| kept.unwrap_or(Err(CommitError::WriterPanicked)))
    }
}

impl fmt::Debug for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Answer").field("ready", &self.is_ready()).finish()
    }
}
