//! The wire protocol's corners, which drivers reach only by mistake.

use crate::harness::{Cluster, Node, PATIENCE};
use rand::prelude::*;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

struct Socket(TcpStream);

fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[kind][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

fn parse(sql: &str) -> Vec<u8> {
    message(b'P', format!("\0{sql}\0\0\0").as_bytes())
}

fn bind() -> Vec<u8> {
    message(b'B', &[0; 8])
}

fn execute(rows: i32) -> Vec<u8> {
    message(b'E', &[&[0][..], &rows.to_be_bytes()].concat())
}

fn query(sql: &str) -> Vec<u8> {
    message(b'Q', format!("{sql}\0").as_bytes())
}

/// Of `pg_backend_pid`, by its OID, with no arguments.
fn fast_path_call() -> Vec<u8> {
    message(b'F', &[&2026_u32.to_be_bytes()[..], &[0; 6]].concat())
}

fn sync() -> Vec<u8> {
    message(b'S', &[])
}

impl Socket {
    fn open(node: &Node) -> Self {
        let mut socket = Self(TcpStream::connect(("127.0.0.1", node.postgres_port)).unwrap());
        socket.0.set_read_timeout(Some(PATIENCE)).unwrap();
        assert!(socket.exchange(&[message(0, b"\0\x03\0\0user\0henge\0\0")[1..].to_vec()]).ends_with("K Z:I"));
        socket
    }

    /// The replies' types up to ReadyForQuery or the end, with each error's code and the final status.
    fn exchange(&mut self, messages: &[Vec<u8>]) -> String {
        self.0.write_all(&messages.concat()).unwrap();
        let mut replies = Vec::new();
        let mut header = [0; 5];
        while header[0] != b'Z' && self.0.read_exact(&mut header).is_ok() {
            let mut body = vec![0; u32::from_be_bytes(header[1..].try_into().unwrap()) as usize - 4];
            self.0.read_exact(&mut body).unwrap();
            let body = String::from_utf8_lossy(&body);
            replies.push(match header[0] {
                b'E' => body.split('\0').find_map(|field| field.strip_prefix('C')).unwrap().to_owned(),
                b'Z' => format!("Z:{body}"),
                kind => char::from(kind).to_string(),
            });
        }
        replies.join(" ")
    }
}

#[test]
fn replies_come_in_postgres_order() {
    let cluster = Cluster::start(1);
    let mut socket = Socket::open(&cluster.nodes[0]);
    let three = || parse("SELECT generate_series(1, 3)");
    let insert = || parse("INSERT INTO t VALUES (1)");
    for (messages, expected) in [
        (vec![query("CREATE TABLE t (id int PRIMARY KEY);;")], "C Z:I"),
        (vec![query(" ; ")], "I Z:I"),
        (vec![parse(""), bind(), execute(0), sync()], "1 2 I Z:I"),
        (
            vec![parse("DELETE FROM t WHERE id = $1"), message(b'D', b"S\0"), bind(), execute(0), sync()],
            "1 t n 08P01 Z:I",
        ),
        (vec![three(), bind(), execute(2), execute(i32::MAX), execute(-1), sync()], "1 2 D D s D C C Z:I"),
        (vec![execute(0), sync()], "34000 Z:I"),
        (vec![insert(), bind(), execute(0), execute(0), three(), sync()], "1 2 C 55000 Z:I"),
        (vec![query("TABLE t")], "T C Z:I"),
        (vec![parse("SELECT 1; SELECT 2"), sync()], "42601 Z:I"),
        (vec![query("BEGIN")], "C Z:T"),
        (vec![message(b'Q', b"SELECT '\xff'\0")], "22021 Z:E"),
        (vec![three(), sync()], "25P02 Z:E"),
        (vec![query("COMMIT")], "C Z:I"),
        (vec![fast_path_call()], "0A000 Z:I"),
        (vec![query("BEGIN")], "C Z:T"),
        (vec![fast_path_call()], "0A000 Z:E"),
        (vec![query("ROLLBACK")], "C Z:I"),
        (vec![query("COPY t FROM STDIN"), message(b'd', b"1\n"), message(b'f', b"no\0")], "G 57014 Z:I"),
        (
            vec![
                parse("COPY t FROM STDIN"),
                bind(),
                execute(0),
                sync(),
                message(b'd', b"1"),
                message(b'c', b""),
                sync(),
            ],
            "1 2 G C Z:I",
        ),
        (vec![query("COPY t TO STDOUT")], "H d c C Z:I"),
        (vec![b"Q\x7f\xff\xff\xff".to_vec()], "54000"),
    ] {
        assert_eq!(socket.exchange(&messages), expected);
    }
}

#[test]
fn damaged_messages_never_panic_a_node() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    let parameter = message(b'B', b"\0\0\0\x01\0\x01\0\x01\0\0\0\x04\0\0\0\x07\0\x01\0\x01");
    let valid =
        [parse("SELECT $1::int"), parameter, message(b'D', b"P\0"), execute(1), message(b'C', b"S\0"), sync()].concat();
    let mut random = StdRng::seed_from_u64(3);
    for _ in 0..300 {
        let mut damaged = valid.clone();
        for _ in 0..random.random_range(1..4) {
            *damaged.choose_mut(&mut random).unwrap() = *[0, 1, 2, 0x7f, 0xff].choose(&mut random).unwrap();
        }
        let mut socket = Socket::open(node);
        socket.0.write_all(&damaged).unwrap();
        let _ = socket.0.shutdown(Shutdown::Write);
        assert!(!socket.exchange(&[]).contains("XX000"), "{damaged:?}");
    }
    assert_eq!(Socket::open(node).exchange(&[valid]), "1 2 T D s 3 Z:I");
}

