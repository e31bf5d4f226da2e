//! `flowsnap serve`: the daemon.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use flowsnap::ovs::parse_zones;

use super::etcd_flags::EtcdFlags;
use crate::daemon::{self, Following, Level, LimitFlags, Settings};
use crate::failure::Result;
use crate::output::Output;
use crate::{input, runtime};

const EXAMPLES: &str = "\
Examples:
  flowsnap serve --state /var/lib/flowsnap --ovs /var/run/openvswitch
  flowsnap serve --state ./state --embedded                   try the API with no real switch
  flowsnap apply host.toml --socket ./state/flowsnap.sock     hand it a configuration
  flowsnap serve --state /var/lib/flowsnap --ovs /var/run/openvswitch \\
      --etcd http://etcd1:2379 --host rack1                   be one host of a fleet";

/// Keep a switch equal to a configuration that changes through an HTTP API
///
/// Each change is stored before it is answered. The daemon reconnects, repairs what others change,
/// and brings a port up when its device appears. When it stops, the flows stay.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("switch").args(["ovs", "embedded"]).required(true))]
#[command(mut_arg("etcd", |etcd| etcd.requires("host")))]
pub(crate) struct Serve {
    /// The folder that keeps the configuration; it is made if it is missing
    #[arg(long, value_name = "DIR")]
    state: PathBuf,
    /// Open vSwitch's run directory, which holds db.sock
    #[arg(long, value_name = "DIR")]
    ovs: Option<PathBuf>,
    /// Use the embedded switch, which touches no device
    #[arg(long)]
    embedded: bool,
    /// The API's socket [default: flowsnap.sock in the state folder]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    #[command(flatten)]
    host: input::Host,
    #[command(flatten)]
    limit: input::Limit,
    /// Take over a bridge that flowsnap did not make, replacing all its flows
    #[arg(long, value_name = "BRIDGE", conflicts_with = "embedded")]
    adopt: Vec<String>,
    /// The conntrack zones that are flowsnap's, which the switch remembers [default: 32768-63999]
    #[arg(long, value_name = "FIRST-LAST", value_parser = parse_zones, conflicts_with = "embedded")]
    zones: Option<RangeInclusive<u16>>,
    /// Also serve /metrics, and nothing else, on this TCP address, such as 127.0.0.1:9476
    #[arg(long, value_name = "ADDRESS")]
    metrics: Option<SocketAddr>,
    /// Have the counters of each port and named rule in /metrics
    #[arg(long)]
    port_metrics: bool,
    /// How much to log on standard error; `debug` shows every request
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    etcd: EtcdFlags,
}

impl Serve {
    pub(crate) fn run(self, output: &mut Output) -> Result {
        let Self {
            state,
            ovs,
            embedded: _,
            socket,
            host,
            limit: input::Limit { max_flows },
            adopt,
            zones,
            metrics,
            port_metrics,
            log_level,
            limits,
            etcd,
        } = self;
        let following = etcd.options()?.map(Following::new).transpose()?;
        let socket = socket.unwrap_or_else(|| state.join("flowsnap.sock"));
        let settings = Settings {
            state,
            socket,
            ovs,
            host,
            adopt,
            zones,
            metrics,
            port_metrics,
            log_level,
            limits,
            max_flows,
            following,
        };
        runtime::block_on(daemon::serve(&settings, output))
    }
}
