//! What the scheduler, the kubelets, etcd and the client do in one second.

use stanchion_etcd::api::Source;
use stanchion_etcd::picture::{Report, ResourceState, Role, State};
use stanchion_etcd::plan::Purpose;
use stanchion_etcd::record::DataLocation;
use stanchion_etcd_client::{Member, MemberId};

use super::{Data, Raft, World};

/// Until then, Kubernetes still shows a silent node and its pods as Ready.
const NODE_GRACE_SECONDS: u32 = 8;

impl World {
    pub fn tick(&mut self) {
        self.now = self.after(1);
        for node in self.nodes.values_mut() {
            node.silent_for = if node.is_off || node.is_cut_off { node.silent_for + 1 } else { 0 };
            if std::mem::replace(&mut node.seen.is_ready, node.silent_for < NODE_GRACE_SECONDS) != node.seen.is_ready {
                node.seen.ready_changed = Some(self.now);
            }
        }
        for name in self.pods.keys().cloned().collect::<Vec<_>>() {
            match self.pods[&name].seen.node.clone() {
                None if self.pods[&name].seen.deletion.is_some() => self.release(&name),
                None => self.schedule(&name),
                Some(node) if self.nodes[&node].is_off => self.pods.get_mut(&name).unwrap().runs = false,
                Some(node) if self.nodes[&node].is_cut_off => {}
                Some(_) => self.sync(&name),
            }
        }
        let serving: Vec<_> = (0..self.clusters.len()).filter(|&cluster| self.replicate(cluster)).collect();
        assert!(serving.len() <= 1, "clusters {serving:?} take writes at once");
    }

    fn schedule(&mut self, name: &str) {
        let (request, pod) = (self.pods[name].request.clone().unwrap(), &self.pods[name].seen);
        let volume = self.claims.get(&request.member).and_then(|claim| claim.node.clone());
        let pin = volume.or(request.recorded.node.clone().filter(|_| {
            request.recorded.spreads || matches!(request.recorded.data_location, DataLocation::Host { .. })
        }));
        let neighbours = |node: &String| {
            let here = self
                .pods
                .values()
                .filter(|other| other.seen.node.as_ref() == Some(node) && other.seen.metadata.in_cluster);
            here.filter(|other| Some(&other.seen.name) != request.replaces.as_ref() || self.spec.pod.anti_affinity)
                .count()
        };
        let is_strict = self.spec.pod.anti_affinity && pod.metadata.in_cluster;
        let fits = |(node, it): &(&String, &super::Node)| {
            let is_cordoned = it.seen.is_leaving && self.spec.pod.tolerations.is_empty();
            let is_open = !(it.is_off || it.is_cut_off || is_cordoned || request.avoids.contains(*node));
            is_open && pin.as_ref().is_none_or(|pin| pin == *node) && !(is_strict && neighbours(node) > 0)
        };
        let node = self.nodes.iter().filter(fits).map(|(node, _)| node.clone()).min_by_key(neighbours);
        self.claims.get_mut(name).into_iter().for_each(|claim| claim.node = claim.node.take().or(node.clone()));
        let pod = &mut self.pods.get_mut(name).unwrap().seen;
        pod.state = if node.is_some() { State::Starting } else { State::Unschedulable("no node fits".into()) };
        pod.node = node;
    }

    /// The pod goes if nothing keeps it.
    pub(super) fn release(&mut self, name: &str) {
        if !self.pods[name].seen.metadata.finalizer
            && self.pods.remove(name).unwrap().seen.data_location == DataLocation::Pod
        {
            self.disks.remove(name);
        }
    }

    fn sync(&mut self, name: &str) {
        let (now, mut pod) = (self.now, self.pods[name].clone());
        let is_removed = |data: &Data| !self.clusters[data.cluster].members.iter().any(|member| member.id == data.id);
        if pod.seen.deletion.is_some() || pod.is_force_deleted {
            (pod.runs, pod.seen.is_ready, pod.seen.state, pod.seen.has_ended_for_good) =
                (false, false, State::Ended, true);
            pod.seen.deletion.iter_mut().for_each(|deletion| deletion.is_final = true);
            self.pods.insert(name.to_owned(), pod);
            return self.release(name);
        } else if pod.seen.role == Role::Survey {
            let data = self.disks.get(&pod.request.as_ref().unwrap().member);
            (pod.seen.state, pod.seen.report) =
                (State::Ended, Some(Report { revision: data.map_or(0, |data| data.revision), ..Report::default() }));
        } else if pod.seen.version.as_ref().unwrap().patch == 99 {
            pod.seen.state = State::Stuck("cannot pull the image".into());
        } else if !pod.seen.is_prepared {
            (pod.seen.is_prepared, pod.seen.ip) =
                (true, Some(format!("10.0.0.{}", pod.seen.node.as_ref().unwrap().trim_start_matches("node-"))));
        } else if pod.runs && self.disks.get(name).is_none_or(is_removed) {
            (pod.runs, pod.seen.is_ready, pod.seen.state) = (false, false, State::Stuck("etcd exits".into()));
        } else if !pod.runs && now >= pod.next_attempt {
            let why = match pod.seen.metadata.peers.as_deref() {
                _ if pod.has_bad_settings => "invalid value",
                Some("") if !self.disks.contains_key(name) => "cannot fetch cluster info from peer urls",
                _ => "error validating peerURLs",
            };
            pod.runs = !pod.has_bad_settings
                && !self.disks.get(name).is_some_and(|data| data.is_unreadable)
                && self.start(name, &mut pod.seen.report);
            pod.seen.restarts += i32::from(!pod.runs);
            pod.next_attempt = self.after(if pod.seen.restarts > 1 { 10 } else { 1 });
            pod.seen.state = if pod.runs { State::Running { since: now } } else { State::Stuck(why.into()) };
        }
        self.pods.insert(name.to_owned(), pod);
    }

