//! TLS, passwords and privileges, alike on every port.

mod exposure;
mod privileges;
mod row_security;

use crate::harness::{Cluster, Output, command, eventually, henge, run};
use std::io::Write;
use std::process::Command;

struct Secure {
    cluster: Cluster,
    /// All the certificates, and a directory with only the authority's.
    admin: String,
    public: String,
    _certificates: tempfile::TempDir,
}

impl Secure {
    fn unformed(count: usize) -> Self {
        let certificates = tempfile::tempdir().unwrap();
        let [admin, public] = ["admin", "public"].map(|name| certificates.path().join(name).display().to_string());
        henge(&["cert", &admin, "--hosts", "db.example"]).ok();
        std::fs::create_dir(&public).unwrap();
        std::fs::copy(format!("{admin}/ca.crt"), format!("{public}/ca.crt")).unwrap();
        let cluster = Cluster::unformed(count, &["--certs", &admin, "--slow-query", "0s"]);
        Self { cluster, admin, public, _certificates: certificates }
    }

    fn as_administrator(&self, arguments: &[&str]) -> Output {
        self.cluster.nodes[0].henge(&[arguments, &["--certs", &self.admin]].concat())
    }

    fn as_user(&self, user: &str, password: &str, arguments: &[&str]) -> Output {
        let connection = ["--host", &self.cluster.nodes[0].address, "--certs", &self.public, "--user", user];
        run(command(&[arguments, &connection].concat()).env("HENGE_PASSWORD", password))
    }

    fn psql(&self, user: &str, password: &str, ssl_mode: &str, sql: &str) -> Output {
        let port = self.cluster.nodes[0].postgres_port;
        let target = format!(
            "host=127.0.0.1 port={port} dbname=henge user={user} sslmode={ssl_mode} sslrootcert={}/ca.crt",
            self.public
        );
        run(Command::new("psql").args(["-XwAt", &target, "-c", sql]).env("PGPASSWORD", password))
    }

    fn https_status(&self, credentials: &str, path: &str) -> String {
        let url = format!("https://127.0.0.1:{}{path}", self.cluster.nodes[0].http_port);
        let authority = format!("{}/ca.crt", self.public);
        run(Command::new("curl").args([
            "-sS",
            "--noproxy",
            "*",
            "-o",
            "/dev/null",
            "-w",
            "%{http_code}",
            "--cacert",
            &authority,
            "-u",
            credentials,
            &url,
        ]))
        .ok()
    }
}

#[test]
fn a_node_listens_beyond_loopback_only_with_tls_or_when_told_to() {
    let cluster = Cluster::unformed(0, &[]);
    let data = cluster.path("data").display().to_string();
    for flag in ["--listen", "--pg-listen", "--http-listen"] {
        let address = |other| if other == flag { "0.0.0.0:0" } else { "127.0.0.1:0" };
        let ports = ["--listen", "--pg-listen", "--http-listen"].map(|other| format!("{other}={}", address(other)));
        run(command(&["start", "--data", &data]).args(ports)).fails_in_one_line(&[flag, "--certs", "--insecure"]);
    }
    assert!(!cluster.path("data").exists());
    henge(&["start", "--data", &data, "--certs", &data]).fails_in_one_line(&["node.crt", "henge cert"]);
}

