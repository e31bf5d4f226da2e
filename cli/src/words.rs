//! Numbers and lists, as a sentence has them.

use std::fmt::Display;
use std::time::Duration;

/// `10,500`.
pub(crate) fn number(number: u64) -> String {
    let digits = number.to_string();
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect::<Vec<_>>().join(",")
}

/// `1 flow`, `10,500 flows`.
pub(crate) fn count(things: impl TryInto<u64>, noun: &str) -> String {
    let things = things.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", number(things), if things == 1 { "" } else { "s" })
}

/// `a, b, c`.
pub(crate) fn list(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The start of a list that may be long: `a, b, c and 40 more`.
pub(crate) fn some_of(items: &[impl Display]) -> String {
    const SHOWN: usize = 20;
    match items.split_at(items.len().min(SHOWN)) {
        (all, []) => list(all),
        (first, rest) => format!("{} and {} more", list(first), rest.len()),
    }
}

/// `12 ms`, `1.25 s`.
pub(crate) fn duration(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ 1.0.. => format!("{seconds:.2} s"),
        seconds => format!("{:.0} ms", (seconds * 1e3).ceil()),
    }
}

#[cfg(test)]
mod tests {
    use super::count;

    #[test]
    fn counts_have_separators_and_plurals() {
        let counts = [0, 1, 999, 1000, 1_234_567].map(|number| count(number, "flow"));
        assert_eq!(counts, ["0 flows", "1 flow", "999 flows", "1,000 flows", "1,234,567 flows"]);
    }
}
