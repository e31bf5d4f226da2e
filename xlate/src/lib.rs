//! Compiles flowsnap snapshots to flows, and translates packets through them.
