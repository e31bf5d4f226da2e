//! What each action does.

use flowsnap_flow::protocol::vlan;
use flowsnap_flow::{Action, Field, Learn, LearnSource, LearnSpec, OfPort, Prerequisite, Subfield};

use super::packet::Tag;
use super::tables::{Jump, Next};
use super::{Halt, Walk};
use crate::{DatapathAction, Event, Observer};

const LAST_TTL: &str = "the TTL ran out, so `dec_ttl` hands the packet to the controller, and the \
                        rest of its flow does not run";
const NO_TTL: &str = "the TTL ran out, so `dec_ttl` hands the packet to the controller; it is 0 in a \
                      packet that omits `nw_ttl`";

impl<'a, O: Observer> Walk<'a, O> {
    /// The few actions that pipelines are mostly made of are handled in line.
    #[inline]
    pub(super) fn step(&mut self, action: &'a Action) -> Next {
        match *action {
            Action::Resubmit { port, table, ct } => {
                let table = table.unwrap_or(self.place.table);
                Next::Jump(Jump { table, port, original_tuple: ct })
            }
            Action::GotoTable(table) => Next::Jump(Jump::to(table)),
            Action::SetField(ref set) => {
                if set.field().is_register() {
                    self.packet.key.set_masked(set.field(), set.value(), set.mask());
                } else if self.can_write(set.field()) {
                    self.packet.set(set.field(), set.value(), set.mask());
                }
                Next::Continue
            }
            Action::DecTtl => self.decrement_ttl(),
            Action::Group(id) => self.group(id),
            Action::CheckLarger { length, result } => self.check_larger(length, result),
            _ => {
                self.apply(action);
                Next::Continue
            }
        }
    }

    #[inline(never)]
    fn apply(&mut self, action: &'a Action) {
        match action {
            Action::Output(port) => self.output(*port),
            Action::OutputField(bits) => self.output_field(*bits),
            Action::Controller(controller) => self.controller(controller),
            Action::Clone(actions) => self.run_on_copy(actions),
            Action::Ct(ct) => self.track(ct),
            Action::CtClear => self.untrack(),
            Action::Exit => (self.halt, self.leaked_exit) = (Some(Halt::Exit), true),
            Action::Meter(id) => {
                self.output.meters.push((*id, self.place.bridge.id()));
                self.emit(DatapathAction::Meter(*id));
            }
            Action::ClearActions => self.clear_actions(),
            Action::WriteActions(actions) => self.write_actions(actions),
            Action::Traced(action) => self.follow(action),
            Action::Note(_) | Action::Conjunction(_) => {}
            _ => self.edit(action),
        }
    }

    /// The actions that touch only the packet and the stack.
    #[inline(never)]
    fn edit(&mut self, action: &Action) {
        let present = u128::from(vlan::PRESENT);
        match *action {
            Action::Move { src, dst } => {
                if self.can_write(dst.field()) && self.packet.has(src.field().prerequisite()) {
                    let value = self.packet.read(src);
                    self.packet.write(dst, value);
                }
            }
            Action::Push(bits) => self.stack.values.push(self.packet.read(bits)),
            Action::Pop(bits) => self.pop(bits),
            Action::PushVlan(tpid) => self.packet.push_tag(tpid),
            Action::PopVlan => self.packet.pop_tag(),
            Action::SetVlanVid(id) => self.packet.set(Field::VlanVid, present | u128::from(id), !0),
            Action::SetVlanPcp(pcp) => {
                self.packet.set(Field::VlanTci, present, present);
                self.packet.set(Field::VlanPcp, pcp.into(), !0);
            }
            Action::SetQueue(queue) => self.packet.set(Field::SkbPriority, queue.into(), !0),
            Action::PopQueue => {
                self.packet.set(Field::SkbPriority, self.input.get(Field::SkbPriority), !0);
            }
            Action::WriteMetadata { value, mask } => {
                self.packet.set(Field::Metadata, value.into(), mask.into());
            }
            Action::Learn(ref learn) => self.mark_learned(learn),
            Action::FinTimeout { .. } => self.packet.mark(Field::IpProto, !0),
            _ => self.unmodelled(action),
        }
    }

    /// Whether the packet has the field, and changes to it are modelled.
    #[inline]
    fn can_write(&mut self, field: Field) -> bool {
        use Prerequisite::{Arp, Ip, Ipv4, Ipv6, Mpls, None};
        match field.prerequisite() {
            None => true,
            other if !self.packet.has(other) => false,
            Mpls => {
                self.unmodelled(&field);
                false
            }
            Ip | Ipv4 | Ipv6 | Arp => {
                // The datapath is told of no change to a packet whose protocol is zero.
                self.packet.mark(Field::IpProto, !0);
                true
            }
            _ => true,
        }
    }

