//! The preview foretells the roll.

use crate::support::*;

#[test]
fn the_order_is_the_one_in_which_the_instances_go() {
    let cluster =
        kops().workers("b", 2).workers("a", 3).masters(3).deployment("web", 3, |web| web.min_available = Some(2));
    scenario(cluster.outdated(), async |simulation| {
        let preview = simulation.preview(&Options::default()).unwrap();
        assert_eq!(preview.blockers, []);
        assert!(simulation.cluster().log.is_empty() && !simulation.has_record());
        roll_cleanly(simulation, &Options::default()).await;
        let previewed: Vec<_> = preview.instances.into_iter().map(|instance| instance.id.to_string()).collect();
        assert_eq!(previewed, ended(&simulation.cluster()));
    });
}

#[test]
fn it_names_budgets_holds_and_failing_checks() {
    let mut cluster =
        kops().masters(3).workers("nodes", 3).deployment("db", 1, |db| db.min_available = Some(1)).running();
    cluster.pools[0].version += 1;
    cluster.pools[3].version += 1;
    cluster.machines[1].defect = Some(Defect::ApiServerFails);
    let last_copy = r#"{"reason": "has the last copy", "lease": "etcd/leader", "permanent": true}"#;
    cluster.nodes.get_mut("i-05").unwrap().holds.push(hold("data", last_copy));
    scenario(cluster, async |simulation| {
        let preview = simulation.preview(&Options::default()).unwrap();
        let text = |reasons: &[Reason]| reasons.iter().map(Reason::to_string).collect::<String>();
        assert_eq!(text(&preview.blockers), "the API server on i-02 fails its checks: etcd");
        let instances: Vec<_> =
            preview.instances.iter().map(|one| format!("{} {}", one.id, text(&one.blockers))).collect();
        let expected = [
            "i-01 ",
            "i-06 ",
            "i-04 PodDisruptionBudget default/db allows no eviction of pod default/db-7",
            "i-05 node i-05 has the hold data (has the last copy), which its owner will not release",
        ];
        assert_eq!(instances, expected);
    });
}
