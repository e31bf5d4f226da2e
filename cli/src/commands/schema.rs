//! `flowsnap schema`: the configuration's JSON Schema.

use flowsnap_engine::json_schema;

use crate::failure::Result;
use crate::output::Output;

const EXAMPLES: &str = "\
Examples:
  flowsnap schema > flowsnap.schema.json

For an editor to use it, start a TOML file with the line
  #:schema ./flowsnap.schema.json
or give a JSON file the key
  \"$schema\": \"./flowsnap.schema.json\"";

/// Print the JSON Schema of a configuration, for editors and validators
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Schema;

impl Schema {
    pub(crate) fn run(self, output: &mut Output) -> Result {
        if output.wants_json() {
            output.json(&json_schema())
        } else {
            writeln!(output, "{:#}", json_schema())
        }
    }
}
