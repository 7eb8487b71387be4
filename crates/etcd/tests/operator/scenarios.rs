//! Each scenario runs once for every write that it makes and every way in which that write can go wrong. The world
//! checks after every step that the quorum holds, and that no copy of the data goes too early, and every
//! second that no acknowledged write is missing.

use std::cell::RefCell;

use serde_json::{Value, json};
use stanchion_etcd::api::Source;
use stanchion_etcd::picture::Request;
use stanchion_etcd::reason::ReasonCode;
use stanchion_etcd::record::Record;
use stanchion_etcd_client::{Alarm, AlarmKind};
use stanchion_fault_injection::{FaultInjector, random_faults};

use crate::support::*;
use crate::world::{World, operate, operate_for};

#[test]
fn a_cluster_is_founded_once_and_grows_and_shrinks() {
    let world = heals(World::new(5, on_volumes(json!({}))), |_| {});
    assert_eq!((world.clusters.len(), world.held_nodes().len()), (1, 3));
    let world = heals(world, |world| world.change(json!({"size": 1})));
    assert_eq!((world.claims.len(), world.held_nodes().len()), (1, 1));
}

#[test]
fn without_learners_the_pod_is_ready_before_the_voter_is_added() {
    let world = heals(World::healthy(3, json!({"version": "3.1.0"})), |world| world.change(json!({"size": 3})));
    heals(world, |world| world.change(json!({"size": 2})));
}

#[test]
fn self_hosted_members_are_added_by_their_nodes_address() {
    let world = heals(World::new(2, json!({"size": 2, "selfHosted": {}, "pod": {"antiAffinity": true}})), |_| {});
    assert!(world.clusters[0].members.iter().all(|member| member.peer_urls[0].starts_with("http://10.0.0.")));
}

#[test]
fn an_upgrade_takes_a_snapshot_and_restarts_members_in_place() {
    let world = World::healthy(3, on_volumes(json!({"backup": {"s3": {"s3Bucket": "backups"}}})));
    let members = world.pods.keys().cloned().collect::<Vec<_>>();
    crash_test(
        world,
        |world| world.change(json!({"version": "3.5.16"})),
        ReasonCode::Healthy,
        |world, _| {
            assert!(world.backup.is_some() && members.iter().eq(world.pods.keys()));
            assert_eq!(versions(world), ["3.5.16"; 3]);
        },
    );
}

#[test]
fn members_without_volumes_are_upgraded_by_replacement() {
    let world =
        heals(World::healthy(2, on_empty_dir(json!({"size": 2}))), |world| world.change(json!({"version": "3.5.16"})));
    assert_eq!(versions(&world), ["3.5.16"; 2]);
}

#[test]
fn a_bad_version_stops_at_one_member_even_if_another_loses_its_pod() {
    for spec in [on_volumes(json!({})), on_empty_dir(json!({}))] {
        let has_volumes = spec["pod"]["ephemeral"] != true;
        let (world, plan) = after(World::healthy(4, spec), |world| world.change(json!({"version": "3.4.99"})), 200);
        let bad = world.pods.values().filter(|pod| pod.seen.version.as_ref().unwrap().patch == 99).count();
        assert!(plan.has_quorum && bad <= 1 && plan.state.code != ReasonCode::Healthy, "{plan:#?}");
        let (world, plan) = after(world, |world| world.delete_pod(&world.members()[0]), 15);
        assert!(plan.has_quorum, "with volumes: {has_volumes}");
        let members = world.members();
        let world = heals(world, |world| world.change(json!({"version": "3.4.16"})));
        assert!(!has_volumes || members.iter().all(|name| world.members().contains(name)), "a member was replaced");
    }
}

#[test]
fn a_failed_join_leaves_the_voters_and_backs_off() {
    let world = World::healthy(3, on_empty_dir(json!({"size": 2})));
    let voters = world.members();
    let (world, _) = after(world, |world| world.change(json!({"size": 3, "version": "3.4.99"})), 1);
    let (world, plan) = after(world, |world| world.record.version = Some(world.spec.version.clone()), 600);
    assert!(voters.iter().all(|name| plan.members[name]) && (2..=6).contains(&world.record.failed_joins), "{plan:#?}");
}

