//! The cache of flows, and how it keeps in step with the programs that are installed.
//!
//! A cached flow stays right from one program to the next, unless the change between them outdates
//! it. The installer finds and marks those flows *before* it publishes the program. So a hit has
//! nothing to check but one number in the flow, and a sweep has a list of what to translate again.
//!
//! A flow that is being translated meanwhile would be missed. So the installer first raises the
//! cache's *floor*, under the lock that every edit takes: a translation on an older program is
//! either in time to be checked, or sees the floor and stays out.
//!
//! Threading: a hit takes no lock, and writes only the flow's time of use, once a second. A miss
//! takes the editor's lock to put its flow in. Nobody translates under a lock.
//!
//! This folder uses nothing of its crate but `crate::sync`, and makes every decision of handlers,
//! sweeps and installers. The loom models compile it as it is.

mod editor;
mod entry;
mod table;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use editor::Editor;
pub use entry::{Entry, Flow, Way, second};
pub use table::Reads;
use table::Table;

use crate::sync::cell::{self, Cached, Publisher, Watcher};
use crate::sync::{Mutex, lock};

/// What packets are translated on.
pub trait Program: Sized {
    /// The result of a translation.
    type Flow: Flow;
    /// What finds the flows that a change concerns.
    type Dependents: Dependents<Self>;
}

/// Cached flows, by what they consulted.
pub trait Dependents<P: Program>: Default {
    /// Takes note of further flows.
    fn extend(&mut self, entries: Vec<Arc<Entry<P::Flow>>>);

    /// Gives `found` every flow that may be right for `old` but not for `new`.
    fn affected(&mut self, old: &P, new: &P, found: impl FnMut(&Arc<Entry<P::Flow>>));

    /// May forget removed flows, given that the cache has `len` others.
    fn tidy(&mut self, len: usize);
}

/// A program with its place in the order of installation.
pub struct Installed<P> {
    /// One more than the program before it had.
    pub generation: u64,
    /// The program.
    pub program: P,
}

/// The newest program, and flows that were translated on it or on earlier ones.
pub struct Cache<P: Program> {
    installer: Mutex<(Publisher<Installed<P>>, P::Dependents)>,
    installed: Watcher<Installed<P>>,
    editor: Mutex<Editor<P::Flow>>,
    tables: Watcher<Table<P::Flow>>,
}

/// What became of outdated flows.
#[derive(Debug, Default)]
pub struct Refreshed {
    /// They were right after all.
    pub confirmed: usize,
    /// They were replaced.
    pub changed: usize,
}

impl<P: Program> Cache<P> {
    /// An empty cache, with `program` installed.
    pub fn new(program: P) -> Self {
        let (publisher, installed) = cell::channel(Installed { generation: 0, program });
        let (editor, tables) = Editor::new();
        let installer = Mutex::new((publisher, P::Dependents::default()));
        Self { installer, installed, editor: Mutex::new(editor), tables }
    }

    /// The cell of the newest program.
    pub fn installed(&self) -> &Watcher<Installed<P>> {
        &self.installed
    }

    /// How many flows it has.
    pub fn flow_count(&self) -> usize {
        lock(&self.editor).len
    }

    /// Its flows.
    pub fn entries(&self) -> Vec<Arc<Entry<P::Flow>>> {
        self.tables.load().entries().cloned().collect()
    }

    /// A reader for one handler.
    pub fn reader(&self) -> Reader<P> {
        Reader { installed: self.installed.cached(), table: self.tables.cached() }
    }

    /// Installs `program`, unless it `is_older` than the present one. `prepare` runs before anyone
    /// sees it, with the present one and the next.
    pub fn install(
        &self,
        program: P,
        is_older: impl FnOnce(&P, &P) -> bool,
        prepare: impl FnOnce(&P, &Installed<P>),
    ) -> bool {
        let (publisher, dependents) = &mut *lock(&self.installer);
        let present = publisher.load();
        if is_older(&program, &present.program) {
            return false;
        }
        let next = Installed { generation: present.generation + 1, program };
        prepare(&present.program, &next);
        let mut editor = lock(&self.editor);
        let (newcomers, len) = (editor.raise_floor(next.generation), editor.len);
        drop(editor);
        dependents.extend(newcomers);
        dependents.tidy(len);
        let mut outdated = Vec::new();
        dependents.affected(&present.program, &next.program, |entry| {
            outdated.extend(entry.outdate().then(|| Arc::clone(entry)));
        });
        lock(&self.editor).queue(outdated);
        drop(present);
        publisher.publish(next);
        true
    }

    /// The outdated flows, which the caller must [`refresh`](Self::refresh).
    pub fn take_outdated(&self) -> Vec<Arc<Entry<P::Flow>>> {
        lock(&self.editor).take_outdated()
    }

