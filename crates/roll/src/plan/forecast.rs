//! What the drain of one node would do to its pods, for the preview.

use serde::Serialize;

use super::preview::explained;
use super::surge;
use super::view::{ClusterView, GroupView};
use super::{data, eviction, postponed};
use crate::api::options::Action;
use crate::picture::{Node, Pod, Workload};
use crate::reason::Reason;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    /// The workloads whose successors are ready before their pods go.
    pub surges: Vec<Workload>,
    /// The pods that must finish first, and the volumes that their operator must move or give up.
    #[serde(serialize_with = "explained")]
    pub waits_for: Vec<Reason>,
    #[serde(serialize_with = "explained")]
    pub downtime: Vec<Reason>,
    #[serde(serialize_with = "explained")]
    pub losses: Vec<Reason>,
    /// The static pods, and the DaemonSets' pods behind a Service, that go down with the node.
    #[serde(serialize_with = "explained")]
    pub staying: Vec<Reason>,
}

impl Forecast {
    pub(super) fn of(cluster_view: &ClusterView<'_>, view: &GroupView<'_>, node: &Node, data: data::AtRisk) -> Self {
        let mut forecast =
            Self { waits_for: postponed::unfinished_work(cluster_view, node), losses: data.losses, ..Self::default() };
        forecast.waits_for.extend(data.held);
        forecast.losses.extend(data::temporary_files(cluster_view, node));
        for pod in cluster_view.pods_on(node).filter(|pod| pod.is_active()) {
            if eviction::must_leave(cluster_view, pod) {
                forecast.add_leaving(cluster_view, view, node, pod);
            } else if pod.mirror || eviction::is_serving_daemon(cluster_view, pod) {
                forecast.add_daemon(cluster_view, pod);
            }
        }
        forecast
    }

    fn add_leaving<'a>(&mut self, cluster_view: &ClusterView<'a>, view: &GroupView<'_>, node: &Node, pod: &'a Pod) {
        let Some(workload) = surge::workload_of(cluster_view, pod).filter(|it| pod.ready && it.kind != "Job") else {
            return;
        };
        match surge::forecast(cluster_view, view, node, pod) {
            Ok(()) if self.surges.contains(&workload) => {}
            Ok(()) => self.surges.push(workload),
            Err(why) => {
                // One at a time keeps a workload up only if its pods have somewhere else to go.
                let siblings =
                    cluster_view.pods_on(node).filter(|it| it.is_available() && it.controller == pod.controller);
                let going = if is_tied_to(cluster_view, view, node, pod) { siblings.count() } else { 1 };
                if available(cluster_view, pod) <= going {
                    self.add_downtime(workload, why.to_string());
                }
            }
        }
    }

    fn add_daemon(&mut self, cluster_view: &ClusterView<'_>, pod: &Pod) {
        if let Some(why) = eviction::why_it_stays(pod) {
            let service = cluster_view.index().services_of(pod).next().map(|service| service.path());
            self.staying.push(Reason::CannotLeave { pod: pod.path(), service, why: why.to_owned() });
        } else if let Some(workload) =
            pod.controller.as_deref().filter(|_| pod.ready && available(cluster_view, pod) <= 1)
        {
            self.add_downtime(workload.clone(), "it runs on no other node".to_owned());
        }
    }

    fn add_downtime(&mut self, workload: Workload, why: String) {
        let downtime = Reason::Downtime { workload: Box::new(workload), why };
        if !self.downtime.contains(&downtime) {
            self.downtime.push(downtime);
        }
    }
}

/// Says that a person's cordon outlasts the roll, and which of the node's workloads can run nowhere else.
pub fn lasting_cordon(cluster_view: &ClusterView<'_>, view: &GroupView<'_>, node: &Node) -> Option<Reason> {
    let in_place = cluster_view.options.action != Action::Terminate;
    (in_place && node.cordoned_by_others).then(|| {
        let is_stranded =
            |pod: &&Pod| eviction::must_leave(cluster_view, pod) && is_tied_to(cluster_view, view, node, pod);
        let stranded = cluster_view.pods_on(node).filter(is_stranded);
        let mut workloads: Vec<_> =
            stranded.filter_map(|pod| Some(surge::workload_of(cluster_view, pod)?.to_string())).collect();
        workloads.sort();
        workloads.dedup();
        Reason::CordonStays { node: node.name.clone(), workloads }
    })
}

/// Whether the pod can run again only once its node is back.
fn is_tied_to<'a>(cluster_view: &ClusterView<'a>, view: &GroupView<'_>, node: &Node, pod: &'a Pod) -> bool {
    let has_local_claim = || {
        let local = cluster_view.index().local_claims(node, [pod].into_iter());
        pod.claim_paths().any(|claim| local.contains(&claim.as_str()))
    };
    let deployment = cluster_view.index().deployment_of(pod);
    deployment.is_some_and(|it| !surge::expects_room(cluster_view, view, node, pod, it))
        || !pod.claims.is_empty() && has_local_claim()
}

fn available(cluster_view: &ClusterView<'_>, pod: &Pod) -> usize {
    pod.controller.as_deref().map_or(0, |workload| cluster_view.index().counts(workload).available)
}
