//! The commands, a module each.

mod apply;
mod capture;
pub(crate) mod churn;
mod compile;
mod completions;
mod diff;
mod etcd_flags;
mod events;
mod fleet;
mod handover;
mod man;
mod replay;
mod schema;
mod serve;
mod status;
mod target;
pub(crate) mod trace;

use crate::failure::Result;
use crate::output::Output;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    Apply(apply::Apply),
    Compile(compile::Compile),
    Trace(trace::Trace),
    Replay(replay::Replay),
    Churn(churn::Churn),
    Diff(diff::Diff),
    Capture(capture::Capture),
    Serve(serve::Serve),
    Status(status::Status),
    Events(events::Events),
    Schema(schema::Schema),
    Completions(completions::Completions),
    Man(man::Man),
}

impl Command {
    pub(crate) fn run(self, output: &mut Output) -> Result {
        match self {
            Self::Apply(apply) => apply.run(output),
            Self::Compile(compile) => compile.run(output),
            Self::Trace(trace) => trace.run(output),
            Self::Replay(replay) => replay.run(output),
            Self::Churn(churn) => churn.run(output),
            Self::Diff(diff) => diff.run(output),
            Self::Capture(capture) => capture.run(output),
            Self::Serve(serve) => serve.run(output),
            Self::Status(status) => status.run(output),
            Self::Events(events) => events.run(output),
            Self::Schema(schema) => schema.run(output),
            Self::Completions(completions) => completions.run(output),
            Self::Man(man) => man.run(output),
        }
    }
}