#[test]
fn a_member_returns_on_its_volume_if_it_can_and_is_replaced_if_not() {
    let world = World::healthy(4, on_volumes(json!({})));
    let members = world.members();
    let world = heals(world, |world| members[..2].iter().for_each(|name| world.delete_pod(name)));
    assert!(members.iter().all(|name| world.members().contains(name)));
    let world = heals(world, |world| world.node_of(&members[0]).is_off = true);
    assert!(!world.members().contains(&members[0]));
}

#[test]
fn shrinking_takes_the_unhealthy_member_first() {
    let world = World::healthy(4, on_volumes(json!({"size": 4, "recovery": {"replaceAfterInSecond": 9999}})));
    let sick = world.members()[2].clone();
    let disturb = |world: &mut World| {
        world.node_of(&sick).is_cut_off = true;
        world.change(json!({"size": 3}));
    };
    assert!(!heals(world, disturb).members().contains(&sick));
}

#[test]
fn a_lost_record_is_rebuilt_and_a_recreated_object_resumes_on_its_claims() {
    let world = heals(World::healthy(3, on_volumes(json!({}))), |world| world.record = Record::default());
    heals(world, |world| (world.record, world.pods) = Default::default());
}

#[test]
fn a_cluster_whose_data_is_gone_is_not_started_empty() {
    let (world, plan) = after(
        World::healthy(3, on_empty_dir(json!({"size": 2}))),
        |world| (world.pods, world.disks) = Default::default(),
        300,
    );
    assert_eq!((plan.state.code, world.pods.len()), (ReasonCode::DataLost, 0));
}

#[test]
fn a_leaving_node_is_held_until_its_member_has_a_replacement() {
    let world = World::healthy(4, on_volumes(json!({})));
    let leader = world.members()[0].clone();
    let node = world.pods[&leader].seen.node.clone().unwrap();
    let (world, plan) = after(world, |world| world.node_of(&leader).seen.is_leaving = true, 3);
    assert!(world.held_nodes().contains(&node) && plan.leader != Some(leader));
    assert!(!heals(world, |_| {}).held_nodes().contains(&node));
}

#[test]
fn an_only_member_with_no_room_beside_it_restarts_in_place() {
    let mut world = World::healthy(1, on_volumes(json!({"size": 1})));
    world.allows_outage = true;
    assert_eq!(versions(&heals(world, |world| world.change(json!({"version": "3.5.16"})))), ["3.5.16"]);
}

#[test]
fn members_that_share_a_node_move_apart_when_there_is_room() {
    let (world, plan) = after(World::healthy(2, on_empty_dir(json!({"size": 3}))), |_| {}, 1);
    assert!(plan.warnings.iter().any(|warning| warning.contains("would lose the quorum")));
    assert_eq!(heals(world, World::add_node).held_nodes().len(), 3);
}

#[test]
fn a_corrupt_leader_is_replaced_although_etcd_blames_its_followers() {
    let world = World::healthy(4, on_volumes(json!({})));
    let leader = world.members()[0].clone();
    let disturb = |world: &mut World| {
        world.disks.get_mut(&leader).unwrap().is_corrupt = true;
        let raft = &mut world.clusters[0];
        let followers = raft.members.iter().filter(|member| member.name != leader);
        raft.alarms = followers.map(|member| Alarm { member: member.id, kind: AlarmKind::Corrupt }).collect();
    };
    let world = heals(world, disturb);
    assert!(
        !world.members().contains(&leader)
            && world.claims[&leader].metadata.spare
            && world.clusters[0].alarms.is_empty()
    );
}

#[test]
fn defragmentation_goes_one_member_at_a_time_and_is_opt_in_after_adoption() {
    let litter = |world: &mut World| world.disks.values_mut().for_each(|data| data.garbage = 1 << 30);
    let mut world = World::healthy(3, on_empty_dir(json!({"size": 3})));
    assert!(heals(world.clone(), litter).disks.values().all(|data| data.garbage == 0));
    world.record.adopted = true;
    assert!(after(world, litter, 30).0.disks.values().all(|data| data.garbage > 0));
}

