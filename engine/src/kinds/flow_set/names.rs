//! Flows and buckets that call ports by name.
//!
//! Such a line is kept as text, and is what a document gets back. The set also has what the line
//! means with the ports' present numbers, and is *bound* anew whenever one of those changes. A set
//! that was read without its ports has no meaning for these lines until it is committed.
//!
//! Release 0.1.0 took names in a file, and stored their numbers. Such a file must not shut that
//! release out of a store. So a store gets each line by number, and by name in a comment after that.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use flowsnap_flow::{Flow, Group, OfPort, ParseError, Parser};
use serde_json::Value;

use super::{FlowSet, explain};
use crate::document::Reader;
use crate::error::{Result, excerpt};
use crate::{Config, ConfigError, Kind, Name, Object};

/// Starts the comment that has a stored line as it was written.
const WRITTEN_AS: &str = " # flowsnap reads this in its place: ";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Named {
    pub(super) flows: Lines,
    pub(super) groups: Lines,
    /// The ports that the lines name, with the numbers that they are bound to.
    pub(super) ports: BTreeMap<Name, Option<OfPort>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Lines {
    /// Each with its last known spelling by number.
    texts: BTreeMap<String, Option<String>>,
    /// What the set has only thanks to them, as it prints.
    meanings: BTreeSet<String>,
}

impl Named {
    /// A line whose numbers are not known has no spelling that format 1 reads.
    pub(super) fn format(&self) -> u32 {
        let mut spellings = self.flows.texts.values().chain(self.groups.texts.values());
        if spellings.all(Option::is_some) { 1 } else { 2 }
    }
}

/// A flow or a group.
pub(super) trait Line: Clone + ToString {
    const KEY: &str;
    const NOUN: &str;
    fn parse(parser: Parser<'_>, text: &str) -> Result<Vec<Self>, ParseError>;
    fn lines(named: &mut Named) -> &mut Lines;
}

impl Line for Flow {
    const KEY: &str = "flows";
    const NOUN: &str = "flow";

    fn parse(parser: Parser<'_>, text: &str) -> Result<Vec<Self>, ParseError> {
        parser.flows(text)
    }

    fn lines(named: &mut Named) -> &mut Lines {
        &mut named.flows
    }
}

impl Line for Group {
    const KEY: &str = "groups";
    const NOUN: &str = "group";

    fn parse(parser: Parser<'_>, text: &str) -> Result<Vec<Self>, ParseError> {
        parser.groups(text)
    }

    fn lines(named: &mut Named) -> &mut Lines {
        &mut named.groups
    }
}

impl Lines {
    /// A document's spelling of `all` that the set has of this sort.
    pub(super) fn write(&self, all: impl Iterator<Item = impl ToString>) -> Vec<String> {
        let printed = all.map(|it| it.to_string()).filter(|it| !self.meanings.contains(it));
        printed.chain(self.texts.keys().cloned()).collect()
    }

    /// Gives `all` the lines' present meanings, in place of their last ones.
    fn bind<'a, T: Line + 'a>(
        &mut self,
        all: impl Iterator<Item = &'a T>,
        ports: &PortNames<'_>,
    ) -> Result<Vec<T>> {
        let mut all = BTreeMap::from_iter(all.map(|it| (it.to_string(), it.clone())));
        mem::take(&mut self.meanings).iter().for_each(|printed| _ = all.remove(printed));
        for (text, by_number) in &mut self.texts {
            let blame = |error| ports.explain::<T>(&error).in_item(text).in_key(T::KEY);
            for meant in ports.parse::<T>(text).map_err(blame)? {
                let printed = by_number.insert(meant.to_string()).clone();
                if all.insert(printed.clone(), meant).is_none() {
                    self.meanings.insert(printed);
                }
            }
        }
        Ok(all.into_values().collect())
    }
}

/// Looks up the ports of one bridge for a parser.
pub(super) struct PortNames<'a> {
    config: &'a Config,
    bridge: Name,
    /// Takes any name, since the ports are not known yet.
    is_trusting: bool,
    asked: RefCell<Vec<Name>>,
}

impl<'a> PortNames<'a> {
    pub(super) fn new(reader: &'a Reader, bridge: &Name) -> Self {
        Self { is_trusting: reader.is_partial(), ..Self::of(reader.config(), bridge) }
    }

    fn of(config: &'a Config, bridge: &Name) -> Self {
        Self { config, bridge: bridge.clone(), is_trusting: false, asked: RefCell::default() }
    }

    fn number(&self, name: &str) -> Option<OfPort> {
        let port = self.config.ports().get(name).filter(|it| it.bridge() == Some(&self.bridge));
        port?.ofport().map(OfPort::new)
    }

    fn parse<T: Line>(&self, text: &str) -> Result<Vec<T>, ParseError> {
        self.asked.borrow_mut().clear();
        let number = |name: &str| {
            // In quotes, digits are a number too, so they cannot wait for a port to turn up.
            if name.bytes().all(|byte| byte.is_ascii_digit()) {
                return self.number(name);
            }
            self.asked.borrow_mut().push(name.into());
            if self.is_trusting { Some(OfPort::MAX) } else { self.number(name) }
        };
        T::parse(Parser::strict().ports(&number), text)
    }

    /// Returns the lines of `text` that name no port, and leaves the others in `named`.
    pub(super) fn read<T: Line>(
        &self,
        text: &str,
        named: &mut Named,
    ) -> Result<Vec<T>, ParseError> {
        let all = self.parse(text)?;
        if self.asked.borrow().is_empty() && !text.contains(WRITTEN_AS) {
            return Ok(all);
        }
        let mut numbered = Vec::new();
        for line in text.split(['\n', '\r']) {
            let stored = line.split_once(WRITTEN_AS).filter(|_| self.is_trusting);
            let (by_number, line) = (stored.map(|it| it.0.into()), stored.map_or(line, |it| it.1));
            let mut meant = self.parse(line)?;
            match self.asked.take() {
                names if names.is_empty() => numbered.extend(meant),
                names => {
                    // The flows that come before the line's own are its helpers, which name no port.
                    meant.pop();
                    numbered.extend(meant);
                    named.ports.extend(names.into_iter().map(|name| (name, None)));
                    // No name has a `#`, so that starts a comment.
                    let content = line.split('#').next().unwrap_or(line);
                    T::lines(named).texts.insert(content.trim().into(), by_number);
                }
            }
        }
        Ok(numbered)
    }

    pub(super) fn explain<T: Line>(&self, error: &ParseError) -> ConfigError {
        let (name, bridge) = (error.token().trim_matches('"'), &self.bridge);
        let usual = explain(error, T::NOUN);
        if self.is_trusting || self.asked.borrow().last().is_none_or(|last| last != name) {
            return usual;
        }
        let (cause, mend) = match self.config.ports().get(name) {
            Some(port) if port.bridge() != Some(bridge) => (
                format!("port `{name}` is not on bridge `{bridge}`"),
                "name one of that bridge's ports",
            ),
            Some(port) if port.ofport().is_none() => (
                format!("port `{name}` has no `ofport`, so a flow cannot know its number"),
                "give the port an `ofport`",
            ),
            _ => (
                format!("`{}`: {}", excerpt(name), usual.cause()),
                usual.suggestion().unwrap_or_default(),
            ),
        };
        ConfigError::new(cause).suggest(mend)
    }
}

/// The flow set `name` with the numbers that its ports have in `config`, unless it has those already.
pub(crate) fn rebound(name: &Name, config: &Config) -> Result<Option<Object>> {
    let Some(set) = config.flow_sets().get(name) else { return Ok(None) };
    let ports = PortNames::of(config, &set.bridge);
    let is_bound = |(port, number): (&Name, &Option<OfPort>)| {
        number.is_some() && *number == ports.number(port)
    };
    if set.named.ports.iter().all(is_bound) {
        return Ok(None);
    }
    let mut named = Named::clone(&set.named);
    let blame = |error: ConfigError| error.in_object(Kind::FlowSet, name);
    let flows = named.flows.bind(set.flows().iter().map(|it| &**it), &ports).map_err(blame)?;
    let groups = named.groups.bind(set.groups.iter(), &ports).map_err(blame)?;
    named.ports.iter_mut().for_each(|(port, number)| *number = ports.number(port));
    let bare = FlowSet::new(&set.bridge, flows).with_groups(groups).with_meters(set.meters.clone());
    Ok(Some(FlowSet { named: Arc::new(named), labels: set.labels.clone(), ..bare }.into()))
}

/// Binds every flow set of `config`.
pub(crate) fn bind_all(config: &mut Config) -> Result<()> {
    for name in config.flow_sets().clone().keys() {
        if let Some(set) = rebound(name, config)? {
            config.put(name, set);
        }
    }
    Ok(())
}

/// `object` with numbers in place of the port names in its flows, if it has any.
pub fn by_number(object: &Object) -> Object {
    match object {
        Object::FlowSet(set)
            if !set.named.ports.is_empty() && set.named.ports.values().all(Option::is_some) =>
        {
            FlowSet { named: Arc::default(), ..FlowSet::clone(set) }.into()
        }
        _ => object.clone(),
    }
}

/// The JSON that a store keeps for `object`, which [`Object::from_json`] reads.
pub fn stored_json(object: &Object, name: &str) -> String {
    let mut json = object.write(name);
    if let Object::FlowSet(set) = object {
        for (key, lines) in [(Flow::KEY, &set.named.flows), (Group::KEY, &set.named.groups)] {
            for line in json.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten() {
                let known = line.as_str().and_then(|text| lines.texts.get_key_value(text));
                if let Some((text, Some(by_number))) = known {
                    *line = format!("{by_number}{WRITTEN_AS}{text}").into();
                }
            }
        }
    }
    json.to_string()
}
