//! Leases and tunnels on a real cluster.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, DeleteParams};
use kube::{Config, ResourceExt};
use serde_json::json;
use stanchion_control::api_server::{Readiness, ask_api_server};
use stanchion_control::lease::{Continuity, Error, KubernetesLease, Lock, Owner, StoreError, Timing, watch_owner};
use stanchion_control::tunnel::{PodPort, Tunnel};
use stanchion_control::{connect, context_config, read_kubeconfig};
use stanchion_lab::wait::{self, DEFAULT_TIMEOUT};
use stanchion_lab::{Cluster, Lab, image, pod_is_ready};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use crate::access::proxy::Proxy;

const SPARSE_LEASE_AND_NARROW_ROLE: &str = "
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: sparse, namespace: default, labels: {team: ops}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: elect, namespace: default}
rules: [{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: elect, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: elect}
subjects: [{kind: User, name: candidate}]
";

fn admin(cluster: &Cluster) -> Result<Config> {
    Ok(context_config(&read_kubeconfig(Some(cluster.kubeconfig().as_ref()))?, None)?)
}

fn candidate(cluster: &Cluster) -> Result<Config> {
    let mut config = admin(cluster)?;
    config.auth_info.impersonate = Some("candidate".to_owned());
    Ok(config)
}

#[test]
fn a_lease_changes_hands_under_a_role_without_patch_or_watch() -> Result<()> {
    stanchion_lab::test(async |lab| {
        let cluster = Cluster::start(&lab, "main").await?;
        cluster.apply(SPARSE_LEASE_AND_NARROW_ROLE).await?;
        let client = connect(candidate(&cluster)?)?;
        let as_candidate = Api::<Lease>::default_namespaced(client.clone());
        wait::until("the role to take effect", || async { Ok(as_candidate.get("sparse").await?) }).await?;
        let store = KubernetesLease::new(client.clone(), "default", "sparse");
        let acquire = |identity| Lock::acquire(store.clone(), identity, Timing::TEN_SECONDS, DEFAULT_TIMEOUT);

        let (one, other) = tokio::join!(acquire("one"), acquire("other"));
        let ((Ok(winner), Err(refusal)) | (Err(refusal), Ok(winner))) = (one, other) else { panic!("no one winner") };
        let Error::Held { holder, .. } = refusal else { panic!("{refusal}") };
        assert_eq!(watch_owner(&store, DEFAULT_TIMEOUT).await, Owner::Alive(holder));
        let payload = BTreeMap::from([("example.org/targets".to_owned(), "i-1".to_owned())]);
        winner.save(&payload, DEFAULT_TIMEOUT).await?;
        drop(winner);

        let heir = acquire("heir").await?;
        assert_eq!(heir.payload(), payload);
        heir.release().await?;
        let lease = as_candidate.get("sparse").await?;
        assert_eq!(lease.labels()["team"], "ops");
        let spec = lease.spec.unwrap();
        assert_eq!((spec.holder_identity.as_deref(), spec.lease_duration_seconds), (Some(""), Some(1)));
        assert!(spec.acquire_time.is_some() && spec.renew_time.is_some() && spec.lease_transitions == Some(2));

        let last = acquire("last").await?;
        Api::<Lease>::default_namespaced(cluster.client()).delete("sparse", &DeleteParams::default()).await?;
        assert_eq!(last.save(&payload, DEFAULT_TIMEOUT).await, Err(Error::Lost));
        assert_eq!(last.ensure(DEFAULT_TIMEOUT).await?, Continuity::Interrupted);

        let forbidden = KubernetesLease::new(client, "kube-system", "sparse");
        let refusal = Lock::acquire(forbidden, "one", Timing::TEN_SECONDS, DEFAULT_TIMEOUT).await.err().unwrap();
        assert!(matches!(&refusal, Error::Store(StoreError::Permanent(why)) if why.contains("forbidden")), "{refusal}");
        Ok(())
    })
}

const ECHO: u16 = 7;
const CLOSED: u16 = 9;
const REAL_API: u16 = 443;
const OLD_API: u16 = 444;
const WRONG_NAME: u16 = 445;

fn port(port: u16) -> PodPort {
    PodPort { namespace: "default".to_owned(), pod: "relay".to_owned(), port }
}

/// A failing API server from before `/readyz`, with a certificate for `host` alone.
fn old_api_server(lab: &Lab, cluster: &Cluster, host: &str, port: u16) -> Result<Child> {
    let folder = lab.folder(host)?;
    cluster.authority().issue("old", None, &[host])?.write(&folder, "server")?;
    for (path, status, body) in [("readyz", 404, ""), ("healthz", 500, "[+]ping ok\n[-]etcd failed: reason withheld\n")]
    {
        fs::write(folder.join(path), format!("HTTP/1.0 {status} No\r\ncontent-length: {}\r\n\r\n{body}", body.len()))?;
    }
    let mut server = Command::new("openssl");
    server.current_dir(folder).args(["s_server", "-HTTP", "-cert", "server.crt", "-key", "server.key", "-accept"]);
    lab.spawn(host, server.arg(SocketAddr::from((Lab::ADDRESS, port)).to_string()))
}

/// Starts a pod that echoes on one port, and passes the others on to API servers.
async fn start_relay(cluster: &Cluster) -> Result<()> {
    let (api, lab) = (cluster.api_address(), Lab::ADDRESS);
    let script = format!(
        "nc -ll -p {REAL_API} -e nc {} {} & nc -ll -p {OLD_API} -e nc {lab} {OLD_API} & \
         nc -ll -p {WRONG_NAME} -e nc {lab} {WRONG_NAME} & nc -ll -p {ECHO} -e cat",
        api.ip(),
        api.port()
    );
    let container = json!({
        "name": "main",
        "image": image::BUSYBOX,
        "command": ["sh", "-c", script],
        "readinessProbe": {"tcpSocket": {"port": ECHO}, "periodSeconds": 1},
    });
    let metadata = json!({"name": "relay", "namespace": "default"});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}});
    cluster.apply(&pod.to_string()).await?;
    let pods = Api::<Pod>::default_namespaced(cluster.client());
    wait::until("the relay pod", || async {
        let pod = pods.get("relay").await?;
        ensure!(pod_is_ready(&pod), "{:?}", pod.status);
        Ok(())
    })
    .await
}