    /// Translates some outdated flows on the newest program. `translate` gives the flow that takes
    /// one's place, or `None` if that would be the same. If yet another program comes meanwhile,
    /// the flows are left for the sweep that follows it.
    pub fn refresh(
        &self,
        entries: &[Arc<Entry<P::Flow>>],
        mut translate: impl FnMut(&P, &P::Flow) -> Option<P::Flow>,
    ) -> Refreshed {
        let Installed { generation, program } = &*self.installed.load();
        let mut results = Vec::with_capacity(entries.len());
        for entry in entries.iter().filter(|entry| entry.is_outdated()) {
            let fresh = translate(program, &entry.flow);
            let fresh = fresh.map(|flow| Box::new(Entry::new(flow, *generation, entry.used())));
            results.push((entry, fresh));
        }
        let (mut editor, mut done) = (lock(&self.editor), Refreshed::default());
        if !editor.accepts(*generation) {
            editor.queue(entries.iter().cloned());
            return done;
        }
        for (entry, fresh) in results {
            let Some(fresh) = fresh else {
                entry.confirm(*generation);
                done.confirmed += 1;
                continue;
            };
            if editor.remove(entry) {
                editor.insert(*fresh);
                done.changed += 1;
            }
        }
        done
    }

    /// Removes the flows that no packet has used since the second `since`, and counts them. It
    /// looks at the flows only if there can be any such.
    pub fn remove_idle(&self, since: u64) -> usize {
        let mut editor = lock(&self.editor);
        if editor.oldest_use > since {
            editor.tidy();
            return 0;
        }
        editor.oldest_use = u64::MAX;
        drop(editor);
        let (table, mut idle, mut oldest_use) = (self.tables.load(), Vec::new(), u64::MAX);
        for entry in table.entries() {
            match entry.used() {
                used if used > since => oldest_use = oldest_use.min(used),
                _ => idle.push(Arc::clone(entry)),
            }
        }
        drop(table);
        let mut editor = lock(&self.editor);
        editor.oldest_use = editor.oldest_use.min(oldest_use);
        let removed = idle.iter().filter(|entry| editor.remove(entry)).count();
        editor.tidy();
        let len = editor.len;
        drop(editor);
        lock(&self.installer).1.tidy(len);
        removed
    }
}

/// One handler's hold on the newest program and on the flows.
pub struct Reader<P: Program> {
    installed: Cached<Installed<P>>,
    table: Cached<Table<P::Flow>>,
}

impl<P: Program> Reader<P> {
    /// What one frame is handled on.
    #[inline]
    pub fn view<'a>(&'a mut self, cache: &'a Cache<P>) -> View<'a, P> {
        View { cache, installed: self.installed.get(), table: self.table.get() }
    }
}

/// One program, and the cache as it answers for that program.
pub struct View<'a, P: Program> {
    cache: &'a Cache<P>,
    /// The program.
    pub installed: &'a Installed<P>,
    table: &'a Table<P::Flow>,
}

/// Where a packet's flow came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// The cache.
    Hit,
    /// A translation, which added nothing to the cache.
    Translated,
    /// A translation, which is now cached.
    Installed,
}

/// A packet's flow, and where it came from.
pub type Answer<'a, F> = (Cow<'a, Arc<Entry<F>>>, Source);

impl<'a, P: Program> View<'a, P> {
    /// The flow for a packet: a cached one that is right for the program and still `holds`, or else
    /// a fresh one. `translate` is shown any cached flow that was not right, and gives `None` if
    /// the packet's is the same.
    #[inline]
    pub fn flow(
        &self,
        (way, packet): (Way, &[u64]),
        now: Duration,
        reads: &mut impl Reads,
        holds: impl Fn(&P::Flow) -> bool,
        translate: impl FnOnce(&P, Option<&P::Flow>) -> Option<P::Flow>,
    ) -> Answer<'a, P::Flow> {
        let (generation, now, mut stale) = (self.installed.generation, second(now), None);
        let hit = self.table.find(way, packet, reads, |entry| {
            let is_right = entry.is_right_for(generation) && holds(&entry.flow);
            if !is_right && !entry.is_removed() {
                stale = Some(entry);
            }
            is_right
        });
        let Some(entry) = hit else { return self.miss(stale, now, translate) };
        entry.touch(now);
        (Cow::Borrowed(entry), Source::Hit)
    }

    #[inline(never)]
    fn miss(
        &self,
        stale: Option<&'a Arc<Entry<P::Flow>>>,
        now: u64,
        translate: impl FnOnce(&P, Option<&P::Flow>) -> Option<P::Flow>,
    ) -> Answer<'a, P::Flow> {
        let &Installed { generation, ref program } = self.installed;
        let Some(flow) = translate(program, stale.map(|entry| &entry.flow)) else {
            let same = stale.expect("only a flow that was shown can be the same");
            same.touch(now);
            let editor = lock(&self.cache.editor);
            if editor.accepts(generation) {
                same.confirm(generation);
            }
            return (Cow::Borrowed(same), Source::Translated);
        };
        let fresh = Entry::new(flow, generation, now);
        let mut editor = lock(&self.cache.editor);
        if !editor.accepts(generation) {
            return (Cow::Owned(Arc::new(fresh)), Source::Translated);
        }
        stale.into_iter().for_each(|entry| _ = editor.remove(entry));
        let (fresh, is_cached) = editor.insert(fresh);
        (Cow::Owned(fresh), if is_cached { Source::Installed } else { Source::Translated })
    }
}
