//! What is left running after a call.

use std::process::Command;
use std::{env, fs, thread};

use flowsnap::Config;
use flowsnap_testkit::wait_until;
use flowsnap_testkit::workload::AddressSet;

const ALONE: &str = "FLOWSNAP_TEST_ALONE";

fn threads() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}

#[test]
fn compiling_a_large_configuration_leaves_no_thread() {
    // Other tests have threads too, so this one runs again in a process of its own.
    if env::var_os(ALONE).is_none() {
        let mut alone = Command::new(env::current_exe().unwrap());
        alone.args(["--exact", thread::current().name().unwrap()]).env(ALONE, "1");
        let output = String::from_utf8(alone.output().unwrap().stdout).unwrap();
        return assert!(output.contains(" 1 passed"), "{output}");
    }
    let (config, before) = (AddressSet { addresses: 5000 }.toml(), threads());
    let program = flowsnap::compile(&Config::from_toml(&config).unwrap(), None).unwrap();
    assert!(program.flow_count() > 5000);
    // The system lists a thread for a moment after it has ended.
    wait_until("the threads to end", || threads() == before);
}
