//! The tokio driver: moves bytes between a socket and a [`Session`].
//!
//! Each link is a task of its own, so echoes are answered whatever the reconciler is waiting for.
//! It reads while it writes, since the switch stops reading from a client that leaves replies unread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::{Notify, mpsc};

use crate::session::{Fault, Session};
use crate::target::Endpoint;

const DIAL_LIMIT: Duration = Duration::from_secs(3);
const READ_SIZE: usize = 128 * 1024;

/// A running session. Dropping it closes the connection.
pub(crate) struct Link<S: Session> {
    requests: mpsc::UnboundedSender<S::Request>,
    events: mpsc::UnboundedReceiver<Result<S::Event, Fault>>,
}

impl<S: Session> Link<S> {
    /// Connects and starts `session`. Each event, and the session's end, rings `bell`.
    pub(crate) async fn dial(to: &Endpoint, session: S, bell: Arc<Notify>) -> Result<Self, Fault> {
        let (requests, inbox) = mpsc::unbounded_channel();
        let (outlet, events) = mpsc::unbounded_channel();
        let driver = Driver { session, inbox, outlet, bell };
        match to {
            Endpoint::Unix(path) => tokio::spawn(driver.run(connect_unix(path).await?)),
            Endpoint::Tcp(address) => {
                let dialled = tokio::time::timeout(DIAL_LIMIT, TcpStream::connect(address)).await;
                let stream = dialled.map_err(|_| Fault::Silent(DIAL_LIMIT))??;
                stream.set_nodelay(true)?;
                tokio::spawn(driver.run(stream))
            }
        };
        Ok(Self { requests, events })
    }

    /// If the session has ended, the next event says so.
    pub(crate) fn send(&self, request: S::Request) {
        self.requests.send(request).ok();
    }

    pub(crate) async fn next(&mut self) -> Result<S::Event, Fault> {
        self.events.recv().await.unwrap_or(Err(Fault::Closed))
    }

    pub(crate) fn try_next(&mut self) -> Result<Option<S::Event>, Fault> {
        match self.events.try_recv() {
            Ok(event) => event.map(Some),
            Err(TryRecvError::Empty) => Ok(None),
            Err(TryRecvError::Disconnected) => Err(Fault::Closed),
        }
    }
}

/// A socket address holds about 100 bytes, so a longer path goes through its open directory.
pub(crate) async fn connect_unix(path: &std::path::Path) -> std::io::Result<UnixStream> {
    use std::os::fd::AsRawFd;
    if let (true, Some(directory), Some(name)) =
        (path.as_os_str().len() > 100, path.parent(), path.file_name())
    {
        let directory = std::fs::File::open(directory)?;
        let alias = std::path::Path::new("/proc/self/fd").join(directory.as_raw_fd().to_string());
        return UnixStream::connect(alias.join(name)).await;
    }
    UnixStream::connect(path).await
}

struct Driver<S: Session> {
    session: S,
    inbox: mpsc::UnboundedReceiver<S::Request>,
    outlet: mpsc::UnboundedSender<Result<S::Event, Fault>>,
    bell: Arc<Notify>,
}

impl<S: Session> Driver<S> {
    async fn run(mut self, stream: impl AsyncRead + AsyncWrite) {
        if let Err(fault) = self.pump(stream).await {
            self.deliver_events();
            self.deliver(Err(fault));
        }
    }

    /// Returns without a fault when the link was dropped.
    async fn pump(&mut self, stream: impl AsyncRead + AsyncWrite) -> Result<(), Fault> {
        let (mut reader, mut writer) = tokio::io::split(stream);
        let mut input = BytesMut::new();
        loop {
            if input.capacity() - input.len() < READ_SIZE / 4 {
                input.reserve(READ_SIZE);
            }
            let deadline = self.session.deadline();
            let output = self.session.outbox().front();
            tokio::select! {
                biased;
                request = self.inbox.recv() => match request {
                    Some(request) => self.session.handle_request(request),
                    None => return Ok(()),
                },
                read = reader.read_buf(&mut input) => match read? {
                    0 => return Err(Fault::Closed),
                    _ => self.session.handle_input(&mut input, Instant::now())?,
                },
                written = writer.write(output), if !output.is_empty() => {
                    self.session.outbox().advance(written?);
                }
                () = tokio::time::sleep_until(deadline.into()) => {
                    self.session.handle_timeout(Instant::now())?;
                }
            }
            self.deliver_events();
        }
    }

    fn deliver_events(&mut self) {
        while let Some(event) = self.session.poll_event() {
            self.deliver(Ok(event));
        }
    }

    fn deliver(&self, event: Result<S::Event, Fault>) {
        if self.outlet.send(event).is_ok() {
            self.bell.notify_one();
        }
    }
}
