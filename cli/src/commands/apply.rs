//! `flowsnap apply`: make a switch match a configuration.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use flowsnap::ovs::{FlowChanges, Mode, Plan, RowChange};
use flowsnap::preview::{Upheld, check_claims};
use flowsnap::{Builder, Config, Flowsnap, Kind, PortState};
use serde_json::{Map, Value, json};

use super::handover::Handover;
use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::fleet::etcd;
use crate::output::{BAD, GOOD, Output, STRONG};
use crate::words::{count, duration, list};
use crate::{input, runtime};

const EXAMPLES: &str = "\
Examples:
  flowsnap apply host.toml                                       try it on the embedded switch
  flowsnap apply host.toml --ovs /var/run/openvswitch --dry-run  see what would change
  flowsnap apply host.toml --ovs /var/run/openvswitch            do it
  flowsnap apply host.toml --socket /run/flowsnap/flowsnap.sock  have the daemon do it
  flowsnap apply fleet.toml --etcd http://etcd1:2379 --wait      have a whole fleet do it";

/// So many pending ports are listed; `--json` has them all.
const PENDING_SHOWN: usize = 10;
const CLAIMS_SHOWN: usize = 10;

/// Make a switch match a configuration, and wait for it to confirm
///
/// Only the difference is sent, as one atomic bundle for each bridge. Bridges and ports that
/// flowsnap made earlier, and that the file no longer has, are removed.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("etcd", |etcd| etcd.conflicts_with_all(["ovs", "socket", "host", "adopt"])))]
pub(crate) struct Apply {
    /// The configuration, in TOML or JSON; `-` is standard input
    config: PathBuf,
    /// Open vSwitch's run directory, which holds db.sock [default: the embedded switch]
    #[arg(long, value_name = "DIR")]
    ovs: Option<PathBuf>,
    /// Hand the file to the daemon that listens here
    #[arg(long, value_name = "PATH", conflicts_with_all = ["ovs", "host", "adopt"])]
    socket: Option<PathBuf>,
    #[command(flatten)]
    host: input::Host,
    /// Take over a bridge that flowsnap did not make, replacing all its flows
    #[arg(long, value_name = "BRIDGE", requires = "ovs")]
    adopt: Vec<String>,
    /// Let an empty configuration remove all that flowsnap has made
    #[arg(long)]
    allow_empty: bool,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    etcd: etcd::Options,
    /// Wait until every live host has installed it, and name those that lag
    #[arg(long, requires = "etcd", conflicts_with = "dry_run", help_heading = "Fleet")]
    wait: bool,
    /// Give up if the switch has not confirmed after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

impl Apply {
    pub(crate) fn run(self, output: &mut Output) -> Result {
        if let Some(socket) = &self.socket {
            return runtime::block_on(self.handover().via_daemon(socket, output));
        }
        if let Some(cluster) = self.etcd.cluster()? {
            return runtime::block_on(self.handover().via_etcd(&cluster, self.wait, output));
        }
        let start = Instant::now();
        let config = self.host.read_config(&self.config)?;
        let claims = check_claims(&config, self.host.name.as_deref())?;
        let builder = self.builder(config);
        if self.dry_run && self.ovs.is_some() {
            let plan = self.in_time(async { Ok(builder.plan().await?) })?;
            print_claims(&claims, output)?;
            return self.print_plan(&plan, start.elapsed(), output);
        }
        let switch = self.in_time(async {
            let switch = builder.start().await?;
            switch.installed(switch.snapshot().version()).await?;
            Ok(switch)
        })?;
        if output.wants_json() {
            output.json(&self.summary(&switch, start.elapsed()))
        } else {
            print_claims(&claims, output)?;
            self.print_summary(&switch, start.elapsed(), output)
        }
    }

    fn handover(&self) -> Handover<'_> {
        let timeout = Duration::from_secs(self.timeout.into());
        Handover {
            file: &self.config,
            allow_empty: self.allow_empty,
            dry_run: self.dry_run,
            timeout,
        }
    }

