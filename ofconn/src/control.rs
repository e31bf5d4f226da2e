//! The control socket of ovs-vswitchd, which `ovs-appctl` uses too.

use bytes::BytesMut;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::Target;
use crate::link::connect_unix;
use crate::ovsdb::Framer;
use crate::session::Fault;

pub(crate) struct Control {
    stream: UnixStream,
    framer: Framer,
    input: BytesMut,
}

impl Control {
    /// `None` if the switch has no such socket in its run directory, or is not running.
    pub(crate) async fn open(target: &Target) -> Option<Self> {
        let run_dir = target.run_dir.as_ref()?;
        let pid = std::fs::read_to_string(run_dir.join("ovs-vswitchd.pid")).ok()?;
        let socket = format!("ovs-vswitchd.{}.ctl", pid.trim().parse::<u32>().ok()?);
        let stream = connect_unix(&run_dir.join(socket)).await.ok()?;
        Some(Self { stream, framer: Framer::default(), input: BytesMut::new() })
    }

    /// Sends a command that has no arguments.
    pub(crate) async fn send(&mut self, command: &str) -> Result<(), Fault> {
        self.send_with(command, &[]).await
    }

    async fn send_with(&mut self, command: &str, arguments: &[&str]) -> Result<(), Fault> {
        let request = json!({"id": 0, "method": command, "params": arguments});
        Ok(self.stream.write_all(request.to_string().as_bytes()).await?)
    }

    /// Runs a command, and returns what it printed.
    pub(crate) async fn run(&mut self, command: &str, arguments: &[&str]) -> Result<String, Fault> {
        self.send_with(command, arguments).await?;
        self.finished().await
    }

    /// Waits until the command has succeeded, and returns what it printed.
    pub(crate) async fn finished(&mut self) -> Result<String, Fault> {
        loop {
            if let Some(text) = self.framer.next(&mut self.input)? {
                let reply: Value = serde_json::from_slice(&text).map_err(Fault::garbage)?;
                return match &reply["error"] {
                    Value::Null => Ok(reply["result"].as_str().unwrap_or_default().into()),
                    error => Err(Fault::Refused(error.to_string())),
                };
            }
            if self.stream.read_buf(&mut self.input).await? == 0 {
                return Err(Fault::Closed);
            }
        }
    }
}
