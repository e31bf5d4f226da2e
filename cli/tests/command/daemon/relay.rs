//! A run directory whose sockets lead to a switch's, through connections that can be broken.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;

use flowsnap_testkit::Switch;
use tempfile::TempDir;

/// Where and how a connection is to be broken, the next time that it carries anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Cut {
    pub(super) socket: &'static str,
    pub(super) towards_switch: bool,
    /// So many reads pass whole before the one that is cut.
    pub(super) after: u8,
    /// Whether the daemon gets noise before the end.
    pub(super) garbage: bool,
}

type Armed = Arc<Mutex<Option<Cut>>>;

pub(super) struct Relay {
    dir: TempDir,
    armed: Armed,
}

impl Relay {
    pub(super) fn start(switch: &Switch, sockets: &[&'static str]) -> Self {
        let relay = Self { dir: TempDir::new().unwrap(), armed: Armed::default() };
        for &socket in sockets {
            let listener = UnixListener::bind(relay.dir().join(socket)).unwrap();
            let (far, armed) = (switch.path(socket), relay.armed.clone());
            thread::spawn(move || accept(&listener, far, socket, &armed));
        }
        relay
    }

    pub(super) fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub(super) fn arm(&self, cut: Cut) {
        *self.armed.lock().unwrap() = Some(cut);
    }

    pub(super) fn has_cut(&self) -> bool {
        self.armed.lock().unwrap().is_none()
    }
}

fn accept(listener: &UnixListener, far: PathBuf, socket: &'static str, armed: &Armed) {
    for daemon in listener.incoming().flatten() {
        let Ok(switch) = UnixStream::connect(&far) else { continue };
        let back = (switch.try_clone().unwrap(), daemon.try_clone().unwrap(), false);
        for (from, to, towards_switch) in [(daemon, switch, true), back] {
            let armed = armed.clone();
            let is_due = move |cut: &mut Cut| {
                let is_here = (cut.socket, cut.towards_switch) == (socket, towards_switch);
                is_here && cut.after.checked_sub(1).map(|left| cut.after = left).is_none()
            };
            thread::spawn(move || {
                _ = copy(&from, &to, || armed.lock().unwrap().take_if(is_due));
                [from, to].map(|end| end.shutdown(Shutdown::Both).ok())
            });
        }
    }
}

fn copy(
    mut from: &UnixStream,
    mut to: &UnixStream,
    due: impl Fn() -> Option<Cut>,
) -> io::Result<()> {
    let mut bytes = vec![0; 1 << 16];
    while let length @ 1.. = from.read(&mut bytes)? {
        let Some(cut) = due() else {
            to.write_all(&bytes[..length])?;
            continue;
        };
        if cut.garbage && !cut.towards_switch {
            bytes.iter_mut().for_each(|byte| *byte ^= 0xa5);
        }
        // OpenFlow messages have even lengths, so an odd number of bytes ends within one.
        return to.write_all(&bytes[..(length / 2) | 1]);
    }
    Ok(())
}
