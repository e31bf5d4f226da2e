//! Configurations: what is read can be checked, and is written as a text that reads the same.

use flowsnap::{Config, Snapshot};

pub(crate) fn run(data: &[u8]) -> bool {
    let config = match Config::from_reader(data, "input", None) {
        Ok(config) => config,
        Err(error) => return error.to_string().is_empty(),
    };
    config.warnings();
    if let Err(error) = Snapshot::new(&config, None) {
        return error.to_string().is_empty();
    }
    assert_eq!(Config::from_toml(&config.to_toml()).as_ref(), Ok(&config));
    assert_eq!(Config::from_json(&config.to_json()).as_ref(), Ok(&config));
    true
}
