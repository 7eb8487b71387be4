//! When the planner refuses a restore, and when it lets the restored member take over.

use std::cell::RefCell;

use serde_json::json;
use stanchion_etcd::Error;
use stanchion_etcd::api::{Grants, Source};
use stanchion_etcd::observe::check_restore_sources;
use stanchion_etcd::picture::{Picture, Probe, Request, RequestId, V2Keys};
use stanchion_etcd::plan::{Call, Plan, Purpose, Step, plan};
use stanchion_etcd::reason::ReasonCode;
use stanchion_etcd::record::{Restore, Stage};
use stanchion_etcd_client::{Alarm, AlarmKind, MemberId};
use stanchion_fault_injection::run;

use crate::support::request_id;
use crate::world::{World, operate_for};

fn healthy() -> World {
    let spec = json!({"size": 3, "pod": {"persistentVolumeClaimSpec": {}}});
    World::healthy(3, spec).with_backup(5)
}

fn restore(confirmation: Option<&str>) -> Request {
    let source = Some(Source::Object("s3://backups/a".parse().unwrap()));
    Request { id: request_id(), source, confirmation: confirmation.map(str::to_owned), ignores_v2_keys: false }
}

fn recovery() -> Request {
    Request { source: None, ..restore(Some("0")) }
}

fn denial() -> Error {
    stanchion_etcd_client::Error::Denied("etcdserver: user name is empty".into()).into()
}

fn plan_with(mut picture: Picture, request: Request, change: impl Fn(&mut Probe)) -> Plan {
    picture.requests = vec![request];
    picture.probes.values_mut().flatten().for_each(change);
    plan(&picture)
}

/// The reason of the request, and whether the restore has begun.
fn outcome(plan: &Plan) -> (ReasonCode, bool) {
    (plan.restores[&request_id()].code, plan.record.restore.is_some())
}

#[test]
fn a_cluster_with_only_v2_keys_or_users_is_not_empty() {
    let picture = healthy().observe();
    let at_first_revision = |request, change: fn(&mut Probe)| {
        outcome(&plan_with(picture.clone(), request, |probe| {
            probe.status.revision = 1;
            change(probe);
        }))
    };
    let has_v2_keys = |probe: &mut Probe| probe.v2_keys = V2Keys::Present;
    let unasked = |probe: &mut Probe| probe.v2_keys = V2Keys::Unknown;
    assert_eq!(at_first_revision(restore(None), |_| {}), (ReasonCode::Restoring, true));
    assert_eq!(at_first_revision(restore(None), unasked), (ReasonCode::Restoring, false));
    let has_users = |probe: &mut Probe| probe.access_denied = Some("denied".into());
    assert_eq!(at_first_revision(restore(None), has_users), (ReasonCode::ConfirmationRequired, false));

    let ignoring = |request| Request { ignores_v2_keys: true, ..request };
    assert_eq!(at_first_revision(ignoring(restore(None)), has_v2_keys), (ReasonCode::ConfirmationRequired, false));
    assert_eq!(at_first_revision(restore(Some("0")), has_v2_keys), (ReasonCode::RestoreRefused, false));
    assert_eq!(at_first_revision(ignoring(restore(Some("0"))), has_v2_keys), (ReasonCode::Restoring, true));
}

#[test]
fn no_recovery_begins_while_a_quorum_answers_with_a_refusal() {
    let with_refusals = |refusals, request| {
        let mut picture = healthy().observe();
        for (index, probe) in picture.probes.values_mut().enumerate() {
            *probe = Err(if index < refusals { denial() } else { Error::new("no answer") });
        }
        picture.pods.values_mut().skip(refusals).for_each(|pod| pod.is_ready = false);
        outcome(&plan_with(picture, request, |_| {}))
    };
    assert_eq!(with_refusals(3, recovery()), (ReasonCode::RestoreRefused, false));
    assert_eq!(with_refusals(2, recovery()), (ReasonCode::RestoreRefused, false));
    assert_eq!(with_refusals(1, recovery()), (ReasonCode::Restoring, true));
    assert_eq!(with_refusals(3, restore(None)), (ReasonCode::ConfirmationRequired, false));
    assert_eq!(with_refusals(3, restore(Some("0"))), (ReasonCode::Restoring, true));
}

