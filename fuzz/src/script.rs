//! Churn scripts: each mistake points into the text, and each line can be played.

#[path = "../../cli/src/commands/churn/script/cell.rs"]
mod cell;
#[path = "../../cli/src/commands/churn/script/command.rs"]
mod command;
#[path = "../../cli/src/commands/churn/script/datum.rs"]
mod datum;
#[path = "../../cli/src/commands/churn/script/defer.rs"]
mod defer;
#[path = "../../cli/src/commands/churn/script/evaluate.rs"]
mod evaluate;
#[path = "../../cli/src/commands/churn/script/mistake.rs"]
mod mistake;
#[path = "../../cli/src/commands/churn/script/read.rs"]
mod read;
#[path = "../../cli/src/commands/churn/script/schema.rs"]
mod schema;
#[path = "../../cli/src/commands/churn/script/words.rs"]
mod words;

use std::sync::LazyLock;

use flowsnap::Config;
use flowsnap_engine::{Draft, Numbering, Version};

static START: LazyLock<Config> =
    LazyLock::new(|| Config::from_toml(include_str!("../samples/start.toml")).unwrap());

pub(crate) fn run(data: &[u8]) -> bool {
    let text = String::from_utf8_lossy(data);
    let point_into_the_text = |mistakes: Vec<mistake::Mistake>| {
        mistakes.into_iter().for_each(|it| assert!(text.get(it.span).is_some(), "{}", it.cause));
    };
    let Ok(reading) = read::read(&text).map_err(point_into_the_text) else { return false };
    point_into_the_text(reading.warnings);

    let mut draft = Draft::new(&START, None, Numbering::Engine, Version::FIRST).unwrap();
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