    fn builder(&self, config: Config) -> Builder {
        let mut builder = Flowsnap::builder(config).mode(Mode::Once);
        if let Some(host) = &self.host.name {
            builder = builder.host(host);
        }
        builder = self.adopt.iter().fold(builder, Builder::adopt).allow_empty(self.allow_empty);
        match &self.ovs {
            Some(run_dir) => builder.ovs(run_dir),
            None => builder.embedded(),
        }
    }

    fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
        let runtime = runtime.map_err(|error| Failure::failed(format!("cannot start: {error}")))?;
        let limit = Duration::from_secs(self.timeout.into());
        runtime.block_on(async { tokio::time::timeout(limit, work).await }).unwrap_or_else(|_| {
            let cause = format!("{} has not confirmed after {} s", self.target(), self.timeout);
            let help = "check that ovs-vswitchd runs, or allow it longer with --timeout";
            Err(Failure::failed(Diagnostic::from(cause).help(help)))
        })
    }

    fn target(&self) -> String {
        match &self.ovs {
            Some(run_dir) => format!("Open vSwitch at {}", run_dir.display()),
            None => "the embedded switch".to_owned(),
        }
    }

    fn summary(&self, switch: &Flowsnap, time: Duration) -> Value {
        let (status, sent) = (switch.status(), switch.stats().ovs);
        let pending = pending_ports(switch).into_iter().map(|(port, why)| (port, why.into()));
        let pending: Map<_, _> = pending.collect();
        json!({
            "target": if self.ovs.is_some() { "ovs" } else { "embedded" },
            "dry_run": self.dry_run,
            "claims": switch.snapshot().expectations().len(),
            "flows": status.flows(),
            "flow_mods": sent.flow_mods,
            "bundles": sent.bundles,
            "ovsdb_transactions": sent.ovsdb_transactions,
            "pending_ports": pending.len(),
            "pending": pending,
            "seconds": time.as_secs_f64(),
        })
    }

    fn print_summary(&self, switch: &Flowsnap, time: Duration, output: &mut Output) -> Result {
        let (file, target) = (input::name_of(&self.config), self.target());
        writeln!(output, "{GOOD}Applied{GOOD:#} {file} to {target} in {}.", duration(time))?;
        output.item("objects", inventory(switch.snapshot().config()))?;
        let program = switch.program();
        let flows = program
            .tables()
            .iter()
            .map(|(bridge, flows)| format!("{} on {bridge}", count(flows.len(), "flow")));
        output.item("installed", or_nothing(list(flows)))?;
        if self.ovs.is_none() {
            return writeln!(
                output,
                "No real switch was touched: for that, add --ovs /var/run/openvswitch."
            );
        }

        let sent = switch.stats().ovs;
        let (flow_mods, bundles) =
            (count(sent.flow_mods, "flow-mod"), count(sent.bundles, "bundle"));
        match (sent.bundles, sent.ovsdb_transactions) {
            (0, 0) => output.item("sent", "nothing: the switch matched already")?,
            (_, writes) => output.item(
                "sent",
                format!("{flow_mods} in {bundles}, {}", count(writes, "OVSDB transaction")),
            )?,
        }
        let pending = pending_ports(switch);
        for (port, why) in pending.iter().take(PENDING_SHOWN) {
            output.item("pending", format!("{port}: {why}"))?;
        }
        if let more @ 1.. = pending.len().saturating_sub(PENDING_SHOWN) {
            output.item("pending", count(more, "more port"))?;
        }
        if !pending.is_empty() {
            writeln!(
                output,
                "A pending port has no flows yet: apply again once its device is there."
            )?;
        }
        Ok(())
    }

    fn print_plan(&self, plan: &Plan, time: Duration, output: &mut Output) -> Result {
        if output.wants_json() {
            return output.json(&plan_to_json(plan, time));
        }
        let (file, target) = (input::name_of(&self.config), self.target());
        if plan.is_empty() {
            return writeln!(output, "{target} matches {file} already.");
        }
        for (kind, changes) in
            [("bridge", &plan.bridges), ("port", &plan.ports), ("mirror", &plan.mirrors)]
        {
            for RowChange { name, verb, .. } in changes {
                writeln!(output, "{verb} {kind} {name}")?;
            }
        }
        plan.flows.iter().try_for_each(|changes| print_flow_changes(changes, output))?;
        let flow_mods =
            count(plan.flows.iter().map(FlowChanges::flow_mods).sum::<usize>(), "flow-mod");
        let (bridges, ports) =
            (count(plan.bridges.len(), "bridge"), count(plan.ports.len(), "port"));
        writeln!(
            output,
            "{STRONG}Dry run:{STRONG:#} {file} would change {bridges} and {ports} of {target}, and send {flow_mods}."
        )
    }
}

