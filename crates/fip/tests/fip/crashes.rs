//! The leader is killed before and after every write, and every request and reply is lost once.
//!
//! On every write the simulation checks that no hold goes while its address is there, and none comes to a node that is
//! leaving.

use stanchion_fault_injection::{FaultInjector, random_faults, sweep};
use stanchion_fip::reason::Reason;
use stanchion_fip::run::Environment;

use crate::simulation::{AFTER_ONE_FAULT, Simulation, seconds};

/// `pause` is the seconds that the leader has for each of the three.
async fn a_placement_a_drain_and_a_death(injector: FaultInjector, pause: u64) -> Simulation {
    let mut sim = Simulation::new("a b c d e", "a b -");
    sim.injector = injector;
    sim.lead(async || {
        seconds(pause).await;
        sim.edit("a").is_leaving = true;
        seconds(pause).await;
        sim.silence("b");
        seconds(pause).await;
    })
    .await;

    let holders = sim.holders();
    assert!(!holders.contains(['a', 'b', '-']), "{holders}");
    let mut marks: Vec<_> = holders.split(' ').zip(1..).map(|(node, number)| format!("{node}:{number}")).collect();
    marks.sort();
    assert_eq!((sim.holds(), sim.labels()), (marks.join(" "), marks.join(" ")));

    let writes = |sim: &Simulation| (sim.assignments().len(), sim.state().patches);
    let (before, mut record) = (writes(&sim), sim.state().record.clone());
    sim.lead(async || seconds(10).await).await;
    // A doubt may end in the meantime.
    for status in &mut record.addresses {
        status.in_doubt_until = status.in_doubt_until.filter(|&until| sim.now() < until);
    }
    assert_eq!((writes(&sim), &sim.state().record), (before, &record), "a restart changed something");
    sim
}

#[test]
fn any_one_fault_leaves_the_outcome_and_its_reasons() {
    let runs = sweep(async |injector| {
        let sim = a_placement_a_drain_and_a_death(injector, AFTER_ONE_FAULT).await;
        assert!(sim.assignments().len() <= 4, "{:?}", sim.assignments());
        let reasons: Vec<_> =
            sim.state().record.addresses.iter().map(|it| it.last_move.clone().unwrap().reason).collect();
        assert_eq!(reasons, [Reason::NodeLeaving, Reason::ProbeFailed, Reason::Unassigned]);
    });
    assert!(runs > 40, "{runs}");
}

#[test]
fn many_faults_at_once_leave_the_outcome() {
    random_faults(0..20, async |injector, _| drop(a_placement_a_drain_and_a_death(injector, 90).await));
}