#[test]
fn passwords_and_privileges_hold_on_every_port() {
    let secure = Secure::unformed(3);
    let nodes = secure.cluster.peer_addresses(0..3);
    henge(&["init", "--nodes", &nodes, "--certs", &secure.public]).fails_in_one_line(&["administrator's certificate"]);
    henge(&["init", "--nodes", &nodes, "--certs", &secure.admin, "--shards", "4"]).ok();
    secure.as_user("henge", "", &["sql", "-c", "SELECT 1"]).fails_with(&["password authentication failed"]);
    secure.psql("henge", "", "verify-full", "SELECT 1").fails_with(&["password"]);
    secure.cluster.nodes[0].try_sql("SELECT 1").fails_in_one_line(&["--certs"]);

    let set_up = "ALTER ROLE henge PASSWORD 'granite-1'; CREATE ROLE clerk LOGIN PASSWORD 'sarsen-2';
        CREATE TABLE open (id int PRIMARY KEY); CREATE TABLE closed (id int PRIMARY KEY); GRANT SELECT ON open TO clerk";
    secure.as_administrator(&["sql", "-c", set_up]).ok();
    for (password, table, refusal) in [
        ("sarsen-2", "open", None),
        ("sarsen-2", "closed", Some("permission denied")),
        ("wrong", "open", Some("password authentication failed")),
    ] {
        let sql = format!("SELECT count(*) FROM {table}");
        for output in [
            secure.as_user("clerk", password, &["sql", "-c", &sql]),
            secure.psql("clerk", password, "verify-full", &sql),
        ] {
            drop(match refusal {
                Some(refusal) => output.fails_with(&[refusal]),
                None => output.ok(),
            });
        }
    }
    secure.psql("clerk", "sarsen-2", "disable", "SELECT 1").fails_with(&[]);
    secure.as_user("nobody", "x", &["sql", "-c", "SELECT 1"]).fails_with(&["password authentication failed"]);
    secure.as_user("clerk", "sarsen-2", &["watch", "closed"]).fails_with(&["permission denied"]);
    let backup = secure.cluster.path("backup").display().to_string();
    for arguments in [
        &["admin", "status"][..],
        &["admin", "leave", "1"],
        &["backup", &backup],
        &["sql", "-c", "SELECT * FROM henge.nodes"],
    ] {
        secure.as_user("clerk", "sarsen-2", arguments).fails_with(&["superuser"]);
    }
    secure.as_user("henge", "granite-1", &["admin", "status"]).ok();

    let statuses =
        |credentials| ["/health", "/metrics", "/", "/status.json"].map(|path| secure.https_status(credentials, path));
    assert_eq!(statuses("clerk:wrong"), ["200", "401", "401", "401"]);
    assert_eq!(statuses("clerk:sarsen-2"), ["200", "200", "403", "403"]);
    assert_eq!(statuses("henge:granite-1"), ["200"; 4]);
    assert_eq!(secure.cluster.nodes[0].http("/metrics").0, 0);

    secure.as_administrator(&["sql", "-c", "ALTER ROLE clerk PASSWORD 'bluestone-3'"]).ok();
    secure.as_user("clerk", "sarsen-2", &["sql", "-c", "SELECT 1"]).fails_with(&["password authentication failed"]);
    let log = secure.cluster.nodes[0].log();
    assert!(log.contains("ALTER ROLE"), "the log should hold every statement: {log}");
    assert!(["granite-1", "sarsen-2", "bluestone-3"].iter().all(|secret| !log.contains(secret)), "{log}");
}

#[test]
fn only_a_node_certificate_of_the_same_authority_makes_a_peer() {
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, PrivateKeyDer};
    let secure = Secure::unformed(1);
    let foreign = secure.cluster.path("foreign").display().to_string();
    henge(&["cert", &foreign]).ok();
    // A second run issues new certificates under the same authority.
    henge(&["cert", &secure.admin]).ok();
    let node = &secure.cluster.nodes[0];
    let cases = [
        (&secure.admin, "admin", "has no node certificate"),
        (&foreign, "node", "invalid peer certificate"),
        (&secure.admin, "node", "speaks peer protocol 99"),
    ];
    for (directory, name, complaint) in cases {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(format!("{}/ca.crt", secure.public)).unwrap()).unwrap();
        let certificate = CertificateDer::from_pem_file(format!("{directory}/{name}.crt")).unwrap();
        let key = PrivateKeyDer::from_pem_file(format!("{directory}/{name}.key")).unwrap();
        let config = henge_server::tls::client_config(roots.into(), vec![certificate], key).unwrap();
        let connection = rustls::ClientConnection::new(config.into(), henge_server::tls::node_name()).unwrap();
        let mut stream = rustls::StreamOwned::new(connection, std::net::TcpStream::connect(&node.address).unwrap());
        // The version is one from the future, so that a peer that is let in says so too.
        let _ = stream.write_all(b"HENGE\x63");
        eventually(complaint, || node.log().contains(complaint));
    }
    assert_eq!(node.log().matches("speaks peer protocol").count(), 1);
}
