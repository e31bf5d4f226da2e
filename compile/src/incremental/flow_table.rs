//! The flows of one bridge, each with those who want it.
//!
//! A switch knows a flow by its table, priority and match, and a second flow with that key silently
//! replaces the first. But two rules may well want the same key, and one address may be a clause of
//! many conjunctions. So the table keeps every *wish* for a key, and derives the flow from them in a
//! fixed order: the result depends on who wants what, never on who came first, and the flow goes
//! only with its last owner.
//!
//! The table is persistent. An edit costs O(log flows + owners of its key), and so does finding it
//! again with [`FlowTable::changes_since`].

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::sync::Arc;
use std::{ptr, slice};

use flowsnap_engine::Map;
use flowsnap_flow::{Action, Definition, Field, Flow, FlowKey, Group, Meter, Need};

use crate::Origin;

/// A flow with more conjunction actions than about 4,090 fits in no OpenFlow message.
const CLAUSES_IN_A_FLOW: usize = 2048;

/// A register that is always zero. Clauses that overflow a flow go on in flows that also test some
/// of its bits: those have keys of their own, and match the very same packets.
pub(crate) const ALWAYS_ZERO: Field = Field::Reg15;

/// A bridge's groups and meters, each with its one owner.
pub type Definitions = Map<Need, Arc<(Definition, Origin)>>;

/// The flows of one bridge, and the groups and meters that they use.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FlowTable {
    entries: Map<ByKey, Entry>,
    definitions: Definitions,
}

/// One step from an older table to a newer one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FlowChange<'a> {
    /// This flow is new, or replaces another with its key.
    Put(&'a Arc<Flow>),
    /// This flow is gone.
    Remove(&'a Arc<Flow>),
}

/// One owner's wish for a flow.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Wish {
    pub(crate) origin: Origin,
    pub(crate) flow: Arc<Flow>,
}

/// Whether something is being taken out or put in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sign {
    Minus,
    Plus,
}

impl Sign {
    /// What is counted with this sign, of what there was and what there is.
    pub(crate) fn choose<T>(self, old: T, new: T) -> T {
        if self == Self::Plus { new } else { old }
    }
}

/// A wish that is made or withdrawn.
#[derive(Debug)]
pub(crate) struct Edit {
    pub(crate) sign: Sign,
    pub(crate) wish: Wish,
}

/// All the edits of one bridge.
#[derive(Debug, Default)]
pub(crate) struct Edits {
    pub(crate) flows: Vec<Edit>,
    pub(crate) definitions: Vec<(Sign, (Definition, Origin))>,
}

/// The groups and meters of `table`, in a form that can be compared with another table's.
pub fn definitions(table: &FlowTable) -> &Definitions {
    &table.definitions
}

impl Edit {
    /// The order in which [`FlowTable::apply`] takes edits. It is quicker to sort these than whole edits.
    pub(crate) fn key(&self) -> ByKey {
        ByKey(Arc::clone(&self.wish.flow))
    }
}

impl FlowTable {
    /// The number of flows.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no flows.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The flows, by rising key.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Arc<Flow>> {
        self.entries.values().map(Entry::flow)
    }

    /// The flow with this key.
    pub fn get(&self, key: &FlowKey) -> Option<&Arc<Flow>> {
        self.entries.get(key).map(Entry::flow)
    }

    /// The groups, by rising number.
    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.definitions.values().filter_map(|owned| match &owned.0 {
            Definition::Group(group) => Some(group),
            Definition::Meter(_) => None,
        })
    }

    /// The meters, by rising number.
    pub fn meters(&self) -> impl Iterator<Item = &Meter> {
        self.definitions.values().filter_map(|owned| match &owned.0 {
            Definition::Meter(meter) => Some(meter),
            Definition::Group(_) => None,
        })
    }

    /// Who wants the flow with this key, in a fixed order.
    pub fn origins(&self, key: &FlowKey) -> impl Iterator<Item = &Origin> + use<'_> {
        self.wishes(key).iter().map(|wish| &wish.origin)
    }

    /// Who wants the flow with this key as a clause of conjunction `id`, in a fixed order.
    pub(crate) fn clause_origins(
        &self,
        key: &FlowKey,
        id: u32,
    ) -> impl Iterator<Item = &Origin> + use<'_> {
        let is_clause =
            move |action: &Action| matches!(action, Action::Conjunction(c) if c.id == id);
        let wishes = self.wishes(key).iter();
        wishes.filter(move |wish| wish.flow.actions.iter().any(is_clause)).map(|wish| &wish.origin)
    }

    /// What turns `older` into this table, by rising key.
    pub fn changes_since<'a>(&'a self, older: &'a Self) -> impl Iterator<Item = FlowChange<'a>> {
        older.entries.diff(&self.entries).filter_map(|change| match (change.old, change.new) {
            (Some(old), Some(new)) if old.flow() == new.flow() => None,
            (_, Some(new)) => Some(FlowChange::Put(new.flow())),
            (old, None) => old.map(|old| FlowChange::Remove(old.flow())),
        })
    }

    /// Takes in `edits`, whose flows are sorted by [`Edit::key`].
    pub(crate) fn apply(&mut self, Edits { flows: edits, mut definitions }: Edits) {
        // A number may pass from one owner to another, so all leave before any comes.
        definitions.sort_by_key(|(sign, _)| *sign == Sign::Plus);
        for (sign, owned) in definitions {
            self.definitions.set(&owned.0.id(), (sign == Sign::Plus).then(|| Arc::new(owned)));
        }
        let (mut edits, mut of_a_key) = (edits.into_iter().peekable(), Vec::new());
        while let Some(edit) = edits.next() {
            let is_last = edits.peek().is_none_or(|next| next.wish.flow.key != edit.wish.flow.key);
            if is_last && of_a_key.is_empty() {
                self.apply_alone(edit);
                continue;
            }
            of_a_key.push(edit);
            if is_last {
                self.apply_to_a_key(&of_a_key);
                of_a_key.clear();
            }
        }
    }

    /// Most keys have one owner, who comes or goes. Taking that for granted saves a search; if it
    /// proves wrong, the entry is put back.
    fn apply_alone(&mut self, Edit { sign, wish }: Edit) {
        let (other, wish) = match sign {
            Sign::Plus => {
                let key = ByKey(Arc::clone(&wish.flow));
                let Some(other) = self.entries.insert(key, Entry::Alone(wish)) else { return };
                let wish = self.wishes(&other.flow().key)[0].clone();
                (Some(other), wish)
            }
            Sign::Minus => match self.entries.remove(&wish.flow.key) {
                Some(Entry::Alone(only)) if only == wish => return,
                other => (other, wish),
            },
        };
        if let Some(other) = other {
            self.entries.insert(ByKey(Arc::clone(other.flow())), other);
        }
        self.apply_to_a_key(&[Edit { sign, wish }]);
    }

    fn apply_to_a_key(&mut self, edits: &[Edit]) {
        let key = &edits[0].wish.flow.key;
        let old = self.wishes(key);
        let new = edited(old, edits);
        if *old == *new {
            return;
        }
        // Those that overflow have keys of their own. The first is replaced, if it is still wanted.
        for flow in flows_for(old).into_iter().skip((!new.is_empty()).into()) {
            self.entries.remove(&flow.key);
        }
        for flow in flows_for(&new) {
            let entry = match &*new {
                [only] => Entry::Alone(only.clone()),
                _ => Entry::Shared(Arc::clone(&flow), Arc::clone(&new)),
            };
            self.entries.insert(ByKey(flow), entry);
        }
    }

    fn wishes(&self, key: &FlowKey) -> &[Wish] {
        self.entries.get(key).map_or(&[], Entry::wishes)
    }
}

