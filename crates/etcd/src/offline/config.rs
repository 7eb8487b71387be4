//! The static pods that restore and run a member on this node.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::EnvVar;
use serde_json::{Value, json};

use super::POLL;
use super::stop::is_in_use;
use crate::api::Key;
use crate::api::names::{
    self, CLIENT_PORT, DATA_DIR, MEMBER_LABEL, PEER_PORT, SERVING_LABEL, VERSION_ANNOTATION, VOLUME_PATH,
};
use crate::error::fail;
use crate::manifest::{self, DATA_VOLUME, Launch, PEER_TLS, SERVER_TLS, merged, without_nulls};
use crate::snapshot::create_private;
use crate::snapshot::data_dir::{DataDir, StoredMember};
use crate::tls::{Credentials, Keys, Use, read_folder};
use crate::version::Version;
use crate::{Context, Result};

/// How to run etcd on this node.
pub struct StaticPodConfig {
    pub cluster: Key,
    pub image: String,
    pub version: Version,
    pub manifests: PathBuf,
    /// Has `peer.crt`, `server.crt` or both, with their keys and authorities.
    pub tls_dir: Option<PathBuf>,
    pub env: Vec<EnvVar>,
    /// Names and their addresses, for peers that are known by name while DNS is down.
    pub hosts: Vec<(String, String)>,
}

/// A member that is yet to be restored.
pub(super) struct NewMember {
    pub name: String,
    pub folder: PathBuf,
    pub dns_name: String,
    peer_url: String,
    client_url: String,
}

impl NewMember {
    /// Where the snapshot must be put.
    pub fn snapshot(&self) -> PathBuf {
        self.folder.join("snapshot.db")
    }

    pub fn serves_tls(&self) -> bool {
        self.client_url.starts_with("https:")
    }
}

impl StaticPodConfig {
    pub(super) fn credentials(&self) -> Credentials {
        let files = self.tls_dir.as_deref().map(read_folder).unwrap_or_default();
        // The files are mounted as they are, so only the layout with etcd's own names will do.
        let keys = |used_as| {
            Keys::parse("", &files, used_as)
                .ok()
                .filter(|keys| keys.names.iter().all(|name| !name.starts_with("tls.") && !name.ends_with(".pem")))
        };
        Credentials { peer: keys(Use::Peer), server: keys(Use::Server), operator: keys(Use::Client), login: None }
    }

    /// Fails if the member used TLS in a way that the certificates at hand do not allow.
    pub fn check(&self, member: &StoredMember) -> Result<()> {
        let Credentials { peer, server, .. } = self.credentials();
        for (urls, keys, stem) in [(&member.peer_urls, peer, "peer"), (&member.client_urls, server, "server")] {
            if keys.is_none() && urls.iter().any(|url| url.starts_with("https:")) {
                fail!("the cluster uses TLS: give --tls-dir, a folder with {stem}.crt, {stem}.key and {stem}-ca.crt");
            }
        }
        Ok(())
    }

    pub(super) fn new_member(&self, address: &str, parent: &Path) -> NewMember {
        let (Key { namespace, name: cluster, .. }, credentials) = (&self.cluster, self.credentials());
        let name = names::member(cluster, fastrand::u64(..));
        let dns_name =
            format!("{name}.{cluster}.{namespace}.svc{}", credentials.domain(&self.cluster).unwrap_or_default());
        let url = |keys: &Option<Keys>, port| {
            names::url(keys.is_some(), if keys.is_some() { &dns_name } else { address }, port)
        };
        let (peer_url, client_url) = (url(&credentials.peer, PEER_PORT), url(&credentials.server, CLIENT_PORT));
        NewMember { folder: parent.join(format!("{namespace}-{name}")), name, dns_name, peer_url, client_url }
    }

    /// As `--env` sets it, or etcd's default.
    pub(super) fn quota_bytes(&self) -> i64 {
        let variable = self.env.iter().rfind(|variable| variable.name == "ETCD_QUOTA_BACKEND_BYTES");
        variable.and_then(|it| it.value.as_ref()?.parse().ok()).filter(|&bytes| bytes > 0).unwrap_or(2 << 30)
    }

    pub fn manifest(&self) -> PathBuf {
        self.manifests.join(format!("stanchion-{}-{}.json", self.cluster.namespace, self.cluster.name))
    }