#[test]
fn a_survivor_that_needs_a_login_is_read_from_its_volume() {
    let mut picture = healthy().observe();
    picture.probes.values_mut().skip(1).for_each(|probe| *probe = Err(Error::new("no answer")));
    picture.newest_backup = Some(Ok(None));
    picture.record.restore = Some(Restore { request: request_id(), since: picture.now, source: None, seen: 0 });
    let volumes_read = |withholds_snapshot| {
        let without_quorum =
            |probe: &mut Probe| (probe.is_healthy, probe.withholds_snapshot) = (false, withholds_snapshot);
        let steps = plan_with(picture.clone(), recovery(), without_quorum).independent_steps;
        steps.iter().filter(|step| step.to_string().contains("to read the volume")).count()
    };
    assert_eq!((volumes_read(false), volumes_read(true)), (2, 3));
}

#[test]
fn a_source_that_the_owner_wrote_into_the_record_needs_a_grant_too() {
    let seeds_from_it = |grant: &str| {
        let mut picture = healthy().observe();
        picture.probes.values_mut().for_each(|probe| *probe = Err(Error::new("no answer")));
        let source = Some(Source::Object("s3://backups/others/a".parse().unwrap()));
        picture.record.restore = Some(Restore { request: request_id(), since: picture.now, source, seen: 0 });
        let grants = Grants { stores: vec![grant.parse().unwrap()], ..Grants::default() };
        check_restore_sources(&grants, &mut picture).unwrap();
        let is_seed = |step: &Step| matches!(step, Step::CreatePod(pod) if matches!(pod.purpose, Purpose::Seed { .. }));
        let plan = plan_with(picture, recovery(), |_| {});
        (plan.steps.iter().any(is_seed), plan.record.restore.unwrap().source.is_some())
    };
    assert_eq!(seeds_from_it("default=s3://backups/others"), (true, true));
    assert_eq!(seeds_from_it("default=s3://backups/own"), (false, false));
    assert_eq!(seeds_from_it("others=s3://backups/others"), (false, false));
}

/// The picture at the first moment at which a seed could take over, and the seed's name.
fn seed_that_serves() -> (Picture, String) {
    let world = RefCell::new(healthy());
    world.borrow_mut().requests = vec![restore(Some("0"))];
    for _ in 0..30 {
        run("a calm run", operate_for(&world, 1));
        world.borrow_mut().tick();
        let picture = world.borrow_mut().observe();
        if plan(&picture).record.restored.is_some() {
            let seed =
                picture.record.members.iter().find(|(_, member)| member.stage == Stage::Seeding).unwrap().0.clone();
            return (picture, seed);
        }
    }
    panic!("no seed came up")
}

#[test]
fn the_old_members_stop_only_for_a_seed_that_can_take_writes() {
    let (picture, seed) = seed_that_serves();
    let with = |change: &dyn Fn(&mut Probe)| {
        let mut picture = picture.clone();
        change(picture.probes.get_mut(&seed).unwrap().as_mut().unwrap());
        let plan = plan(&picture);
        assert_eq!((plan.record.cluster_id, &plan.record.restored), (picture.record.cluster_id, &None));
        assert!(!plan.independent_steps.iter().chain(&plan.steps).any(|step| matches!(step, Step::DeletePod { .. })));
        plan
    };
    let fails_with = |words: &str, change: &dyn Fn(&mut Probe)| {
        let reason = &with(change).restores[&request_id()];
        assert!(reason.code == ReasonCode::RestoreFailing && reason.message.contains(words), "{reason}");
    };
    let alarm = |kind| Alarm { member: MemberId(7), kind };
    fails_with("raise ETCD_QUOTA_BACKEND_BYTES", &|probe| probe.status.database_bytes = picture.spec.quota_bytes());
    fails_with("CORRUPT", &|probe| probe.alarms = vec![alarm(AlarmKind::Corrupt)]);
    fails_with("spec.authentication.secret", &|probe| probe.access_denied = Some("denied".into()));
    assert_eq!(outcome(&with(&|probe| probe.has_unread_alarms = true)), (ReasonCode::Restoring, true));

    // The snapshot was taken under NOSPACE, and the quota has been raised since.
    let disarm = Step::Etcd { via: seed.clone(), call: Call::Disarm(alarm(AlarmKind::NoSpace)) };
    assert!(with(&|probe| probe.alarms = vec![alarm(AlarmKind::NoSpace)]).independent_steps.contains(&disarm));
}

#[test]
fn a_request_is_stored_as_one_string() {
    for (id, stored) in
        [(RequestId::Automatic, "automatic"), (RequestId::InSpec, "spec.restore"), (request_id(), "request")]
    {
        assert_eq!((json!(id), serde_json::from_value(json!(stored)).unwrap()), (json!(stored), id));
    }
}
