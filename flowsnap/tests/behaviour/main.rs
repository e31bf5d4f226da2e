//! What happens to packets: the manual page on behaviour, tried on a real Open vSwitch and on the
//! embedded switch alike.

/// Makes two tests of each function, which gets a [`lab::Lab`] with an empty switch.
macro_rules! on_both_switches {
    ($(fn $name:ident($lab:ident) $body:block)+) => {$(
        mod $name {
            use super::*;

            fn scenario($lab: &mut $crate::lab::Lab) $body

            #[test]
            fn embedded() {
                scenario(&mut $crate::lab::Lab::embedded());
            }

            #[test]
            #[ignore = "needs Open vSwitch: run scripts/test"]
            fn real() {
                scenario(&mut $crate::lab::Lab::real());
            }
        }
    )+};
}

mod changes;
mod connections;
mod controls;
mod gateway;
mod guests;
mod hooks;
mod lab;
mod marks;
mod migration;
mod overlay;
mod packet;
mod port_security;
mod provider;
mod random;
mod reference;
mod releases;
mod rules;
mod switching;
mod traffic;
