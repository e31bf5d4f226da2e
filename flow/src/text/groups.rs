//! Reads and writes groups.

use std::collections::BTreeSet;
use std::fmt;

use super::actions::Context;
use super::error::{Parsed, Problem, require};
use super::items::{Item, items};
use super::{Parser, Printer, print_match, values};
use crate::{Action, Bucket, Field, Group, GroupId, GroupKind, Match, OfPort, Selection};

const PROPERTIES: [&str; 6] =
    ["group_id", "type", "selection_method", "selection_method_param", "fields", "bucket"];

pub(super) fn group<'t>(parser: Parser<'_>, line: &'t str) -> Parsed<'t, Group> {
    let items: Vec<Item<'t>> = items(line).collect::<Parsed<_>>()?;
    let is_bucket = |item: &Item<'_>| item.keyword() == "bucket";
    let head = items.iter().take_while(|item| !is_bucket(item));
    let (mut id, mut kind, mut method, mut parameter, mut fields) =
        (None, None, None, 0, Vec::new());
    for item in head {
        match &*item.keyword() {
            "group_id" => id = Some(GroupId::new(values::number(item.required_value()?)?)),
            "type" => kind = Some(item.required_value()?),
            "selection_method" => method = Some(item.required_value()?),
            "selection_method_param" => parameter = values::number(item.required_value()?)?,
            "fields" => fields = hashed_fields(parser, item.value)?,
            _ => return Err(item.unknown("part of a group", &PROPERTIES)),
        }
    }
    let (Some(id), Some(kind)) = (id, kind) else {
        return Err(Problem::new(line, "a group needs an id and a type")
            .suggest("start with, say, `group_id=1,type=all`"));
    };
    let has_selection = method.is_some() || parameter != 0 || !fields.is_empty();
    let distinct = BTreeSet::from_iter(fields.iter().map(|(field, _)| *field)).len();
    let hashes = method.is_some_and(|method| method.eq_ignore_ascii_case("hash"));
    if parser.strict && !fields.is_empty() {
        require(distinct == fields.len(), line, "a field is hashed twice", "name each once")?;
        require(hashes, line, "its fields would be ignored", "use `selection_method=hash`")?;
    }
    let kind = match &*kind.to_ascii_lowercase() {
        "all" => GroupKind::All,
        "indirect" => GroupKind::Indirect,
        "ff" | "fast_failover" => GroupKind::FastFailover,
        "select" => GroupKind::Select(selection(method, parameter, fields)?),
        _ => {
            return Err(Problem::new(kind, "unknown type of group")
                .suggest("use one of all, select, indirect, ff"));
        }
    };
    let starts: Vec<&Item<'t>> = items.iter().filter(|item| is_bucket(item)).collect();
    let buckets = starts.iter().enumerate().map(|(index, start)| {
        let next = starts.get(index + 1).map(|next| next.text.as_ptr().addr());
        let length = next.map_or(start.tail.len(), |next| next - start.tail.as_ptr().addr());
        bucket(parser, &kind, index as u32, start.tail.get(..length).unwrap_or(start.value))
    });
    let buckets = buckets.collect::<Parsed<_>>()?;
    let group = Group::new(id, kind, buckets);
    if parser.strict {
        check(&group, line, has_selection)?;
    }
    Ok(group)
}

/// Refuses what the switch would refuse, or would take and ignore.
fn check<'t>(group: &Group, line: &'t str, has_selection: bool) -> Parsed<'t, ()> {
    const LAST_ID: u32 = 0xffff_ff00;
    let Group { id, kind, buckets } = group;
    let ids = BTreeSet::from_iter(buckets.iter().map(|bucket| bucket.id));
    let fit = ids.last().copied().max(Some(id.get())) <= Some(LAST_ID);
    require(fit, line, "a number is too large", "number groups and buckets up to 4294967040")?;
    require(ids.len() == buckets.len(), line, "two buckets have one id", "give each its own")?;
    let is_used = matches!(kind, GroupKind::Select(how) if *how != Selection::Default);
    let mend = "use `type=select` with `selection_method=hash`, or remove them";
    require(is_used || !has_selection, line, "its keys for selection would be ignored", mend)?;
    let meters = |bucket: &Bucket| bucket.actions.iter().any(|it| matches!(it, Action::Meter(_)));
    let cause = "the switch ignores a meter in a bucket";
    require(!buckets.iter().any(meters), line, cause, "put it in the flow, before the group")?;
    let watches = |bucket: &Bucket| bucket.watch_port.is_some() || bucket.watch_group.is_some();
    match kind {
        GroupKind::Indirect if buckets.len() != 1 => {
            Err(Problem::new(line, "an indirect group has one bucket").suggest("use `type=all`"))
        }
        GroupKind::All | GroupKind::Indirect => {
            let cause = "this type of group watches nothing";
            require(!buckets.iter().any(watches), line, cause, "use `type=ff` or `type=select`")
        }
        GroupKind::FastFailover => {
            let mend = "give each bucket a `watch_port` or a `watch_group`";
            require(buckets.iter().all(watches), line, "a bucket watches nothing", mend)
        }
        GroupKind::Select(_) => Ok(()),
    }
}

