use std::sync::Arc;

use serde_json::{Value, json};
use stanchion_hetzner::{Client, ErrorKind};
use stanchion_lab::hetzner::{Fault, READ_ONLY_TOKEN, Server, TOKEN};

use crate::{Project, QUICK_RETRIES};

#[tokio::test]
async fn fifty_servers_take_one_request_and_more_are_paged() {
    let Project { cloud, client, .. } = Project::start().await;
    let add = |numbers: std::ops::RangeInclusive<u8>| {
        numbers.for_each(|number| _ = cloud.add_server(Server::new(&format!("s{number}"), number)));
    };
    add(3..=50);
    assert_eq!((client.servers().await.unwrap().len(), cloud.calls().len()), (50, 1));
    add(51..=120);
    assert_eq!((client.servers().await.unwrap().len(), cloud.calls().len()), (120, 4));
}

#[tokio::test]
async fn addresses_of_both_families_are_listed_and_selected() {
    let project = Project::start().await;
    project.add_ipv6().await;
    let listed = async |selector| {
        let addresses = project.client.floating_ips(selector).await.unwrap();
        addresses.iter().map(|address| address.ip.to_string()).collect::<Vec<_>>()
    };
    assert_eq!(listed(None).await, ["203.0.113.10", "2001:db8:1:2::"]);
    assert_eq!(listed(Some("role=web")).await, ["203.0.113.10"]);
    assert_eq!(listed(Some("role!=web")).await, ["2001:db8:1:2::"]);
}

#[tokio::test]
async fn a_changed_api_costs_only_the_fields_that_changed() {
    let Project { cloud, client, servers, .. } = Project::start().await;
    let change = |reply: &mut Value| {
        let first = reply["servers"][0].as_object_mut().unwrap();
        first.retain(|name, _| !["included_traffic", "datacenter", "image"].contains(&name.as_str()));
        first.insert("status".into(), json!("hibernating"));
        first.insert("locked".into(), json!({"by": "a newer API"}));
        let id = reply["servers"][1]["id"].clone();
        reply["servers"][1] = json!({"id": id, "public_net": null, "private_net": 7, "name": null});
        reply["servers"].as_array_mut().unwrap().push(Value::Null);
    };
    cloud.inject("GET /servers", 1, Fault::Rewrite(change));
    let [one, two] = <[_; 2]>::try_from(client.servers().await.unwrap()).unwrap();
    assert_eq!((one.status.as_deref(), one.network_zone.as_deref()), (Some("hibernating"), Some("eu-central")));
    assert_eq!((one.public_ips.len(), one.private_ips.len()), (2, 1));
    assert_eq!((two.id.0, two.name, two.public_ips), (servers[1], None, vec![]));
}

#[tokio::test]
async fn a_damaged_list_is_an_error_and_not_an_empty_list() {
    let Project { cloud, client, .. } = Project::start().await;
    let damages: [fn(&mut Value); 3] = [
        |reply| *reply = json!("maintenance"),
        |reply| reply["servers"] = Value::Null,
        |reply| reply["meta"]["pagination"]["next_page"] = json!(1),
    ];
    for damage in damages {
        cloud.inject("GET /servers", 1, Fault::Rewrite(damage));
        assert_eq!(client.servers().await.unwrap_err().kind(), ErrorKind::Transient);
    }
}

#[tokio::test]
async fn an_assignment_outlasts_locks_conflicts_and_gateways_and_returns_when_done() {
    let project = Project::start().await;
    for (status, code) in [(423, "locked"), (409, "conflict"), (502, "bad_gateway")] {
        project.cloud.inject("/assign", 1, Fault::Refuse(status, code));
    }
    project.client.assign(project.address.into(), project.servers[1].into()).await.unwrap();
    assert_eq!(project.cloud.holder(project.address), Some(project.servers[1]));
    assert_eq!(project.assignments(), [423, 409, 502, 201]);
}

