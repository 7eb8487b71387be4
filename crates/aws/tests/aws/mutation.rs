//! Replies with each element deleted, emptied or retyped in turn, and replies that are something else altogether.

use std::sync::{Arc, Mutex};

use stanchion_aws::{Client, Filter, Result, RetryPolicy, Settings, TagFilter};
use stanchion_fault_injection::mutation::{MutatedXml, elements, every_element};
use stanchion_lab::aws::{FakeAws, Fault};

use crate::conformance::furnished_stand_in;
use crate::fixture::{Account, CLUSTERS, nodes, quick_retries};

fn answer_next_with(cloud: &FakeAws, action: &str, reply: String) {
    cloud.inject(action, 1, Fault::Rewrite(Arc::new(move |_| reply.clone())));
}

fn single_shot(settings: Settings) -> Client {
    Client::new(&settings.with_retry_policy(RetryPolicy { attempts: 1, ..quick_retries() })).unwrap()
}

/// A client of a server that only answers with `reply`. The stand-in would check a signature and build its own first.
async fn answered_with(reply: Arc<Mutex<String>>) -> Client {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let routes = axum::Router::new().fallback(move |_: String| std::future::ready(reply.lock().unwrap().clone()));
    tokio::spawn(axum::serve(listener, routes).into_future());
    single_shot(Settings::fixed(&endpoint, "us-east-1", "id", "secret"))
}

/// Damage fails the call if it takes the result list away, and otherwise only by retyping something.
async fn damage_in_turn<T>(cloud: &FakeAws, action: &str, list: &str, call: impl AsyncFn(&Client) -> Result<Vec<T>>) {
    let recording = Arc::new(Mutex::new(String::new()));
    let recorder = recording.clone();
    let record = move |reply: String| {
        recorder.lock().unwrap().clone_from(&reply);
        reply
    };
    cloud.inject(action, 1, Fault::Rewrite(Arc::new(record)));
    assert!(!call(&single_shot(cloud.settings())).await.unwrap().is_empty(), "{action} has nothing to damage");
    let intact = recording.lock().unwrap().clone();
    let list = elements(&intact).into_iter().rfind(|element| element.name == list).unwrap().whole;
    let client = answered_with(recording.clone()).await;
    for MutatedXml { text, name, cut, is_retyped } in every_element(&intact) {
        recording.lock().unwrap().clone_from(&text);
        let (has_failed, list_is_gone) = (call(&client).await.is_err(), cut.start <= list.start && list.end <= cut.end);
        assert!(has_failed == list_is_gone || (has_failed && is_retyped), "{action} with <{name}> damaged:\n{text}");
    }
}

#[tokio::test]
async fn only_the_loss_of_the_result_list_fails_a_listing() {
    let account = furnished_stand_in().await;
    let cloud = &account.cloud;
    let balancers: Vec<_> = account.group().await.balancers().collect();
    let groups = async |client: &Client| client.groups_tagged(CLUSTERS).await;
    damage_in_turn(cloud, "DescribeAutoScalingGroups", "AutoScalingGroups", groups).await;
    damage_in_turn(cloud, "DescribeWarmPool", "Instances", async |client: &Client| client.warm_pool("legacy").await)
        .await;
    let activities = async |client: &Client| client.scaling_activities("nodes", 1).await;
    damage_in_turn(cloud, "DescribeScalingActivities", "Activities", activities).await;
    let instances = async |client: &Client| client.instances(&[Filter::new("tag-key", &["cluster"])]).await;
    damage_in_turn(cloud, "DescribeInstances", "reservationSet", instances).await;
    let templates = async |client: &Client| client.launch_templates_by_name(&["arm"]).await;
    damage_in_turn(cloud, "DescribeLaunchTemplates", "launchTemplates", templates).await;
    let classic = async |client: &Client| client.target_health(&balancers[0]).await;
    damage_in_turn(cloud, "DescribeInstanceHealth", "InstanceStates", classic).await;
    let targets = async |client: &Client| client.target_health(&balancers[1]).await;
    damage_in_turn(cloud, "DescribeTargetHealth", "TargetHealthDescriptions", targets).await;
}

#[tokio::test]
async fn another_document_is_an_error_and_not_an_empty_list() {
    let account = Account::empty(Default::default());
    let client = single_shot(account.cloud.settings());
    for (reply, complaint) in [
        ("", "not XML"),
        ("{\"AutoScalingGroups\": []}", "not XML"),
        ("<html><body>Please log in</body></html>", "is <html>"),
        ("<DescribeAutoScalingGroupsResponse><DescribeAutoScalingGroupsResult><AutoScalingGroups/>", "ends early"),
        ("<DescribeAutoScalingGroupsResponse/>", "lacks its <AutoScalingGroups> list"),
    ] {
        answer_next_with(&account.cloud, "DescribeAutoScalingGroups", reply.to_owned());
        let error = client.groups_tagged(TagFilter::Key("cluster")).await.unwrap_err();
        assert!(error.is_transient() && error.to_string().contains(complaint), "{reply}: {error}");
    }
}

#[tokio::test]
async fn unknown_elements_are_ignored_and_a_mistyped_number_is_unknown() {
    let account = Account::with(nodes(1)).await;
    let mut expected = account.group().await;
    let rewrite = |reply: String| {
        let extended = reply.replace("<Instances><member>", "<Instances><Novel/><member><Novel><member/></Novel>");
        extended.replace("<MaxSize>11<", "<MaxSize>lots<")
    };
    account.cloud.inject("DescribeAutoScalingGroups", 1, Fault::Rewrite(Arc::new(rewrite)));
    expected.max_size = None;
    assert_eq!(account.group().await, expected);
}
