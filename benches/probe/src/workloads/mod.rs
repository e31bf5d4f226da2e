//! The workloads, a module each.

mod changes;
mod frames;

/// Takes a number of ports, and gives figures by name. Times are in seconds.
pub type Workload = fn(usize) -> Vec<(&'static str, f64)>;

/// Every workload, with its name on the command line.
pub const ALL: &[(&str, Workload)] = &[("changes", changes::run), ("frames", frames::run)];
