//! The client against the stand-in, and the stand-in against Hetzner's description and Hetzner's own client.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing)]

mod aliases;
mod client;
mod conformance;
mod mutation;

use std::time::Duration;

use stanchion_hetzner::{Backoff, Client};
use stanchion_lab::hetzner::{FakeHetzner, FloatingIp, Options, Server, TOKEN};

/// Two servers, and an address on the first.
struct Project {
    cloud: FakeHetzner,
    client: Client,
    servers: [i64; 2],
    address: i64,
}

const QUICK_RETRIES: Backoff = Backoff { first_pause: Duration::from_millis(100), factor: 1.2, attempts: 12 };

impl Project {
    async fn start() -> Self {
        let options = Options { latency: Duration::ZERO, action: Duration::from_millis(200), ..Options::default() };
        let cloud = FakeHetzner::start(options).await.unwrap();
        let first = Server { private_ip: Some([10, 0, 0, 1].into()), ..Server::new("one", 1) };
        let servers = [first, Server::new("two", 2)].map(|server| cloud.add_server(server));
        let address = FloatingIp::new([203, 0, 113, 10]).labelled("role", "web");
        let address = cloud.add_floating_ip(address, Some(servers[0])).await.unwrap();
        Self { client: Client::new(&cloud.endpoint(), TOKEN, QUICK_RETRIES).unwrap(), cloud, servers, address }
    }

    async fn add_ipv6(&self) -> i64 {
        self.cloud.add_floating_ip(FloatingIp::new([0x2001, 0xdb8, 1, 2, 0, 0, 0, 0]), None).await.unwrap()
    }

    /// The HTTP status of each request to assign.
    fn assignments(&self) -> Vec<u16> {
        self.cloud.calls().iter().filter(|call| call.is_assignment()).map(|call| call.status).collect()
    }
}
