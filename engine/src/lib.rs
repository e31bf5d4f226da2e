//! Configuration, validation, snapshots and the coalescing writer of flowsnap.
