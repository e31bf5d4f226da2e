//! The `flowsnap` command on the kernel datapath, whose connection table is the host's and
//! outlives ovs-vswitchd. `scripts/test-kernel` runs these in an emulated machine.

mod cni;
mod delivery;
mod host;
mod restarts;
mod shop;
mod upgrade;
mod zones;
