//! The JSON-RPC that both unixctl and OVSDB speak.

use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Deserializer, Value, json};

const REPLY_DEADLINE: Duration = Duration::from_secs(120);

/// A client that connects on first use and keeps its connection.
#[derive(Debug)]
pub(crate) struct Rpc {
    socket: PathBuf,
    stream: Option<BufReader<UnixStream>>,
}

impl Rpc {
    pub(crate) fn new(socket: PathBuf) -> Self {
        Self { socket, stream: None }
    }

    pub(crate) fn disconnect(&mut self) {
        self.stream = None;
    }

    /// The call's result, or the server's error, or why the server could not be asked.
    pub(crate) fn call(&mut self, method: &str, params: Value) -> Result<Value, String> {
        let request = json!({ "id": 0, "method": method, "params": params });
        let mut reply = self
            .exchange(&request.to_string())
            .map_err(|error| format!("{method} at {}: {error}", self.socket.display()))?;
        match reply["error"].take() {
            Value::Null => Ok(reply["result"].take()),
            Value::String(message) => Err(message),
            other => Err(other.to_string()),
        }
    }

    fn exchange(&mut self, request: &str) -> io::Result<Value> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => connect(&self.socket)?,
        };
        stream.get_mut().write_all(request.as_bytes())?;
        let reply = Deserializer::from_reader(&mut stream).into_iter().next();
        let reply = reply.ok_or(io::ErrorKind::UnexpectedEof)??;
        self.stream = Some(stream);
        Ok(reply)
    }
}

fn connect(socket: &Path) -> io::Result<BufReader<UnixStream>> {
    let stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(REPLY_DEADLINE))?;
    Ok(BufReader::new(stream))
}
