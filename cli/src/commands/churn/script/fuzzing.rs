//! Churn scripts: each mistake points into the text, and each line can be played.

use flowsnap::Config;
use flowsnap_engine::{Draft, Numbering, Version};

use super::{command, evaluate, mistake, read};

/// Reads a script and plays it on `start`. Says whether it could be read.
pub fn script(data: &[u8], start: &Config) -> bool {
    let text = String::from_utf8_lossy(data);
    let point_into_the_text = |mistakes: Vec<mistake::Mistake>| {
        mistakes.into_iter().for_each(|it| assert!(text.get(it.span).is_some(), "{}", it.cause));
    };
    let Ok(reading) = read::read(&text).map_err(point_into_the_text) else { return false };
    point_into_the_text(reading.warnings);

    let mut draft = Draft::new(start, None, Numbering::Engine, Version::FIRST).unwrap();
    for (_, request) in &reading.lines {
        if let command::Request::Commands(commands) = request {
            _ = evaluate::evaluate(commands, &draft.snapshot()).and_then(|it| draft.apply(&it));
        }
    }
    let snapshot = draft.snapshot();
    let config = snapshot.config();
    assert_eq!(Config::from_json(&config.to_json()).as_ref(), Ok(config));
    true
}
