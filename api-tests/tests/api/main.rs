//! Programs written against the released API. Add to them; if one has to be edited to compile or
//! pass, then an embedder's program has broken too.

mod configuring;
mod packets;
mod running;
mod types;
