//! PostgreSQL's pg_dump, pg_dumpall and pg_restore against three nodes.

use crate::differential::reference::Postgres;
use crate::harness::{Cluster, Node, Output, eventually, run, shared_file};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

const ROLES: &str = "CREATE ROLE clerk; CREATE ROLE \"Night Shift\"";
const PLACEMENT: &str = "SELECT schema_name, table_name, kind, root_table, group_key, primary_key FROM henge.tables \
    UNION ALL SELECT schema_name, index_name, scope, consistency, columns, storing FROM henge.indexes ORDER BY 1, 2";

fn url(node: &Node, database: &str) -> String {
    format!("postgresql://henge@127.0.0.1:{}/{database}", node.postgres_port)
}

fn psql(url: &str, arguments: &[&str]) -> Output {
    run(Command::new("psql").args(["-XqAt", "-v", "ON_ERROR_STOP=1", url]).args(arguments))
}

fn sql(url: &str, sql: &str) -> String {
    psql(url, &["-c", sql]).ok().trim().to_owned()
}

fn load_script(url: &str, name: &str) {
    psql(url, &["-1", "-f", &format!("{}/tests/cluster/dump/{name}", env!("CARGO_MANIFEST_DIR"))]).ok();
}

fn new_database(cluster: &Cluster, name: &str) -> String {
    sql(&url(&cluster.nodes[0], "postgres"), &format!("CREATE DATABASE {name}"));
    url(&cluster.nodes[1], name)
}

fn dump_with(url: &str, arguments: &[&str], options: &str) -> String {
    let output = run(Command::new("pg_dump").arg(url).args(arguments).env("PGOPTIONS", options));
    assert_eq!(output.stderr, "");
    output.ok()
}

fn dump(url: &str, arguments: &[&str]) -> String {
    dump_with(url, arguments, "")
}

/// Without the key that differs in each dump, and with each table's rows in order.
fn normalized(dump: &str) -> Vec<&str> {
    let mut lines = Vec::from_iter(dump.lines().filter(|line| !line.contains("restrict ")));
    for start in 0..lines.len() {
        if lines[start].starts_with("COPY ") {
            let count = lines[start..].iter().position(|line| *line == "\\.").unwrap();
            lines[start + 1..start + count].sort_unstable();
        }
    }
    lines
}

#[track_caller]
fn assert_same(first: &str, second: &str) {
    let (first, second) = (normalized(first), normalized(second));
    first.iter().zip(&second).for_each(|(first, second)| assert_eq!(first, second));
    assert_eq!(first.len(), second.len());
}

#[test]
fn every_feature_survives_a_plain_dump() {
    let cluster = Cluster::start(3);
    let (source, copy) = (new_database(&cluster, "source"), new_database(&cluster, "copy"));
    sql(&source, ROLES);
    load_script(&source, "everything.sql");

    let dumped = dump(&source, &[]);
    assert!(!dumped.contains("entity_group"), "a schema that declares no groups needs no options");
    psql(&copy, &["-1", "-f", &cluster.write("dump.sql", &dumped)]).ok();
    assert_same(&dumped, &dump(&copy, &[]));

    // A dump that left something out would still equal the next one.
    let behaviour = "CALL remark('called '); INSERT INTO customer (email, full_name) VALUES ('cy@example.com', 'Cy');
        SELECT what, number FROM audit ORDER BY 2; SELECT nextval('rewound'), nextval('untouched'), nextval('ticket');
        SELECT \"No.\", greeting FROM greeted ORDER BY 1; SELECT who, spent, (TABLE a_best_count) FROM y_best;
        SELECT specimen FROM specimen ORDER BY id; SELECT glued(email) FROM customer WHERE email = 'ANN@example.com';
        SELECT has_function_privilege('clerk', 'a_count(int)', 'execute'), has_type_privilege('clerk', 'address', 'usage');
        SET ROLE \"Night Shift\"; SELECT count(*) FROM customer";
    assert_eq!(sql(&copy, behaviour), sql(&source, behaviour));

    // The two databases now have objects of the same names, which neither may take for its own.
    let other = new_database(&cluster, "other");
    sql(&other, "CREATE TYPE mood AS ENUM (); ALTER TYPE mood RENAME TO feeling");
    assert_eq!(sql(&other, "SELECT * FROM henge.verify_indexes()"), "");
}

