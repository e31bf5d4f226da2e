//! Groups.

use std::hash::{DefaultHasher, Hash, Hasher};

use flowsnap_flow::{Action, Bucket, Field, GroupId, GroupKind, OfPort, Selection};

use super::action_set::REASON_GROUP;
use super::tables::Next;
use super::{Halt, Suspension, Walk};
use crate::select::InstalledGroup;
use crate::{DropReason, Event, Observer, Subject};

/// Groups that name groups can fan out without ever resubmitting; this bounds that work.
const MAX_BUCKETS: usize = 1 << 16;
const MAX_LIVENESS_DEPTH: u8 = 32;

impl<'a, O: Observer> Walk<'a, O> {
    #[inline(never)]
    pub(super) fn group(&mut self, id: GroupId) -> Next {
        if !self.within_limits() {
            return Next::Continue;
        }
        let Some(installed) = self.installed_group(id) else {
            self.give_up(&format!("the buckets of `group:{id}` were not given"));
            return Next::EndList;
        };
        self.output.blame = DropReason::NoBucket(id);
        let buckets = &installed.group.buckets;
        let chosen = match &installed.group.kind {
            GroupKind::FastFailover => buckets.iter().find(|bucket| self.is_live(bucket, 0)),
            GroupKind::Select(selection) => self.select(installed, selection),
            _ => {
                let is_last = self.place.is_last;
                for (index, bucket) in buckets.iter().enumerate() {
                    self.place.is_last = is_last && index + 1 == buckets.len();
                    self.run_bucket(id, bucket);
                }
                None
            }
        };
        chosen.into_iter().for_each(|bucket| self.run_bucket(id, bucket));
        Next::Continue
    }

    fn installed_group(&mut self, id: GroupId) -> Option<&'a InstalledGroup> {
        self.observer.consult(Subject::Group(self.place.bridge.id(), id));
        self.place.bridge.group(id)
    }

    fn select(&mut self, installed: &'a InstalledGroup, how: &Selection) -> Option<&'a Bucket> {
        let InstalledGroup { group, slots } = installed;
        if let Selection::Hash { fields, .. } = how
            && self.place.bridge.may_assume
        {
            return self.select_by_fields(&group.buckets, fields);
        }
        if slots.is_empty() {
            // The switch hashes fields with a function that depends on how it was built.
            let mut live = group.buckets.iter().filter(|bucket| self.is_live(bucket, 0));
            let (first, second) = (live.next(), live.next());
            if second.is_some() {
                let id = group.id;
                self.give_up(&format!("`group:{id}` hashes packet fields, which is not modelled"));
            }
            return first;
        }
        if self.packet.key.get(Field::DpHash) == 0 {
            // Zero means that no hash was computed, which the recirculation id already tells.
            let (symmetric, basis) = match *how {
                Selection::DpHash(parameter) => (parameter >> 32 == 1, parameter as u32),
                _ => (true, 0),
            };
            self.observe(Event::Hash(group.id));
            self.halt = Some(Halt::Suspend(Suspension::Hash { symmetric, basis }));
            self.suspend(&[Action::Group(group.id)]);
            return None;
        }
        let start = self.packet.get_masked(Field::DpHash, slots.len() as u128 - 1) as usize;
        let order = slots[start..].iter().chain(&slots[..start]);
        order.map(|&index| &group.buckets[index]).find(|bucket| self.is_live(bucket, 0))
    }

    /// Each bucket scores the packet by its own id, so it keeps its packets while others come and go.
    fn select_by_fields(
        &mut self,
        buckets: &'a [Bucket],
        fields: &[(Field, u128)],
    ) -> Option<&'a Bucket> {
        let mut packet = DefaultHasher::new();
        for &(field, mask) in fields {
            if self.packet.has(field.prerequisite()) {
                self.packet.get_masked(field, mask).hash(&mut packet);
            }
        }
        buckets.iter().max_by_key(|bucket| {
            let mut score = packet.clone();
            bucket.id.hash(&mut score);
            score.finish()
        })
    }

    /// A port that exists is up, unless a live switch has said otherwise.
    pub(super) fn is_up(&mut self, port: OfPort) -> bool {
        let bridge = self.place.bridge;
        let exists =
            port == OfPort::CONTROLLER || self.port(port).is_some() || bridge.assumes_port(port);
        exists && bridge.condition(port).is_none_or(|condition| !condition.is_down)
    }

    fn is_live(&mut self, bucket: &Bucket, depth: u8) -> bool {
        self.spent.buckets += 1;
        if depth == MAX_LIVENESS_DEPTH || self.spent.buckets > MAX_BUCKETS {
            return false;
        }
        let watched = bucket.watch_group.and_then(|id| self.installed_group(id));
        let watched = watched.map_or(&[][..], |installed| &installed.group.buckets);
        bucket.watch_port.is_none() && bucket.watch_group.is_none()
            || bucket.watch_port.is_some_and(|port| self.is_up(port))
            || watched.iter().any(|bucket| self.is_live(bucket, depth + 1))
    }

    fn run_bucket(&mut self, group: GroupId, bucket: &'a Bucket) {
        self.spent.buckets += 1;
        if self.halt.is_none() && self.spent.buckets > MAX_BUCKETS {
            self.fail(DropReason::TooManyResubmits);
        }
        if self.halt.is_some() {
            return;
        }
        self.observe(Event::Bucket(group, bucket.id));
        let (key, place) = (self.packet.key.clone(), self.place);
        self.place.recursion += 1;
        self.place.depth += 1;
        self.place.reason = REASON_GROUP;
        self.run_as_set(bucket.actions.iter());
        self.settle_suspension();
        (self.packet.key, self.place) = (key, place);
        self.halt = self.halt.filter(|&halt| halt != Halt::Exit);
    }
}
