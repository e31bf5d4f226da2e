//! Reads actions, and checks them against the match as the switch would.

use super::error::{Parsed, Problem, may_be_new, require};
use super::items::{Item, items};
use super::matches::missing_prerequisite;
use super::{Parser, names, traced, values};
use crate::{
    Action, Controller, Effect, Field, GroupId, Match, OfPort, Prerequisite, Subfield, TableId,
    Unmodelled,
};

/// The switch's own limit, which also keeps the parser's stack shallow.
const MAX_NESTING: usize = 100;

const MODELLED: &str = "output drop normal flood all local in_port controller group resubmit \
    goto_table set_field load move copy_field push pop push_vlan pop_vlan strip_vlan mod_vlan_vid \
    mod_vlan_pcp mod_dl_src mod_dl_dst mod_nw_src mod_nw_dst mod_nw_tos mod_nw_ecn mod_nw_ttl \
    mod_tp_src mod_tp_dst set_tunnel set_tunnel64 dec_ttl set_queue pop_queue enqueue clone exit \
    ct ct_clear conjunction learn fin_timeout note meter clear_actions write_actions write_metadata \
    check_pkt_larger";

const UNMODELLED: &str = "bundle bundle_load multipath sample encap decap \
    push_mpls pop_mpls set_mpls_label set_mpls_tc set_mpls_ttl dec_mpls_ttl dec_nsh_ttl \
    delete_field debug_recirc debug_slow unroll_xlate";

/// What is known about the packet at one place in a list of actions.
pub(super) struct Context<'p> {
    pub(super) parser: Parser<'p>,
    pub(super) packet: Match,
    /// False where the match is unknown, or the switch has done the checking.
    pub(super) check_packet: bool,
    table: TableId,
    depth: usize,
    pub(super) in_ct: bool,
    pub(super) in_action_set: bool,
}

/// Where an action stands among a flow's instructions.
fn instruction_rank(action: &Action) -> u8 {
    match action {
        Action::Meter(_) => 0,
        Action::ClearActions => 2,
        Action::WriteActions(_) => 3,
        Action::WriteMetadata { .. } => 4,
        Action::GotoTable(_) => 5,
        _ => APPLIED,
    }
}

const APPLIED: u8 = 1;

impl<'p> Context<'p> {
    pub(super) fn new(parser: Parser<'p>, packet: Match) -> Self {
        let check_packet = parser.strict;
        Self {
            parser,
            packet,
            check_packet,
            table: TableId::FIRST,
            depth: 0,
            in_ct: false,
            in_action_set: false,
        }
    }

    pub(super) fn in_table(self, table: TableId) -> Self {
        Self { table, ..self }
    }

    pub(super) fn for_any_packet(self) -> Self {
        Self { check_packet: false, ..self }
    }

