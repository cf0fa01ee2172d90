//! `henge cert`: an authority, and the certificates that it signs.

mod authority;
mod signer;

use crate::{err, file_error};
use authority::Authority;
use clap::Args;
use henge_client::{Error, Result};
use henge_server::tls::{ADMIN_NAME, NODE_NAME};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, KeyUsagePurpose};
use std::fs::{self, OpenOptions, Permissions};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

const DAY: Duration = Duration::from_secs(86_400);
const AUTHORITY_DAYS: u32 = 20 * 365;
const CERTIFICATE_DAYS: u32 = 2 * 365;

#[derive(Args)]
pub struct Cert {
    /// Where to write them. An authority that is there already, as ca.crt and ca.key, signs the new certificates
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// The names and IP addresses by which clients reach the nodes, besides loopback
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    hosts: Vec<String>,
}

/// A certificate and its key, in PEM.
struct Identity {
    certificate: String,
    key: String,
}

impl Cert {
    pub fn run(self) -> Result<()> {
        if let Some(host) = self
            .hosts
            .iter()
            .find(|host| rustls::pki_types::ServerName::try_from(host.trim_start_matches("*.")).is_err())
        {
            return Err(err!(INVALID_PARAMETER_VALUE, "\"{host}\" is not a host name or IP address")
                .with_hint("leave out any port"));
        }
        fs::create_dir_all(&self.directory).map_err(|error| file_error("create", &self.directory, error))?;
        let now = SystemTime::now();
        if !self.directory.join("ca.crt").exists() && !self.directory.join("ca.key").exists() {
            self.write("ca", &new_authority(now)?)?;
        }
        let authority = Authority::load(&self.directory)?;

        // A certificate is of no use once one above it has expired.
        let expiry = authority.expiry().min(now + DAY * CERTIFICATE_DAYS);
        let mut node_names = [NODE_NAME, "localhost", "127.0.0.1", "::1"].map(String::from).to_vec();
        node_names.extend_from_slice(&self.hosts);
        let mut node = parameters("node", node_names, expiry)?;
        node.extended_key_usages = vec![ServerAuth, ClientAuth];
        let mut admin = parameters("admin", vec![ADMIN_NAME.into()], expiry)?;
        admin.extended_key_usages = vec![ClientAuth];

        // Both are made and checked before either replaces one that works.
        let (node, admin) = (authority.issue(node)?, authority.issue(admin)?);
        self.write("node", &node)?;
        self.write("admin", &admin)?;

        let days = expiry.duration_since(now).unwrap_or_default().as_secs() / DAY.as_secs();
        println!("Wrote certificates to {}, good for {days} days.", self.directory.display());
        println!("  Each node needs        ca.crt node.crt node.key");
        println!("  An administrator needs ca.crt admin.crt admin.key");
        println!("  Other clients need     ca.crt");
        println!("Keep ca.key off the nodes: it signs new certificates.");
        Ok(())
    }

    fn write(&self, name: &str, identity: &Identity) -> Result<()> {
        for (extension, mode, text) in [("key", 0o600, &identity.key), ("crt", 0o644, &identity.certificate)] {
            let path = self.directory.join(name).with_extension(extension);
            let write = || {
                let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(&path)?;
                // A file that was there already has kept its mode, which may let anyone read the new key.
                if extension == "key" && file.metadata()?.permissions().mode() & 0o007 != 0 {
                    file.set_permissions(Permissions::from_mode(mode))?;
                }
                file.write_all(text.as_bytes())
            };
            write().map_err(|error| file_error("write", &path, error))?;
        }
        Ok(())
    }
}

fn new_authority(now: SystemTime) -> Result<Identity> {
    let mut parameters = parameters("authority", Vec::new(), now + DAY * AUTHORITY_DAYS)?;
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let key = KeyPair::generate().map_err(failure)?;
    Ok(Identity { certificate: parameters.self_signed(&key).map_err(failure)?.pem(), key: key.serialize_pem() })
}

fn parameters(role: &str, names: Vec<String>, expiry: SystemTime) -> Result<CertificateParams> {
    let mut parameters = CertificateParams::new(names).map_err(failure)?;
    parameters.distinguished_name.push(DnType::CommonName, format!("Henge {role}"));
    // A day's grace, for machines whose clocks are behind.
    parameters.not_before = (SystemTime::now() - DAY).into();
    parameters.not_after = expiry.into();
    Ok(parameters)
}

fn failure(error: impl std::fmt::Display) -> Error {
    err!(INVALID_PARAMETER_VALUE, "cannot make a certificate: {error}")
}
