//! Makes the authorities and certificates of `spec.TLS.issued`.

use std::time::Duration;

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use time::OffsetDateTime;

use super::{Keys, SecretData, Use};
use crate::api::{Key, names};
use crate::{Context, Result};

/// The user in the operator's own certificate. etcd turns authentication on only if this user exists.
pub const ROOT_USER: &str = "root";
/// Members read their authority once, so it cannot be renewed under them.
const AUTHORITY_VALIDITY: Duration = Duration::from_hours(30 * 365 * 24);
/// For clocks that are behind ours.
const BACKDATING: Duration = Duration::from_mins(5);

/// The user in the certificate for a cluster's applications.
pub fn application_user(cluster: &str) -> String {
    format!("{cluster}-client")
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

    /// With etcd's authentication on, the `common_name` of a client certificate is its user.
    pub fn issue(&self, authorities: &SecretData, used_as: Use, common_name: &str) -> Result<SecretData> {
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

        let mut hosts = self.hosts(used_as);
        hosts.extend((used_as == Use::Server).then(|| "127.0.0.1".to_owned()));
        let mut params = params(common_name, hosts, self.now, self.validity)?;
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