    /// A flow's actions and instructions.
    pub(super) fn instructions<'t>(&mut self, text: &'t str) -> Parsed<'t, Vec<Action>> {
        let mut last = None;
        let strict = self.parser.strict;
        let actions = self.checked_list(text, |action, token| {
            let rank = instruction_rank(action);
            let ordered = last
                .replace(rank)
                .is_none_or(|last| last < rank || last == APPLIED && rank == last);
            require(
                ordered || !strict,
                token,
                "this is out of order",
                "the order is meter, other actions, clear_actions, write_actions, \
                 write_metadata, goto_table; each instruction at most once",
            )
        })?;
        let is_clause = |action: &Action| matches!(action, Action::Conjunction(_));
        let mixed = actions.iter().any(is_clause)
            && actions
                .iter()
                .any(|action| !is_clause(action) && !matches!(action, Action::Note(_)));
        let cause = "a conjunction cannot stand beside other actions";
        require(!mixed, text, cause, "put them in the flow that matches `conj_id`")?;
        Ok(actions)
    }

    /// Actions nested in another action or in a bucket.
    pub(super) fn list<'t>(&mut self, text: &'t str) -> Parsed<'t, Vec<Action>> {
        require(self.depth < MAX_NESTING, text, "actions are nested too deeply", "use `resubmit`")?;
        self.depth += 1;
        let packet = self.packet.clone();
        let actions = self.checked_list(text, |action, token| {
            let nestable = instruction_rank(action) <= APPLIED;
            let nestable = nestable && !matches!(action, Action::Conjunction(_));
            require(nestable, token, "this cannot be nested", "move it to the flow's own list")
        });
        self.packet = packet;
        self.depth -= 1;
        actions
    }

    fn checked_list<'t>(
        &mut self,
        text: &'t str,
        mut check: impl FnMut(&Action, &'t str) -> Parsed<'t, ()>,
    ) -> Parsed<'t, Vec<Action>> {
        let mut actions = Vec::new();
        let mut drop = None;
        for item in items(text) {
            let item = item?;
            if item.keyword() == "drop" {
                drop = Some(item.text);
                continue;
            }
            let action = match self.action(item, &mut actions) {
                Err(problem) if problem.unmodelled && !self.parser.strict => {
                    let (name, text) = (item.keyword().into_owned(), item.text.to_owned());
                    Action::Unmodelled(Box::new(Unmodelled { name, text }))
                }
                action => action?,
            };
            check(&action, item.text)?;
            actions.push(action);
        }
        if let Some(token) = drop {
            let cause = "`drop` cannot stand beside other actions";
            require(actions.is_empty(), token, cause, "remove `drop`, or the others")?;
        }
        Ok(actions)
    }

    /// Reads one item. One that stands for several actions adds all but the last to `before`.
    fn action<'t>(&mut self, item: Item<'t>, before: &mut Vec<Action>) -> Parsed<'t, Action> {
        let value = || item.required_value();
        let bare = |action| item.no_value().map(|()| action);
        match &*item.keyword() {
            "output" => self.output(item),
            "controller" => controller(item),
            "group" => Ok(Action::Group(GroupId::new(values::number(value()?)?))),
            "resubmit" => self.resubmit(item),
            "goto_table" => {
                let table = values::table(self.parser, value()?)?;
                let cause = "`goto_table` must lead to a later table";
                // A table's name does not say how late it is.
                let is_later = table > self.table || self.parser.tables.is_some();
                require(is_later, item.text, cause, "use `resubmit(,TABLE)` to go back")?;
                Ok(Action::GotoTable(table))
            }
            "push" => Ok(Action::Push(self.source(value()?)?)),
            "pop" => Ok(Action::Pop(self.destination(value()?)?)),
            "dec_ttl" if matches!(item.value, "" | "0") => {
                let mend = "add `ip` or `ipv6` to the match, and give other frames, such as ARP, a \
                            flow without `dec_ttl`";
                let needs = self.needs(Prerequisite::Ip, item.text, "dec_ttl");
                needs.map(|()| Action::DecTtl).map_err(|problem| problem.suggest(mend))
            }
            "dec_ttl" => Err(Problem::unmodelled(item.text, "`dec_ttl` with controller ids")),
            "set_queue" => Ok(Action::SetQueue(values::number(value()?)?)),
            "pop_queue" => bare(Action::PopQueue),
            "enqueue" => {
                let (port, queue) = value()?.split_once([':', ',', 'q']).ok_or_else(|| {
                    Problem::new(item.text, "the queue is missing")
                        .suggest("write `enqueue(PORT,QUEUE)`")
                })?;
                let port = values::port(self.parser, port.trim())?;
                before.extend([
                    Action::SetQueue(values::number(queue.trim())?),
                    Action::output(port),
                ]);
                Ok(Action::PopQueue)
            }
            "clone" => Ok(Action::Clone(self.list(item.value)?.into())),
            "exit" => bare(Action::Exit),
            "ct" => self.ct(item),
            "ct_clear" => bare(Action::CtClear),
            "conjunction" => conjunction(item),
            "learn" => self.learn(item),
            "fin_timeout" => self.fin_timeout(item),
            "check_pkt_larger" => self.check_larger(item),
            "note" => Ok(Action::note(&values::bytes(item.value)?)),
            "meter" => Ok(Action::Meter(values::number(value()?)?)),
            "clear_actions" => bare(Action::ClearActions),
            "write_actions" => self.write_actions(item),
            "write_metadata" => {
                let (value, mask) = values::masked(self.parser, Field::Metadata, value()?)?;
                Ok(Action::WriteMetadata { value: value as u64, mask: mask as u64 })
            }
            "sample" if !self.parser.strict => Ok(traced::action(item, Effect::Sample)),
            "multipath" if !self.parser.strict => self.multipath(item),
            "bundle" | "bundle_load" if !self.parser.strict => self.bundle(item),
            keyword if keyword.contains("vlan") => self.vlan(item, before),
            _ => self.field_change(item, before),
        }
    }

    pub(super) fn bare_port_or_unknown<'t>(&self, item: Item<'t>) -> Parsed<'t, Action> {
        let keyword = item.keyword();
        if UNMODELLED.split_whitespace().any(|name| name == keyword) {
            return Err(Problem::unmodelled(item.text, &format!("the action `{keyword}`"))
                .suggest("do without it, or manage this bridge's flows by other means"));
        }
        // A dump writes `output:` before a name, so there a bare word is never one.
        let parser = if self.parser.strict { self.parser } else { Parser::lenient() };
        if item.text == item.key
            && let Ok(port) = values::port(parser, item.key)
        {
            return self.output_to(port, item.text);
        }
        let known = || MODELLED.split_whitespace();
        let problem = Problem::new(item.text, "unknown action").suggest_among(
            item.key,
            known(),
            "ovs-actions(7) lists the actions",
        );
        Err(problem.unmodelled_if(may_be_new(&keyword, known())))
    }

    fn output<'t>(&self, item: Item<'t>) -> Parsed<'t, Action> {
        let value = item.required_value()?;
        if value.contains("max_len=") {
            return match self.parser.strict {
                true => Err(Problem::unmodelled(item.text, "output of a cut packet")),
                false => self.truncation(item),
            };
        }
        if OfPort::from_reserved_name(value).is_none() && values::is_subfield(value) {
            return Ok(Action::OutputField(self.source(value)?));
        }
        self.output_to(values::port(self.parser, value)?, item.text)
    }

    fn output_to<'t>(&self, port: OfPort, token: &'t str) -> Parsed<'t, Action> {
        let usable = !self.parser.strict || !matches!(port, OfPort::NONE | OfPort::UNSET);
        require(usable, token, "nothing can be sent to this port", "name a port, or use `drop`")?;
        Ok(Action::output(port))
    }

    fn resubmit<'t>(&self, item: Item<'t>) -> Parsed<'t, Action> {
        let mut parts = item
            .value
            .splitn(3, ',')
            .map(str::trim)
            .map(|part| Some(part).filter(|part| !part.is_empty()));
        let port =
            parts.next().flatten().map(|port| values::port(self.parser, port)).transpose()?;
        let port = port.filter(|&port| port != OfPort::IN_PORT);
        let table = parts.next().flatten().filter(|&table| table != "255");
        let table = table.map(|table| values::table(self.parser, table)).transpose()?;
        let ct = parts.next().flatten();
        if let Some(word) = ct {
            require(word.eq_ignore_ascii_case("ct"), word, "unknown argument", "write `ct`")?;
            self.needs(Prerequisite::Ct, item.text, "resubmit")?;
        }
        let given = port.is_some() || table.is_some();
        require(given, item.text, "this needs a port or a table", "write `resubmit(,TABLE)`")?;
        Ok(Action::Resubmit { port, table, ct: ct.is_some() })
    }

    fn write_actions<'t>(&mut self, item: Item<'t>) -> Parsed<'t, Action> {
        self.in_action_set = true;
        let actions = self.list(item.value);
        self.in_action_set = false;
        let actions = actions?;
        let is_barred = |action: &&Action| match action {
            Action::Controller(controller) => !controller.is_plain(),
            Action::OutputField(_) | Action::Push(_) | Action::Pop(_) | Action::PopQueue => true,
            Action::Clone(_) | Action::Exit | Action::Learn(_) | Action::Note(_) => true,
            Action::CheckLarger { .. } => true,
            action => matches!(action, Action::FinTimeout { .. } | Action::Meter(_)),
        };
        match actions.iter().find(is_barred).filter(|_| self.parser.strict) {
            Some(action) => {
                Err(Problem::new(item.text, format!("an action set cannot hold `{action}`"))
                    .suggest("move it out of `write_actions`"))
            }
            None => Ok(Action::WriteActions(actions.into())),
        }
    }

    fn check_larger<'t>(&self, item: Item<'t>) -> Parsed<'t, Action> {
        let form = "write `check_pkt_larger(LENGTH)->FIELD[BIT]`";
        let (_, result) = (item.text.split_once("->"))
            .ok_or_else(|| Problem::new(item.text, "the result has no place").suggest(form))?;
        let result = self.destination(result.trim())?;
        require(result.bits() == 1, item.text, "the result is one bit", form)?;
        Ok(Action::CheckLarger { length: values::number(item.value)?, result })
    }

    fn fin_timeout<'t>(&self, item: Item<'t>) -> Parsed<'t, Action> {
        self.needs(Prerequisite::Tcp, item.text, "fin_timeout")?;
        let (mut idle, mut hard) = (0, 0);
        for argument in items(item.value) {
            let argument = argument?;
            match &*argument.keyword() {
                "idle_timeout" => idle = values::number(argument.required_value()?)?,
                "hard_timeout" => hard = values::number(argument.required_value()?)?,
                _ => return Err(argument.unknown("argument", &["idle_timeout", "hard_timeout"])),
            }
        }
        Ok(Action::FinTimeout { idle, hard })
    }

    pub(super) fn needs<'t>(
        &self,
        what: Prerequisite,
        token: &'t str,
        name: &str,
    ) -> Parsed<'t, ()> {
        if self.check_packet && !self.packet.implies(what) {
            return Err(missing_prerequisite(token, name, what));
        }
        Ok(())
    }

    /// Bits that an action reads.
    pub(super) fn source<'t>(&self, text: &'t str) -> Parsed<'t, Subfield> {
        let bits = values::subfield(text)?;
        let field = bits.field();
        require(field.header().is_some(), text, "actions cannot read this field", "use another")?;
        self.needs(field.prerequisite(), text, field.name()).map(|()| bits)
    }

    /// Bits that an action writes.
    pub(super) fn destination<'t>(&self, text: &'t str) -> Parsed<'t, Subfield> {
        let bits = values::subfield(text)?;
        self.check_writable(bits.field(), text).map(|()| bits)
    }

    pub(super) fn check_writable<'t>(&self, field: Field, token: &'t str) -> Parsed<'t, ()> {
        let cause = format!("`{}` cannot be changed", field.name());
        require(field.is_writable(), token, &cause, "write to a register instead")?;
        require(
            self.in_ct || !matches!(field, Field::CtMark | Field::CtLabel),
            token,
            "a connection's mark and label can be changed only as it is committed",
            "put this inside `ct(commit,exec(...))`",
        )?;
        let needs = if field == Field::VlanVid { Prerequisite::Vlan } else { field.prerequisite() };
        self.needs(needs, token, field.name())
    }
}

