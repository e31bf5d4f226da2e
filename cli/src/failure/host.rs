//! The errors of the state folder and of the fleet, with the command's flags for the mend.

use flowsnap::{fleet, state};
use flowsnap_engine::NEWEST_FORMAT;
use flowsnap_host::fleet::{PublishError, etcd};

use super::Failure;
use crate::diagnostic::Diagnostic;
use crate::words::some_of;

impl From<state::Error> for Failure {
    fn from(error: state::Error) -> Self {
        const UNTOUCHED: &str = "the file and the switch are as they were";
        let plain = Diagnostic::from(error.to_string());
        Self::failed(match error {
            state::Error::InUse { .. } => plain.help("stop it, or give another --state"),
            state::Error::Newer { .. } => plain
                .note(UNTOUCHED)
                .help(format!("this flowsnap reads formats up to {NEWEST_FORMAT}: upgrade it")),
            state::Error::Damaged { .. } => plain.note(UNTOUCHED).help(
                "restore it from a backup, or move it away and apply the configuration again",
            ),
            _ => plain,
        })
    }
}

impl From<fleet::Error> for Failure {
    fn from(error: fleet::Error) -> Self {
        let plain = Diagnostic::from(error.to_string());
        Self::bad_input(match error {
            fleet::Error::UserInUrl => Diagnostic::from("a URL of --etcd holds a user".to_owned())
                .help("give --etcd-user instead"),
            fleet::Error::BadUrl { .. } => plain.help("write http://HOST:2379"),
            fleet::Error::PlainUrl { .. } => plain.help("use https://"),
            fleet::Error::Tls { .. } => plain.help("check the files, which are PEM"),
            fleet::Error::OtherHost { .. } => plain.help("mend --host, or give another --state"),
            _ => plain,
        })
    }
}

impl From<etcd::Error> for Failure {
    fn from(error: etcd::Error) -> Self {
        let help = match error.is_full() {
            true => {
                "hosts run on meanwhile; etcd's --auto-compaction-retention keeps it from filling"
            }
            false => {
                "check that etcd runs and has a quorum, and the --etcd flags for TLS and the user"
            }
        };
        Self::failed(Diagnostic::from(error.to_string()).help(help))
    }
}

impl From<PublishError> for Failure {
    fn from(error: PublishError) -> Self {
        match error {
            PublishError::Config(error) => error.into(),
            PublishError::Etcd(error) => error.into(),
            PublishError::Interrupted(error) => {
                let note = "hosts have all of this apply or none of it";
                Self::failed(Diagnostic::from(error.to_string()).note(note).help("apply it again"))
            }
            PublishError::Newer(cause) => Self::failed(cause),
            PublishError::Locked { lock, patience } => {
                let seconds = patience.as_secs();
                Self::failed(format!("another apply still holds {lock} after {seconds} s"))
            }
            PublishError::OlderHosts { format, hosts, example } => {
                let cause = format!(
                    "the configuration needs format {format} in etcd, which the flowsnap on {} cannot read",
                    some_of(&hosts)
                );
                let example = example.map(|(kind, name)| {
                    format!("{} `{name}` has a key that came with format {format}", kind.noun())
                });
                let refusal = example.into_iter().fold(Diagnostic::from(cause), Diagnostic::note);
                let help = "upgrade or stop each such daemon first, or leave the newer keys out";
                Self::failed(refusal.note("the configuration in etcd is as it was").help(help))
            }
        }
    }
}
