//! Where etcd is, and who we are to it.

use std::fmt;

/// Where a fleet's etcd is, and who this host is to it. The settings are checked at the start.
#[derive(Clone)]
#[must_use]
pub struct Options {
    pub(super) urls: Vec<String>,
    pub(super) prefix: String,
    pub(super) authority: Option<Vec<u8>>,
    pub(super) identity: Option<(Vec<u8>, Vec<u8>)>,
    pub(super) login: Option<(String, String)>,
}

impl Options {
    /// The etcd whose members have these URLs, such as `http://etcd1:2379`.
    pub fn new(urls: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            urls: urls.into_iter().map(Into::into).collect(),
            prefix: "/flowsnap".to_owned(),
            authority: None,
            identity: None,
            login: None,
        }
    }

    /// Names the folder in etcd that holds the fleet. The default is `/flowsnap`.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Trusts this certificate authority, in PEM, in place of the system's.
    pub fn authority(self, certificate: impl Into<Vec<u8>>) -> Self {
        Self { authority: Some(certificate.into()), ..self }
    }

    /// Presents this client certificate. It and its key are in PEM.
    pub fn identity(self, certificate: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        Self { identity: Some((certificate.into(), key.into())), ..self }
    }

    /// Logs in as this user.
    pub fn login(self, user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { login: Some((user.into(), password.into())), ..self }
    }
}

/// Leaves out the secrets, and the URLs, into which one may have been put by mistake.
impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
