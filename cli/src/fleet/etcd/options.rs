//! Where etcd is and who we are to it: from flags to a connection.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fs};

use etcdrs::client::{BuildError, Client, ClientBuilder};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::{Error, Etcd};
use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::fleet::layout::Layout;
use crate::words::list;

const PASSWORD_VARIABLE: &str = "FLOWSNAP_ETCD_PASSWORD";
const CONNECT_LIMIT: Duration = Duration::from_secs(3);

/// The flags of every command that can use etcd.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// Use the fleet in this etcd; separate the URLs of several members with commas
    #[arg(long, value_name = "URL", value_delimiter = ',', help_heading = "Fleet")]
    etcd: Vec<String>,
    /// The folder in etcd that holds the fleet
    #[arg(long, default_value = "/flowsnap", requires = "etcd", help_heading = "Fleet")]
    prefix: Layout,
    /// The authority that signed etcd's certificate, in PEM [default: the system's]
    #[arg(long, value_name = "FILE", requires = "etcd", help_heading = "Fleet")]
    etcd_ca: Option<PathBuf>,
    /// A client certificate, in PEM
    #[arg(long, value_name = "FILE", requires_all = ["etcd", "etcd_key"], help_heading = "Fleet")]
    etcd_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "etcd_cert", help_heading = "Fleet")]
    etcd_key: Option<PathBuf>,
    /// Log in as this user, with the password in $FLOWSNAP_ETCD_PASSWORD or in a file
    #[arg(long, value_name = "NAME", requires = "etcd", help_heading = "Fleet")]
    etcd_user: Option<String>,
    /// The file that holds that user's password
    #[arg(long, value_name = "FILE", requires = "etcd_user", help_heading = "Fleet")]
    etcd_password_file: Option<PathBuf>,
}

/// An etcd, and the fleet's place in it.
pub(crate) struct Cluster {
    members: Vec<(String, Endpoint)>,
    login: Option<(String, String)>,
    /// Whom to try next. It starts at random, so that a fleet spreads over the members.
    turn: AtomicUsize,
    pub(crate) layout: Layout,
}

impl Options {
    /// Reads the files that the flags name. `None` without `--etcd`.
    pub(crate) fn cluster(&self) -> Result<Option<Cluster>> {
        if self.etcd.is_empty() {
            return Ok(None);
        }
        let members = self.etcd.iter().map(|url| self.member(url.trim())).collect::<Result<_>>()?;
        let login = match &self.etcd_user {
            Some(user) => Some((user.clone(), self.password()?)),
            None => None,
        };
        let turn = AtomicUsize::new(RandomState::new().hash_one(()) as usize % self.etcd.len());
        Ok(Some(Cluster { members, login, turn, layout: self.prefix.clone() }))
    }

    fn member(&self, url: &str) -> Result<(String, Endpoint)> {
        let bad = |cause: String, help| Failure::bad_input(Diagnostic::from(cause).help(help));
        if url.contains('@') {
            return Err(bad("a URL of --etcd holds a user".to_owned(), "give --etcd-user instead"));
        }
        let wants_tls = self.etcd_ca.is_some() || self.etcd_cert.is_some();
        let url = match url.contains("://") {
            true => url.to_owned(),
            false => format!("{}://{url}", if wants_tls { "https" } else { "http" }),
        };
        let endpoint =
            Endpoint::from_shared(url.clone()).ok().filter(|it| it.uri().host().is_some());
        let endpoint = match (endpoint, url.split_once("://")) {
            (Some(_), Some(("http", _))) if wants_tls => {
                return Err(bad(format!("{url} would not use the certificates"), "use https://"));
            }
            (Some(endpoint), Some(("http", _))) => endpoint,
            (Some(endpoint), Some(("https", _))) => {
                endpoint.tls_config(self.tls()?).map_err(|error| {
                    let cause = std::error::Error::source(&error).unwrap_or(&error);
                    bad(
                        format!("cannot set up TLS for {url}: {cause}"),
                        "check the files, which are PEM",
                    )
                })?
            }
            _ => return Err(bad(format!("`{url}` is no URL of etcd"), "write http://HOST:2379")),
        };
        Ok((url, endpoint.connect_timeout(CONNECT_LIMIT)))
    }

    fn tls(&self) -> Result<ClientTlsConfig> {
        let tls = match &self.etcd_ca {
            Some(file) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(file)?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        Ok(match (&self.etcd_cert, &self.etcd_key) {
            (Some(cert), Some(key)) => tls.identity(Identity::from_pem(read(cert)?, read(key)?)),
            _ => tls,
        })
    }

    fn password(&self) -> Result<String> {
        match &self.etcd_password_file {
            Some(file) => Ok(read(file)?.trim_end_matches(['\r', '\n']).to_owned()),
            None => env::var(PASSWORD_VARIABLE).map_err(|_| {
                let help = format!("set {PASSWORD_VARIABLE}, or give --etcd-password-file");
                Failure::bad_input(
                    Diagnostic::from("--etcd-user has no password".to_owned()).help(help),
                )
            }),
        }
    }
}

fn read(file: &Path) -> Result<String> {
    fs::read_to_string(file)
        .map_err(|error| Failure::bad_input(format!("cannot read {}: {error}", file.display())))
}

impl Cluster {
    /// The members' URLs, as `--etcd` takes them.
    pub(crate) fn urls(&self) -> String {
        list(self.members.iter().map(|(url, _)| url)).replace(' ', "")
    }

    /// Connects to the next member that has a quorum and lets us read.
    pub(crate) async fn connect(&self) -> Result<Etcd, Error> {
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
        let builder = || Client::builder().add_endpoint(endpoint.clone()).retry_never();
        let open = |client: Result<Client, BuildError>| match client {
            Ok(client) => Ok(Etcd { client, url: url.to_owned(), cluster: None }),
            Err(error) => Err(Error(format!("{url}: {error}"))),
        };
        let mut etcd = match &self.login {
            None => open(builder().build())?,
            // Left to itself, the client logs in only once it is taken for nobody. With a client
            // certificate it never is: etcd takes it for the certificate's name.
            Some((user, password)) => {
                let door = open(builder().credentials(user, password).build())?;
                let login = door.within(CONNECT_LIMIT, door.client.authenticate()).await?;
                open(builder().auth_token(login.token()).and_then(ClientBuilder::build))?
            }
        };
        let answer = etcd.within(CONNECT_LIMIT, etcd.client.get(self.layout.marker())).await?;
        etcd.cluster = Some(answer.header().cluster_id());
        Ok(etcd)
    }
}