#[tokio::test]
async fn a_temporary_refusal_is_retried_whatever_its_status() {
    for (status, code) in [(403, "maintenance"), (403, ""), (412, "resource_unavailable"), (422, "service_error")] {
        let project = Project::start().await;
        for request in ["GET /servers", "/assign"] {
            project.cloud.inject(request, 1, Fault::Refuse(status, code));
        }
        assert_eq!(project.client.servers().await.unwrap().len(), 2, "{code}");
        project.client.assign(project.address.into(), project.servers[1].into()).await.unwrap();
        assert_eq!(project.assignments(), [status, 201], "{code}");
        assert_eq!(project.client.holder(project.address.into()).await.unwrap(), Some(project.servers[1].into()));
    }
}

#[tokio::test]
async fn only_an_error_about_the_token_blames_the_token() {
    let Project { cloud, client, .. } = Project::start().await;
    for (code, kind) in
        [("forbidden", ErrorKind::Denied), ("maintenance", ErrorKind::Transient), ("new_code", ErrorKind::Refused)]
    {
        cloud.inject("GET /floating_ips", 1, Fault::Refuse(403, code));
        let error = client.check_token().await.unwrap_err();
        assert_eq!((error.kind(), error.to_string().contains("HCLOUD_API_TOKEN")), (kind, kind == ErrorKind::Denied));
    }
}

#[tokio::test]
async fn assignments_to_one_server_take_turns() {
    let project = Project::start().await;
    let (other, client, server) = (project.add_ipv6().await, &project.client, project.servers[1]);
    tokio::try_join!(client.assign(project.address.into(), server.into()), client.assign(other.into(), server.into()))
        .unwrap();
    assert_eq!(project.assignments(), [201, 201]);
}

#[tokio::test]
async fn an_accepted_assignment_whose_action_fails_is_an_error() {
    let Project { cloud, client, servers, address } = Project::start().await;
    cloud.inject("/assign", 1, Fault::FailAction);
    let error = client.assign(address.into(), servers[1].into()).await.unwrap_err();
    assert!(error.to_string().contains("action_failed"), "{error}");
    assert_eq!(cloud.holder(address), Some(servers[0]));
}

#[tokio::test]
async fn a_lost_reply_is_found_to_be_a_success() {
    let project = Project::start().await;
    project.cloud.inject("/assign", 1, Fault::LoseReply);
    project.client.assign(project.address.into(), project.servers[1].into()).await.unwrap();
    assert_eq!((project.cloud.moves().len(), project.assignments().last()), (1, Some(&422)));
}

#[tokio::test]
async fn a_spent_quota_delays_an_assignment_by_seconds_and_not_until_its_reset() {
    let Project { cloud, client, servers, address } = Project::start().await;
    assert!(!client.is_short_of_requests());
    cloud.exhaust_quota();
    client.assign(address.into(), servers[1].into()).await.unwrap();
    assert_eq!(cloud.holder(address), Some(servers[1]));
    assert!(client.is_short_of_requests());
}

#[tokio::test]
async fn a_bad_token_is_explained_not_quoted_and_not_retried() {
    let Project { cloud, servers, address, .. } = Project::start().await;
    for token in ["hunter2", READ_ONLY_TOKEN] {
        let client = Client::new(&cloud.endpoint(), token, QUICK_RETRIES).unwrap();
        let error = client.assign(address.into(), servers[1].into()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Denied);
        assert!(error.to_string().contains("HCLOUD_API_TOKEN") && !error.to_string().contains(token), "{error}");
    }
    assert_eq!(cloud.calls().len(), 2);
    Client::new(&format!("{}/", cloud.endpoint()), &format!("{TOKEN}\n"), QUICK_RETRIES)
        .unwrap()
        .check_token()
        .await
        .unwrap();
}

#[tokio::test]
async fn no_retry_or_poll_goes_out_after_the_permit_has_ended() {
    for refusals in [0, 1] {
        let Project { cloud, client, servers, address } = Project::start().await;
        cloud.inject("/assign", refusals, Fault::Refuse(423, "locked"));
        let seen = cloud.clone();
        let client = client.permitted_while(Arc::new(move || seen.calls().is_empty()));
        assert_eq!(client.assign(address.into(), servers[1].into()).await.unwrap_err().kind(), ErrorKind::NotPermitted);
        assert_eq!(cloud.calls().len(), 1);
    }
}
