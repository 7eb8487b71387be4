//! Certificates: reading them from Secrets in any of their layouts, and issuing them.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use stanchion_control::write::{DEADLINE, with_timeout};
use stanchion_etcd_client::Tls;
use time::OffsetDateTime;
use x509_parser::extensions::GeneralName;

use crate::api::{Key, Spec, names};
use crate::error::fail;
use crate::{Context, Result};

/// Members read their authority once, so it cannot be renewed under them.
const AUTHORITY_VALIDITY: Duration = Duration::from_hours(30 * 365 * 24);
/// For clocks that are behind ours.
const BACKDATING: Duration = Duration::from_mins(5);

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
    Some(CertificateInfo { not_after, hosts: names.filter_map(host).collect() })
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

/// The certificates of one cluster.
#[derive(Clone, Default)]
pub struct Credentials {
    pub peer: Option<Keys>,
    pub server: Option<Keys>,
    pub operator: Option<Keys>,
}

impl Credentials {
    pub async fn fetch(secrets: &Api<Secret>, spec: &Spec) -> Result<Self> {
        let names = &spec.tls;
        let fetch = async |name: &Option<String>, used_as| match name {
            Some(name) => Keys::fetch(secrets, name, used_as).await.map(Some),
            None => Ok(None),
        };
        let (peer, server, operator) = tokio::join!(
            fetch(&names.peer, Use::Peer),
            fetch(&names.server, Use::Server),
            fetch(&names.operator, Use::Client)
        );
        Ok(Self { peer: peer?, server: server?, operator: operator? })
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

/// The Secret with the keys of a cluster's two authorities. Peers have their own, so that no client can pose as one.
pub fn authority_secret(cluster: &str) -> String {
    format!("{cluster}-ca")
}

pub fn new_authorities(key: &Key, now: Timestamp) -> Result<SecretData> {
    let mut data = SecretData::new();
    for name in ["peer-ca", "ca"] {
        let mut params =
            params(&format!("{}/{} {name}", key.namespace, key.name), Vec::new(), now, AUTHORITY_VALIDITY)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let pair = KeyPair::generate().context("cannot make a key")?;
        let certificate = params.self_signed(&pair).context("cannot make an authority")?;
        data.extend([
            (format!("{name}.crt"), certificate.pem().into()),
            (format!("{name}.key"), pair.serialize_pem().into()),
        ]);
    }
    Ok(data)
}

/// What to put in the certificates of one cluster.
pub struct CertificateRequest<'a> {
    pub key: &'a Key,
    pub domain: &'a str,
    pub validity: Duration,
    pub now: Timestamp,
}

impl CertificateRequest<'_> {
    fn hosts(&self, used_as: Use) -> Vec<String> {
        let Key { namespace, name, .. } = self.key;
        let clients = names::client_service(name);
        let in_domains = |service: &str| {
            ["", ".cluster.local", self.domain].map(|domain| format!("{service}.{namespace}.svc{domain}"))
        };
        let short = |service: &str| [service.to_owned(), format!("{service}.{namespace}")];
        let mut hosts = Vec::new();
        if used_as != Use::Client {
            hosts.extend(in_domains(&format!("*.{name}")));
        }
        if used_as == Use::Server {
            hosts.extend(
                [&clients, name].into_iter().flat_map(|service| in_domains(service).into_iter().chain(short(service))),
            );
            hosts.push("localhost".to_owned());
        }
        hosts.sort();
        hosts.dedup();
        hosts
    }

    /// A certificate is renewed when a third of its time is left.
    pub fn is_due(&self, present: &Keys, used_as: Use) -> bool {
        let left = Duration::try_from(present.info.not_after.duration_since(self.now)).unwrap_or_default();
        left < self.validity / 3 || self.hosts(used_as).iter().any(|host| !present.info.hosts.contains(host))
    }

    pub fn issue(&self, authorities: &SecretData, used_as: Use) -> Result<SecretData> {
        let secret = authority_secret(&self.key.name);
        let stem = if used_as == Use::Peer { "peer-ca" } else { "ca" };
        let pem = |ending| {
            let bytes = authorities
                .get(&format!("{stem}{ending}"))
                .context(format_args!("Secret {secret} lacks {stem}{ending}"))?;
            Ok::<_, crate::Error>(String::from_utf8_lossy(bytes).into_owned())
        };
        let (authority, damaged) = (pem(".crt")?, format!("Secret {secret} is damaged"));
        let issuer = Issuer::from_ca_cert_pem(&authority, KeyPair::from_pem(&pem(".key")?).context(&damaged)?)
            .context(&damaged)?;

        // With etcd's authentication on, the name in a client certificate is the user.
        let name = if used_as == Use::Client { "root" } else { &self.key.name };
        let mut hosts = self.hosts(used_as);
        hosts.extend((used_as == Use::Server).then(|| "127.0.0.1".to_owned()));
        let mut params = params(name, hosts, self.now, self.validity)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.extended_key_usages.extend((used_as != Use::Client).then_some(ExtendedKeyUsagePurpose::ServerAuth));
        let pair = KeyPair::generate().context("cannot make a key")?;
        let certificate = params.signed_by(&pair, &issuer).context("cannot sign a certificate")?;
        let [names, ..] = used_as.layouts();
        Ok(names
            .into_iter()
            .zip([certificate.pem(), pair.serialize_pem(), authority].map(String::into_bytes))
            .collect())
    }
}

fn params(name: &str, hosts: Vec<String>, now: Timestamp, validity: Duration) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts).context("cannot name a certificate")?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, format!("{name:.64}"));
    let now = OffsetDateTime::from_unix_timestamp(now.as_second()).context("cannot date a certificate")?;
    (params.not_before, params.not_after) = (now - BACKDATING, now + validity);
    Ok(params)
}
