//! Each test is a picture, and the findings as `STATE SUBJECT: REASON`.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::{Value, from_value, json};
use stanchion_control::lease::Owner;
use stanchion_etcd::api::Kind;
use stanchion_federation::admin::{ClusterRow, ForbiddenType, ObjectRow, Overview};

use super::evaluate;
use crate::status::picture::{Federation, Lock, Picture};
use crate::status::report::State;

fn empty() -> Picture {
    Picture {
        now: "2026-01-01T12:00:00Z".parse().unwrap(),
        locks: Ok(Vec::new()),
        nodes: Ok(Arc::default()),
        etcd: Kind::ALL.map(|kind| (kind, Ok(Vec::new()))).into(),
        old_etcd_lock: Owner::Nobody,
        maintenance: Ok(None),
        federations: vec![Federation { namespace: "fed".into(), overview: Ok(None), drains: [].into() }],
    }
}

impl Picture {
    fn lock(mut self, lease: &str, owner: Owner, annotations: Value) -> Self {
        let (namespace, name) = lease.split_once('/').unwrap();
        let lease = json!({"metadata": {"namespace": namespace, "name": name, "annotations": annotations}});
        self.locks.as_mut().unwrap().push(Lock { lease: from_value(lease).unwrap(), owner });
        self
    }

    fn node(mut self, name: &str, is_cordoned: bool, annotations: Value) -> Self {
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let metadata = json!({"name": name, "annotations": annotations});
        let node: Node =
            from_value(json!({"metadata": metadata, "spec": {"unschedulable": is_cordoned}, "status": status}))
                .unwrap();
        Arc::make_mut(self.nodes.as_mut().unwrap()).insert(node.name_any(), Arc::new(node));
        self
    }

    /// It was created a minute before noon, unless its name is `old`.
    fn etcd(mut self, kind: Kind, name: &str, status: Value) -> Self {
        let created = if name == "old" { "2026-01-01T11:00:00Z" } else { "2026-01-01T11:59:00Z" };
        let metadata = json!({"namespace": "a", "name": name, "generation": 2, "creationTimestamp": created});
        let (_, objects) = self.etcd.iter_mut().find(|(other, _)| *other == kind).unwrap();
        objects.as_mut().unwrap().push(from_value(json!({"metadata": metadata, "status": status})).unwrap());
        self
    }

    fn fed(mut self, clusters: Vec<ClusterRow>, objects: Vec<ObjectRow>) -> Self {
        self.federations[0].overview = Ok(Some(Overview { clusters, objects, ..Overview::default() }));
        self
    }

    fn states(&self) -> Vec<(&'static str, State)> {
        evaluate(self).sections.iter().map(|section| (section.name, section.state)).collect()
    }

    fn findings(&self, section: &str) -> Vec<String> {
        let findings = evaluate(self).sections.into_iter().filter(|it| it.name == section).flat_map(|it| it.findings);
        findings.map(|it| format!("{:?} {}: {}", it.state, it.subject, it.reason)).collect()
    }
}

fn alive() -> Owner {
    Owner::Alive("one".into())
}

fn dead() -> Owner {
    Owner::Dead("one".into())
}

fn unmet(conditions: &[(&str, &str)]) -> Value {
    let condition = |(kind, reason): &(&str, &str)| json!({"type": kind, "status": "False", "reason": reason});
    json!({"observedGeneration": 2, "conditions": conditions.iter().map(condition).collect::<Value>()})
}

fn healthy() -> Value {
    json!({"observedGeneration": 2, "conditions": [{"type": "Ready", "status": "True", "reason": "Healthy"}]})
}

fn member(name: &str, reason: &str) -> ClusterRow {
    let (name, ready, reason) = (name.to_owned(), reason.is_empty(), reason.to_owned());
    ClusterRow { name, ready, draining: false, version: String::new(), reason, message: String::new() }
}

fn federated(name: &str, reason: &str, code: &str) -> ObjectRow {
    ObjectRow {
        kind: "Thing".into(),
        namespace: "a".into(),
        name: name.into(),
        ready: reason.is_empty(),
        reason: reason.into(),
        message: String::new(),
        clusters: from_value(json!([{"name": "east"}, {"name": "west", "status": code}])).unwrap(),
        policy: Some("staged".into()),
    }
}

#[test]
fn jobs_that_are_not_installed_are_left_out() {
    let picture = empty().lock("kube-system/stanchion-roll", dead(), json!({})).fed(vec![], vec![]);
    assert_eq!(picture.states(), [("nodes", State::Ok)]);
    assert!(!evaluate(&picture).needs_attention);
}

