//! Answers the packets that flows cannot: leases, neighbour discovery, ICMP errors and resets. It
//! also hands moving guests from host to host.
//!
//! This crate is an internal part of [`flowsnap`](https://docs.rs/flowsnap), which is the one to
//! depend on. It makes no promise of stability of its own: any release may change anything here
//! that `flowsnap` does not show.
//!
//! It has no I/O and no clock. Packets, programs and the time go in; frames to send, news of next
//! hops and a deadline come out. So the connector and the embedded switch answer alike. Every frame
//! is a guest's or a stranger's: one that makes no sense gets no answer.

mod advertising;
mod discovery;
mod errors;
mod fragments;
mod frame;
mod lease;
mod logbook;
mod moves;
mod neighbours;
mod responder;
mod stale;
mod words;

pub use discovery::announce;
pub use logbook::{LogEntry, Logbook, PacketReport, missed};
pub use moves::MoveNews;
pub use responder::{Asked, Outgoing, Responder};
pub use stale::Stale;
pub use words::describe;
