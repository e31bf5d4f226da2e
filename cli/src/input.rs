//! The files that commands read. `-` is standard input.

use std::io;
use std::path::Path;

use flowsnap::Config;

use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::words::some_of;

/// Which machine a configuration is read for.
#[derive(Debug, clap::Args)]
pub(crate) struct Host {
    /// Which of the configuration's `hosts` this machine is
    #[arg(long = "host", id = "host", value_name = "NAME")]
    pub(crate) name: Option<String>,
}

impl Host {
    /// Reads a configuration for this machine, and prints its warnings.
    pub(crate) fn read_config(&self, path: &Path) -> Result<Config> {
        let config = if is_stdin(path) {
            Config::from_reader(io::stdin(), &name_of(path), Some(Path::new("")))?
        } else {
            Config::load(path)?
        };
        config.warnings().iter().for_each(|warning| Diagnostic::from(warning).print_as_warning());
        self.check(&config)?;
        Ok(config)
    }

    /// A misspelt host would make this machine's ports remote, and so remove them from its switch.
    pub(crate) fn check(&self, config: &Config) -> Result {
        let ports = config.ports();
        let all_placed = !ports.is_empty() && ports.values().all(|port| port.host().is_some());
        let cause = match &self.name {
            Some(name) if !config.hosts().contains_key(name.as_str()) => {
                format!("the configuration has no host `{name}`")
            }
            None if all_placed => "every port names a host, so none is on this machine".to_owned(),
            _ => return Ok(()),
        };
        let doubt = Diagnostic::from(cause).help(match config.hosts().keys().collect::<Vec<_>>() {
            hosts if hosts.is_empty() => "leave out --host".to_owned(),
            hosts => format!("give --host one of: {}", some_of(&hosts)),
        });
        if all_placed && self.name.is_some() {
            return Err(Failure::bad_input(doubt));
        }
        doubt.print_as_warning();
        Ok(())
    }
}

pub(crate) fn is_stdin(path: &Path) -> bool {
    path == "-"
}

/// What messages call a file.
pub(crate) fn name_of(path: &Path) -> String {
    if is_stdin(path) { "<stdin>".to_owned() } else { path.display().to_string() }
}
