//! Benchmarks of flowsnap beside its peers.
