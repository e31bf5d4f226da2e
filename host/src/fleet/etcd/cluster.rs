//! From the settings to a connection.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use etcdrs::{Client, LeaseId};
use futures_util::StreamExt;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::{Error, Etcd, Options};
use crate::fleet::JoinError;
use crate::fleet::layout::Layout;

const CONNECT_LIMIT: Duration = Duration::from_secs(3);

/// An etcd, and the fleet's place in it.
pub struct Cluster {
    members: Vec<(String, Endpoint)>,
    login: Option<(String, String)>,
    /// Whom to try next. It starts at random, so that a fleet spreads over the members.
    turn: AtomicUsize,
    /// The keys of the fleet.
    pub layout: Layout,
}

/// Checks a member's URL, and adds the scheme if it has none.
pub fn full_url(url: &str, has_certificates: bool) -> Result<String, JoinError> {
    endpoint(url, has_certificates).map(|(url, _)| url)
}

fn endpoint(url: &str, has_certificates: bool) -> Result<(String, Endpoint), JoinError> {
    if url.contains('@') {
        return Err(JoinError::UserInUrl);
    }
    let url = match url.trim() {
        url if url.contains("://") => url.to_owned(),
        url => format!("{}://{url}", if has_certificates { "https" } else { "http" }),
    };
    let endpoint = Endpoint::from_shared(url.clone()).ok().filter(|it| it.uri().host().is_some());
    match (endpoint, url.split_once("://")) {
        (Some(_), Some(("http", _))) if has_certificates => Err(JoinError::PlainUrl { url }),
        (Some(endpoint), Some(("http" | "https", _))) => {
            Ok((url, endpoint.connect_timeout(CONNECT_LIMIT)))
        }
        _ => Err(JoinError::BadUrl { url }),
    }
}

fn member(url: &str, options: &Options) -> Result<(String, Endpoint), JoinError> {
    let (url, endpoint) = endpoint(url, options.authority.is_some() || options.identity.is_some())?;
    if !url.starts_with("https://") {
        return Ok((url, endpoint));
    }
    let tls = match &options.authority {
        Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    let identity = options.identity.iter().map(|(cert, key)| Identity::from_pem(cert, key));
    match endpoint.tls_config(identity.fold(tls, ClientTlsConfig::identity)) {
        Ok(endpoint) => Ok((url, endpoint)),
        Err(error) => {
            let cause = std::error::Error::source(&error).unwrap_or(&error).to_string();
            Err(JoinError::Tls { url, cause })
        }
    }
}

impl Cluster {
    /// Checks the settings, and connects to nothing.
    pub fn new(options: &Options) -> Result<Self, JoinError> {
        let members = options.urls.iter().map(|url| member(url, options));
        let members = members.collect::<Result<Vec<_>, _>>()?;
        let first = (RandomState::new().hash_one(()) as usize).checked_rem(members.len());
        Ok(Self {
            members,
            login: options.login.clone(),
            turn: AtomicUsize::new(first.ok_or(JoinError::NoUrl)?),
            layout: options.prefix.parse().map_err(|_| JoinError::NoPrefix)?,
        })
    }

    /// The members' URLs, with commas between.
    pub fn urls(&self) -> String {
        Vec::from_iter(self.members.iter().map(|(url, _)| url.as_str())).join(",")
    }

    /// Connects to the next member that has a quorum and lets us read.
    pub async fn connect(&self) -> Result<Etcd, Error> {
        let (first, mut failures) = (self.turn.fetch_add(1, Relaxed), Vec::new());
        let members = self.members.iter().cycle().skip(first % self.members.len());
        for (url, endpoint) in members.take(self.members.len()) {
            match self.connect_to(url, endpoint).await {
                Ok(etcd) => return Ok(etcd),
                Err(Error(failure)) => failures.push(failure),
            }
        }
        // The same outage must read the same, whoever was tried first.
        failures.sort();
        Err(Error(failures.join("; or at ")))
    }

    async fn connect_to(&self, url: &str, endpoint: &Endpoint) -> Result<Etcd, Error> {
        let builder = Client::builder().add_endpoint(endpoint.clone()).retry_never();
        let logins = self.login.iter();
        let client = logins.fold(builder, |it, (user, password)| it.credentials(user, password));
        let client = client.build().map_err(|error| Error(format!("{url}: {error}")))?;
        let mut etcd = Etcd { client, url: url.to_owned(), cluster: None, connected_at: 0 };
        if self.login.is_some() {
            etcd.log_in().await?;
        }
        let answer = etcd.within(CONNECT_LIMIT, etcd.client.get(self.layout.marker())).await?;
        etcd.cluster = Some(answer.header().cluster_id());
        etcd.connected_at = answer.header().revision().get();
        Ok(etcd)
    }
}

impl Etcd {
    /// Left to itself, the client logs in only once it is taken for nobody. With a client certificate
    /// it never is: etcd takes it for the certificate's name. Opening a stream makes it get a token,
    /// which it then renews as needed, but hides a wrong password. So that is tried first.
    async fn log_in(&self) -> Result<(), Error> {
        self.within(CONNECT_LIMIT, self.client.authenticate()).await?;
        let mut stream = self.client.lease_keeper();
        LeaseId::new(1).into_iter().for_each(|no_lease| stream.keep_alive(no_lease));
        self.within(CONNECT_LIMIT, async { stream.next().await.transpose() }).await.map(drop)
    }
}