fn print_claims(claims: &[Upheld], output: &mut Output) -> Result {
    if claims.is_empty() || output.wants_json() {
        return Ok(());
    }
    let verb = if claims.len() == 1 { "holds" } else { "hold" };
    writeln!(output, "{GOOD}Checked:{GOOD:#} {} {verb}.", count(claims.len(), "claim"))?;
    let shown = &claims[..claims.len().min(CLAIMS_SHOWN)];
    let width = shown.iter().map(|claim| claim.name().len()).max().unwrap_or(0);
    for claim in shown {
        // The last rule to be asked says the most.
        let reason = claim.reason().rsplit("; ").next().unwrap_or_default();
        writeln!(output, "  {STRONG}{:width$}{STRONG:#}  {reason}", claim.name().as_str())?;
    }
    Ok(())
}

/// Each port whose device is missing, with the reason.
fn pending_ports(switch: &Flowsnap) -> Vec<(String, String)> {
    let status = switch.status();
    let pending = status.ports().filter_map(|(port, state)| match state {
        PortState::Pending(why) => Some((port.to_string(), why.to_string())),
        _ => None,
    });
    pending.collect()
}

fn inventory(config: &Config) -> String {
    let numbers = Kind::ALL.iter().map(|&kind| (config.names(kind).count(), kind.noun()));
    or_nothing(list(
        numbers.filter(|(number, _)| *number > 0).map(|(number, noun)| count(number, noun)),
    ))
}

fn or_nothing(list: String) -> String {
    if list.is_empty() { "nothing".to_owned() } else { list }
}

fn print_flow_changes(changes: &FlowChanges, output: &mut Output) -> Result {
    writeln!(output, "flows of {}:", changes.bridge)?;
    for (sign, style, flows) in
        [('-', BAD, &changes.removed), ('~', STRONG, &changes.changed), ('+', GOOD, &changes.added)]
    {
        flows.iter().try_for_each(|flow| writeln!(output, "  {style}{sign}{style:#} {flow}"))?;
    }
    if let unreadable @ 1.. = changes.removed_unreadable {
        writeln!(
            output,
            "  {BAD}-{BAD:#} {} on fields that flowsnap does not know",
            count(unreadable, "flow")
        )?;
    }
    Ok(())
}

fn plan_to_json(plan: &Plan, time: Duration) -> Value {
    let rows = |changes: &[RowChange]| -> Map<_, _> {
        changes.iter().map(|change| (change.name.clone(), change.verb.to_string().into())).collect()
    };
    let flows = plan.flows.iter().map(|changes| {
        let [added, changed, removed] = [&changes.added, &changes.changed, &changes.removed]
            .map(|flows| flows.iter().map(ToString::to_string).collect::<Vec<_>>());
        (changes.bridge.clone(), json!({ "added": added, "changed": changed, "removed": removed }))
    });
    json!({
        "target": "ovs",
        "dry_run": true,
        "flows": plan.total_flows,
        "flow_mods": plan.flows.iter().map(FlowChanges::flow_mods).sum::<usize>(),
        "bundles": plan.flows.len(),
        "ovsdb_transactions": usize::from(!plan.bridges.is_empty() || !plan.ports.is_empty() || !plan.mirrors.is_empty()),
        "pending_ports": plan.pending_ports.len(),
        "seconds": time.as_secs_f64(),
        "changes": { "bridges": rows(&plan.bridges), "ports": rows(&plan.ports), "mirrors": rows(&plan.mirrors), "flows": flows.collect::<Map<_, _>>() },
    })
}