/// The sorted list `wishes` after `edits`. One wish may stand in it several times.
fn edited(wishes: &[Wish], edits: &[Edit]) -> Arc<[Wish]> {
    let with = |sign| edits.iter().filter(move |edit| edit.sign == sign).map(|edit| &edit.wish);
    if with(Sign::Minus).eq(wishes) && with(Sign::Plus).nth(1).is_none() {
        return with(Sign::Plus).cloned().collect();
    }
    let mut made: Vec<_> = wishes.iter().chain(with(Sign::Plus)).collect();
    let mut withdrawn: Vec<_> = with(Sign::Minus).collect();
    made.sort();
    withdrawn.sort();
    let mut withdrawn = withdrawn.into_iter().peekable();
    let left = made.into_iter().filter(|wish| withdrawn.next_if_eq(wish).is_none());
    let left = left.cloned().collect();
    debug_assert_eq!(withdrawn.next(), None, "a wish was withdrawn that was never made");
    left
}

/// The flows that grant all `wishes` for one key.
///
/// Wishes for an ordinary flow agree: validation sees to that for users' flows, and the pipeline
/// gives each verdict, and clauses, priorities of their own.
fn flows_for(wishes: &[Wish]) -> Vec<Arc<Flow>> {
    let Some(Wish { flow: first, .. }) = wishes.first() else { return Vec::new() };
    if !first.is_clause() || wishes.iter().all(|wish| wish.flow == *first) {
        return vec![Arc::clone(first)];
    }
    let mut clauses: Vec<_> = wishes.iter().flat_map(|wish| &wish.flow.actions).cloned().collect();
    clauses.sort_unstable();
    clauses.dedup();
    let part = |(index, clauses): (u32, &[Action])| {
        let mut key = first.key.clone();
        key.matches.set(ALWAYS_ZERO, 0, index.into());
        Arc::new(Flow::new(key, clauses))
    };
    (0..).zip(clauses.chunks(CLAUSES_IN_A_FLOW)).map(part).collect()
}

#[derive(Debug, Clone, Eq)]
enum Entry {
    /// Most flows have one owner, which then needs no allocation.
    Alone(Wish),
    Shared(Arc<Flow>, Arc<[Wish]>),
}

impl Entry {
    fn flow(&self) -> &Arc<Flow> {
        let (Self::Alone(Wish { flow, .. }) | Self::Shared(flow, _)) = self;
        flow
    }

    fn wishes(&self) -> &[Wish] {
        match self {
            Self::Alone(wish) => slice::from_ref(wish),
            Self::Shared(_, wishes) => wishes,
        }
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        // A diff meets many entries that were only copied, and need not read what they point to.
        let (ours, theirs) = (self.wishes(), other.wishes());
        self.flow() == other.flow() && (ptr::eq(ours, theirs) || ours == theirs)
    }
}

/// A flow that stands for its key, so that the key is stored once and is cheap to clone.
#[derive(Debug, Clone)]
pub(crate) struct ByKey(Arc<Flow>);

impl Borrow<FlowKey> for ByKey {
    fn borrow(&self) -> &FlowKey {
        &self.0.key
    }
}

impl Ord for ByKey {
    fn cmp(&self, other: &Self) -> Ordering {
        if Arc::ptr_eq(&self.0, &other.0) { Ordering::Equal } else { self.0.key.cmp(&other.0.key) }
    }
}

impl PartialOrd for ByKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl Eq for ByKey {}
