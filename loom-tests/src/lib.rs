//! Model checks of flowsnap's concurrency protocols.
