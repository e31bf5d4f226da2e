//! `flowsnap completions`: a shell's completion script.

use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use crate::Arguments;
use crate::failure::Result;
use crate::output::Output;

const EXAMPLES: &str = "\
Examples:
  flowsnap completions bash > ~/.local/share/bash-completion/completions/flowsnap
  flowsnap completions zsh > ~/.zfunc/_flowsnap          with ~/.zfunc in $fpath
  flowsnap completions fish > ~/.config/fish/completions/flowsnap.fish";

/// Print a script that completes flowsnap's commands and options in a shell
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Completions {
    /// The shell that is to read it
    shell: Shell,
}

impl Completions {
    pub(crate) fn run(self, output: &mut Output) -> Result {
        // The generator panics if it cannot write, so it does not get standard output.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "flowsnap", &mut script);
        let script = String::from_utf8_lossy(&script);
        if output.wants_json() {
            output.json(&json!({ "shell": self.shell.to_string(), "script": script }))
        } else {
            write!(output, "{script}")
        }
    }
}
