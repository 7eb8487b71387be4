//! What a new cluster gets when its spec is silent, and what a cluster that already runs keeps.

use serde_json::{Value, json};
use stanchion_etcd::picture::NetworkPolicy;
use stanchion_etcd::reason::ReasonCode;
use stanchion_etcd::version::Version;
use stanchion_etcd_client::{Alarm, AlarmKind};

use crate::support::*;
use crate::world::World;

fn unstated() -> Value {
    json!({"size": 3, "version": null, "pod": {}})
}

fn pod_uids(world: &World) -> Vec<String> {
    world.pods.values().map(|pod| pod.seen.uid.0.clone()).collect()
}

fn fill(world: &mut World) {
    world.disks.values_mut().for_each(|data| data.history = 2 << 30);
    world.clusters[0].alarms = vec![Alarm { member: world.clusters[0].members[0].id, kind: AlarmKind::NoSpace }];
}

#[test]
fn a_new_cluster_gets_claims_a_current_version_and_a_network_policy() {
    crash_test(
        World::new(3, unstated()),
        |_| {},
        ReasonCode::Healthy,
        |world, plan| {
            assert_eq!((world.claims.len(), versions(world)), (3, vec!["3.5.16".to_owned(); 3]));
            assert_eq!((&world.record.version, &plan.warnings), (&Some(Version::DEFAULT), &vec![]));
            assert!(matches!(world.network_policy, NetworkPolicy::Ours { .. }));
        },
    );
}

#[test]
fn without_a_default_storage_class_a_new_cluster_waits_and_names_both_remedies() {
    let (world, plan) = after(World::new(3, unstated()), |world| world.has_default_storage_class = false, 30);
    assert_eq!((plan.state.code, world.pods.len(), world.claims.len()), (ReasonCode::NoStorageClass, 0, 0));
    assert!(plan.state.message.contains("persistentVolumeClaimSpec") && plan.state.message.contains("ephemeral"));
    assert_eq!(heals(world.clone(), |world| world.has_default_storage_class = true).claims.len(), 3);
    for pod in [json!({"ephemeral": true}), json!({"tmpfs": true})] {
        let (world, plan) = after(world.clone(), |world| world.change(json!({"pod": pod})), 60);
        assert!(plan.state.is_good() && !plan.is_storage_unstated && world.claims.is_empty());
    }
}

#[test]
fn a_running_cluster_keeps_its_version_storage_pods_and_history() {
    let running = World::healthy(4, on_empty_dir(json!({"version": "3.2.13"})));
    let of_last_release =
        |world: &mut World| (world.record.has_new_defaults, world.network_policy) = (false, NetworkPolicy::Missing);
    for make_old in [of_last_release, World::forget_operator] {
        let disturb = |world: &mut World| {
            make_old(world);
            world.change(unstated());
        };
        let world = crash_test(running.clone(), disturb, ReasonCode::Healthy, |world, plan| {
            assert!(pod_uids(world) == pod_uids(&running) && plan.is_storage_unstated);
            assert_eq!(world.network_policy, NetworkPolicy::Missing);
        });
        let (world, _) = after(world, |_| {}, 4000);
        assert!(world.compactions.is_empty());
        let (stated, plan) = after(world.clone(), |world| world.change(json!({"pod": {"ephemeral": true}})), 30);
        assert!(pod_uids(&stated) == pod_uids(&running) && !plan.is_storage_unstated);

        // It is repaired and resized as it is.
        let disturb = |world: &mut World| {
            world.delete_pod(&world.members()[1]);
            world.change(json!({"size": 4}));
        };
        let (world, plan) = after(world, disturb, 200);
        assert!(plan.state.is_good() && world.claims.is_empty(), "{plan:#?}");
        assert_eq!(versions(&world), ["3.2.13"; 4]);
    }
}

#[test]
fn an_object_without_a_version_resumes_on_kept_claims_at_the_version_that_wrote_them() {
    let resume = |world: &mut World| {
        world.recreate_object();
        world.change(json!({"version": null}));
    };
    assert_eq!(versions(&heals(World::healthy(3, json!({"size": 3})), resume)), ["3.4.16"; 3]);
    let mut of_last_release = World::healthy(3, json!({"size": 3, "version": "3.2.13"}));
    of_last_release.claims.values_mut().for_each(|claim| claim.metadata.version = None);
    assert_eq!(versions(&heals(of_last_release, resume)), ["3.2.13"; 3]);
}

#[test]
fn members_move_between_default_claims_and_empty_dir_on_request() {
    let world = heals(World::healthy(2, json!({"size": 1})), |world| world.change(json!({"pod": {"ephemeral": true}})));
    assert!(world.claims.is_empty());
    assert_eq!(heals(world, |world| world.change(json!({"pod": {"persistentVolumeClaimSpec": {}}}))).claims.len(), 1);
}

