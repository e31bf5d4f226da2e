//! The query parameters that only one route takes.

use axum::extract::MatchedPath;
use axum::http::Method;
use axum::http::request::Parts;
use flowsnap::Object;
use flowsnap_engine::check_owner;

use super::{Answer, Refusal};

/// Which objects a request is about, and what is asked of them.
#[derive(Debug, Default, Clone)]
pub(super) struct Scope {
    /// Each key that a listed object must have, perhaps with its value.
    labels: Vec<(String, Option<String>)>,
    pub(super) owner: Option<String>,
    pub(super) skip_claims: bool,
}

impl Scope {
    pub(super) const KEYS: [&str; 3] = ["label", "owner", "skip_claims"];

    /// Takes in one of the [`KEYS`](Self::KEYS).
    pub(super) fn take(&mut self, key: &str, value: &str, request: &Parts) -> Answer<()> {
        let (method, route, shown) = match key {
            "label" => (Method::GET, "/v1/{kind}", "GET /v1/KIND"),
            _ => (Method::PUT, "/v1/config", "PUT /v1/config"),
        };
        let matched = request.extensions.get::<MatchedPath>().map(MatchedPath::as_str);
        if (&request.method, matched) != (&method, Some(route)) {
            return Err(Refusal::bad(key, format!("only {shown} takes `{key}`")));
        }
        let bad = |wanted| Refusal::bad(key, format!("`{key}` takes {wanted}, not `{value:.140}`"));
        match (key, value.split_once('=')) {
            ("label", Some((label, wanted))) if !label.is_empty() => {
                self.labels.push((label.into(), Some(wanted.into())));
            }
            ("label", None) if !value.is_empty() => self.labels.push((value.into(), None)),
            ("label", _) => return Err(bad("`KEY=VALUE` or `KEY`")),
            ("owner", _) if self.owner.is_some() => return Err(bad("one name")),
            ("owner", _) => {
                check_owner(value).map_err(|error| Refusal::bad(key, error))?;
                self.owner = Some(value.into());
            }
            _ => self.skip_claims = value.parse().map_err(|_| bad("`true` or `false`"))?,
        }
        Ok(())
    }

    pub(super) fn selects(&self, object: &Object) -> bool {
        self.labels.iter().all(|(key, wanted)| {
            let value = object.labels().get(key);
            value.is_some() && (wanted.is_none() || value == wanted.as_ref())
        })
    }
}
