//! The flowsnap command.
