//! The cluster as the roll's observer would report it.

use stanchion_roll::picture::{
    Balancer, Cause, EtcdLayout, EtcdStatus, Group, Instance, InstanceId, InstanceState, Launcher, Outdated, Picture,
    ProbeResult, Probes, Source,
};

use crate::cluster::{Cluster, Defect, ETCD_CLUSTERS, Machine, Place, Pool};
use crate::tick::IN_SERVICE;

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
            let names = ETCD_CLUSTERS.into_iter().chain(self.new_etcd_cluster);
            picture.etcd = names.map(|name| EtcdLayout { name: name.into(), groups: groups.clone() }).collect();
        }
        if !self.cloud_only {
            picture.policies.clone_from(&self.policies);
        }
        picture.cluster = (!self.cloud_only).then(|| self.kubernetes());
        picture.probes = (probes && !self.cloud_only).then(|| self.probes());
        picture
    }

    fn group(&self, index: usize, pool: &Pool) -> Group {
        let by_command = self.source == Source::Nodes;
        let members = self.members(index).filter(|machine| !by_command || self.nodes.contains_key(&machine.id));
        let instances: Vec<_> = members.map(|machine| self.instance(pool, machine)).collect();
        Group {
            launcher: if by_command { Launcher::Unknown } else { Launcher::ScalingGroup },
            settings: pool.settings,
            desired: if by_command { instances.len() } else { pool.desired },
            max: pool.max,
            configuration: pool.version.to_string(),
            instances,
            balancers: pool.balancer.iter().cloned().map(Balancer::Classic).collect(),
            ends_deregistered: pool.ends_deregistered,
            launch_failure: pool.out_of_capacity.then(|| "InsufficientInstanceCapacity".to_owned()),
            ..Group::new(&pool.name, pool.role)
        }
    }

    fn instance(&self, pool: &Pool, machine: &Machine) -> Instance {
        let (cause, state) = match machine.place {
            _ if self.source == Source::Nodes => (Some(Cause::Selector), InstanceState::InService),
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

    fn probes(&self) -> Probes {
        let mut probes = Probes::default();
        let member_id = |etcd_slot: usize| etcd_slot as u64 + 1;
        let voters = 0..self.etcd_size() + usize::from(self.stale_etcd_member);
        for machine in self.machines.iter().filter(|machine| self.is_ready(machine)) {
            let Some(etcd_slot) = machine.etcd_slot.filter(|_| !self.etcd_outside_pods) else { continue };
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
