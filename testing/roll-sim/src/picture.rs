//! The cluster as the roll's observer would report it.

use std::sync::Arc;
use std::time::Duration;

use stanchion_roll::picture::{
    self, Attachment, Balancer, Budget, Cause, DaemonSet, EtcdLayout, EtcdStatus, Group, Instance, InstanceId,
    InstanceState, Labels, Minor, Outdated, Phase, Picture, Priority, ProbeResult, Probes, Source, Uid, Workload,
};

use crate::cluster::{Cluster, Defect, ETCD_CLUSTERS, Machine, Place, Pod, Pool};
use crate::tick::{IN_SERVICE, PODS_READY};

const STATIC_PODS: [&str; 5] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd-manager-main", "etcd-manager-events"];
/// Seconds that [`Defect::LateStaticPod`] adds.
const LATE: u64 = 20;

impl Cluster {
    pub fn picture(&self, probes: bool) -> Picture {
        let mut picture = Picture { source: self.source, ..Picture::default() };
        for (index, pool) in self.pools.iter().enumerate() {
            picture.groups.push(self.group(index, pool));
            if let Some(name) = &pool.balancer {
                let targets =
                    self.members(index).filter_map(|one| Some((InstanceId::new(&one.id), self.registration(one)?)));
                picture.balancers.entry(Balancer::Classic(name.clone())).or_default().extend(targets);
            }
        }
        let masters = self.pools.iter().filter(|pool| pool.role.hosts_etcd());
        let groups: Vec<_> = masters.map(|pool| pool.name.clone()).collect();
        if self.source == Source::Kops && !groups.is_empty() {
            picture.etcd = ETCD_CLUSTERS.map(|name| EtcdLayout { name: name.into(), groups: groups.clone() }).into();
        }
        picture.cluster = (!self.cloud_only).then(|| self.kubernetes());
        picture.probes = (probes && !self.cloud_only).then(|| self.probes());
        picture
    }

    fn group(&self, index: usize, pool: &Pool) -> Group {
        let by_command = self.source == Source::Command;
        let members = self.members(index).filter(|machine| !by_command || self.nodes.contains_key(&machine.id));
        let instances: Vec<_> = members.map(|machine| self.instance(pool, machine)).collect();
        Group {
            settings: pool.settings,
            desired: if by_command { instances.len() } else { pool.desired },
            max: pool.max,
            configuration: pool.version.to_string(),
            instances,
            balancers: pool.balancer.iter().cloned().map(Balancer::Classic).collect(),
            launch_failure: pool.out_of_capacity.then(|| "InsufficientInstanceCapacity".to_owned()),
            ..Group::new(&pool.name, pool.role)
        }
    }

    fn instance(&self, pool: &Pool, machine: &Machine) -> Instance {
        let (cause, state) = match machine.place {
            _ if self.source == Source::Command => (Some(Cause::Selector), InstanceState::InService),
            Place::Detached => (None, InstanceState::Detached),
            place => {
                let state = match place {
                    Place::Warm => InstanceState::Warm,
                    Place::ShuttingDown { .. } => InstanceState::Terminating,
                    _ if self.has_run(machine, IN_SERVICE) => InstanceState::InService,
                    _ => InstanceState::Pending,
                };
                ((machine.version != pool.version).then_some(Cause::TemplateVersion), state)
            }
        };
        Instance {
            id: InstanceId::new(&machine.id),
            state,
            weight: 1,
            drift: cause.map(|cause| Outdated { cause, detail: format!("has version {}", machine.version) }),
            detach_tag: machine.detach_tag,
            node: (!self.cloud_only && self.nodes.contains_key(&machine.id)).then(|| machine.id.clone()),
        }
    }

