//! Benchmarks of flowsnap. Each runs its peers in the same run, since only such ratios hold from one
//! machine, or one minute, to the next.
//!
//! To add one, write a module in `suite` that fills a [`report::Report`], and list it there.

pub mod chart;
pub mod command;
pub mod figure;
pub mod floor;
pub mod library;
pub mod machine;
pub mod measure;
pub mod page;
pub mod peer;
pub mod probe;
pub mod report;
pub mod stream;
pub mod suite;

pub use flowsnap_probe::fleet;