#[test]
fn groups_queues_and_index_kinds_survive_a_custom_dump() {
    let cluster = Cluster::start(3);
    let (source, copy) = (new_database(&cluster, "source"), new_database(&cluster, "copy"));
    sql(&source, ROLES);
    load_script(&source, "groups.sql");
    eventually("the messages arrive", || sql(&source, "SELECT count(*) FROM placed.invite_undeliverable") == "1");

    let archive = cluster.path("archive").display().to_string();
    dump(&source, &["--format=custom", "--file", &archive]);
    run(Command::new("pg_restore").args(["--exit-on-error", "--dbname", &copy, &archive])).ok();
    assert_eq!(sql(&copy, PLACEMENT), sql(&source, PLACEMENT));
    assert_same(&dump(&source, &[]), &dump(&copy, &[]));

    let routed = "EXPLAIN SELECT * FROM placed.comment WHERE z_about = 20";
    assert!(sql(&copy, routed).contains("comment_by_subject"));
    sql(&copy, "INSERT INTO placed.invite VALUES (1, 'newer'); INSERT INTO placed.chore VALUES (2, 'handled')");
    eventually("the queues work", || {
        let found =
            "SELECT body FROM placed.invite WHERE user_id = 1; SELECT page FROM placed.visits WHERE user_id = 2";
        sql(&copy, found) == "third by name, first in line\nsecond\na last one\nnewer\nhandled"
    });
    assert_eq!(sql(&copy, "SELECT * FROM henge.verify_indexes()"), "");
}

/// What PostgreSQL makes of Henge's dump is what it makes of the script, as its own dumps show.
#[tokio::test]
async fn a_portable_dump_loads_into_postgresql() {
    let (cluster, postgres) = (Cluster::start(3), Postgres::start().await);
    let source = new_database(&cluster, "source");
    for statement in [
        ROLES,
        "CREATE ROLE henge SUPERUSER LOGIN",
        "CREATE DATABASE direct OWNER henge",
        "CREATE DATABASE moved OWNER henge",
    ] {
        postgres.query(statement).await.unwrap();
    }
    let [direct, moved] =
        ["direct", "moved"].map(|name| format!("postgresql://henge@127.0.0.1:{}/{name}", postgres.port));
    sql(&source, ROLES);
    load_script(&source, "everything.sql");
    load_script(&source, "groups.sql");
    load_script(&direct, "everything.sql");
    sql(&direct, "ALTER SCHEMA public OWNER TO henge");

    let portable = dump_with(&source, &[], "-c henge.portable_dump=on");
    psql(&moved, &["-1", "-f", &cluster.write("portable.sql", portable)]).ok();
    assert_eq!(sql(&moved, "SELECT count(*) FROM placed.invite"), "3");

    // A view keeps its meaning, and not its wording.
    sql(&moved, "DROP SCHEMA placed CASCADE");
    let views = ["glad", "greeted", "z_spending", "y_best", "a_best_count"];
    let rows = views.map(|view| format!("SELECT to_json(v)::text FROM {view} v ORDER BY 1")).join(";");
    assert_eq!(sql(&moved, &rows), sql(&direct, &rows));
    let others = views.map(|view| format!("--exclude-table={view}"));
    let others = Vec::from_iter(others.iter().map(String::as_str));
    assert_same(&dump(&direct, &others), &dump(&moved, &others));
}

