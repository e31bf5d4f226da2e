//! What the daemon tells its operator: lines on standard error, and systemd's notifications.

use std::{env, io};

use flowsnap::{Status, Subscription, SwitchError};
use sd_notify::NotifyState;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// How much is logged.
#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(crate) enum Level {
    Error,
    Warn,
    Info,
    Debug,
}

pub(super) fn start(level: Level) {
    let level = match level {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
    };
    let registry =
        tracing_subscriber::registry().with(Targets::new().with_target("flowsnap", level));
    // By default a failed write is reported on standard error, which panics when that is closed.
    let lines = tracing_subscriber::fmt::layer().log_internal_errors(false);
    let lines = lines.with_writer(io::stderr).with_target(false).with_ansi(false);
    // The journal stamps each line itself.
    match env::var_os("JOURNAL_STREAM") {
        Some(_) => registry.with(lines.without_time()).init(),
        None => registry.with(lines).init(),
    }
}

/// Does nothing unless systemd started this process.
pub(super) fn tell_systemd(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

/// Reports each change in the switch's health, until flowsnap stops.
pub(super) async fn follow(mut statuses: Subscription) {
    let mut told = String::new();
    while let Some(status) = statuses.next().await {
        let health = health(&status);
        if health != told {
            // The connector has logged its own troubles.
            if status.is_connected() {
                tracing::info!(flows = status.flows(), "{health}");
            }
            tell_systemd(NotifyState::Status(&health));
            told = health;
        }
    }
}

fn health(status: &Status) -> String {
    // Refusals come before the limits that are passed.
    match (status.outage(), status.problems().next()) {
        (Some(outage), _) => outage.to_string().replace('\n', " "),
        (None, None) => "the switch is connected".to_owned(),
        (None, Some(SwitchError::PastLimit { reason, .. })) => {
            format!("the switch is connected, but {reason}")
        }
        (None, _) => "the switch is connected, but refuses part of the configuration".to_owned(),
    }
}
