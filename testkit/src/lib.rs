//! A private Open vSwitch for tests and benchmarks.
