//! `DEL` and `GC`: removing whatever is left of attachments.

use std::collections::HashSet;
use std::time::Duration;

use serde::Deserialize;

use super::attachment::{Attachment, NETWORK_LABEL};
use super::daemon::Daemon;
use super::error::{Code, Result};
use super::ipam::Ipam;
use super::settings::{Settings, bad, optional};
use super::wire;

const VALID: &str = "cni.dev/valid-attachments";

pub(super) fn remove(settings: &Settings, attachment: &Attachment, wait: Duration) -> Result {
    let (daemon, name) = (Daemon::of(settings), attachment.port());
    let deleted = match daemon.find("ports", &name) {
        Ok(Some(port)) if !attachment.owns(&port) => return release(settings, attachment),
        Ok(Some(_)) => daemon.delete_ports(std::slice::from_ref(&name), wait),
        absent => absent.map(drop),
    };
    // Without the daemon the container is still cut off, but its port may have the addresses.
    deleted.and(wire::cut(&name))?;
    release(settings, attachment)
}

fn release(settings: &Settings, attachment: &Attachment) -> Result {
    match Ipam::find(settings) {
        // No `ADD` can have got an address with these settings.
        Err(error) if error.is(Code::BadSettings) => Ok(()),
        ipam => ipam?.ask("DEL", attachment).map(drop),
    }
}

#[derive(Deserialize)]
struct Valid {
    #[serde(rename = "containerID")]
    container: String,
    ifname: String,
}

/// Removes this network's attachments that the runtime does not list. One failure stops no others.
pub(super) fn collect_garbage(settings: &Settings) -> Result {
    // An empty list may come as `null`.
    if settings.whole.get(VALID).is_none() {
        return Err(bad(VALID, "it is missing").help("to remove all attachments, give []"));
    }
    let valid: Vec<Valid> = optional(&settings.whole, VALID)?.unwrap_or_default();
    let valid: HashSet<_> = valid.iter().map(|it| (&it.container, &it.ifname)).collect();
    let (daemon, ipam) = (Daemon::of(settings), Ipam::find(settings)?);
    let ports = daemon.get(&format!("ports?label={NETWORK_LABEL}={}", settings.name))?;
    let ours = ports.as_object().into_iter().flatten().filter_map(|(name, port)| {
        Attachment::of_port(port).filter(|attachment| attachment.port() == *name)
    });
    let stale = Vec::from_iter(ours.filter(|it| !valid.contains(&(&it.container, &it.interface))));

    let names = Vec::from_iter(stale.iter().map(Attachment::port));
    let mut outcome = Ok(());
    if names.is_empty() || daemon.delete_ports(&names, settings.timeout).is_ok() {
        for (attachment, name) in stale.iter().zip(&names) {
            // Most IPAM plugins free nothing on `GC`.
            outcome = outcome.and(wire::cut(name).and_then(|()| release(settings, attachment)));
        }
    } else {
        // Something may refer to one of the ports, which then must keep its addresses.
        for attachment in &stale {
            outcome = outcome.and(remove(settings, attachment, settings.timeout));
        }
    }
    outcome.and_then(|()| ipam.forward("GC"))
}
