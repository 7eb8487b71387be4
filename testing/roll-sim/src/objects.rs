//! The simulated cluster's Kubernetes objects, as the roll's observer would report them.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stanchion_roll::api::keys::POD_TEMPLATE_HASH;
use stanchion_roll::picture::{
    self, Attachment, Budget, Claim, DaemonSet, Kubelet, Labels, Minor, NodeTerm, Phase, Placement, Priority,
    Protection, Requirement, Service, Strategy, Uid, Volume, Workload,
};

use crate::cluster::{Cluster, Defect, Deployment, Kind, Machine, Pod};
use crate::tick::PODS_READY;

const HASH: &str = "5d";
const HEARTBEAT: u64 = 10;
const STATIC_PODS: [&str; 5] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd-manager-main", "etcd-manager-events"];
/// Seconds that [`Defect::LateStaticPod`] adds.
const LATE: u64 = 20;

impl Cluster {
    pub(crate) fn kubernetes(&self) -> picture::Cluster {
        let joined = self.machines.iter().filter(|machine| self.nodes.contains_key(&machine.id));
        let pods = joined.flat_map(|machine| self.node_pods(machine)).chain(self.pods.iter().map(|pod| self.pod(pod)));
        let budget = |(index, Deployment { name, keeps_unready, .. }): (usize, &Deployment)| {
            Some(Arc::new(Budget {
                namespace: "default".into(),
                name: name.clone(),
                selector: Some(label("app", name).into_iter().collect()),
                disruptions_allowed: self.disruptions_allowed(index)?,
                allows_unready: !keeps_unready,
            }))
        };
        let attachment = |(volume, (node, _)): (&String, &(String, _))| {
            Arc::new(Attachment { node: node.clone(), volume: volume.clone() })
        };
        let service = |name: &str| Service { namespace: "default".into(), name: name.into(), ..Service::default() };
        let balanced = self.balanced_service.as_deref().map(|name| Service {
            addresses: vec!["192.0.2.1".into()],
            is_reached_through_nodes: true,
            ..service(name)
        });
        let of_daemon =
            self.daemon.has_service.then(|| Service { selector: label("app", "agent"), ..service("agent") });
        let local = || self.deployments.iter().filter(|deployment| deployment.has_local_volume);
        picture::Cluster {
            time: self.time(),
            version: Some(Minor(1, 33)),
            nodes: self.nodes.iter().map(|(name, node)| (name.clone(), Arc::new(node.clone()))).collect(),
            pods: pods.map(Arc::new).collect(),
            budgets: self.deployments.iter().enumerate().filter_map(budget).collect(),
            daemon_sets: vec![Arc::new(DaemonSet {
                namespace: "default".into(),
                name: "agent".into(),
                ..DaemonSet::default()
            })],
            attachments: self.attachments.iter().map(attachment).collect(),
            deployments: self.deployments.iter().filter_map(deployment).map(Arc::new).collect(),
            services: balanced.into_iter().chain(of_daemon).map(Arc::new).collect(),
            claims: local().map(|it| (claim_path(it), Arc::new(claim(it)))).collect(),
            volumes: local().map(volume).map(Arc::new).collect(),
            kubelets: self.machines.iter().map(|machine| (machine.id.clone(), self.kubelet(machine))).collect(),
            replicas: self.deployments.iter().filter_map(|one| Some((controller(one)?, one.replicas))).collect(),
            ingresses: Vec::new(),
        }
    }

    /// It starts on a Thursday, at midnight in UTC.
    pub fn time(&self) -> Timestamp {
        Timestamp::from_second(self.now.try_into().unwrap_or_default()).unwrap_or_default()
    }

    fn pod(&self, pod: &Pod) -> picture::Pod {
        let deployment = self.deployments.get(pod.deployment).cloned().unwrap_or_default();
        let node = pod.placed.as_ref().map_or("", |(node, _)| node);
        let mut labels = label("app", &deployment.name);
        labels.extend((!pod.surged).then(|| (POD_TEMPLATE_HASH.to_owned(), HASH.to_owned())));
        picture::Pod {
            labels: Arc::new(labels),
            controller: controller(&deployment).map(Arc::new),
            surged: pod.surged,
            tolerates_cordon: deployment.tolerates_cordon,
            disposable: deployment.disposable,
            protection: deployment.protected.then_some(Protection::DoNotDisrupt { until: None }),
            claims: Vec::from_iter(deployment.has_local_volume.then(|| deployment.name.clone())),
            deleting: pod.deleted.map(|_| Duration::from_secs(30)),
            phase: if node.is_empty() { Phase::Pending } else { Phase::Running },
            ..plain_pod("default", pod.name.clone(), node, self.is_pod_ready(pod))
        }
    }

