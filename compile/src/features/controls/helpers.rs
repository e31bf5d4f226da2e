//! Rules with a helper, which reads their connections for the further ones that they announce.
//!
//! Connection tracking calls such a connection related, and gives it the mark of the one that announced
//! it. So once it is recorded, the firewall passes it as it does the errors about that one.

use flowsnap_engine::{Helper, Protocol};
use flowsnap_flow::protocol::ct_state::{NEW, RELATED};
use flowsnap_flow::{Ct, Field};

use super::Demand;
use crate::features::firewall::{CONNECTION, VERDICT, in_zone, judged, record, record_by, state};
use crate::features::gateway::translation::{MAPPING, forget_route};
use crate::features::outcome::{Effect, HELPER, having};
use crate::features::port_security::identify_and_check;
use crate::pipeline::matches::{DIRECTIONS, FAMILIES, protocol};
use crate::pipeline::{Change, Feature, Scope, Sink};

const HELPERS: [Helper; 2] = [Helper::Ftp, Helper::Tftp];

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
            let helped = record_by(direction, helped);
            // Where there is a gateway, that first looks whether the connection must be translated.
            let untranslated = [&forget_route()[..], &helped].concat();
            sink.fixed(MAPPING.of(direction), 16, fact, opening.clone(), untranslated);
            sink.fixed(VERDICT.of(direction), 23, fact, opening, helped);

            let announced = packets.and(&state(RELATED | NEW, 0)).and(&judged(0, 0));
            let actions =
                [identify_and_check(direction, family), record(direction, false)].concat();
            let fact = "an admitted connection has announced it";
            sink.fixed(CONNECTION.of(direction), 52, fact, announced, actions);
        }
        Some(())
    }
}
