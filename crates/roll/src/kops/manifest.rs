//! kops's Cluster and InstanceGroup objects, in every API version, to the plain model.
//!
//! The versions put the same facts under different fields, and no field changed its meaning. So one set of types reads
//! them all, and `apiVersion` is only checked to be one that we know.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::IgnoredAny;
use stanchion_input::{Document, Parsed, given, go};

use super::roles::Roles;
use super::{Cluster, Error, EtcdCluster, EtcdMember, InstanceGroup, Manager};
use crate::api::{Amount, RollingUpdate};

const VERSIONS: [&str; 3] = ["v1alpha1", "v1alpha2", "v1alpha3"];
const KINDS: [&str; 4] = ["Cluster", "InstanceGroup", "Keyset", "SSHCredential"];
const CLUSTER_LABEL: &str = "kops.k8s.io/cluster";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    api_version: Option<String>,
    #[serde(default)]
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    labels: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Body<Spec> {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClusterSpec {
    cloud_provider: Option<CloudProvider>,
    etcd_clusters: Vec<EtcdClusterSpec>,
    rolling_update: RollingUpdateSpec,
    // v1alpha1
    zones: Vec<Zone>,
    // v1alpha1 and v1alpha2
    master_public_name: String,
    master_internal_name: String,
    subnets: Vec<Subnet>,
    topology: Topology,
    // v1alpha3
    api: Api,
    networking: Networking,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected the name of a cloud, such as aws")]
enum CloudProvider {
    Name(String),
    Settings(BTreeMap<String, IgnoredAny>),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Api {
    public_name: String,
    load_balancer: ApiBalancer,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ApiBalancer {
    class: String,
    ssl_certificate: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Networking {
    subnets: Vec<Subnet>,
    topology: Topology,
}

#[derive(Deserialize)]
struct Zone {
    name: Option<String>,
}

#[derive(Deserialize)]
struct Subnet {
    zone: Option<String>,
}

#[derive(Default, Deserialize)]
struct Topology {
    dns: Option<Dns>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected Public, Private or None")]
enum Dns {
    Type(String),
    Settings { r#type: Option<String> },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EtcdClusterSpec {
    name: String,
    etcd_members: Vec<EtcdMemberSpec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EtcdMemberSpec {
    name: Option<String>,
    instance_group: Option<String>,
    // v1alpha1
    zone: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GroupSpec {
    role: Parsed<Roles>,
    manager: Option<String>,
    min_size: Option<usize>,
    max_size: Option<usize>,
    #[serde(default)]
    machine_type: String,
    #[serde(default)]
    subnets: Vec<String>,
    #[serde(default)]
    zones: Vec<String>,
    #[serde(default)]
    rolling_update: RollingUpdateSpec,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RollingUpdateSpec {
    max_surge: Option<Parsed<Amount>>,
    max_unavailable: Option<Parsed<Amount>>,
    drain_and_terminate: Option<bool>,
}

impl From<RollingUpdateSpec> for RollingUpdate {
    fn from(spec: RollingUpdateSpec) -> Self {
        Self {
            max_surge: spec.max_surge.map(|Parsed(amount)| amount),
            max_unavailable: spec.max_unavailable.map(|Parsed(amount)| amount),
            drain_and_terminate: spec.drain_and_terminate,
        }
    }
}

/// One object, read without the others of its cluster.
pub enum Object {
    /// With the settings that its groups inherit.
    Cluster(RollingUpdate),
    Group(InstanceGroup),
    /// A key or a credential.
    Other,
}

impl Object {
    pub fn read(document: &Document) -> Result<Self, Error> {
        check_kind(document)?;
        if is_kind(document, "Cluster") {
            Ok(Self::Cluster(without_groups(document, None)?.rolling_update))
        } else if is_kind(document, "InstanceGroup") {
            let Metadata { name, labels } = metadata(document, "InstanceGroup", None)?;
            let cluster = labels.get(CLUSTER_LABEL).map_or("", String::as_str);
            instance_group(document, cluster, &name, &labels).map(Self::Group)
        } else {
            Ok(Self::Other)
        }
    }
}

impl Cluster {
    /// Objects from a state store come with the name of their folder or file, which stands in for an absent name.
    pub fn read(config: &Document, folder: Option<&str>, groups: &[(Document, Option<String>)]) -> Result<Self, Error> {
        let cluster = without_groups(config, folder)?;
        Ok(Self { groups: instance_groups(config, &cluster.name, groups)?, ..cluster })
    }
}

fn without_groups(document: &Document, folder: Option<&str>) -> Result<Cluster, Error> {
    let name = metadata(document, "Cluster", folder)?.name;
    if let Some(folder) = folder.filter(|folder| *folder != name) {
        let message = format!("this is cluster {name}, but its folder is named {folder}: make them agree");
        return Err(document.error("metadata.name", message).into());
    }
    let spec = document.decode::<Body<ClusterSpec>>()?.spec;
    if let Some(cloud) = spec.other_cloud() {
        return Err(Error::UnsupportedCloud { cluster: name, cloud: cloud.to_owned() });
    }
    let public_name = [&spec.api.public_name, &spec.master_public_name].into_iter().find(|host| !host.is_empty());
    let ApiBalancer { class, ssl_certificate } = &spec.api.load_balancer;
    Ok(Cluster {
        api_port: if class != "Classic" && !ssl_certificate.is_empty() { 8443 } else { 443 },
        region: spec.region(document)?,
        api_host: public_name.cloned().unwrap_or_else(|| format!("api.{name}")),
        api_internal_host: given(Some(&spec.master_internal_name)).unwrap_or_else(|| format!("api.internal.{name}")),
        uses_placeholder_dns: !spec.has_no_dns() && !name.ends_with(".k8s.local"),
        etcd_clusters: spec.etcd_clusters.into_iter().map(|etcd| etcd.resolve(document)).collect::<Result<_, _>>()?,
        rolling_update: spec.rolling_update.into(),
        groups: Vec::new(),
        name,
    })
}

/// Refuses what may be a mistyped InstanceGroup, since skipping it would hide its instances.
fn check_kind(document: &Document) -> Result<(), Error> {
    let api_version = document.decode::<Header>()?.api_version.unwrap_or_default();
    let is_foreign = !api_version.is_empty() && !api_version.starts_with("kops") && document.kind().is_some();
    if is_foreign || KINDS.iter().any(|kind| is_kind(document, kind)) {
        return Ok(());
    }
    Err(document.error("kind", "expected Cluster or InstanceGroup").into())
}

fn is_kind(document: &Document, kind: &str) -> bool {
    document.kind().is_some_and(|written| written.eq_ignore_ascii_case(kind))
}

fn metadata(document: &Document, kind: &str, default_name: Option<&str>) -> Result<Metadata, Error> {
    let Header { api_version, mut metadata } = document.decode()?;
    if document.kind().is_some() && !is_kind(document, kind) {
        return Err(document.error("kind", format!("expected {kind} in this file")).into());
    }
    let is_known = |api_version: &str| matches!(api_version.split_once('/'), Some(("kops" | "kops.k8s.io", version)) if VERSIONS.contains(&version));
    if let Some(unknown) = api_version.filter(|api_version| !api_version.is_empty() && !is_known(api_version)) {
        let message = format!("unknown version {unknown:?}: Stanchion reads kops.k8s.io/{}", VERSIONS.join(", "));
        return Err(document.error("apiVersion", message).into());
    }
    if metadata.name.is_empty() {
        let missing = || document.error("metadata.name", "this field is required: add it");
        metadata.name = default_name.ok_or_else(missing)?.to_owned();
    }
    Ok(metadata)
}

impl ClusterSpec {
    /// Early clusters name no cloud. Their zones then have to look like those of AWS.
    fn other_cloud(&self) -> Option<&str> {
        let is_other = |cloud: &&String| !cloud.is_empty() && !cloud.trim().eq_ignore_ascii_case("aws");
        match self.cloud_provider.as_ref()? {
            CloudProvider::Name(cloud) => Some(cloud).filter(is_other),
            CloudProvider::Settings(clouds) => clouds.keys().find(is_other),
        }
        .map(String::as_str)
    }

    fn has_no_dns(&self) -> bool {
        [&self.topology, &self.networking.topology].iter().any(|topology| match &topology.dns {
            Some(Dns::Type(dns) | Dns::Settings { r#type: Some(dns) }) => dns.eq_ignore_ascii_case("None"),
            _ => false,
        })
    }

    fn region(&self, document: &Document) -> Result<String, Error> {
        let (field, zones): (_, Vec<_>) = if !self.networking.subnets.is_empty() {
            ("spec.networking.subnets", self.networking.subnets.iter().map(|subnet| &subnet.zone).collect())
        } else if !self.zones.is_empty() {
            ("spec.zones", self.zones.iter().map(|zone| &zone.name).collect())
        } else {
            ("spec.subnets", self.subnets.iter().map(|subnet| &subnet.zone).collect())
        };
        let mut regions = BTreeSet::new();
        for zone in zones.into_iter().flatten() {
            let foreign = || {
                let remedy = "write one such as us-east-1a, or on another cloud use --replace-with COMMAND";
                document.error(field, format!("{zone:?} is not an AWS zone: {remedy}"))
            };
            regions.insert(region_of(zone).ok_or_else(foreign)?);
        }
        let message = match (regions.pop_first(), regions.pop_first()) {
            (Some(region), None) => return Ok(region),
            (Some(one), Some(other)) => format!("the zones are in both {one} and {other}: keep to one region"),
            (None, _) => "no subnet has a zone, so the region is unknown: add one".to_owned(),
        };
        Err(document.error(field, message).into())
    }
}

/// The region ends with the first number, in `us-east-1a` as in the local zone `us-west-2-lax-1a`.
fn region_of(zone: &str) -> Option<String> {
    let (area, rest) = zone.split_at(zone.find(|character: char| character.is_ascii_digit())?);
    let number: String = rest.chars().take_while(char::is_ascii_digit).collect();
    let is_area = area.ends_with('-') && area.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
    is_area.then(|| format!("{area}{number}"))
}

impl EtcdClusterSpec {
    fn resolve(self, document: &Document) -> Result<EtcdCluster, Error> {
        let member = |member: EtcdMemberSpec| {
            let instance_group = member.instance_group.or(member.zone.map(|zone| format!("master-{zone}")))?;
            Some(EtcdMember { name: member.name.unwrap_or_else(|| instance_group.clone()), instance_group })
        };
        let Some(members) = self.etcd_members.into_iter().map(member).collect() else {
            let message = format!("a member of {} has no instanceGroup: add it", self.name);
            return Err(document.error("spec.etcdClusters", message).into());
        };
        Ok(EtcdCluster { name: self.name, members })
    }
}

fn instance_groups(
    cluster_document: &Document,
    cluster: &str,
    documents: &[(Document, Option<String>)],
) -> Result<Vec<InstanceGroup>, Error> {
    let mut groups = BTreeMap::new();
    for (document, file) in documents {
        let Metadata { name, labels } = metadata(document, "InstanceGroup", file.as_deref())?;
        // In a state store the folder says whose group it is, and kops overwrites the label.
        if let Some(other) = labels.get(CLUSTER_LABEL).filter(|other| file.is_none() && *other != cluster) {
            let message = format!("{CLUSTER_LABEL} is {other}, but the Cluster is {cluster}: make them agree");
            return Err(document.error("metadata.labels", message).into());
        }
        if groups.insert(name.clone(), instance_group(document, cluster, &name, &labels)?).is_some() {
            return Err(document.error("metadata.name", format!("this is a second group {name}: remove one")).into());
        }
    }
    if groups.is_empty() {
        let message =
            format!("cluster {cluster} has no InstanceGroup: add them, or check that this is the right store");
        return Err(cluster_document.error("", message).into());
    }
    Ok(groups.into_values().collect())
}

fn instance_group(
    document: &Document,
    cluster: &str,
    name: &str,
    labels: &BTreeMap<String, String>,
) -> Result<InstanceGroup, Error> {
    let spec = document.decode::<Body<GroupSpec>>()?.spec;
    let spotinst = labels.get("spotinst.io/hybrid").or(labels.get("spotinst.io/managed"));
    let manager = match spec.manager.unwrap_or_default().to_ascii_lowercase().as_str() {
        "karpenter" => Manager::Karpenter,
        "" | "cloudgroup" if spotinst.is_some_and(|label| go::parse_bool(label) == Ok(true)) => Manager::Spotinst,
        "" | "cloudgroup" => Manager::CloudGroup,
        _ => return Err(document.error("spec.manager", "expected CloudGroup or Karpenter").into()),
    };
    let Parsed(roles) = spec.role;
    Ok(InstanceGroup {
        name: name.to_owned(),
        role: roles.strictest(),
        manager,
        min_size: spec.min_size,
        max_size: spec.max_size,
        machine_type: spec.machine_type,
        subnets: if spec.subnets.is_empty() { spec.zones } else { spec.subnets },
        rolling_update: spec.rolling_update.into(),
        auto_scaling_group: roles.auto_scaling_group(name, cluster),
    })
}