fn request(confirmation: Option<&str>) -> Request {
    let source = Some(Source::Object("s3://backups/one".parse().unwrap()));
    Request { id: request_id(), source, confirmation: confirmation.map(str::to_owned), ignores_v2_keys: false }
}

#[test]
fn a_restore_keeps_the_old_volumes_and_happens_once() {
    let world = World::healthy(2, on_volumes(json!({"size": 2}))).with_backup(5);
    let old = world.members();
    crash_test(
        world,
        |world| world.requests = vec![request(Some("0"))],
        ReasonCode::Healthy,
        |world, plan| {
            assert_eq!(
                (world.clusters.len(), world.current(), plan.restores[&request_id()].code),
                (2, 1, ReasonCode::Succeeded)
            );
            assert!(old.iter().all(|name| world.claims[name].metadata.spare && world.disks.contains_key(name)));
        },
    );
}

#[test]
fn a_failing_restore_touches_no_member_and_does_not_hold_up_repairs() {
    let world = World::healthy(4, on_empty_dir(json!({"size": 3})));
    let (world, plan) = after(world, |world| world.requests = vec![request(Some("0"))], 30);
    assert_eq!((plan.state.code, plan.restores[&request_id()].code), (ReasonCode::Healthy, ReasonCode::RestoreFailing));
    let (world, plan) = after(world, |world| world.delete_pod(&world.members()[1]), 30);
    assert_eq!((plan.state.code, world.current()), (ReasonCode::Healthy, 0));
    heals(world, |world| world.requests.clear());
}

#[test]
fn a_restore_that_was_refused_does_not_fire_at_the_next_outage() {
    let world = World::healthy(3, on_empty_dir(json!({"size": 3}))).with_backup(5);
    let (world, _) = after(world, |world| world.requests = vec![request(None)], 2);
    let (world, plan) = after(world, |world| world.members()[..2].iter().for_each(|name| world.delete_pod(name)), 100);
    assert_eq!((plan.restores[&request_id()].code, world.clusters.len()), (ReasonCode::ConfirmationRequired, 1));
}

#[test]
fn a_restore_that_is_recreated_with_its_cluster_waits_for_the_kept_volumes() {
    let world = World::healthy(3, on_volumes(json!({}))).with_backup(5);
    heals(world, |world| {
        (world.record, world.pods, world.requests) = (Record::default(), [].into(), vec![request(None)])
    });
}

fn automatic() -> Value {
    json!({"size": 3, "recovery": {"automatic": true, "automaticAfterInSecond": 5}})
}

#[test]
fn members_that_the_kubelet_saw_end_are_fenced_and_the_survivor_is_preferred_to_a_backup() {
    let world = World::healthy(3, on_empty_dir(automatic())).with_backup(3);
    let members = world.members();
    let disturb = |world: &mut World| {
        members[..2].iter().for_each(|name| world.delete_pod(name));
        world.tick();
        world.change(json!({"size": 1}));
    };
    let revision = world.acknowledged.unwrap().1;
    crash_test(world, disturb, ReasonCode::Healthy, |world, _| {
        let restored = world.record.restored.as_ref().unwrap();
        assert!(restored.origin == format!("member {}", members[2]) && restored.revision >= revision, "{restored}");
    });
}

#[test]
fn an_operator_cut_off_with_the_minority_recovers_nothing_until_the_rest_is_off() {
    let world = World::healthy(3, on_volumes(automatic()));
    let far = world.members()[..2].to_vec();
    let nodes: Vec<_> = far.iter().map(|name| world.pods[name].seen.node.clone().unwrap()).collect();
    let (world, _) = after(world, |world| far.iter().for_each(|name| world.node_of(name).is_cut_off = true), 100);
    let (world, plan) = after(world, |world| far.iter().for_each(|name| world.force_delete_pod(name)), 600);
    assert!(world.clusters.len() == 1 && plan.state.message.contains("not fenced"), "{plan:#?}");

    let fence = |world: &mut World| {
        // With one node left, the seed has to restart in place to become an ordinary member.
        world.allows_outage = true;
        world.change(json!({"size": 1}));
        for node in world.nodes.iter_mut().filter(|(name, _)| nodes.contains(name)).map(|(_, node)| node) {
            (node.is_off, node.is_cut_off) = (true, false);
            node.seen.taints.insert("node.kubernetes.io/out-of-service".into());
        }
    };
    crash_test(world, fence, ReasonCode::Healthy, |world, _| assert_eq!(world.current(), 1));
}

