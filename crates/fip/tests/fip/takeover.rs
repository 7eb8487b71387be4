//! The leader's node dies, pauses or is cut off. Each assignment is checked to come from the holder of the Lease.

use std::time::Duration;

use stanchion_fault_injection::seed;
use stanchion_fip::reason::Reason;
use tokio::time::{Instant, sleep};

use crate::replicas::run_replicas;
use crate::simulation::{Simulation, seconds};

/// How long it takes until `is_done`, in seconds.
async fn time_until(is_done: impl Fn() -> bool) -> f64 {
    let started = Instant::now();
    while !is_done() {
        assert!(started.elapsed() < Duration::from_mins(2), "it never happened");
        sleep(Duration::from_millis(20)).await;
    }
    started.elapsed().as_secs_f64()
}

#[test]
fn the_leaders_address_fails_over_within_five_seconds_in_a_cluster_of_two_or_five() {
    for (nodes, phase) in ["a b", "a b c d e"].into_iter().flat_map(|it| (0..8).map(move |phase| (it, phase))) {
        let sim = Simulation::new(nodes, "a");
        run_replicas(&sim, nodes, async |replicas, _| {
            sleep(Duration::from_millis(250) * phase).await;
            replicas[0].set_frozen(true);
            let took = time_until(|| !sim.assignments().is_empty()).await;
            assert!(took < 5.0, "{took} s with {nodes}");
            seconds(5).await;
        });
        assert_eq!((sim.assignments().len(), sim.first().last_move.unwrap().reason), (1, Reason::ProbeFailed));
    }
}

#[test]
fn the_last_of_three_nodes_takes_over_however_soon_the_leader_follows_the_first() {
    for gap in [0, 1, 2, 15] {
        let sim = Simulation::new("a b c", "a");
        run_replicas(&sim, "a b c", async |replicas, _| {
            replicas[1].set_frozen(true);
            seconds(gap).await;
            replicas[0].set_frozen(true);
            let took = time_until(|| sim.holders() == "c").await;
            assert!(took < 6.0, "{took} s after a gap of {gap} s");
        });
    }
}

#[test]
fn a_leader_that_renews_keeps_the_lease_though_no_standby_hears_its_node() {
    let sim = Simulation::new("a b c", "b");
    run_replicas(&sim, "a b c", async |_, lease| {
        sim.silence("a");
        seconds(60).await;
        assert_eq!((lease.holder().as_str(), sim.assignments().len()), ("a", 0));
    });
}

#[test]
fn a_leader_whose_node_answers_has_the_whole_lease_duration() {
    let sim = Simulation::new("a b", "a");
    run_replicas(&sim, "a b", async |replicas, lease| {
        replicas[0].set_paused(true);
        assert!(time_until(|| lease.holder() == "b").await > 12.0);
    });
    assert_eq!(sim.assignments(), [""; 0]);
}

#[test]
fn a_holder_that_has_not_promised_to_follow_the_rules_has_the_whole_lease_duration() {
    let sim = Simulation::new("a b", "a");
    run_replicas(&sim, "a b", async |replicas, lease| {
        replicas[0].set_frozen(true);
        lease.renew_by_old_rules();
        assert!(time_until(|| lease.holder() == "b").await >= 15.0);
    });
}

#[test]
fn a_leader_that_is_cut_off_from_all_but_the_cloud_moves_nothing_in_a_cluster_of_two() {
    let sim = Simulation::new("a b", "a b");
    run_replicas(&sim, "a b", async |replicas, lease| {
        sim.silence("a");
        replicas[0].set_reaching_lease(false);
        seconds(60).await;
        assert_eq!(sim.holders(), "b b");
        sim.silence("");
        replicas[0].set_reaching_lease(true);
        seconds(60).await;
        assert_eq!(lease.holder(), "b");
    });
    assert_eq!(sim.assignments(), ["1 to b"]);
}

