//! Every write that the operator makes, apart from statuses and Events.

pub mod backup;
mod certificates;
mod step;

use std::fmt::Display;

use kube::{Api, Client};
use stanchion_control::write::{RequestError, Writer};

pub use step::StepError;
pub(crate) use step::{Updated, set_hold};

use crate::api::{Grants, Key};
use crate::ids::Uid;

/// Makes the writes for one object.
pub(crate) struct Executor<'a> {
    pub client: &'a Client,
    pub writer: &'a Writer,
    pub key: Key,
    pub uid: Uid,
    pub grants: &'a Grants,
    pub helper_image: Option<&'a str>,
    /// Whether we still hold the old operator's locks for this object.
    pub holds_locks: Box<dyn Fn() -> bool + Send + Sync>,
}

impl Executor<'_> {
    /// Returns `None` in a dry run.
    pub async fn write<T, E: Into<RequestError>>(
        &self,
        verb: &str,
        what: impl Display,
        request: impl Future<Output = Result<T, E>>,
    ) -> Result<Option<T>, RequestError> {
        if !(self.holds_locks)() {
            return Err(RequestError::Failed("the old operator's lock could not be renewed".into()));
        }
        self.writer.write("etcd", verb, format!("{what} ({})", self.key), request).await
    }

    /// For work that may outlast a request's deadline. It does not begin in a dry run, or without the locks.
    pub async fn may_begin(&self, verb: &str, what: impl Display) -> Result<bool, RequestError> {
        Ok(self.write(verb, what, async { Ok::<_, RequestError>(()) }).await?.is_some())
    }

    /// For objects in the same namespace.
    pub fn api<K>(&self) -> Api<K>
    where
        K: kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(self.client.clone(), &self.key.namespace)
    }
}
