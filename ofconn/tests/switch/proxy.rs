//! Stands between the connector and one bridge, to break their connection at a chosen moment.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use flowsnap_ofconn::{Endpoint, Options, Target};
use flowsnap_testkit::{Switch, wait_until};

const BUNDLE_CONTROL: u8 = 33;
const BUNDLE_ADD: u8 = 34;
const COMMIT_REPLY: u8 = 5;

/// What happens to the next bundle, once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trap {
    /// The connection ends in the middle of the first flow-mod.
    CutMidMessage,
    /// The switch commits, its reply is lost, and no new connection succeeds until `reopen`.
    LoseCommitReply,
    /// The switch's answer is replaced by noise.
    Garbage,
    /// The flow-mods after the first are delayed until the switch has timed the bundle out.
    Stall,
    /// The switch commits, and someone deletes all flows before its reply gets through.
    Wipe,
}

#[derive(Default)]
struct State {
    trap: Mutex<Option<Trap>>,
    closed: AtomicBool,
    /// Whether the switch has sent an error.
    complained: AtomicBool,
}

impl State {
    fn springs(&self, trap: Trap) -> bool {
        self.trap.lock().unwrap().take_if(|set| *set == trap).is_some()
    }
}

pub(crate) struct Proxy {
    state: Arc<State>,
    pub(crate) options: Options,
}

impl Proxy {
    pub(crate) fn start(switch: &Switch, bridge: &str) -> Self {
        let (near, far) = (switch.path("proxy.sock"), switch.path(&format!("{bridge}.mgmt")));
        let (listener, state) = (UnixListener::bind(&near).unwrap(), Arc::<State>::default());
        let shared = state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().filter(|_| !shared.closed.load(SeqCst)) {
                let Ok(server) = UnixStream::connect(&far) else { continue };
                let back = (server.try_clone().unwrap(), client.try_clone().unwrap());
                for (from, to) in [(client, server), back] {
                    let state = shared.clone();
                    thread::spawn(move || {
                        relay(&from, &to, &state).ok();
                        [from, to].map(|end| end.shutdown(Shutdown::Both).ok())
                    });
                }
            }
        });
        let target = Target::run_dir(switch.dir()).bridge(bridge, Endpoint::Unix(near));
        Self { state, options: Options::new(target) }
    }

    pub(crate) fn set(&self, trap: Trap) {
        *self.state.trap.lock().unwrap() = Some(trap);
    }

    pub(crate) fn has_sprung(&self) -> bool {
        self.state.trap.lock().unwrap().is_none()
    }

    pub(crate) fn reopen(&self) {
        self.state.closed.store(false, SeqCst);
    }
}

fn relay(mut from: &UnixStream, mut to: &UnixStream, state: &State) -> io::Result<()> {
    loop {
        let mut message = vec![0; 8];
        from.read_exact(&mut message)?;
        message.resize(u16::from_be_bytes([message[2], message[3]]).into(), 0);
        from.read_exact(&mut message[8..])?;
        let (is_add, is_control) = (message[1] == BUNDLE_ADD, message[1] == BUNDLE_CONTROL);
        state.complained.fetch_or(message[1] == 1, SeqCst);
        if is_add && state.springs(Trap::CutMidMessage) {
            return to.write_all(&message[..20]);
        }
        if is_control && message[13] == COMMIT_REPLY && state.springs(Trap::LoseCommitReply) {
            state.closed.store(true, SeqCst);
            return Ok(());
        }
        if is_control && message[13] == COMMIT_REPLY && state.springs(Trap::Wipe) {
            let bridge = from.peer_addr()?.as_pathname().map(|it| format!("unix:{}", it.display()));
            assert!(Command::new("ovs-ofctl").arg("del-flows").args(bridge).status()?.success());
        }
        if is_control && message[13] % 2 == 1 && state.springs(Trap::Garbage) {
            message.iter_mut().for_each(|byte| *byte ^= 0xa5);
        }
        to.write_all(&message)?;
        if is_add && state.springs(Trap::Stall) {
            wait_until("the switch to time the bundle out", || state.complained.load(SeqCst));
        }
    }
}
