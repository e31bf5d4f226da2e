//! What a switch counts, reports and answers, some of which comes late on a real one.

use std::fmt::Debug;

use flowsnap::watch::{LogEntry, Usage};
use flowsnap_engine::{block_on, block_on_for};
use flowsnap_ofconn::LogWriter;
use flowsnap_switch::SwitchControl;
use flowsnap_testkit::{DEADLINE, wait_for, wait_within};

use super::{End, Lab};

impl Lab {
    pub(crate) fn usage(&self) -> Usage {
        match &self.embedded {
            Some(switch) => switch.usage(),
            None => block_on(self.flowsnap().usage()).unwrap(),
        }
    }

    /// Waits until `read` finds `expected` among the counters.
    #[track_caller]
    pub(crate) fn counts<T: PartialEq + Debug>(&self, read: impl Fn(&Usage) -> T, expected: T) {
        if self.is_real() {
            self.switch().appctl("revalidator/purge");
            wait_within(DEADLINE, || (read(&self.usage()) == expected).then_some(()));
        }
        assert_eq!(read(&self.usage()), expected);
    }

    /// Follows the packet log from now on. Once for each start of flowsnap.
    pub(crate) fn listen(&mut self) {
        self.log = Some(match &self.embedded {
            Some(switch) => {
                let writer = LogWriter::default();
                let log = writer.reader();
                switch.log_to(move |entry| writer.write(entry));
                log
            }
            None => self.flowsnap().packet_log(),
        });
    }

    #[track_caller]
    pub(crate) fn next_entry(&mut self) -> LogEntry {
        self.embedded.iter().for_each(|switch| _ = switch.tick());
        let log = self.log.as_mut().expect("a listener");
        block_on_for(DEADLINE, log.next()).flatten().expect("a line in the packet log")
    }

    /// The one frame that flowsnap sends because of `frame`, and where it comes out.
    #[track_caller]
    pub(crate) fn answer_to(&mut self, from: &str, frame: impl AsRef<[u8]>) -> (End, Vec<u8>) {
        let mut sent = self.exchange(&from.into(), &[frame.as_ref().to_vec()]);
        if let Some(real) = self.real.as_ref().filter(|_| sent.is_empty()) {
            sent = wait_for("an answer", || Some(real.take_sent()).filter(|it| !it.is_empty()));
        }
        assert_eq!(sent.len(), 1, "of a frame from {from} came {sent:02x?}");
        sent.remove(0)
    }

    /// How many connections the switch tracks.
    pub(crate) fn connections(&self) -> usize {
        match &self.embedded {
            Some(switch) => switch.stats().connections,
            None => self.switch().appctl("dpctl/dump-conntrack").matches("zone=").count(),
        }
    }
}
