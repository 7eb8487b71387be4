//! Why a reboot or an upgrade waits, or needs a person.

use jiff::Timestamp;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "code", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Reason {
    #[error("{workload} is running, and nothing is done until it is removed")]
    KuredRuns { workload: String },
    #[error("{workload} is running, and no Plan is served until it is removed")]
    UpgradeControllerRuns { workload: String },
    #[error("{holder} is rolling the cluster")]
    RollRuns { holder: String },
    #[error("a roll is unfinished: run `stanchion rolling-update cluster` again with --yes, or with --abort")]
    RollUnfinished,
    #[error("other nodes go first")]
    OtherNodesFirst,
    #[error("the node is not Ready")]
    NodeDown,
    #[error("the windows that apply to node {node} are never open together")]
    WindowsNeverMeet { node: String },
    #[error(
        "node {node} has not come back from its {task}, which began at {since:.0}. It stays cordoned, and no other node \
         is begun, until it is back or its Node is deleted"
    )]
    NodeNotBack { node: String, task: String, since: Timestamp },
    #[error("node {node} was put back into service, and is tried again from {until:.0}: {why}")]
    PutBack { node: String, until: Timestamp, why: String },
    #[error("maintenance cannot go on: {why}")]
    Stopped { why: String },

    #[error("pod {pod} matches --blocking-pod-selector")]
    BlockingPod { pod: String },
    #[error("the reboot follows the {task}, so that the node is drained once")]
    UpgradeFirst { task: String },
    #[error("the reboot is held, since the {task} has failed on this node")]
    UpgradeFailed { task: String },
    #[error("node {node} is being labelled for its reboot")]
    Labelling { node: String },
    #[error("the agent on node {node} has yet to answer the order to reboot")]
    AgentAsked { node: String },
    #[error("the agent on node {node} has not answered the order to reboot: check its pod")]
    AgentSilent { node: String },
    #[error("node {node} has yet to come back with a new boot ID")]
    Rebooting { node: String },
    #[error("the agent cannot reboot node {node}: {why:?}. Mend that, and delete NodeReboot {node} to try again")]
    RebootFailed { node: String, why: String },
    #[error(
        "the sentinel of node {node} has survived its reboot, so it asks for no other: remove it, or delete NodeReboot \
         {node} to reboot again"
    )]
    SentinelSurvived { node: String },

    #[error("Plan {plan} cannot be used: {problem}")]
    InvalidPlan { plan: String, problem: String },
    #[error("the channel of Plan {plan} gives no version: {why}")]
    ChannelFails { plan: String, why: String },
    #[error("Plan {plan} takes other nodes first")]
    PlanTurn { plan: String },
    #[error("Plan {plan} upgrades the control plane first")]
    ControlPlaneFirst { plan: String },
    #[error("the prepare Job of Plan {plan} has yet to succeed")]
    Preparing { plan: String },
    #[error("Job {job} is running on node {node}")]
    JobRuns { node: String, job: String },
    #[error("Job {job} has succeeded on node {node}, and the node is labelled after the Plan's postCompleteDelay")]
    JobSucceeded { node: String, job: String },
    #[error(
        "Plan {plan} has stopped at node {node}: Job {job} failed ({why}). Read its log, and delete it to try again"
    )]
    JobFailed { plan: String, node: String, job: String, why: String },
}
