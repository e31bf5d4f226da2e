//! `flowsnap trace`: what becomes of a packet, and why.

mod dump;
mod live;
pub(crate) mod print;
mod source;

use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use flowsnap::trace::Tracer;
use flowsnap::translate::FragmentMode;

use self::dump::Dump;
pub(crate) use self::source::absent_port;
use self::source::{Answer, Question, Source, State};
use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::input;
use crate::output::Output;
use crate::words::some_of;

const USAGE: &str = "\
flowsnap trace [OPTIONS] <CONFIG> <PACKET>
       flowsnap trace [OPTIONS] --flows <DUMP> <PACKET>
       flowsnap trace [OPTIONS] --socket <PATH> <PACKET>
       flowsnap trace [OPTIONS] --ovs <DIR> --bridge <BRIDGE> <PACKET>";

const EXAMPLES: &str = "\
Examples:
  flowsnap trace host.toml --fill in_port=vm1,tcp,nw_dst=10.0.0.2,tp_dst=22
  flowsnap trace host.toml --fill in_port=vm2,tcp,nw_dst=192.0.2.1 --ct-next trk,est,rpl
  ovs-ofctl dump-flows br0 | flowsnap trace --flows - in_port=3,udp,udp_dst=53
  flowsnap trace --socket /run/flowsnap/flowsnap.sock --fill in_port=vm1,icmp,nw_dst=10.0.0.2
  flowsnap trace --ovs /var/run/openvswitch --bridge br0 in_port=eth1,dl_vlan=7,arp";

/// So many of a batch's bad lines are shown on standard error; its output has them all.
const FAULTS_SHOWN: usize = 20;

/// Explain what becomes of one packet, in a configuration, a daemon, a live bridge or a dump
///
/// It changes nothing, and gives the megaflows and datapath actions of `ovs-appctl ofproto/trace`.
#[derive(Debug, clap::Args)]
#[command(override_usage = USAGE, after_help = EXAMPLES)]
pub(crate) struct Trace {
    /// The configuration, in TOML or JSON; `-` is standard input
    #[arg(value_name = "CONFIG")]
    first: Option<String>,
    /// The packet, as `ofproto/trace` takes it or `capture` prints it; what it omits is zero
    #[arg(value_name = "PACKET")]
    second: Option<String>,
    /// Trace what `ovs-ofctl dump-flows` printed, in place of CONFIG
    #[arg(long, value_name = "DUMP", conflicts_with_all = ["host", "socket", "ovs"])]
    flows: Option<PathBuf>,
    /// Trace the flows of the daemon that listens here, in place of CONFIG
    #[arg(long, value_name = "PATH", conflicts_with_all = ["host", "bridge", "ovs", "max_flows"])]
    socket: Option<PathBuf>,
    /// Trace what the Open vSwitch with this run directory has now, in place of CONFIG
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    #[arg(conflicts_with_all = ["host", "max_flows"])]
    ovs: Option<PathBuf>,
    /// What `ovs-ofctl dump-groups` printed for the same bridge
    #[arg(long, value_name = "DUMP", requires = "flows")]
    groups: Option<PathBuf>,
    /// What `ovs-ofctl get-frags` says of that bridge [default: normal]
    #[arg(long, value_name = "MODE", requires = "flows", value_parser = fragment_modes())]
    frags: Option<FragmentMode>,
    /// What connection tracking says at its next turn, such as trk,est [default: trk,new]
    #[arg(long, value_name = "STATE")]
    ct_next: Vec<State>,
    /// Trace each line of FILE in place of PACKET, and print a line of JSON for each
    #[arg(long, value_name = "FILE")]
    batch: Option<PathBuf>,
    /// Fill in the MACs, source address and TTL that PACKET omits, from the configuration
    #[arg(long)]
    fill: bool,
    /// The bridge of an `in_port` that is a number [default: the networks' bridge]; or which of a
    /// file's dumps is meant
    #[arg(long)]
    bridge: Option<String>,
    #[command(flatten)]
    host: input::Host,
    #[command(flatten)]
    limit: input::Limit,
}

fn fragment_modes() -> impl TypedValueParser<Value = FragmentMode> {
    PossibleValuesParser::new(["normal", "drop", "nx-match"]).map(|mode| match mode.as_str() {
        "drop" => FragmentMode::Drop,
        "nx-match" => FragmentMode::NxMatch,
        _ => FragmentMode::Normal,
    })
}

impl Trace {
    pub(crate) fn run(self, output: &mut Output) -> Result {
        let has_config = self.flows.is_none() && self.socket.is_none() && self.ovs.is_none();
        let config = self.first.as_ref().filter(|_| has_config).map(Path::new);
        let files = [config, self.flows.as_deref(), self.groups.as_deref(), self.batch.as_deref()];
        input::check_one_stdin(files.into_iter().flatten())?;
        if self.fill && (self.flows.is_some() || self.ovs.is_some()) {
            Diagnostic::from(
                "--fill has no effect here: flows do not say who has which address".to_owned(),
            )
            .help("give dl_src, dl_dst and nw_src, or trace a configuration or a daemon")
            .print_as_warning();
        }
        output.begin("Loading the flows");
        let operands: Vec<_> = self.first.iter().chain(&self.second).collect();
        match (operands.get(usize::from(has_config)..), &self.batch) {
            (Some([packet]), None) => self.trace_one(&self.source(config, output)?, packet, output),
            (Some([]), Some(batch)) => self.trace_all(&self.source(config, output)?, batch, output),
            _ => {
                let cause = "trace takes either CONFIG or --flows, --socket or --ovs, and either \
                             PACKET or --batch";
                let help = "a PACKET is one word, such as in_port=vm1,tcp,tp_dst=22: quote it if it has spaces";
                Err(Failure::bad_input(Diagnostic::from(cause.to_owned()).help(help)))
            }
        }
    }