fn selection(
    method: Option<&str>,
    basis: u64,
    fields: Vec<(Field, u128)>,
) -> Parsed<'_, Selection> {
    match method {
        None => Ok(Selection::Default),
        Some(name) if name.eq_ignore_ascii_case("dp_hash") => Ok(Selection::DpHash(basis)),
        Some(name) if name.eq_ignore_ascii_case("hash") => Ok(Selection::Hash { basis, fields }),
        Some(name) => {
            Err(Problem::new(name, "unknown selection method").suggest("use `hash` or `dp_hash`"))
        }
    }
}

fn hashed_fields<'t>(parser: Parser<'_>, text: &'t str) -> Parsed<'t, Vec<(Field, u128)>> {
    let field = |item: Parsed<'t, Item<'t>>| {
        let item = item?;
        let field = values::field(item.key)?;
        match item.value {
            "" => Ok((field, field.full_mask())),
            mask => Ok((field, values::masked(parser, field, mask)?.0)),
        }
    };
    items(text).map(field).collect()
}

fn bucket<'t>(
    parser: Parser<'_>,
    kind: &GroupKind,
    index: u32,
    text: &'t str,
) -> Parsed<'t, Bucket> {
    let mut bucket = Bucket::new(index, []);
    for item in items(text) {
        let item = item?;
        match &*item.keyword() {
            "bucket_id" => bucket.id = values::number(item.required_value()?)?,
            "weight" if matches!(kind, GroupKind::Select(_)) => {
                bucket.weight = values::number(item.required_value()?)?;
            }
            // As in the switch, where zero stands for no weight.
            "weight" => {
                let cause = "only a select group's buckets have weights";
                require(item.value == "0", item.text, cause, "remove it, or use `type=select`")?;
            }
            "watch_port" => {
                let port = values::port(parser, item.required_value()?)?;
                bucket.watch_port = Some(port).filter(|&port| port != OfPort::NONE);
            }
            "watch_group" => {
                bucket.watch_group = Some(GroupId::new(values::number(item.required_value()?)?));
            }
            keyword => {
                let start = item.text.as_ptr().addr() - text.as_ptr().addr();
                let actions = if keyword == "actions" { item.tail } else { &text[start..] };
                let mut context = Context::new(parser, Match::new()).for_any_packet();
                bucket.actions = context.list(actions)?.into();
                break;
            }
        }
    }
    Ok(bucket)
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "group_id={},type=", self.id)?;
        match &self.kind {
            GroupKind::All => f.write_str("all")?,
            GroupKind::Indirect => f.write_str("indirect")?,
            GroupKind::FastFailover => f.write_str("ff")?,
            GroupKind::Select(selection) => write_selection(f, selection)?,
        }
        for bucket in &self.buckets {
            write!(f, ",bucket=bucket_id:{}", bucket.id)?;
            if matches!(self.kind, GroupKind::Select(_)) {
                write!(f, ",weight:{}", bucket.weight)?;
            }
            bucket.watch_port.map_or(Ok(()), |port| write!(f, ",watch_port:{port}"))?;
            bucket.watch_group.map_or(Ok(()), |group| write!(f, ",watch_group:{group}"))?;
            write!(f, ",actions={}", Printer::default().actions(&bucket.actions))?;
        }
        Ok(())
    }
}

fn write_selection(f: &mut fmt::Formatter<'_>, selection: &Selection) -> fmt::Result {
    let (method, parameter, fields) = match selection {
        Selection::Default => return f.write_str("select"),
        Selection::DpHash(parameter) => ("dp_hash", parameter, &[][..]),
        Selection::Hash { basis, fields } => ("hash", basis, &fields[..]),
    };
    write!(f, "select,selection_method={method},selection_method_param={parameter}")?;
    for (index, &(field, mask)) in fields.iter().enumerate() {
        write!(f, "{}{}", if index == 0 { ",fields(" } else { "," }, field.name())?;
        if mask != field.full_mask() {
            write!(f, "={}", print_match::value(field, mask, field.full_mask()))?;
        }
    }
    f.write_str(if fields.is_empty() { "" } else { ")" })
}
