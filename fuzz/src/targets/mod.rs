//! The targets that are not wholly inside another crate, a module each.

pub(crate) mod config;
pub(crate) mod flows;
pub(crate) mod frames;
pub(crate) mod questions;
pub(crate) mod script;