#[test]
fn compaction_keeps_at_least_the_last_hour() {
    let (world, _) = after(World::healthy(1, json!({"version": "3.5.16"})), |_| {}, 3 * 3600);
    // The client writes once a second.
    let (_, newest) = world.acknowledged.unwrap();
    let revision_at = |time: jiff::Timestamp| newest - world.now.duration_since(time).as_secs();
    assert!(world.compactions.len() >= 2, "{:?}", world.compactions);
    assert!(world.compactions.iter().all(|(time, revision)| revision_at(*time) - revision >= 3600));

    let own_retention = json!({"pod": {"etcdEnv": [{"name": "ETCD_AUTO_COMPACTION_RETENTION", "value": "24"}]}});
    for spec in [own_retention, json!({"maintenance": {"compact": false}})] {
        assert!(after(World::healthy(1, spec), |_| {}, 4000).0.compactions.is_empty());
    }
}

#[test]
fn compaction_waits_for_a_continuous_backup_unless_the_quota_is_near() {
    let stuck = |world: &mut World| world.saved_revision = Some(1);
    let (waiting, _) =
        after(World::healthy(1, json!({"version": "3.5.16", "maintenance": {"keepInSecond": 60}})), stuck, 300);
    assert_eq!(waiting.compactions, []);

    let (caught_up, _) = after(waiting.clone(), |world| world.saved_revision = Some(4000), 30);
    assert!(matches!(caught_up.compactions[..], [(_, 2..=4000)]), "{:?}", caught_up.compactions);
    let nearly_full = |world: &mut World| world.disks.values_mut().for_each(|data| data.history = 1700 << 20);
    assert_eq!(after(waiting, nearly_full, 30).0.compactions.len(), 1);
}

#[test]
fn claims_that_can_grow_keep_their_members() {
    use stanchion_etcd::picture::Fit;
    let sized = |size| json!({"pod": {"persistentVolumeClaimSpec": {"resources": {"requests": {"storage": size}}}}});
    let world = World::healthy(3, on_volumes(sized("1Gi")));
    let before = claims(&world);
    let grow = |world: &mut World| {
        world.change(sized("2Gi"));
        world.claims.values_mut().for_each(|claim| claim.fit = Fit::Smaller);
    };
    let (grown, plan) = after(world.clone(), grow, 120);
    assert!(plan.state.is_good() && grown.claims.values().all(|claim| claim.fit == Fit::Same));
    assert!(grown.record.members.values().all(|member| member.storage == grown.spec.storage_fingerprint()));
    assert_eq!(claims(&grown), before);

    let (replaced, _) = after(world, |world| world.change(sized("2Gi")), 600);
    assert!(claims(&replaced).iter().all(|claim| !before.contains(claim)));
}

#[test]
fn a_full_database_heals_and_its_clients_get_through_meanwhile() {
    heals(World::healthy(3, unstated()), fill);

    // 3.3 can neither be defragmented safely nor leave the alarm out of its readiness probe.
    let old = World::healthy(3, json!({"size": 3, "version": "3.3.12"}));
    let full = crash_test(old, fill, ReasonCode::NoSpace, |world, plan| {
        assert!(world.publishes_unready && plan.state.message.contains("upgrade to"), "{plan:#?}");
        assert!(world.disks.values().all(|data| data.garbage > 0));
    });
    assert!(!heals(full, |world| world.clusters[0].alarms.clear()).publishes_unready);
}

#[test]
fn a_network_policy_is_made_only_where_there_is_none_and_comes_before_the_members() {
    let theirs = NetworkPolicy::Other("theirs".into());
    let (world, plan) = after(World::new(3, unstated()), |world| world.network_policy = theirs.clone(), 60);
    assert!(plan.state.is_good() && world.network_policy == theirs);

    let (world, plan) = after(World::new(3, unstated()), |world| world.network_policy = NetworkPolicy::Unread, 60);
    assert!(world.pods.is_empty() && plan.state.message.contains("networkPolicy.enabled"), "{plan:#?}");
    let opt_out = |world: &mut World| world.change(json!({"networkPolicy": {"enabled": false}}));
    assert!(after(world, opt_out, 60).1.state.is_good());
    assert_eq!(heals(World::healthy(3, unstated()), opt_out).network_policy, NetworkPolicy::Missing);
}

#[test]
fn self_hosted_members_need_the_operators_consent_and_an_opt_in_for_plain_text_in_public() {
    let new = || World::new(2, json!({"selfHosted": {}}));
    let (world, plan) = after(new(), |world| world.allows_self_hosted = false, 30);
    assert!(world.pods.is_empty() && plan.state.message.contains("--allow-self-hosted default"));

    // A tenant may write the record too.
    let forge = |world: &mut World| {
        world.allows_self_hosted = false;
        world.pods.clear();
        let root = serde_json::from_value(json!({"Host": {"folder": "/", "dataDir": "/var/etcd"}})).unwrap();
        world.record.members.values_mut().next().unwrap().data_location = root;
    };
    assert!(after(World::healthy(1, json!({})), forge, 30).0.pods.is_empty());

    let publish =
        |world: &mut World| world.nodes.values_mut().for_each(|node| node.seen.address = "203.0.113.7".parse().ok());
    let (world, plan) = after(new(), publish, 30);
    assert!(world.clusters.is_empty() && plan.state.message.contains("allowPublicPlainText"), "{plan:#?}");
    heals(world, |world| world.change(json!({"selfHosted": {"allowPublicPlainText": true}})));
}
