//! A child process that cannot outlive its owner.
//!
//! The kernel kills the child when its parent dies (`setpriv --pdeathsig`). "Parent" there means the
//! *thread* that forked, so all children are forked by one thread that lives as long as the process.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::wait::wait_for;

/// A running process, killed on drop and when this process dies.
#[derive(Debug)]
pub struct Daemon {
    recipe: Command,
    log: PathBuf,
    child: Mutex<Child>,
}

impl Daemon {
    /// Starts the program, arguments, environment and directory of `command`. Its output is appended
    /// to the file `log`.
    pub fn spawn(command: Command, log: impl Into<PathBuf>) -> Self {
        let log = log.into();
        let child = Mutex::new(fork(tied(&command, &log)));
        Self { recipe: command, log, child }
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.child.lock().unwrap().id()
    }

    /// How the process ended, or `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().expect("a child can be waited for")
    }

    /// All that the process has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Ends the process with SIGKILL, and waits until it is gone.
    pub fn kill(&self) {
        end(&mut self.child.lock().unwrap());
    }

    /// Asks the process to end with SIGTERM, and waits until it has.
    pub fn terminate(&self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        wait_for("the process to end", || self.exit_status())
    }

    /// Freezes the process: its sockets stay open, and nothing answers.
    pub fn pause(&self) {
        self.signal(Signal::SIGSTOP);
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// Kills the process if it still runs, and starts it again.
    pub fn respawn(&self) {
        let mut child = self.child.lock().unwrap();
        end(&mut child);
        *child = fork(tied(&self.recipe, &self.log));
    }

    /// CPU time that the living threads have used.
    pub fn cpu_time(&self) -> Duration {
        self.thread_cpu_time("")
    }

    /// CPU time of the threads whose names start with `prefix`, such as `revalidator`.
    pub fn thread_cpu_time(&self, prefix: &str) -> Duration {
        let nanoseconds = self.threads(prefix).filter_map(|task| {
            let schedstat = fs::read_to_string(task.join("schedstat")).ok()?;
            schedstat.split(' ').next()?.parse::<u64>().ok()
        });
        Duration::from_nanos(nanoseconds.sum())
    }

    /// If all threads whose names start with `prefix` sleep in `poll`, a record that differs from
    /// the last one if any of them has run since.
    pub(crate) fn polling_threads(&self, prefix: &str) -> Option<Vec<String>> {
        let records = self.threads(prefix).map(|task| {
            let read = |file| fs::read_to_string(task.join(file)).ok();
            read("wchan").filter(|function| function.contains("poll"))?;
            read("schedstat")
        });
        records.collect::<Option<Vec<_>>>().filter(|records| !records.is_empty())
    }

    fn threads(&self, prefix: &str) -> impl Iterator<Item = PathBuf> {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.pid())).expect("the process runs");
        tasks.filter_map(|task| Some(task.ok()?.path())).filter(move |task| {
            fs::read_to_string(task.join("comm")).is_ok_and(|name| name.starts_with(prefix))
        })
    }

    /// The most resident memory that the process has had, in bytes.
    pub fn peak_memory(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()));
        let status = status.expect("the process runs");
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        kib.and_then(|kib| kib.trim().parse::<u64>().ok()).expect("a VmHWM line") * 1024
    }

    fn signal(&self, signal: Signal) {
        let mut child = self.child.lock().unwrap();
        // Once reaped, the id may be another process's.
        if let Ok(None) = child.try_wait() {
            kill(Pid::from_raw(child.id().cast_signed()), signal).expect("a child takes signals");
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        end(self.child.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner()));
    }
}

fn end(child: &mut Child) {
    // Both fail only for a child that is already gone.
    let _ = child.kill();
    let _ = child.wait();
}

/// `command`, wrapped so that it dies with its parent.
fn tied(command: &Command, log: &Path) -> Command {
    let log = File::options().create(true).append(true).open(log).expect("a log file");
    let mut tied = Command::new("setpriv");
    tied.args(["--pdeathsig", "KILL", "--"].map(OsStr::new))
        .arg(command.get_program())
        .args(command.get_args())
        .envs(command.get_envs().filter_map(|(key, value)| Some((key, value?))))
        .stdin(Stdio::null())
        .stdout(log.try_clone().expect("a second handle on the log"))
        .stderr(log);
    if let Some(dir) = command.get_current_dir() {
        tied.current_dir(dir);
    }
    tied
}

fn fork(command: Command) -> Child {
    type Order = (Command, mpsc::Sender<io::Result<Child>>);
    static PARENT: LazyLock<mpsc::Sender<Order>> = LazyLock::new(|| {
        let (sender, orders) = mpsc::channel::<Order>();
        thread::spawn(move || {
            for (mut command, reply) in orders {
                let _ = reply.send(command.spawn());
            }
        });
        sender
    });
    let (reply, child) = mpsc::channel();
    PARENT.send((command, reply)).expect("the parent thread never ends");
    child.recv().expect("the parent thread answers").expect("setpriv, from util-linux, runs")
}
