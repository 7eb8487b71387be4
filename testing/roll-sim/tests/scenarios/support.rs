pub use std::time::Duration;

pub use stanchion_control::hold::Hold;
pub use stanchion_fault_injection::FaultInjector;
pub use stanchion_roll::api::options::{AllowedLosses, DoneWhen, Options};
use stanchion_roll::api::policy::Policy;
pub use stanchion_roll::api::{Amount, Role};
pub use stanchion_roll::picture::{GateResult, GateVerdict, InstanceId, PolicyState, Source};
pub use stanchion_roll::reason::Reason;
pub use stanchion_roll::run::{Event, Outcome};
pub use stanchion_roll::step::{NodeChange, Step};
pub use stanchion_roll_sim::{Cluster, Command, Defect, Deployment, Kind, Place, Report, Simulation};

pub fn kops() -> Cluster {
    Cluster::new(Source::Kops)
}

/// Three workers that the command reboots.
pub fn bare_metal() -> Cluster {
    Cluster::new(Source::Nodes).workers("nodes", 3)
}

/// A Deployment with the default strategy, which must keep all its pods ready.
pub fn surging(deployment: &mut Deployment) {
    deployment.kind = Kind::Surging { max_surge: 1 };
    (deployment.never_below, deployment.startup) = (deployment.replicas, 5);
}

pub fn texts<T: ToString>(list: &[T]) -> Vec<String> {
    list.iter().map(T::to_string).collect()
}

pub fn forced() -> Options {
    Options { force: true, ..Options::default() }
}

pub fn aborting() -> Options {
    Options { abort: true, ..Options::default() }
}

/// Timeouts of three minutes, for scenarios that run into them.
pub fn short_timeouts() -> Options {
    let limit = Duration::from_mins(3);
    Options { validation_timeout: limit, drain_timeout: limit, deregister_timeout: limit, ..Options::default() }
}

pub fn scenario(cluster: Cluster, test: impl AsyncFnOnce(&Simulation)) {
    stanchion_fault_injection::run("the scenario", async {
        test(&Simulation::new(cluster, FaultInjector::default())).await
    });
}

/// Rolls, and requires every old machine gone, nothing harmed and nothing left behind.
pub async fn roll_cleanly(simulation: &Simulation, options: &Options) -> Report {
    let report = simulation.roll(options).await;
    assert_finished(simulation, &report);
    assert_harmless(simulation);
    report
}

#[track_caller]
pub fn assert_finished(simulation: &Simulation, report: &Report) {
    assert_eq!(report.outcome, Outcome::Done, "{}", write_log(simulation));
    let survivors = simulation.cluster().survivors().join(" ");
    assert_eq!(survivors, "", "{}", write_log(simulation));
    assert_unmarked(simulation);
}

#[track_caller]
pub fn assert_harmless(simulation: &Simulation) {
    assert_eq!(harm(simulation), [""; 0], "{}", write_log(simulation));
}

#[track_caller]
pub fn assert_unmarked(simulation: &Simulation) {
    let write_log = write_log(simulation);
    assert!(!simulation.has_record(), "{write_log}");
    let cluster = simulation.cluster();
    assert!(cluster.pods.iter().all(|pod| !pod.surged || pod.deleted.is_some()), "{write_log}");
    for machine in cluster.machines.iter().filter(|machine| machine.is_on()) {
        assert!(!machine.detach_tag && machine.deregistered.is_none(), "{machine:?}\n{write_log}");
        if let Some(node) = cluster.nodes.get(&machine.id) {
            assert!(node.taints.is_empty() && !node.cordoned && !node.scale_down_disabled, "{node:?}\n{write_log}");
        }
    }
}

pub fn harm(simulation: &Simulation) -> Vec<String> {
    simulation.cluster().harm.iter().cloned().collect()
}

pub fn write_log(simulation: &Simulation) -> String {
    simulation.cluster().log.iter().map(|(time, step)| format!("\n{time:>5}  {step}")).collect()
}

/// The flag whose time ran out, and the reasons as text.
#[track_caller]
pub fn stop(report: &Report) -> (Option<&'static str>, String) {
    let Outcome::Stopped(stop) = &report.outcome else { panic!("the roll ended as {:?}", report.outcome) };
    (stop.timeout, stop.reasons.iter().map(Reason::to_string).collect::<Vec<_>>().join("; "))
}

/// The machines that the roll ended or ran its command for, in order.
pub fn ended(cluster: &Cluster) -> Vec<String> {
    let ended = cluster.log.iter().filter_map(|(_, step)| match step {
        Step::Terminate { instance } => Some(instance.to_string()),
        Step::RunCommand { node, .. } => Some(node.clone()),
        _ => None,
    });
    ended.collect()
}

/// When the first write that begins with these words took effect.
#[track_caller]
pub fn time_of(simulation: &Simulation, words: &str) -> u64 {
    let found =
        simulation.cluster().log.iter().find(|(_, step)| step.to_string().starts_with(words)).map(|entry| entry.0);
    found.unwrap_or_else(|| panic!("nothing like {words:?} in {}", write_log(simulation)))
}

pub fn has_written(cluster: &Cluster, words: &str) -> bool {
    cluster.log.iter().any(|(_, step)| step.to_string().starts_with(words))
}

pub fn warnings(report: &Report) -> Vec<String> {
    let warning = |event: &Event| if let Event::Warning(reason) = event { Some(reason.to_string()) } else { None };
    report.events.iter().filter_map(warning).collect()
}

pub fn hold(name: &str, value: &str) -> Hold {
    Hold::from_annotation(&format!("hold.stanchion.dev/{name}"), value).unwrap()
}

/// A MaintenancePolicy whose gates have just passed.
pub fn policy(spec: serde_json::Value) -> PolicyState {
    let policy = Policy::read(&serde_json::json!({"metadata": {"name": "test"}, "spec": spec}));
    let verdicts = vec![GateVerdict { result: GateResult::Passes, age: Duration::ZERO }; policy.gates.len()];
    PolicyState { policy: policy.into(), verdicts }
}

pub fn one_gate() -> serde_json::Value {
    serde_json::json!([{"prometheus": {"url": "http://prometheus", "query": "ALERTS"}}])
}

pub fn set_gate(cluster: &mut Cluster, result: GateResult) {
    cluster.policies[0].verdicts[0].result = result;
}
