//! The labels, annotations, ports and names that other programs see.

pub const CLUSTER_LABEL: &str = "etcd_cluster";
pub const MEMBER_LABEL: &str = "etcd_node";
/// On voters only. The client Service selects by it.
pub const SERVING_LABEL: &str = "etcd.stanchion.dev/serving";
/// Stands for [`CLUSTER_LABEL`] on the pods of a restore, which Services and anti-affinity must not see.
pub const HELPER_LABEL: &str = "etcd.stanchion.dev/helper-of";
/// On the pods of members and seeds alike. The NetworkPolicy selects by it.
pub const MEMBER_OF_LABEL: &str = "etcd.stanchion.dev/member-of";
/// On claims that no member uses. No pod is started on them.
pub const SPARE_LABEL: &str = "etcd.stanchion.dev/spare";

pub const RECORD_ANNOTATION: &str = "etcd.stanchion.dev/record";
pub const VERSION_ANNOTATION: &str = "etcd.version";
pub const TEMPLATE_ANNOTATION: &str = "etcd.stanchion.dev/template";
/// A pod's arguments cannot change, but etcd reads these two through variables each time that it starts.
pub const STATE_ANNOTATION: &str = "etcd.stanchion.dev/initial-state";
pub const PEERS_ANNOTATION: &str = "etcd.stanchion.dev/initial-peers";
/// The nodes that a pod's affinity keeps it off, separated by commas.
pub const AVOIDS_ANNOTATION: &str = "etcd.stanchion.dev/avoids";
/// Without it, cluster-autoscaler never picks a node whose pod has a budget that allows no eviction. With it, the node is
/// tainted, the operator moves the member, and the budget holds the eviction back until then.
pub const SAFE_TO_EVICT_ANNOTATION: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
pub const SCOPE_ANNOTATION: &str = "etcd.database.coreos.com/scope";

/// Keeps a deleted pod until the kubelet's last report on it has been recorded.
pub const EVIDENCE_FINALIZER: &str = "etcd.stanchion.dev/evidence";

pub const DEFAULT_REPOSITORY: &str = "quay.io/coreos/etcd";

pub const CLIENT_PORT: u16 = 2379;
pub const PEER_PORT: u16 = 2380;
pub const METRICS_PORT: u16 = 2381;

/// Where every pod mounts its data volume.
pub const VOLUME_PATH: &str = "/var/etcd";
/// Where etcd's data is in that volume.
pub const DATA_DIR: &str = "/var/etcd/data";
/// Holds a folder for each self-hosted member of a node.
pub const HOST_FOLDER: &str = "/var/lib/stanchion/etcd";

/// With a hyphen and ten characters, a member's name must fit a DNS label.
pub const LONGEST_CLUSTER_NAME: usize = 52;
const SUFFIX_LENGTH: usize = 10;

pub fn client_service(cluster: &str) -> String {
    format!("{cluster}-client")
}

pub fn network_policy(cluster: &str) -> String {
    format!("{cluster}-members")
}

pub fn tls_copy(member: &str) -> String {
    format!("{member}-save-tls")
}

pub fn budget(cluster: &str) -> String {
    format!("{cluster}-members")
}

/// The template fingerprint of a seed's pod. That pod needs the operator's image, so it never counts as up to date.
pub fn seed_template(template: &str) -> String {
    format!("seed-{template}")
}

pub fn member(cluster: &str, seed: u64) -> String {
    // Kubernetes' own alphabet, which spells no words.
    let (alphabet, mut random) = ("bcdfghjklmnpqrstvwxz2456789", fastrand::Rng::with_seed(seed));
    let suffix: String = (0..SUFFIX_LENGTH).filter_map(|_| random.choice(alphabet.bytes())).map(char::from).collect();
    format!("{cluster}-{suffix}")
}

/// Whether either operator could have given a member this name. Early versions of the old one counted: `-0000`.
pub fn is_member(cluster: &str, name: &str) -> bool {
    let suffix = name.strip_prefix(cluster).and_then(|rest| rest.strip_prefix('-'));
    suffix.is_some_and(|suffix| suffix.len() == SUFFIX_LENGTH || suffix.parse::<u32>().is_ok())
}

pub fn survey(member: &str) -> String {
    format!("{member}-survey")
}

/// A pod's host name has at most 63 characters.
pub fn verification(backup: &str) -> String {
    let whole = format!("{backup}-verify");
    let short = || format!("{}-{}", format!("{backup:.52}").trim_end_matches(['.', '-']), crate::fingerprint(backup));
    if whole.len() <= 63 { whole } else { short() }
}

/// A namespace has no dots, so no two clusters share a hold. An annotation's name has at most 63 characters.
pub fn hold(namespace: &str, cluster: &str) -> String {
    let whole = format!("etcd.{namespace}.{cluster}");
    if whole.len() <= 63 { whole } else { format!("{whole:.52}-{}", crate::fingerprint(&whole)) }
}

pub fn url(secure: bool, host: &str, port: u16) -> String {
    let scheme = if secure { "https" } else { "http" };
    if host.contains(':') { format!("{scheme}://[{host}]:{port}") } else { format!("{scheme}://{host}:{port}") }
}

pub fn host_of(url: &str) -> Option<String> {
    Some(url.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).to_owned())
}