#[test]
fn what_cannot_be_read_is_unknown_and_hides_no_other_job() {
    let mut picture = empty().lock("a/stanchion-etcd", alive(), json!({})).etcd(Kind::EtcdCluster, "x", healthy());
    picture.federations[0].overview = Err(anyhow::anyhow!("forbidden").into());
    assert_eq!(picture.states(), [("nodes", State::Ok), ("etcd", State::Ok), ("fed", State::Unknown)]);
    assert!(evaluate(&picture).needs_attention);

    picture.etcd[2].1 = Err(anyhow::anyhow!("forbidden").into());
    assert_eq!(picture.findings("etcd"), ["Unknown EtcdBackup objects: Unreadable"]);
}

#[test]
fn a_forbidden_federated_type_is_named_and_needs_a_person_unless_it_holds_secrets() {
    for (holds_secrets, finding) in [(true, "Note things: Forbidden"), (false, "Unknown things: Forbidden")] {
        let mut picture = empty().lock("fed/stanchion-fed", alive(), json!({}));
        let forbidden_types = vec![ForbiddenType { name: "things".into(), holds_secrets }];
        picture.federations[0].overview = Ok(Some(Overview { forbidden_types, ..Overview::default() }));
        assert_eq!(picture.findings("fed"), [finding]);
        assert_eq!(evaluate(&picture).needs_attention, !holds_secrets);
    }
}

#[test]
fn without_the_leases_no_controller_counts_as_alive_or_dead() {
    let mut picture = empty().etcd(Kind::EtcdCluster, "x", healthy()).fed(vec![member("east", "")], vec![]);
    picture.locks = Err(anyhow::anyhow!("forbidden").into());
    let unknown = ["roll", "etcd", "fip", "fed"].map(|job| (job, State::Unknown));
    assert_eq!(picture.states().into_iter().filter(|(job, _)| *job != "nodes").collect::<Vec<_>>(), unknown);
}

#[test]
fn a_controller_with_no_live_leader_needs_a_person_however_healthy_its_objects_look() {
    let with_objects = || empty().etcd(Kind::EtcdCluster, "x", healthy()).fed(vec![member("east", "")], vec![]);
    for owner in [dead(), Owner::Nobody] {
        let picture = with_objects().lock("a/stanchion-etcd", owner, json!({}));
        assert_eq!(picture.findings("etcd"), ["Attention Lease a/stanchion-etcd: NoLeader"]);
        assert_eq!(picture.findings("fed"), ["Attention the controller: NoLeader"]);
    }
    assert_eq!(with_objects().findings("etcd"), ["Attention the controller: NoLeader"]);
    assert!(Picture { old_etcd_lock: alive(), ..with_objects() }.findings("etcd").is_empty());
}

#[test]
fn a_hold_is_trouble_only_on_a_leaving_node_where_nothing_will_lift_it() {
    let held = |lease: &str, permanent: bool| json!({"hold.stanchion.dev/h": json!({"reason": "why", "lease": lease, "permanent": permanent}).to_string()});
    let cases = [
        (held("a/alive", false), "Progress node n: Releasing"),
        (held("a/alive", true), "Attention node n: HeldForGood"),
        (held("a/dead", false), "Attention node n: OwnerDead"),
        (held("a/deleted", false), "Attention node n: OwnerDead"),
        (held("a/doubtful", false), "Unknown node n: OwnerUnknown"),
        (json!({"hold.stanchion.dev/h": "a batch job"}), "Attention node n: HeldByUser"),
    ];
    for (annotations, when_leaving) in cases {
        let picture = |is_cordoned| {
            let owners = empty().lock("a/alive", alive(), json!({})).lock("a/dead", dead(), json!({}));
            owners.lock("a/doubtful", Owner::Unknown("?".into()), json!({})).node("n", is_cordoned, annotations.clone())
        };
        assert_eq!(picture(true).findings("nodes"), [when_leaving]);
        assert_eq!(picture(false).findings("nodes"), ["Held node n: Held"]);
        assert!(!evaluate(&picture(false)).needs_attention);
    }
    assert_eq!(empty().node("n", true, json!({})).findings("nodes"), ["Note node n: Leaving"]);
}

