//! What a feature of the pipeline has to say of itself.

use std::fmt::Debug;

use flowsnap_engine::Name;
use flowsnap_flow::Field;

use super::{Change, Guest, Scope, Sink, Stage};

/// The unit of a feature that has only fixed flows and guests' flows.
pub(crate) type NoUnit = std::convert::Infallible;

/// One thing that the pipeline does. The value is the feature's own index of a snapshot, if it needs
/// one. It is cloned for each change, so it is made of persistent maps.
pub(crate) trait Feature: Clone + Debug + Default {
    /// Names a few of its flows, which are derived together.
    type Unit: Ord;

    const STAGES: &[Stage] = &[];
    /// The registers that are its to define. No two features' may overlap.
    #[cfg_attr(not(test), expect(dead_code, reason = "a test checks them"))]
    const REGISTERS: &[Field] = &[];

    /// What the networks' bridge has even when it is empty.
    fn fixed_flows(_sink: &mut Sink<'_>) {}

    /// The same, only while the host has a router or a balancer.
    fn gateway_flows(_sink: &mut Sink<'_>) {}

    /// The flows that a guest has for itself alone. They are derived again whenever it changes.
    fn guest_flows(_guest: &Guest<'_>, _sink: &mut Sink<'_>) {}

    /// Brings the index from `before` up to `change`, and names each unit of which
    /// [`unit_flows`](Self::unit_flows) reads something that has changed. One too many costs a little
    /// time; one too few leaves a wrong flow. `None` asks for a compile from nothing.
    fn advance(
        &mut self,
        _before: &Self,
        _change: &Change<'_>,
        _stale: &mut Vec<Self::Unit>,
    ) -> Option<()> {
        Some(())
    }

    /// A unit's flows. Returns `None` where it finds that `scope` lacks the unit's subject.
    fn unit_flows(
        &self,
        _unit: &Self::Unit,
        _scope: Scope<'_>,
        _sink: &mut Sink<'_>,
    ) -> Option<()> {
        None
    }

    /// The bridge that a unit's flows go on.
    fn bridge<'a>(_unit: &'a Self::Unit, scope: Scope<'a>) -> Option<&'a Name> {
        scope.snapshot.networks_bridge()
    }
}

/// Joins features into `Features`, which has the index of each, and their units into `Unit`.
macro_rules! features {
    ($($module:ident::$feature:ident,)*) => {
        #[derive(Debug, Clone, Default)]
        pub(crate) struct Features {
            $(pub(crate) $module: $module::$feature,)*
        }

        pub(crate) enum Unit {
            $($feature(<$module::$feature as Feature>::Unit),)*
        }

        impl Features {
            pub(crate) const STAGES: &[&[Stage]] = &[$($module::$feature::STAGES,)*];
            #[cfg(test)]
            const REGISTERS: &[&[flowsnap_flow::Field]] = &[$($module::$feature::REGISTERS,)*];

            pub(crate) fn fixed_flows(sink: &mut Sink<'_>) {
                $($module::$feature::fixed_flows(sink);)*
            }

            pub(crate) fn gateway_flows(sink: &mut Sink<'_>) {
                $($module::$feature::gateway_flows(sink);)*
            }

            pub(crate) fn guest_flows(guest: &Guest<'_>, sink: &mut Sink<'_>) {
                $($module::$feature::guest_flows(guest, sink);)*
            }

            /// The indexes after `change`, and the units that may differ, each once.
            pub(crate) fn advance(&self, change: &Change<'_>) -> Option<(Self, Vec<Unit>)> {
                let (mut after, mut units) = (self.clone(), Vec::new());
                $(
                    let mut stale = Vec::new();
                    after.$module.advance(&self.$module, change, &mut stale)?;
                    stale.sort_unstable();
                    stale.dedup();
                    units.extend(stale.into_iter().map(Unit::$feature));
                )*
                Some((after, units))
            }

            pub(crate) fn unit_flows(&self, unit: &Unit, scope: Scope<'_>, sink: &mut Sink<'_>) {
                match unit {
                    $(Unit::$feature(unit) => self.$module.unit_flows(unit, scope, sink),)*
                };
            }
        }

        impl Unit {
            pub(crate) fn bridge<'a>(&'a self, scope: Scope<'a>) -> Option<&'a Name> {
                match self {
                    $(Self::$feature(unit) => $module::$feature::bridge(unit, scope),)*
                }
            }
        }
    };
}

pub(crate) use features;