    /// Whether etcd comes up.
    fn start(&mut self, name: &str, report: &mut Option<Report>) -> bool {
        let pod = self.pods[name].clone();
        let url = pod.seen.peer_url.clone().unwrap_or_else(|| format!("http://{}:2380", pod.seen.ip.as_ref().unwrap()));
        if let Some(data) = self.disks.get(name) {
            self.clusters[data.cluster].last_start = self.now;
            return self.clusters[data.cluster].members.iter().any(|member| member.id == data.id);
        }
        if let Some(Purpose::Seed { source, seen }) = pod.request.map(|request| request.purpose) {
            let revision = match &source {
                Source::Member { name, .. } | Source::Claim { name, .. } => {
                    self.disks.get(name).map(|data| data.revision)
                }
                _ => self.backup,
            };
            let Some(revision) = revision else { return false };
            *report = Some(Report {
                revision,
                bumped_to: revision.max(seen) + 1_000_000,
                origin: source.to_string(),
                ..Report::default()
            });
            return self.found(name, url, revision.max(seen) + 1_000_000);
        }
        if pod.seen.metadata.founding {
            assert!(self.acknowledged.is_none(), "{name} founds a cluster over one that has taken writes");
            return self.found(name, url, 1);
        }
        let told = pod.seen.metadata.peers.unwrap();
        for (cluster, raft) in self.clusters.iter_mut().enumerate() {
            let agrees = told.matches(',').count() + 1 == raft.members.len()
                && raft.members.iter().all(|member| member.peer_urls[0] == url || told.contains(&member.peer_urls[0]));
            if let Some(member) =
                raft.members.iter_mut().find(|member| agrees && member.peer_urls[0] == url && member.name.is_empty())
            {
                (member.name, raft.last_start) = (name.to_owned(), self.now);
                self.disks.insert(
                    name.to_owned(),
                    Data {
                        cluster,
                        id: member.id,
                        revision: 0,
                        is_corrupt: false,
                        garbage: 0,
                        history: 0,
                        is_unreadable: false,
                    },
                );
                return true;
            }
        }
        false
    }

    fn found(&mut self, name: &str, url: String, revision: i64) -> bool {
        let id = MemberId(self.next_serial());
        let member =
            Member { id, name: name.to_owned(), peer_urls: vec![url], client_urls: Vec::new(), is_learner: false };
        self.disks.insert(
            name.to_owned(),
            Data {
                cluster: self.clusters.len(),
                id,
                revision,
                is_corrupt: false,
                garbage: 0,
                history: 0,
                is_unreadable: false,
            },
        );
        self.clusters.push(Raft { members: vec![member], revision, ..Raft::default() });
        true
    }

    /// Returns whether the client's write was acknowledged.
    fn replicate(&mut self, cluster: usize) -> bool {
        let Some(quorum) = self.quorum(cluster, false) else {
            self.clusters[cluster].leader = None;
            return false;
        };
        let side = self.side_of(&self.pods[&quorum[0]]);
        // Beyond a partition, clients have their connections whatever the labels have become.
        let takes_write = side
            || quorum
                .iter()
                .any(|name| self.pods[name].seen.metadata.serving || self.services[1] != ResourceState::Current);
        let raft = &mut self.clusters[cluster];
        let newest = quorum.iter().map(|name| &self.disks[name]).max_by_key(|data| data.revision).unwrap();
        assert!(newest.revision >= raft.revision, "a quorum of cluster {cluster} lacks acknowledged writes");
        if !quorum.iter().any(|name| Some(self.disks[name].id) == raft.leader) {
            raft.leader = Some(newest.id);
        }
        if takes_write && raft.alarms.is_empty() {
            raft.revision += 1;
            self.acknowledged = Some((cluster, raft.revision));
        }
        for (name, pod) in &mut self.pods {
            let is_near = pod.runs && self.nodes[pod.seen.node.as_ref().unwrap()].is_cut_off == side;
            if let Some(data) = self.disks.get_mut(name).filter(|data| data.cluster == cluster && is_near) {
                (data.revision, pod.seen.is_ready) = (raft.revision, true);
            }
        }
        takes_write
    }
}