#[test]
fn a_roll_is_in_progress_while_its_roller_lives_and_needs_a_person_once_it_does_not() {
    let notes = json!({"format": 1, "groups": {"workers": {"role": "Node", "configuration": "2"}}}).to_string();
    let rolling = |owner, notes: &str| {
        let lease = empty().lock("kube-system/stanchion-roll", owner, json!({"roll.stanchion.dev/node-notes": notes}));
        lease.node("n", true, json!({"roll.stanchion.dev/draining": "cordon"}))
    };
    let draining = "Progress node n: Draining";
    assert_eq!(rolling(alive(), &notes).findings("roll"), ["Progress the roll: Running", draining]);
    assert_eq!(rolling(dead(), &notes).findings("roll"), ["Attention the roll: Interrupted", draining]);
    assert_eq!(rolling(Owner::Nobody, &notes).findings("roll"), ["Attention the roll: Stopped", draining]);
    assert_eq!(rolling(alive(), "{").findings("roll"), ["Unknown the roll's record: Unreadable"]);
    assert_eq!(evaluate(&rolling(alive(), &notes)).sections[0].summary, "at least 1 node to replace, in workers");

    let from_a_state_store = empty().node("n", true, json!({"roll.stanchion.dev/draining": "cordon"}));
    assert_eq!(from_a_state_store.findings("roll"), ["Progress the roll: Marked", draining]);
}

#[test]
fn etcd_objects_are_evaluated_by_the_operators_own_reasons() {
    let mut failing_backup = healthy();
    failing_backup["conditions"].as_array_mut().unwrap().push(json!({"type": "BackedUp", "status": "False"}));
    failing_backup["backupServiceStatus"] = unmet(&[("Ready", "BackupFailed")]);
    let mut edited = healthy();
    edited["observedGeneration"] = 1.into();
    let picture = (empty().lock("a/stanchion-etcd", alive(), json!({})))
        .etcd(Kind::EtcdCluster, "well", healthy())
        .etcd(Kind::EtcdCluster, "lost", unmet(&[("Ready", "QuorumLost"), ("Available", "QuorumLost")]))
        .etcd(Kind::EtcdCluster, "growing", unmet(&[("Ready", "AddingMember"), ("Robust", "Fragile")]))
        .etcd(Kind::EtcdCluster, "paused", unmet(&[("Ready", "Paused"), ("Robust", "BelowFullSize")]))
        .etcd(Kind::EtcdCluster, "newer", unmet(&[("Ready", "FromALaterVersion")]))
        .etcd(Kind::EtcdCluster, "unsaved", failing_backup)
        .etcd(Kind::EtcdCluster, "edited", edited)
        .etcd(Kind::EtcdCluster, "old", json!("not a status"))
        .etcd(Kind::EtcdBackup, "old", Value::Null)
        .etcd(Kind::EtcdRestore, "done", json!({"succeeded": true}))
        .etcd(Kind::EtcdRestore, "asks", unmet(&[("Ready", "ConfirmationRequired")]));
    assert_eq!(
        picture.findings("etcd"),
        [
            "Attention EtcdCluster a/lost: QuorumLost",
            "Attention EtcdCluster a/newer: FromALaterVersion",
            "Attention the backup of EtcdCluster a/unsaved: BackupFailed",
            "Attention EtcdCluster a/old: Unreported",
            "Attention EtcdRestore a/asks: ConfirmationRequired",
            "Progress EtcdCluster a/growing: AddingMember",
            "Progress EtcdCluster a/edited: Unreported",
            "Progress EtcdBackup a/old: Unreported",
            "Held EtcdCluster a/paused: Paused",
            "Note EtcdCluster a/growing: Fragile",
        ]
    );
}

#[test]
fn a_cluster_on_empty_dir_needs_attention_until_its_spec_says_which_storage_it_wants() {
    let unstated = unmet(&[("Ready", "AddingMember"), ("Robust", "StorageUnstated")]);
    let picture = empty().lock("a/stanchion-etcd", alive(), json!({})).etcd(Kind::EtcdCluster, "old", unstated);
    assert_eq!(picture.findings("etcd")[0], "Attention EtcdCluster a/old: StorageUnstated");
}

