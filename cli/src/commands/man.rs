//! `flowsnap man`: manual pages, from the commands' own help.

use std::path::PathBuf;
use std::{fs, io};

use clap::CommandFactory;
use clap::builder::Resettable;
use serde_json::json;

use crate::Arguments;
use crate::failure::{Failure, Result};
use crate::output::Output;
use crate::words::count;

const EXAMPLES: &str = "\
Examples:
  flowsnap man ~/.local/share/man/man1          then: man flowsnap-apply";

/// Write a manual page for flowsnap, and one for each of its commands
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Man {
    /// The folder for the pages; it is made if it is missing
    dir: PathBuf,
}

impl Man {
    pub(crate) fn run(self, output: &mut Output) -> Result {
        let dir = self.dir.display();
        let pages =
            self.write().map_err(|why| Failure::failed(format!("cannot write to {dir}: {why}")))?;
        if output.wants_json() {
            output.json(&json!({ "pages": pages }))
        } else {
            writeln!(output, "Wrote {} to {dir}", count(pages.len(), "page"))
        }
    }

    /// Gives the files' names.
    fn write(&self) -> io::Result<Vec<String>> {
        let mut flowsnap = Arguments::command().disable_help_subcommand(true);
        flowsnap.build();
        fs::create_dir_all(&self.dir)?;
        let write = |command: &clap::Command| {
            let name = format!("{}.1", command.get_display_name().unwrap_or(command.get_name()));
            fs::write(self.dir.join(&name), page(command)?).map(|()| name)
        };
        [&flowsnap].into_iter().chain(flowsnap.get_subcommands()).map(write).collect()
    }
}

fn page(command: &clap::Command) -> io::Result<String> {
    // The generator would run the examples' lines together.
    let without_examples = command.clone().after_help(Resettable::Reset);
    let source = concat!("flowsnap ", env!("CARGO_PKG_VERSION"));
    let mut page = Vec::new();
    clap_mangen::Man::new(without_examples).source(source).render(&mut page)?;
    let mut page = String::from_utf8_lossy(&page).into_owned() + ".SH EXAMPLES\n.nf\n";
    let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    for line in examples.lines().filter(|line| *line != "Examples:") {
        let line = line.replace('\\', r"\e").replace('-', r"\-").replace('\'', r"\(aq");
        page += &format!("\\&{line}\n");
    }
    Ok(
        page + ".fi\n.SH \"SEE ALSO\"\nThe package has the whole manual in /usr/share/doc/flowsnap.\n"
    )
}
