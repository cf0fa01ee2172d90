//! `henge cert`: an authority, and the certificates that it signs.

use crate::{err, file_error};
use clap::Args;
use henge_client::{Error, Result};
use henge_server::tls::{ADMIN_NAME, NODE_NAME};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

const DAY: Duration = Duration::from_secs(86_400);
const AUTHORITY_DAYS: u32 = 20 * 365;
const CERTIFICATE_DAYS: u32 = 2 * 365;

#[derive(Args)]
pub struct Cert {
    /// Where to write them. An authority that is there already is kept, and signs new certificates
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// The names and IP addresses by which clients reach the nodes, besides loopback
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    hosts: Vec<String>,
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
        let authority = self.authority()?;
        let mut node_names = [NODE_NAME, "localhost", "127.0.0.1", "::1"].map(String::from).to_vec();
        node_names.extend_from_slice(&self.hosts);
        self.issue("node", node_names, &[ServerAuth, ClientAuth], &authority)?;
        self.issue("admin", vec![ADMIN_NAME.into()], &[ClientAuth], &authority)?;
        println!("Wrote certificates to {}, good for {CERTIFICATE_DAYS} days.", self.directory.display());
        println!("  Each node needs        ca.crt node.crt node.key");
        println!("  An administrator needs ca.crt admin.crt admin.key");
        println!("  Other clients need     ca.crt");
        println!("Keep ca.key off the nodes: it signs new certificates.");
        Ok(())
    }

    fn authority(&self) -> Result<Issuer<'static, KeyPair>> {
        let mut parameters = parameters("authority", Vec::new(), AUTHORITY_DAYS)?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key_path = self.directory.join("ca.key");
        if self.directory.join("ca.crt").exists() || key_path.exists() {
            let key = fs::read_to_string(&key_path).map_err(|error| {
                file_error("read", &key_path, error)
                    .with_hint("bring back the authority's key, or use an empty directory")
            })?;
            return Ok(Issuer::new(parameters, KeyPair::from_pem(&key).map_err(failure)?));
        }
        let key = KeyPair::generate().map_err(failure)?;
        self.write("ca", &parameters.self_signed(&key).map_err(failure)?, &key)?;
        Ok(Issuer::new(parameters, key))
    }

    fn issue(
        &self,
        name: &str,
        names: Vec<String>,
        uses: &[ExtendedKeyUsagePurpose],
        authority: &Issuer<'_, KeyPair>,
    ) -> Result<()> {
        let mut parameters = parameters(name, names, CERTIFICATE_DAYS)?;
        parameters.extended_key_usages = uses.to_vec();
        parameters.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().map_err(failure)?;
        self.write(name, &parameters.signed_by(&key, authority).map_err(failure)?, &key)
    }

    fn write(&self, name: &str, certificate: &rcgen::Certificate, key: &KeyPair) -> Result<()> {
        for (extension, mode, text) in [("key", 0o600, key.serialize_pem()), ("crt", 0o644, certificate.pem())] {
            let path = self.directory.join(name).with_extension(extension);
            let file = OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(&path);
            file.and_then(|mut file| file.write_all(text.as_bytes()))
                .map_err(|error| file_error("write", &path, error))?;
        }
        Ok(())
    }
}

fn parameters(role: &str, names: Vec<String>, days: u32) -> Result<CertificateParams> {
    let mut parameters = CertificateParams::new(names).map_err(failure)?;
    parameters.distinguished_name.push(DnType::CommonName, format!("Henge {role}"));
    // A day's grace, for machines whose clocks are behind.
    parameters.not_before = (SystemTime::now() - DAY).into();
    parameters.not_after = (SystemTime::now() + DAY * days).into();
    Ok(parameters)
}

fn failure(error: rcgen::Error) -> Error {
    err!(INVALID_PARAMETER_VALUE, "cannot make a certificate: {error}")
}
