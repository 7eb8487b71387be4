//! Asks each API server and each etcd member how it is, through the API's port-forward, so that no route to the
//! control plane's private addresses is needed.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use stanchion_control::access::can_i;
use stanchion_control::api_server::{Readiness, ask_api_server};
use stanchion_control::tunnel::{PodPort, Tunnel};
use stanchion_etcd_client::{Client, Tls};
use tokio::sync::OnceCell;

use super::connection::Connection;
use super::error::Error;
use crate::kops::{self, ClusterFolder};
use crate::picture::{EtcdStatus, InstanceState, MAIN_ETCD, Minor, Picture, Pod, ProbeResult, Probes, Uid};

const DEADLINE: Duration = Duration::from_secs(10);
/// Several plans in a row only update the record, and asking again for each would cost nine tunnels.
const HEALTHY_RESULT_LIFETIME: Duration = Duration::from_secs(3);
/// They are minted once a run, and a roll of the control plane takes hours at most.
const CERTIFICATE_LIFETIME: Duration = Duration::from_hours(24);
const GIVE_CERTIFICATES: &str = "give --etcd-cacert, --etcd-cert and --etcd-key";

/// What the user said about asking the control plane.
#[derive(Clone, Debug, Default)]
pub struct ProbeSettings {
    pub enabled: bool,
    pub etcd_tls: Option<Tls>,
    /// The client URLs of an etcd that runs outside pods.
    pub etcd_endpoints: Vec<String>,
}

/// Where etcd's client certificates come from.
#[derive(Clone)]
enum EtcdAccess {
    None,
    Given(Tls),
    StateStore(ClusterFolder),
}

/// Why API servers or etcd members are judged only by the readiness of their pods.
#[derive(Debug, thiserror::Error)]
enum NotAskedReason {
    #[error("--ask-control-plane is false")]
    Disabled,
    #[error("no permission to {verb} pods/portforward in kube-system")]
    Forbidden { verb: &'static str },
    #[error("no client certificate; {GIVE_CERTIFICATES}")]
    NoCertificate,
    #[error("the state store has no CA for etcd's clients; {GIVE_CERTIFICATES}")]
    NoCa,
    #[error("{0}; {GIVE_CERTIFICATES}")]
    CannotMint(kops::Error),
}

/// Each message but the last follows the member's name.
#[derive(Debug, thiserror::Error)]
pub enum MemberError {
    #[error("cannot be asked: {0}")]
    Connect(Box<dyn std::error::Error + Send + Sync>),
    #[error("is not healthy: {0}")]
    Unhealthy(Box<dyn std::error::Error + Send + Sync>),
    #[error("has the alarm {0}")]
    Alarm(String),
    #[error("has no leader")]
    NoLeader,
    #[error("the leader cannot be reached")]
    Unreachable,
}

/// A client of one etcd member, through a port-forward unless the user gave its address.
pub struct MemberClient {
    pub client: Client,
    tunnel: Option<Tunnel>,
}

impl MemberClient {
    /// If the tunnel broke, its error says more than the client's.
    pub fn cause_of(&self, error: stanchion_etcd_client::Error) -> Box<dyn std::error::Error + Send + Sync> {
        self.tunnel.as_ref().and_then(Tunnel::failure).map_or_else(|| error.into(), Into::into)
    }
}

pub struct Prober {
    connection: Arc<Connection>,
    access: EtcdAccess,
    enabled: bool,
    endpoints: Vec<String>,
    /// Each is settled at the first need, with the reason if we have to do without.
    may_forward: OnceCell<Result<(), NotAskedReason>>,
    tls: OnceCell<Result<Tls, NotAskedReason>>,
    last_healthy: RefCell<Option<HealthyResult>>,
}

/// The latest answers, if none was unhealthy.
struct HealthyResult {
    probes: Probes,
    pod_uids: Vec<Uid>,
    given: Instant,
}

impl Prober {
    pub fn new(connection: Arc<Connection>, settings: ProbeSettings, folder: Option<ClusterFolder>) -> Self {
        let given = settings.etcd_tls.map(EtcdAccess::Given);
        Self {
            connection,
            access: given.or(folder.map(EtcdAccess::StateStore)).unwrap_or(EtcdAccess::None),
            enabled: settings.enabled,
            endpoints: settings.etcd_endpoints,
            may_forward: OnceCell::new(),
            tls: OnceCell::new(),
            last_healthy: RefCell::default(),
        }
    }

    /// For when something was done that may change the answers, or that must be followed by fresh ones.
    pub fn forget(&self) {
        self.last_healthy.take();
    }

