//! Running a tool to its end.

use std::io::{Seek, Write};
use std::process::{Command, Stdio};

/// A tool's arguments: a string, which is split at white space, or a list, which is taken as it is.
pub trait Args {
    /// The arguments, one by one.
    fn words(self) -> Vec<String>;
}

impl Args for &str {
    fn words(self) -> Vec<String> {
        self.split_whitespace().map(String::from).collect()
    }
}

impl Args for &String {
    fn words(self) -> Vec<String> {
        self.as_str().words()
    }
}

impl Args for String {
    fn words(self) -> Vec<String> {
        self.as_str().words()
    }
}

impl<S: AsRef<str>> Args for &[S] {
    fn words(self) -> Vec<String> {
        self.iter().map(|word| word.as_ref().to_owned()).collect()
    }
}

impl<S: AsRef<str>, const N: usize> Args for [S; N] {
    fn words(self) -> Vec<String> {
        self.as_slice().words()
    }
}

impl<S: AsRef<str>> Args for Vec<S> {
    fn words(self) -> Vec<String> {
        self.as_slice().words()
    }
}

/// Runs `command` on `input`. Gives its standard output, or what it said on failing.
pub(crate) fn run(command: &mut Command, input: &str) -> Result<String, String> {
    let program = command.get_program().display().to_string();
    let output = command
        .stdin(stdin_from(input))
        .output()
        .map_err(|error| format!("cannot run {program} (scripts/test installs it): {error}"))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let args: Vec<_> = command.get_args().take(12).map(|arg| arg.to_string_lossy()).collect();
    let complaint = String::from_utf8_lossy(&output.stderr);
    Err(format!("`{program} {}` failed ({}): {}", args.join(" "), output.status, complaint.trim()))
}

/// A file rather than a pipe, so that a large input cannot deadlock against a large output.
fn stdin_from(input: &str) -> Stdio {
    if input.is_empty() {
        return Stdio::null();
    }
    let mut file = tempfile::tempfile().expect("a temporary file");
    file.write_all(input.as_bytes()).and_then(|()| file.rewind()).expect("room for the input");
    file.into()
}

/// Like `unwrap`, but keeps a tool's message readable.
#[track_caller]
pub(crate) fn or_panic<T>(result: Result<T, String>) -> T {
    match result {
        Ok(value) => value,
        Err(message) => panic!("{message}"),
    }
}
