//! The way of every change: its condition, its commit, its wait and its answer.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use flowsnap::{Transaction, Version};
use serde_json::json;

use super::scope::Scope;
use super::ticket::Ticket;
use super::wait::Parameters;
use super::{Answer, Refusal, json_at};
use crate::daemon::{Daemon, Following};
use crate::words::some_of;

/// A request to change the configuration, apart from what it changes.
pub(super) struct Change {
    pub(super) daemon: Arc<Daemon>,
    parameters: Parameters,
    expected: Option<Version>,
}

impl FromRequestParts<Arc<Daemon>> for Change {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, daemon: &Arc<Daemon>) -> Answer<Self> {
        if let Some(Following { urls, layout, .. }) = &daemon.following {
            let prefix = layout.prefix();
            let cause = format!("this host follows etcd at {urls}, so changes go there");
            let help = format!(
                "put the object's JSON at {prefix}KIND/NAME, or use `flowsnap apply --etcd`"
            );
            return Err(Refusal::new(StatusCode::CONFLICT, cause).help(help));
        }
        let parameters = Parameters::from_request_parts(parts, daemon).await?;
        let expected = parts.headers.get(header::IF_MATCH).map(expected_version).transpose()?;
        Ok(Self { daemon: daemon.clone(), parameters, expected })
    }
}

fn expected_version(header: &HeaderValue) -> Answer<Version> {
    let number = header.to_str().ok().and_then(|text| text.trim_matches('"').parse().ok());
    number.map(Version::new).ok_or_else(|| {
        Refusal::bad("If-Match", "`If-Match` is not a version")
            .help("give one number, as an ETag has")
    })
}

impl Change {
    /// Whether the request has said that an empty configuration is meant.
    pub(super) fn allows_empty(&self) -> bool {
        self.parameters.allow_empty
    }

    pub(super) fn scope(&self) -> &Scope {
        &self.parameters.scope
    }

    /// Commits a change to a part of the configuration.
    pub(super) async fn commit(self, transaction: Transaction) -> Answer {
        // After a lost state folder that part would be all there is, and every guest would go.
        let leftovers = self.daemon.leftovers().await;
        if leftovers.is_empty() || self.allows_empty() {
            return self.commit_whole(transaction).await;
        }
        let cause = format!(
            "no configuration is stored, so this change would remove what flowsnap made earlier: {}",
            some_of(&leftovers)
        );
        let help =
            "PUT the whole /v1/config first; or to start from nothing, add ?allow_empty=true";
        Err(Refusal::new(StatusCode::CONFLICT, cause).help(help))
    }

    pub(super) async fn commit_whole(self, mut transaction: Transaction) -> Answer {
        let Self { daemon, parameters, expected } = self;
        if let Some(version) = expected {
            transaction.expect_version(version);
        }
        let version = daemon.switch.commit(transaction).await?;
        Ticket::current().forget_body();
        parameters.wait_for(version, &daemon).await?;
        Ok(json_at(version, json!({ "version": version.get() })))
    }
}
