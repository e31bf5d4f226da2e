//! The flags that say where etcd is, and who we are to it.

use std::path::{Path, PathBuf};
use std::{env, fs};

use flowsnap::fleet::Etcd;
use flowsnap_host::fleet::etcd::{Cluster, full_url};
use flowsnap_host::fleet::layout::Layout;

use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};

const PASSWORD_VARIABLE: &str = "FLOWSNAP_ETCD_PASSWORD";

/// The flags of every command that can use etcd.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub(super) struct EtcdFlags {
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

impl EtcdFlags {
    /// Reads the files that the flags name. `None` without `--etcd`.
    pub(super) fn options(&self) -> Result<Option<Etcd>> {
        if self.etcd.is_empty() {
            return Ok(None);
        }
        let has_certificates = self.etcd_ca.is_some() || self.etcd_cert.is_some();
        let urls = self.etcd.iter().map(|url| full_url(url, has_certificates));
        let mut etcd = Etcd::new(urls.collect::<Result<Vec<_>, _>>()?).prefix(self.prefix.prefix());
        if let Some(file) = &self.etcd_ca {
            etcd = etcd.authority(read(file)?);
        }
        if let (Some(cert), Some(key)) = (&self.etcd_cert, &self.etcd_key) {
            etcd = etcd.identity(read(cert)?, read(key)?);
        }
        if let Some(user) = &self.etcd_user {
            etcd = etcd.login(user, self.password()?);
        }
        Ok(Some(etcd))
    }

    pub(super) fn cluster(&self) -> Result<Option<Cluster>> {
        Ok(self.options()?.as_ref().map(Cluster::new).transpose()?)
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
