//! The switch that a command changes, and its options.

use std::path::PathBuf;
use std::time::Duration;

use flowsnap::{Builder, Config, Flowsnap};

use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::{input, runtime};

#[derive(Debug, clap::Args)]
pub(super) struct Target {
    /// Open vSwitch's run directory, which holds db.sock [default: the embedded switch]
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    pub(super) ovs: Option<PathBuf>,
    #[command(flatten)]
    pub(super) host: input::Host,
    /// Take over a bridge that flowsnap did not make, replacing all its flows
    #[arg(long, value_name = "BRIDGE", requires = "ovs")]
    adopt: Vec<String>,
    /// Let an empty configuration remove all that flowsnap has made
    #[arg(long)]
    pub(super) allow_empty: bool,
    /// Give up if the switch has not confirmed a change after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

impl Target {
    pub(super) fn name(&self) -> String {
        match &self.ovs {
            Some(run_dir) => format!("Open vSwitch at {}", run_dir.display()),
            None => "the embedded switch".to_owned(),
        }
    }

    pub(super) fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout.into())
    }

    pub(super) fn builder(&self, config: Config) -> Builder {
        let builder = Flowsnap::builder(config).allow_empty(self.allow_empty);
        let builder = self.host.name.iter().fold(builder, Builder::host);
        let builder = self.adopt.iter().fold(builder, Builder::adopt);
        match &self.ovs {
            Some(run_dir) => builder.ovs(run_dir),
            None => builder.embedded(),
        }
    }

    /// Runs `work`, which waits for the switch, for as long as `--timeout` allows.
    pub(super) fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        runtime::block_on(async {
            tokio::time::timeout(self.timeout(), work).await.unwrap_or_else(|_| {
                let cause = format!("{} has not confirmed after {} s", self.name(), self.timeout);
                let help = "check that ovs-vswitchd runs, or allow it longer with --timeout";
                Err(Failure::failed(Diagnostic::from(cause).help(help)))
            })
        })
    }
}
