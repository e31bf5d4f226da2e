//! `flowsnap capture`: record ports' traffic through a temporary mirror.
//!
//! For each bridge, a capture makes a link that discards what it is sent, has the switch mirror to
//! it, and listens there with a packet socket. One thread records. The main thread only waits for
//! the end and clears up, so a reader that stalls never keeps a mirror in place.

mod link;
mod listener;
mod mirrors;
mod recorder;
mod sink;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use flowsnap::MirrorDirection;
use nix::sys::signal::{SigSet, Signal};
use serde_json::json;

use self::link::LinkKind;
use self::listener::Listener;
use self::mirrors::Mirrors;
use self::recorder::{Counts, Recorder};
use self::sink::Sink;
use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::output::Output;
use crate::words::{count, list};

const EXAMPLES: &str = "\
Examples:
  flowsnap capture vm7 --ovs /var/run/openvswitch                          a line for each frame
  flowsnap capture vm7 --ovs /var/run/openvswitch -w vm7.pcap -c 1000      to a file
  flowsnap capture vm7 --ovs /var/run/openvswitch -w - | wireshark -k -i -";

/// The largest snap length that readers of pcap accept.
const WHOLE_FRAMES: u32 = 262_144;
/// How long the recorder may take to write what it still has, once the mirror is gone.
const FINISHING: Duration = Duration::from_secs(3);

/// Record the traffic of ports on any Open vSwitch bridge
///
/// It adds a mirror, and takes it away when it ends. It needs root, and works beside `flowsnap
/// serve` or any other controller.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Capture {
    /// The switch's name for a port or an interface, or an interface's iface-id
    #[arg(value_name = "PORT", required = true)]
    ports: Vec<String>,
    /// Open vSwitch's run directory, which holds db.sock
    #[arg(long, value_name = "DIR")]
    ovs: PathBuf,
    /// Write pcap to this file; `-` is standard output [default: print a line for each frame]
    #[arg(short, long, value_name = "FILE")]
    write: Option<PathBuf>,
    /// End after so many frames
    #[arg(short, long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Record only what comes from the ports, or only what goes to them
    #[arg(long, default_value = "both")]
    #[arg(value_parser = PossibleValuesParser::new(["from", "to", "both"]).map(direction))]
    direction: MirrorDirection,
    /// Write only so many bytes of each frame to pcap; 0 keeps all
    #[arg(short, long, value_name = "BYTES", default_value_t = 0, alias = "snap-length")]
    #[arg(value_parser = clap::value_parser!(u32).range(..=i64::from(WHOLE_FRAMES)))]
    snaplen: u32,
    /// The kind of link to mirror to [default: the first that the kernel has]
    #[arg(long, value_name = "KIND")]
    link: Option<LinkKind>,
}

fn direction(word: String) -> MirrorDirection {
    match word.as_str() {
        "from" => MirrorDirection::From,
        "to" => MirrorDirection::To,
        _ => MirrorDirection::Both,
    }
}

enum End {
    Signal,
    Recorded(Result<Counts>),
}

impl Capture {
    pub(crate) fn run(self, output: &mut Output) -> Result {
        if output.wants_json() && self.write.as_deref().is_none_or(crate::input::is_stdin) {
            let cause = "with --json, standard output has no room for the frames";
            return Err(Failure::bad_input(
                Diagnostic::from(cause.to_owned()).help("give -w FILE"),
            ));
        }
        // A cut frame reads as a damaged one, so its line would lack the addresses.
        let is_cut = self.snaplen != 0 && self.write.is_some();
        let snaplen = if is_cut { self.snaplen } else { WHOLE_FRAMES };
        let (mut mirrors, watches) = Mirrors::find(&self.ovs, &self.ports)?;
        check_privileges()?;
        let mut sink = Sink::open(self.write.as_deref())?;

        let (ended, end) = mpsc::channel();
        catch_signals(ended.clone())?;
        let listeners = watches.iter().map(|watch| mirrors.add(watch, self.direction, self.link));
        let listeners = listeners.collect::<Result<Vec<_>>>()?;
        mirrors.clear_leftovers()?;
        sink.begin(snaplen)?;
        tell(&format!("Capturing on {}. End with Ctrl-C.", list(&self.ports)));

        let stop = Arc::new(AtomicBool::new(false));
        let recorder = Recorder::new(listeners, sink, snaplen, self.count, stop.clone());
        spawn(move || _ = ended.send(End::Recorded(recorder.run())))?;
        let (counts, removed) = match end.recv() {
            Ok(End::Recorded(counts)) => (counts, mirrors.remove()),
            _ => {
                let removed = mirrors.remove_rows();
                stop.store(true, Ordering::Relaxed);
                (await_recorder(&end), removed.and(mirrors.remove()))
            }
        };
        removed?;
        report(counts?, output)
    }
}

fn check_privileges() -> Result {
    let missing = if !Listener::is_permitted() {
        "CAP_NET_RAW, to open a packet socket"
    } else if !crate::netlink::links::is_permitted() {
        "CAP_NET_ADMIN, to make a link"
    } else {
        return Ok(());
    };
    let cause = format!("permission denied: a capture needs {missing}");
    Err(Failure::bad_input(Diagnostic::from(cause).help("run it as root")))
}

/// From here on no signal but KILL ends the process. Later threads inherit the mask.
fn catch_signals(ended: mpsc::Sender<End>) -> Result {
    let signals =
        SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT]);
    signals.thread_block().map_err(|error| failed_to("catch signals", error))?;
    spawn(move || _ = signals.wait().map(|_| ended.send(End::Signal)))
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result {
    thread::Builder::new().spawn(work).map(drop).map_err(|error| failed_to("start a thread", error))
}

fn await_recorder(end: &mpsc::Receiver<End>) -> Result<Counts> {
    match end.recv_timeout(FINISHING) {
        Ok(End::Recorded(counts)) => counts,
        _ => Err(Failure::failed(
            "the last frames are lost: the output is not being read".to_owned(),
        )),
    }
}

fn report(Counts { captured, dropped }: Counts, output: &mut Output) -> Result {
    tell(&format!("{} captured, {} dropped.", count(captured, "frame"), count(dropped, "frame")));
    if output.wants_json() {
        output.json(&json!({ "captured": captured, "dropped": dropped }))?;
    }
    Ok(())
}

/// Standard output is for frames. Standard error may be a terminal that has hung up.
fn tell(news: &str) {
    use std::io::Write;
    _ = writeln!(std::io::stderr(), "{news}");
}

fn failed_to(what: &str, error: impl Into<std::io::Error>) -> Failure {
    Failure::failed(format!("cannot {what}: {}", error.into()))
}
