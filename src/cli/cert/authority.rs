//! The authority in a directory: its key, and the chain from its certificate up to a root.
//!
//! It may be Henge's own or the user's. What it issues is verified as a node would verify it, so that an authority
//! which cannot serve is refused here, and not at the first connection.

use super::signer::Signer;
use super::{Identity, failure};
use crate::err;
use henge_client::{Error, Result};
use henge_server::tls;
use rcgen::{CertificateParams, KeyPair};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use x509_cert::der::oid::db::rfc5280::{ID_KP_CLIENT_AUTH, ID_KP_SERVER_AUTH};
use x509_cert::der::{self, Decode};
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, SubjectKeyIdentifier,
};
use x509_cert::{Certificate, TbsCertificate, Version};

pub struct Authority {
    signer: Signer,
    /// The signer's certificate first, and the root last. They may be the same one.
    chain: Vec<Link>,
    path: PathBuf,
}

struct Link {
    encoded: CertificateDer<'static>,
    certificate: Certificate,
}

impl Authority {
    /// Reads `ca.key` and `ca.crt`. The second may hold other certificates too, in any order.
    pub fn load(directory: &Path) -> Result<Self> {
        let (signer, path) = (Signer::load(&directory.join("ca.key"))?, directory.join("ca.crt"));
        let mut others = read_links(&path)?;
        // Of a certificate and its renewal, the renewal is found first.
        others.sort_by_key(|link| std::cmp::Reverse(link.expiry()));

        let own = others.iter().position(|link| signer.is_key_of(&link.certificate));
        let own = own.ok_or_else(|| unusable(&path, "none of its certificates belongs to ca.key"))?;
        let mut chain = vec![others.remove(own)];
        while let Some(last) = chain.last().filter(|last| !last.is_issued_by(last)) {
            let Some(issuer) = others.iter().position(|link| last.is_issued_by(link)) else {
                let (subject, issuer) = (last.fields().subject(), last.fields().issuer());
                return Err(unusable(&path, format!("\"{subject}\" is an intermediate, and \"{issuer}\" is missing"))
                    .with_hint("add the certificates above it to the file, up to the root"));
            };
            chain.push(others.remove(issuer));
        }

        for (authorities_below, link) in chain.iter().enumerate() {
            if let Some(defect) = link.defect(authorities_below).map_err(|error| unusable(&path, error))? {
                return Err(unusable(&path, format!("\"{}\" {defect}", link.fields().subject())));
            }
        }
        Ok(Self { signer, chain, path })
    }

    /// When the first certificate of the chain expires.
    pub fn expiry(&self) -> SystemTime {
        self.chain.iter().map(Link::expiry).min().expect("a chain has a certificate")
    }

    /// The certificate is followed by any intermediates, so that a client needs only the root.
    pub fn issue(&self, parameters: CertificateParams) -> Result<Identity> {
        let key = KeyPair::generate().map_err(failure)?;
        let certificate = self.signer.certify(parameters, &key, self.chain[0].fields())?;
        let (root, intermediates) = self.chain.split_last().expect("a chain has a certificate");
        let intermediates = Vec::from_iter(intermediates.iter().map(|link| link.encoded.clone()));
        verify(&certificate, &intermediates, &root.encoded).map_err(|error| {
            let refusal = unusable(&self.path, format!("what it signs would not be trusted ({error})"));
            match error.to_string().contains("NameConstraint") {
                true => refusal.with_hint("its name constraints must allow henge.invalid, loopback and the --hosts"),
                false => refusal,
            }
        })?;

        let blocks = [&certificate].into_iter().chain(&intermediates).map(|der| pem::Pem::new("CERTIFICATE", &der[..]));
        let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        let certificate = blocks.map(|block| pem::encode_config(&block, style)).collect();
        Ok(Identity { certificate, key: key.serialize_pem() })
    }
}

fn read_links(path: &Path) -> Result<Vec<Link>> {
    let mut links = Vec::new();
    for encoded in CertificateDer::pem_file_iter(path).map_err(|error| unusable(path, error))? {
        let encoded = encoded.map_err(|error| unusable(path, error))?;
        let certificate = Certificate::from_der(&encoded).map_err(|error| unusable(path, error))?;
        links.push(Link { encoded, certificate });
    }
    if links.is_empty() {
        return Err(unusable(path, "it holds no certificate in PEM form"));
    }
    Ok(links)
}

/// Checks signatures and name constraints, as for a client's certificate. A node's is one too.
fn verify(
    certificate: &CertificateDer<'_>,
    intermediates: &[CertificateDer<'_>],
    root: &CertificateDer<'_>,
) -> Result<(), Box<dyn std::error::Error>> {
    let mut roots = RootCertStore::empty();
    roots.add(root.clone())?;
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider()).build()?;
    verifier.verify_client_cert(certificate, intermediates, UnixTime::now())?;
    Ok(())
}

impl Link {
    fn fields(&self) -> &TbsCertificate {
        self.certificate.tbs_certificate()
    }

    fn expiry(&self) -> SystemTime {
        self.fields().validity().not_after.to_system_time()
    }

    /// By name and, where both give it, by key: an old and a new authority may have the same name.
    fn is_issued_by(&self, other: &Self) -> bool {
        let wanted = self.fields().get_extension::<AuthorityKeyIdentifier>().ok().flatten();
        let offered = other.fields().get_extension::<SubjectKeyIdentifier>().ok().flatten();
        let keys = wanted.and_then(|(_, wanted)| wanted.key_identifier).zip(offered);
        self.fields().issuer() == other.fields().subject()
            && keys.is_none_or(|(wanted, (_, offered))| wanted == offered.0)
    }

    /// Why clients would not take it for an authority. rustls asks none of this of a root, but OpenSSL does.
    fn defect(&self, authorities_below: usize) -> der::Result<Option<String>> {
        let (fields, now) = (self.fields(), SystemTime::now());
        let constraints = fields.get_extension::<BasicConstraints>()?.map(|(_, constraints)| constraints);
        let is_authority = constraints.as_ref().map_or(fields.version() == Version::V1, |constraints| constraints.ca);
        let depth_max = constraints.and_then(|constraints| constraints.path_len_constraint);
        let serves_tls = |(_, uses): (bool, ExtendedKeyUsage)| {
            [ID_KP_SERVER_AUTH, ID_KP_CLIENT_AUTH].iter().all(|needed| uses.0.contains(needed))
        };

        Ok(Some(if self.expiry() < now {
            format!("expired at {}", fields.validity().not_after)
        } else if fields.validity().not_before.to_system_time() > now {
            format!("is not valid until {}", fields.validity().not_before)
        } else if !is_authority {
            "is not an authority: it lacks the basic constraint CA:TRUE".into()
        } else if fields.get_extension::<KeyUsage>()?.is_some_and(|(_, usage)| !usage.key_cert_sign()) {
            "may not sign certificates: its key usage lacks keyCertSign".into()
        } else if !fields.get_extension::<ExtendedKeyUsage>()?.is_none_or(serves_tls) {
            "is limited to other uses: its extended key usage must have serverAuth and clientAuth".into()
        } else if depth_max.is_some_and(|depth| usize::from(depth) < authorities_below) {
            "has more intermediates below it than its path length allows".into()
        } else {
            return Ok(None);
        }))
    }
}

fn unusable(path: &Path, problem: impl Display) -> Error {
    err!(INVALID_PARAMETER_VALUE, "cannot use {}: {problem}", path.display())
}
