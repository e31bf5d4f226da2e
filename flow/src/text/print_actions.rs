//! Writes actions and flows.

use std::fmt;

use super::print_match::{hex, value};
use super::{Printer, names};
use crate::{Action, Controller, Field, Flow, FlowKey, SetField, Subfield, TableId};

impl Printer<'_> {
    pub(super) fn write_flow(self, f: &mut fmt::Formatter<'_>, flow: &Flow) -> fmt::Result {
        if flow.cookie != 0 {
            write!(f, "cookie={:#x},", flow.cookie)?;
        }
        let numbers = [
            ("idle_timeout", flow.idle_timeout),
            ("hard_timeout", flow.hard_timeout),
            ("importance", flow.importance),
        ];
        for (name, number) in numbers.iter().filter(|(_, number)| *number != 0) {
            write!(f, "{name}={number},")?;
        }
        for (name, _) in names::FLOW_FLAGS.iter().filter(|(_, flag)| flow.flags.contains(*flag)) {
            write!(f, "{name},")?;
        }
        self.write_key(f, &flow.key)?;
        f.write_str(" actions=")?;
        self.write_actions(f, &flow.actions)
    }

    fn write_key(self, f: &mut fmt::Formatter<'_>, key: &FlowKey) -> fmt::Result {
        let comma = if key.matches.is_empty() { "" } else { "," };
        write!(f, "table={},priority={}{comma}", self.table(key.table), key.priority)?;
        self.write_match(f, &key.matches, false)
    }

    pub(super) fn write_actions(
        self,
        f: &mut fmt::Formatter<'_>,
        actions: &[Action],
    ) -> fmt::Result {
        let Some((first, rest)) = actions.split_first() else { return f.write_str("drop") };
        self.write_action(f, first)?;
        rest.iter()
            .try_for_each(|action| f.write_str(",").and_then(|()| self.write_action(f, action)))
    }

    fn write_action(self, f: &mut fmt::Formatter<'_>, action: &Action) -> fmt::Result {
        match action {
            Action::Output(port) if port.is_reserved() => write!(f, "{port}"),
            Action::Output(port) => write!(f, "output:{}", self.port(*port)),
            Action::OutputField(bits) => write!(f, "output:{bits}"),
            Action::Controller(controller) => write_controller(f, controller),
            Action::Group(group) => write!(f, "group:{group}"),
            Action::Resubmit { port, table, ct } => {
                let port = port.map(|port| self.port(port).to_string()).unwrap_or_default();
                let table = table.map(|table| self.table(table)).unwrap_or_default();
                write!(f, "resubmit({port},{table}{})", if *ct { ",ct" } else { "" })
            }
            Action::SetField(set) => write_set_field(f, set),
            Action::Move { src, dst } => write!(f, "move:{src}->{dst}"),
            Action::Push(bits) => write!(f, "push:{bits}"),
            Action::Pop(bits) => write!(f, "pop:{bits}"),
            Action::PushVlan(kind) => write!(f, "push_vlan:{kind:#06x}"),
            Action::PopVlan => f.write_str("pop_vlan"),
            Action::SetVlanVid(id) => write!(f, "mod_vlan_vid:{id}"),
            Action::SetVlanPcp(pcp) => write!(f, "mod_vlan_pcp:{pcp}"),
            Action::DecTtl => f.write_str("dec_ttl"),
            Action::SetQueue(queue) => write!(f, "set_queue:{queue}"),
            Action::PopQueue => f.write_str("pop_queue"),
            Action::Clone(actions) => write!(f, "clone({})", self.actions(actions)),
            Action::Exit => f.write_str("exit"),
            Action::Ct(ct) => self.write_naming_table(f, ct, ct.table),
            Action::CtClear => f.write_str("ct_clear"),
            Action::Conjunction(c) => write!(f, "conjunction({},{}/{})", c.id, c.clause, c.clauses),
            Action::Learn(learn) => self.write_naming_table(f, learn, Some(learn.table)),
            Action::FinTimeout { idle, hard } => {
                write!(f, "fin_timeout(idle_timeout={idle},hard_timeout={hard})")
            }
            Action::CheckLarger { length, result } => {
                write!(f, "check_pkt_larger({length})->{result}")
            }
            Action::Note(bytes) => write!(f, "note:{}", dotted(bytes)),
            Action::Meter(meter) => write!(f, "meter:{meter}"),
            Action::ClearActions => f.write_str("clear_actions"),
            Action::WriteActions(actions) => write!(f, "write_actions({})", self.actions(actions)),
            Action::WriteMetadata { value, mask } => {
                write!(
                    f,
                    "write_metadata:{}",
                    Field::Metadata.display((*value).into(), (*mask).into())
                )
            }
            Action::GotoTable(table) => write!(f, "goto_table:{}", self.table(*table)),
            Action::Unmodelled(action) => f.write_str(&action.text),
            Action::Traced(action) => f.write_str(&action.text),
        }
    }

    fn write_naming_table(
        self,
        f: &mut fmt::Formatter<'_>,
        action: &dyn fmt::Display,
        table: Option<TableId>,
    ) -> fmt::Result {
        let Some(table) = table.filter(|_| self.tables.is_some()) else { return action.fmt(f) };
        let [number, name] = [table.to_string(), self.table(table)].map(|it| format!("table={it}"));
        f.write_str(&action.to_string().replacen(&number, &name, 1))
    }
}

