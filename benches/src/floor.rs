//! Flows that are installed ready-made, by Open vSwitch's own tool.

use std::fs;

use flowsnap_testkit::Switch;

const FILE: &str = "flows";

/// A file of flows for `br-int`, written ahead so that only installing it is timed.
#[derive(Debug)]
pub struct Bundle<'a>(&'a Switch);

impl<'a> Bundle<'a> {
    /// Writes the file.
    pub fn of(switch: &'a Switch, flows: &[String]) -> Self {
        fs::write(switch.path(FILE), flows.join("\n")).expect("room for the flows");
        Self(switch)
    }

    /// Runs `ovs-ofctl --bundle`, and spares it asking for the names of ports and tables.
    pub fn install(&self) {
        let file = self.0.path(FILE);
        self.0.ofctl(["--no-names", "--bundle", "add-flows", "br-int", &file.to_string_lossy()]);
    }
}
