//! `flowsnap churn`: play changes while packets are translated.

mod play;
mod progress;
mod random;
mod report;
pub(crate) mod script;
mod tails;
mod traffic;

use std::path::PathBuf;
use std::thread;

use flowsnap::{Config, ConfigError, Flowsnap};

use self::play::{Player, Step};
use self::progress::Progress;
use self::random::RandomChanges;
use self::report::{Report, Work};
use self::script::Script;
use self::traffic::Traffic;
use super::target::Target;
use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::input;
use crate::output::Output;

const EXAMPLES: &str = "\
Examples:
  flowsnap churn --random 100000                               random guests, on the embedded switch
  flowsnap churn host.toml --script boot.churn --repeat 100    your own ovs-vsctl lines
  flowsnap churn host.toml --random 500 --rate 50 --ovs DIR    on a real switch

A refused transaction is reported and counted; it does not change the exit status.";

/// Play changes while packets are translated, and report how both fared
///
/// Each change is a transaction of its own, submitted without waiting for the switch. With --ovs the
/// changes are real: the switch is made to match CONFIG, and keeps what the last change leaves.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("changes").required(true).args(["script", "random"]))]
pub(crate) struct Churn {
    /// The configuration to start from; `-` is standard input [default: an empty one]
    config: Option<PathBuf>,
    /// Play this file, a transaction a line, in ovs-vsctl's syntax; `-` is standard input
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    /// Play so many random changes of guests, addresses and rules
    #[arg(long, value_name = "N")]
    random: Option<u32>,
    /// Play the changes so many times
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// The same seed gives the same random changes
    #[arg(long, value_name = "S", default_value_t = 1)]
    seed: u64,
    /// Submit at most so many transactions a second [default: as fast as they are taken]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// How many threads translate packets meanwhile
    #[arg(long, value_name = "N", default_value_t = 1)]
    threads: u8,
    #[command(flatten)]
    target: Target,
}

impl Churn {
    pub(crate) fn run(self, output: &mut Output) -> Result {
        input::check_one_stdin(self.config.iter().chain(&self.script).map(PathBuf::as_path))?;
        output.begin("Installing the configuration to start from");
        let config = self
            .config
            .as_ref()
            .map(|path| self.target.host.read_config(path, output))
            .transpose()?;
        let script = self.script.as_deref().map(Script::load).transpose()?;
        let switch = self.start(config.unwrap_or_default())?;
        // The run has a progress line of its own.
        output.flush()?;

        let repeat = u64::from(self.repeat);
        let report = if let Some(script) = &script {
            let steps = (0..repeat).flat_map(|_| script.steps());
            let explain = |tag, refusal: &_| script.locate(tag, Diagnostic::from(refusal));
            self.measure(&switch, steps, script.transactions() * repeat, &explain)?
        } else {
            let total = u64::from(self.random.unwrap_or_default()) * repeat;
            let changes = RandomChanges::new(&switch.snapshot(), self.seed);
            let steps =
                (0..total).zip(changes).map(|(tag, change)| Step::Submit(tag as usize, change));
            let explain = |tag, refusal: &_| {
                Diagnostic::from(refusal).note(format!("this is random change {}", tag + 1))
            };
            self.measure(&switch, steps, total, &explain)?
        };
        // What the switch refused is the failure, and with --json the one object to print.
        if report.played.switch_errors.is_empty() || !output.wants_json() {
            report.print(self.target.ovs.as_deref(), output)?;
        }
        report.played.switch_errors.into_iter().next().map_or(Ok(()), |error| {
            let (Failure::Failed(why) | Failure::BadInput(why)) = error.into() else {
                return Ok(());
            };
            Err(Failure::Failed(why))
        })
    }

    fn start(&self, config: Config) -> Result<Flowsnap> {
        let target = &self.target;
        flowsnap_engine::check_as_change(&config, target.host.name.as_deref(), Config::new)?;
        target.in_time(async {
            // A running flowsnap only holds back while it is empty. The first change would then
            // remove everything, so a forgotten configuration is refused as `apply` refuses it.
            if config.is_empty() && target.ovs.is_some() {
                target.builder(Config::new()).plan().await?;
            }
            let switch = target.builder(config).start().await?;
            switch.installed(switch.snapshot().version()).await?;
            Ok(switch)
        })
    }

    fn measure(
        &self,
        switch: &Flowsnap,
        steps: impl Iterator<Item = Step>,
        total: u64,
        explain: &(dyn Fn(usize, &ConfigError) -> Diagnostic + Sync),
    ) -> Result<Report> {
        let traffic = Traffic::new(switch, self.threads);
        let progress = Progress::new(switch, &traffic, total);
        let player =
            Player { switch, progress: &progress, patience: self.target.timeout(), explain };

        let lone_changes = player.lone_changes()?;
        let rest_before = traffic.at_rest()?;
        let before = Work::of(switch);
        let (played, translating) = traffic.during(|| {
            thread::scope(|scope| {
                let _shown = progress.show(scope)?;
                player.play(steps, self.rate)
            })
        })?;
        Ok(Report {
            played: played?,
            work: Work::of(switch).since(before),
            lone_changes,
            translating,
            // A run that starts with no port has nothing to translate until it has made some.
            translating_at_rest: if rest_before.is_empty() {
                traffic.at_rest()?
            } else {
                rest_before
            },
            threads: self.threads,
            ports: switch.snapshot().ports().len(),
            flows: switch.status().flows(),
            bfd: progress.into_bfd(),
        })
    }
}

fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<thread::ScopedJoinHandle<'scope, T>> {
    let spawned = thread::Builder::new().name(name.into()).spawn_scoped(scope, work);
    spawned.map_err(|error| Failure::failed(format!("cannot start a thread: {error}")))
}

fn join<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
