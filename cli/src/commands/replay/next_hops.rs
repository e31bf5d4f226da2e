//! Next hops, which no machine answers for in a replay.

use std::net::IpAddr;

use flowsnap::{ConfigError, MacAddr, Name, Program, Snapshot, Version};
use flowsnap_compile::{Compile, GATEWAY_MAC, link_of};
use flowsnap_engine::{Draft, Neighbour, Numbering, Report};

const MADE_UP_MAC: MacAddr = MacAddr::from_bits(0x0eff_ff00_0000);

/// `program`, knowing the services' programs, and the next hops that routers have at providers.
pub(super) fn assume_known(program: Program) -> Result<Program, ConfigError> {
    let (snapshot, mut report) = (program.snapshot(), Report::new());
    for (network, address) in next_hops(snapshot) {
        let neighbour = Neighbour { mac: MADE_UP_MAC, asker: (GATEWAY_MAC, address) };
        report.set_neighbour((network, address), Some(neighbour));
    }
    if report.is_empty() {
        return Ok(program);
    }
    let host = snapshot.host().map(Name::as_str);
    let mut draft = Draft::new(snapshot.config(), host, Numbering::Engine, Version::FIRST)?;
    draft.report(report);
    Ok(Program::compile(&draft.snapshot()))
}

fn next_hops(snapshot: &Snapshot) -> Vec<(Name, IpAddr)> {
    let mut hops = Vec::new();
    for (name, service) in snapshot.services().iter() {
        hops.extend(service.addresses().iter().map(|&address| (link_of(name), address.into())));
    }
    for router in snapshot.routers().values() {
        let outside = router.uplink().map(|uplink| uplink.network());
        for name in router.networks().iter().chain(outside) {
            let network = snapshot.networks().get(name).filter(|it| it.provider().is_some());
            for subnet in network.into_iter().flat_map(|network| network.subnets()) {
                let vias = router.routes().iter().map(|route| route.via());
                let all = vias.chain(subnet.gateway().filter(|_| Some(name) == outside));
                let on_link =
                    all.filter(|&it| subnet.prefix().contains(it) || subnet.gateway() == Some(it));
                hops.extend(on_link.map(|address| (name.clone(), address)));
            }
        }
    }
    hops
}
