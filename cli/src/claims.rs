//! The claims that a document is held to.

use flowsnap::preview::{Upheld, check_claims_within};
use flowsnap::{Config, ConfigError, Kind};

/// Checks the claims of `document` against the `whole` configuration that it leaves. Other owners'
/// claims do not bind it.
pub(crate) fn check(
    document: &Config,
    whole: &Config,
    host: Option<&str>,
    max_flows: usize,
) -> Result<Vec<Upheld>, ConfigError> {
    let mut judged = whole.clone();
    for name in whole.expectations().keys() {
        if !document.expectations().contains_key(name) {
            judged.remove(Kind::Expectation, name);
        }
    }
    check_claims_within(&judged, host, max_flows)
}
