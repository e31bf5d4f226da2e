//! Logs what the configuration comes to be warned of.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Daemon;

/// Looking reads the whole configuration. After each look the log rests at least so long, and so many
/// times as long as the look took.
const SHORTEST_REST: Duration = Duration::from_secs(1);
const REST_FACTOR: u32 = 100;
/// So many new warnings are logged at a time; the status has them all.
const LOGGED: usize = 20;

/// Runs until flowsnap stops.
pub(super) async fn log(daemon: Arc<Daemon>) -> Option<()> {
    let (mut statuses, mut version, mut known) = (daemon.switch.subscribe(), None, HashSet::new());
    // The task must not keep flowsnap running.
    let daemon = Arc::downgrade(&{ daemon });
    loop {
        statuses.next().await?;
        let snapshot = daemon.upgrade()?.switch.snapshot();
        if version.replace(snapshot.version()) == Some(snapshot.version()) {
            continue;
        }
        let start = Instant::now();
        let found = tokio::task::spawn_blocking(move || snapshot.config().warnings()).await.ok()?;
        let found = Vec::from_iter(found.iter().map(ToString::to_string));
        for warning in found.iter().filter(|it| !known.contains(*it)).take(LOGGED) {
            tracing::warn!("{}", warning.escape_debug());
        }
        known = HashSet::from_iter(found);
        tokio::time::sleep(SHORTEST_REST.max(start.elapsed() * REST_FACTOR)).await;
    }
}
