//! Churn scripts, played on a small configuration.

use std::sync::LazyLock;

use flowsnap::Config;

static START: LazyLock<Config> =
    LazyLock::new(|| Config::from_toml(include_str!("../../samples/start.toml")).unwrap());

pub(crate) fn run(data: &[u8]) -> bool {
    flowsnap_cli::fuzzing::script(data, &START)
}
