//! Whether the switch is waiting for someone to restore its flows.
//!
//! `flow-restore-wait` counts only when ovs-vswitchd starts, and a start ends our connections. So
//! the setting raises the question whenever a bridge is not connected. The answer is in the switch's
//! threads: it starts no revalidators while it waits.

use std::time::Duration;

use super::Reconciler;
use super::database::Database;
use crate::control::Control;

const ANSWER_LIMIT: Duration = Duration::from_secs(5);

impl Reconciler {
    fn may_have_started(&self) -> bool {
        self.bridges.values().any(|bridge| bridge.channel().is_none())
    }

    /// Assumes the worse until the switch is asked.
    pub(super) fn suspect_restoring(&mut self, database: &Database) {
        let is_set = database.says_to_await_flows();
        self.may_be_restoring = is_set && (self.may_be_restoring || self.may_have_started());
        self.status.is_restoring = is_set && (self.status.is_restoring || self.may_be_restoring);
    }

    /// Asks, if there is a question and a control socket.
    pub(super) async fn ask_if_restoring(&mut self) {
        if !self.may_be_restoring {
            return;
        }
        let ask = async {
            let mut control = Control::open(&self.context.options.target).await?;
            control.send("memory/show").await.ok()?;
            control.finished().await.ok()
        };
        if let Ok(Some(counts)) = tokio::time::timeout(ANSWER_LIMIT, ask).await {
            self.status.is_restoring = !counts.contains("revalidators:");
            self.may_be_restoring = self.may_have_started();
        }
    }
}