    fn launch<'a>(&'a self, name: &'a str, data_dir: &'a str, peer_url: &str, client_url: &str) -> Launch<'a> {
        Launch {
            name,
            image: self.image.clone(),
            version: &self.version,
            data_dir,
            peer_url: peer_url.to_owned(),
            client_url: client_url.to_owned(),
            peers: "",
            state: "existing",
            trusts_peer_names: true,
            env: &self.env,
            host_address: Some(self.own_address(peer_url)),
        }
    }

    /// The address in the member's peer URL, or that of the name in it.
    fn own_address(&self, peer_url: &str) -> String {
        let host = names::host_of(peer_url).unwrap_or_default();
        let known = self.hosts.iter().find(|(name, _)| *name == host).map_or(host, |(_, address)| address.clone());
        Some(known).filter(|it| it.parse::<std::net::IpAddr>().is_ok()).unwrap_or_else(|| manifest::POD_IP.to_owned())
    }

    /// Has the kubelet run etcd's restore tool on the new member's snapshot. No member is touched.
    pub(super) async fn restore(&self, new_member: &NewMember, timeout: Duration) -> Result<()> {
        let launch = self.launch(&new_member.name, DATA_DIR, &new_member.peer_url, &new_member.client_url);
        // The kubelet makes this folder when it starts the second container, and so only after the first succeeded.
        let signal = json!({"volumeMounts": [{"name": DATA_VOLUME, "mountPath": "/restored", "subPath": "restored"}]});
        let spec = json!({
            "restartPolicy": "Never",
            "initContainers": [launch.restore(&format!("{VOLUME_PATH}/snapshot.db"), DATA_DIR)],
            "containers": [merged(launch.trial("done"), signal)],
        });
        let (name, path) = (format!("{}-restore", new_member.name), self.manifest().with_extension("restore.json"));
        self.write(&path, &name, &new_member.folder, Some(&new_member.dns_name), json!({"spec": spec}))?;
        let (deadline, signal) = (Instant::now() + timeout, new_member.folder.join("restored"));
        while !signal.exists() && Instant::now() < deadline {
            tokio::time::sleep(POLL).await;
        }
        fs::remove_file(&path).context(format_args!("cannot remove {}", path.display()))?;
        if !signal.exists() {
            fail!(
                "the kubelet did not restore the snapshot within {}s, and no member was touched: check that it runs, \
                 reads {} and has image {}; its log names pod {name}",
                timeout.as_secs(),
                self.manifests.display(),
                self.image
            );
        }
        fs::remove_file(new_member.snapshot()).context("cannot remove the snapshot")
    }

    pub(super) fn start(&self, new_member: &NewMember) -> Result<()> {
        let NewMember { name, folder, dns_name, peer_url, client_url } = new_member;
        let labels = merged(manifest::labels(&self.cluster.name), json!({MEMBER_LABEL: name, SERVING_LABEL: "true"}));
        let pod = json!({
            "metadata": {"labels": labels, "annotations": {VERSION_ANNOTATION: self.version}},
            "spec": {"containers": [with_request(self.launch(name, DATA_DIR, peer_url, client_url).member())]},
        });
        self.write(&self.manifest(), name, folder, Some(dns_name), pod)
    }

    /// Runs a member as it was, under no label, until its own pod can take over.
    pub fn restart(&self, data: &DataDir, member: &StoredMember) -> Result<()> {
        if is_in_use(data) {
            fail!("etcd is running on {} already", data.member.display());
        }
        let folder = data.member.parent().filter(|_| data.member.ends_with("member"));
        let folder = folder.context("this data was set aside by a recovery: it is of the old cluster")?;
        let peer_url = member.peer_urls.first().context("this member never joined its cluster")?;
        let host = names::host_of(peer_url).context(format_args!("the member's peer URL {peer_url} has no host"))?;
        // From 3.4, the database lacks what a member announces when it starts: its name and its client URLs.
        let name = Some(member.name.clone()).filter(|name| !name.is_empty()).or_else(|| self.name_in_path(folder));
        let name =
            name.context("cannot tell the member's name: give its own folder, NAMESPACE-MEMBER, as --data-dir")?;
        let client_url = member.client_urls.first().cloned();
        let client_url =
            client_url.unwrap_or_else(|| names::url(self.credentials().server.is_some(), &host, CLIENT_PORT));
        let pod = json!({"spec": {"containers": [with_request(self.launch(&name, VOLUME_PATH, peer_url, &client_url).member())]}});
        let own_name = Some(host).filter(|host| host.parse::<std::net::IpAddr>().is_err());
        self.write(&self.manifest(), &format!("{name}-restart"), folder, own_name.as_deref(), pod)
    }

    /// Either operator names a member's folder after its namespace and its name.
    fn name_in_path(&self, folder: &Path) -> Option<String> {
        let Key { namespace, name: cluster, .. } = &self.cluster;
        folder.canonicalize().ok()?.ancestors().find_map(|folder| {
            let name = folder.file_name()?.to_str()?.strip_prefix(namespace)?.strip_prefix('-')?;
            names::is_member(cluster, name).then(|| name.to_owned())
        })
    }

    fn write(&self, path: &Path, name: &str, folder: &Path, own_name: Option<&str>, pod: Value) -> Result<()> {
        let on_host = |name, path: &Path| {
            Ok::<_, crate::Error>(
                json!({"name": name, "hostPath": {"path": path.canonicalize().context(path.display())?}}),
            )
        };
        let mut volumes = vec![on_host(DATA_VOLUME, folder)?];
        for (dir, mount) in self.tls_dir.iter().flat_map(|dir| [(dir, PEER_TLS), (dir, SERVER_TLS)]) {
            volumes.push(on_host(mount.volume, dir)?);
        }
        let hosts = self
            .hosts
            .iter()
            .map(|(name, ip)| (name.as_str(), ip.as_str()))
            .chain(own_name.map(|name| (name, "127.0.0.1")));
        let common = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": self.cluster.namespace},
            "spec": {
                "hostNetwork": true,
                "dnsPolicy": "ClusterFirstWithHostNet",
                "hostAliases": hosts.map(|(name, ip)| json!({"ip": ip, "hostnames": [name]})).collect::<Value>(),
                "priorityClassName": "system-node-critical",
                "volumes": volumes,
            },
        });
        // The kubelet skips a name that begins with a dot, and so never reads half a file.
        let draft = self.manifests.join(".stanchion.part");
        let written = create_private(&draft)
            .and_then(|mut file| writeln!(file, "{:#}", without_nulls(merged(common, pod))))
            .and_then(|()| fs::rename(&draft, path));
        written.context(format_args!("cannot write {}", path.display()))
    }
}

/// Also keeps a LimitRange from giving the mirror pod another class than the pod, which would leave it without status.
fn with_request(container: Value) -> Value {
    merged(container, json!({"resources": {"requests": {"cpu": "100m"}}}))
}
