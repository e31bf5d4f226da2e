//! Rules with a helper, which reads their connections for the further ones that they announce.
//!
//! Connection tracking calls such a connection related, and gives it the mark of the one that announced
//! it. So once it is recorded, the firewall passes it as it does the errors about that one.
//!
//! Both kinds are marked as such, for a host that the guest moves to: its tracker has only the mark.

use flowsnap_engine::{Helper, Protocol};
use flowsnap_flow::protocol::ct_state::{NEW, RELATED};
use flowsnap_flow::{Ct, Field};

use super::Demand;
use crate::features::firewall::{
    CONNECTION, JUDGED, VERDICT, admitted, in_zone, judged, mark, pass, record_by, state,
};
use crate::features::gateway::translation::{MAPPING, forget_route};
use crate::features::outcome::{Effect, HELPER, having};
use crate::features::port_security::identify_and_check;
use crate::pipeline::matches::{DIRECTIONS, FAMILIES, protocol};
use crate::pipeline::{Change, Feature, Scope, Sink};

const HELPERS: [Helper; 2] = [Helper::Ftp, Helper::Tftp];

/// In a connection's mark: a helper reads it.
pub(crate) const HELPED: u32 = 1 << 8;
/// Such a connection has announced it.
const ANNOUNCED: u32 = 1 << 9;

#[derive(Debug, Clone, Default)]
pub(crate) struct Helpers([Demand; HELPERS.len()]);

impl Feature for Helpers {
    /// A helper's place in [`HELPERS`].
    type Unit = usize;

    fn advance(&mut self, _: &Self, change: &Change<'_>, stale: &mut Vec<usize>) -> Option<()> {
        for (index, (demand, helper)) in self.0.iter_mut().zip(HELPERS).enumerate() {
            if demand
                .follow(change, |rule| Effect::Helper.is_of(rule) && rule.helper() == Some(helper))
            {
                stale.push(index);
            }
        }
        Some(())
    }

    fn unit_flows(&self, &index: &usize, _: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        self.0[index].exists().then_some(())?;
        let (carrier, port) = HELPERS[index].service();
        let field = if carrier == Protocol::TCP { Field::TcpDst } else { Field::UdpDst };
        for (direction, family) in DIRECTIONS.into_iter().flat_map(|it| FAMILIES.map(|f| (it, f))) {
            let packets = protocol(family, carrier.number());
            let opening = packets.clone().with(field, port).and(&having(HELPER, 0));
            let (fact, helped) = ("it is allowed, with a helper", Ct { alg: port, ..in_zone() });
            let bits = JUDGED | admitted(direction);
            let helped = record_by(direction, helped, mark(bits | HELPED, bits | HELPED));
            // Where there is a gateway, that first looks whether the connection must be translated.
            let untranslated = [&forget_route()[..], &helped].concat();
            sink.fixed(MAPPING.of(direction), 16, fact, opening.clone(), untranslated);
            sink.fixed(VERDICT.of(direction), 23, fact, opening, helped);

            let (stage, checked) =
                (CONNECTION.of(direction), identify_and_check(direction, family));
            let inherited = HELPED | DIRECTIONS.into_iter().map(admitted).sum::<u32>();
            let own = mark(bits | ANNOUNCED, bits | ANNOUNCED | inherited);
            let actions = [checked.clone(), record_by(direction, in_zone(), own)].concat();
            let fact = "an admitted connection has announced it";
            let opening = packets.clone().and(&state(RELATED | NEW, 0)).and(&judged(0, 0));
            sink.fixed(stage, 52, fact, opening, actions);
            let moved = packets.and(&judged(ANNOUNCED | admitted(direction), 0));
            sink.fixed(stage, 25, fact, moved, [checked, vec![pass(direction)]].concat());
        }
        Some(())
    }
}
