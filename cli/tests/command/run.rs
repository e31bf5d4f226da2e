//! Running the command in a scratch folder.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use flowsnap_testkit::{Args, Switch};
use serde_json::Value;
use tempfile::TempDir;

/// The README's example.
pub(crate) const SHOP: &str = include_str!("../../../examples/shop.toml");

/// Two guests on a local network: `web` may open anything, and `db` admits it on one port.
pub(crate) const PAIR: &str = r#"[networks.blue]

[ports.web]
network = "blue"
mac = "02:00:00:00:00:01"
ips = ["10.0.0.1"]
groups = ["client"]

[ports.db]
network = "blue"
mac = "02:00:00:00:00:02"
ips = ["10.0.0.2"]
groups = ["server"]

[groups.client]
rules = [{ direction = "egress" }]

[groups.server]
rules = [{ direction = "ingress", protocol = "tcp", ports = 5432, remote_group = "client" }]
"#;

/// The command's working directory.
pub(crate) struct Scratch(TempDir);

impl Scratch {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A folder that holds one file.
    pub(crate) fn with(name: &str, contents: impl AsRef<[u8]>) -> Self {
        let scratch = Self::new();
        scratch.write(name, contents);
        scratch
    }

    pub(crate) fn dir(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir().join(name);
        fs::write(&path, contents).unwrap();
        path
    }

    pub(crate) fn command(&self, args: impl Args) -> Command {
        // A hung command must fail its test, not the whole run.
        let mut command = Command::new("timeout");
        command.args(["60", env!("CARGO_BIN_EXE_flowsnap")]).args(args.words());
        command.current_dir(self.dir()).env("NO_COLOR", "1").stdin(Stdio::null());
        command
    }

    pub(crate) fn run(&self, args: impl Args) -> Outcome {
        Outcome::of(self.command(args))
    }

    pub(crate) fn run_on_input(&self, args: impl Args, input: impl AsRef<[u8]>) -> Outcome {
        let mut command = self.command(args);
        command.stdin(File::open(self.write("input", input)).unwrap());
        Outcome::of(command)
    }
}

/// Runs `apply host.toml --ovs DIR` and further `flags`, with `config` for the file.
pub(crate) fn apply_with(switch: &Switch, config: &str, flags: &str) -> Outcome {
    let dir = switch.dir().display();
    Scratch::with("host.toml", config).run(format!("apply host.toml --ovs {dir} {flags}"))
}

/// Applies `config`, which must succeed, and gives the summary.
#[track_caller]
pub(crate) fn apply(switch: &Switch, config: &str) -> Value {
    apply_with(switch, config, "--json").json()
}

/// All that the switch's database has ever been told, and every bridge's flows.
pub(crate) fn state_of(switch: &Switch) -> (String, Vec<Vec<String>>) {
    let flows = switch.vsctl("list-br").lines().map(|bridge| switch.dump_flows(bridge)).collect();
    let columns = [
        "--columns=next_cfg,bridges,external_ids list Open_vSwitch",
        "--columns=_uuid,name,ports,fail_mode,external_ids,other_config list Bridge",
        "--columns=_uuid,name,tag,external_ids list Port",
        "--columns=_uuid,name,type,options,ofport_request,external_ids list Interface",
    ];
    (switch.vsctl(columns.join(" -- ")), flows)
}

#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Outcome {
    fn of(mut command: Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// Asserts success, and gives standard output.
    #[track_caller]
    pub(crate) fn text(&self) -> &str {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        &self.stdout
    }

    /// Asserts success, and that standard output is one JSON value.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(self.text()).unwrap()
    }

    /// Asserts success, and that standard output has each of `phrases`.
    #[track_caller]
    pub(crate) fn says(&self, phrases: &[&str]) {
        assert_mentions(self.text(), phrases);
    }

    /// Asserts the exit status, and that standard error has each of `phrases`.
    #[track_caller]
    pub(crate) fn exits(&self, status: i32, phrases: &[&str]) {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        assert_mentions(&self.stderr, phrases);
    }
}

#[track_caller]
pub(crate) fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no `{phrase}` in:\n{text}");
    }
}
