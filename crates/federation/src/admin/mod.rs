//! The commands. Each can be run again after a failure, and each only prints its writes in a dry run.

mod discovery;
mod drain;
mod error;
mod federate;
mod membership;
mod objects;
mod overview;
mod rollout;
mod template;
mod token;
mod types;

use serde_json::{Value, json};

use crate::api::cluster::KubeFedCluster;
use crate::api::config::{self, KubeFedConfig};
use crate::api::state::State;
use crate::api::type_config::{TypeConfig, TypeSpec};
use crate::api::{Key, Scope, kind};
use crate::client::{ApiClient, NOT_FOUND};
use crate::observe::Query;
pub use error::Error;
pub use federate::{Companions, FederatedObjects, federate_offline, type_name_of};
pub use membership::{InsecureConnection, JoinRequest};
pub use objects::Confirmed;
pub use overview::{ClusterRow, ForbiddenType, ObjectRow, Overview, UNREPORTED};
pub use types::{EnableOptions, manifests};

type Result<T> = std::result::Result<T, Error>;

/// An installation on a host cluster.
pub struct Federation {
    pub host: ApiClient,
    pub namespace: String,
}

impl Federation {
    fn key(&self, name: &str) -> Key {
        Key::new(&self.namespace, name)
    }

    async fn scope(&self) -> Result<Scope> {
        let config = self.host.get(&kind::CONFIG, &self.key(config::NAME)).await?;
        Ok(config.map(|json| KubeFedConfig::parse(&json).spec).transpose()?.map_or(Scope::Cluster, |spec| spec.scope))
    }

    async fn cluster(&self, name: &str) -> Result<KubeFedCluster> {
        let json = self.host.get(&kind::CLUSTER, &self.key(name)).await?;
        json.map(|json| KubeFedCluster::parse(&json)).ok_or_else(|| Error::NoSuchCluster(self.key(name)))
    }

    /// Empty if the kind is not installed.
    async fn list<T>(&self, query: &Query, read: impl Fn(&str) -> T) -> Result<Vec<T>> {
        match self.host.list(query, read).await {
            Err(error) if error.code() == NOT_FOUND => Ok(Vec::new()),
            listed => Ok(listed?),
        }
    }

    async fn enabled_types(&self) -> Result<Vec<TypeSpec>> {
        let configs = self.list(&Query::new(&kind::TYPE_CONFIG, &self.namespace), TypeConfig::parse).await?;
        Ok(configs.into_iter().filter_map(|config| config.spec.ok()).collect())
    }

    /// The one namespace that the installation serves, or an empty name for all.
    async fn served_namespace(&self) -> Result<&str> {
        Ok(if self.scope().await? == Scope::Namespaced { &self.namespace } else { "" })
    }

    /// Adds an entry, with the time, to the ConfigMap through which commands instruct the controller.
    async fn record_in_state(&self, entry: String) -> Result<()> {
        let fields = json!({"data": {entry: Value::from(jiff::Timestamp::now().to_string())}});
        Ok(self.host.upsert(&kind::CONFIG_MAP, &State::key(&self.namespace), fields).await.map(drop)?)
    }
}