fn conjunction(item: Item<'_>) -> Parsed<'_, Action> {
    let parts = item.value.split_once(',').and_then(|(id, rest)| Some((id, rest.split_once('/')?)));
    let (id, (clause, clauses)) = parts.ok_or_else(|| {
        Problem::new(item.text, "a conjunction has an id, a clause and a number of clauses")
            .suggest("write, say, `conjunction(7,1/2)`")
    })?;
    let (clause, clauses) = (values::number(clause.trim())?, values::number(clauses.trim())?);
    require(
        (2..=64).contains(&clauses) && (1..=clauses).contains(&clause),
        item.text,
        "there is no such clause",
        "a conjunction has 2 to 64 clauses, numbered from 1",
    )?;
    Ok(Action::conjunction(values::number(id.trim())?, clause, clauses))
}

fn controller(item: Item<'_>) -> Parsed<'_, Action> {
    const ARGUMENTS: [&str; 6] = ["max_len", "id", "reason", "userdata", "pause", "meter_id"];
    let mut controller = Controller::default();
    if item.value.starts_with(|c: char| c.is_ascii_digit()) {
        controller.max_len = values::number(item.value)?;
        return Ok(Action::Controller(Box::new(controller)));
    }
    for argument in items(item.value) {
        let argument = argument?;
        let value = || argument.required_value();
        match &*argument.keyword() {
            "max_len" => controller.max_len = values::number(value()?)?,
            "id" => controller.id = values::number(value()?)?,
            "userdata" => controller.userdata = values::bytes(argument.value)?,
            "pause" => controller.pause = true,
            "meter_id" => controller.meter = Some(values::number(value()?)?).filter(|&id| id != 0),
            // The switch's own flow for a miss has a reason with no name.
            "reason" if argument.value.is_empty() => controller.reason = 0,
            "reason" => {
                let reason = Item { key: value()?, ..argument };
                let index = names::REASONS.iter().position(|&name| name == reason.keyword());
                controller.reason =
                    index.ok_or_else(|| reason.unknown("reason", &names::REASONS))? as u8;
            }
            _ => return Err(argument.unknown("argument of `controller`", &ARGUMENTS)),
        }
    }
    Ok(Action::Controller(Box::new(controller)))
}