    fn source(&self, config: Option<&Path>, output: &mut Output) -> Result<Source> {
        if let Some(socket) = &self.socket {
            return Ok(Source::Daemon(socket.clone()));
        }
        if let Some(run_dir) = &self.ovs {
            let (tracer, pending) = live::read(run_dir, self.bridge.as_deref())?;
            return Ok(Source::Live(tracer, pending));
        }
        match &self.flows {
            Some(flows) => self.of_dump(flows).map(Source::Dump),
            None => self.of_config(config.unwrap_or(Path::new("-")), output).map(Source::Config),
        }
    }

    fn of_config(&self, path: &Path, output: &mut Output) -> Result<Tracer> {
        let config = self.host.read_config(path, output)?;
        let program =
            flowsnap::compile_within(&config, self.host.name.as_deref(), self.limit.max_flows)?;
        let bridges = some_of(&program.tables().keys().collect::<Vec<_>>());
        let tracer = Tracer::new(program);
        let Some(bridge) = &self.bridge else { return Ok(tracer) };
        tracer.on_bridge(bridge).ok_or_else(|| {
            let cause = Diagnostic::from(format!("the configuration has no bridge `{bridge}`"));
            Failure::bad_input(cause.help(format!("give --bridge one of: {bridges}")))
        })
    }

    fn of_dump(&self, flows: &Path) -> Result<Tracer> {
        let mut tracer =
            Dump::read(flows)?.of_bridge(self.bridge.as_deref())?.parse(Tracer::from_dump)?;
        if tracer.flow_count() == 0 {
            Diagnostic::from(format!("{} has no flows", input::name_of(flows))).print_as_warning();
        }
        if let Some(groups) = &self.groups {
            tracer = Dump::read(groups)?.parse(|text| tracer.with_groups(text))?;
        }
        Ok(tracer.with_fragments(self.frags.unwrap_or_default()))
    }

    fn question<'a>(&'a self, text: &'a str, file: &'a str, line: usize) -> Question<'a> {
        let with_steps = self.batch.is_none();
        Question { text, file, line, ct_next: &self.ct_next, fill: self.fill, with_steps }
    }

    fn trace_one(&self, source: &Source, text: &str, output: &mut Output) -> Result {
        let answer = source.trace(&self.question(text, "<PACKET>", 1))?;
        if has_datapath_port_number(text) {
            let doubt = "the number in `in_port(...)` is taken for an OpenFlow port's";
            let help = "a datapath has numbers of its own: dump its flows with --names";
            Diagnostic::from(doubt.to_owned()).help(help).print_as_warning();
        }
        warn_of_unnamed_port(&answer);
        if output.wants_json() {
            return output.json(&answer.trace);
        }
        print::text(&answer.trace, output)?;
        print::hint(&answer.trace, &answer.key, source.has_config() && !self.fill, output)
    }

    /// A bad line gets its line of JSON too, so that answers stay in step with questions.
    fn trace_all(&self, source: &Source, batch: &Path, output: &mut Output) -> Result {
        let (name, mut faults, mut has_warned) = (input::name_of(batch), 0, false);
        if input::is_stdin(batch) {
            // Someone may be about to type, and the progress line must go first.
            output.flush()?;
        } else {
            output.begin("Tracing packets");
        }
        for (number, line) in (1..).zip(input::lines(batch)?) {
            let line = line?;
            let text = line.trim_start_matches('\u{feff}').trim_end();
            if text.is_empty() || text.trim_start().starts_with('#') {
                continue;
            }
            output.count_one();
            match source.trace(&self.question(text, &name, number)) {
                Ok(answer) => {
                    has_warned = has_warned || warn_of_unnamed_port(&answer);
                    output.json(&answer.trace)?;
                }
                Err(Failure::BadInput(found)) if !found.is_empty() => {
                    output.json(&found[0].to_json())?;
                    faults += 1;
                    if faults <= FAULTS_SHOWN {
                        found[0].print_as_error();
                    }
                }
                Err(failure) => return Err(failure),
            }
            // Whoever writes to a pipe may wait for each answer.
            if input::is_stdin(batch) {
                output.flush()?;
            }
        }
        if faults == 0 { Ok(()) } else { Err(Failure::BadInput(Vec::new())) }
    }
}

/// Returns whether there was cause to.
fn warn_of_unnamed_port(answer: &Answer) -> bool {
    let is_doubtful = answer.may_mistake_port;
    if is_doubtful {
        let doubt =
            "the dump names its ports, so a number is taken for a port that no flow mentions";
        let help = "give `in_port` the port's name, or dump the flows with --no-names";
        Diagnostic::from(doubt.to_owned()).help(help).print_as_warning();
    }
    is_doubtful
}

fn has_datapath_port_number(packet: &str) -> bool {
    let port = packet.split_once("in_port(").and_then(|(_, rest)| rest.split_once(')'));
    port.is_some_and(|(port, _)| port.parse::<u32>().is_ok())
}
