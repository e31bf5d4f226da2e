//! Waiting until the datapath's cache has caught up with the flows and ports.
//!
//! The datapath gives a new interface the number of one that has just left, and cached flows name
//! interfaces by that number. Until they are revalidated, the newcomer would get the other's packets,
//! and its own would be judged as the other's. OpenFlow cannot wait for that; the control socket can.

use std::time::{Duration, Instant};

use super::channel::Channel;
use crate::Options;
use crate::control::Control;
use crate::session::Fault;

/// How long the cache is given if the switch cannot be asked.
const STATED_TIME: Duration = Duration::from_secs(1);
/// The switch shrinks its cache when a round takes two seconds, so after this long it need not be asked.
const AMPLE_TIME: Duration = Duration::from_secs(10);
/// The first round to end may have begun before the change. During the second, a packet that was
/// translated before the change may still leave its flow in the cache.
const ROUNDS: usize = 3;

/// What the cache may still hold of flows and interfaces that are gone.
#[derive(Debug, Clone, Copy, Default)]
pub(super) enum Leftovers {
    #[default]
    None,
    /// Something may have left just before we connected. That is worth asking, but not a blind wait.
    Unknown,
    Since(Instant),
}

impl Leftovers {
    /// Returns when they are gone. `channel` is to any bridge of ours.
    pub(super) async fn outlast(&mut self, channel: Option<&Channel>, options: &Options) {
        let deadline = match std::mem::take(self) {
            Self::Since(time) if time.elapsed() < AMPLE_TIME => time + STATED_TIME,
            Self::Unknown => Instant::now(),
            Self::Since(_) | Self::None => return,
        };
        if let Some(channel) = channel
            && let Some(control) = Control::open(&options.target).await
        {
            let asked = tokio::time::timeout(AMPLE_TIME, await_rounds(control, channel));
            match asked.await.unwrap_or(Err(Fault::Silent(AMPLE_TIME))) {
                Ok(()) => return,
                // A switch with datapaths of two types cannot tell.
                Err(fault) => tracing::debug!(%fault, "cannot wait for revalidation"),
            }
        }
        tokio::time::sleep_until(deadline.into()).await;
    }
}

async fn await_rounds(mut control: Control, channel: &Channel) -> Result<(), Fault> {
    for _ in 0..ROUNDS {
        control.send("revalidator/wait").await?;
        channel.revalidate();
        control.finished().await?;
    }
    Ok(())
}
