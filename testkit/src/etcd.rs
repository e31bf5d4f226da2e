//! A private etcd on loopback, read and written through its JSON gateway as a stranger would.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::{self, Command};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::command::Args;
use crate::daemon::Daemon;
use crate::wait::{DEADLINE, wait_until};

/// One member of a private etcd.
#[derive(Debug)]
pub struct Etcd {
    process: Daemon,
    dir: TempDir,
    address: SocketAddr,
}

impl Etcd {
    /// A free port on a loopback address of its own, so that nobody takes it during a restart.
    pub fn free_address() -> SocketAddr {
        static COUNT: AtomicU8 = AtomicU8::new(1);
        let [.., high, low] = process::id().to_be_bytes();
        let ip = Ipv4Addr::new(127, COUNT.fetch_add(1, Relaxed), high, low);
        TcpListener::bind((ip, 0)).and_then(|free| free.local_addr()).expect("a free port")
    }

    /// Starts an etcd of one member.
    pub fn start() -> Self {
        let [only] = Self::cluster("");
        only
    }

    /// Starts an etcd of `N` members, each with these further `flags`. A `--listen-client-urls` among
    /// them adds to the member's own.
    pub fn cluster<const N: usize>(flags: impl Args) -> [Self; N] {
        let peers = [(); N].map(|()| format!("http://{}", Self::free_address()));
        let all =
            Vec::from_iter(peers.iter().enumerate().map(|(index, url)| format!("m{index}={url}")));
        let flags = flags.words();
        let members: [Self; N] = std::array::from_fn(|index| {
            let (dir, address) =
                (TempDir::with_prefix("etcd.").expect("a folder"), Self::free_address());
            let (peer, all) = (&peers[index], all.join(","));
            let mut etcd = Command::new("etcd");
            let settings = format!(
                "--name=m{index} --data-dir=data --initial-cluster={all} --listen-peer-urls={peer} \
                 --initial-advertise-peer-urls={peer} --advertise-client-urls=http://{address} \
                 --listen-client-urls=http://{address} --heartbeat-interval=50 --election-timeout=500"
            );
            etcd.current_dir(&dir).args(settings.words());
            etcd.args(flags.iter().map(|flag| match flag.starts_with("--listen-client-urls=") {
                true => format!("{flag},http://{address}"),
                false => flag.clone(),
            }));
            Self { process: Daemon::spawn(etcd, dir.path().join("log")), dir, address }
        });
        members.iter().for_each(Self::await_ready);
        members
    }

    /// Waits until this member answers with a quorum.
    pub fn await_ready(&self) {
        wait_until("etcd to answer", || {
            assert_eq!(self.process.exit_status(), None, "etcd ended:\n{}", self.process.log());
            self.try_call("kv/range", &json!({ "key": encode("-") })).is_ok()
        });
    }

    /// Kills the member if it runs, and waits until it serves its data again.
    pub fn restart(&self) {
        self.process.respawn();
        self.await_ready();
    }

    /// Kills the member, and starts it again with no data.
    pub fn restart_empty(&self) {
        self.process.kill();
        std::fs::remove_dir_all(self.dir.path().join("data")).expect("etcd's data");
        self.restart();
    }

    /// The process: to kill, pause or measure.
    pub fn process(&self) -> &Daemon {
        &self.process
    }

    /// What `--etcd` takes.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Calls a method of the gateway, such as `auth/enable`.
    #[track_caller]
    pub fn call(&self, method: &str, request: &Value) -> Value {
        self.try_call(method, request).unwrap_or_else(|error| panic!("{method}: {error}"))
    }

    /// Like [`call`](Self::call), with the whole answer as the error.
    pub fn try_call(
        &self,
        method: &str,
        request: &Value,
    ) -> Result<Value, Box<dyn std::error::Error>> {
        let (mut stream, body) = (TcpStream::connect(self.address)?, request.to_string());
        stream.set_read_timeout(Some(DEADLINE))?;
        let head = format!("POST /v3/{method} HTTP/1.0\r\nContent-Length: {}", body.len());
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        match answer.split_once("\r\n\r\n") {
            Some((head, body)) if head.starts_with("HTTP/1.0 200") => {
                Ok(serde_json::from_str(body)?)
            }
            _ => Err(answer.into()),
        }
    }

    /// Sets a key, and gives the revision.
    #[track_caller]
    pub fn put(&self, key: &str, value: impl ToString) -> i64 {
        revision(
            &self.call(
                "kv/put",
                &json!({ "key": encode(key), "value": encode(&value.to_string()) }),
            ),
        )
    }

    /// Deletes every key that starts with `prefix`, and gives the revision.
    #[track_caller]
    pub fn delete(&self, prefix: &str) -> i64 {
        revision(&self.call("kv/deleterange", &Self::range(prefix)))
    }

    /// Every key that starts with `prefix`, with its value.
    #[track_caller]
    pub fn list(&self, prefix: &str) -> BTreeMap<String, String> {
        let answer = self.call("kv/range", &Self::range(prefix));
        let pairs = answer["kvs"].as_array().into_iter().flatten();
        pairs.map(|pair| (decode(&pair["key"]), decode(&pair["value"]))).collect()
    }

    /// The newest revision.
    #[track_caller]
    pub fn revision(&self) -> i64 {
        revision(&self.call("kv/range", &json!({ "key": encode("-") })))
    }

    /// Forgets all history.
    #[track_caller]
    pub fn compact(&self) {
        self.call("kv/compaction", &json!({ "revision": self.revision(), "physical": true }));
    }

    /// The keys that start with `prefix`, as the gateway names them.
    pub fn range(prefix: &str) -> Value {
        let end = BASE64_STANDARD.encode([prefix.as_bytes(), &[0xff]].concat());
        json!({ "key": encode(prefix), "range_end": end })
    }
}

fn encode(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

fn decode(value: &Value) -> String {
    let bytes = BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).expect("base64");
    String::from_utf8_lossy(&bytes).into_owned()
}

fn revision(answer: &Value) -> i64 {
    answer["header"]["revision"]
        .as_str()
        .and_then(|number| number.parse().ok())
        .expect("a revision")
}
