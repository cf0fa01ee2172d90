//! A node's certificates, and what a caller's certificate proves.
//!
//! One authority signs them all. A certificate that is valid for the name [`NODE_NAME`] is a node's,
//! and one valid for [`ADMIN_NAME`] an administrator's. Peers check those names rather than host
//! names, so a node may sit behind a proxy or change its address.

mod closing;

use henge_base::{Error, Result, err};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, RootCertStore, ServerConfig, ServerConnection};
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub(crate) use closing::Closing;
pub use henge_client::NODE_NAME;

pub const ADMIN_NAME: &str = "admin.henge.invalid";

pub fn node_name() -> ServerName<'static> {
    ServerName::try_from(NODE_NAME).expect("a valid name")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Node,
    Admin,
}

/// Who the caller is, if it showed a certificate. The handshake has checked the signature.
pub fn holder(connection: &ServerConnection) -> Option<Holder> {
    let certificate = ParsedCertificate::try_from(connection.peer_certificates()?.first()?).ok()?;
    let is_valid_for = |name| {
        ServerName::try_from(name).is_ok_and(|name| rustls::client::verify_server_name(&certificate, &name).is_ok())
    };
    [(NODE_NAME, Holder::Node), (ADMIN_NAME, Holder::Admin)]
        .into_iter()
        .find_map(|(name, holder)| is_valid_for(name).then_some(holder))
}

#[derive(Clone)]
pub struct NodeTls {
    /// For gRPC and peers. It asks for a client certificate, and does not insist on one.
    pub listen: TlsAcceptor,
    pub postgres: Arc<ServerConfig>,
    pub http: TlsAcceptor,
    pub peers: TlsConnector,
}

impl NodeTls {
    /// Reads `ca.crt`, `node.crt` and `node.key`.
    pub fn load(directory: &Path) -> Result<Self> {
        let chain = read_certificates(&directory.join("node.crt"))?;
        let key_path = directory.join("node.key");
        let key = PrivateKeyDer::from_pem_file(&key_path).map_err(|error| unusable(&key_path, error))?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(read_certificates(&directory.join("ca.crt"))?);
        let roots = Arc::new(roots);

        let optional_certificate = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider())
            .allow_unauthenticated()
            .build()
            .map_err(|error| unusable(&directory.join("ca.crt"), error))?;
        let server = |verifier, protocol: &[u8]| {
            let builder = ServerConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()
                .expect("ring supports TLS 1.2 and 1.3")
                .with_client_cert_verifier(verifier);
            let mut config =
                builder.with_single_cert(chain.clone(), key.clone_key()).map_err(|error| unusable(&key_path, error))?;
            config.alpn_protocols = vec![protocol.to_vec()];
            Ok::<_, Error>(Arc::new(config))
        };
        let client =
            client_config(roots, chain.clone(), key.clone_key()).map_err(|error| unusable(&key_path, error))?;
        Ok(Self {
            listen: server(optional_certificate, b"h2")?.into(),
            postgres: server(WebPkiClientVerifier::no_client_auth(), b"postgresql")?,
            http: server(WebPkiClientVerifier::no_client_auth(), b"http/1.1")?.into(),
            peers: Arc::new(client).into(),
        })
    }
}

pub fn client_config(
    roots: Arc<RootCertStore>,
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<ClientConfig, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    builder.with_root_certificates(roots).with_client_auth_cert(chain, key)
}

#[expect(deprecated, reason = "ring has no transport-quantum key exchange, but it is what pgwire and tonic use here")]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|error| unusable(path, error))
}

fn unusable(path: &Path, error: impl Display) -> Error {
    err!(IO_ERROR, "cannot use {}: {error}", path.display()).with_hint("make the certificates with `henge cert`")
}
