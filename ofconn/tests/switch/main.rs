//! The connector against a real Open vSwitch.

mod definitions;
mod drift;
mod flows;
mod hosts;
mod installing;
mod ownership;
mod ports;
mod proxy;
mod restarts;
mod rig;
mod zones;
