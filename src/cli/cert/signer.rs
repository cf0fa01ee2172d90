//! Signs certificates with an authority's key, in that authority's name.
//!
//! A certificate chains only if its issuer is the authority's subject, byte for byte. rcgen cannot write every name:
//! it keeps one value of each attribute, and `DC=example, DC=com` has two. So rcgen makes a draft, and the name is put
//! into that before it is signed for good.

use super::failure;
use crate::{err, file_error};
use henge_client::Result;
use rcgen::{CertificateParams, Issuer, KeyIdMethod, KeyPair, PublicKeyData, SignatureAlgorithm, SigningKey};
use rustls::SignatureScheme;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use std::path::Path;
use x509_cert::der::asn1::{Any, BitString};
use x509_cert::der::{self, Decode, Encode};
use x509_cert::ext::pkix::SubjectKeyIdentifier;
use x509_cert::spki::SubjectPublicKeyInfoOwned;
use x509_cert::{Certificate, TbsCertificate};

/// Among a certificate's signed fields, the issuer follows the version, the serial number and the algorithm.
const ISSUER_FIELD: usize = 3;

pub struct Signer {
    key: Box<dyn rustls::sign::Signer>,
    algorithm: &'static SignatureAlgorithm,
    public_key: SubjectPublicKeyInfoOwned,
}

impl Signer {
    /// Reads a key in any of the PEM forms that OpenSSL writes: PKCS #8, PKCS #1 or SEC 1.
    pub fn load(path: &Path) -> Result<Self> {
        let refuse = |problem: &str| err!(INVALID_PARAMETER_VALUE, "cannot use {}: {problem}", path.display());
        let bytes = std::fs::read(path).map_err(|error| {
            file_error("read", path, error).with_hint("bring back the authority's key, or use an empty directory")
        })?;
        if String::from_utf8_lossy(&bytes).lines().any(|line| line.contains("ENCRYPTED") && line.contains(' ')) {
            return Err(refuse("it is encrypted").with_hint("put a decrypted copy there, as `openssl pkey` writes"));
        }
        let key = PrivateKeyDer::from_pem_slice(&bytes).map_err(|_| refuse("it holds no private key in PEM form"))?;

        let unsupported = || refuse("the key must be RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519");
        let key = henge_server::tls::provider().key_provider.load_private_key(key).map_err(|_| unsupported())?;
        let public_key = key.public_key().and_then(|bytes| SubjectPublicKeyInfoOwned::from_der(&bytes).ok());
        let schemes = [
            (SignatureScheme::RSA_PKCS1_SHA256, &rcgen::PKCS_RSA_SHA256),
            (SignatureScheme::ECDSA_NISTP256_SHA256, &rcgen::PKCS_ECDSA_P256_SHA256),
            (SignatureScheme::ECDSA_NISTP384_SHA384, &rcgen::PKCS_ECDSA_P384_SHA384),
            (SignatureScheme::ED25519, &rcgen::PKCS_ED25519),
        ];
        let chosen =
            schemes.into_iter().find_map(|(scheme, algorithm)| Some((key.choose_scheme(&[scheme])?, algorithm)));
        let ((key, algorithm), public_key) = chosen.zip(public_key).ok_or_else(unsupported)?;
        Ok(Self { key, algorithm, public_key })
    }

    pub fn is_key_of(&self, certificate: &Certificate) -> bool {
        certificate.tbs_certificate().subject_public_key_info().subject_public_key == self.public_key.subject_public_key
    }

    /// A certificate for `key`, issued by `authority`, which is this signer's own certificate.
    pub fn certify(
        &self,
        mut parameters: CertificateParams,
        key: &KeyPair,
        authority: &TbsCertificate,
    ) -> Result<CertificateDer<'static>> {
        // OpenSSL passes over an authority whose key identifier is not the one that the certificate names.
        let mut issuer = CertificateParams::default();
        if let Some((_, identifier)) = authority.get_extension::<SubjectKeyIdentifier>().map_err(failure)? {
            issuer.key_identifier_method = KeyIdMethod::PreSpecified(identifier.0.as_bytes().to_vec());
            parameters.use_authority_key_identifier_extension = true;
        }
        let draft = parameters.signed_by(key, &Issuer::new(issuer, self)).map_err(failure)?;

        // A certificate is its signed fields, the algorithm, and the signature.
        let mut parts = Vec::<Any>::from_der(draft.der()).map_err(failure)?;
        parts[0] = with_issuer(&parts[0], authority).map_err(failure)?;
        let signature = self.sign(&parts[0].to_der().map_err(failure)?).map_err(failure)?;
        parts[2] = BitString::from_bytes(&signature).and_then(|bits| Any::encode_from(&bits)).map_err(failure)?;
        Ok(parts.to_der().map_err(failure)?.into())
    }
}

fn with_issuer(fields: &Any, authority: &TbsCertificate) -> der::Result<Any> {
    let mut fields = Vec::<Any>::from_der(&fields.to_der()?)?;
    fields[ISSUER_FIELD] = Any::from_der(&authority.subject().to_der()?)?;
    Any::encode_from(&fields)
}

impl PublicKeyData for Signer {
    fn der_bytes(&self) -> &[u8] {
        self.public_key.subject_public_key.raw_bytes()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.algorithm
    }
}

impl SigningKey for Signer {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.key.sign(message).map_err(|_| rcgen::Error::RemoteKeyError)
    }
}
