//! The compiler, by the flows that it gives and the work that it does. What those flows do to packets
//! is tested in the `flowsnap` crate.

mod budgets;
mod controls;
mod costs;
mod gateways;
mod histories;
mod hooks;
mod limits;
mod sharing;

use std::collections::BTreeMap;

use flowsnap_compile::{Compile, FlowChange, Program};
use flowsnap_engine::{Config, Draft, Numbering, Transaction, Version};
use flowsnap_flow::Flow;

/// A configuration and its program, changed together.
struct Compiled {
    draft: Draft,
    program: Program,
}

impl Compiled {
    fn new(config: &Config) -> Self {
        let draft = Draft::new(config, None, Numbering::Engine, Version::default()).unwrap();
        Self { program: Program::compile(&draft.snapshot()), draft }
    }

    fn from_toml(text: &str) -> Self {
        Self::new(&Config::from_toml(text).unwrap())
    }

    /// Replaces the document, and gives the number of flow-mods that this takes.
    fn reload(&mut self, toml: &str) -> usize {
        self.commit(&Transaction::replace(Config::from_toml(toml).unwrap()))
    }

    fn commit(&mut self, transaction: &Transaction) -> usize {
        self.draft.apply(transaction).unwrap();
        self.catch_up()
    }

    /// Compiles what was applied. Checks that the result is that of a full compile, and that the
    /// changes which it reports lead there.
    fn catch_up(&mut self) -> usize {
        let snapshot = self.draft.snapshot();
        let (next, full) = (self.program.next(&snapshot), Program::compile(&snapshot));
        assert!(next.tables() == full.tables(), "{:?}", next.tables().diff(full.tables()).next());
        assert_eq!(next.zones(), full.zones());

        let mut flow_mods = 0;
        for (bridge, table) in next.tables().iter() {
            let older = self.program.tables().get(bridge).cloned().unwrap_or_default();
            let mut switch: BTreeMap<_, _> = older.iter().map(|flow| (&flow.key, flow)).collect();
            for change in table.changes_since(&older) {
                flow_mods += 1;
                match change {
                    FlowChange::Put(flow) => assert_ne!(switch.insert(&flow.key, flow), Some(flow)),
                    FlowChange::Remove(flow) => assert_eq!(switch.remove(&flow.key), Some(flow)),
                }
            }
            assert!(switch.into_values().eq(table.iter()));
        }
        self.program = next;
        flow_mods
    }

    fn flows(&self) -> impl Iterator<Item = &Flow> {
        self.program.tables().values().flat_map(|table| table.iter()).map(|flow| &**flow)
    }
}
