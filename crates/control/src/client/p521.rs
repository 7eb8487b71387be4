//! ECDSA on the curve P-521, which Go has and ring lacks.

use std::sync::{Arc, LazyLock};

use p521::SecretKey;
use p521::ecdsa::signature::Signer as _;
use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::ecdsa::{Signature, SigningKey, VerifyingKey};
use p521::pkcs8::{DecodePrivateKey, EncodePublicKey};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{
    AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer,
    alg_id,
};
use rustls::{SignatureAlgorithm, SignatureScheme, sign};
use sha2::{Digest, Sha256, Sha384, Sha512};

const SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP521_SHA512;

type Algorithm = &'static dyn SignatureVerificationAlgorithm;

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
fn ring() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// ring's, which also verifies P-521 in certificates and in the handshake.
pub(super) fn provider() -> CryptoProvider {
    static ALL: LazyLock<Vec<Algorithm>> = LazyLock::new(|| {
        let ours: [Algorithm; 3] = [&Verification::Sha256, &Verification::Sha384, &Verification::Sha512];
        [ring().signature_verification_algorithms.all, &ours].concat()
    });
    static MAPPING: LazyLock<Vec<(SignatureScheme, &[Algorithm])>> = LazyLock::new(|| {
        const OURS: &[Algorithm] = &[&Verification::Sha512];
        [ring().signature_verification_algorithms.mapping, &[(SCHEME, OURS)]].concat()
    });
    let algorithms = WebPkiSupportedAlgorithms { all: &ALL, mapping: &MAPPING };
    CryptoProvider { signature_verification_algorithms: algorithms, ..ring() }
}

#[derive(Debug)]
enum Verification {
    Sha256,
    Sha384,
    Sha512,
}

impl SignatureVerificationAlgorithm for Verification {
    fn verify_signature(&self, public_key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let hash = match self {
            Self::Sha256 => Sha256::digest(message).to_vec(),
            Self::Sha384 => Sha384::digest(message).to_vec(),
            Self::Sha512 => Sha512::digest(message).to_vec(),
        };
        let key = VerifyingKey::from_sec1_bytes(public_key).map_err(|_| InvalidSignature)?;
        let signature = Signature::from_der(signature).map_err(|_| InvalidSignature)?;
        key.verify_prehash(&hash, &signature).map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        match self {
            Self::Sha256 => alg_id::ECDSA_SHA256,
            Self::Sha384 => alg_id::ECDSA_SHA384,
            Self::Sha512 => alg_id::ECDSA_SHA512,
        }
    }
}

/// `None` for a key of any other kind.
pub(super) fn signing_key(der: &PrivateKeyDer<'_>) -> Option<Arc<dyn sign::SigningKey>> {
    let secret = match der {
        PrivateKeyDer::Pkcs8(der) => SecretKey::from_pkcs8_der(der.secret_pkcs8_der()).ok()?,
        PrivateKeyDer::Sec1(der) => SecretKey::from_sec1_der(der.secret_sec1_der()).ok()?,
        _ => return None,
    };
    let public = secret.public_key().to_public_key_der().ok()?.into_vec();
    Some(Arc::new(Key { secret: secret.into(), public }))
}

/// The library's `Debug` leaves the secret out.
#[derive(Clone, Debug)]
struct Key {
    secret: SigningKey,
    public: Vec<u8>,
}

impl sign::SigningKey for Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn sign::Signer>> {
        offered.contains(&SCHEME).then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        Some(self.public.as_slice().into())
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl sign::Signer for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let signed: Result<Signature, _> = self.secret.try_sign(message);
        Ok(signed.map_err(|error| rustls::Error::General(error.to_string()))?.to_der().as_bytes().to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        SCHEME
    }
}
