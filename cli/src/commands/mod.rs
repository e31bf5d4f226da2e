//! The commands, a module each.

mod apply;
mod compile;

use crate::failure::Result;
use crate::output::Output;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    Apply(apply::Apply),
    Compile(compile::Compile),
}

impl Command {
    pub(crate) fn run(self, output: &mut Output) -> Result {
        match self {
            Self::Apply(apply) => apply.run(output),
            Self::Compile(compile) => compile.run(output),
        }
    }
}
