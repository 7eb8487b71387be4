//! The member clusters, as of one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::RwLock;
use stanchion_control::task::Task;

use crate::api::Labels;
use crate::api::cluster::Topology;
use crate::client::ApiClient;
use crate::plan::health::ProbeError;
use crate::plan::placement::Cluster;

#[derive(Default)]
pub struct Fleet {
    /// False until the KubeFedClusters have been listed.
    pub is_listed: bool,
    /// In the order of their names.
    pub members: Vec<Member>,
}

impl Fleet {
    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members.get(self.members.binary_search_by(|member| member.name.as_str().cmp(name)).ok()?)
    }
}

#[derive(Clone, PartialEq)]
pub struct Member {
    pub name: String,
    pub labels: Labels,
    pub is_draining: bool,
    pub health: Health,
}

impl Member {
    pub fn cluster(&self) -> Cluster<'_> {
        Cluster { name: &self.name, labels: &self.labels }
    }

    pub fn client(&self) -> Option<&Arc<ApiClient>> {
        if let Connection::Up(client) = &self.health.connection { Some(client) } else { None }
    }
}

/// What a cluster's probes have found.
#[derive(Clone, PartialEq)]
pub struct Health {
    pub connection: Connection,
    pub since: Timestamp,
    pub topology: Topology,
}

#[derive(Clone)]
pub enum Connection {
    Starting,
    Up(Arc<ApiClient>),
    Down(ProbeError),
}

impl PartialEq for Connection {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Starting, Self::Starting) => true,
            (Self::Up(one), Self::Up(other)) => Arc::ptr_eq(one, other),
            (Self::Down(one), Self::Down(other)) => one == other,
            _ => false,
        }
    }
}

pub type ByMember<T> = RwLock<BTreeMap<String, Arc<T>>>;

/// One task for each member that is up. A member that was down gets a new one, since its old watches may hang.
#[derive(Default)]
pub struct MemberTasks(BTreeMap<String, (Arc<ApiClient>, Task)>);

impl MemberTasks {
    /// Keeps in `shared` what `start` makes for each task to work on.
    pub fn refresh<T>(
        &mut self,
        members: &[Member],
        shared: &ByMember<T>,
        start: impl Fn(&ApiClient) -> (Arc<T>, Task),
    ) {
        let mut shared = shared.write();
        let clients = || members.iter().filter_map(Member::client);
        self.0.retain(|_, (client, task)| !task.has_ended() && clients().any(|current| Arc::ptr_eq(current, client)));
        shared.retain(|name, _| self.0.contains_key(name));
        for client in clients() {
            self.0.entry(client.name().to_owned()).or_insert_with(|| {
                let (state, task) = start(client);
                shared.insert(client.name().to_owned(), state);
                (Arc::clone(client), task)
            });
        }
    }
}
