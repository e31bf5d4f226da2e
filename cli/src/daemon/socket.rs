//! The API's Unix socket, which only its owner can open.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixSocket};

use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};

const BACKLOG: u32 = 1024;

/// Removes the socket's file when it is dropped.
pub(super) struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        // One that stays is cleared by the next start.
        _ = fs::remove_file(&self.0);
    }
}

pub(super) fn listen(path: &Path) -> Result<(UnixListener, SocketFile)> {
    clear_stale(path).and_then(|()| bind(path)).map_err(|error| {
        let cause = format!("cannot listen on {}: {error}", path.display());
        Failure::failed(Diagnostic::from(cause).help("choose another path with --socket"))
    })
}

fn bind(path: &Path) -> io::Result<(UnixListener, SocketFile)> {
    let socket = UnixSocket::new_stream()?;
    socket.bind(path)?;
    let file = SocketFile(path.to_owned());
    // Nobody can connect before `listen`, so the socket is never open to others.
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok((socket.listen(BACKLOG)?, file))
}

/// Removes the socket that a killed daemon left, and nothing else.
fn clear_stale(path: &Path) -> io::Result<()> {
    let Ok(found) = fs::symlink_metadata(path) else { return Ok(()) };
    if !found.file_type().is_socket() {
        return Err(io::Error::other("something that is not a socket is there"));
    }
    match UnixStream::connect(path) {
        Ok(_) => Err(io::Error::other("another process listens there")),
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path),
        Err(error) => Err(error),
    }
}
