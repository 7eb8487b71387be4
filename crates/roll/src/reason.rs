//! Why a roll waits or stops. The preview, the progress view, the JSON events and the final error all show these.

use jiff::Timestamp;
use serde::Serialize;

use crate::picture::{Balancer, InstanceId, Workload};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "code", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Reason {
    #[error("{instance} is still shutting down")]
    ShuttingDown { instance: InstanceId },
    #[error("the interval after {instance} has not passed")]
    Interval { instance: InstanceId },
    #[error("{have} of {desired} instances exist{}", aside("the last launch failed", launch_failure))]
    GroupShort { have: usize, desired: usize, launch_failure: Option<String> },
    #[error("{instance} is starting")]
    Starting { instance: InstanceId },
    #[error("{instance} has not joined the cluster")]
    NotJoined { instance: InstanceId },
    #[error("node {node} is not ready")]
    NodeNotReady { node: String },
    #[error("DaemonSet {daemon_set} has no ready pod on node {node}")]
    DaemonNotReady { node: String, daemon_set: String },
    #[error("static pod {pod} is not ready on node {node}")]
    StaticPodNotReady { node: String, pod: String },
    #[error("{instance} is not healthy in {balancer}")]
    UnhealthyInBalancer { instance: InstanceId, balancer: Balancer },
    #[error("{workload} has {ready} of {needed} pods ready")]
    WorkloadUnavailable { workload: Workload, ready: usize, needed: usize },
    #[error("validation fails: {failure}")]
    Validation { failure: String },
    #[error("validation has passed {passed} of {needed} times")]
    Confirming { passed: u32, needed: u32 },

    #[error("{serving} of {desired} instances are in service, so maxUnavailable allows no more to leave")]
    NoHeadroom { serving: usize, desired: usize },
    #[error("group {group} cannot launch replacements: {why}")]
    CannotLaunch { group: String, why: String },
    #[error("{instance} is the last healthy target of {balancer}, and the others are failing")]
    LastHealthyTarget { instance: InstanceId, balancer: Balancer },
    #[error(
        "{instance} is the only target of {balancer} and has no room to surge: requests fail until its replacement serves"
    )]
    OnlyTarget { instance: InstanceId, balancer: Balancer },

    #[error("asking each API server and etcd member")]
    AskingControlPlane,
    #[error("control-plane instance {instance} is half replaced: roll its group first, or use --abort")]
    ControlPlaneBusy { instance: InstanceId },
    #[error("the API server on {node} {problem}")]
    ApiServer { node: String, problem: String },
    #[error("etcd {cluster}: member {member} {problem}")]
    EtcdMember { cluster: String, member: String, problem: String },

    #[error("node {node} has the hold {hold} ({reason}){}", if *permanent { ", which its owner will not release" } else { "" })]
    Hold { node: String, hold: String, reason: String, permanent: bool, lease: Option<String> },
    #[error("the owner of hold {hold} {owner}; --ignore-hold {hold} overrides it")]
    HoldOwner { hold: String, owner: String },
    #[error("{instance} is still draining in {balancer}")]
    Deregistering { instance: InstanceId, balancer: Balancer },
    #[error("PodDisruptionBudget {budget} allows no eviction of pod {pod}")]
    Budget { pod: String, budget: String },
    #[error(
        "PodDisruptionBudget {budget} allows no eviction of pod {pod}, though it is not ready: mend or delete the pod, or set the budget's unhealthyPodEvictionPolicy to AlwaysAllow"
    )]
    UnreadyBudget { pod: String, budget: String },
    #[error("the successor of pod {pod} {}", if *placed { "is not ready yet" } else { "has no node yet" })]
    Successor { pod: String, placed: bool },
    #[error("pod {pod} goes once the previous pod of {workload} is replaced")]
    Turn { pod: String, workload: Box<Workload> },
    #[error("no node took a successor of pod {pod} within --surge-timeout, so the pod is evicted without one")]
    NoSuccessor { pod: String },
    #[error("pod {pod} cannot be evicted while several PodDisruptionBudgets cover it: {}", budgets.join(", "))]
    OverlappingBudgets { pod: String, budgets: Vec<String> },
    #[error("pod {pod} has not left node {node}")]
    PodStays { node: String, pod: String },
    #[error("volume {volume} is still attached to node {node}")]
    VolumeAttached { node: String, volume: String },
    #[error("the post-drain delay of node {node} has not passed")]
    PostDrainDelay { node: String },
    #[error("the load balancer of Service {service} may still send to node {node}")]
    ServiceBalancer { node: String, service: String },
    #[error("the load balancer of Ingress {ingress} may still send to node {node}")]
    IngressBalancer { node: String, ingress: String },
    #[error(
        "node {node} has not come back rebooted or rebuilt, nor has it been deleted; if the command restarts nothing, give --done-when command"
    )]
    NotRestarted { node: String },
    #[error("node {node} has yet to show that it stays up")]
    MayReboot { node: String },

    #[error("pod {pod} on node {node} has yet to finish: {why}")]
    Work { node: String, pod: String, why: String },
    #[error(
        "pod {pod} on node {node} has no controller, so nothing would create it again: --allow-data-loss={pod} accepts that"
    )]
    BarePod { node: String, pod: String },
    #[error(
        "claim {claim} has its data on a disk of node {node}, which {}: --allow-data-loss={claim} accepts the loss",
        if *terminated { "is to be terminated" } else { "the command may erase unless you give --keeps-disks" }
    )]
    LocalVolume { node: String, claim: String, terminated: bool },
    #[error(
        "claim {claim} has its data on a disk of node {node}, which goes only if a controller that holds it moves the data or gives it up"
    )]
    HeldVolume { node: String, claim: String },
    #[error("pod {pod}, which has no controller")]
    PodLost { pod: String },
    #[error("the data of claim {claim}")]
    VolumeLost { claim: String },
    #[error("the temporary files of pod {pod}, in an emptyDir or an ephemeral volume")]
    TemporaryFilesLost { pod: String },
    #[error("{workload} has no ready pod for a while: {why}")]
    Downtime { workload: Box<Workload>, why: String },
    #[error("pod {pod} stays until the node goes down{}: {why}", service.as_ref().map(|service| format!(", so requests to Service {service} may fail")).unwrap_or_default())]
    CannotLeave { pod: String, service: Option<String>, why: String },
    #[error(
        "node {node} was cordoned before the roll, and stays cordoned{}",
        if workloads.is_empty() { String::new() } else { format!(", so {} cannot return to it until you uncordon it", workloads.join(" and ")) }
    )]
    CordonStays { node: String, workloads: Vec<String> },

    #[error("pod {pod} on node {node} has an emptyDir, and the Plan's drain does not allow deleting its data")]
    EmptyDir { node: String, pod: String },
    #[error("the delay before the drain of node {node} has not passed")]
    PreDrainDelay { node: String },

    #[error("{policy} is paused")]
    Paused { policy: String },
    #[error("{policy} cannot be used, so it pauses its nodes: {problem}")]
    InvalidPolicy { policy: String, problem: String },
    #[error(
        "the window of {owner} is closed{}{}",
        opens.map(|at| format!(" until {at:.0}")).unwrap_or_default(),
        if *has_flag { "; --now goes ahead all the same" } else { "" }
    )]
    OutsideWindow {
        owner: String,
        opens: Option<Timestamp>,
        #[serde(skip)]
        has_flag: bool,
    },
    #[error("{gate} is being evaluated")]
    GatePending { gate: String },
    #[error("{gate} fails: {why}")]
    GateFails { gate: String, why: String },
    #[error("{gate} gives no verdict: {why}")]
    GateUnknown { gate: String, why: String },
    #[error("the gates of {policy} have yet to pass for {seconds}s")]
    GatesSettling { policy: String, seconds: u64 },
    #[error(
        "{policy} allows {allowed} unavailable, and {count} {} down, cordoned or being worked on{}",
        if *count == 1 { "node is" } else { "nodes are" },
        if nodes.is_empty() { String::new() } else { format!(": {}", nodes.join(", ")) }
    )]
    PolicyBudget { policy: String, allowed: usize, count: usize, nodes: Vec<String> },
    #[error(
        "the maintenance controller is working on node {node}: wait until it is done, or run `stanchion release maintenance` if it is uninstalled"
    )]
    InMaintenance { node: String },

    #[serde(rename = "born-outdated")]
    #[error(
        "replacement {instance} was already outdated at its launch ({detail}), so rolling would never end: correct the group's launch settings, or use --abort"
    )]
    OutdatedAtLaunch { instance: InstanceId, detail: String },
    #[error(
        "new node {node} runs kubelet {kubelet}, which is newer than an API server ({api_server}): roll the control plane first"
    )]
    KubeletTooNew { node: String, kubelet: String, api_server: String },
    #[error(
        "none of the cluster's {nodes} nodes is one of the groups' {instances} instances: check the kubeconfig context, or use --cloudonly if the cluster is down"
    )]
    WrongCluster { nodes: usize, instances: usize },
    #[error(
        "with --cloudonly and no state store, it cannot be seen whether the instances of {} are nodes: name the groups to replace with --instance-group",
        groups.join(", ")
    )]
    GroupsUnconfirmed { groups: Vec<String> },
    #[error("the cluster has no group with the chosen names and roles")]
    NoGroupChosen,
    #[error(
        "the cloud has no Auto Scaling group for {}: check that the credentials, or KOPS_AWS_ROLE_ARN, lead to the cluster's account",
        groups.join(", ")
    )]
    GroupsMissing { groups: Vec<String> },
    #[error("the cluster's groups have no instances")]
    NoInstances,
    #[error("no node matches the selector {selector:?}")]
    NothingSelected { selector: String },
    #[error("{instance} stays detached and tagged, as its group is at its maximum size: the next roll replaces it")]
    StaysDetached { instance: InstanceId },
    #[error("the desired capacity was {from} before the roll raised it, and stays raised")]
    StaysGrown { from: usize },

    #[error(
        "the roll is stuck: the group has instances left to replace, but can start on none of them. Check that its \
         instances are in service and its nodes Ready, and run the command again, or use --abort"
    )]
    Stalled,
    #[error("cannot {what}: {error}")]
    Failed { what: String, error: String },
    #[error("nothing changed after the request to {what}")]
    NoEffect { what: String },
    #[error(
        "{holder} is rolling this cluster; if that process has ended, run the command again, which takes the lock over after 10 seconds"
    )]
    Locked { holder: String },

    #[error(transparent)]
    #[serde(untagged)]
    Maintenance(#[from] crate::maintenance::Reason),
}

impl Reason {
    /// For JSON: the code and its fields for programs, and `message` for people.
    pub fn explained(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct Explained<'a> {
            #[serde(flatten)]
            reason: &'a Reason,
            message: String,
        }
        Explained { reason: self, message: self.to_string() }
    }
}

fn aside(label: &str, detail: &Option<String>) -> String {
    detail.as_ref().map(|detail| format!("; {label}: {detail}")).unwrap_or_default()
}
