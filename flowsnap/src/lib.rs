//! An engine for Open vSwitch control planes, where a change costs what it changes.
