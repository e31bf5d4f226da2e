//! `flowsnap apply`: make a switch match a configuration.

mod plan;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use flowsnap::ovs::Mode;
use flowsnap::preview::{Upheld, check_claims_within};
use flowsnap::{Config, ConfigError, Flowsnap, Kind, PortState};
use flowsnap_engine::{check_as_change, check_owner};
use serde_json::{Map, Value, json};

use super::etcd_flags::EtcdFlags;
use super::handover::Handover;
use super::target::Target;
use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::output::{GOOD, Output, STRONG};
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
#[command(mut_arg("etcd", |etcd| etcd.conflicts_with_all(["ovs", "socket", "host", "adopt", "zones"])))]
pub(crate) struct Apply {
    /// The configuration, in TOML or JSON; `-` is standard input
    config: PathBuf,
    #[command(flatten)]
    target: Target,
    /// Hand the file to the daemon that listens here
    #[arg(long, value_name = "PATH", conflicts_with_all = ["ovs", "host", "adopt", "zones", "max_flows"])]
    socket: Option<PathBuf>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Label the file's objects `owner=NAME`, and remove only others with that label; with --socket or --etcd
    #[arg(long, value_name = "NAME", value_parser = owner)]
    owner: Option<String>,
    /// Do not check the file's claims, as for a backup whose claims later changes have broken
    #[arg(long)]
    skip_claims: bool,
    #[command(flatten)]
    etcd: EtcdFlags,
    /// Wait until every live host has installed it, and name those that lag
    #[arg(long, requires = "etcd", conflicts_with = "dry_run", help_heading = "Fleet")]
    wait: bool,
}

fn owner(name: &str) -> Result<String, ConfigError> {
    check_owner(name).map(|()| name.to_owned())
}

impl Apply {
    pub(crate) fn run(self, output: &mut Output) -> Result {
        output.begin(format!("Reading {}", input::name_of(&self.config)));
        if let Some(socket) = &self.socket {
            return runtime::block_on(self.handover().via_daemon(socket, output));
        }
        if let Some(cluster) = self.etcd.cluster()? {
            return runtime::block_on(self.handover().via_etcd(
                &cluster,
                self.wait,
                self.target.limit,
                output,
            ));
        }
        if self.owner.is_some() {
            let cause = "--owner needs a stored configuration, and a switch keeps none: \
                         the other owners' objects would be lost";
            let help = "run `flowsnap serve`, and give --socket or --etcd";
            return Err(Failure::bad_input(Diagnostic::from(cause.to_owned()).help(help)));
        }
        let (start, target) = (Instant::now(), &self.target);
        let config = target.host.read_config(&self.config, output)?;
        // The builder would take the file for what is stored already.
        check_as_change(&config, target.host.name.as_deref(), Config::new)?;
        output.begin("Checking its claims");
        let claims = match self.skip_claims {
            true => Vec::new(),
            false => {
                check_claims_within(&config, target.host.name.as_deref(), target.limit.max_flows)?
            }
        };
        let builder = target.builder(config).mode(Mode::Once);
        if self.dry_run && target.ovs.is_some() {
            output.begin(format!("Comparing it with {}", target.name()));
            let plan = target.in_time(async { Ok(builder.plan().await?) })?;
            print_claims(&claims, output)?;
            return if output.wants_json() {
                output.json(&plan::to_json(&plan, start.elapsed()))
            } else {
                plan::print(&plan, &input::name_of(&self.config), &target.name(), output)
            };
        }
        output.begin(format!("Installing it on {}", target.name()));
        let switch = target.in_time(async {
            let switch = builder.start().await?;
            switch.installed(switch.snapshot().version()).await?;
            Ok(switch)
        })?;
        if target.ovs.is_some() && needs_answers(switch.snapshot().config()) {
            output.warn(&unanswered());
        }
        if target.ovs.is_some() && needs_listener(switch.snapshot().config()) {
            output.warn(&unheard());
        }
        if target.ovs.is_some() && has_a_move(&switch.snapshot()) {
            output.warn(&unattended());
        }
        if output.wants_json() {
            output.json(&self.summary(&switch, &claims, start.elapsed()))
        } else {
            print_claims(&claims, output)?;
            self.print_summary(&switch, start.elapsed(), output)
        }
    }

    fn handover(&self) -> Handover<'_> {
        Handover {
            file: &self.config,
            allow_empty: self.target.allow_empty,
            owner: self.owner.as_deref(),
            skip_claims: self.skip_claims,
            dry_run: self.dry_run,
            timeout: self.target.timeout(),
        }
    }

    fn summary(&self, switch: &Flowsnap, claims: &[Upheld], time: Duration) -> Value {
        let (status, sent) = (switch.status(), switch.stats().ovs);
        let pending = pending_ports(switch).into_iter().map(|(port, why)| (port, why.into()));
        let pending: Map<_, _> = pending.collect();
        json!({
            "target": if self.target.ovs.is_some() { "ovs" } else { "embedded" },
            "dry_run": self.dry_run,
            "claims": claims.len(),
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
        let (file, target) = (input::name_of(&self.config), self.target.name());
        writeln!(output, "{GOOD}Applied{GOOD:#} {file} to {target} in {}.", duration(time))?;
        output.item("objects", inventory(switch.snapshot().config()))?;
        let program = switch.program();
        let flows = program
            .tables()
            .iter()
            .map(|(bridge, flows)| format!("{} on {bridge}", count(flows.len(), "flow")));
        output.item("installed", or_nothing(list(flows)))?;
        if self.target.ovs.is_none() {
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
                "A port that waits for its device has no flows yet: apply again once that is there."
            )?;
        }
        Ok(())
    }
}

/// Subnets alone ask nothing of flowsnap.
fn needs_answers(config: &Config) -> bool {
    config.networks().values().any(|network| network.dhcp().is_some())
        || !config.routers().is_empty()
        || !config.balancers().is_empty()
        || !config.services().is_empty()
}

fn needs_listener(config: &Config) -> bool {
    let mut rules = config.groups().values().flat_map(|group| group.rules());
    rules.any(|rule| rule.log() || rule.audit() || rule.action() == flowsnap::Verdict::Reject)
        || config.ports().values().any(|port| port.log_denied())
}

fn unheard() -> Diagnostic {
    Diagnostic::from("logs, audits and rejections need a flowsnap that keeps running".to_owned())
        .note("without one, nothing is reported, and `reject` drops without an answer")
        .help("run `flowsnap serve`, and apply the file with --socket")
}

fn unanswered() -> Diagnostic {
    Diagnostic::from("a gateway needs a flowsnap that keeps running".to_owned())
        .note("without one, guests get no leases or ICMP errors, and no new next hop is resolved")
        .help("run `flowsnap serve`, and apply the file with --socket")
}

fn has_a_move(snapshot: &flowsnap::Snapshot) -> bool {
    snapshot.ports().values().any(|port| port.moving_to().is_some() && snapshot.is_local(port))
}

fn unattended() -> Diagnostic {
    Diagnostic::from("a move needs a flowsnap that keeps running on both its hosts".to_owned())
        .note("without one, traffic follows the guest only when its `host` is changed")
        .help("run `flowsnap serve`, and apply the file with --socket")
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
