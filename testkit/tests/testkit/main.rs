//! The test kit's own promises, checked against the real programs.

mod namespaces;
mod switch;