#[test]
fn a_leader_that_wakes_after_a_takeover_does_not_act_on_what_it_knew() {
    for pause in [4, 6, 9, 30] {
        let sim = Simulation::new("a b c", "a b");
        run_replicas(&sim, "a b", async |replicas, lease| {
            replicas[0].set_frozen(true);
            time_until(|| lease.holder() == "b").await;
            seconds(pause - 4).await;
            sim.edit("b").is_leaving = true;
            replicas[0].set_frozen(false);
            seconds(30).await;
            assert_eq!((lease.holder().as_str(), sim.holders().contains('b')), ("b", false));
        });
    }
}

#[test]
fn a_dead_leaders_late_assignment_is_repaired_within_seconds() {
    for (lateness, limit) in [(0, 3.5), (7, 3.5), (41, 3.5), (500, 6.5)] {
        let sim = Simulation::new("a b c d", "b");
        sim.edit("d").is_ready = false;
        run_replicas(&sim, "a c", async |replicas, _| {
            sim.edit("c").is_tainted = true;
            replicas[0].is_next_request_delayed.set(true);
            sim.edit("b").is_leaving = true;
            time_until(|| replicas[0].has_delayed_request()).await;
            replicas[0].set_frozen(true);
            sim.edit("c").is_tainted = false;
            time_until(|| sim.holders() == "c").await;
            seconds(lateness).await;
            replicas[0].deliver();
            assert_eq!(sim.holders(), "a");
            let took = time_until(|| sim.holders() == "c").await;
            assert!(took < limit, "{took} s for one that was {lateness} s late");
            if lateness == 500 {
                seconds(120).await;
                sim.state().calls.clear();
                seconds(120).await;
                assert_eq!(sim.state().calls, ["list"; 2], "the leader is not at rest");
            }
        });
    }
}

#[test]
fn a_leaders_own_request_that_arrives_after_its_next_is_noticed_within_seconds() {
    let sim = Simulation::new("a b c d", "b");
    run_replicas(&sim, "a", async |replicas, _| {
        replicas[0].is_next_request_delayed.set(true);
        sim.edit("b").is_leaving = true;
        time_until(|| sim.holders() == "d").await;
        sim.silence("c");
        seconds(20).await;
        replicas[0].deliver();
        assert_eq!(sim.holders(), "c");
        assert!(time_until(|| sim.holders() == "d").await < 3.5);
    });
}

#[test]
fn after_any_mix_of_pauses_partitions_and_late_requests_the_leader_finds_and_holds_the_addresses() {
    let mut random = seed::rng_or(1);
    for _ in 0..2 {
        let sim = Simulation::new("a b c d", "a b");
        run_replicas(&sim, "a b c", async |replicas, lease| {
            for _ in 0..12 {
                let leader = replicas.iter().find(|it| it.name() == lease.holder());
                let replica = leader.filter(|_| random.u8(..3) > 0).unwrap_or(&replicas[random.usize(..3)]);
                replica.is_next_request_delayed.set(random.bool() && !replica.has_delayed_request());
                let holder = sim.holders().split(' ').next().unwrap().to_owned();
                sim.edit(&holder).is_leaving = random.bool();
                sleep(Duration::from_millis(random.u64(..800))).await;
                match random.u8(..3) {
                    0 => replica.set_frozen(true),
                    1 => replica.set_paused(true),
                    _ => {
                        sim.silence(replica.name());
                        replica.set_reaching_lease(false);
                    }
                }
                sleep(Duration::from_millis(random.u64(..20_000))).await;
                replica.set_frozen(false);
                sim.edit(&holder).is_leaving = false;
                seconds(random.u64(..8)).await;
                replicas.iter().filter(|it| it.has_delayed_request()).for_each(|it| it.deliver());
            }
            replicas.iter().for_each(|it| it.is_next_request_delayed.set(false));
            seconds(20).await;
            let recorded = sim.state().record.addresses.iter().map(|it| it.node.clone().unwrap()).collect::<Vec<_>>();
            assert_eq!(recorded.join(" "), sim.holders(), "the leader does not know where the addresses are");
            let mut marks: Vec<_> = recorded.iter().zip(1..).map(|(node, number)| format!("{node}:{number}")).collect();
            marks.sort();
            assert_eq!(sim.holds(), marks.join(" "));
        });
    }
}
