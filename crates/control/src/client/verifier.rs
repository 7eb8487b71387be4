//! Checks a server's certificate.
//!
//! webpki does so, but for two kinds that Go takes and it does not: a certificate that is itself among the given
//! authorities, and one of theirs that is marked as an authority too, as `openssl req -x509` marks all that it makes.
//! Their dates, purpose and name are checked like any other's, and the server must prove that it has the key.

use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, TrustAnchor, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_parser::asn1_rs::{Any, FromDer};
use x509_parser::certificate::X509Certificate;
use x509_parser::time::ASN1Time;
use x509_parser::x509::X509Version;

/// Enough to move the clock into the validity of a certificate and of each of its issuers.
const CLOCK_ADJUSTMENTS: usize = 4;

/// The checks that a KubeFedCluster can turn off one by one. The issuer is checked all the same.
#[derive(Clone, Copy, Debug, Default)]
pub struct SkippedChecks {
    pub name: bool,
    pub dates: bool,
}

#[derive(Debug)]
pub(super) enum Trust {
    Anybody,
    System(rustls_platform_verifier::Verifier),
    Given { certificates: Vec<Vec<u8>>, issuers: RootCertStore },
}

impl Trust {
    /// One that is not an authority's vouches only for itself.
    pub fn given(certificates: &[Vec<u8>]) -> Self {
        let may_issue = |der: &&Vec<u8>| parse(der).is_ok_and(|it| it.is_ca() || it.version() == X509Version::V1);
        let mut issuers = RootCertStore::empty();
        issuers.add_parsable_certificates(certificates.iter().filter(may_issue).map(|der| der.as_slice().into()));
        Self::Given { certificates: certificates.to_vec(), issuers }
    }
}

#[derive(Debug)]
pub(super) struct Verifier {
    pub trust: Trust,
    pub skipped: SkippedChecks,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// The name is checked last, so an error about it says that all else is good.
    fn check(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        time: UnixTime,
    ) -> Result<(), Error> {
        let (certificates, issuers) = match &self.trust {
            Trust::Anybody => return Ok(()),
            Trust::System(system) => return system.verify_server_cert(der, intermediates, name, &[], time).map(drop),
            Trust::Given { certificates, issuers } => (certificates, issuers),
        };
        // This refuses a critical extension that it does not know.
        let parsed = ParsedCertificate::try_from(der)?;
        let certificate = parse(der)?;
        if certificates.iter().any(|given| given == der.as_ref()) {
            check_dates_and_purpose(&certificate, time)?;
        } else if certificate.is_ca() {
            if !issuers.roots.iter().any(|issuer| self.has_signed(issuer, der, &certificate).is_some()) {
                return Err(CertificateError::UnknownIssuer.into());
            }
            check_dates_and_purpose(&certificate, time)?;
        } else {
            verify_server_cert_signed_by_trust_anchor(&parsed, issuers, intermediates, time, self.algorithms.all)?;
        }
        verify_server_name(&parsed, name)
    }

    /// An issuer with name constraints never counts, since only webpki can apply them.
    fn has_signed(&self, issuer: &TrustAnchor, der: &[u8], certificate: &X509Certificate) -> Option<()> {
        let (_, issuer_name) = Any::from_der(certificate.issuer().as_raw()).ok()?;
        if issuer.name_constraints.is_some() || issuer.subject.as_ref() != issuer_name.data {
            return None;
        }
        let (after_signed_part, _) = Any::from_der(Any::from_der(der).ok()?.1.data).ok()?;
        let (_, signature_kind) = Any::from_der(after_signed_part).ok()?;
        let (after_key_kind, key_kind) = Any::from_der(issuer.subject_public_key_info.as_ref()).ok()?;
        // A bit string begins with its number of unused bits.
        let key = Any::from_der(after_key_kind).ok()?.1.data.strip_prefix(&[0])?;
        let algorithm = self.algorithms.all.iter().find(|algorithm| {
            *algorithm.public_key_alg_id() == *key_kind.data && *algorithm.signature_alg_id() == *signature_kind.data
        })?;
        algorithm.verify_signature(key, certificate.tbs_certificate.as_ref(), &certificate.signature_value.data).ok()
    }
}

