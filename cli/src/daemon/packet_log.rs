//! Passes the packet log on, as events and as lines of the daemon's own log.

use std::sync::Arc;

use flowsnap::Name;
use flowsnap::watch::{LogEntry, PacketReport};
use serde_json::{Value, json};

use super::Daemon;

/// Starts from the present, and gives what goes on until flowsnap stops.
pub(super) fn relay(daemon: &Arc<Daemon>) -> impl Future<Output = Option<()>> + use<> {
    // The task must not keep flowsnap running.
    let (mut log, daemon) = (daemon.switch.packet_log(), Arc::downgrade(daemon));
    async move {
        loop {
            let (name, data) = match log.next().await? {
                LogEntry::Packet(report) => ("packet", packet(&report)),
                LogEntry::LeftOut { port, reports, .. } => {
                    let port = port.as_ref().map(Name::as_str);
                    tracing::info!(port, reports, "left out of the packet log");
                    ("left_out", json!({ "port": port, "reports": reports }))
                }
                _ => continue,
            };
            let daemon = daemon.upgrade()?;
            if daemon.events.has_listeners() {
                daemon.events.announce(name, &data);
            }
        }
    }
}

/// Logs `report`, and gives its event's data.
fn packet(report: &PacketReport) -> Value {
    let PacketReport {
        direction, verdict, is_audit, protocol, from, from_port, to, to_port, ..
    } = *report;
    let (group, rule) =
        (report.group.as_ref().map(Name::as_str), report.rule.as_ref().map(Name::as_str));
    let (port, rule_number) = (report.port.as_str(), report.rule_index.map(|index| index + 1));
    tracing::info!(
        port, %direction, %verdict, audit = is_audit, group, rule, rule_number,
        %protocol, %from, from_port, %to, to_port,
        "packet"
    );
    json!({
        "port": port,
        "direction": direction.to_string(),
        "verdict": verdict.to_string(),
        "audit": is_audit,
        "group": group,
        "rule": rule,
        "rule_number": rule_number,
        "protocol": protocol.to_string(),
        "from": from,
        "from_port": from_port,
        "to": to,
        "to_port": to_port,
    })
}
