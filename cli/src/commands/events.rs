//! `flowsnap events`: what happens in a daemon, as it happens.

use std::path::PathBuf;

use crate::daemon::client::Client;
use crate::failure::Result;
use crate::output::Output;
use crate::runtime;

const EXAMPLES: &str = "\
Examples:
  flowsnap events --socket /run/flowsnap/flowsnap.sock
  flowsnap events --socket /run/flowsnap/flowsnap.sock | jq 'select(.event == \"port\")'";

/// Print a daemon's events as they happen, one line of JSON each
///
/// The key `event` says what happened: version, installed, port, problem, switch or repair; or lost,
/// if this command fell behind. It runs until the daemon stops.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Events {
    /// The daemon's socket
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
}

impl Events {
    pub(crate) fn run(self, output: &mut Output) -> Result {
        runtime::block_on(Client { socket: &self.socket }.listen(|name, mut data| {
            data.insert("event".to_owned(), name.into());
            output.json(&data.into())?;
            output.flush()
        }))
    }
}
