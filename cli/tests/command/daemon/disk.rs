//! A small disk of a test's own, which outlives the daemons that keep their state on it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;
use std::process::Command;

use flowsnap_testkit::{Daemon, wait_until};
use tempfile::TempDir;

pub(super) struct Disk {
    /// The disk is mounted for this process alone, and goes with it.
    holder: Daemon,
    _dir: TempDir,
}

impl Disk {
    pub(super) fn of_mib(size: u32) -> Self {
        let (dir, mut holder) = (TempDir::new().unwrap(), Command::new("unshare"));
        let mount = format!("mount -t tmpfs -o size={size}m none disk && mkdir disk/state");
        holder.args(["--mount", "sh", "-c", &format!("mkdir disk && {mount} && exec sleep inf")]);
        holder.current_dir(&dir);
        let disk = Self { holder: Daemon::spawn(holder, dir.path().join("log")), _dir: dir };
        wait_until("the disk", || {
            assert_eq!(disk.holder.exit_status(), None, "{}", disk.holder.log());
            disk.path("state").exists()
        });
        disk
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        PathBuf::from(format!("/proc/{}/cwd/disk/{name}", self.holder.pid()))
    }

    /// `flowsnap`, so that a service that it runs has its state folder here.
    pub(super) fn under(&self, flowsnap: &Command) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", r#"ln -sfn "$0" state && exec "$@""#]).arg(self.path("state"));
        command.arg(flowsnap.get_program()).args(flowsnap.get_args());
        command
    }

    /// Takes all the room but `spare` bytes, and says how much there was.
    pub(super) fn fill(&self, spare: u64) -> u64 {
        let mut ballast = File::create(self.path("ballast")).unwrap();
        let error = io::copy(&mut io::repeat(1).take(1 << 30), &mut ballast).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
        let room = ballast.metadata().unwrap().len();
        ballast.set_len(room - spare).unwrap();
        room
    }

    pub(super) fn make_room(&self) {
        fs::remove_file(self.path("ballast")).unwrap();
    }
}
