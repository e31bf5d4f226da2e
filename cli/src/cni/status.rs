//! `STATUS`: whether an `ADD` could succeed now.

use super::daemon::Daemon;
use super::error::{Code, Error, Result};
use super::ipam::Ipam;
use super::settings::{Settings, Wanted, bad};

pub(super) fn status(settings: &Settings) -> Result {
    let (wanted, ipam, daemon) = (settings.wanted()?, Ipam::find(settings)?, Daemon::of(settings));
    let unavailable = |error: Error| error.with_code(Code::Unavailable);
    let status = daemon.get("status").map_err(unavailable)?;
    if status["etcd"].is_object() {
        let cause = "the daemon follows etcd, and takes no ports from the plugin";
        return Err(Error::new(Code::Unavailable, cause));
    }
    check_declared(&wanted, &daemon).map_err(unavailable)?;
    if status["connected"] != true {
        let why = status["outage"].as_str().unwrap_or("it has not answered yet");
        return Err(Error::new(Code::Disconnected, format!("the switch is away: {why}")));
    }
    ipam.forward("STATUS")
}

fn check_declared(wanted: &Wanted, daemon: &Daemon) -> Result {
    daemon.network(&wanted.network)?;
    wanted.groups.iter().try_for_each(|group| match daemon.find("groups", group)? {
        Some(_) => Ok(()),
        None => Err(bad("groups", &format!("the daemon has no group `{group}`"))),
    })
}
