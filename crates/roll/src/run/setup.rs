//! Finds the cluster from the user's flags, and makes the clients that a roll needs for it.

use std::sync::Arc;

use stanchion_aws::Settings;

use crate::act::Command;
use crate::api::policy::Policy;
use crate::kops::{self, Location, StateStore};
use crate::observe::policies::PolicyReader;
use crate::observe::{Access, Catalog, Cloud, ConnectError, Connection, Kubernetes, Observer, ProbeSettings, Prober};
use crate::store::RecordStore;

/// Where the cluster is.
#[derive(Clone, Debug)]
pub struct Setup {
    pub group_source: GroupSource,
    pub access: Access,
    pub cloud_only: bool,
    pub probes: ProbeSettings,
}

#[derive(Clone, Debug)]
pub enum GroupSource {
    Kops {
        cluster: String,
        state: Location,
    },
    Tagged {
        cluster: String,
        region: Option<String>,
    },
    /// No cloud: just the cluster's nodes. Without a selector none is outdated.
    Nodes {
        cluster: Option<String>,
        selector: Option<String>,
        command: Option<Command>,
    },
    /// The same for the maintenance controller, with the policies that its flags stand for.
    Maintenance {
        policies: Vec<Policy>,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    StateStore(#[from] kops::Error),
    #[error(transparent)]
    Aws(#[from] stanchion_aws::Error),
    #[error("no state store is given (--state), so the groups are to be found by their tag")]
    Tagged(#[source] stanchion_aws::Error),
    #[error(transparent)]
    Kubernetes(ConnectError),
}

pub(super) struct Clients {
    pub observer: Observer,
    pub record_store: RecordStore,
    pub prober: Option<Prober>,
    pub command: Option<Command>,
    pub policies: PolicyReader,
}

impl Clients {
    pub async fn open(setup: Setup) -> Result<Self, SetupError> {
        let (mut kops, mut cloud, mut of_flags) = (None, None, None);
        let (name, selector, command) = match setup.group_source {
            GroupSource::Kops { cluster: name, state } => {
                let settings = Settings::from_env(None).await;
                let folder = StateStore::open(&state, &settings).await?.folder(&name)?;
                let cluster = folder.load().await?;
                let client = stanchion_aws::Client::new(&settings.with_region(&cluster.region).with_kops_role().await)?;
                cloud = Some(Cloud { client, catalog: Catalog::Kops(cluster.clone()) });
                kops = Some((cluster, folder));
                (Some(name), None, None)
            }
            GroupSource::Tagged { cluster: name, region } => {
                let settings = Settings::from_env(region.as_deref()).await;
                let client = stanchion_aws::Client::new(&settings).map_err(SetupError::Tagged)?;
                cloud = Some(Cloud { client, catalog: Catalog::Tagged(name.clone()) });
                (Some(name), None, None)
            }
            GroupSource::Nodes { cluster, selector, command } => (cluster, selector, command),
            GroupSource::Maintenance { policies } => {
                of_flags = Some(policies);
                (None, None, None)
            }
        };

        let store = kops.as_ref().map(|(cluster, folder)| (cluster, folder));
        let client = cloud.as_ref().map(|cloud| &cloud.client);
        let connect = async || Connection::open(&setup.access, name.as_deref(), store, client).await.map(Arc::new);
        let (connection, optional_connection) = match (setup.cloud_only, store) {
            (false, _) => (Some(connect().await.map_err(SetupError::Kubernetes)?), None),
            (true, None) => (None, connect().await.ok()),
            (true, Some(_)) => (None, None),
        };
        let folder = kops.map(|(_, folder)| folder);
        let prober = connection.clone().map(|connection| Prober::new(connection, setup.probes, folder.clone()));
        let record_store = match (folder, connection.clone()) {
            (Some(folder), connection) => RecordStore::in_state_store(folder, connection),
            (None, Some(connection)) if of_flags.is_some() => RecordStore::for_maintenance(connection),
            (None, connection) => RecordStore::in_metadata(cloud.clone(), connection, optional_connection),
        };
        let kubernetes = connection.map(|connection| Kubernetes::new(connection, selector));
        let policies =
            PolicyReader::new(of_flags, kubernetes.as_ref().map(|it| it.changed.clone()).unwrap_or_default());
        Ok(Self { observer: Observer { cloud, kubernetes }, record_store, prober, command, policies })
    }
}
