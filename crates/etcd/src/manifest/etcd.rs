//! The containers that run etcd's own programs. They use no shell, which etcd's images no longer have.

use k8s_openapi::api::core::v1::EnvVar;
use serde_json::{Value, json};

use super::merged;
use crate::api::names::VOLUME_PATH;
use crate::api::names::{self, CLIENT_PORT, METRICS_PORT, PEER_PORT};
use crate::version::Version;

const ETCD: &str = "/usr/local/bin/etcd";
const LOOPBACK: &str = "127.0.0.1";
/// The kubelet expands this. On the host's network it is the node's internal address.
pub const POD_IP: &str = "$(POD_IP)";
pub const DATA_VOLUME: &str = "etcd-data";

/// Where a pod finds `STEM.crt`, `STEM.key` and `STEM-ca.crt`.
#[derive(Clone, Copy)]
pub struct Mount {
    pub volume: &'static str,
    pub path: &'static str,
    pub stem: &'static str,
}

pub const PEER_TLS: Mount = Mount { volume: "member-peer-tls", path: "/etc/etcdtls/member/peer-tls", stem: "peer" };
pub const SERVER_TLS: Mount =
    Mount { volume: "member-server-tls", path: "/etc/etcdtls/member/server-tls", stem: "server" };

/// How one member is started.
pub struct Launch<'a> {
    pub name: &'a str,
    pub image: String,
    pub version: &'a Version,
    pub data_dir: &'a str,
    pub peer_url: String,
    pub client_url: String,
    /// `NAME=URL,` for each other member.
    pub peers: &'a str,
    /// `new` or `existing`.
    pub state: &'a str,
    /// Accept a peer's certificate without looking its address up in DNS.
    pub trusts_peer_names: bool,
    pub env: &'a [EnvVar],
    /// On the host's network: the address to listen on beside loopback, as it is written in a URL.
    pub host_address: Option<String>,
}

impl Launch<'_> {
    fn is_set(&self, variable: &str) -> bool {
        self.env.iter().any(|it| it.name == variable)
    }

    fn has_metrics_port(&self) -> bool {
        self.version.has_metrics_port() && !self.is_set("ETCD_LISTEN_METRICS_URLS")
    }

    fn identity(&self) -> Vec<(String, String)> {
        let Self { name, peer_url, peers, .. } = self;
        let flags = [
            ("name", (*name).to_owned()),
            ("initial-advertise-peer-urls", peer_url.clone()),
            ("initial-cluster", format!("{peers}{name}={peer_url}")),
            ("initial-cluster-token", (*name).to_owned()),
        ];
        flags.map(|(flag, value)| (flag.to_owned(), value)).into()
    }

    fn listen_urls(&self, secure: bool, port: u16) -> String {
        let url = |host| names::url(secure, host, port);
        match self.host_address.as_deref() {
            None => url("0.0.0.0"),
            Some(LOOPBACK) => url(LOOPBACK),
            Some(address) => format!("{},{}", url(address), url(LOOPBACK)),
        }
    }

    fn command(&self) -> Vec<String> {
        let (peer_tls, client_tls) = (self.peer_url.starts_with("https:"), self.client_url.starts_with("https:"));
        let mut flags = self.identity();
        let mut set = |flag: &str, value: &str| flags.push((flag.to_owned(), value.to_owned()));
        set("initial-cluster-state", self.state);
        set("data-dir", self.data_dir);
        set("advertise-client-urls", &self.client_url);
        set("listen-client-urls", &self.listen_urls(client_tls, CLIENT_PORT));
        set("listen-peer-urls", &self.listen_urls(peer_tls, PEER_PORT));
        if self.has_metrics_port() {
            set("listen-metrics-urls", &self.listen_urls(false, METRICS_PORT));
        }
        // So that a member which returns does not depose the leader. Later versions default to it.
        if self.version.minor == 4 {
            set("pre-vote", "true");
        }
        for (is_on, prefix, Mount { path, stem, .. }) in [(peer_tls, "peer-", PEER_TLS), (client_tls, "", SERVER_TLS)] {
            if is_on {
                set(&format!("{prefix}client-cert-auth"), "true");
                set(&format!("{prefix}trusted-ca-file"), &format!("{path}/{stem}-ca.crt"));
                set(&format!("{prefix}cert-file"), &format!("{path}/{stem}.crt"));
                set(&format!("{prefix}key-file"), &format!("{path}/{stem}.key"));
            }
        }
        match self.version.minor {
            _ if !(peer_tls && self.trusts_peer_names) => {}
            ..4 => {}
            4 | 5 => set("experimental-peer-skip-client-san-verification", "true"),
            6.. => set("peer-skip-client-san-verification", "true"),
        }
        // From 3.4, a flag that is also given as a variable is fatal.
        flags.retain(|(flag, _)| !self.is_set(&format!("ETCD_{}", flag.to_uppercase().replace('-', "_"))));
        arguments(&[ETCD], flags)
    }

    /// There is no liveness probe: a member that lacks a quorum gains nothing from a restart.
    fn readiness_probe(&self) -> Value {
        // Clients must still get through under NOSPACE, to delete keys.
        let health = |port| json!({"httpGet": {"port": port, "path": "/health?exclude=NOSPACE"}, "periodSeconds": 1});
        let check = if self.has_metrics_port() {
            health(METRICS_PORT)
        } else if self.client_url.starts_with("https:") {
            json!({"tcpSocket": {"port": CLIENT_PORT}, "periodSeconds": 2})
        } else {
            health(CLIENT_PORT)
        };
        merged(check, json!({"timeoutSeconds": 3, "failureThreshold": 3}))
    }

    fn container(&self, name: &str, command: Vec<String>) -> Value {
        json!({
            "name": name,
            "image": self.image,
            "command": command,
            "volumeMounts": [{"name": DATA_VOLUME, "mountPath": VOLUME_PATH}],
            "terminationMessagePolicy": "FallbackToLogsOnError",
        })
    }

    pub fn member(&self) -> Value {
        let mount = |url: &String, Mount { volume: name, path, .. }| {
            url.starts_with("https:").then(|| json!({"name": name, "mountPath": path, "readOnly": true}))
        };
        let mounts = [mount(&self.peer_url, PEER_TLS), mount(&self.client_url, SERVER_TLS)];
        let pod_ip = json!({"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}});
        let env = merged(json!(self.env), json!([pod_ip]));
        let more = json!({"env": env, "volumeMounts": mounts, "readinessProbe": self.readiness_probe()});
        merged(self.container("etcd", self.command()), more)
    }

    /// Does nothing, and so shows that the image runs on its node.
    pub fn trial(&self, name: &str) -> Value {
        self.container(name, vec![ETCD.to_owned(), "--version".to_owned()])
    }

    /// Makes a data directory for a cluster of this one member. The snapshot has been checked, and has no checksum.
    pub fn restore(&self, snapshot: &str, data_dir: &str) -> Value {
        let mut flags = self.identity();
        flags.extend([("data-dir".to_owned(), data_dir.to_owned()), ("skip-hash-check".to_owned(), "true".to_owned())]);
        let command = arguments(&[self.version.restore_tool(), "snapshot", "restore", snapshot], flags);
        merged(self.container("restore", command), json!({"env": [{"name": "ETCDCTL_API", "value": "3"}]}))
    }
}

fn arguments(words: &[&str], flags: Vec<(String, String)>) -> Vec<String> {
    words
        .iter()
        .map(|&word| word.to_owned())
        .chain(flags.into_iter().map(|(flag, value)| format!("--{flag}={value}")))
        .collect()
}
