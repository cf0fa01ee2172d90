//! What a node shows to those who have not logged in: the machine's other users, web pages, and strangers.

use crate::harness::{Cluster, Node, PATIENCE, command, eventually, henge, run};
use henge::client::proto::query_client::QueryClient;
use henge::client::proto::{ExecuteRequest, Statement};
use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

fn tree(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    entries.flat_map(|entry| tree(&entry.path())).chain([path.to_owned()]).collect()
}

fn open_to_others(path: &Path) -> Vec<PathBuf> {
    let is_open = |path: &PathBuf| fs::metadata(path).is_ok_and(|it| it.permissions().mode() & 0o077 != 0);
    tree(path).into_iter().filter(is_open).collect()
}

#[test]
fn data_backups_and_exports_are_private_to_their_user() {
    let mut cluster = Cluster::start(1);
    let [backup, export, foreign] = ["backup", "export.csv", "foreign"].map(|name| cluster.path(name));
    let node = &mut cluster.nodes[0];
    node.sql("CREATE TABLE note (id int PRIMARY KEY); INSERT INTO note VALUES (1)");
    node.henge(&["backup", backup.to_str().unwrap()]).ok();
    node.sql(&format!("\\copy note TO '{}'", export.display()));
    for path in [&node.data, &backup, &export] {
        assert!(path.exists());
        assert_eq!(open_to_others(path), [] as [PathBuf; 0]);
    }

    // As an older release left it.
    node.kill();
    tree(&node.data).iter().for_each(|path| fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap());
    assert!(open_to_others(&node.data).len() > 5);
    node.restart();
    assert_eq!(open_to_others(&node.data), [] as [PathBuf; 0]);

    // A directory that is not a node's is left as it was.
    fs::create_dir_all(foreign.join("photos")).unwrap();
    fs::set_permissions(&foreign, Permissions::from_mode(0o755)).unwrap();
    let ports = ["--listen=127.0.0.1:0", "--pg-listen=127.0.0.1:0", "--http-listen=127.0.0.1:0"];
    run(command(&["start", "--data", foreign.to_str().unwrap()]).args(ports)).fails_with(&["not a Henge"]);
    assert!(open_to_others(&foreign).contains(&foreign));
}

/// All that comes back before the node hangs up.
fn exchange(address: &str, request: &str) -> String {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(request.as_bytes()).unwrap();
    let mut response = Vec::new();
    // A refusal may come as a reset.
    let _ = socket.read_to_end(&mut response);
    String::from_utf8_lossy(&response).into_owned()
}

fn http_status(node: &Node, path: &str, headers: &str) -> String {
    let request = format!("GET {path} HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n");
    exchange(&format!("127.0.0.1:{}", node.http_port), &request).split(' ').nth(1).unwrap().to_owned()
}

#[test]
fn the_http_port_answers_only_to_its_own_names_and_pages() {
    let cluster = Cluster::unformed(1, &["--http-hosts", "db.example,lb.example"]);
    henge(&["init", "--nodes", &cluster.peer_addresses([0])]).ok();
    cluster.wait_until_ready([0]);
    let machine = run(Command::new("uname").arg("-n")).ok();
    for (headers, status) in [
        ("Host: 127.0.0.1:8400", "200"),
        ("Host: [::1]:8400", "200"),
        ("Host: LocalHost", "200"),
        ("Host: lb.example.:80", "200"),
        (&format!("Host: {}:8400", machine.trim()), "200"),
        ("Host: localhost:8400\r\nOrigin: http://localhost:8400", "200"),
        ("Host: rebound.example:8400", "403"),
        ("Host: rebound.example:8400\r\nOrigin: http://rebound.example:8400", "403"),
        ("Host: localhost.rebound.example", "403"),
        ("Host: 127.0.0.1.rebound.example", "403"),
        ("Host: printer.local", "403"),
        ("Host: 127.0.0.1:8400\r\nOrigin: http://site.example", "403"),
        ("Host: 127.0.0.1:8400\r\nOrigin: http://127.0.0.1:3000", "403"),
        ("Host: 127.0.0.1:8400\r\nOrigin: null", "403"),
    ] {
        for path in ["/", "/status.json", "/metrics", "/ready"] {
            assert_eq!(http_status(&cluster.nodes[0], path, headers), status, "{path} with {headers}");
        }
    }
}

