//! `flowsnap schema`: the configuration's JSON Schema, or the API's description.

use flowsnap_engine::json_schema;

use crate::daemon::openapi;
use crate::failure::Result;
use crate::output::Output;

const EXAMPLES: &str = "\
Examples:
  flowsnap schema > flowsnap.schema.json
  flowsnap schema --openapi > openapi.json

For an editor to use it, start a TOML file with the line
  #:schema ./flowsnap.schema.json
or give a JSON file the key
  \"$schema\": \"./flowsnap.schema.json\"";

/// Print the JSON Schema of a configuration, for editors and validators
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Schema {
    /// Print the OpenAPI description of the daemon's API instead
    #[arg(long)]
    openapi: bool,
}

impl Schema {
    pub(crate) fn run(self, output: &mut Output) -> Result {
        let schema = if self.openapi { openapi() } else { json_schema() };
        if output.wants_json() { output.json(&schema) } else { writeln!(output, "{schema:#}") }
    }
}