    pub async fn probe(&self, picture: &Picture) -> Result<Probes, Error> {
        let pods = control_plane_pods(picture);
        let pod_uids: Vec<_> = pods.iter().map(|pod| pod.uid.clone()).collect();
        let is_current =
            |known: &&HealthyResult| known.pod_uids == pod_uids && known.given.elapsed() < HEALTHY_RESULT_LIFETIME;
        if let Some(known) = self.last_healthy.borrow().as_ref().filter(is_current) {
            return Ok(known.probes.clone());
        }
        let ask_endpoint = async |url: &String| {
            let answer = async { ask_member(self.dial_endpoint(url)?).await };
            ((MAIN_ETCD.to_owned(), host_of(picture, url)), result_of(answer.await))
        };
        let (probes, endpoints) = tokio::join!(self.ask_all(&pods), join_all(self.endpoints.iter().map(ask_endpoint)));
        let mut probes = probes?;
        probes.etcd.extend(endpoints);
        let mut asked = probes.api_servers.keys().chain(probes.etcd.keys().map(|(_, node)| node));
        let is_clear = !asked.any(|node| probes.reports_unhealthy(node));
        self.last_healthy.replace(is_clear.then(|| HealthyResult {
            probes: probes.clone(),
            pod_uids,
            given: Instant::now(),
        }));
        Ok(probes)
    }

    async fn ask_all(&self, pods: &[&Pod]) -> Result<Probes, Error> {
        if pods.is_empty() {
            return Ok(Probes::default());
        }
        let permitted = self.may_forward.get_or_try_init(|| self.review_access()).await?;
        let tls = self.tls.get_or_try_init(|| self.etcd_certificates()).await?;

        let api_servers = pods.iter().filter(|pod| pod.is_api_server()).map(|pod| async move {
            let answer = match permitted {
                Ok(()) => self.ask_api_server(pod).await,
                Err(why) => ProbeResult::NotAsked(why.to_string()),
            };
            (pod.node.clone(), answer)
        });
        let members = pods.iter().filter_map(|pod| Some((pod, pod.etcd_cluster()?))).map(|(pod, cluster)| async move {
            let answer = match (permitted, tls) {
                (Err(why), _) => ProbeResult::NotAsked(why.to_string()),
                (_, Err(why)) if !is_plain_text(pod) => ProbeResult::NotAsked(why.to_string()),
                _ if !matches!(cluster, MAIN_ETCD | "events" | "leases") => {
                    ProbeResult::NotAsked("it has a CA of its own".to_owned())
                }
                _ => result_of(async { ask_member(self.dial(pod).await?).await }.await),
            };
            ((cluster.to_owned(), pod.node.clone()), answer)
        });
        let (api_servers, etcd) = tokio::join!(join_all(api_servers), join_all(members));
        Ok(Probes { api_servers: api_servers.into_iter().collect(), etcd: etcd.into_iter().collect() })
    }

    /// Connects to the member of `cluster` on `node`, with the certificates of the last probe.
    pub async fn connect(&self, picture: &Picture, cluster: &str, node: &str) -> Result<MemberClient, MemberError> {
        if let Some(url) = self.endpoints.iter().find(|url| cluster == MAIN_ETCD && host_of(picture, url) == node) {
            return self.dial_endpoint(url);
        }
        let pods = control_plane_pods(picture);
        let pod = pods.iter().find(|pod| pod.node == node && pod.etcd_cluster() == Some(cluster));
        self.dial(pod.ok_or(MemberError::Unreachable)?).await
    }

    async fn review_access(&self) -> Result<Result<(), NotAskedReason>, Error> {
        if !self.enabled {
            return Ok(Err(NotAskedReason::Disabled));
        }
        // A WebSocket starts as a GET, and newer servers also demand what kubectl's POST needs.
        for verb in ["get", "create"] {
            let allowed = can_i(&self.connection.client(), verb, "", "pods/portforward", Some("kube-system")).await;
            if !allowed.map_err(Error::AccessReview)? {
                return Ok(Err(NotAskedReason::Forbidden { verb }));
            }
        }
        Ok(Ok(()))
    }

    async fn etcd_certificates(&self) -> Result<Result<Tls, NotAskedReason>, Error> {
        Ok(match &self.access {
            EtcdAccess::None => Err(NotAskedReason::NoCertificate),
            EtcdAccess::Given(tls) => Ok(tls.clone()),
            EtcdAccess::StateStore(folder) => match folder.etcd_credentials(CERTIFICATE_LIFETIME).await {
                Ok(Some(minted)) => {
                    Ok(Tls { ca: minted.ca, certificate: minted.certificate, key: minted.key, server_name: None })
                }
                Ok(None) => Err(NotAskedReason::NoCa),
                Err(error) if error.is_transient() => return Err(Error::StateStore(error)),
                Err(error) => Err(NotAskedReason::CannotMint(error)),
            },
        })
    }

