//! Reads the actions that only dumps may have.

use super::actions::Context;
use super::error::{Parsed, Problem, require};
use super::items::{Item, items};
use super::values;
use crate::{Action, Effect, Traced};

pub(super) fn action(item: Item<'_>, effect: Effect) -> Action {
    Action::Traced(Box::new(Traced { effect, text: item.text.to_owned() }))
}

impl Context<'_> {
    /// `output(port=PORT,max_len=BYTES)`.
    pub(super) fn truncation<'t>(&self, item: Item<'t>) -> Parsed<'t, Action> {
        let (mut port, mut length) = (None, None);
        for argument in items(item.value) {
            let argument = argument?;
            match &*argument.keyword() {
                "port" => port = Some(values::port(self.parser, argument.required_value()?)?),
                "max_len" => length = Some(values::number(argument.required_value()?)?),
                _ => return Err(argument.unknown("argument", &["port", "max_len"])),
            }
        }
        let (port, length) =
            port.zip(length).ok_or_else(|| misshapen(item, "output(port=PORT,max_len=BYTES)"))?;
        Ok(action(item, Effect::Truncate { port, length }))
    }

    pub(super) fn multipath<'t>(&self, item: Item<'t>) -> Parsed<'t, Action> {
        let [fields, basis, algorithm, links, _, result] = arguments(item)[..] else {
            return Err(misshapen(item, "multipath(FIELDS,BASIS,ALGORITHM,LINKS,ARGUMENT,FIELD)"));
        };
        let count = values::number(links)?;
        require((1..=1 << 16).contains(&count), links, "this is out of range", "use 1 to 65536")?;
        let effect = Effect::Multipath {
            fields: fields.to_ascii_lowercase(),
            basis: values::number(basis)?,
            algorithm: algorithm.to_ascii_lowercase(),
            links: count,
            result: self.destination(result)?,
        };
        Ok(action(item, effect))
    }

    pub(super) fn bundle<'t>(&self, item: Item<'t>) -> Parsed<'t, Action> {
        let arguments = arguments(item);
        let (algorithm, result, first, others) = match (&*item.keyword(), &arguments[..]) {
            ("bundle", [_, _, algorithm, _, first, others @ ..]) => {
                (*algorithm, None, *first, others)
            }
            ("bundle_load", [_, _, algorithm, _, result, first, others @ ..]) => {
                (*algorithm, Some(self.destination(result)?), *first, others)
            }
            _ => {
                return Err(misshapen(item, "bundle(FIELDS,BASIS,ALGORITHM,ofport,members:PORTS)"));
            }
        };
        // The list is called `members`, and before Open vSwitch 2.15 had another name.
        let (_, first) = first.split_once(':').ok_or_else(|| misshapen(item, "members:PORTS"))?;
        let names = std::iter::once(first.trim()).chain(others.iter().copied());
        let members = names.filter(|it| !it.is_empty()).map(|it| values::port(self.parser, it));
        let members = members.collect::<Parsed<_>>()?;
        let is_active_backup = algorithm.eq_ignore_ascii_case("active_backup");
        Ok(action(item, Effect::Bundle { is_active_backup, members, result }))
    }
}

fn arguments(item: Item<'_>) -> Vec<&str> {
    item.value.split(',').map(str::trim).collect()
}

fn misshapen<'t>(item: Item<'t>, form: &str) -> Problem<'t> {
    Problem::new(item.text, "these are not its arguments").suggest(format!("write `{form}`"))
}
