//! Bare pods and local volumes block their nodes.

use crate::support::*;

fn with_volume(cluster: Cluster) -> Cluster {
    cluster.deployment("db", 1, |db| (db.has_local_volume, db.pinned_to) = (true, Some("i-01".into()))).outdated()
}

fn allowing(path: &str) -> Options {
    Options { allowed_losses: AllowedLosses::Only([path.to_owned()].into()), ..short_timeouts() }
}

#[test]
fn a_bare_pod_blocks_only_its_own_node_until_its_loss_is_allowed() {
    scenario(bare_metal().deployment("bare", 1, |it| it.kind = Kind::BarePod).running(), async |simulation| {
        let options = Options { fail_on_drain_error: false, keeps_disks: true, ..allowing("default/other") };
        let (flag, reasons) = stop(&simulation.roll(&options).await);
        assert!(flag.is_none() && reasons.ends_with("--allow-data-loss=default/bare-4 accepts that"), "{reasons}");
        assert!(!has_written(&simulation.cluster(), "cordon node i-01"));
        assert_eq!(simulation.cluster().survivors(), ["i-01"]);
        assert_harmless(simulation);

        let options = allowing("default/bare-4");
        let losses = &simulation.preview(&options).unwrap().instances[0].forecast.losses;
        assert_eq!(texts(losses), ["pod default/bare-4, which has no controller"]);
        assert_finished(simulation, &simulation.roll(&options).await);
        assert_eq!(harm(simulation), ["bare was killed"]);
    });
}

#[test]
fn an_instance_with_a_local_volume_is_neither_detached_nor_terminated_even_if_no_pod_uses_it() {
    let mut cluster = with_volume(kops().workers("nodes", 2));
    cluster.deployments[0].replicas = 0;
    scenario(cluster, async |simulation| {
        let options = Options { keeps_disks: true, ..Options::default() };
        let expected = "claim default/db has its data on a disk of node i-01, which is to be terminated: \
                        --allow-data-loss=default/db accepts the loss";
        assert_eq!(texts(&simulation.preview(&options).unwrap().instances[1].blockers), [expected]);
        assert_eq!(stop(&simulation.roll(&options).await), (None, expected.to_owned()));
        assert!(!has_written(&simulation.cluster(), "detach i-01"));
        assert_harmless(simulation);

        assert_finished(simulation, &simulation.roll(&allowing("default/db")).await);
        assert_eq!(harm(simulation), ["i-01 was ended with a local volume"]);
    });
}

#[test]
fn a_command_is_trusted_with_a_local_volume_only_if_it_keeps_the_disks() {
    scenario(with_volume(bare_metal()), async |simulation| {
        assert!(stop(&simulation.roll(&Options::default()).await).1.contains("--keeps-disks"));
        roll_cleanly(simulation, &Options { keeps_disks: true, ..Options::default() }).await;
    });
}

/// As the etcd job does: it holds the node, and after the cordon releases the member and gives its claim up.
fn released_after_the_cordon(simulation: &Simulation) {
    let held = hold("etcd", r#"{"reason": "a member", "lease": "etcd/leader"}"#);
    simulation.cluster().nodes.get_mut("i-01").unwrap().holds.push(held);
    let blockers = simulation.preview(&Options::default()).unwrap().instances[2].blockers.clone();
    assert!(matches!(blockers[0], Reason::LocalVolume { .. }), "no hold's owner can give up a Deployment's volume");
    simulation.cluster().deployments[0].kind = Kind::Operated;
    let first = simulation.preview(&Options::default()).unwrap().instances.remove(0);
    assert!(matches!(
        (&first.blockers[..], &first.forecast.waits_for[..]),
        ([Reason::Hold { .. }], [Reason::HeldVolume { .. }])
    ));
    simulation.when(
        |cluster| has_written(cluster, "cordon node i-01"),
        |cluster| {
            cluster.nodes.get_mut("i-01").unwrap().holds.clear();
            cluster.deployments[0].disposable = true;
        },
    );
}

#[test]
fn the_owner_of_a_hold_gets_its_cordon_and_can_give_the_volume_up() {
    scenario(with_volume(bare_metal()), async |simulation| {
        released_after_the_cordon(simulation);
        roll_cleanly(simulation, &Options::default()).await;
    });
}

#[test]
fn a_volume_that_is_no_longer_disposable_after_the_drain_keeps_its_node() {
    scenario(with_volume(Cluster { command: Command::Replaces, ..bare_metal() }), async |simulation| {
        released_after_the_cordon(simulation);
        simulation.when(|cluster| has_written(cluster, "evict"), |cluster| cluster.deployments[0].disposable = false);
        assert!(stop(&simulation.roll(&Options::default()).await).1.starts_with("claim default/db has its data"));
        assert_eq!(simulation.cluster().survivors(), ["i-01"]);
        assert_eq!(simulation.cluster().available(0), 1);
        assert_harmless(simulation);
    });
}
