//! A cluster's certificates and login, read from Secrets in any of their layouts.

mod issue;

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use stanchion_control::write::{DEADLINE, with_timeout};
use stanchion_etcd_client::{Login, Tls};
use x509_parser::extensions::GeneralName;

pub use issue::{CertificateRequest, ROOT_USER, application_user, authority_secret, new_authorities};

use crate::api::{Key, Spec};
use crate::error::fail;
use crate::{Context, Result};

pub type SecretData = BTreeMap<String, Vec<u8>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Peer,
    Server,
    Client,
}

impl Use {
    /// The names of the certificate, key and authority: the old operator's last layout, its first, and cert-manager's.
    fn layouts(self) -> [[String; 3]; 3] {
        let (last, first) = match self {
            Self::Peer => ("peer", "peer"),
            Self::Server => ("server", "client"),
            Self::Client => ("etcd-client", "etcd"),
        };
        [
            [".crt", ".key", "-ca.crt"].map(|ending| format!("{last}{ending}")),
            ["-crt.pem", "-key.pem", "-ca-crt.pem"].map(|ending| format!("{first}{ending}")),
            ["tls.crt", "tls.key", "ca.crt"].map(str::to_owned),
        ]
    }
}

/// One Secret's certificate, key and authority.
#[derive(Clone)]
pub struct Keys {
    pub secret: String,
    pub names: [String; 3],
    pub tls: Tls,
    pub info: CertificateInfo,
}

#[derive(Clone, Debug)]
pub struct CertificateInfo {
    pub not_after: Timestamp,
    pub hosts: Vec<String>,
    /// With etcd's authentication on, this is the user that a client certificate stands for.
    pub common_name: Option<String>,
}

impl Keys {
    pub fn parse(secret: &str, data: &SecretData, used_as: Use) -> Result<Self> {
        let text = |name: &String| data.get(name).map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        let [expected, ..] = used_as.layouts();
        for names in used_as.layouts() {
            if let [Some(certificate), Some(key), Some(ca)] = names.each_ref().map(text) {
                let [name, ..] = &names;
                let info = certificate_info(&certificate)
                    .context(format_args!("{name} in Secret {secret} is not a PEM certificate"))?;
                let tls = Tls { ca, certificate, key, server_name: None };
                return Ok(Self { secret: secret.to_owned(), names, tls, info });
            }
        }
        fail!("Secret {secret} must have the keys {}", expected.join(", "))
    }

    pub async fn fetch(secrets: &Api<Secret>, name: &str, used_as: Use) -> Result<Self> {
        Self::parse(name, &require_secret(secrets, name).await?, used_as)
    }
}

fn certificate_info(pem: &str) -> Option<CertificateInfo> {
    let (_, block) = x509_parser::pem::parse_x509_pem(pem.as_bytes()).ok()?;
    let certificate = block.parse_x509().ok()?;
    let names = certificate.subject_alternative_name().ok()?.into_iter().flat_map(|names| &names.value.general_names);
    let host = |name: &GeneralName| if let GeneralName::DNSName(host) = name { Some((*host).to_owned()) } else { None };
    let not_after = Timestamp::from_second(certificate.validity().not_after.timestamp()).unwrap_or(Timestamp::MAX);
    let common_name = certificate.subject().iter_common_name().find_map(|name| name.as_str().ok()).map(str::to_owned);
    Some(CertificateInfo { not_after, hosts: names.filter_map(host).collect(), common_name })
}

/// A mounted Secret, or a folder like one.
pub fn read_folder(folder: &std::path::Path) -> SecretData {
    let files = std::fs::read_dir(folder).into_iter().flatten().flatten();
    files.filter_map(|file| Some((file.file_name().into_string().ok()?, std::fs::read(file.path()).ok()?))).collect()
}

pub async fn read_secret(secrets: &Api<Secret>, name: &str) -> Result<Option<SecretData>> {
    let secret =
        with_timeout(DEADLINE, secrets.get_opt(name)).await.context(format_args!("cannot read Secret {name}"))?;
    Ok(secret.map(|secret| secret.data.into_iter().flatten().map(|(name, value)| (name, value.0)).collect()))
}

pub async fn require_secret(secrets: &Api<Secret>, name: &str) -> Result<SecretData> {
    read_secret(secrets, name).await?.context(format_args!("Secret {name} does not exist: create it"))
}

/// Reads a Secret with the keys that `kubernetes.io/basic-auth` has.
pub async fn fetch_login(secrets: &Api<Secret>, name: Option<&str>) -> Result<Option<Login>> {
    let Some(name) = name else { return Ok(None) };
    let data = require_secret(secrets, name).await?;
    // A value that was made from a file ends with that file's line break.
    let text = |key: &str| Some(std::str::from_utf8(data.get(key)?).ok()?.trim_end_matches(['\r', '\n']));
    let login = text("username").zip(text("password")).map(|(user, password)| Login::new(user, password));
    login.context(format_args!("Secret {name} must have the keys username and password")).map(Some)
}

/// What a client shows to members.
#[derive(Clone, Debug, Default)]
pub struct ClientCredentials {
    pub tls: Option<Tls>,
    pub login: Option<Login>,
}

impl ClientCredentials {
    /// For a member that is dialled by its address, and whose certificate has this name.
    pub fn expecting(&self, host: &str) -> Self {
        let tls = self.tls.clone().map(|tls| Tls { server_name: Some(host.to_owned()), ..tls });
        Self { tls, login: self.login.clone() }
    }
}

/// The certificates of one cluster, and the operator's login.
#[derive(Clone, Default)]
pub struct Credentials {
    pub peer: Option<Keys>,
    pub server: Option<Keys>,
    pub operator: Option<Keys>,
    pub login: Option<Login>,
}

impl Credentials {
    pub async fn fetch(secrets: &Api<Secret>, spec: &Spec) -> Result<Self> {
        let names = &spec.tls;
        let fetch = async |name: &Option<String>, used_as| match name {
            Some(name) => Keys::fetch(secrets, name, used_as).await.map(Some),
            None => Ok(None),
        };
        // Until the operator has issued its own, it shares the certificate that 0.1.0 issued to the applications.
        let operator = async {
            match &names.operator {
                Some(name) if names.operator != names.client => match read_secret(secrets, name).await? {
                    Some(data) => Keys::parse(name, &data, Use::Client).map(Some),
                    None => fetch(&names.client, Use::Client).await,
                },
                name => fetch(name, Use::Client).await,
            }
        };
        let (peer, server, operator, login) = tokio::join!(
            fetch(&names.peer, Use::Peer),
            fetch(&names.server, Use::Server),
            operator,
            fetch_login(secrets, spec.login_secret.as_deref())
        );
        Ok(Self { peer: peer?, server: server?, operator: operator?, login: login? })
    }

    pub fn of_operator(&self) -> ClientCredentials {
        ClientCredentials { tls: self.operator.as_ref().map(|keys| keys.tls.clone()), login: self.login.clone() }
    }

    /// What the certificates have after `.svc` in members' names, if they leave no choice.
    pub fn domain(&self, key: &Key) -> Option<String> {
        let wildcard = format!("*.{}.{}.svc", key.name, key.namespace);
        let domains = |keys: &Keys| {
            keys.info.hosts.iter().filter_map(|host| Some(host.strip_prefix(&wildcard)?.to_owned())).collect()
        };
        let offered: Vec<Vec<String>> = [&self.peer, &self.server].into_iter().flatten().map(domains).collect();
        offered.first()?.iter().filter(|domain| offered.iter().all(|others| others.contains(domain))).min().cloned()
    }
}
