//! The `flowsnap` command, run as a user runs it.

mod apply;
mod bad_input;
mod budgets;
mod compile;
mod daemon;
mod replay;
mod run;
mod trace;
mod trace_dump;
mod usage;
