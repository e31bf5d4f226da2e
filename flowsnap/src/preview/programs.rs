//! The programs before and after a change.

use flowsnap_compile::{Compile, USUAL_MAX_FLOWS};
use flowsnap_engine::{Draft, Numbering};

use crate::compile::{admit_whole, check_cost};
use crate::{Config, ConfigError, Program, Transaction, Version};

/// Compiles `old` for `host`, and then `new` as a change to it.
///
/// Ports that stay keep their numbers, as on a switch, so the programs differ only by what the
/// change needs.
pub fn programs(
    old: &Config,
    new: &Config,
    host: Option<&str>,
) -> Result<[Program; 2], ConfigError> {
    programs_within(old, new, host, USUAL_MAX_FLOWS)
}

/// [`programs`], with another [limit on flows](crate::Builder::max_flows) for each.
pub fn programs_within(
    old: &Config,
    new: &Config,
    host: Option<&str>,
    max_flows: usize,
) -> Result<[Program; 2], ConfigError> {
    let mut draft = Draft::new(old, host, Numbering::Engine, Version::FIRST)?;
    check_cost(&draft.snapshot(), old, max_flows)?;
    let before = Program::compile(&draft.snapshot());
    draft.apply(&Transaction::replace(new.clone()))?;
    let snapshot = draft.snapshot();
    admit_whole(&snapshot, new)?;
    check_cost(&snapshot, new, max_flows)?;
    let after = before.next(&snapshot);
    Ok([before, after])
}
