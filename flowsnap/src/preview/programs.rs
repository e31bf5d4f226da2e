//! The programs before and after a change.

use flowsnap_compile::Compile;
use flowsnap_engine::{Draft, Numbering};

use crate::compile::admit_whole;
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
    let mut draft = Draft::new(old, host, Numbering::Engine, Version::FIRST)?;
    let before = Program::compile(&draft.snapshot());
    draft.apply(&Transaction::replace(new.clone()))?;
    let snapshot = draft.snapshot();
    admit_whole(&snapshot, new)?;
    let after = before.next(&snapshot);
    Ok([before, after])
}
