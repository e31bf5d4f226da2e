//! The test kit's own promises, checked against the real programs.

mod frames;
mod namespaces;
mod ovn;
mod switch;