    /// With nothing on the stack, the switch logs an error and goes on.
    fn pop(&mut self, bits: Subfield) {
        if self.stack.values.len() > self.stack.floor
            && let Some(value) = self.stack.values.pop()
            && self.can_write(bits.field())
        {
            self.packet.write(bits, value);
        }
    }

    fn output_field(&mut self, bits: Subfield) {
        match u16::try_from(self.packet.read(bits)) {
            Ok(number) => self.output(OfPort::new(number)),
            Err(_) => self.output(OfPort::NONE),
        }
    }

    fn decrement_ttl(&mut self) -> Next {
        const INVALID_TTL: u8 = 2;
        if !self.packet.is_ip() {
            return Next::Continue;
        }
        self.packet.mark(Field::IpProto, !0);
        let ttl = self.packet.get(Field::IpTtl);
        if ttl <= 1 {
            self.observe(Event::Note(if ttl == 0 { NO_TTL } else { LAST_TTL }));
            self.send_to_controller(INVALID_TTL, 0, u16::MAX, &[]);
            return Next::EndList;
        }
        self.packet.set(Field::IpTtl, ttl - 1, !0);
        Next::Continue
    }

    /// The switch leaves the choice to the datapath. Here it is made at once, and the mask takes the
    /// length's bits down to the first that decides.
    #[inline(never)]
    fn check_larger(&mut self, limit: u16, result: Subfield) -> Next {
        const TAG: u16 = 4;
        let length = self.input.get(Field::PktLen) as u16;
        if length == 0 && !self.place.bridge.may_assume {
            self.packet.mark(Field::PktLen, !0);
            if self.observer.follows_both_lengths() {
                return Next::BothWays(limit, result);
            }
            self.give_up("`check_pkt_larger` asks for the frame's length: give it a `pkt_len`");
            return Next::EndList;
        }
        self.packet.mark_tags();
        let tags = |key| Tag::both(key).iter().filter(|tag| tag.is_present()).count() as u16;
        let limit = limit.saturating_add(TAG * tags(self.input));
        let limit = limit.saturating_sub(TAG * tags(&self.packet.key));
        let mut undecisive = (length ^ limit).checked_ilog2().unwrap_or(0);
        if !self.place.bridge.may_assume {
            // A length that is not given must not fall inside the mask.
            undecisive = undecisive.min(length.ilog2());
        }
        self.packet.mark(Field::PktLen, u128::from(u16::MAX << undecisive));
        Next::OneWay(result, length > limit)
    }

    /// Nothing is learned, but packets that would teach different flows are kept apart.
    fn mark_learned(&mut self, learn: &Learn) {
        for spec in &learn.specs {
            if let LearnSpec::Match(_, LearnSource::Field(bits))
            | LearnSpec::Load(_, LearnSource::Field(bits))
            | LearnSpec::Output(bits) = *spec
            {
                self.packet.read(bits);
            }
        }
    }

    /// Runs actions, and then the action set, on a copy of the packet, its stack and its set.
    ///
    /// Most changes are undone by setting the old values again. Where that cannot be, as after
    /// address translation, the datapath is told to make a real copy.
    #[inline(never)]
    pub(super) fn run_on_copy(&mut self, actions: &'a [Action]) {
        let (key, action_set) = (self.packet.key.clone(), self.action_set.clone());
        let (floor, top) = (self.stack.floor, self.stack.values.len());
        self.stack.values.extend_from_within(floor..);
        self.stack.floor = top;
        let irreversible = |action: &Action| matches!(action, Action::Ct(_) | Action::Meter(_));
        if self.place.is_last || !actions.iter().any(irreversible) {
            self.run(actions);
            self.finish_part();
        } else {
            self.run_on_datapath_copy(actions);
        }
        self.stack.values.truncate(top);
        self.stack.floor = floor;
        (self.packet.key, self.action_set) = (key, action_set);
    }

    #[inline(never)]
    fn run_on_datapath_copy(&mut self, actions: &'a [Action]) {
        self.commit();
        let (wire, start) = (self.wire.clone(), self.output.actions.len());
        self.emit(DatapathAction::Clone(0));
        self.place.is_last = true;
        self.run(actions);
        self.finish_part();
        self.place.is_last = false;
        match self.output.actions.len() - start - 1 {
            0 => self.output.actions.truncate(start),
            length => self.output.actions[start] = DatapathAction::Clone(length),
        }
        self.wire = wire;
    }
}
