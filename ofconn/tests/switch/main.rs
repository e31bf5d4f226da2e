//! The connector against a real Open vSwitch.

mod answers;
mod definitions;
mod drift;
mod flows;
mod hosts;
mod installing;
mod ownership;
mod port_states;
mod ports;
mod proxy;
mod restarts;
mod retries;
mod rig;
mod zones;
