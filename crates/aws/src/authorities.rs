//! The certificate authorities of `AWS_CA_BUNDLE`, which take the place of the system's.

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::{Error, Result, Service};

const END: &str = "-----END CERTIFICATE-----";

/// Each in PEM and in DER. Only usable ones are kept, since the SDK panics on any other.
pub(crate) struct Authorities(Vec<(String, CertificateDer<'static>)>);

impl Authorities {
    pub fn read(path: &str) -> Result<Self> {
        let unusable = |fault| {
            Error::in_settings(Service::Ec2, format!("the CA bundle {path} (AWS_CA_BUNDLE or ca_bundle) {fault}"))
        };
        let bytes = std::fs::read(path).map_err(|cause| unusable("cannot be read").caused_by(cause))?;
        let usable = |pem: &str| {
            let pem = pem.get(pem.rfind("-----BEGIN ")?..)?;
            let der = CertificateDer::from_pem_slice(pem.as_bytes()).ok()?;
            RootCertStore::empty().add(der.clone()).ok().map(|()| (format!("{pem}\n"), der))
        };
        let found: Vec<_> = String::from_utf8_lossy(&bytes).split_inclusive(END).filter_map(usable).collect();
        if found.is_empty() { Err(unusable("holds no certificate in PEM")) } else { Ok(Self(found)) }
    }

    pub fn pem(&self) -> String {
        self.0.iter().map(|(pem, _)| pem.as_str()).collect()
    }

    pub fn certificates(&self) -> impl Iterator<Item = reqwest::Certificate> {
        self.0.iter().filter_map(|(_, der)| reqwest::Certificate::from_der(der).ok())
    }
}