    async fn ask_api_server(&self, pod: &Pod) -> ProbeResult<()> {
        match ask_api_server(&self.connection.config(), &pod_port(pod, 443), DEADLINE).await {
            Readiness::Ready => ProbeResult::Healthy(()),
            Readiness::NotReady(checks) => ProbeResult::Unhealthy(format!("fails its checks: {}", checks.join(", "))),
            Readiness::Untrusted(why) => ProbeResult::NotAsked(why),
            Readiness::Unknown(why) => ProbeResult::Unhealthy(format!("does not answer: {why}")),
        }
    }

    /// The certificates of kops and kubeadm both name 127.0.0.1, which is also where the tunnel starts.
    async fn dial(&self, pod: &Pod) -> Result<MemberClient, MemberError> {
        let kops_port = if pod.etcd_cluster() == Some("events") { 4002 } else { 4001 };
        let tunnel = Tunnel::open(self.connection.client(), &pod_port(pod, kops_port)).await;
        let tunnel = tunnel.map_err(|error| MemberError::Connect(error.into()))?;
        let tls = self.tls.get().and_then(|tls| tls.as_ref().ok()).filter(|_| !is_plain_text(pod));
        let scheme = if is_plain_text(pod) { "http" } else { "https" };
        let client = Client::new(&format!("{scheme}://{}", tunnel.address()), tls, DEADLINE);
        Ok(MemberClient { client: client.map_err(|error| MemberError::Connect(error.into()))?, tunnel: Some(tunnel) })
    }

    fn dial_endpoint(&self, url: &str) -> Result<MemberClient, MemberError> {
        let tls = if let EtcdAccess::Given(tls) = &self.access { Some(tls) } else { None };
        let client = Client::new(url, tls, DEADLINE).map_err(|error| MemberError::Connect(error.into()))?;
        Ok(MemberClient { client, tunnel: None })
    }
}

async fn ask_member(member: MemberClient) -> Result<EtcdStatus, MemberError> {
    let client = &member.client;
    let answers = async { tokio::try_join!(client.check_health(), client.status(), client.members(), client.alarms()) };
    let ((), status, members, alarms) =
        answers.await.map_err(|error| MemberError::Unhealthy(member.cause_of(error)))?;
    if let Some(alarm) = alarms.iter().find(|alarm| alarm.member == status.member) {
        return Err(MemberError::Alarm(alarm.kind.to_string()));
    }
    let name = |member: &stanchion_etcd_client::Member| {
        if member.name.is_empty() { member.id.to_string() } else { member.name.clone() }
    };
    Ok(EtcdStatus {
        id: status.member.0,
        can_hand_over: Minor::parse(&status.version).is_none_or(|version| version >= Minor(3, 3)),
        leader: status.leader.ok_or(MemberError::NoLeader)?.0,
        voters: members.iter().filter(|member| !member.is_learner).map(|member| (member.id.0, name(member))).collect(),
    })
}

fn result_of(answer: Result<EtcdStatus, MemberError>) -> ProbeResult<EtcdStatus> {
    answer.map_or_else(|error| ProbeResult::Unhealthy(error.to_string()), ProbeResult::Healthy)
}

fn is_plain_text(pod: &Pod) -> bool {
    pod.container.as_ref().is_some_and(|container| container.is_plain_text)
}

/// The name of the node that an endpoint is on, or else the endpoint itself.
fn host_of(picture: &Picture, url: &str) -> String {
    let uri = url.parse::<http::Uri>().unwrap_or_default();
    let host = uri.host().unwrap_or(url).trim_matches(['[', ']']);
    let mut nodes = picture.cluster.iter().flat_map(|cluster| cluster.nodes.values());
    let node = nodes.find(|node| [&node.name, &node.internal_ip, &node.external_ip].iter().any(|it| *it == host));
    node.map_or(url, |node| &node.name).to_owned()
}

fn pod_port(pod: &Pod, default: u16) -> PodPort {
    let port = pod.container.as_ref().and_then(|container| container.port).unwrap_or(default);
    PodPort { namespace: pod.namespace.clone(), pod: pod.name.clone(), port }
}

/// Those on live, ready control-plane nodes. The others count as down unasked, and would only cost a timeout.
fn control_plane_pods(picture: &Picture) -> Vec<&Pod> {
    let Some(cluster) = &picture.cluster else { return Vec::new() };
    let instances =
        picture.groups.iter().filter(|group| group.role.is_control_plane()).flat_map(|group| &group.instances);
    let live = instances
        .filter(|instance| instance.state != InstanceState::Terminating)
        .filter_map(|instance| instance.node.as_ref());
    let nodes: Vec<_> = live.filter(|name| cluster.nodes.get(*name).is_some_and(|node| node.is_ready())).collect();
    cluster
        .pods
        .iter()
        .map(AsRef::as_ref)
        .filter(|pod: &&Pod| pod.container.is_some() && nodes.contains(&&pod.node))
        .collect()
}
