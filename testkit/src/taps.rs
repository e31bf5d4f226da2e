//! Injecting frames into the kernel datapath, and learning what it sent.
//!
//! The kernel carries a frame that is written to a tap as far as it can before the write returns:
//! to other taps, or to a handler thread of ovs-vswitchd, which it wakes. A handler does likewise
//! with what it sends back. So once all handlers sleep, nothing is under way.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::iter;

use tappers::{Interface, Tap};

use crate::inject::Sent;
use crate::namespace::Namespace;
use crate::switch::Switch;
use crate::wait::wait_until;

/// Tap devices, each of which stands for whatever is at the far end of a port.
#[derive(Default)]
pub struct Taps(BTreeMap<String, Tap>);

impl Taps {
    /// Makes those of the devices that do not exist yet, and sets them up.
    pub fn add(&mut self, namespace: &Namespace, names: impl IntoIterator<Item: AsRef<str>>) {
        let mut names = Vec::from_iter(names.into_iter().map(|name| name.as_ref().to_owned()));
        names.retain(|name| !self.0.contains_key(name));
        let open = |name: &str| {
            let mut tap = Tap::new_named(Interface::new(name)?)?;
            tap.set_nonblocking(true)?;
            tap.set_up().map(|()| tap)
        };
        // Or the namespace's own stack would send on each of them.
        namespace.sysctl("ipv6/conf/default/disable_ipv6", "1");
        namespace.enter(|| {
            for name in names {
                let tap = open(&name).unwrap_or_else(|error| panic!("the tap {name}: {error}"));
                self.0.insert(name, tap);
            }
        });
    }

    /// Sends frames in at one tap, and gives exactly what came out of all because of them.
    /// The datapath's cache stays as it is.
    #[track_caller]
    pub fn inject(
        &self,
        switch: &Switch,
        name: &str,
        frames: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Sent {
        self.take_sent();
        for frame in frames {
            self.send(name, frame);
            await_handlers(switch);
        }
        self.take_sent()
    }

    /// Sends a frame in at a tap, without waiting for what becomes of it.
    #[track_caller]
    pub fn send(&self, name: &str, frame: impl AsRef<[u8]>) {
        self.0[name].send(frame.as_ref()).expect("a tap takes a frame");
    }

    /// What has come out of the taps since the last call.
    pub fn take_sent(&self) -> Sent {
        let mut buffer = vec![0; usize::from(u16::MAX)];
        let mut receive = |tap: &Tap| match tap.recv(&mut buffer) {
            Ok(length) => Some(buffer[..length].to_vec()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            Err(error) => panic!("cannot read a tap: {error}"),
        };
        let drained =
            self.0.iter().map(|(name, tap)| (name, iter::from_fn(|| receive(tap)).collect()));
        Sent::of(drained.map(|(name, frames)| (name.clone(), frames)))
    }
}

/// One look is not enough: a handler that was seen asleep may have been woken by one seen later.
fn await_handlers(switch: &Switch) {
    wait_until("the switch to finish with a frame", || {
        let look = || switch.vswitchd().polling_threads("handler");
        look().is_some_and(|first| Some(first) == look())
    });
}
