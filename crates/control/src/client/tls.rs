//! A client's TLS settings, from the certificates and keys that a kubeconfig gives.

use std::sync::Arc;

use rustls::ClientConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use x509_parser::parse_x509_certificate;

use super::credentials::Identity;
use super::verifier::{Trust, Verifier};
use super::{ClientError, SkippedChecks, p521};

/// The certificates in `pem`, in DER. As in Go, all else in it is passed over. `field` is for the message.
pub fn certificates_in(field: &'static str, pem: &[u8]) -> Result<Vec<Vec<u8>>, ClientError> {
    let found = CertificateDer::pem_slice_iter(pem).map_while(Result::ok).map(|der| der.to_vec());
    let found: Vec<_> = found.filter(|der| parse_x509_certificate(der).is_ok()).collect();
    if found.is_empty() { Err(ClientError::NoCertificate(field)) } else { Ok(found) }
}

/// Without `authorities`, the system's are trusted.
pub(super) fn config(
    authorities: Option<&[Vec<u8>]>,
    identity: Option<&Identity>,
    is_insecure: bool,
    skipped: SkippedChecks,
) -> Result<ClientConfig, ClientError> {
    let provider = Arc::new(p521::provider());
    let trust = match authorities {
        _ if is_insecure => Trust::Anybody,
        Some(authorities) => Trust::given(authorities),
        None => Trust::System(
            rustls_platform_verifier::Verifier::new(Arc::clone(&provider)).map_err(ClientError::NoSystemRoots)?,
        ),
    };
    let verifier = Verifier { trust, skipped, algorithms: provider.signature_verification_algorithms };
    let key = identity.map(|identity| certified_key(identity, &provider)).transpose()?;
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(ClientError::Tls)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match key {
        Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
        None => builder.with_no_client_auth(),
    })
}

/// rustls's own check that the key fits refuses an X.509 v1 certificate, which is for the server to judge.
fn certified_key(identity: &Identity, provider: &CryptoProvider) -> Result<CertifiedKey, ClientError> {
    let chain = certificates_in("client-certificate", &identity.certificates)?;
    let der = PrivateKeyDer::from_pem_slice(&identity.key).map_err(|_| ClientError::NoKey)?;
    let key = match p521::signing_key(&der) {
        Some(key) => key,
        None => provider.key_provider.load_private_key(der).map_err(ClientError::UnsupportedKey)?,
    };
    let leaf = chain.first().and_then(|leaf| parse_x509_certificate(leaf).ok());
    if leaf.zip(key.public_key()).is_some_and(|((_, leaf), public)| leaf.public_key().raw != public.as_ref()) {
        return Err(ClientError::ForeignKey);
    }
    Ok(CertifiedKey::new(chain.into_iter().map(CertificateDer::from).collect(), key))
}