fn parse(der: &[u8]) -> Result<X509Certificate<'_>, Error> {
    Ok(X509Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?.1)
}

fn check_dates_and_purpose(certificate: &X509Certificate, time: UnixTime) -> Result<(), CertificateError> {
    let unix =
        |date: ASN1Time| UnixTime::since_unix_epoch(Duration::from_secs(date.timestamp().try_into().unwrap_or(0)));
    let (not_before, not_after) = (unix(certificate.validity().not_before), unix(certificate.validity().not_after));
    let purposes = certificate.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?;
    if time < not_before {
        Err(CertificateError::NotValidYetContext { time, not_before })
    } else if time > not_after {
        Err(CertificateError::ExpiredContext { time, not_after })
    } else if purposes.is_some_and(|purposes| !purposes.value.server_auth && !purposes.value.any) {
        Err(CertificateError::InvalidPurpose)
    } else {
        Ok(())
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        mut time: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::*;
        // A certificate out of its time is checked again as of then, since its issuer has not been looked at yet.
        for _ in 0..CLOCK_ADJUSTMENTS {
            time = match self.check(certificate, intermediates, name, time) {
                Err(Error::InvalidCertificate(
                    ExpiredContext { not_after: then, .. } | NotValidYetContext { not_before: then, .. },
                )) if self.skipped.dates => then,
                Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
                    if self.skipped.name =>
                {
                    return Ok(ServerCertVerified::assertion());
                }
                // With the time in it, the message would be new at every attempt.
                Err(Error::InvalidCertificate(ExpiredContext { .. })) => return Err(Expired.into()),
                Err(Error::InvalidCertificate(NotValidYetContext { .. })) => return Err(NotValidYet.into()),
                verdict => return verdict.map(|()| ServerCertVerified::assertion()),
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
        match self.trust {
            // Anybody's key will do, and webpki cannot read an X.509 v1 certificate.
            Trust::Anybody => Ok(HandshakeSignatureValid::assertion()),
            _ => verify_tls12_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.trust {
            Trust::Anybody => Ok(HandshakeSignatureValid::assertion()),
            _ => verify_tls13_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, date_time_ymd};

    use super::*;

    #[test]
    fn each_skipped_check_forgives_its_own_fault_and_never_a_foreign_issuer() {
        let marked = IsCa::Ca(BasicConstraints::Unconstrained);
        // Both have the same name.
        let [ours, foreign] = [(); 2].map(|()| {
            let mut params = CertificateParams::default();
            params.is_ca = marked;
            CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
        });
        let algorithms = super::super::p521::provider().signature_verification_algorithms;
        for (is_ca, is_pinned) in [(IsCa::NoCa, false), (marked, false), (IsCa::NoCa, true), (marked, true)] {
            for (name, dates) in [(false, false), (true, false), (false, true), (true, true)] {
                let accepts = |issuer: &CertifiedIssuer<KeyPair>, host: &str, last_year| {
                    let mut params = CertificateParams::new([host.to_owned()]).unwrap();
                    (params.is_ca, params.not_after) = (is_ca, date_time_ymd(last_year, 1, 1));
                    let key = KeyPair::generate().unwrap();
                    let presented = params.signed_by(&key, issuer).unwrap();
                    let is_given = is_pinned && std::ptr::eq(issuer, &ours);
                    let trust = Trust::given(&[if is_given { presented.der() } else { ours.der() }.to_vec()]);
                    let verifier = Verifier { trust, skipped: SkippedChecks { name, dates }, algorithms };
                    let name = "api".try_into().unwrap();
                    verifier.verify_server_cert(presented.der(), &[], &name, &[], UnixTime::now()).is_ok()
                };
                assert!(accepts(&ours, "api", 3000));
                assert_eq!(accepts(&ours, "other", 3000), name);
                assert_eq!(accepts(&ours, "api", 2001), dates);
                assert_eq!(accepts(&ours, "other", 2001), name && dates);
                assert!(!accepts(&foreign, "other", 2001) && !accepts(&foreign, "api", 3000));
            }
        }
    }
}