async fn echo(connection: &mut TcpStream, sent: &[u8]) -> Result<()> {
    let (mut reader, mut writer) = connection.split();
    let mut received = vec![0; sent.len()];
    let exchange = async { tokio::try_join!(writer.write_all(sent), reader.read_exact(&mut received)) };
    tokio::time::timeout(DEFAULT_TIMEOUT, exchange).await??;
    ensure!(received == sent, "the echo differs");
    Ok(())
}

#[test]
fn a_tunnel_reaches_one_pod_and_its_api_server() -> Result<()> {
    stanchion_lab::test(async |lab| {
        let cluster = Cluster::start(&lab, "main").await?;
        let _old = old_api_server(&lab, &cluster, &cluster.api_address().ip().to_string(), OLD_API)?;
        let _impostor = old_api_server(&lab, &cluster, "elsewhere.example.org", WRONG_NAME)?;
        let _node = cluster.add_node("one").await?;
        start_relay(&cluster).await?;

        let tunnel = Tunnel::open(cluster.client(), &port(ECHO)).await?;
        let address = tunnel.address();
        let (mut one, mut other) = (TcpStream::connect(address).await?, TcpStream::connect(address).await?);
        let large: Vec<u8> = (0..=250).cycle().take(3 << 20).collect();
        tokio::try_join!(echo(&mut one, b"hello"), echo(&mut other, &large))?;
        drop(tunnel);
        assert_eq!(tokio::time::timeout(DEFAULT_TIMEOUT, one.read(&mut [0])).await??, 0);
        wait::until("the listener to close", || async {
            TcpStream::connect(address).await.err().context("it is open")
        })
        .await?;

        let config = admin(&cluster)?;
        assert_eq!(ask_api_server(&config, &port(REAL_API), DEFAULT_TIMEOUT).await, Readiness::Ready);
        assert_eq!(
            ask_api_server(&config, &port(OLD_API), DEFAULT_TIMEOUT).await,
            Readiness::NotReady(vec!["etcd".into()])
        );
        for scheme in ["http", "https", "socks5"] {
            let proxy = Proxy::start(scheme, &cluster.authority().issue("proxy", None, &["127.0.0.1"])?).await?;
            let mut config = config.clone();
            config.proxy_url = Some(format!("{scheme}://{}", proxy.address).parse()?);
            assert_eq!(ask_api_server(&config, &port(REAL_API), DEFAULT_TIMEOUT).await, Readiness::Ready, "{scheme}");
            assert_eq!(proxy.take_requests().len(), 1, "{scheme}");
        }
        let stranger = ask_api_server(&config, &port(WRONG_NAME), DEFAULT_TIMEOUT).await;
        assert!(matches!(&stranger, Readiness::Untrusted(why) if why.contains("not valid for name")), "{stranger:?}");
        for (config, target, deadline, why) in [
            (&config, port(CLOSED), DEFAULT_TIMEOUT, "connection refused"),
            (&config, PodPort { pod: "absent".into(), ..port(REAL_API) }, DEFAULT_TIMEOUT, "404"),
            (&candidate(&cluster)?, port(REAL_API), DEFAULT_TIMEOUT, "403"),
            (&config, port(REAL_API), Duration::ZERO, "no answer within"),
        ] {
            let readiness = ask_api_server(config, &target, deadline).await;
            assert!(matches!(&readiness, Readiness::Unknown(said) if said.contains(why)), "{why}: {readiness:?}");
        }
        Ok(())
    })
}
