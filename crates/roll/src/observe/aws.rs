//! Reads Auto Scaling groups with their instances and balancers. The number of calls grows with pages, warm pools and
//! balancers, never with instances.

use std::collections::{BTreeSet, HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use stanchion_aws::{self as aws, Client, Filter, TagFilter};

use super::balancers::{self, our_balancer};
use super::drift::{self, Launch, LaunchError};
use super::error::Error;
use super::karpenter;
use crate::api::Role;
use crate::api::keys::DETACHED_FROM;
use crate::kops;
use crate::picture::{
    CloudGroupName, EtcdLayout, Group, Instance, InstanceId, InstanceState, Launcher, Manifest, Picture, Source,
};
use crate::record::{GroupRecord, Record};
use crate::validate::attached_capacity;

const VALUES_PER_FILTER: usize = 200;
const CONCURRENT_CALLS: usize = 4;

/// Which groups are the cluster's.
#[derive(Clone)]
pub enum Catalog {
    Kops(kops::Cluster),
    /// Those tagged `kubernetes.io/cluster/NAME`, for this name.
    Tagged(String),
}

#[derive(Clone)]
pub struct Cloud {
    pub client: Client,
    pub catalog: Catalog,
}

pub type InstancesById = HashMap<String, aws::Instance>;

impl Cloud {
    /// The cloud's half of a picture, and each instance's host name.
    pub async fn read(&self, record: &Record) -> Result<(Picture, HashMap<String, String>), Error> {
        let mut scaling_groups = self.scaling_groups().await?;
        let mut picture = self.outline(&scaling_groups);
        let of_karpenter: Vec<_> = picture.groups.extract_if(.., |it| it.launcher == Launcher::Karpenter).collect();
        scaling_groups.retain(|asg| picture.groups.iter().any(|group| group.cloud_name.as_str() == asg.name));
        self.add_warm_pools(&mut scaling_groups).await?;
        let (mut machines, templates, balancers) = tokio::try_join!(
            self.machines(&picture, &scaling_groups, record),
            self.templates(&scaling_groups),
            balancers::registrations(&self.client, scaling_groups.iter().flat_map(aws::Group::balancers).collect())
        )?;
        picture.balancers = balancers;

        for group in &mut picture.groups {
            let entry = record.groups.get(&group.name);
            match scaling_groups.iter().find(|asg| asg.name == group.cloud_name.as_str()) {
                Some(asg) => {
                    let launch = Launch::of(asg, &templates);
                    picture.left_out.extend(launch.as_ref().err().map(|why| (group.name.clone(), why.to_string())));
                    fill(group, asg, launch, &machines, entry)?;
                }
                None => group.exists = false,
            }
            add_detached(group, &machines, entry);
            if record.groups.contains_key(&group.name) && attached_capacity(group) < group.desired {
                group.launch_failure = self.launch_failure(group.cloud_name.as_str()).await;
            }
        }
        if let Catalog::Kops(cluster) = &self.catalog {
            karpenter::add_groups(&self.client, &cluster.name, of_karpenter, &mut picture, &mut machines).await?;
        }
        Ok((picture, machines.into_iter().filter_map(|(id, machine)| Some((id, machine.private_dns_name?))).collect()))
    }

    /// Sorted by name, without those that are being deleted.
    pub async fn scaling_groups(&self) -> Result<Vec<aws::Group>, Error> {
        let mut groups = match &self.catalog {
            Catalog::Kops(cluster) => {
                self.client.groups_tagged(TagFilter::KeyValue("KubernetesCluster", &cluster.name)).await?
            }
            Catalog::Tagged(name) => {
                self.client.groups_tagged(TagFilter::Key(&format!("kubernetes.io/cluster/{name}"))).await?
            }
        };
        groups.retain(|group| group.status.is_none());
        groups.sort_by(|a, b| a.name.cmp(&b.name));
        match &self.catalog {
            Catalog::Tagged(name) if groups.is_empty() => {
                Err(Error::NoTaggedGroup { region: self.client.region().to_owned(), cluster: name.clone() })
            }
            _ => Ok(groups),
        }
    }

    /// The groups, still without sizes and instances.
    fn outline(&self, scaling_groups: &[aws::Group]) -> Picture {
        let mut picture = Picture::default();
        let mut place = |group: Group, not_ours: Option<&str>| match not_ours {
            Some(why) => drop(picture.left_out.insert(group.name, why.to_owned())),
            None => picture.groups.push(group),
        };
        match &self.catalog {
            Catalog::Kops(cluster) => {
                cluster.groups.iter().for_each(|group| place(kops_group(cluster, group), group.manager.why_left_out()));
                let layout = |etcd: &kops::EtcdCluster| EtcdLayout {
                    name: etcd.name.clone(),
                    groups: etcd.members.iter().map(|member| member.instance_group.clone()).collect(),
                };
                picture.etcd = cluster.etcd_clusters.iter().map(layout).collect();
            }
            Catalog::Tagged(_) => {
                scaling_groups.iter().for_each(|asg| place(tagged_group(asg), foreign_tags(asg)));
                picture.source = Source::Tags;
            }
        }
        picture
    }

    async fn add_warm_pools(&self, groups: &mut [aws::Group]) -> aws::Result<()> {
        let pooled = stream::iter(groups.iter_mut().filter(|group| group.has_warm_pool)).map(Ok);
        let add = |group: &mut aws::Group, warm: Vec<aws::Member>| {
            // One that has just left the pool is in both lists.
            let warm: Vec<_> =
                warm.into_iter().filter(|warm| group.instances.iter().all(|member| member.id != warm.id)).collect();
            group.instances.extend(warm);
        };
        pooled
            .try_for_each_concurrent(CONCURRENT_CALLS, |group| async move {
                let warm = self.client.warm_pool(&group.name).await?;
                add(group, warm);
                Ok(())
            })
            .await
    }

    /// Found by tags that AWS and we set, not by ones that users may have left off. Tags take a moment to be
    /// searchable, so whatever should be there and is not gets asked for by ID before it counts as gone.
    async fn machines(&self, picture: &Picture, groups: &[aws::Group], record: &Record) -> aws::Result<InstancesById> {
        let names: Vec<_> = picture.groups.iter().map(|group| group.cloud_name.as_str()).collect();
        let mut machines = InstancesById::new();
        for names in names.chunks(VALUES_PER_FILTER) {
            let (members, detached) = (
                [Filter::new("tag:aws:autoscaling:groupName", names)],
                [Filter::new(&format!("tag:{DETACHED_FROM}"), names)],
            );
            let (members, detached) =
                tokio::try_join!(self.client.instances(&members), self.client.instances(&detached))?;
            machines.extend(members.into_iter().chain(detached).map(|machine| (machine.id.clone(), machine)));
        }
        let expected = groups
            .iter()
            .flat_map(|group| &group.instances)
            .map(|member| member.id.as_str())
            .chain(record.targets().map(|(id, _)| id.as_str()));
        let missing: Vec<_> =
            expected.filter(|id| !machines.contains_key(*id)).collect::<BTreeSet<_>>().into_iter().collect();
        machines.extend(
            self.client.instances_by_id(&missing).await?.into_iter().map(|machine| (machine.id.clone(), machine)),
        );
        Ok(machines)
    }

    async fn templates(&self, groups: &[aws::Group]) -> aws::Result<Vec<aws::LaunchTemplate>> {
        let references = || groups.iter().flat_map(drift::templates_of);
        let ids: BTreeSet<_> = references().filter_map(|reference| reference.id.as_ref()).collect();
        let names: BTreeSet<_> = references()
            .filter(|reference| reference.id.is_none())
            .filter_map(|reference| reference.name.as_ref())
            .collect();
        let mut templates = self.client.launch_templates_by_id(&Vec::from_iter(ids)).await?;
        templates.extend(self.client.launch_templates_by_name(&Vec::from_iter(names)).await?);
        Ok(templates)
    }

    /// Only ever an explanation, so a failure to read it is no error.
    async fn launch_failure(&self, group: &str) -> Option<String> {
        let latest = self.client.scaling_activities(group, 1).await.ok()?.into_iter().next()?;
        matches!(latest.status_code.as_str(), "Failed" | "Cancelled")
            .then(|| latest.status_message.unwrap_or(latest.description))
    }
}

fn kops_group(cluster: &kops::Cluster, group: &kops::InstanceGroup) -> Group {
    Group {
        cloud_name: CloudGroupName::new(&group.auto_scaling_group),
        launcher: if group.manager == kops::Manager::Karpenter { Launcher::Karpenter } else { Launcher::ScalingGroup },
        settings: group.rolling_update.or(cluster.rolling_update),
        manifest: Manifest {
            machine_type: group.machine_type.clone(),
            min_size: group.min_size,
            max_size: group.max_size,
            subnets: group.subnets.clone(),
        },
        ..Group::new(&group.name, group.role)
    }
}

fn tagged_group(asg: &aws::Group) -> Group {
    let has_role = |role: &str| {
        ["k8s.io", "kubernetes.io"].iter().any(|domain| asg.tags.contains_key(&format!("{domain}/role/{role}")))
    };
    let role = if has_role("master") || has_role("control-plane") {
        Role::ControlPlane
    } else if has_role("bastion") {
        Role::Bastion
    } else {
        Role::Node
    };
    let types: BTreeSet<_> = asg.instances.iter().map(|member| member.instance_type.as_str()).collect();
    let manifest = Manifest {
        machine_type: Vec::from_iter(types).join(","),
        min_size: asg.min_size.map(size),
        max_size: asg.max_size.map(size),
        subnets: asg.zones.clone(),
    };
    Group { manifest, ..Group::new(&asg.name, role) }
}

fn foreign_tags(asg: &aws::Group) -> Option<&'static str> {
    if asg.tags.contains_key("eks:nodegroup-name") {
        Some("EKS updates its managed node groups itself")
    } else if asg.tags.get("kube-aws:role").is_some_and(|role| role == "etcd") {
        Some("it runs etcd outside Kubernetes, where its health cannot be checked")
    } else {
        None
    }
}

