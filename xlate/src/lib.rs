//! Compiles flowsnap snapshots to flows, and translates packets through them.
//!
//! This crate is an internal part of [`flowsnap`](https://docs.rs/flowsnap), which is the one to
//! depend on. It makes no promise of stability of its own: any release may change anything here
//! that `flowsnap` does not show.

mod compile;
mod compiler;
mod digest;
pub mod embedded;
mod flow_table;
mod limits;
mod origin;
mod program;
mod program_datapath;
mod zone;

pub use compile::{Ruling, Stage, assume_admitted};
pub use compiler::start_compiler;
pub use flow_table::{FlowChange, FlowTable};
pub use limits::admit;
pub use origin::Origin;
pub use program::Program;
pub use zone::{Fingerprint, FirstFlow, ZoneOwner};

pub mod translate;
