//! From the words of a line to its commands.

use std::sync::Arc;
use std::time::Duration;

use flowsnap::{Kind, Name};
use serde_json::Value;

use super::cell::{CellEdit, Change};
use super::mistake::{Mistake, Parsed};
use super::schema::{self, Shape, Table};
use super::words::Word;

/// What a line asks for.
#[derive(Debug)]
pub(super) enum Request {
    /// One transaction.
    Commands(Arc<Vec<Command>>),
    Sleep(Duration),
    Wait,
}

#[derive(Clone, Debug)]
pub(super) struct Command {
    pub(super) verb: Verb,
    pub(super) table: &'static Table,
    pub(super) name: Name,
    /// `--may-exist` or `--if-exists`: it does nothing where it would be refused for that.
    pub(super) lenient: bool,
    pub(super) edits: Vec<CellEdit>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Verb {
    /// Holds a port's bridge, or the parent of a fake bridge.
    Create(Option<Name>),
    Update,
    /// Holds the bridge that a port must be on.
    Delete(Option<Name>),
    /// Deletes the port of a fake bridge, and all others of its bridge and tag.
    DeleteVlan,
}

const MAY_EXIST: &str = "--may-exist";
const IF_EXISTS: &str = "--if-exists";

/// Each command's name, the option that makes it lenient, and its arguments.
const USAGES: &[(&str, &str, &str)] = &[
    ("add-br", MAY_EXIST, "BRIDGE [PARENT VLAN]"),
    ("del-br", IF_EXISTS, "BRIDGE"),
    ("add-port", MAY_EXIST, "BRIDGE PORT [COLUMN[:KEY]=VALUE]..."),
    ("del-port", IF_EXISTS, "[BRIDGE] PORT"),
    ("set", IF_EXISTS, "TABLE RECORD COLUMN[:KEY]=VALUE..."),
    ("add", IF_EXISTS, "TABLE RECORD COLUMN [KEY=]VALUE..."),
    ("remove", IF_EXISTS, "TABLE RECORD COLUMN VALUE..."),
    ("clear", IF_EXISTS, "TABLE RECORD COLUMN..."),
    ("create", MAY_EXIST, "TABLE name=NAME [COLUMN[:KEY]=VALUE]..."),
    ("destroy", IF_EXISTS, "TABLE RECORD"),
    ("set-fail-mode", IF_EXISTS, "BRIDGE secure|standalone"),
    ("del-fail-mode", IF_EXISTS, "BRIDGE"),
];

/// Options that say how `ovs-vsctl` waits, logs and prints. None changes what a line does.
const PROGRAM_OPTIONS: &[&str] =
    &["--no-wait", "--timeout", "--retry", "--no-syslog", "--oneline", "--verbose", "--log-file"];

/// Commands that change nothing that flowsnap holds, and why.
const WITHOUT_EFFECT: &[(&str, &str)] = &[
    (
        "show list find get list-br list-ports list-ifaces br-exists port-to-br iface-to-br \
         get-fail-mode get-controller br-get-external-id",
        "a script prints nothing but its report",
    ),
    ("init comment", "remove it"),
    ("del-controller", "flowsnap's bridges have no controller"),
    ("br-set-external-id", "set the bridge's `labels` instead"),
];

/// Commands for what flowsnap does not do, and what to do instead.
const NOT_OFFERED: &[(&str, &str)] = &[
    ("set-controller", "flowsnap writes its bridges' flows itself: put yours in a flow set"),
    ("add-bond", "bond the devices in the kernel, and add that device as a port"),
];

/// Whether `word` is a command or an option of a script, or a likely slip for one.
pub(super) fn is_near_a_command(word: &str) -> bool {
    let mut others =
        WITHOUT_EFFECT.iter().chain(NOT_OFFERED).flat_map(|it| it.0.split_whitespace());
    let mut ours = USAGES.iter().map(|usage| usage.0).chain(["sleep", "wait", "ovs-vsctl"]);
    let is_slip =
        |name: &str| name.len() > 4 && word.len() < 20 && strsim::osa_distance(word, name) == 1;
    ours.any(|name| name == word || is_slip(name)) || others.any(|name| name == word)
}

/// Reads the `words` of a line that starts with `first`. `warnings` gets what has no effect.
pub(super) fn parse(
    first: &Word,
    words: &[Word],
    warnings: &mut Vec<Mistake>,
) -> Parsed<Option<Request>> {
    match words {
        [sleep, rest @ ..] if sleep.text == "sleep" => return seconds(sleep, rest).map(Some),
        [wait] if wait.text == "wait" => return Ok(Some(Request::Wait)),
        _ => {}
    }
    let (warned, mut reader) = (warnings.len(), Reader { warnings });
    let commands = words.split(|word| word.text == "--").map(|words| reader.command(words));
    let commands: Vec<_> = commands.filter_map(Result::transpose).collect::<Parsed<_>>()?;
    if commands.is_empty() && warnings.len() > warned {
        return Ok(None);
    }
    if commands.is_empty() {
        return Err(first.mistake("the line has no command", "add one, such as `add-br br0`"));
    }
    Ok(Some(Request::Commands(Arc::new(commands))))
}

fn seconds(sleep: &Word, rest: &[Word]) -> Parsed<Request> {
    let help = "write `sleep SECONDS` on a line of its own, such as `sleep 0.5`";
    let [word] = rest else { return Err(sleep.mistake("`sleep` takes one number", help)) };
    let seconds = word.text.strip_suffix('s').unwrap_or(&word.text).parse().ok();
    let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let cause = || format!("`{:.60}` is not a number of seconds", word.text);
    time.map(Request::Sleep).ok_or_else(|| word.mistake(cause(), help))
}

/// Splits off the options before a command, and gives those that are the command's own.
fn options(mut words: &[Word]) -> Parsed<(Vec<&Word>, &[Word])> {
    let mut own = Vec::new();
    while let [option, rest @ ..] = words
        && option.text.starts_with('-')
    {
        words = rest;
        match option.text.split('=').next().unwrap_or_default() {
            "-t" | "--timeout" if !option.text.contains('=') => {
                words = rest.get(1..).unwrap_or(rest);
            }
            "--db" => {
                let help = "remove it, and give the switch's run directory to --ovs";
                return Err(option.mistake("a script cannot choose its switch", help));
            }
            name if PROGRAM_OPTIONS.contains(&name)
                || name.starts_with("-v")
                || name.starts_with("-t") => {}
            _ => own.push(option),
        }
    }
    Ok((own, words))
}

struct Reader<'a> {
    warnings: &'a mut Vec<Mistake>,
}