/// Each port's first bytes are read before anyone has logged in.
#[test]
fn damaged_logins_never_panic_a_node() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    node.sql("CREATE ROLE app LOGIN PASSWORD 'secret'");
    let postgres = [
        message(0, b"\0\x03\0\0user\0app\0options\0-c a.b=c\\ d\0\0")[1..].to_vec(),
        message(b'p', b"SCRAM-SHA-256\0\0\0\0\x0dn,,n=,r=nonce"),
        message(b'p', b"c=biws,r=nonce,p=cHJvb2Y="),
    ];
    let http = b"GET /metrics HTTP/1.0\r\nAuthorization: Basic YXBwOndyb25n\r\n\r\n".to_vec();
    let mut random = StdRng::seed_from_u64(4);
    for (port, valid, refusal) in [(node.postgres_port, postgres.concat(), "28P01"), (node.http_port, http, " 401 ")] {
        let answer = |bytes: &[u8], has_more: bool| {
            let (mut socket, mut answer) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), Vec::new());
            socket.set_read_timeout(Some(PATIENCE)).unwrap();
            let _ = (socket.write_all(bytes), has_more || socket.shutdown(Shutdown::Write).is_ok());
            let _ = socket.read_to_end(&mut answer);
            String::from_utf8_lossy(&answer).into_owned()
        };
        for _ in 0..300 {
            let mut damaged = valid.clone();
            *damaged.choose_mut(&mut random).unwrap() = *b"\0\x01\x7f\xff=,: ".choose(&mut random).unwrap();
            assert!(!answer(&damaged, false).contains("XX000"), "{damaged:?}");
        }
        assert!(answer(&valid, true).contains(refusal));
    }
    assert!(!node.log().contains("panicked"));
}

#[test]
fn a_client_that_stalls_within_a_statement_loses_its_locks() {
    let cluster = Cluster::start(1);
    let mut other = Socket::open(&cluster.nodes[0]);
    other.exchange(&[query("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)")]);
    for stall in ["COPY t FROM STDIN", "SELECT repeat('x', 1000) FROM generate_series(1, 10000000)"] {
        let mut stalled = Socket::open(&cluster.nodes[0]);
        let begin = query("SET henge.abandoned_transaction_timeout = 500; BEGIN; UPDATE t SET n = 1");
        stalled.0.write_all(&[begin, query(stall)].concat()).unwrap();
        assert_eq!(stalled.exchange(&[]), "C C C Z:T");
        assert_eq!(other.exchange(&[query("UPDATE t SET n = 2")]), "C Z:I");
    }
}

#[test]
fn a_node_holds_a_thousand_connections_beside_a_client_that_does_not_read() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let cluster = Cluster::start(1);
    let mut stalled = Socket::open(&cluster.nodes[0]);
    stalled.0.write_all(&query("SELECT repeat('x', 1000) FROM generate_series(1, 10000000)")).unwrap();
    let mut sockets: Vec<_> = (0..1000).map(|_| Socket::open(&cluster.nodes[0])).collect();
    assert!(sockets.iter_mut().all(|socket| socket.exchange(&[query("SELECT 1")]) == "T D C Z:I"));
}
