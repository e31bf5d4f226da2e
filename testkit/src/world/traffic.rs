//! Random frames between a world's ports.

use super::{Dice, World};
use crate::{Frame, tcp};

impl Dice {
    /// Up to 30 frames, each with the local port that it enters by.
    pub fn traffic(&mut self, world: &World) -> Vec<(String, Vec<u8>)> {
        (0..30).filter_map(|_| self.frame(world)).collect()
    }

    fn frame(&mut self, world: &World) -> Option<(String, Vec<u8>)> {
        let (name, from) = self.any(world.ports.iter().filter(|(_, port)| port.host.is_none()))?;
        let (to, source) = (self.any(world.ports.values())?, self.any(&from.ips)?);
        let destination = self.any(to.ips.iter().filter(|ip| ip.is_ipv4() == source.is_ipv4()))?;
        let mac = if self.chance(15) { Frame::BROADCAST } else { &to.mac };
        let ip = Frame::between(&from.mac, mac).ip(source, destination);
        let port = self.one_of([22, 53, 80]);
        let datagram =
            self.one_of([ip.tcp(4000, port, tcp::SYN), ip.udp(53, port), ip.echo_request(1)]);
        Some((name.clone(), datagram.to_vec()))
    }
}
