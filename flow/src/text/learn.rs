//! Reads and writes `learn` actions.

use std::fmt;

use super::actions::Context;
use super::error::{Parsed, require};
use super::items::{Item, items};
use super::matches::missing_prerequisite;
use super::values;
use crate::{Action, Flow, Learn, LearnSource, LearnSpec, Match, Subfield};

impl Context<'_> {
    pub(super) fn learn<'t>(&self, item: Item<'t>) -> Parsed<'t, Action> {
        let mut learn = Learn::default();
        let mut learned = Match::new();
        for argument in items(item.value) {
            let argument = argument?;
            let value = || argument.required_value();
            match &*argument.keyword() {
                "table" => learn.table = values::table(self.parser, value()?)?,
                "priority" => learn.priority = values::number(value()?)?,
                "cookie" => learn.cookie = values::number(value()?)?,
                "idle_timeout" => learn.idle_timeout = values::number(value()?)?,
                "hard_timeout" => learn.hard_timeout = values::number(value()?)?,
                "fin_idle_timeout" => learn.fin_idle_timeout = values::number(value()?)?,
                "fin_hard_timeout" => learn.fin_hard_timeout = values::number(value()?)?,
                "limit" => learn.limit = values::number(value()?)?,
                "send_flow_rem" => learn.send_flow_rem = true,
                "delete_learned" => learn.delete_learned = true,
                "result_dst" => {
                    let bit = self.destination(value()?)?;
                    require(bit.bits() == 1, argument.value, "the result is one bit", "name one")?;
                    learn.result = Some(bit);
                }
                "output" => learn.specs.push(LearnSpec::Output(self.source(value()?)?)),
                _ => learn.specs.push(self.learn_spec(argument, &mut learned)?),
            }
        }
        Ok(Action::Learn(Box::new(learn)))
    }

    /// `learned` is what the specs so far say about the packets that the new flow will match.
    fn learn_spec<'t>(&self, item: Item<'t>, learned: &mut Match) -> Parsed<'t, LearnSpec> {
        let is_load = item.keyword() == "load";
        let (source, bits) = match item.value {
            _ if is_load => item.arrow()?,
            "" => (item.key, item.key),
            value => (value, item.key),
        };
        let bits = values::subfield(bits)?;
        let field = bits.field();
        if self.parser.strict && !learned.implies(field.prerequisite()) {
            return Err(missing_prerequisite(item.text, field.name(), field.prerequisite()));
        }
        let source = self.learn_source(source, bits)?;
        if is_load {
            require(field.is_writable(), item.text, "this cannot be changed", "use a register")?;
            return Ok(LearnSpec::Load(bits, source));
        }
        if let LearnSource::Value(value) = source {
            learned.set(field, value << bits.offset(), bits.mask());
        }
        Ok(LearnSpec::Match(bits, source))
    }

    fn learn_source<'t>(&self, text: &'t str, bits: Subfield) -> Parsed<'t, LearnSource> {
        if values::is_subfield(text) {
            let source = self.source(text)?;
            require(source.bits() == bits.bits(), text, "the widths differ", "make them equal")?;
            return Ok(LearnSource::Field(source));
        }
        values::bits(text, bits.bits())
            .or_else(|problem| match bits == bits.field().whole() {
                true => values::masked(self.parser, bits.field(), text).map(|(value, _)| value),
                false => Err(problem),
            })
            .map(LearnSource::Value)
    }
}

impl fmt::Display for Learn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "learn(table={}", self.table)?;
        let numbers: [(_, u64, u64); 7] = [
            ("idle_timeout", self.idle_timeout.into(), 0),
            ("hard_timeout", self.hard_timeout.into(), 0),
            ("fin_idle_timeout", self.fin_idle_timeout.into(), 0),
            ("fin_hard_timeout", self.fin_hard_timeout.into(), 0),
            ("priority", self.priority.into(), Flow::DEFAULT_PRIORITY.into()),
            ("cookie", self.cookie, 0),
            ("limit", self.limit.into(), 0),
        ];
        for (name, value, _) in numbers.iter().filter(|(_, value, default)| value != default) {
            write!(f, ",{name}={value}")?;
        }
        f.write_str(if self.send_flow_rem { ",send_flow_rem" } else { "" })?;
        f.write_str(if self.delete_learned { ",delete_learned" } else { "" })?;
        self.result.map_or(Ok(()), |bit| write!(f, ",result_dst={bit}"))?;
        for spec in &self.specs {
            match *spec {
                LearnSpec::Match(bits, source) if source == LearnSource::Field(bits) => {
                    write!(f, ",{bits}")?;
                }
                LearnSpec::Match(bits, LearnSource::Value(value))
                    if bits == bits.field().whole() =>
                {
                    write!(f, ",{}={}", bits.field(), bits.field().display(value, u128::MAX))?;
                }
                LearnSpec::Match(bits, source) => write!(f, ",{bits}={source}")?,
                LearnSpec::Load(bits, source) => write!(f, ",load:{source}->{bits}")?,
                LearnSpec::Output(bits) => write!(f, ",output:{bits}")?,
            }
        }
        f.write_str(")")
    }
}

impl fmt::Display for LearnSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(value) => write!(f, "{value:#x}"),
            Self::Field(bits) => bits.fmt(f),
        }
    }
}
