//! All that a capture puts on the switch and in the kernel, which goes when this is dropped.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use flowsnap::ovs::Target;
use flowsnap::{MirrorDirection, SwitchError};
use flowsnap_ofconn::{CaptureError, CaptureRows, Watch};
use tokio::runtime::Runtime;

use super::failed_to;
use super::link::{self, Link, LinkKind};
use super::listener::Listener;
use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::words::some_of;

/// How long a capture that is ending waits for ovs-vswitchd to let go of its links.
const LETTING_GO: Duration = Duration::from_secs(2);

pub(super) struct Mirrors {
    target: Target,
    rows: CaptureRows,
    links: Vec<Link>,
    /// The links that may have rows in the database.
    written: BTreeSet<String>,
    runtime: Runtime,
}

impl Mirrors {
    /// Connects and finds the ports, and makes nothing yet.
    pub(super) fn find(run_dir: &Path, ports: &[String]) -> Result<(Self, Vec<Watch>)> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| failed_to("start", error))?;
        let target = Target::run_dir(run_dir);
        let rows = runtime.block_on(CaptureRows::open(target.clone()))?;
        let watches = rows.find(ports).map_err(refusal)?;
        Ok((Self { target, rows, links: Vec::new(), written: BTreeSet::new(), runtime }, watches))
    }

    /// Mirrors one bridge's ports to a new link, and listens there from the first frame.
    pub(super) fn add(
        &mut self,
        watch: &Watch,
        direction: MirrorDirection,
        kind: Option<LinkKind>,
    ) -> Result<Listener> {
        let link = Link::create(kind.or(self.links.first().map(Link::kind)), watch.mtu())?;
        let name = link.name().to_owned();
        self.links.push(link);
        let listener = Listener::on(&name).map_err(|error| failed_to("listen on a link", error))?;
        self.written.insert(name.clone());
        match self.runtime.block_on(self.rows.add(&name, watch, direction)) {
            Ok(()) => Ok(listener),
            Err(error @ SwitchError::Refused { .. }) => Err(Failure::failed(
                Diagnostic::from(error.to_string())
                    .help("run the capture in the network namespace of ovs-vswitchd"),
            )),
            Err(error) => Err(error.into()),
        }
    }

    /// Removes what killed captures have left.
    ///
    /// Only from the switch's network namespace can a running capture be told from a dead one, so
    /// this comes after the switch has opened a link of ours.
    pub(super) fn clear_leftovers(&mut self) -> Result {
        let mut dead = self.rows.links();
        dead.extend(link::all().map_err(|error| failed_to("list the links", error))?);
        dead.retain(|name| link::is_abandoned(name));
        self.runtime.block_on(self.rows.remove(&dead))?;
        dead.iter().for_each(|name| link::delete(name));
        Ok(())
    }

    /// Ends the mirroring. The links stay, for what is still to be read.
    pub(super) fn remove_rows(&mut self) -> Result {
        let links = std::mem::take(&mut self.written);
        if links.is_empty() {
            return Ok(());
        }
        let removed = self.runtime.block_on(async {
            // The database may have been restarted since the capture began.
            let mut rows = CaptureRows::open(self.target.clone()).await?;
            rows.remove(&links).await?;
            _ = tokio::time::timeout(LETTING_GO, rows.settled()).await;
            Ok(())
        });
        removed.map_err(|error: SwitchError| {
            let cause = format!("the mirror is still on the switch: {error}");
            Failure::failed(Diagnostic::from(cause).help("the next capture will remove it"))
        })
    }

    pub(super) fn remove(mut self) -> Result {
        self.remove_rows()
    }
}

impl Drop for Mirrors {
    fn drop(&mut self) {
        // Rows are left here only after another failure, which is the one to report.
        _ = self.remove_rows();
    }
}

fn refusal(error: CaptureError) -> Failure {
    let cause = Diagnostic::from(error.to_string());
    match error {
        CaptureError::NoSuchPort { known, .. } if known.is_empty() => Failure::bad_input(cause),
        CaptureError::NoSuchPort { known, .. } => {
            Failure::bad_input(cause.help(format!("it has: {}", some_of(&known))))
        }
        CaptureError::Patch(_) => {
            Failure::bad_input(cause.help("capture a port where the traffic enters or leaves"))
        }
        CaptureError::TooManyMirrors(_) => Failure::failed(cause.help("remove one first")),
    }
}
