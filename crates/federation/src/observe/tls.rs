//! A KubeFedCluster's `caBundle` and `disabledTLSValidations`.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{VerifierBuilderError, WebPkiServerVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::api::cluster::TlsCheck;

/// Enough to move the clock into the validity of a certificate and of each of its issuers.
const CLOCK_ADJUSTMENTS: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot set up TLS")]
    Setup(#[source] Error),
    #[error("spec.caBundle is empty, and the system has no CAs")]
    NoSystemRoots(#[source] Error),
    #[error("spec.caBundle: it holds no certificate in PEM")]
    NoCertificate(#[source] VerifierBuilderError),
}

pub fn config(ca_bundle: &[u8], skipped: &[TlsCheck]) -> Result<ClientConfig, TlsError> {
    let provider = provider();
    let builder = ClientConfig::builder_with_provider(Arc::clone(&provider)).with_safe_default_protocol_versions();
    let builder = builder.map_err(TlsError::Setup)?;
    let verifier = Verifier {
        strict: if skipped.contains(&TlsCheck::All) { None } else { Some(strict(ca_bundle, &provider)?) },
        skipped: skipped.to_vec(),
        algorithms: provider.signature_verification_algorithms,
    };
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(rustls::crypto::ring::default_provider()))
}

fn strict(ca_bundle: &[u8], provider: &Arc<CryptoProvider>) -> Result<Arc<dyn ServerCertVerifier>, TlsError> {
    if ca_bundle.is_empty() {
        let system = rustls_platform_verifier::Verifier::new(Arc::clone(provider));
        return Ok(Arc::new(system.map_err(TlsError::NoSystemRoots)?));
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca_bundle).map_while(Result::ok));
    let verifier = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), Arc::clone(provider)).build();
    Ok(verifier.map_err(TlsError::NoCertificate)?)
}

#[derive(Debug)]
struct Verifier {
    strict: Option<Arc<dyn ServerCertVerifier>>,
    skipped: Vec<TlsCheck>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        mut time: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::*;
        let Some(strict) = &self.strict else { return Ok(ServerCertVerified::assertion()) };
        // A certificate out of its time is checked again as of then, since its issuer has not been looked at yet.
        for _ in 0..CLOCK_ADJUSTMENTS {
            time = match strict.verify_server_cert(certificate, intermediates, name, ocsp, time) {
                Err(Error::InvalidCertificate(
                    ExpiredContext { not_after: then, .. } | NotValidYetContext { not_before: then, .. },
                )) if self.skipped.contains(&TlsCheck::ValidityPeriod) => then,
                // The name is checked last, so the chain is good.
                Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
                    if self.skipped.contains(&TlsCheck::SubjectName) =>
                {
                    return Ok(ServerCertVerified::assertion());
                }
                // With the time in it, the message would be new at every probe.
                Err(Error::InvalidCertificate(ExpiredContext { .. })) => return Err(Expired.into()),
                Err(Error::InvalidCertificate(NotValidYetContext { .. })) => return Err(NotValidYet.into()),
                verdict => return verdict,
            };
        }
        Err(Expired.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, date_time_ymd};

    use super::TlsCheck::*;
    use super::*;

    #[test]
    fn each_relaxation_forgives_its_own_fault_and_never_a_foreign_issuer() {
        let authority = || {
            let mut params = CertificateParams::default();
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
        };
        let (ours, foreign) = (authority(), authority());
        let provider = provider();
        let accepts = |skipped: &[TlsCheck], issuer: &CertifiedIssuer<KeyPair>, host: &str, last_year| {
            let mut params = CertificateParams::new([host.to_owned()]).unwrap();
            params.not_after = date_time_ymd(last_year, 1, 1);
            let certificate = params.signed_by(&KeyPair::generate().unwrap(), issuer).unwrap();
            let strict = Some(strict(ours.pem().as_bytes(), &provider).unwrap());
            let verifier =
                Verifier { strict, skipped: skipped.to_vec(), algorithms: provider.signature_verification_algorithms };
            verifier
                .verify_server_cert(certificate.der(), &[], &"api".try_into().unwrap(), &[], UnixTime::now())
                .is_ok()
        };
        for skipped in [&[][..], &[SubjectName], &[ValidityPeriod], &[SubjectName, ValidityPeriod]] {
            assert!(accepts(skipped, &ours, "api", 3000));
            assert_eq!(accepts(skipped, &ours, "other", 3000), skipped.contains(&SubjectName));
            assert_eq!(accepts(skipped, &ours, "api", 2001), skipped.contains(&ValidityPeriod));
            assert_eq!(accepts(skipped, &ours, "other", 2001), skipped.len() == 2);
            assert!(!accepts(skipped, &foreign, "other", 2001) && !accepts(skipped, &foreign, "api", 3000));
        }
    }
}
