//! `flowsnap replay`: a capture's frames, through the embedded switch.

mod entrances;
mod next_hops;
mod tally;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use flowsnap::Program;
use flowsnap::embedded::{
    EmbeddedSwitch, Entrance, Loss, Outcome, SwitchStats, describe_frame, read_frame,
};
use flowsnap::flow::Field;
use serde_json::{Map, json};

use self::entrances::{Entrances, ROUTED_HERE};
use self::tally::{Tally, explain};
use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::output::{GOOD, Output};
use crate::words::{count, duration, number, some_of};
use crate::{input, pcap};

const EXAMPLES: &str = "\
Examples:
  flowsnap replay host.toml traffic.pcap
  flowsnap replay host.toml uplink.pcapng --default-port eth1 --list
  tcpdump -i vm1 -c 1000 -w - | flowsnap replay host.toml -";

/// So many of the ports that frames left by are listed; `--json` has them all.
const PORTS_SHOWN: usize = 20;

/// Run a capture through the embedded switch, and count what is delivered and dropped
///
/// A frame enters at the port that owns its source MAC; one from a port on another host comes through
/// the tunnel. Connections are tracked, by the capture's own clock.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Replay {
    /// The configuration, in TOML or JSON; `-` is standard input
    config: PathBuf,
    /// The capture, in pcap or pcapng; `-` is standard input
    pcap: PathBuf,
    /// Let every frame enter at this port, whatever its source MAC
    #[arg(long, value_name = "PORT")]
    in_port: Option<String>,
    /// Let frames that no port would have sent enter at this one, such as an uplink
    #[arg(long, value_name = "PORT", conflicts_with = "in_port")]
    default_port: Option<String>,
    /// Find frames with wrong checksums invalid. With offload on, a host captures only such frames
    #[arg(long)]
    verify_checksums: bool,
    /// Print a line for each frame, with its headers as `trace` takes them
    #[arg(long, conflicts_with = "json")]
    list: bool,
    #[command(flatten)]
    host: input::Host,
    #[command(flatten)]
    limit: input::Limit,
}

impl Replay {
    pub(crate) fn run(self, output: &mut Output) -> Result {
        input::check_one_stdin([&*self.config, &*self.pcap])?;
        output.begin(format!("Compiling {}", input::name_of(&self.config)));
        let config = self.host.read_config(&self.config, output)?;
        let program =
            flowsnap::compile_within(&config, self.host.name.as_deref(), self.limit.max_flows)?;
        let program = next_hops::assume_known(program)?;
        let switch = EmbeddedSwitch::new(&program);
        let switch = if self.verify_checksums { switch } else { switch.trusting_checksums() };

        let start = Instant::now();
        let tally = self.play(&switch, &program, output)?;
        if output.wants_json() {
            print_json(&tally, switch.stats(), start.elapsed(), output)
        } else {
            self.print(&tally, switch.stats(), start.elapsed(), output)
        }
    }

    fn play(
        &self,
        switch: &EmbeddedSwitch,
        program: &Program,
        output: &mut Output,
    ) -> Result<Tally> {
        let forced = self.in_port.as_deref().map(|name| local_port(program, name)).transpose()?;
        let default =
            self.default_port.as_deref().map(|name| local_port(program, name)).transpose()?;
        let entrances = Entrances::of(program.snapshot());
        let (mut handler, mut tally) = (switch.handler(), Tally::default());
        output.begin("Replaying frames");
        let left_out = pcap::read(&self.pcap, |pcap::Frame { time, bytes, number }| {
            output.count_one();
            let found = forced.clone().map_or_else(|| entrances.find(bytes), Ok);
            let fate = found
                .or_else(|why| default.clone().filter(|_| why != ROUTED_HERE).ok_or(why))
                .map(|(sender, entrance)| {
                    switch.set_time(time);
                    (sender, handler.inject(entrance, bytes))
                });
            match &fate {
                Ok((_, outcome)) => tally.record(outcome, program),
                Err(why) => tally.refuse(why, read_frame(bytes).1.is_some()),
            }
            if !self.list {
                return Ok(());
            }
            let (sender, fate) = match fate {
                Ok((sender, outcome)) => (sender, describe(&outcome, program)),
                Err(why) => ("?", format!("dropped: {why}")),
            };
            let (headers, length) = (describe_frame(bytes), read_frame(bytes).0.get(Field::PktLen));
            writeln!(output, "{number:>6}  {sender} {fate}  pkt_len={length},{headers}")
        })?;
        tally.left_out = left_out;
        Ok(tally)
    }

    fn print(
        &self,
        tally: &Tally,
        stats: SwitchStats,
        time: Duration,
        output: &mut Output,
    ) -> Result {
        let (frames, file) = (count(tally.packets, "frame"), input::name_of(&self.pcap));
        writeln!(
            output,
            "{GOOD}Replayed{GOOD:#} {frames} of {file} through the embedded switch in {}.",
            duration(time)
        )?;
        output.item("delivered", number(tally.delivered()))?;
        for (port, frames) in tally.outputs.iter().take(PORTS_SHOWN) {
            writeln!(output, "{:>12} to {port}", number(*frames))?;
        }
        if let more @ 1.. = tally.outputs.len().saturating_sub(PORTS_SHOWN) {
            writeln!(output, "{:>12} and to {}", "", count(more, "more port"))?;
        }
        output.item("dropped", number(tally.dropped()))?;
        for (why, frames) in tally.reasons() {
            writeln!(output, "{:>12} {why}", number(frames))?;
        }
        if tally.malformed > 0 {
            let frames = number(tally.malformed);
            output.item("malformed", format!("{frames} (a frame cut by a snap length is too)"))?;
        }
        output.item(
            "cache",
            format!("{}, {}", count(stats.megaflows, "megaflow"), count(stats.hits, "hit")),
        )
    }
}

fn local_port<'a>(program: &Program, name: &'a str) -> Result<(&'a str, Entrance)> {
    let port = program.datapath().port_named(name).ok_or_else(|| {
        let cause = Diagnostic::from(format!("this host has no port `{name}`"));
        Failure::bad_input(cause.help(input::local_ports(program.snapshot())))
    })?;
    Ok((name, port.into()))
}

fn describe(outcome: &Outcome, program: &Program) -> String {
    match outcome.loss() {
        Some(Loss::Held) => "held, until its datagram is whole".to_owned(),
        Some(loss) => format!("dropped: {}", explain(loss, program)),
        None => format!("-> {}", some_of(&outcome.ports())),
    }
}

fn print_json(tally: &Tally, stats: SwitchStats, time: Duration, output: &mut Output) -> Result {
    let reasons = tally.reasons().into_iter().map(|(why, frames)| (why.to_owned(), frames.into()));
    output.json(&json!({
        "target": "embedded",
        "packets": tally.packets,
        "delivered": tally.delivered(),
        "dropped": tally.dropped(),
        "malformed": tally.malformed,
        "left_out": tally.left_out,
        "megaflows": stats.megaflows,
        "cache_hits": stats.hits,
        "connections": stats.connections,
        "outputs": tally.outputs,
        "drop_reasons": reasons.collect::<Map<_, _>>(),
        "seconds": time.as_secs_f64(),
    }))
}