    /// The DaemonSet's pod is ordinary, so that validation alone would not wait for it.
    fn node_pods(&self, machine: &Machine) -> Vec<picture::Pod> {
        let id = &machine.id;
        let up = self.is_ready(machine) && self.has_run(machine, PODS_READY);
        let is_stale = machine.reboots > 0 && !self.has_run(machine, self.daemon.stale_status);
        let ready = is_stale || self.is_daemon_ready(machine) && !machine.has(Defect::DaemonFails);
        let mut pods = Vec::from_iter((!machine.daemon_evicted).then(|| picture::Pod {
            labels: Arc::new(label("app", "agent")),
            controller: Some(Arc::new(workload("DaemonSet", "agent"))),
            priority: if self.daemon.is_node_critical { Priority::NodeCritical } else { Priority::Ordinary },
            container_id: (machine.reboots - u32::from(is_stale)).to_string(),
            ..plain_pod("default", format!("agent-{id}"), id, ready)
        }));
        pods.extend(machine.has(Defect::CriticalPodFails).then(|| picture::Pod {
            priority: Priority::ClusterCritical,
            unready_containers: vec!["main".into()],
            controller: Some(Arc::new(workload("DaemonSet", "agent"))),
            ..plain_pod("default", format!("critical-{id}"), id, false)
        }));
        let new_etcd = self.new_etcd_cluster.filter(|_| machine.version > 1).map(|name| format!("etcd-manager-{name}"));
        let components = STATIC_PODS.into_iter().chain(new_etcd.as_deref());
        for component in components.filter(|_| machine.etcd_slot.is_some() && !self.etcd_outside_pods) {
            let late = component == "kube-controller-manager" && machine.has(Defect::LateStaticPod);
            let ready = up && (!late || self.has_run(machine, 2 * LATE));
            pods.extend((!late || self.has_run(machine, LATE)).then(|| picture::Pod {
                labels: Arc::new(label("k8s-app", component)),
                mirror: true,
                priority: Priority::ClusterCritical,
                phase: if ready { Phase::Running } else { Phase::Pending },
                ..plain_pod("kube-system", format!("{component}-{id}"), id, ready)
            }));
        }
        pods
    }

    fn kubelet(&self, machine: &Machine) -> Kubelet {
        let time = |seconds: u64| Timestamp::from_second(seconds.try_into().ok()?).ok();
        Kubelet {
            started: machine.kubelet_restarted.and_then(time),
            heartbeat: time(machine.silent_since.unwrap_or(self.now) / HEARTBEAT),
        }
    }
}

fn controller(deployment: &Deployment) -> Option<Workload> {
    match deployment.kind {
        Kind::Recreate | Kind::Surging { .. } => Some(workload("ReplicaSet", &format!("{}-{HASH}", deployment.name))),
        Kind::Job { .. } => Some(workload("Job", &deployment.name)),
        Kind::Operated => {
            Some(Workload { api_version: "example.com/v1".into(), ..workload("Database", &deployment.name) })
        }
        Kind::BarePod => None,
    }
}

fn deployment(deployment: &Deployment) -> Option<picture::Deployment> {
    let strategy = match deployment.kind {
        Kind::Recreate => Strategy::Recreate,
        Kind::Surging { max_surge } => Strategy::RollingUpdate { max_surge },
        Kind::Job { .. } | Kind::Operated | Kind::BarePod => return None,
    };
    let (namespace, name) = ("default".into(), deployment.name.clone());
    let placement = Placement { affinity: affinity(deployment), ..Placement::default() };
    Some(picture::Deployment { namespace, name, strategy, placement, ..picture::Deployment::default() })
}

fn affinity(deployment: &Deployment) -> Vec<NodeTerm> {
    let name =
        |node: &String| Requirement { key: "metadata.name".into(), operator: "In".into(), values: vec![node.clone()] };
    deployment.pinned_to.iter().map(|node| NodeTerm { labels: Vec::new(), names: vec![name(node)] }).collect()
}

fn claim_path(deployment: &Deployment) -> String {
    format!("default/{}", deployment.name)
}

fn claim(deployment: &Deployment) -> Claim {
    Claim { path: claim_path(deployment), disposable: deployment.disposable, ..Claim::default() }
}

fn volume(deployment: &Deployment) -> Volume {
    Volume { local_claim: Some(claim_path(deployment)), affinity: affinity(deployment) }
}

fn plain_pod(namespace: &str, name: String, node: &str, ready: bool) -> picture::Pod {
    let (namespace, uid, node) = (namespace.to_owned(), Uid::new(format!("uid-{name}")), node.to_owned());
    picture::Pod { namespace, name, uid, node, ready, phase: Phase::Running, ..picture::Pod::default() }
}

fn label(key: &str, value: &str) -> Labels {
    [(key.to_owned(), value.to_owned())].into()
}

fn workload(kind: &str, name: &str) -> Workload {
    Workload { api_version: "apps/v1".into(), kind: kind.into(), namespace: "default".into(), name: name.into() }
}
