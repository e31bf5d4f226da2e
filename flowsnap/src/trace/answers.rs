//! What flowsnap would do with a packet that comes up to it.

use flowsnap_compile::{CONTROLLER_ID, Question};
use flowsnap_responder::describe;
use flowsnap_xlate::{DatapathAction, Pass, Upcall};

use super::Explanation;

impl Explanation<'_> {
    /// What a running flowsnap does with the packet, for each copy that comes up to it. Each
    /// completes the sentence "flowsnap ...", as `leases 10.1.0.11 by DHCP` does.
    pub fn answers(&self) -> Vec<String> {
        let answer = |pass: &Pass, action: &DatapathAction| {
            let DatapathAction::Controller(action) = action else { return None };
            let upcall =
                Upcall::of(pass.translation(), action).filter(|it| it.id == CONTROLLER_ID)?;
            let (question, packet) = (Question::read(&upcall.userdata)?, pass.packet().clone());
            // Its twin has said the same.
            (question != Question::RuleReport).then_some(())?;
            Some(describe(self.tracer.program()?, question, &upcall.restored(packet)))
        };
        let of_pass = |pass: &Pass| {
            Vec::from_iter(pass.translation().actions().iter().filter_map(|it| answer(pass, it)))
        };
        self.trace.passes().iter().flat_map(of_pass).collect()
    }
}
