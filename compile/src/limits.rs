//! Refuses what a switch could not flood.
//!
//! A switch gives up on a packet after 4,096 table visits or 64 KiB of datapath actions, and only a
//! flood comes near either. Port numbers are not known when a change is admitted, so the sums here
//! assume the worst numbering.

use flowsnap_engine::{ConfigError, Kind, Load, Name, Snapshot};

use crate::features::flooding::CHUNKS;
use crate::features::hooks;

/// The switch's limits, less what a packet may use on its way to the flood and in a provider bridge.
const MOST_VISITS: usize = 4096 - 96;
const MOST_ACTION_BYTES: usize = 65_535 - 1_535;

const BYTES_FOR_A_PORT: usize = 8;
/// The largest tunnel output: the userspace datapath's, with an IPv6 outer header.
const BYTES_FOR_A_HOST: usize = 104;

/// Checks that a broadcast on each of `networks` would reach all its members.
pub fn admit(snapshot: &Snapshot, networks: &[Name]) -> Result<(), ConfigError> {
    networks.iter().try_for_each(|name| {
        let Load { local_ports, group_lists, remote_hosts } = snapshot.load(name);
        let is_overlay = snapshot.networks().get(name).is_some_and(|net| net.vni().is_some());
        let hosts = if is_overlay && local_ports > 0 { remote_hosts } else { 0 };
        // Ports without port security make one more audience in each chunk.
        let audiences = local_ports.min(CHUNKS * (group_lists + 1));
        let in_hooks =
            if local_ports > 0 { hooks::visits_in_a_flood(snapshot, local_ports) } else { 0 };
        let visits = CHUNKS + 2 * audiences + hosts + in_hooks;
        let bytes = BYTES_FOR_A_PORT * local_ports + BYTES_FOR_A_HOST * hosts;
        let (excess, mend) = if bytes > MOST_ACTION_BYTES {
            ("64 KiB of actions", "split the network, or keep it to fewer hosts")
        } else if visits > MOST_VISITS && visits - in_hooks <= MOST_VISITS {
            ("4,096 table visits", "have ingress hooks name fewer ports, or use fewer tables")
        } else if visits > MOST_VISITS {
            (
                "4,096 table visits",
                "split the network, or give its ports fewer distinct lists of groups",
            )
        } else {
            return Ok(());
        };
        let cause = format!(
            "a broadcast to its {local_ports} ports here, with {group_lists} distinct lists of \
             groups, and to {hosts} other hosts could pass the switch's limit of {excess}"
        );
        Err(ConfigError::at(Kind::Network, name, cause).suggest(mend))
    })
}
