//! A control plane's keys and command lines, the same whether it runs beside the nodes or on them.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::Lab;
use crate::pki::{Authority, Identity};

pub(crate) struct ControlPlane {
    pub name: String,
    /// The lab's address for this cluster's DNS and API.
    pub address: Ipv4Addr,
    pub authority: Authority,
    pub folder: PathBuf,
    /// One, or one of each family with a comma between.
    pub service_ranges: &'static str,
    admin: Identity,
}

impl ControlPlane {
    pub async fn new(lab: &Lab, name: &str) -> Result<Self> {
        let (address, folder) = (lab.add_address().await?, lab.folder(&format!("clusters/{name}"))?);
        let authority = Authority::new("kubernetes-ca")?;
        authority.identity.write(&folder, "ca")?;
        let (own, shared) = (address.to_string(), Lab::ADDRESS.to_string());
        let of_kops = format!("api.internal.{name}");
        let hosts = ["127.0.0.1", "10.96.0.1", &own, &shared, "kubernetes.default", "kubernetes.default.svc", &of_kops];
        authority.issue("kubernetes-master", None, &hosts)?.write(&folder, "apiserver")?;
        let signer = rcgen::KeyPair::generate()?;
        fs::write(folder.join("service-account.key"), signer.serialize_pem())?;
        fs::write(folder.join("service-account.pub"), signer.public_key_pem())?;
        let admin = authority.issue("admin", Some("system:masters"), &[])?;
        let plane = Self { name: name.to_owned(), address, authority, folder, service_ranges: "10.96.0.0/16", admin };
        fs::write(plane.file("kubeconfig"), plane.kubeconfig(plane.api_address())?)?;
        Ok(plane)
    }

    pub fn api_address(&self) -> SocketAddr {
        SocketAddr::from((self.address, 443))
    }

    pub fn file(&self, name: &str) -> String {
        self.folder.join(name).display().to_string()
    }

    /// An administrator's kubeconfig, whose context has the cluster's name.
    pub fn kubeconfig(&self, api: SocketAddr) -> Result<String> {
        let name = &self.name;
        Ok(serde_saphyr::to_string(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": {
                "server": format!("https://{api}"),
                "certificate-authority-data": BASE64_STANDARD.encode(&self.authority.identity.certificate),
            }}],
            "users": [{"name": name, "user": {
                "client-certificate-data": BASE64_STANDARD.encode(&self.admin.certificate),
                "client-key-data": BASE64_STANDARD.encode(&self.admin.key),
            }}],
        }))?)
    }

    /// All but where to listen and how to reach etcd.
    pub fn apiserver_flags(&self) -> Vec<String> {
        vec![
            "--allow-privileged".into(),
            "--authorization-mode=RBAC".into(),
            format!("--client-ca-file={}", self.file("ca.crt")),
            "--kubelet-preferred-address-types=InternalIP".into(),
            "--secure-port=443".into(),
            "--service-account-issuer=https://kubernetes.default.svc".into(),
            format!("--service-account-key-file={}", self.file("service-account.pub")),
            format!("--service-account-signing-key-file={}", self.file("service-account.key")),
            format!("--service-cluster-ip-range={}", self.service_ranges),
            format!("--tls-cert-file={}", self.file("apiserver.crt")),
            format!("--tls-private-key-file={}", self.file("apiserver.key")),
        ]
    }

    /// All but the flags that it has in common with the scheduler.
    pub fn controller_manager_flags(&self) -> Vec<String> {
        vec![
            // It would make the default folder on the machine.
            "--flex-volume-plugin-dir=/run/flex-volumes".into(),
            format!("--root-ca-file={}", self.file("ca.crt")),
            format!("--service-account-private-key-file={}", self.file("service-account.key")),
        ]
    }
}
