//! `flowsnap trace`: what becomes of a packet, and why.

pub(crate) mod print;

use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use flowsnap::Packet;
use flowsnap::flow::ParseError;
use flowsnap::trace::{CtState, Tracer};
use flowsnap::translate::FragmentMode;

use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::input;
use crate::output::Output;
use crate::words::some_of;

const USAGE: &str = "\
flowsnap trace [OPTIONS] <CONFIG> <PACKET>
       flowsnap trace [OPTIONS] --flows <DUMP> <PACKET>";

const EXAMPLES: &str = "\
Examples:
  flowsnap trace host.toml --fill in_port=vm1,tcp,nw_dst=10.0.0.2,tp_dst=22
  flowsnap trace host.toml --fill in_port=vm2,tcp,nw_dst=192.0.2.1 --ct-next trk,est,rpl
  ovs-ofctl dump-flows br0 | flowsnap trace --flows - in_port=3,udp,udp_dst=53";

/// So many of a batch's bad lines are shown on standard error; its output has them all.
const FAULTS_SHOWN: usize = 20;

/// Explain what becomes of one packet, in a configuration or in anybody's flows
///
/// It needs no switch, and gives the megaflows and datapath actions of `ovs-appctl ofproto/trace`.
#[derive(Debug, clap::Args)]
#[command(override_usage = USAGE, after_help = EXAMPLES)]
pub(crate) struct Trace {
    /// The configuration, in TOML or JSON; `-` is standard input
    #[arg(value_name = "CONFIG")]
    first: Option<String>,
    /// The packet, as `ofproto/trace` takes it; what it omits is zero
    #[arg(value_name = "PACKET")]
    second: Option<String>,
    /// Trace what `ovs-ofctl dump-flows` printed, in place of CONFIG
    #[arg(long, value_name = "DUMP", conflicts_with_all = ["host", "bridge"])]
    flows: Option<PathBuf>,
    /// What `ovs-ofctl dump-groups` printed for the same bridge
    #[arg(long, value_name = "DUMP", requires = "flows")]
    groups: Option<PathBuf>,
    /// What `ovs-ofctl get-frags` says of that bridge [default: normal]
    #[arg(long, value_name = "MODE", requires = "flows", value_parser = fragment_modes())]
    frags: Option<FragmentMode>,
    /// What connection tracking says at its next turn, such as trk,est [default: trk,new]
    #[arg(long, value_name = "STATE")]
    ct_next: Vec<CtState>,
    /// Trace each line of FILE in place of PACKET, and print a line of JSON for each
    #[arg(long, value_name = "FILE")]
    batch: Option<PathBuf>,
    /// Fill in the MACs, source address and TTL that PACKET omits, from the configuration
    #[arg(long)]
    fill: bool,
    /// The bridge of an `in_port` that is a number [default: the networks' bridge]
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
        let config = self.first.as_ref().filter(|_| self.flows.is_none()).map(Path::new);
        let files = [config, self.flows.as_deref(), self.groups.as_deref(), self.batch.as_deref()];
        input::check_one_stdin(files.into_iter().flatten())?;
        output.begin("Loading the flows");
        let operands: Vec<_> = self.first.iter().chain(&self.second).collect();
        match (operands.as_slice(), &self.flows, &self.batch) {
            ([config, packet], None, None) => {
                self.trace_one(&self.of_config(config, output)?, packet, output)
            }
            ([packet], Some(dump), None) => self.trace_one(&self.of_dump(dump)?, packet, output),
            ([config], None, Some(batch)) => {
                self.trace_all(&self.of_config(config, output)?, batch, output)
            }
            ([], Some(dump), Some(batch)) => self.trace_all(&self.of_dump(dump)?, batch, output),
            _ => {
                let cause = "trace takes either CONFIG or --flows, and either PACKET or --batch";
                let help = "a PACKET is one word, such as in_port=vm1,tcp,tp_dst=22: quote it if it has spaces";
                Err(Failure::bad_input(Diagnostic::from(cause.to_owned()).help(help)))
            }
        }
    }

    fn of_config(&self, path: &str, output: &mut Output) -> Result<Tracer> {
        let config = self.host.read_config(Path::new(path), output)?;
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
        let mut tracer = input::parse(flows, Tracer::from_dump)?;
        if tracer.flow_count() == 0 {
            Diagnostic::from(format!("{} has no flows", input::name_of(flows))).print_as_warning();
        }
        if let Some(groups) = &self.groups {
            tracer = input::parse(groups, |text| tracer.with_groups(text))?;
        }
        Ok(tracer.with_fragments(self.frags.unwrap_or_default()))
    }

    fn trace_one(&self, tracer: &Tracer, text: &str, output: &mut Output) -> Result {
        let packet = self.packet(tracer, text);
        let packet = packet
            .map_err(|error| Failure::bad_input(bad_packet(tracer, &error, "<PACKET>", 1, text)))?;
        if has_datapath_port_number(text) {
            let doubt = "the number in `in_port(...)` is taken for an OpenFlow port's";
            let help = "a datapath has numbers of its own: dump its flows with --names";
            Diagnostic::from(doubt.to_owned()).help(help).print_as_warning();
        }
        warn_of_unnamed_port(tracer, &packet);
        let explanation = tracer.trace(&packet, &self.ct_next);
        if output.wants_json() {
            return output.json(&print::json(&explanation, true));
        }
        print::text(&explanation, output)?;
        if tracer.program().is_some() && !self.fill {
            print::hint(&packet, output)?;
        }
        Ok(())
    }

    /// A bad line gets its line of JSON too, so that answers stay in step with questions.
    fn trace_all(&self, tracer: &Tracer, batch: &Path, output: &mut Output) -> Result {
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
            match self.packet(tracer, text) {
                Ok(packet) => {
                    has_warned = has_warned || warn_of_unnamed_port(tracer, &packet);
                    output.json(&print::json(&tracer.trace(&packet, &self.ct_next), false))?;
                }
                Err(error) => {
                    let fault = bad_packet(tracer, &error, &name, number, text);
                    output.json(&fault.to_json())?;
                    faults += 1;
                    if faults <= FAULTS_SHOWN {
                        fault.print_as_error();
                    }
                }
            }
            // Whoever writes to a pipe may wait for each answer.
            if input::is_stdin(batch) {
                output.flush()?;
            }
        }
        if faults == 0 { Ok(()) } else { Err(Failure::BadInput(Vec::new())) }
    }

    fn packet(&self, tracer: &Tracer, text: &str) -> Result<Packet, ParseError> {
        let packet = tracer.packet(text)?;
        Ok(if self.fill { tracer.complete(packet) } else { packet })
    }
}

/// Returns whether there was cause to.
fn warn_of_unnamed_port(tracer: &Tracer, packet: &Packet) -> bool {
    let is_doubtful = tracer.may_mistake_port(packet);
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

fn bad_packet(
    tracer: &Tracer,
    error: &ParseError,
    file: &str,
    line: usize,
    text: &str,
) -> Diagnostic {
    let fault = Diagnostic::of_text(error, file, line, text);
    let is_in_port =
        text[..error.span().start].trim_end_matches(['"', '=', '(']).ends_with("in_port");
    let Some(snapshot) = tracer.program().map(flowsnap::Program::snapshot) else {
        let help =
            "a dump knows only the names that its flows mention; give any other port as a number";
        return if is_in_port { fault.help(help) } else { fault };
    };
    if let Some(host) = snapshot.ports().get(error.token()).and_then(|port| port.host()) {
        return fault
            .help(format!("that port is on another host: trace it there, with --host {host}"));
    }
    if is_in_port { fault.help(input::local_ports(snapshot)) } else { fault }
}
