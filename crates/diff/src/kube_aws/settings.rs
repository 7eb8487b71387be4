//! The keys of `cluster.yaml` that the projection models, and a list of the others.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;
use stanchion_input::tree::{Node, Value};
use stanchion_input::{Document, Error};

/// etcd advises at most seven. This only keeps a typo from making a million.
const MAX_MEMBERS: u32 = 99;

const TOP_KEYS: [&str; 11] = [
    "clusterName",
    "region",
    "amiId",
    "keyName",
    "kubernetesVersion",
    "stackTags",
    "availabilityZone",
    "instanceCIDR",
    "worker.nodePoolRollingStrategy",
    "subnets.name",
    "subnets.availabilityZone",
];
const SUBNET_KEYS: [&str; 3] = ["instanceCIDR", "id", "idFromStackOutput"];
const NODE_KEYS: [&str; 7] =
    ["count", "instanceType", "instanceTags", "subnets.name", "rootVolume.size", "rootVolume.type", "rootVolume.iops"];
const GROUP_KEYS: [&str; 3] =
    ["autoScalingGroup.minSize", "autoScalingGroup.maxSize", "autoScalingGroup.rollingUpdateMinInstancesInService"];
const POOL_KEYS: [&str; 4] = ["name", "amiId", "keyName", "nodePoolRollingStrategy"];
const ETCD_KEYS: [&str; 7] = [
    "version",
    "dataVolume.size",
    "dataVolume.type",
    "dataVolume.iops",
    "dataVolume.encrypted",
    "snapshot.automated",
    "disasterRecovery.automated",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub cluster_name: String,
    pub region: Option<String>,
    pub ami_id: Option<String>,
    pub key_name: Option<String>,
    pub kubernetes_version: Option<String>,
    #[serde(default)]
    pub stack_tags: BTreeMap<String, String>,
    availability_zone: Option<String>,
    instance_cidr: Option<String>,
    #[serde(default)]
    pub subnets: Vec<Subnet>,
    #[serde(default)]
    pub etcd: Nodes,
    #[serde(default)]
    pub controller: Nodes,
    #[serde(default)]
    pub worker: Worker,
    #[serde(skip)]
    pub unmodelled: BTreeSet<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Subnet {
    pub name: String,
    pub availability_zone: Option<String>,
    pub instance_cidr: Option<String>,
    pub id: Option<String>,
    pub id_from_stack_output: Option<String>,
    pub private: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Worker {
    pub node_pool_rolling_strategy: Option<Strategy>,
    pub node_pools: Vec<Nodes>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum Strategy {
    Parallel,
    Sequential,
    AvailabilityZone,
}

/// etcd, the controllers or a pool. The key lists above say which of these each one has.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Nodes {
    pub name: String,
    pub count: Option<u32>,
    pub instance_type: Option<String>,
    pub instance_tags: BTreeMap<String, String>,
    pub subnets: Vec<Subnet>,
    pub root_volume: Volume,
    pub auto_scaling_group: Sizes,
    pub ami_id: Option<String>,
    pub key_name: Option<String>,
    pub node_pool_rolling_strategy: Option<Strategy>,
    pub version: Option<String>,
    pub data_volume: Volume,
    pub snapshot: Automation,
    pub disaster_recovery: Automation,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Volume {
    pub size: Option<u32>,
    pub r#type: Option<String>,
    pub iops: u32,
    pub encrypted: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sizes {
    pub min_size: Option<u32>,
    pub max_size: Option<u32>,
    pub rolling_update_min_instances_in_service: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Automation {
    pub automated: bool,
}

impl Settings {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let documents = stanchion_input::read_file(path)?;
        let [document] = documents.as_slice() else {
            let message = format!("expected one document with a clusterName, found {}", documents.len());
            return Err(Error::in_file(&path.display().to_string(), message));
        };
        Self::decode(document)
    }

    pub fn decode(document: &Document) -> Result<Self, Error> {
        let mut settings: Self = document.decode()?;
        if settings.subnets.is_empty() && settings.availability_zone.is_some() {
            let (availability_zone, instance_cidr) = (settings.availability_zone.take(), settings.instance_cidr.take());
            settings.subnets.push(Subnet { availability_zone, instance_cidr, ..Subnet::default() });
        }
        for (index, subnet) in settings.subnets.iter_mut().enumerate().filter(|(_, subnet)| subnet.name.is_empty()) {
            subnet.name = format!("Subnet{index}");
        }
        settings.check(document)?;
        list_unmodelled(document.root(), "", &mut settings.unmodelled);
        Ok(settings)
    }

    /// The subnets that `nodes` name, or else all public ones.
    pub fn subnets_of(&self, nodes: &Nodes) -> Vec<&Subnet> {
        if nodes.subnets.is_empty() {
            return self.subnets.iter().filter(|subnet| !subnet.private).collect();
        }
        nodes.subnets.iter().filter_map(|named| self.subnets.iter().find(|subnet| subnet.name == named.name)).collect()
    }

    fn check(&self, document: &Document) -> Result<(), Error> {
        let refuse = |field, message: String| Err(document.error(field, message));
        if self.cluster_name.is_empty() {
            return refuse("clusterName", "this field is required: add it".to_owned());
        }
        if self.etcd.count.is_some_and(|count| !(1..=MAX_MEMBERS).contains(&count)) {
            return refuse("etcd.count", format!("expected from 1 to {MAX_MEMBERS} members"));
        }
        let is_number = |part: &str| part.parse::<u32>().is_ok();
        let is_version =
            |text: &String| text.contains('.') && text.trim_start_matches('v').split('.').take(2).all(is_number);
        if !self.etcd.version.iter().all(is_version) {
            return refuse("etcd.version", "expected a version such as v3.3.17".to_owned());
        }
        let mut taken = BTreeMap::from(["network", "etcd", "control-plane"].map(|name| (stack_id(name), name)));
        for pool in &self.worker.node_pools {
            if pool.name.is_empty() {
                return refuse("worker.nodePools", "every pool needs a name".to_owned());
            } else if let Some(other) = taken.insert(stack_id(&pool.name), &pool.name) {
                let (name, id) = (&pool.name, stack_id(&pool.name));
                return refuse(
                    "worker.nodePools",
                    format!("{name} and {other} both become the stack {id}: rename one"),
                );
            }
        }
        let pools = self.worker.node_pools.iter().map(|pool| ("worker.nodePools", pool));
        for (field, nodes) in
            [("etcd.subnets", &self.etcd), ("controller.subnets", &self.controller)].into_iter().chain(pools)
        {
            let is_unknown =
                |named: &&Subnet| !named.name.is_empty() && self.subnets.iter().all(|subnet| subnet.name != named.name);
            // Without the list, the deployed subnets are kept and the report says so.
            if let Some(unknown) = nodes.subnets.iter().find(is_unknown).filter(|_| !self.subnets.is_empty()) {
                return refuse(field, format!("no subnet is called {}: add it to subnets", unknown.name));
            }
        }
        Ok(())
    }
}

impl Subnet {
    /// `StagingSubnet1` for `staging-subnet-1`.
    pub fn logical_id(&self) -> String {
        self.name.split('-').map(capitalised).collect()
    }

    pub fn is_managed(&self) -> bool {
        self.id.is_none() && self.id_from_stack_output.is_none()
    }
}

/// `Cimaster` for `ci-master`.
pub fn stack_id(name: &str) -> String {
    capitalised(&name.replace('-', ""))
}

fn capitalised(word: &str) -> String {
    word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect()
}

fn modelled_keys() -> impl Iterator<Item = String> {
    let groups: [(&str, &[&str]); 9] = [
        ("", &TOP_KEYS),
        ("subnets.", &SUBNET_KEYS),
        ("etcd.", &NODE_KEYS),
        ("etcd.", &ETCD_KEYS),
        ("controller.", &NODE_KEYS),
        ("controller.", &GROUP_KEYS),
        ("worker.nodePools.", &NODE_KEYS),
        ("worker.nodePools.", &GROUP_KEYS),
        ("worker.nodePools.", &POOL_KEYS),
    ];
    groups
        .into_iter()
        .flat_map(|(prefix, keys)| keys.iter().map(move |key| format!("{prefix}{key}").to_ascii_lowercase()))
}

fn list_unmodelled(node: &Node, prefix: &str, found: &mut BTreeSet<String>) {
    match &node.value {
        Value::List(items) => items.iter().for_each(|item| list_unmodelled(item, prefix, found)),
        Value::Mapping(entries) => {
            for entry in entries.iter().filter(|entry| !entry.node.is_null()) {
                let path = format!("{prefix}{}", entry.key);
                let (exact, parent) = (path.to_ascii_lowercase(), format!("{}.", path.to_ascii_lowercase()));
                if modelled_keys().any(|key| key.starts_with(&parent)) {
                    list_unmodelled(&entry.node, &format!("{path}."), found);
                } else if !modelled_keys().any(|key| key == exact) {
                    found.insert(path);
                }
            }
        }
        _ => {}
    }
}
