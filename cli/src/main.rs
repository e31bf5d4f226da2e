//! The `flowsnap` command.

fn main() -> std::process::ExitCode {
    flowsnap_cli::run()
}
