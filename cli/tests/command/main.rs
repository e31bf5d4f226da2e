//! The `flowsnap` command, run as a user runs it.

mod apply;
mod bad_input;
mod budgets;
mod capture;
mod churn;
mod churn_on_ovs;
mod compile;
mod daemon;
mod diff;
mod expect;
mod fleet;
mod groups_and_meters;
mod limits;
mod mirrors;
mod overlap;
mod released;
mod replay;
mod run;
mod saved;
mod schema;
mod shared_macs;
mod too_large;
mod trace;
mod trace_dump;
mod usage;
mod vxlan_port;
