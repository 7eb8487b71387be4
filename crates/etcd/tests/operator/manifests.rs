//! The objects that the operator makes.

use serde_json::{Value, json};
use stanchion_etcd::manifest::{self, PodContext};
use stanchion_etcd::picture::{OperatorPeer, Picture};
use stanchion_etcd::plan::{Step, plan};

use crate::world::World;

/// The pod that the cluster's next member would get.
fn next_pod(mut world: World, edit: impl Fn(&mut Picture)) -> Value {
    world.change(json!({"size": 2}));
    let mut picture = world.observe();
    edit(&mut picture);
    let context = PodContext { credentials: &Default::default(), helper_image: "stanchion" };
    let pod = |step: &Step| match step {
        Step::CreatePod(request) => Some(manifest::pod(&picture, request, &context)),
        _ => None,
    };
    plan(&picture).steps.iter().find_map(pod).unwrap()
}

#[test]
fn a_self_hosted_member_listens_on_its_nodes_address_and_loopback_only() {
    let world = World::healthy(2, json!({"selfHosted": {}}));
    for (address, host) in [("10.0.0.1", "$(POD_IP)"), ("fd00::1", "[$(POD_IP)]")] {
        let pod = next_pod(world.clone(), |picture| {
            let nodes = std::sync::Arc::make_mut(picture.nodes.as_mut().unwrap());
            nodes.values_mut().for_each(|node| node.address = address.parse().ok());
        });
        let command = pod["spec"]["containers"][0]["command"].to_string();
        for (kind, port) in [("client", 2379), ("peer", 2380), ("metrics", 2381)] {
            let flag = format!("\"--listen-{kind}-urls=http://{host}:{port},http://127.0.0.1:{port}\"");
            assert!(command.contains(&flag), "{command}");
        }
    }
}

#[test]
fn a_member_that_is_not_root_may_write_to_its_default_claim() {
    let pod = next_pod(World::healthy(2, json!({"pod": {"securityContext": {"runAsUser": 1000}}})), |_| {});
    assert_eq!(pod["spec"]["securityContext"], json!({"runAsUser": 1000, "fsGroup": 1000}));
}

#[test]
fn every_term_of_a_users_affinity_keeps_a_new_member_off_leaving_nodes() {
    let zone = |name| json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": [name]}]});
    let required =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [zone("a"), zone("b")]}});
    let mut world = World::healthy(3, json!({"pod": {"affinity": {"nodeAffinity": required}}}));
    world.cordon("node-2", true);
    let pod = next_pod(world, |_| {});
    let terms =
        &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
    let avoiding = |name| {
        let mut term = zone(name);
        term["matchFields"] = json!([{"key": "metadata.name", "operator": "NotIn", "values": ["node-2"]}]);
        term
    };
    assert_eq!(*terms, json!([avoiding("a"), avoiding("b")]));
}

#[test]
fn the_network_policy_admits_the_namespace_the_operator_and_named_clients_and_only_members_as_peers() {
    let shop = json!({"namespaceSelector": {"matchLabels": {"team": "shop"}}});
    let mut picture = World::new(1, json!({"networkPolicy": {"clients": [shop]}})).observe();
    let in_pod = OperatorPeer::Pod { namespace: "ops".into(), labels: [("app".into(), "operator".into())].into() };
    let selector = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "ops"}},
        "podSelector": {"matchLabels": {"app": "operator"}},
    });
    let outside = OperatorPeer::Address("10.0.0.9".parse().unwrap());
    for (operator, peer) in [(in_pod, selector), (outside, json!({"ipBlock": {"cidr": "10.0.0.9/32"}}))] {
        picture.operator = Some(operator);
        let ingress = manifest::network_policy(&picture)["spec"]["ingress"].take();
        assert_eq!((&ingress[0]["ports"][0]["port"], &ingress[1]["ports"][0]["port"]), (&json!(2379), &json!(2380)));
        assert_eq!(ingress[0]["from"], json!([{"podSelector": {}}, peer, shop]));
        assert_eq!(ingress[1]["from"], json!([{"podSelector": {"matchLabels": {"etcd_cluster": "example"}}}]));
    }
}
