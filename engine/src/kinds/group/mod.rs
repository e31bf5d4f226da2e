//! Security groups.

mod check;
pub(crate) mod overlap;
mod rule;

use std::collections::HashSet;

pub use rule::{Direction, Helper, Remote, Rule, Verdict, without_name};
use serde_json::json;

use crate::document::forms::{
    Form, flag, keyword, list, name, nested, number, optional, prefix, protocol,
};
use crate::document::keys::keys;
use crate::document::schema;
use crate::document::values::{self, Fields};
use crate::draft::Candidate;
use crate::error::{Result, Step, refuse};
use crate::spec::{Hosts, ObjectId, Reference, Spec, Unique};
use crate::{ConfigError, Kind, Name, PortRange, Settings, Snapshot};

/// A security group: rules that its member ports share.
///
/// ```
/// # use flowsnap_engine as flowsnap;
/// use flowsnap::{Group, Protocol, Rule};
///
/// let web = Group::new()
///     .rule(Rule::egress())
///     .rule(Rule::ingress().with_protocol(Protocol::TCP).port(80).port(443));
/// assert_eq!(web.rules()[1].to_string(), "allow ingress tcp 80,443");
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Group {
    rules: Vec<Rule>,
    labels: Settings,
}

impl Group {
    /// A group that admits nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a rule.
    #[must_use]
    pub fn rule(mut self, rule: Rule) -> Self {
        self.rules.push(rule.normalised());
        self
    }

    /// The rules, as written. Their order decides nothing.
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }
}

impl FromIterator<Rule> for Group {
    fn from_iter<I: IntoIterator<Item = Rule>>(rules: I) -> Self {
        rules.into_iter().fold(Self::new(), Self::rule)
    }
}

keys! {
    Group with labels = Group::new() => {
        rules: "rules" since 1, list(nested().refined(|rule: Rule| Ok(rule.normalised()))),
            "A packet that no rule allows is dropped.";
    }
    // A template's unset variable must not widen a rule.
    Rule.without_nulls() = Rule::ingress() => {
        direction: "direction" since 1, keyword(), "`ingress` is into the port.".required();
        family: "family" since 1, optional(keyword()),
            "Absent: both, or the one that other keys imply.";
        protocol: "protocol" since 1, optional(protocol()), "A name or a number. Absent: any.";
        ports: "ports" since 1, port_ranges(),
            "Destination ports, such as 22 or \"80,443,8000-8100\".";
        icmp_type: "icmp_type" since 1, optional(number(0..=255)), "Needs ICMP and a family.";
        icmp_code: "icmp_code" since 1, optional(number(0..=255)), "Needs `icmp_type`.";
        remote: "remote" since 1, remote_prefix(), "The other end is in this prefix."
        | "remote_group" since 1, remote_group(), "The other end is in this group."
        | "remote_set" since 1, remote_set(),
            "The other end is in this address set.".then(only_one_remote);
        action: "action" since 1, keyword().with_later_word("reject", 2),
            "Absent: `allow`. `reject` is a `deny` that answers.";
        priority: "priority" since 1, number(0..=Rule::MAX_PRIORITY),
            "The highest decides; `deny` wins a tie. Absent: 0.";
        name: "name" since 2, optional(name()), "Unique in the group. Its hits are counted.";
        log: "log" since 2, flag(),
            "Reports the packets that open, or are refused, a connection by this rule.";
        audit: "audit" since 2, flag(),
            "Decides nothing, and reports the connections whose verdict it would have changed.";
        stateless: "stateless" since 2, flag(),
            "Tracks nothing, so the other direction needs a rule of its own.";
        helper: "helper" since 2, optional(keyword()),
            "Also admits the connections that this one announces.";
    }
}

fn port_ranges() -> Form<Vec<PortRange>> {
    const RANGE: &str = r"[0-9]+(\s*-\s*[0-9]+)?";
    let ranges = schema::matching(&format!(r"{RANGE}(\s*,\s*{RANGE})*"));
    let one = schema::either(schema::number(0..=65_535), ranges);
    let several = json!({ "type": "array", "items": one, "minItems": 1 });
    Form::new(schema::either(one, several), values::port_ranges, |ranges| {
        Vec::from_iter(ranges.iter().map(ToString::to_string)).join(",").into()
    })
}

fn remote_prefix() -> Form<Remote> {
    let form = Form::printed(prefix().shape.schema, |node| match values::text(node)? {
        "" => Err(ConfigError::new("`remote` is empty")
            .suggest("name a prefix, or leave the key out to match anyone")),
        text => values::parse_prefix(text),
    });
    form.wrapped(Remote::Prefix, |remote| match remote {
        Remote::Prefix(prefix) => Some(prefix),
        _ => None,
    })
}

fn remote_group() -> Form<Remote> {
    name().wrapped(Remote::Group, |remote| match remote {
        Remote::Group(group) => Some(group),
        _ => None,
    })
}

fn remote_set() -> Form<Remote> {
    name().wrapped(Remote::Set, |remote| match remote {
        Remote::Set(set) => Some(set),
        _ => None,
    })
}

fn only_one_remote(fields: &Fields) -> Result<()> {
    let mut given =
        ["remote", "remote_group", "remote_set"].into_iter().filter(|key| fields.has(key));
    let (Some(first), Some(second)) = (given.next(), given.next()) else { return Ok(()) };
    let cause = format!("a rule cannot have both `{first}` and `{second}`");
    refuse(second, cause, "write one rule for each")
}

impl Spec for Group {
    const KEY: &str = "groups";
    const NOUN: &str = "group";
    const ABOUT: &str = "Security groups.";
    const SINCE: u32 = 1;
    const HOSTS: Hosts = Hosts::OfReferrers;

    fn check(&self, _: &str) -> Result<()> {
        let mut names = HashSet::new();
        self.rules.iter().enumerate().try_for_each(|(index, rule)| {
            check::check(rule, &mut names)
                .map_err(|error| error.under(Step::Index(index)).in_key("rules"))
        })
    }

    fn references(&self) -> Vec<Reference<'_>> {
        let remotes = self.rules.iter().enumerate().filter_map(|(index, rule)| {
            let remote = match &rule.remote {
                Remote::Group(name) => Reference::key("remote_group", Kind::Group, name),
                Remote::Set(name) => Reference::key("remote_set", Kind::AddressSet, name),
                Remote::Any | Remote::Prefix(_) => return None,
            };
            Some(remote.under("rules", Some(index)))
        });
        remotes.collect()
    }

    fn uniques(&self, _: &Name, _: &Snapshot) -> Vec<Unique> {
        Vec::new()
    }

    fn check_fit(&self, _: &Name, _: &Candidate) -> Result<()> {
        Ok(())
    }

    fn peers(&self) -> Vec<ObjectId> {
        let groups = self.references().into_iter().filter(|it| it.kind == Kind::Group);
        groups.map(|it| (it.kind, it.name.clone())).collect()
    }

    fn may_break_referrers(&self, _: &Self) -> bool {
        false
    }
}
