//! What was read from the cluster, as plain data. A failed reading is kept as such, and never as an empty one.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use kube::api::DynamicObject;
use stanchion_control::error_chain;
use stanchion_control::hold::LeaseName;
use stanchion_control::lease::Owner;
use stanchion_control::nodes::Snapshot;
use stanchion_etcd::api::Kind;
use stanchion_federation::admin::Overview;
use stanchion_roll::maintenance::report::Report;

pub type Reading<T> = Result<T, ReadError>;

/// Prints as one line: what could not be read, and every cause.
#[derive(Debug)]
pub struct ReadError(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for ReadError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&error_chain(self.0.as_ref()))
    }
}

pub struct Picture {
    pub now: Timestamp,
    /// The Leases of the jobs, and those that holds name.
    pub locks: Reading<Vec<Lock>>,
    pub nodes: Reading<Snapshot>,
    pub etcd: Vec<(Kind, Reading<Vec<DynamicObject>>)>,
    /// Who holds the old etcd operator's lock. Stanchion uses that lock too when its role allows no Lease.
    pub old_etcd_lock: Owner,
    pub federations: Vec<Federation>,
    /// Read only where the job has a Lease.
    pub maintenance: Reading<Option<Report>>,
}

pub struct Lock {
    pub lease: Lease,
    pub owner: Owner,
}

pub struct Federation {
    pub namespace: String,
    /// `None` without the CRDs.
    pub overview: Reading<Option<Overview>>,
    /// For each draining cluster, what has yet to leave it.
    pub drains: BTreeMap<String, Reading<Vec<String>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Job {
    Roll,
    Etcd,
    Fip,
    Fed,
    Maintenance,
}

impl Job {
    pub fn of(lease: &Lease) -> Option<Self> {
        let LeaseName { namespace, name } = name_of(lease);
        match name.as_str() {
            // Its name is a setting.
            _ if lease.annotations().contains_key(stanchion_fip::api::keys::STATUS_ANNOTATION) => Some(Self::Fip),
            stanchion_roll::api::keys::LEASE if namespace == stanchion_roll::api::keys::LEASE_NAMESPACE => {
                Some(Self::Roll)
            }
            stanchion_etcd::run::LEASE | stanchion_etcd::run::CLUSTER_WIDE_LEASE => Some(Self::Etcd),
            stanchion_roll::maintenance::api::keys::LEASE => Some(Self::Maintenance),
            stanchion_federation::run::LEASE => Some(Self::Fed),
            stanchion_fip::api::keys::DEFAULT_LEASE => Some(Self::Fip),
            _ => None,
        }
    }
}

impl Picture {
    pub fn locks_of(&self, job: Job) -> impl Iterator<Item = &Lock> {
        self.locks.iter().flatten().filter(move |lock| Job::of(&lock.lease) == Some(job))
    }

    /// Who leads the etcd operators when none of them has a Lease.
    pub fn etcd_leader_without_lease(&self) -> Owner {
        match &self.locks {
            Ok(_) => self.old_etcd_lock.clone(),
            Err(error) => Owner::Unknown(error.to_string()),
        }
    }

    pub fn owner_of(&self, lease: &LeaseName) -> Owner {
        match &self.locks {
            Ok(locks) => locks.iter().find(|lock| lock.name() == *lease).map_or(Owner::Nobody, |it| it.owner.clone()),
            Err(error) => Owner::Unknown(error.to_string()),
        }
    }
}

impl Lock {
    pub fn name(&self) -> LeaseName {
        name_of(&self.lease)
    }
}

pub fn name_of(lease: &Lease) -> LeaseName {
    LeaseName { namespace: lease.namespace().unwrap_or_default(), name: lease.name_any() }
}