fn fill(
    group: &mut Group,
    asg: &aws::Group,
    launch: Result<Launch<'_>, LaunchError>,
    machines: &InstancesById,
    entry: Option<&GroupRecord>,
) -> Result<(), Error> {
    let desired = asg.desired_capacity.ok_or_else(|| Error::NoDesiredCapacity { group: asg.name.clone() })?;
    group.desired = size(desired);
    group.min = asg.min_size.map_or(0, size);
    group.max = asg.max_size.map_or(group.desired, size);
    group.balancers = asg.balancers().map(our_balancer).collect();
    group.ends_deregistered = asg.uses_balancer_health;
    // Instances are terminated through EC2, so their group has to notice before it replaces them.
    let needed = |process: &&String| match process.as_str() {
        "AddToLoadBalancer" => !group.balancers.is_empty(),
        other => ["Launch", "Terminate", "HealthCheck", "ReplaceUnhealthy"].contains(&other),
    };
    let suspended = asg.suspended_processes.iter().find(needed);
    group.cannot_launch = launch
        .as_ref()
        .err()
        .map(ToString::to_string)
        .or_else(|| suspended.map(|process| format!("its {process} process is suspended; resume it")));
    let launch = launch.ok();
    group.configuration = launch.as_ref().map(Launch::fingerprint).unwrap_or_default();

    for member in asg.instances.iter().filter(|member| !member.id.is_empty()) {
        let machine = machines.get(&member.id);
        let Some(state) = state(&member.lifecycle_state, machine.map(|machine| machine.state.as_str())) else {
            continue;
        };
        let detach_tag = machine.is_some_and(|machine| machine.tags.contains_key(DETACHED_FROM));
        if state != InstanceState::Detached || detach_tag || is_being_replaced(entry, &member.id) {
            let drift = launch.as_ref().and_then(|launch| launch.drift(member, machine));
            let weight = member.weighted_capacity.map_or(1, size).max(1);
            group.instances.push(Instance {
                id: InstanceId::new(&member.id),
                state,
                weight,
                drift,
                detach_tag,
                node: None,
            });
        }
    }
    Ok(())
}

