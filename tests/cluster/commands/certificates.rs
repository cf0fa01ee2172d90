//! `henge cert` with authorities that OpenSSL made, and how connections over TLS end.

use crate::harness::{Cluster, Output, PATIENCE, henge, run};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use std::io::{Read, Write};
use std::process::Command;
use tempfile::TempDir;

/// `root NAME KEY_FILE SUBJECT OPTION...` and `intermediate NAME KEY_FILE ISSUER` each write `NAME.crt`.
const FUNCTIONS: &str = r#"
    printf '[req]\ndistinguished_name = names\n[names]\n' >empty.cnf
    ec() { openssl ecparam -genkey -name "${2:-prime256v1}" -out "$1"; }
    request() { openssl req -x509 -config empty.cnf -utf8 -multivalue-rdn -days 90 -out "$1.crt" -key "$2" -subj "${@:3}"; }
    root() { request "$@" -addext basicConstraints=critical,CA:TRUE; }
    intermediate() { root "$1" "$2" "/CN=$1" -CA "$3.crt" -CAkey "$3.key" "${@:4}"; }
"#;

struct Directory(TempDir);

impl Directory {
    fn made_by(script: &str) -> Self {
        let directory = Self(tempfile::tempdir().unwrap());
        directory.shell(script).ok();
        directory
    }

    fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    fn shell(&self, script: &str) -> Output {
        run(Command::new("bash").args(["-ec", &format!("{FUNCTIONS}{script}")]).current_dir(self.path()))
    }

    fn issue(&self) -> Output {
        henge(&["cert", self.path(), "--hosts", "db.example"])
    }
}

const INTERMEDIATE: &str = "ec top.key; root top top.key /CN=Top; ec ca.key secp384r1; intermediate own ca.key top";

#[test]
fn what_ones_own_authority_signs_chains_to_its_root() {
    for script in [
        "openssl genrsa -traditional -out ca.key 2048; root ca ca.key '/DC=com/DC=example/OU=a/OU=b+O=Küste/CN=CA'",
        "ec ca.key; root ca ca.key /O=Example -addext subjectKeyIdentifier=0102030405",
        "ec ca.key; root ca ca.key /O=Example -addext subjectKeyIdentifier=none",
        "openssl genpkey -algorithm ed25519 -out ca.key; root ca ca.key /CN=Edwards",
        "ec old.key; root old old.key /CN=CA; ec ca.key; root top ca.key /CN=CA; cat old.crt top.crt >ca.crt",
        &format!("{INTERMEDIATE}; cat top.crt own.crt >ca.crt"),
    ] {
        let directory = Directory::made_by(script);
        assert!(directory.issue().ok().contains("good for 89 days"), "{script}");
        let check = "[ -e top.crt ] || cp ca.crt top.crt
            openssl verify -CAfile top.crt -untrusted node.crt -purpose sslserver -verify_hostname db.example node.crt
            openssl verify -CAfile top.crt -untrusted admin.crt -purpose sslclient admin.crt";
        assert_eq!(directory.shell(check).stdout, "node.crt: OK\nadmin.crt: OK\n", "{script}");
    }
}

#[test]
fn an_authority_that_cannot_serve_is_refused_with_the_cause() {
    let limited = |extension: &str| format!("ec ca.key; root ca ca.key /CN=CA -addext {extension}");
    for (script, cause) in [
        (format!("{INTERMEDIATE}; cp own.crt ca.crt"), "\"CN=own\" is an intermediate, and \"CN=Top\" is missing"),
        ("ec ca.key; root ca ca.key /CN=CA; ec ca.key".into(), "none of its certificates belongs to ca.key"),
        ("ec ca.key secp521r1; root ca ca.key /CN=CA".into(), "the key must be"),
        ("ec k; root ca k /CN=CA; openssl pkey -in k -aes128 -passout pass:sarsen -out ca.key".into(), "is encrypted"),
        ("ec ca.key; request ca ca.key /CN=CA -addext basicConstraints=CA:FALSE".into(), "is not an authority"),
        (limited("keyUsage=digitalSignature"), "keyCertSign"),
        (limited("extendedKeyUsage=serverAuth"), "clientAuth"),
        (limited("'nameConstraints=permitted;DNS:example'"), "name constraints must allow"),
        (
            "ec ca.key; root new ca.key /CN=CA; openssl x509 -in new.crt -signkey ca.key -days 0 -out ca.crt".into(),
            "expired at",
        ),
    ] {
        let directory = Directory::made_by(&script);
        directory.issue().fails_in_one_line(&[cause]);
        assert!(!directory.0.path().join("node.key").exists(), "{script}");
    }
}

#[test]
fn a_node_under_an_intermediate_serves_and_ends_each_connection_with_close_notify() {
    let directory = Directory::made_by(&format!("{INTERMEDIATE}; cat own.crt top.crt >ca.crt"));
    directory.issue().ok();
    let cluster = Cluster::unformed(1, &["--certs", directory.path()]);
    let node = &cluster.nodes[0];
    henge(&["init", "--nodes", &node.peer_address, "--shards", "2", "--certs", directory.path()]).ok();

    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(directory.0.path().join("top.crt")).unwrap()).unwrap();
    let config = rustls::ClientConfig::builder_with_provider(henge_server::tls::provider());
    let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let config = std::sync::Arc::new(config.with_no_client_auth());

    let cancel = [16_u32, 80_877_102, 1, 2].map(u32::to_be_bytes).concat();
    let (postgres, http) = (format!("127.0.0.1:{}", node.postgres_port), format!("127.0.0.1:{}", node.http_port));
    for (what, address, request) in [
        ("a request to cancel", &postgres, &cancel[..]),
        ("a login without a name", &postgres, b"\0\0\0\x09\0\x03\0\0\0"),
        ("a malformed login", &postgres, b"\0\0\0\0"),
        ("a web request", &http, b"GET /health HTTP/1.0\r\n\r\n"),
        ("a peer without a certificate", &node.address, b"HENGE"),
        ("a client that is not gRPC's", &node.address, b"GET /health HTTP/1.0\r\n\r\n"),
    ] {
        let socket = std::net::TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let connection = rustls::ClientConnection::new(config.clone(), henge_server::tls::node_name()).unwrap();
        let mut stream = rustls::StreamOwned::new(connection, socket);
        stream.write_all(request).unwrap();
        // rustls fails at an end that no `close_notify` announced.
        stream.read_to_end(&mut Vec::new()).unwrap_or_else(|error| panic!("{what}: {error}"));
    }
}