#[test]
fn a_dump_under_writes_shows_one_moment_and_every_message() {
    const ACCOUNTS: &str = "CREATE TABLE account (id int PRIMARY KEY, balance int);
        CREATE TABLE vault (id int PRIMARY KEY, balance int);
        CREATE QUEUE payment (id int, amount int) ENTITY GROUP KEY (id) REFERENCES account;
        INSERT INTO account SELECT n, 1000 FROM generate_series(1, 4) n; INSERT INTO vault VALUES (1, 0)";
    const TRANSFER: &str =
        "UPDATE account SET balance = balance - 3 WHERE id = 1; UPDATE vault SET balance = balance + 1;
        INSERT INTO payment VALUES (2, 1), (99, 1)";
    const TOTAL: &str = "SELECT sum(balance), (SELECT balance > 0 FROM vault) FROM (SELECT balance FROM account
        UNION ALL SELECT balance FROM vault UNION ALL SELECT amount FROM payment
        UNION ALL SELECT amount FROM payment_undeliverable) AS everything";
    let cluster = Cluster::start(3);
    let (source, is_done) = (new_database(&cluster, "source"), AtomicBool::new(false));
    sql(&source, ACCOUNTS);
    sql(&source, TRANSFER);

    let archive = cluster.path("archive").display().to_string();
    let dumps = std::thread::scope(|threads| {
        let writer = url(&cluster.nodes[2], "source");
        let (is_done, transfers) = (&is_done, ["-c", TRANSFER].repeat(10));
        threads.spawn(move || {
            (0..200).take_while(|_| !is_done.load(SeqCst)).for_each(|_| drop(psql(&writer, &transfers)))
        });
        dump(&source, &["--format=directory", "--jobs=3", "--file", &archive]);
        let dumps = [dump(&source, &[]), run(Command::new("pg_restore").args(["--file=-", &archive])).ok()];
        is_done.store(true, SeqCst);
        dumps
    });
    for (number, dumped) in dumps.iter().enumerate() {
        let copy = new_database(&cluster, &format!("copy{number}"));
        psql(&copy, &["-f", &cluster.write("dump.sql", dumped)]).ok();
        assert_eq!(sql(&copy, TOTAL), "4000|t");
    }
}

#[test]
fn pg_dumpall_carries_roles_and_databases_to_another_cluster() {
    let (first, second) = (Cluster::start(1), Cluster::start(1));
    let setup = "CREATE ROLE staff; CREATE USER ann PASSWORD 'sesame' CREATEDB IN ROLE staff VALID UNTIL '2999-01-01';
        ALTER ROLE ann SET search_path = shop, public; COMMENT ON ROLE ann IS 'Buys'";
    sql(&url(&first.nodes[0], "postgres"), setup);
    sql(&url(&first.nodes[0], "postgres"), "CREATE DATABASE shop OWNER ann");
    let shop = "REVOKE CONNECT ON DATABASE shop FROM PUBLIC; ALTER DATABASE shop SET statement_timeout = '1min';
        CREATE TABLE till (id int PRIMARY KEY); INSERT INTO till VALUES (1); GRANT SELECT ON till TO staff";
    sql(&url(&first.nodes[0], "shop"), shop);
    let all = |cluster: &Cluster| run(Command::new("pg_dumpall").args(["--dbname", &url(&cluster.nodes[0], "")])).ok();

    // Every cluster has this role and database already.
    let dumped = all(&first);
    let script = dumped.replace("CREATE ROLE henge;", "").replace("CREATE DATABASE henge ", "-- ");
    psql(&url(&second.nodes[0], "postgres"), &["-f", &second.write("all.sql", script)]).ok();
    assert_same(&dumped, &all(&second));
    let as_ann = url(&second.nodes[0], "shop").replacen("henge", "ann:sesame", 1);
    assert_eq!(sql(&as_ann, "SELECT id, current_setting('statement_timeout') FROM till"), "1|1min");
    psql(&as_ann, &["-c", "SELECT rolpassword FROM pg_authid"]).fails_with(&["permission denied"]);
}

#[test]
#[cfg_attr(not(has_chinook), ignore = "needs ../shared/data/Chinook_PostgreSql.sql")]
fn chinook_survives_a_dump() {
    let cluster = Cluster::start(3);
    psql(&url(&cluster.nodes[0], "postgres"), &["-f", &shared_file("data/Chinook_PostgreSql.sql")]).ok();
    let (source, copy) = (url(&cluster.nodes[2], "chinook"), new_database(&cluster, "copy"));
    let dumped = dump(&source, &[]);
    psql(&copy, &["-f", &cluster.write("chinook.sql", &dumped)]).ok();
    assert_same(&dumped, &dump(&copy, &[]));
    assert_eq!(sql(&copy, PLACEMENT), sql(&source, PLACEMENT));
    assert_eq!(sql(&copy, "SELECT count(*) FROM playlist_track"), "8715");
}
