//! The switch that a command changes, and its options.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use flowsnap::ovs::parse_zones;
use flowsnap::{Builder, Config, Flowsnap};

use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::{input, runtime};

const USUAL_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Debug, clap::Args)]
pub(super) struct Target {
    /// Open vSwitch's run directory, which holds db.sock [default: the embedded switch]
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    pub(super) ovs: Option<PathBuf>,
    #[command(flatten)]
    pub(super) host: input::Host,
    #[command(flatten)]
    pub(super) limit: input::Limit,
    /// Take over a bridge that flowsnap did not make, replacing all its flows
    #[arg(long, value_name = "BRIDGE", requires = "ovs")]
    adopt: Vec<String>,
    /// Let an empty configuration remove all that flowsnap has made
    #[arg(long)]
    pub(super) allow_empty: bool,
    /// The conntrack zones that are flowsnap's, which the switch remembers [default: 32768-63999]
    #[arg(long, value_name = "FIRST-LAST", value_parser = parse_zones, requires = "ovs")]
    zones: Option<RangeInclusive<u16>>,
    /// Give up if the switch has not confirmed a change after this long [default: 600, or sooner if
    /// it is silent]
    #[arg(long, value_name = "SECONDS")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
}

impl Target {
    pub(super) fn name(&self) -> String {
        match &self.ovs {
            Some(run_dir) => format!("Open vSwitch at {}", run_dir.display()),
            None => "the embedded switch".to_owned(),
        }
    }

    pub(super) fn timeout(&self) -> Duration {
        self.timeout.map_or(USUAL_TIMEOUT, |seconds| Duration::from_secs(seconds.into()))
    }

    pub(super) fn builder(&self, config: Config) -> Builder {
        let builder = Flowsnap::builder(config).allow_empty(self.allow_empty);
        let builder = builder.max_flows(self.limit.max_flows);
        let builder = self.host.name.iter().fold(builder, Builder::host);
        let builder = self.adopt.iter().fold(builder, Builder::adopt);
        let builder = self.zones.clone().into_iter().fold(builder, Builder::zones);
        let builder =
            self.timeout.map(|_| self.timeout()).into_iter().fold(builder, Builder::timeout);
        match &self.ovs {
            Some(run_dir) => builder.ovs(run_dir),
            None => builder.embedded(),
        }
    }

    /// Runs `work`, which waits for the switch, for as long as `--timeout` allows.
    pub(super) fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        runtime::block_on(async {
            tokio::time::timeout(self.timeout(), work).await.unwrap_or_else(|_| {
                let (switch, seconds) = (self.name(), self.timeout().as_secs());
                let cause = format!("{switch} has not confirmed after {seconds} s");
                let help = "check that ovs-vswitchd runs, or allow it longer with --timeout";
                Err(Failure::failed(Diagnostic::from(cause).help(help)))
            })
        })
    }
}