fn dotted(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(".")
}

fn write_controller(f: &mut fmt::Formatter<'_>, controller: &Controller) -> fmt::Result {
    if controller.is_plain() {
        return write!(f, "CONTROLLER:{}", controller.max_len);
    }
    let mut parts = Vec::new();
    if controller.reason != Controller::REASON_ACTION {
        let name = names::REASONS.get(usize::from(controller.reason));
        parts.push(
            name.map_or(format!("reason={}", controller.reason), |name| format!("reason={name}")),
        );
    }
    parts.extend(
        (controller.max_len != u16::MAX).then(|| format!("max_len={}", controller.max_len)),
    );
    parts.extend((controller.id != 0).then(|| format!("id={}", controller.id)));
    if !controller.userdata.is_empty() {
        parts.push(format!("userdata={}", dotted(&controller.userdata)));
    }
    parts.extend(controller.pause.then(|| "pause".to_owned()));
    parts.extend(controller.meter.map(|meter| format!("meter_id={meter}")));
    write!(f, "controller({})", parts.join(","))
}

fn write_set_field(f: &mut fmt::Formatter<'_>, set: &SetField) -> fmt::Result {
    let field = set.field();
    // `set_field` takes a mask only where a match does, and would set all of a tunnel option.
    if set.mask() == 0 || (field.is_maskable() || set.is_exact()) && field != Field::TunMetadata0 {
        let name = match field {
            Field::EthSrc | Field::EthDst | Field::Ipv4Src | Field::Ipv4Dst => field.names()[1],
            _ => field.name(),
        };
        return write!(f, "set_field:{}->{name}", value(field, set.value(), set.mask()));
    }
    let (mut rest, mut separator) = (set.mask(), "");
    while rest != 0 {
        let offset = rest.trailing_zeros();
        let run = Subfield::new(field, offset as u8, (rest >> offset).trailing_ones() as u8);
        write!(f, "{separator}load:{}->{run}", hex((set.value() & run.mask()) >> offset))?;
        (rest, separator) = (rest & !run.mask(), ",");
    }
    Ok(())
}

impl fmt::Display for Subfield {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = self.field();
        let header = field.headers().min_by_key(|header| header.class);
        f.write_str(header.map_or(field.name(), |header| header.name))?;
        match (self.offset(), self.bits()) {
            _ if *self == field.whole() && field != Field::TunMetadata0 => f.write_str("[]"),
            (bit, 1) => write!(f, "[{bit}]"),
            (low, bits) => write!(f, "[{low}..{}]", low + (bits - 1)),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printer::default().write_action(f, self)
    }
}

impl fmt::Display for FlowKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printer::default().write_key(f, self)
    }
}

impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printer::default().write_flow(f, self)
    }
}
