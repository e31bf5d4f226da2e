//! Changes to a configuration.

use std::fmt;
use std::sync::Arc;

use flowsnap_flow::{Flow, FlowKey};

use crate::kinds::*;
use crate::{Config, ConfigError, Kind, Name, Object, Prefix, Snapshot, Version};

/// Edits that apply in order, and are accepted or refused as a whole.
///
/// Only the outcome is validated: a port may come before its network, and two ports may swap
/// addresses.
///
/// ```
/// # use flowsnap_engine as flowsnap;
/// use flowsnap::{Network, Port, Transaction};
///
/// let mut change = Transaction::new();
/// change.put_port("vm7", Port::on("blue", "02:00:00:00:00:07".parse()?).ip([10, 0, 0, 7]));
/// change.put_network("blue", Network::overlay(100));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Transaction {
    pub(crate) edits: Vec<Edit>,
    pub(crate) expected: Option<Version>,
    pub(crate) is_stored: bool,
    pub(crate) has_loose_ends: bool,
    pub(crate) is_restating: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum Edit {
    Put(Name, Object),
    Delete(Kind, Name),
    DeleteIfExists(Kind, Name),
    AddAddresses(Name, Vec<Prefix>),
    RemoveAddresses(Name, Vec<Prefix>),
    PutFlows(Name, Vec<Arc<Flow>>),
    RemoveFlows(Name, Vec<FlowKey>),
    Replace(Box<Config>),
    ReplaceOwned(Name, Box<Config>),
    Compute(Recipe),
}

type Make = dyn Fn(&Snapshot) -> Result<Transaction, ConfigError> + Send + Sync;

/// Makes edits from the configuration that they will apply to.
#[derive(Clone)]
pub(crate) struct Recipe(pub(crate) Arc<Make>);

impl fmt::Debug for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recipe").finish_non_exhaustive()
    }
}

macro_rules! typed_edits {
    ($($type:ident: $_field:ident $(, $put:ident, $delete:ident)?;)+) => {$($(
        #[doc = concat!("Adds or replaces one [`", stringify!($type), "`].")]
        pub fn $put(&mut self, name: impl Into<Name>, object: $type) -> &mut Self {
            self.put(name, object)
        }

        #[doc = concat!("Deletes one [`", stringify!($type), "`], which must exist.")]
        pub fn $delete(&mut self, name: impl Into<Name>) -> &mut Self {
            self.delete(Kind::$type, name)
        }
    )?)+};
}

impl Transaction {
    /// A transaction with no edits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces the whole configuration. Objects that are already as `config` has them are left
    /// alone, so the later stages pay only for the difference.
    pub fn replace(config: Config) -> Self {
        Self { edits: vec![Edit::Replace(Box::new(config))], ..Self::default() }
    }

    /// Replaces only the objects whose label `owner` has this value, by those of `config`, which get
    /// that label. The others stay, and may be referred to. It is refused if `config` has an object
    /// of another owner; one that has no owner is taken over.
    pub fn replace_owned(owner: impl Into<Name>, config: Config) -> Self {
        Self { edits: vec![Edit::ReplaceOwned(owner.into(), Box::new(config))], ..Self::default() }
    }

    /// Has `make` work out the edits when their turn comes, from the configuration as every earlier
    /// transaction has left it. So a change can depend on the present state without a race, and
    /// without waiting for the changes before it. An error refuses the transaction.
    ///
    /// `make` runs on the writer's thread: it must be quick, and must not panic or wait for a commit.
    /// The snapshot that it gets may never be published.
    ///
    /// ```
    /// # use flowsnap_engine as flowsnap;
    /// use flowsnap::{ConfigError, Kind, Port, Transaction};
    ///
    /// let join_web = Transaction::compute(|now| {
    ///     let missing = || ConfigError::at(Kind::Port, "vm7", "it has gone");
    ///     let port = Port::clone(now.ports().get("vm7").ok_or_else(missing)?);
    ///     let mut change = Transaction::new();
    ///     change.put_port("vm7", port.group("web"));
    ///     Ok(change)
    /// });
    /// ```
    pub fn compute(
        make: impl Fn(&Snapshot) -> Result<Self, ConfigError> + Send + Sync + 'static,
    ) -> Self {
        Self { edits: vec![Edit::Compute(Recipe(Arc::new(make)))], ..Self::default() }
    }

    /// Adds or replaces an object of any kind.
    pub fn put(&mut self, name: impl Into<Name>, object: impl Into<Object>) -> &mut Self {
        let name = name.into();
        let object = object.into().named(&name);
        self.push(Edit::Put(name, object))
    }

    /// Deletes an object, which must exist.
    pub fn delete(&mut self, kind: Kind, name: impl Into<Name>) -> &mut Self {
        self.push(Edit::Delete(kind, name.into()))
    }

    /// Deletes an object, if it exists.
    pub fn delete_if_exists(&mut self, kind: Kind, name: impl Into<Name>) -> &mut Self {
        self.push(Edit::DeleteIfExists(kind, name.into()))
    }

    with_all_kinds!(typed_edits);

    /// Adds addresses to a set, which must exist. Those that it has already are no error.
    pub fn add_addresses(
        &mut self,
        set: impl Into<Name>,
        addresses: impl IntoIterator<Item = impl Into<Prefix>>,
    ) -> &mut Self {
        let addresses = addresses.into_iter().map(Into::into).collect();
        self.push(Edit::AddAddresses(set.into(), addresses))
    }

    /// Removes addresses from a set, which must exist. Those that it lacks are no error, and a
    /// wider prefix that holds one stays whole.
    pub fn remove_addresses(
        &mut self,
        set: impl Into<Name>,
        addresses: impl IntoIterator<Item = impl Into<Prefix>>,
    ) -> &mut Self {
        let addresses = addresses.into_iter().map(Into::into).collect();
        self.push(Edit::RemoveAddresses(set.into(), addresses))
    }

    /// Adds flows to a flow set, which must exist. Each replaces the set's flow with the same
    /// table, priority and match. It costs these flows, however many others the set has. A set
    /// whose flows call ports by name can only be put whole.
    pub fn put_flows(
        &mut self,
        set: impl Into<Name>,
        flows: impl IntoIterator<Item = Flow>,
    ) -> &mut Self {
        self.push(Edit::PutFlows(set.into(), flows.into_iter().map(Arc::new).collect()))
    }

    /// Removes the flows with these keys from a flow set, which must exist. Those that it lacks are
    /// no error.
    pub fn remove_flows(
        &mut self,
        set: impl Into<Name>,
        keys: impl IntoIterator<Item = FlowKey>,
    ) -> &mut Self {
        self.push(Edit::RemoveFlows(set.into(), keys.into_iter().collect()))
    }

    /// Has the transaction refused unless the configuration is at `version` when its turn comes.
    pub fn expect_version(&mut self, version: Version) -> &mut Self {
        self.expected = Some(version);
        self
    }

    /// Whether it has no edits.
    pub fn is_empty(&self) -> bool {
        self.edits.is_empty()
    }

    fn push(&mut self, edit: Edit) -> &mut Self {
        self.edits.push(edit);
        self
    }
}

/// Says that the edits copy what a store holds already, so that limits on new changes do not refuse
/// them.
pub fn mark_as_stored(transaction: &mut Transaction) {
    transaction.is_stored = true;
}

/// Says that it asks for every object, so that its wait fails while the switch refuses any.
pub fn mark_as_restating(transaction: &mut Transaction) {
    transaction.is_restating = true;
}