#[tokio::test]
async fn the_shared_port_takes_nothing_that_a_browser_can_send() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    let request = |method: &str| {
        format!(
            "{method} /henge.v1.Query/Execute HTTP/1.1\r\nHost: rebound.example\r\nContent-Type: application/grpc\r\n\
             Content-Length: 0\r\n\r\n"
        )
    };
    assert!(!exchange(&node.address, &request("POST")).contains("HTTP/1.1"));
    // A script may choose any word as its method, that of the peers' preface too.
    assert_eq!(exchange(&node.address, &request("HENGE")), "");
    eventually("the node refuses the caller", || node.log().contains("speaks peer protocol 32"));

    let mut client = QueryClient::connect(format!("http://{}", node.address)).await.unwrap();
    let statement = Some(Statement { sql: "SELECT 1".into(), ..Statement::default() });
    let query = ExecuteRequest { statement, ..ExecuteRequest::default() };
    client.execute(query.clone()).await.unwrap();
    let mut from_page = tonic::Request::new(query);
    from_page.metadata_mut().insert("origin", "http://site.example".parse().unwrap());
    assert_eq!(client.execute(from_page).await.unwrap_err().code(), tonic::Code::PermissionDenied);
}

/// The salt and the count of iterations that the PostgreSQL port offers to a caller who names `user`.
fn scram_parameters(node: &Node, certificates: &str, user: &str) -> String {
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, PrivateKeyDer};
    let certificate = |name: &str| CertificateDer::from_pem_file(format!("{certificates}/{name}.crt")).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certificate("ca")).unwrap();
    let key = PrivateKeyDer::from_pem_file(format!("{certificates}/admin.key")).unwrap();
    let mut config = henge_server::tls::client_config(roots.into(), vec![certificate("admin")], key).unwrap();
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    let connection = rustls::ClientConnection::new(config.into(), henge_server::tls::node_name()).unwrap();
    let socket = TcpStream::connect(("127.0.0.1", node.postgres_port)).unwrap();
    let mut stream = rustls::StreamOwned::new(connection, socket);

    let mut ask = |kind: &[u8], body: &[u8]| {
        stream.write_all(&[kind, &(body.len() as u32 + 4).to_be_bytes(), body].concat()).unwrap();
        let mut header = [0; 5];
        stream.read_exact(&mut header).unwrap();
        let mut answer = vec![0; u32::from_be_bytes(header[1..].try_into().unwrap()) as usize - 4];
        stream.read_exact(&mut answer).unwrap();
        String::from_utf8_lossy(&answer).into_owned()
    };
    ask(b"", format!("\0\x03\0\0user\0{user}\0\0").as_bytes());
    let challenge = ask(b"p", b"SCRAM-SHA-256\0\0\0\0\x0dn,,n=,r=nonce");
    challenge.split_once(",s=").expect(&challenge).1.to_owned()
}

#[test]
fn a_login_does_not_tell_which_roles_exist() {
    let directory = tempfile::tempdir().unwrap();
    let certificates = directory.path().to_str().unwrap();
    henge(&["cert", certificates]).ok();
    let mut cluster = Cluster::unformed(4, &["--certs", certificates]);
    for members in [0..3, 3..4] {
        henge(&["init", "--nodes", &cluster.peer_addresses(members), "--certs", certificates]).ok();
    }
    let sql = |node: &Node, sql: &str| node.henge(&["sql", "--certs", certificates, "-c", sql]).ok();
    sql(&cluster.nodes[0], "CREATE ROLE clerk LOGIN PASSWORD 'sarsen'");
    sql(&cluster.nodes[1], "SELECT 1");

    // A role with a password, one without, and two that do not exist.
    let offers =
        |node: &Node| ["clerk", "henge", "nobody", "no one"].map(|user| scram_parameters(node, certificates, user));
    let first = offers(&cluster.nodes[0]);
    assert!(first.iter().all(|offer| offer.len() == first[0].len()), "{first:?}");
    assert_eq!(std::collections::BTreeSet::from(first.clone()).len(), 4);
    assert_eq!(offers(&cluster.nodes[1]), first);

    sql(&cluster.nodes[0], "ALTER ROLE clerk VALID UNTIL '2001-01-01'");
    cluster.nodes[0].restart();
    eventually("the node takes logins", || {
        cluster.nodes[0].henge(&["sql", "--certs", certificates, "-c", "SELECT 1"]).succeeded
    });
    assert_eq!(offers(&cluster.nodes[0]), first);

    // Having the program, and even the certificates, does not give another cluster's salts.
    assert!(offers(&cluster.nodes[3]).iter().all(|offer| !first.contains(offer)));
}