#[test]
fn a_pause_hides_no_lost_quorum_and_a_backup_that_nobody_runs_becomes_overdue() {
    let mut picture = (empty().lock("a/stanchion-etcd", alive(), json!({})))
        .etcd(Kind::EtcdCluster, "paused", unmet(&[("Ready", "Paused"), ("Available", "Paused")]))
        .etcd(Kind::EtcdBackup, "stale", healthy())
        .etcd(Kind::EtcdBackup, "fresh", healthy());
    picture.now += jiff::SignedDuration::from_hours(24);
    let (now, backups) = (picture.now, picture.etcd.iter_mut().find(|(kind, _)| *kind == Kind::EtcdBackup).unwrap());
    for (backup, hours) in backups.1.iter_mut().flatten().zip([4, 2]) {
        backup.data["spec"] =
            json!({"clusterName": "a", "s3": {"path": "b/c"}, "backupPolicy": {"backupIntervalInSecond": 3600}});
        backup.data["status"]["lastSuccessDate"] = json!(now - jiff::SignedDuration::from_hours(hours));
    }
    assert_eq!(
        picture.findings("etcd"),
        [
            "Attention EtcdCluster a/paused: QuorumLost",
            "Attention EtcdBackup a/stale: Overdue",
            "Held EtcdCluster a/paused: Paused"
        ]
    );
}

#[test]
fn an_address_needs_a_person_when_it_should_move_and_cannot() {
    let with = |record: &str| empty().lock("a/any", alive(), json!({"fip.stanchion.dev/status": record}));
    let addresses = json!([
        {"address": "well", "health": "Healthy"},
        {"address": "moving", "health": "NodeLeaving", "moving": {"to": "n", "reason": "NodeLeaving"}},
        {"address": "stuck", "health": "ProbeFailed", "waiting": "no node is fit"},
        {"address": "blocked", "health": "Blocked"},
        {"address": "vague"},
    ]);
    assert_eq!(
        with(&json!({"leader": "one", "addresses": addresses, "problems": ["denied"]}).to_string()).findings("fip"),
        [
            "Attention Lease a/any: Problem",
            "Attention stuck: ProbeFailed",
            "Attention blocked: Blocked",
            "Unknown vague: Unknown",
            "Progress moving: NodeLeaving",
        ]
    );
    assert_eq!(with(r#"{"leader": "the one before"}"#).findings("fip"), ["Unknown Lease a/any: Unreported"]);
    assert_eq!(with("{").findings("fip"), ["Unknown Lease a/any: Unreadable"]);
}

#[test]
fn a_federation_shows_its_clusters_drains_failures_and_paused_removals() {
    let objects = vec![
        federated("well", "", ""),
        federated("slow", "CheckClusters", "Pending"),
        federated("refused", "CheckClusters", "CreationFailed"),
        federated("doomed", "CheckClusters", "RemovalPaused"),
        federated("bare", "InvalidSpec", ""),
        federated("new", "Unreported", "CreationFailed"),
    ];
    let clusters = vec![member("east", ""), member("north", "ClusterNotReachable")];
    let mut picture = empty().lock("fed/stanchion-fed", alive(), json!({})).fed(clusters, objects);
    picture.federations[0].drains = [("east".into(), Ok(vec![])), ("west".into(), Ok(vec!["3 stay".into()]))].into();
    assert_eq!(
        picture.findings("fed"),
        [
            "Attention cluster north: ClusterNotReachable",
            "Attention Thing a/refused: CreationFailed",
            "Attention Thing a/doomed: RemovalPaused",
            "Attention Thing a/bare: InvalidSpec",
            "Progress cluster west: Draining",
            "Progress Thing a/slow: Pending",
            "Progress Thing a/new: Unreported",
            "Held cluster east: Drained",
        ]
    );
    assert_eq!(evaluate(&picture).sections[1].summary, "1 of 2 clusters and 1 of 6 objects ready");
}

#[test]
fn a_dead_member_and_a_failed_rollout_are_one_finding_each() {
    let unhealthy =
        json!([{"name": "east", "health": "Unhealthy", "message": "pod web-1: container web exits with code 1"}]);
    let objects = vec![
        federated("edited", "CheckClusters", "ClusterNotReady"),
        federated("another", "CheckClusters", "ClusterNotReady"),
        federated("held", "RolloutFailed", "RolloutFailed"),
        ObjectRow { clusters: from_value(unhealthy).unwrap(), ..federated("web", "Unhealthy", "") },
        ObjectRow { kind: "RolloutPolicy".into(), clusters: Vec::new(), ..federated("staged", "RolledBack", "") },
    ];
    let clusters = vec![member("east", ""), member("west", "ClusterNotReachable")];
    assert_eq!(
        empty().lock("fed/stanchion-fed", alive(), json!({})).fed(clusters, objects).findings("fed"),
        [
            "Attention cluster west: ClusterNotReachable",
            "Attention Thing a/web: Unhealthy",
            "Attention RolloutPolicy a/staged: RolledBack",
        ]
    );
}
