//! Alias IPs, for which the API only replaces a server's whole list.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;
use stanchion_hetzner::{NetworkId, Result};
use stanchion_lab::hetzner::{Fault, NETWORK, Server};

use crate::Project;

fn ip(last: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, last)
}

impl Project {
    fn add_member(&self, number: u8, aliases: &[u8]) -> i64 {
        let alias_ips = aliases.iter().copied().map(ip).collect();
        self.cloud.add_server(Server { private_ip: Some(ip(number)), alias_ips, ..Server::new("member", number) })
    }

    async fn move_alias(&self, last: u8, from: i64, to: i64) -> Result<()> {
        self.client.move_alias(NetworkId(NETWORK), ip(last).into(), Some(from.into()), to.into()).await
    }
}

#[tokio::test]
async fn moves_in_both_directions_at_once_keep_every_other_alias() {
    let project = Project::start().await;
    let (a, b) = (project.add_member(5, &[50, 100, 101]), project.add_member(6, &[60, 102]));
    project.cloud.inject("change_alias_ips", 1, Fault::LoseReply);
    project.cloud.inject("change_alias_ips", 1, Fault::Refuse(423, "locked"));
    tokio::try_join!(project.move_alias(100, a, b), project.move_alias(101, a, b), project.move_alias(102, b, a))
        .unwrap();
    let mut on_b = project.cloud.aliases(b);
    on_b.sort();
    assert_eq!((project.cloud.aliases(a), on_b), ([50, 102].map(ip).into(), [60, 100, 101].map(ip).into()));
    assert_eq!(project.client.alias_holder(NetworkId(NETWORK), ip(102).into()).await.unwrap(), Some(a.into()));
}

#[tokio::test]
async fn a_move_that_stopped_halfway_can_be_repeated_and_so_can_one_from_a_deleted_server() {
    let project = Project::start().await;
    let (a, b) = (project.add_member(5, &[50]), project.add_member(6, &[]));
    for (last, from) in [(100, a), (100, a), (101, 404)] {
        project.move_alias(last, from, b).await.unwrap();
    }
    assert_eq!((project.cloud.aliases(a), project.cloud.aliases(b)), (vec![ip(50)], vec![ip(100), ip(101)]));
}

#[tokio::test]
async fn nothing_is_written_for_a_server_outside_the_network_or_from_a_damaged_list() {
    let project = Project::start().await;
    let (a, b) = (project.add_member(5, &[50, 100]), project.add_member(6, &[60]));
    let error = project.move_alias(100, a, project.servers[1]).await.unwrap_err();
    assert!(error.to_string().contains("is not attached"), "{error}");
    let damage = Fault::Rewrite(|reply| reply["server"]["private_net"][0]["alias_ips"] = json!(null));
    project.cloud.inject("GET /servers/", 100, damage);
    project.move_alias(100, a, b).await.unwrap_err();
    assert!(project.cloud.calls().iter().all(|call| call.line.starts_with("GET")));
}

#[tokio::test]
async fn a_move_that_has_begun_ends_without_the_permit_to_begin_one() {
    let project = Project::start().await;
    let (a, b) = (project.add_member(5, &[100, 101]), project.add_member(6, &[]));
    let is_permitted = AtomicBool::new(true);
    let client = project.client.moving_while(Arc::new(move || is_permitted.swap(false, Ordering::Relaxed)));
    let move_alias = |last| client.move_alias(NetworkId(NETWORK), ip(last).into(), Some(a.into()), b.into());
    move_alias(100).await.unwrap();
    assert_eq!(move_alias(101).await.unwrap_err().kind(), stanchion_hetzner::ErrorKind::NotPermitted);
    assert_eq!((project.cloud.aliases(a), project.cloud.aliases(b)), (vec![ip(101)], vec![ip(100)]));
}