impl Reader<'_> {
    fn command(&mut self, words: &[Word]) -> Parsed<Option<Command>> {
        let (options, words) = options(words)?;
        let Some((name, arguments)) = words.split_first() else {
            let stray = |option: &&Word| {
                option.mistake("no command follows this option", "put it right before its command")
            };
            return options.first().map(stray).map_or(Ok(None), Err);
        };
        if let Some(warning) = without_effect(name, arguments) {
            self.warnings.push(warning);
            return Ok(None);
        }
        let Some(&(verb, lenience, usage)) = USAGES.iter().find(|usage| usage.0 == name.text)
        else {
            return Err(unknown_command(name));
        };
        let usage = || format!("write `[{lenience}] {verb} {usage}`");
        let Some(mut command) = self.arguments(verb, arguments)? else {
            return Err(name.mistake(format!("`{verb}` does not take these arguments"), usage()));
        };
        for option in options {
            match option.text.as_str() {
                "--with-iface" if verb == "del-port" => command.table = schema::INTERFACE,
                // `ovs-vsctl` takes any unique start of an option, and `--if-exist` is a common one.
                given if given.len() > 3 && lenience.starts_with(given) => command.lenient = true,
                given => {
                    return Err(
                        option.mistake(format!("`{verb}` has no option `{given:.60}`"), usage())
                    );
                }
            }
        }
        Ok(Some(command))
    }

    /// `None` if there are too many or too few.
    fn arguments(&mut self, verb: &str, arguments: &[Word]) -> Parsed<Option<Command>> {
        let name = |word: &Word| Name::from(word.text.as_str());
        let (verb, table, record, edits) = match (verb, arguments) {
            ("add-br", [bridge]) => (Verb::Create(None), schema::BRIDGE, name(bridge), Vec::new()),
            ("add-br", [bridge, parent, vlan]) => {
                let settings = [format!("tag={}", vlan.text), "type=internal".to_owned()];
                let edits =
                    self.assignments(schema::PORT, &settings.map(|it| vlan.standing_for(it)))?;
                (Verb::Create(Some(name(parent))), schema::BRIDGE, name(bridge), edits)
            }
            ("del-br", [bridge]) => (Verb::Delete(None), schema::BRIDGE, name(bridge), Vec::new()),
            ("add-port", [bridge, port, settings @ ..]) => {
                let edits = self.assignments(schema::PORT, settings)?;
                (Verb::Create(Some(name(bridge))), schema::PORT, name(port), edits)
            }
            ("del-port", [bridge @ .., port]) if bridge.len() <= 1 => {
                (Verb::Delete(bridge.first().map(name)), schema::PORT, name(port), Vec::new())
            }
            ("set", [table, record, settings @ ..]) if !settings.is_empty() => {
                let table = Table::named(table)?;
                (Verb::Update, table, name(record), self.assignments(table, settings)?)
            }
            ("add" | "remove", [table, record, heading, values @ ..]) if !values.is_empty() => {
                let table = Table::named(table)?;
                let column = table.column(&heading.text, heading)?;
                let read = if verb == "add" { CellEdit::addition } else { CellEdit::removal };
                let edits = self.edits(values, |word| read(table, column, word))?;
                (Verb::Update, table, name(record), edits)
            }
            ("clear", [table, record, columns @ ..]) if !columns.is_empty() => {
                let table = Table::named(table)?;
                let edits = self.edits(columns, |word| clearing(table, &word.text, word))?;
                (Verb::Update, table, name(record), edits)
            }
            ("create", [table, record, settings @ ..]) => {
                let table = creatable(table)?;
                let Some(record) = record.text.strip_prefix("name=") else { return Ok(None) };
                let edits = self.assignments(table, settings)?;
                (Verb::Create(None), table, record.trim_matches('"').into(), edits)
            }
            ("destroy", [table, record]) => {
                (Verb::Delete(None), Table::named(table)?, name(record), Vec::new())
            }
            ("set-fail-mode", [bridge, mode]) => {
                let setting = mode.standing_for(format!("fail_mode={}", mode.text));
                (
                    Verb::Update,
                    schema::BRIDGE,
                    name(bridge),
                    self.assignments(schema::BRIDGE, &[setting])?,
                )
            }
            ("del-fail-mode", [bridge]) => {
                let edit = clearing(schema::BRIDGE, "fail_mode", bridge)?;
                (Verb::Update, schema::BRIDGE, name(bridge), vec![edit])
            }
            _ => return Ok(None),
        };
        Ok(Some(Command { verb, table, name: record, lenient: false, edits }))
    }

    fn assignments(&mut self, table: &Table, words: &[Word]) -> Parsed<Vec<CellEdit>> {
        self.edits(words, |word| CellEdit::assignment(table, word))
    }

    fn edits(
        &mut self,
        words: &[Word],
        read: impl Fn(&Word) -> Parsed<CellEdit>,
    ) -> Parsed<Vec<CellEdit>> {
        let mut edits = Vec::new();
        for word in words {
            let edit = read(word)?;
            let why = match edit.column.shape {
                Shape::Unused(why) => why,
                Shape::RateLimit => "a script sets no rate limits, and removes none",
                Shape::Off => "it is off on the bridges that flowsnap makes",
                _ => {
                    edits.push(edit);
                    continue;
                }
            };
            self.warnings.push(word.mistake(format!("`{}` has no effect", edit.column.key), why));
        }
        Ok(edits)
    }
}

