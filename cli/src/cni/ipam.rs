//! Delegating to the IPAM plugin, which hands out addresses.

use std::env;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::attachment::Attachment;
use super::error::{Code, Error, Result};
use super::settings::{NEWEST, Settings, bad, is_name};
use super::variable;

/// It has the same results as the newest version, and lacks only `GC` and `STATUS`.
const VERSION_BEFORE: &str = "1.0.0";

pub(super) struct Ipam<'a> {
    name: &'a str,
    program: PathBuf,
    settings: &'a Settings,
}

impl<'a> Ipam<'a> {
    pub(super) fn find(settings: &'a Settings) -> Result<Self> {
        let refuse = |why| Err(bad("ipam.type", why).help("use `host-local` or `static`"));
        let name = match settings.whole["ipam"]["type"].as_str() {
            None => return refuse("it is missing"),
            Some("dhcp") => return refuse("a port needs its addresses before it carries traffic"),
            Some(name) if !is_name(name) || settings.whole["type"] == name => {
                return refuse("it names no IPAM plugin");
            }
            Some(name) => name,
        };
        let folders = variable("CNI_PATH")?;
        let program = env::split_paths(&folders).map(|it| it.join(name)).find(|it| it.is_file());
        let program = program.ok_or_else(|| {
            Error::new(Code::BadVariable, format!("CNI_PATH `{folders}` has no plugin `{name}`"))
                .help("Debian has the usual ones in containernetworking-plugins")
        })?;
        Ok(Self { name, program, settings })
    }

    /// Runs `ADD`, `CHECK` or `DEL`, and gives what the plugin prints.
    pub(super) fn ask(&self, command: &str, attachment: &Attachment) -> Result<Vec<u8>> {
        let (whole, about) = (&self.settings.whole, Some(attachment));
        match self.run(command, about, whole) {
            Err(error) if error.is(Code::IncompatibleVersion) && whole["cniVersion"] == NEWEST => {
                let mut older = whole.clone();
                older["cniVersion"] = VERSION_BEFORE.into();
                if older["prevResult"].is_object() {
                    older["prevResult"]["cniVersion"] = VERSION_BEFORE.into();
                }
                self.run(command, about, &older)
            }
            outcome => outcome,
        }
    }

    /// Passes `GC` or `STATUS` on, if the plugin is new enough to know them.
    pub(super) fn forward(&self, command: &str) -> Result {
        let mut newest = self.settings.whole.clone();
        newest["cniVersion"] = NEWEST.into();
        let versions = self.run("VERSION", None, &newest)?;
        let versions: Value = serde_json::from_slice(&versions).unwrap_or_default();
        if versions["supportedVersions"].as_array().is_some_and(|it| it.contains(&NEWEST.into())) {
            self.run(command, None, &newest)?;
        }
        Ok(())
    }

    fn run(
        &self,
        command: &str,
        attachment: Option<&Attachment>,
        input: &Value,
    ) -> Result<Vec<u8>> {
        let mut plugin = Command::new(&self.program);
        plugin.env("CNI_COMMAND", command).stdin(Stdio::piped()).stdout(Stdio::piped());
        if let Some(Attachment { container, interface, .. }) = attachment {
            plugin.env("CNI_CONTAINERID", container).env("CNI_IFNAME", interface);
        }
        let output = plugin.spawn().and_then(|mut child| {
            // A plugin that ends without reading says why in its answer.
            _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.to_string().as_bytes()));
            child.wait_with_output()
        });
        let output = output.map_err(Error::failed_to(format!("run {}", self.program.display())))?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let error = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| {
            Error::new(Code::Undecodable, format!("it gave no reason for its {}", output.status))
        });
        Err(error.of(self.name))
    }
}
