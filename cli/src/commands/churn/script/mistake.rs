//! What is wrong with a script, and where.

use std::ops::Range;

pub(super) type Parsed<T> = Result<T, Mistake>;

/// Something wrong with some bytes of a script.
#[derive(Debug)]
pub(super) struct Mistake {
    pub(super) span: Range<usize>,
    pub(super) cause: String,
    pub(super) help: String,
}

impl Mistake {
    pub(super) fn new(
        span: Range<usize>,
        cause: impl Into<String>,
        help: impl Into<String>,
    ) -> Self {
        Self { span, cause: cause.into(), help: help.into() }
    }
}
