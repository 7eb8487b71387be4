//! The roll is killed before and after each write, and loses each request and each reply.

use stanchion_fault_injection::{random_faults, sweep};

use crate::support::*;

fn survives_every_fault(cluster: impl Fn() -> Cluster, options: &Options) {
    let runs = sweep(async |injector| {
        roll_cleanly(&Simulation::new(cluster(), injector), options).await;
    });
    assert!(runs > 50, "only {runs} runs");
}

fn serving(cluster: Cluster, size: usize) -> Cluster {
    cluster
        .pool("nodes", Role::Node, size, |pool| pool.balancer = Some("web".into()))
        .deployment("web", 2, |web| web.min_available = Some(1))
}

#[test]
fn workers_with_a_state_store() {
    survives_every_fault(|| serving(kops(), 2).outdated(), &Options::default());
}

#[test]
fn three_masters_forced() {
    survives_every_fault(|| kops().masters(3).running(), &forced());
}

#[test]
fn a_balancers_only_target() {
    survives_every_fault(|| serving(kops(), 1).outdated(), &Options::default());
}

#[test]
fn forced_with_the_record_in_tags() {
    survives_every_fault(
        || serving(Cluster::new(Source::Tags), 2).workers("other", 1).workers("none", 0).running(),
        &forced(),
    );
}

#[test]
fn forced_and_cloud_only() {
    for source in [Source::Kops, Source::Tags] {
        let cluster = || Cluster { cloud_only: true, ..Cluster::new(source) }.workers("a", 2).workers("b", 1).running();
        let mut options = forced();
        options.selection.groups.extend(["a", "b"].map(str::to_owned).into_iter().filter(|_| source == Source::Tags));
        survives_every_fault(cluster, &options);
    }
}

#[test]
fn with_the_users_command() {
    for command in [Command::Reboots, Command::Replaces] {
        survives_every_fault(
            || serving(Cluster { command, ..Cluster::new(Source::Nodes) }, 2).running(),
            &Options::default(),
        );
    }
}

#[test]
fn surges_daemons_and_a_revision() {
    for has_no_room in [false, true] {
        let cluster = || {
            let mut cluster = Cluster::new(Source::Nodes).workers("nodes", 2).deployment("solo", 1, surging).running();
            let solo = &mut cluster.deployments[0];
            (solo.has_no_room, solo.never_below, cluster.daemon.has_service) =
                (has_no_room, (!has_no_room).into(), true);
            cluster
        };
        let options =
            Options { revision: Some("a".into()), surge_timeout: Duration::from_secs(3), ..Options::default() };
        survives_every_fault(cluster, &options);
    }
}

#[test]
fn an_abort() {
    for source in [Source::Kops, Source::Tags, Source::Nodes] {
        sweep(async |injector| {
            let cluster = serving(Cluster::new(source), 2).deployment("solo", 1, surging);
            let simulation = Simulation::new(cluster.outdated(), injector);
            simulation.roll_until(&Options::default(), |event| matches!(event, Event::Step(Step::Evict { .. }))).await;
            assert_eq!(simulation.roll(&aborting()).await.outcome, Outcome::Done);
            assert_unmarked(&simulation);
            assert_harmless(&simulation);
        });
    }
}

#[test]
fn random_clusters_under_many_faults_at_once() {
    let restarts = std::cell::Cell::new(0);
    random_faults(400..480, async |injector, seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let source = random.choice([Source::Kops, Source::Kops, Source::Tags, Source::Nodes]).unwrap();
        let command = random.choice([Command::Reboots, Command::Replaces]).unwrap();
        let mut cluster = Cluster { command, ..Cluster::new(source) }.masters(3 * random.usize(..2));
        for name in ["a", "b"].into_iter().take(random.usize(1..=2)) {
            cluster = cluster.pool(name, Role::Node, random.usize(2..=5), |pool| {
                let surge = if source == Source::Nodes { 0 } else { random.usize(..3) };
                pool.limit(surge, random.usize(usize::from(surge == 0)..pool.desired));
                pool.balancer = random.bool().then(|| name.to_owned());
            });
        }
        let replicas = random.usize(2..6);
        let cluster = cluster.deployment("web", replicas, |web| web.min_available = Some(replicas - 1)).deployment(
            "db",
            2,
            |db| (db.min_available, db.detach, db.startup) = (Some(1), Some(3), 6),
        );
        let cluster = cluster.deployment("api", random.usize(1..4), surging);
        let (cluster, options) =
            if random.bool() { (cluster.running(), forced()) } else { (cluster.outdated(), Options::default()) };
        let report = roll_cleanly(&Simulation::new(cluster, injector), &options).await;
        restarts.set(restarts.get() + report.restarts);
    });
    assert!(restarts.get() > 80, "only {} kills", restarts.get());
}

/// The control: the simulation does see harm when the safeguards are off.
#[test]
fn a_careless_roll_is_caught() {
    let careless = Cluster { cloud_only: true, ..kops() }.masters(3).workers("nodes", 2);
    scenario(careless.deployment("web", 2, |web| web.min_available = Some(2)).outdated(), async |simulation| {
        simulation.roll(&Options::default()).await;
        assert!(harm(simulation).contains(&"web is below its budget".to_owned()), "{:?}", harm(simulation));
    });
    scenario(kops().workers("nodes", 3).outdated(), async |simulation| {
        let mut options = Options::default();
        options.rolling_update.max_unavailable = Some(Amount::Count(2));
        simulation.cluster().old.remove("i-01");
        simulation.roll(&options).await;
        let harm = harm(simulation);
        assert!(harm.contains(&"i-01 was ended though it was new".to_owned()), "{harm:?}");
        assert!(harm.iter().any(|harm| harm.starts_with("nodes was left with")), "{harm:?}");
    });
}
