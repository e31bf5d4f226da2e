//! Compiles flowsnap snapshots to flows, and translates packets through them.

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

#[doc(hidden)]
pub use compile::Ruling;
pub use compile::Stage;
pub use compiler::start_compiler;
pub use flow_table::{FlowChange, FlowTable};
pub use limits::admit;
pub use origin::Origin;
pub use program::Program;
#[doc(hidden)]
pub use zone::ZoneOwner;

pub mod translate;
