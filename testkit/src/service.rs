//! A `flowsnap serve` of our own, and a small HTTP client for its API.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::command::Args;
use crate::daemon::Daemon;
use crate::wait::wait_until;

const SOCKET: &str = "api.sock";
const ANSWER_LIMIT: Duration = Duration::from_secs(120);

/// A flowsnap daemon with a private state folder and socket.
#[derive(Debug)]
pub struct Service {
    process: Daemon,
    dir: TempDir,
}

impl Service {
    /// Runs `flowsnap` with `serve` and further `flags`, and waits until it answers.
    pub fn start(mut flowsnap: Command, flags: impl Args) -> Self {
        let dir = TempDir::with_prefix("serve.").expect("a temporary directory");
        flowsnap.args(["serve", "--state", "state", "--socket", SOCKET]).args(flags.words());
        flowsnap.current_dir(&dir);
        let service = Self { process: Daemon::spawn(flowsnap, dir.path().join("log")), dir };
        service.await_ready();
        service
    }

    /// Kills the daemon if it runs, and waits until a new one answers from the same state.
    pub fn restart(&self) {
        self.process.respawn();
        self.await_ready();
    }

    fn await_ready(&self) {
        wait_until("the daemon to listen", || {
            assert_eq!(self.process.exit_status(), None, "it ended:\n{}", self.process.log());
            UnixStream::connect(self.socket()).is_ok()
        });
        self.request("GET /v1/bridges", "").ok();
    }

    /// The process: to kill or measure, or to read its log.
    pub fn process(&self) -> &Daemon {
        &self.process
    }

    /// The daemon's working directory, in which its state folder is `state`.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The API's socket.
    pub fn socket(&self) -> PathBuf {
        self.dir().join(SOCKET)
    }

    /// A connection that can carry many requests.
    pub fn connect(&self) -> io::Result<Connection> {
        let stream = UnixStream::connect(self.socket())?;
        stream.set_read_timeout(Some(ANSWER_LIMIT))?;
        Ok(Connection(BufReader::new(stream)))
    }

    /// Does [`Connection::request`] on a connection of its own.
    #[track_caller]
    pub fn request(&self, head: &str, body: impl ToString) -> Reply {
        match self.connect().and_then(|mut connection| connection.request(head, body)) {
            Ok(reply) => reply,
            Err(error) => panic!("{head}: {error}\n{}", self.process.log()),
        }
    }

    /// What a `GET`, which must succeed, answers.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.request(&format!("GET {path}"), "").ok()
    }

    /// The daemon's status.
    #[track_caller]
    pub fn status(&self) -> Value {
        self.get("/v1/status")
    }

    /// One of the status's numbers, such as `flow_mods`.
    #[track_caller]
    pub fn count(&self, counter: &str) -> u64 {
        self.status()[counter].as_u64().expect("a number in the status")
    }
}

/// A connection to a daemon.
#[derive(Debug)]
pub struct Connection(BufReader<UnixStream>);

impl Connection {
    /// Sends a request and reads its answer. `head` is a method and a path, and then perhaps
    /// headers, one a line.
    pub fn request(&mut self, head: &str, body: impl ToString) -> io::Result<Reply> {
        self.send(head, body)?;
        self.receive()
    }

    /// The first half of [`request`](Self::request).
    pub fn send(&mut self, head: &str, body: impl ToString) -> io::Result<()> {
        let (body, length) = (body.to_string(), "HTTP/1.1\r\nHost: test\r\nContent-Length");
        let mut lines: Vec<_> = head.lines().map(String::from).collect();
        lines[0] += &format!(" {length}: {}", body.len());
        self.send_raw(format!("{}\r\n\r\n{body}", lines.join("\r\n")))
    }

    /// Sends bytes as they are.
    pub fn send_raw(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())
    }

    /// The second half of [`request`](Self::request).
    pub fn receive(&mut self) -> io::Result<Reply> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.0.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let code =
            head.split(' ').nth(1).and_then(|code| code.parse().ok()).expect("a status code");
        let mut reply = Reply { code, head, text: String::new() };
        let length = reply.header("content-length").map_or(0, |n| n.parse().expect("a length"));
        let mut body = vec![0; length];
        self.0.read_exact(&mut body)?;
        reply.text = String::from_utf8(body).expect("an answer in UTF-8");
        Ok(reply)
    }
}

/// A daemon's answer.
#[derive(Debug)]
pub struct Reply {
    /// The status code.
    pub code: u16,
    /// The body.
    pub text: String,
    head: String,
}

impl Reply {
    /// The value of a header, by its name in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// Asserts the status code, and gives the body.
    #[track_caller]
    pub fn with_code(&self, code: u16) -> Value {
        assert_eq!(self.code, code, "{}", self.text);
        serde_json::from_str(&self.text).expect("an answer in JSON")
    }

    /// Asserts success, and gives the body.
    #[track_caller]
    pub fn ok(&self) -> Value {
        self.with_code(200)
    }

    /// Asserts success, and gives the version that the change made.
    #[track_caller]
    pub fn version(&self) -> u64 {
        self.ok()["version"].as_u64().expect("a version")
    }
}