fn without_effect(name: &Word, arguments: &[Word]) -> Option<Mistake> {
    if let ("set" | "add" | "remove" | "clear", [table, ..]) = (name.text.as_str(), arguments)
        && schema::is_root(table)
    {
        let help = "flowsnap leaves the switch's own settings alone: set them with ovs-vsctl";
        return Some(table.mistake("a change of `Open_vSwitch` has no effect", help));
    }
    let is_it = |names: &str| names.split_whitespace().any(|it| it == name.text);
    let (_, why) = WITHOUT_EFFECT.iter().find(|(names, _)| is_it(names))?;
    Some(name.mistake(format!("`{}` has no effect", name.text), *why))
}

fn clearing(table: &Table, column: &str, word: &Word) -> Parsed<CellEdit> {
    let column = table.column(column, word)?;
    // A map that is absent is left as the switch has it.
    let is_kept = column.key == "other_config";
    Ok(CellEdit {
        column,
        change: Change::Set(if is_kept { serde_json::json!({}) } else { Value::Null }),
    })
}

fn creatable(word: &Word) -> Parsed<&'static Table> {
    match Table::named(word)? {
        table if table.kind == Kind::Port => {
            Err(word.mistake("a port needs a bridge", "use `add-port`"))
        }
        table => Ok(table),
    }
}

fn unknown_command(word: &Word) -> Mistake {
    if matches!(word.text.as_str(), "sleep" | "wait") {
        return word.mistake(
            format!("`{}` is no part of a transaction", word.text),
            "give it a line of its own",
        );
    }
    if let Some((name, instead)) = NOT_OFFERED.iter().find(|(name, _)| *name == word.text) {
        return word.mistake(format!("flowsnap has no `{name}`"), *instead);
    }
    let known = USAGES.iter().map(|usage| usage.0).chain(["sleep", "wait"]);
    word.mistake(format!("unknown command `{:.60}`", word.text), schema::suggest(&word.text, known))
}
