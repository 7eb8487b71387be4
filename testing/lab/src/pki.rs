//! Certificate authorities.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

use crate::process::output;

/// A certificate and its private key, in PEM.
#[derive(Clone)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Identity {
    /// Writes `NAME.crt` and `NAME.key`.
    pub fn write(&self, folder: &Path, name: &str) -> Result<()> {
        fs::write(folder.join(format!("{name}.crt")), &self.certificate)?;
        Ok(fs::write(folder.join(format!("{name}.key")), &self.key)?)
    }
}

pub struct Authority {
    /// Its key is RSA in PKCS #1, as kops keeps it.
    pub identity: Identity,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn new(name: &str) -> Result<Self> {
        // ring signs with RSA keys but cannot make one.
        let pkcs8 = output(Command::new("openssl").args(["genpkey", "-algorithm", "RSA"]))?;
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, &pkcs8)?;
        let pkcs1 = output(Command::new("openssl").args(["rsa", "-traditional", "-in"]).arg(file.path()))?;

        let key = KeyPair::from_pem(&pkcs8)?;
        let mut params = params(name, &[])?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let identity = Identity { certificate: params.self_signed(&key)?.pem(), key: pkcs1 };
        Ok(Self { identity, issuer: Issuer::new(params, key) })
    }

    /// An identity for a client, or a server at these hosts, that Kubernetes takes for a member of `group`.
    pub fn issue(&self, name: &str, group: Option<&str>, hosts: &[&str]) -> Result<Identity> {
        let mut params = params(name, hosts)?;
        if let Some(group) = group {
            params.distinguished_name.push(DnType::OrganizationName, group);
        }
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate()?;
        Ok(Identity { certificate: params.signed_by(&key, &self.issuer)?.pem(), key: key.serialize_pem() })
    }
}

fn params(name: &str, hosts: &[&str]) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts.iter().map(|&host| host.to_owned()).collect::<Vec<_>>())?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}
