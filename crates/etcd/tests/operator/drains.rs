//! Nodes that leave a cluster with no spare node.

use serde_json::json;
use stanchion_etcd::reason::ReasonCode;

use crate::support::*;
use crate::world::World;

fn spread() -> World {
    World::healthy(3, on_volumes(json!({"recovery": {}})))
}

fn released(world: &World) -> Vec<String> {
    world.record.members.iter().filter(|(_, member)| member.is_released()).map(|(name, _)| name.clone()).collect()
}

#[test]
fn cordons_cost_no_member_and_no_claim_and_release_one_member_at_a_time() {
    let world = spread();
    let (before, members) = (claims(&world), world.members());
    let nodes: Vec<_> = members.iter().map(|name| world.node_name(name)).collect();
    let world = heals(world, |world| world.cordon(&nodes[0], true));
    assert_eq!((released(&world), world.held_nodes().len()), (vec![members[0].clone()], 2));

    let world = crash_test(
        world,
        |world| world.cordon(&nodes[1], true),
        ReasonCode::NoRoom,
        |world, plan| {
            assert_eq!((claims(world), released(world)), (before.clone(), vec![members[0].clone()]));
            assert!(plan.members.values().eq(&[true; 3]) && world.held_nodes().contains(&nodes[1]));
            assert_eq!((plan.leader.as_ref(), world.budget.ours.as_ref().unwrap().1), (Some(&members[2]), 2));
        },
    );

    // The first node was only cordoned, so in time the second gets its chance.
    let (world, _) = after(world, |_| {}, 320);
    assert_eq!(released(&world), [members[1].clone()]);
    assert!(world.held_nodes().contains(&nodes[0]) && !world.held_nodes().contains(&nodes[1]));

    let world = heals(world, |world| nodes.iter().for_each(|node| world.cordon(node, false)));
    assert_eq!((claims(&world), released(&world), world.held_nodes().len()), (before, vec![], 3));
    assert_eq!(world.budget.ours.unwrap().1, 3);
}

#[test]
fn a_drained_member_returns_with_its_node_on_its_claim_however_long_that_takes() {
    for tolerations in [json!([]), json!([{"operator": "Exists"}])] {
        let pod = json!({"antiAffinity": true, "tolerations": tolerations});
        let mut world = World::healthy(3, json!({"size": 3, "pod": pod, "recovery": {}}));
        let before = claims(&world);
        for (member, seconds_away) in before.iter().zip([10, 10, 900]) {
            let node = world.node_name(member);
            assert!(!world.evict(member), "it may be evicted before it is released");
            world = heals(world, |world| world.cordon(&node, true));
            assert!(!world.held_nodes().contains(&node));
            let evict = |world: &mut World| assert!(world.evict(member));
            world = crash_test(world, evict, ReasonCode::WaitingForNode, |world, _| {
                assert_eq!((&world.pods[member].seen.node, world.members().len()), (&None, 3));
            });
            assert!(before.iter().filter(|other| *other != member).all(|other| !world.evict(other)));
            world = after(world, |_| {}, seconds_away).0;
            world = heals(world, |world| world.cordon(&node, false));
            assert_eq!(claims(&world), before);
        }
    }
}

#[test]
fn a_release_is_withdrawn_when_another_member_fails() {
    let world = spread();
    let members = world.members();
    let node = world.node_name(&members[0]);
    let world = heals(world, |world| world.cordon(&node, true));
    let disposable = |world: &World| -> Vec<String> {
        world.claims.iter().filter(|(_, claim)| claim.metadata.disposable).map(|(name, _)| name.clone()).collect()
    };
    assert_eq!(disposable(&world), [members[0].clone()]);
    let fail = |world: &mut World| world.node_of(&members[1]).is_off = true;
    let world = crash_test(world, fail, ReasonCode::MemberDown, |world, _| {
        assert_eq!(disposable(world), [""; 0]);
        assert!(released(world).is_empty() && world.held_nodes().contains(&node) && !world.clone().evict(&members[0]));
    });
    let world = heals(world, |world| world.node_of(&members[1]).is_off = false);
    assert_eq!(released(&world), [members[0].clone()]);
}

#[test]
fn a_member_that_the_quorum_needs_stays_held() {
    for size in [1, 2] {
        let world = World::healthy(size, on_volumes(json!({"size": size})));
        let member = world.members()[0].clone();
        let (mut world, plan) = after(world, |world| world.node_of(&member).seen.is_leaving = true, 400);
        assert!(plan.has_quorum && plan.state.code == ReasonCode::NoRoom && plan.members[&member], "{plan:#?}");
        assert!(world.node_of(&member).seen.holds[0].permanent && !world.evict(&member));
        let world = heals(world, World::add_node);
        assert!(!world.members().contains(&member) && world.held_nodes().len() == size);
    }
}

#[test]
fn a_member_that_comes_back_without_its_data_is_removed_and_added_again() {
    let world = spread();
    let member = world.members()[1].clone();
    let node = world.node_name(&member);
    let world = heals(world, |world| world.cordon(&node, true));
    let (world, _) = after(world, |world| assert!(world.evict(&member)), 10);
    let reinstall = |world: &mut World| {
        world.disks.remove(&member);
        world.cordon(&node, false);
    };
    let replace_machine = |world: &mut World| {
        world.delete_node(&node);
        world.nodes.insert("node-9".into(), world.nodes.values().next().cloned().unwrap());
        world.nodes.get_mut("node-9").unwrap().seen.holds.clear();
    };
    for healed in [heals(world.clone(), reinstall), heals(world.clone(), replace_machine)] {
        assert!(!healed.members().contains(&member) && healed.claims.len() == 3);
        assert!(healed.now.duration_since(world.now).as_secs() < 120, "it waited as if the member could return");
    }
}

#[test]
fn a_member_on_a_dead_node_does_not_hold_up_that_nodes_replacement() {
    let world = spread();
    let member = world.members()[1].clone();
    let node = world.node_name(&member);
    let fail =
        |world: &mut World| (world.node_of(&member).is_off, world.node_of(&member).seen.is_leaving) = (true, true);
    crash_test(world, fail, ReasonCode::WaitingForNode, |world, _| {
        assert!(!world.held_nodes().contains(&node) && world.members().contains(&member));
    });
}

#[test]
fn members_that_tolerate_a_cordon_move_once_and_never_onto_a_leaving_node() {
    let world = World::healthy(5, json!({"size": 3, "pod": {"tolerations": [{"operator": "Exists"}]}}));
    let nodes: Vec<_> = world.members().iter().map(|name| world.node_name(name)).collect();
    let joined = |world: &World| world.events.iter().filter(|event| *event == "New Member Added").count();
    let before = joined(&world);
    let (world, plan) = after(world, |world| nodes[..2].iter().for_each(|node| world.cordon(node, true)), 300);
    assert_eq!((plan.state.code, joined(&world) - before), (ReasonCode::Healthy, 2));
    assert!(world.members().iter().all(|name| !nodes[..2].contains(&world.node_name(name))));
}

#[test]
fn cluster_autoscaler_may_pick_a_members_node_only_while_the_budget_protects_it() {
    let world = spread();
    assert!(world.pods.values().all(|pod| pod.seen.metadata.safe_to_evict));
    let (world, _) = after(world, |world| world.budget.other = Some("theirs".into()), 3);
    assert!(world.pods.values().all(|pod| !pod.seen.metadata.safe_to_evict));
}
