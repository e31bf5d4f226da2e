//! How much the clients may take: a share of the descriptors and the memory that this process has.

use std::fs;
use std::path::Path;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

const MOST_CONNECTIONS: usize = 8192;
const FEWEST_CONNECTIONS: usize = 8;
/// Descriptors for the switch, the state folder, etcd and the scrapers: a quarter, or this many.
const SMALLEST_RESERVE: usize = 64;
const MOST_MEMORY: usize = 1 << 30;
/// A body or an answer of this size is part of what any connection may have.
pub(super) const SMALL_BYTES: usize = 64 << 10;
/// With its buffers.
const CONNECTION_BYTES: usize = 2 * SMALL_BYTES;

/// What the operator has asked for.
#[derive(Debug, Clone, Copy, clap::Args)]
pub(crate) struct LimitFlags {
    /// How many clients may be connected; half of them may wait [default: 8192, if there is room]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(8..=1 << 20))]
    max_connections: Option<u32>,
    /// The memory that reading one request may take [default: 1024, if there is room]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(8..=1 << 20))]
    request_memory: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Limits {
    pub(super) connections: usize,
    /// What reading one request may take, in bytes.
    pub(super) memory: usize,
}

impl Limits {
    /// Takes as many descriptors as the system allows.
    pub(super) fn of_this_process(flags: LimitFlags) -> Self {
        let limits = Self::within(flags, raise_descriptor_limit(), spare_memory());
        if flags.max_connections.is_some_and(|asked| asked as usize > limits.connections) {
            tracing::warn!("the limit on open files allows {} connections", limits.connections);
        }
        limits
    }

    fn within(flags: LimitFlags, descriptors: usize, spare_memory: usize) -> Self {
        let usual_memory = spare_memory.min(MOST_MEMORY);
        let usual_connections = MOST_CONNECTIONS.min(usual_memory / CONNECTION_BYTES);
        let wanted = flags.max_connections.map_or(usual_connections, |count| count as usize);
        let unreserved = descriptors.saturating_sub(SMALLEST_RESERVE.max(descriptors / 4));
        let in_bytes = |mib| (mib as usize).saturating_mul(1 << 20);
        Self {
            connections: wanted.min(unreserved).max(FEWEST_CONNECTIONS),
            memory: flags.request_memory.map_or(usual_memory, in_bytes),
        }
    }

    /// Waits and event streams. With the next two, an eighth of the connections is always left.
    pub(super) fn waits(self) -> usize {
        self.connections / 2
    }

    /// Further waits for `installed`, which changes need and which are short while the switch is up.
    pub(super) fn install_waits(self) -> usize {
        self.connections / 8
    }

    /// Readers in the queue of each of two lanes.
    pub(super) fn readers(self) -> usize {
        self.connections / 8
    }

    /// Bytes of large bodies that are arriving or are not read yet.
    pub(super) fn bodies(self) -> usize {
        self.memory / 4
    }

    /// Bytes of large answers that clients have yet to take, for each of three lanes.
    pub(super) fn answers(self) -> usize {
        self.memory / 8
    }

    /// Bytes of events that are kept for listeners that are behind.
    pub(super) fn backlog(self) -> usize {
        self.memory / 64
    }
}

fn raise_descriptor_limit() -> usize {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // If this fails, the limit that stays is read below.
        _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
    soft_limit(Resource::RLIMIT_NOFILE).unwrap_or(usize::MAX)
}

fn soft_limit(resource: Resource) -> Option<usize> {
    getrlimit(resource).ok()?.0.try_into().ok()
}

/// A quarter of the lowest cap on this process's memory.
fn spare_memory() -> usize {
    // The allocator reserves far more addresses than it uses.
    let addresses = soft_limit(Resource::RLIMIT_AS).map(|bytes| bytes / 2);
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = cgroup_cap(&groups, Path::new("/sys/fs/cgroup"));
    let caps = [addresses, soft_limit(Resource::RLIMIT_DATA), group, machine_memory()];
    caps.into_iter().flatten().min().unwrap_or(usize::MAX) / 4
}

fn machine_memory() -> Option<usize> {
    let figures = fs::read_to_string("/proc/meminfo").ok()?;
    let kib =
        figures.lines().find_map(|line| line.strip_prefix("MemTotal:")?.strip_suffix("kB"))?;
    kib.trim().parse::<usize>().ok()?.checked_mul(1024)
}

/// The lowest cap of the control groups in `memberships` and of those above them.
fn cgroup_cap(memberships: &str, root: &Path) -> Option<usize> {
    let cap_of = |line: &str| {
        let (root, file, group) = match line.split_once(':')?.1.split_once(":/")? {
            ("", group) => (root.to_owned(), "memory.max", group),
            ("memory", group) => (root.join("memory"), "memory.limit_in_bytes", group),
            _ => return None,
        };
        let read = |group| fs::read_to_string(root.join(group).join(file)).ok();
        Path::new(group).ancestors().filter_map(|group| read(group)?.trim().parse().ok()).min()
    };
    memberships.lines().filter_map(cap_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_flag_takes_the_reserve_of_descriptors() {
        let connections = |max_connections, descriptors| {
            let flags = LimitFlags { max_connections, request_memory: None };
            Limits::within(flags, descriptors, usize::MAX).connections
        };
        assert_eq!([128, 1024, 1 << 20].map(|files| connections(None, files)), [64, 768, 8192]);
        assert_eq!([1024, 1 << 20].map(|files| connections(Some(50_000), files)), [768, 50_000]);
    }

    #[test]
    fn a_control_group_is_bound_by_those_above_it() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("slice/service")).unwrap();
        fs::write(root.path().join("slice/service/memory.max"), "max\n").unwrap();
        assert_eq!(cgroup_cap("0::/slice/service\n", root.path()), None);
        fs::write(root.path().join("slice/memory.max"), "4096\n").unwrap();
        assert_eq!(cgroup_cap("1:cpu:/\n0::/slice/service\n", root.path()), Some(4096));
    }
}
