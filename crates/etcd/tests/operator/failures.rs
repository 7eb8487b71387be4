//! Members that are down, and members that only seem to be.

use serde_json::json;
use stanchion_etcd::api::Source;
use stanchion_etcd::picture::{Request, State};
use stanchion_etcd::reason::ReasonCode;
use stanchion_etcd_client::Error;

use crate::support::*;
use crate::world::World;

#[test]
fn a_member_is_waited_for_ten_minutes_and_then_replaced_only_if_the_replacement_fits() {
    let world = World::healthy(3, on_volumes(json!({"recovery": {}})));
    let (before, member) = (claims(&world), world.members()[1].clone());
    let (world, plan) = after(world, |world| world.node_of(&member).is_off = true, 590);
    assert_eq!((plan.state.code, claims(&world)), (ReasonCode::MemberDown, before.clone()));

    let (world, plan) = after(world, |_| {}, 3000);
    assert!(plan.state.code == ReasonCode::NoRoom && plan.state.message.contains("stays a member"), "{plan:#?}");
    assert!(world.members().contains(&member) && world.members().len() == 3);

    let reboot = |world: &mut World| {
        world.node_of(&member).is_off = false;
        world.pods.get_mut(&member).unwrap().next_attempt = world.now + std::time::Duration::from_secs(20);
    };
    let returned = heals(world.clone(), reboot);
    assert_eq!(claims(&returned), before);
    let replaced = heals(world, World::add_node);
    assert!(!replaced.members().contains(&member) && !replaced.claims.contains_key(&member));
}

#[test]
fn a_member_that_keeps_crashing_makes_room_for_its_replacement() {
    let world = World::healthy(3, on_volumes(json!({})));
    let member = world.members()[1].clone();
    let ruin = |world: &mut World| {
        world.disks.get_mut(&member).unwrap().is_unreadable = true;
        world.delete_pod(&member);
    };
    assert!(!heals(world, ruin).members().contains(&member));
}

#[test]
fn a_removed_members_claim_is_kept_until_the_cluster_is_whole_again() {
    let world = World::healthy(3, on_volumes(json!({})));
    let before = claims(&world);
    let broken = json!({"pod": {"antiAffinity": true, "persistentVolumeClaimSpec": {"storageClassName": "fast"}, "etcdEnv": [{"name": "BAD"}]}});
    let (world, plan) = after(world, |world| world.change(broken), 600);
    assert!(plan.has_quorum && before.iter().all(|name| world.disks.contains_key(name)), "{plan:#?}");
    assert!(world.claims.len() <= 5, "each attempt leaves a claim: {:?}", claims(&world));
    assert_eq!(heals(world, |world| world.change(on_volumes(json!({})))).claims.len(), 3);
}

#[test]
fn a_member_that_only_the_operator_cannot_reach_is_left_alone() {
    let world = World::healthy(4, on_volumes(json!({"recovery": {"replaceAfterInSecond": 20, "automatic": true}})));
    let (before, members) = (claims(&world), world.members());
    for unreachable in [&members[1..2], &members[..]] {
        let (world, plan) = after(world.clone(), |world| world.unreachable = unreachable.to_vec(), 900);
        assert_eq!((plan.state.code, claims(&world)), (ReasonCode::MemberUnreachable, before.clone()));
        assert!(!plan.state.message.contains("recover") && world.members() == members && world.clusters.len() == 1);
    }
}

#[test]
fn members_that_refuse_the_operator_are_not_a_lost_quorum() {
    let automatic = json!({"recovery": {"automatic": true, "automaticAfterInSecond": 5}});
    let world = World::healthy(3, on_volumes(automatic)).with_backup(3);
    let deny = |world: &mut World| world.probe_error = Some(Error::Denied("etcdserver: user name is empty".into()));
    let adopted = |world: &mut World| {
        world.forget_operator();
        deny(world);
    };
    for (world, plan) in [after(world.clone(), deny, 900), after(world, adopted, 900)] {
        assert_eq!((plan.state.code, world.record.quorum_lost), (ReasonCode::AccessDenied, None));
        assert!(plan.state.message.contains("spec.authentication.secret") && !plan.state.message.contains("recover"));
        assert!(world.clusters.len() == 1 && world.pods.values().all(|pod| pod.runs) && world.pods.len() == 3);
    }
}

#[test]
fn a_restore_and_a_resume_on_kept_claims_raise_no_alarm() {
    for size in [1, 3] {
        let mut world = World::healthy(size, on_volumes(json!({"size": size}))).with_backup(5);
        (world.reasons, world.allows_outage) = (Vec::new(), true);
        let source = Some(Source::Object("s3://backups/one".parse().unwrap()));
        let restore = Request { id: request_id(), source, confirmation: Some("0".into()), ignores_v2_keys: false };
        for (world, plan) in
            [after(world.clone(), World::recreate_object, 90), after(world, |it| it.requests = vec![restore], 90)]
        {
            assert_eq!(plan.state.code, ReasonCode::Healthy);
            assert!(
                !world.reasons.contains(&ReasonCode::QuorumLost) && !world.reasons.contains(&ReasonCode::DataLost),
                "{:?}",
                world.reasons
            );
        }
    }
}

#[test]
fn members_that_do_not_start_are_a_lost_quorum_at_once() {
    let world = World::healthy(3, on_volumes(json!({})));
    let ruin = |world: &mut World| {
        for name in &world.members()[..2] {
            world.disks.get_mut(name).unwrap().is_unreadable = true;
            world.delete_pod(name);
        }
    };
    let (world, plan) = after(world, ruin, 10);
    assert!(world.pods.values().any(|pod| matches!(pod.seen.state, State::Stuck(_))));
    assert!(
        plan.state.code == ReasonCode::QuorumLost && plan.state.message.contains("stanchion etcd recover"),
        "{plan:#?}"
    );
}
