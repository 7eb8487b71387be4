//! The stand-in's balancers carry real connections, and the load generator sees what happens to them.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use stanchion_aws::{Balancer, Target};
use stanchion_lab::aws::*;
use stanchion_lab::load::{Load, Report};
use stanchion_lab::wait::DEFAULT_TIMEOUT;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::fixture::{Account, eventually, nodes, unthrottled};

/// Each machine is a web server that answers `/` with its instance id, and any other path with 404.
#[derive(Default)]
struct WebServers {
    addresses: NoMachines,
    running: Mutex<HashMap<String, Server>>,
}

struct Server {
    machine: Address,
    socket: SocketAddr,
    _task: JoinSet<io::Result<()>>,
}

#[async_trait]
impl Machines for WebServers {
    async fn power_on(&self, launch: &Launch) -> Result<Address> {
        let (machine, listener) = (self.addresses.power_on(launch).await?, TcpListener::bind("127.0.0.1:0").await?);
        let (socket, mut task) = (listener.local_addr()?, JoinSet::new());
        task.spawn(serve(listener, launch.instance_id.clone()));
        let server = Server { machine: machine.clone(), socket, _task: task };
        self.running.lock().unwrap().insert(launch.instance_id.clone(), server);
        Ok(machine)
    }

    async fn power_off(&self, instance_id: &str) -> Result<()> {
        self.running.lock().unwrap().remove(instance_id);
        Ok(())
    }

    async fn connect(&self, target: SocketAddr) -> io::Result<TcpStream> {
        let socket = self.running.lock().unwrap().values().find(|it| it.machine.ip == target.ip()).map(|it| it.socket);
        TcpStream::connect(socket.ok_or(io::ErrorKind::HostUnreachable)?).await
    }
}

async fn serve(listener: TcpListener, id: String) -> io::Result<()> {
    let mut connections = JoinSet::new();
    loop {
        let (mut stream, id) = (BufReader::new(listener.accept().await?.0), id.clone());
        connections.spawn(async move {
            let mut head = String::new();
            while stream.read_line(&mut head).await? > 0 {
                if head.ends_with("\r\n\r\n") {
                    let status = if std::mem::take(&mut head).starts_with("GET / ") { 200 } else { 404 };
                    let reply = format!("HTTP/1.1 {status} \r\ncontent-length: {}\r\n\r\n{id}", id.len());
                    stream.write_all(reply.as_bytes()).await?;
                }
            }
            io::Result::Ok(())
        });
    }
}

struct Site {
    account: Account,
    balancer: Balancer,
    address: SocketAddr,
}

impl Site {
    async fn start(size: u32, check: &str, expected: fn(String) -> Event) -> Self {
        let account = Account::of(Arc::new(WebServers::default()), unthrottled());
        let spec = BalancerSpec::new("web", BalancerKind::TargetGroup, 80, HealthCheck::Http(check.into()));
        let balancer = account.cloud.create_balancer(spec).unwrap();
        account.add(GroupSpec { balancers: vec!["web".into()], ..nodes(size) }).await;
        for id in account.ids() {
            account.wait_for(&id, expected("web".into())).await;
        }
        Self { address: account.cloud.serve_balancer("web").unwrap(), account, balancer }
    }

    async fn drain(&self, id: &str) {
        self.account.client.deregister_targets(&self.balancer, &[Target::instance(id)]).await.unwrap();
        self.account.wait_for(id, Event::Drained("web".into())).await;
    }

    async fn connect(&self) -> TcpStream {
        TcpStream::connect(self.address).await.unwrap()
    }
}

/// The id of the instance that answers on this connection, if any does.
async fn ask(stream: &mut TcpStream) -> Option<String> {
    stream.write_all(b"GET / HTTP/1.1\r\n\r\n").await.ok()?;
    let mut reply = [0; "HTTP/1.1 200 \r\ncontent-length: 19\r\n\r\ni-0123456789abcdef0".len()];
    timeout(DEFAULT_TIMEOUT, stream.read_exact(&mut reply)).await.unwrap().ok()?;
    String::from_utf8_lossy(&reply).lines().last().map(str::to_owned)
}

async fn replace_one_under_load(deregister_first: bool) -> Report {
    let site = Site::start(2, "/", Event::Healthy).await;
    let old = site.account.ids().remove(0);
    let load = Load::start(site.address, "/", 100, DEFAULT_TIMEOUT).unwrap();
    eventually("traffic", async || load.so_far().served >= 10).await;
    if deregister_first {
        site.drain(&old).await;
    }
    site.account.client.terminate_instances(&[&old]).await.unwrap();
    site.account.settle().await;
    site.account.wait_for(&site.account.ids()[1], Event::Healthy("web".into())).await;
    load.stop().await.unwrap()
}

#[tokio::test]
async fn no_request_fails_when_a_target_is_deregistered_first() {
    let report = replace_one_under_load(true).await;
    assert!(report.failed == 0 && report.served > 100 && !report.ran_out, "{report}");
}

#[tokio::test]
async fn requests_fail_when_it_is_not() {
    let report = replace_one_under_load(false).await;
    assert!(report.failed > 0 && !report.first_failures[0].cause.is_empty(), "{report}");
}

#[tokio::test]
async fn connections_take_turns_and_last_until_their_target_has_drained() {
    let site = Site::start(2, "/", Event::Healthy).await;
    let (mut first, mut second) = (site.connect().await, site.connect().await);
    let (leaving, staying) = (ask(&mut first).await.unwrap(), ask(&mut second).await.unwrap());
    assert_ne!(leaving, staying);

    site.account.cloud.set_stuck_draining(&leaving, true);
    site.account.client.deregister_targets(&site.balancer, &[Target::instance(&leaving)]).await.unwrap();
    site.account.settle().await;
    assert_eq!(ask(&mut first).await.as_ref(), Some(&leaving));
    for _ in 0..2 {
        assert_eq!(ask(&mut site.connect().await).await.as_ref(), Some(&staying));
    }

    site.account.cloud.set_stuck_draining(&leaving, false);
    assert_eq!(timeout(DEFAULT_TIMEOUT, first.read(&mut [0])).await.unwrap().unwrap(), 0);
    assert_eq!(ask(&mut second).await, Some(staying));
}

#[tokio::test]
async fn a_target_that_fails_its_check_gets_no_traffic() {
    let site = Site::start(1, "/absent", Event::Unhealthy).await;
    assert_eq!(ask(&mut site.connect().await).await, None);
}

#[tokio::test]
async fn load_counts_an_error_status_as_a_failure_and_ends_by_itself() {
    let site = Site::start(1, "/", Event::Healthy).await;
    let load = Load::start(site.address, "/absent", 50, Duration::from_secs(1)).unwrap();
    eventually("the time limit", async || load.so_far().ran_out).await;
    let report = load.stop().await.unwrap();
    assert!(report.served == 0 && (1..=51).contains(&report.failed), "{report}");
    assert_eq!(report.first_failures[0].cause, "status 404 Not Found");
}