    fn kubernetes(&self) -> picture::Cluster {
        let joined = self.machines.iter().filter(|machine| self.nodes.contains_key(&machine.id));
        let pods = joined.flat_map(|machine| self.node_pods(machine)).chain(self.pods.iter().map(|pod| self.pod(pod)));
        let budget = |(index, name): (usize, &String)| {
            Some(Arc::new(Budget {
                namespace: "default".into(),
                name: name.clone(),
                selector: Some(label("app", name).into_iter().collect()),
                disruptions_allowed: self.disruptions_allowed(index)?,
            }))
        };
        let attachment = |(volume, (node, _)): (&String, &(String, _))| {
            Arc::new(Attachment { node: node.clone(), volume: volume.clone() })
        };
        picture::Cluster {
            version: Some(Minor(1, 33)),
            nodes: self.nodes.iter().map(|(name, node)| (name.clone(), Arc::new(node.clone()))).collect(),
            pods: pods.map(Arc::new).collect(),
            budgets: self
                .deployments
                .iter()
                .map(|deployment| &deployment.name)
                .enumerate()
                .filter_map(budget)
                .collect(),
            daemon_sets: vec![Arc::new(DaemonSet {
                namespace: "default".into(),
                name: "agent".into(),
                ..DaemonSet::default()
            })],
            attachments: self.attachments.iter().map(attachment).collect(),
            services: vec![Arc::new(picture::Service { balanced_to_nodes: self.balanced_service.clone() })],
            replicas: self.deployments.iter().map(|one| (workload("ReplicaSet", &one.name), one.replicas)).collect(),
            ..picture::Cluster::default()
        }
    }

    fn pod(&self, pod: &Pod) -> picture::Pod {
        let app = self.deployments.get(pod.deployment).map_or("", |deployment| &deployment.name);
        let node = pod.placed.as_ref().map_or("", |(node, _)| node);
        picture::Pod {
            labels: Arc::new(label("app", app)),
            controller: Some(Arc::new(workload("ReplicaSet", app))),
            deleting: pod.deleted.map(|_| Duration::from_secs(30)),
            phase: if node.is_empty() { Phase::Pending } else { Phase::Running },
            ..plain_pod("default", pod.name.clone(), node, self.is_pod_ready(pod))
        }
    }

    /// The DaemonSet's pod is ordinary, so that validation alone would not wait for it.
    fn node_pods(&self, machine: &Machine) -> Vec<picture::Pod> {
        let id = &machine.id;
        let up = self.is_ready(machine) && self.has_run(machine, PODS_READY);
        let mut pods = vec![picture::Pod {
            controller: Some(Arc::new(workload("DaemonSet", "agent"))),
            ..plain_pod("default", format!("agent-{id}"), id, up && !machine.has(Defect::DaemonFails))
        }];
        pods.extend(machine.has(Defect::CriticalPodFails).then(|| picture::Pod {
            priority: Priority::ClusterCritical,
            unready_containers: vec!["main".into()],
            controller: Some(Arc::new(workload("DaemonSet", "agent"))),
            ..plain_pod("default", format!("critical-{id}"), id, false)
        }));
        for component in STATIC_PODS.iter().filter(|_| machine.etcd_slot.is_some()) {
            let late = *component == "kube-controller-manager" && machine.has(Defect::LateStaticPod);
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

    fn probes(&self) -> Probes {
        let mut probes = Probes::default();
        let member_id = |etcd_slot: usize| etcd_slot as u64 + 1;
        let voters = 0..self.etcd_size() + usize::from(self.stale_etcd_member);
        for machine in self.machines.iter().filter(|machine| self.is_ready(machine)) {
            let Some(etcd_slot) = machine.etcd_slot else { continue };
            let api_server = if machine.has(Defect::ApiServerFails) {
                ProbeResult::Unhealthy("fails its checks: etcd".into())
            } else {
                ProbeResult::Healthy(())
            };
            probes.api_servers.insert(machine.id.clone(), api_server);
            for (name, leader) in &self.leaders {
                let voters =
                    voters.clone().map(|etcd_slot| (member_id(etcd_slot), format!("etcd-{etcd_slot}"))).collect();
                let answer = if self.healthy_etcd_slots().contains(&etcd_slot) {
                    ProbeResult::Healthy(EtcdStatus {
                        id: member_id(etcd_slot),
                        can_hand_over: true,
                        leader: member_id(*leader),
                        voters,
                    })
                } else {
                    ProbeResult::Unhealthy("has no leader".into())
                };
                probes.etcd.insert(((*name).to_owned(), machine.id.clone()), answer);
            }
        }
        probes
    }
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