/// Instances that a roll has detached. One that somebody else detached, to examine it say, is theirs.
fn add_detached(group: &mut Group, machines: &InstancesById, entry: Option<&GroupRecord>) {
    let members: HashSet<&str> = group.instances.iter().map(|instance| instance.id.as_str()).collect();
    let detached = machines.values().filter_map(|machine| {
        let detach_tag = machine.tags.get(DETACHED_FROM).is_some_and(|name| name == group.cloud_name.as_str());
        let ours = (detach_tag || is_being_replaced(entry, &machine.id)) && !members.contains(machine.id.as_str());
        let state = state("Detached", Some(&machine.state)).filter(|_| ours)?;
        Some(Instance { id: InstanceId::new(&machine.id), state, weight: 1, drift: None, detach_tag, node: None })
    });
    let detached: Vec<_> = detached.collect();
    group.instances.extend(detached);
    group.instances.sort_by(|a, b| a.id.cmp(&b.id));
}

fn is_being_replaced(entry: Option<&GroupRecord>, instance: &str) -> bool {
    entry.and_then(|entry| entry.targets.get(instance)).is_some_and(|target| target.surged || target.is_in_progress())
}

/// `None` once it is gone. EC2 knows of a termination before the group does.
pub fn state(lifecycle: &str, ec2: Option<&str>) -> Option<InstanceState> {
    Some(match (lifecycle, ec2) {
        (_, Some("terminated")) | ("Terminated" | "Warmed:Terminated", None) => return None,
        (_, Some("shutting-down")) => InstanceState::Terminating,
        _ if lifecycle.contains("Terminat") => InstanceState::Terminating,
        _ if lifecycle.starts_with("Warmed") => InstanceState::Warm,
        ("Detaching" | "Detached", _) => InstanceState::Detached,
        ("Standby" | "EnteringStandby", _) => InstanceState::Standby,
        ("InService", Some("running") | None) => InstanceState::InService,
        _ => InstanceState::Pending,
    })
}

fn size(count: u32) -> usize {
    usize::try_from(count).unwrap_or(usize::MAX)
}
