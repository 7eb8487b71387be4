//! Mutated replies to an assignment. Mutated lists are tested with the planner that reads them, in `stanchion-fip`.

use std::sync::Mutex;
use std::time::Duration;

use serde_json::Value;
use stanchion_fault_injection::mutation::every_field_briefly;
use stanchion_hetzner::Client;
use stanchion_lab::hetzner::{FakeHetzner, Fault, FloatingIp, Options, Server, TOKEN};

use crate::QUICK_RETRIES;

/// The stand-in's rewrites can capture nothing.
static REPLY: Mutex<Value> = Mutex::new(Value::Null);

/// Whether the assignment was reported as a success, and whether it was one.
async fn assign(request: &'static str, rewrite: fn(&mut Value)) -> (bool, bool) {
    let options = Options { latency: Duration::ZERO, action: Duration::ZERO, ..Options::default() };
    let cloud = FakeHetzner::start(options).await.unwrap();
    let server = cloud.add_server(Server::new("one", 1));
    let address = cloud.add_floating_ip(FloatingIp::new([203, 0, 113, 10]), None).await.unwrap();
    cloud.inject(request, 1, Fault::Rewrite(rewrite));
    let outcome =
        Client::new(&cloud.endpoint(), TOKEN, QUICK_RETRIES).unwrap().assign(address.into(), server.into()).await;
    (outcome.is_ok(), cloud.holder(address) == Some(server))
}

#[tokio::test]
async fn a_damaged_action_never_makes_a_success_of_a_move_that_has_not_happened() {
    assert_eq!(assign("/assign", |reply| REPLY.lock().unwrap().clone_from(reply)).await, (true, true));
    let mut damages = Vec::new();
    every_field_briefly(&REPLY.lock().unwrap(), |damaged| damages.push(damaged.clone()));
    assert!(damages.len() > 10);
    for damaged in damages {
        *REPLY.lock().unwrap() = damaged.value;
        let (is_reported, has_moved) = assign("/assign", |reply| reply.clone_from(&REPLY.lock().unwrap())).await;
        assert!(has_moved || !is_reported, "{:?}", damaged.pointers);
    }
}
