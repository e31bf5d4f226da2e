//! A `ct` action, in a form that is small enough to lie inside a cached flow.

use flowsnap_engine::Helper;
use flowsnap_flow::Nat;
use flowsnap_xlate::CtAction;

#[derive(Debug)]
pub(crate) struct Request {
    pub(super) zone: u16,
    pub(super) commit: bool,
    pub(super) force: bool,
    /// New bits of the connection's mark, and their mask.
    pub(super) mark: (u32, u32),
    pub(super) rare: Option<Box<Rare>>,
}

/// The large parts, which most actions lack.
#[derive(Debug)]
pub(super) struct Rare {
    pub(super) label: (u128, u128),
    pub(super) nat: Option<Nat>,
    pub(super) helper: Option<Helper>,
}

impl From<&CtAction> for Request {
    fn from(&CtAction { zone, commit, force, mark, label, nat, alg, .. }: &CtAction) -> Self {
        let helper = super::helpers::named(alg);
        let is_rare = label.1 != 0 || nat.is_some() || helper.is_some();
        let rare = is_rare.then(|| Box::new(Rare { label, nat, helper }));
        Self { zone, commit, force, mark, rare }
    }
}

impl Request {
    pub(super) fn nat(&self) -> Option<Nat> {
        self.rare.as_ref()?.nat
    }
}
