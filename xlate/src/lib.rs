//! Compiles flowsnap snapshots to flows, and translates packets through them.

mod compile;
mod digest;
mod flow_table;
mod origin;
mod program;
mod zone;

pub use compile::Stage;
pub use flow_table::{FlowChange, FlowTable};
pub use origin::Origin;
pub use program::Program;
#[doc(hidden)]
pub use zone::ZoneOwner;
