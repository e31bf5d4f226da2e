//! Native OpenFlow and OVSDB connector that keeps an Open vSwitch equal to a flowsnap program.