#[test]
fn volumes_that_survive_are_restarted_and_not_recovered_from() {
    let world = World::healthy(3, on_volumes(automatic()));
    heals(world, |world| world.members().iter().for_each(|name| world.delete_pod(name)));
}

#[test]
fn volumes_that_are_out_of_reach_for_a_while_are_not_given_up_for_a_backup() {
    let world = World::healthy(3, on_volumes(automatic())).with_backup(3);
    let strand = |world: &mut World| {
        for name in &world.members()[..2] {
            world.node_of(name).seen.is_leaving = true;
            world.delete_pod(name);
        }
        world.tick();
        world.requests = vec![request(None)];
    };
    let (world, plan) = after(world, strand, 400);
    assert_eq!((world.clusters.len(), plan.restores[&request_id()].code), (1, ReasonCode::ConfirmationRequired));
    let free = |world: &mut World| world.nodes.values_mut().for_each(|node| node.seen.is_leaving = false);
    after(world, free, 200).0.assert_whole();
}

#[test]
fn without_learners_a_second_voter_is_not_added_on_a_spec_that_does_not_start() {
    let world = World::healthy(2, json!({"version": "3.2.13"}));
    let (world, plan) = after(world, |world| world.change(json!({"pod": {"etcdEnv": [{"name": "BAD"}]}})), 100);
    assert!(plan.has_quorum, "{plan:#?}");
    heals(world, |world| world.change(json!({"pod": {"etcdEnv": [{"name": "GOOD"}]}})));
}

#[test]
fn nospace_is_cleared_while_a_joiner_waits_for_room() {
    let (world, _) =
        after(World::healthy(2, on_volumes(json!({"size": 2}))), |world| world.change(json!({"size": 3})), 30);
    let fill = |world: &mut World| {
        world.disks.values_mut().for_each(|data| data.garbage = 2 << 30);
        world.clusters[0].alarms = vec![Alarm { member: world.clusters[0].members[0].id, kind: AlarmKind::NoSpace }];
    };
    crash_test(world, fill, ReasonCode::NoRoom, |world, _| assert!(world.clusters[0].alarms.is_empty()));
}

#[test]
fn a_moment_without_a_quorum_does_not_excuse_an_upgrade_from_its_snapshot() {
    let world = World::healthy(3, on_volumes(json!({"backup": {"s3": {"s3Bucket": "backups"}}})));
    let disturb = |world: &mut World| {
        world.members()[..2].iter().for_each(|name| world.delete_pod(name));
        world.tick();
        world.change(json!({"version": "3.5.16"}));
    };
    assert!(after(world, disturb, 60).0.backup.is_some());
}

/// Seeded: edits and faults in any order, some while the last is still being dealt with, and many writes going wrong.
#[test]
fn any_sequence_of_edits_and_faults_ends_whole() {
    random_faults(0..40, async |injector: FaultInjector, seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let version = random.choice(["3.2.13", "3.4.16", "3.5.16"]).unwrap();
        let spec = if random.bool() {
            on_volumes(json!({"version": version}))
        } else {
            on_empty_dir(json!({"version": version}))
        };
        let world = RefCell::new(World::new(12, spec));
        operate(&world, &injector, ReasonCode::Healthy).await;
        for round in 0..4 {
            {
                let world = &mut *world.borrow_mut();
                let member = random.choice(world.members()).unwrap();
                match random.u8(..4) {
                    0 => world.node_of(&member).is_off = true,
                    1 => world.node_of(&member).seen.is_leaving = true,
                    2 => world.delete_pod(&member),
                    _ => world.change(json!({"repository": format!("mirror-{round}")})),
                }
                world.change(json!({"size": random.usize(3..=5)}));
            }
            operate_for(&world, random.u32(1..12)).await;
            world.borrow_mut().change(json!({"size": random.usize(3..=5)}));
            operate(&world, &injector, ReasonCode::Healthy).await;
            world.borrow().assert_whole();
        }
        assert_eq!(world.borrow().record.restored, None);
    });
}
