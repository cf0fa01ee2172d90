//! Backup and restore.

use crate::harness::workload::Workload;
use crate::harness::{Cluster, PATIENCE, command, eventually, henge};
use rustix::process::{Pid, Signal, kill_process};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Instant;

fn empty_cluster() -> Cluster {
    let cluster = Cluster::unformed(1, &[]);
    henge(&["init", "--nodes", &cluster.peer_addresses([0]), "--shards", "5"]).ok();
    cluster
}

#[test]
fn backups_taken_during_transfers_and_a_rebalance_restore_with_the_right_total() {
    let mut cluster = Cluster::start(3);
    let workload = Workload::start(&cluster);
    let (second, directory) = (cluster.add_nodes(1), cluster.path("backup").display().to_string());
    workload.wait_for_progress();
    cluster.admin(&["join", "2", &second]).ok();
    assert!(cluster.nodes[0].henge(&["backup", &directory]).ok().contains("a whole backup"));
    let check = |flags: &[&str]| {
        let restored = empty_cluster();
        restored.nodes[0].henge(&[&["restore", &directory], flags].concat()).ok();
        assert_eq!(restored.nodes[0].sql("SELECT count(*), sum(balance) FROM account"), "10,1000");
        restored.admin(&["verify"]).ok();
        restored
    };
    check(&[]);

    let midway = cluster.nodes[0].sql("SELECT now()");
    workload.wait_for_progress();
    workload.finish().check();
    assert!(cluster.nodes[1].henge(&["backup", &directory]).ok().contains("an incremental backup"));
    let everything = "SELECT id, balance FROM account UNION ALL SELECT id + 100, value FROM counter ORDER BY 1";
    let (now, then) = (
        cluster.nodes[0].sql(everything),
        cluster.nodes[0].sql(&format!("SET henge.read_at = '{midway}'; {everything}")),
    );
    assert_ne!(now, then);
    assert_eq!(check(&[]).nodes[0].sql(everything), now);
    assert_eq!(check(&["--as-of", &midway]).nodes[0].sql(everything), then);
}

const SHOP: &str = "CREATE TABLE customer (id serial PRIMARY KEY, email text UNIQUE) ENTITY GROUP ROOT;
    CREATE TABLE purchase (id int REFERENCES customer ON DELETE CASCADE, n int, PRIMARY KEY (id, n));
    CREATE QUEUE letter (id int, body text) ENTITY GROUP KEY (id) REFERENCES customer;
    CREATE ROLE clerk;
    INSERT INTO customer (email) VALUES ('a'), ('b');
    INSERT INTO purchase VALUES (1, 1), (1, 2), (2, 1);
    INSERT INTO letter VALUES (2, 'hello')";

#[test]
fn a_restore_brings_back_the_schema_of_its_moment_or_one_group() {
    let cluster = Cluster::start(1);
    let (node, directory) = (&cluster.nodes[0], cluster.path("backup").display().to_string());
    node.sql(SHOP);
    node.henge(&["backup", &directory]).ok();
    node.sql(
        "CREATE TABLE brief (id serial); INSERT INTO brief DEFAULT VALUES; INSERT INTO customer (email) VALUES ('c')",
    );
    let before_the_drop = node.sql("SELECT now()");
    node.sql("DROP TABLE brief");
    node.henge(&["backup", &directory]).ok();

    let restored = empty_cluster();
    let copy = &restored.nodes[0];
    copy.henge(&["restore", &directory, "--as-of", "2001-01-01"]).fails_in_one_line(&["do not cover"]);
    copy.henge(&["restore", &directory, "--as-of", &before_the_drop]).ok();
    assert_eq!(copy.sql("INSERT INTO brief DEFAULT VALUES RETURNING id > 1"), "t");
    assert_eq!(copy.sql("INSERT INTO customer (email) VALUES ('d') RETURNING id > 3"), "t");
    copy.try_sql("INSERT INTO customer (email) VALUES ('c')").fails_with(&["23505"]);
    copy.sql("GRANT SELECT ON customer TO clerk; INSERT INTO letter VALUES (2, 'again')");
    eventually("each letter has arrived once", || copy.sql("SELECT body FROM letter") == "hello\nagain");
    copy.henge(&["restore", &directory]).fails_in_one_line(&["used already"]);
    copy.henge(&["backup", &directory]).fails_in_one_line(&["another cluster"]);

    node.sql(
        "DELETE FROM customer WHERE id = 1; INSERT INTO purchase VALUES (2, 2); ALTER TABLE purchase ADD note text",
    );
    assert!(node.henge(&["restore", &directory, "--table", "customer", "--key", "1"]).ok().contains("Rows changed: 3"));
    assert_eq!(node.sql("SELECT id, n FROM purchase ORDER BY 1, 2"), "1,1\n1,2\n2,1\n2,2");
    assert_eq!(node.sql("SELECT id FROM customer WHERE email = 'a'"), "1");
    node.henge(&["restore", &directory, "--table", "customer", "--key", "77"])
        .fails_in_one_line(&["no such entity group"]);
}

#[test]
fn a_group_comes_back_without_triggers_and_never_into_converted_rows() {
    let cluster = Cluster::start(1);
    let (node, directory) = (&cluster.nodes[0], cluster.path("backup").display().to_string());
    node.sql(
        "CREATE TABLE shop (id int PRIMARY KEY, price int); INSERT INTO shop VALUES (1, 5);
         CREATE TABLE shelf (shop int REFERENCES shop, id int UNIQUE, PRIMARY KEY (shop, id));
         CREATE TABLE fan (id int PRIMARY KEY, shelf int REFERENCES shelf (id) ON DELETE SET NULL);
         CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'fired'; END$$;
         CREATE TRIGGER fail AFTER UPDATE ON fan FOR EACH ROW EXECUTE FUNCTION fail()",
    );
    node.henge(&["backup", &directory]).ok();
    let restore = || node.henge(&["restore", &directory, "--table", "shop", "--key", "1"]);

    node.sql("INSERT INTO shelf VALUES (1, 1); INSERT INTO fan VALUES (1, 1)");
    restore().ok();
    assert_eq!(node.sql("SELECT count(*) FROM fan WHERE shelf IS NULL"), "1");

    node.sql("ALTER TABLE shop ALTER price TYPE int USING price * 100");
    restore().fails_with(&["rewritten since the backup"]);
}

fn bytes_below(path: &Path) -> u64 {
    let Ok(entries) = fs::read_dir(path) else { return path.metadata().unwrap().len() };
    entries.map(|entry| bytes_below(&entry.unwrap().path())).sum()
}

#[test]
fn increments_hold_only_the_changes_to_the_schema_and_restore_any_moment_of_it() {
    let cluster = Cluster::start(1);
    let (node, path) = (&cluster.nodes[0], cluster.path("backup"));
    let directory = path.display().to_string();
    let tables = String::from_iter((0..40).map(|number| format!("CREATE TABLE t{number} (id serial PRIMARY KEY);")));
    node.sql(&format!("BEGIN; {tables} INSERT INTO t0 DEFAULT VALUES; INSERT INTO t1 DEFAULT VALUES; COMMIT"));
    node.henge(&["backup", &directory]).ok();
    let whole = bytes_below(&path);

    let outline = "SELECT string_agg(table_name || '.' || column_name, ' ' ORDER BY table_name, column_name)
                   FROM information_schema.columns WHERE table_schema = 'public'";
    let mut moments = Vec::new();
    for changes in [
        ["ALTER TABLE t2 RENAME TO renamed", "ALTER TABLE t3 RENAME TO t2", "DROP TABLE t4"],
        ["INSERT INTO t0 DEFAULT VALUES", "ALTER SEQUENCE t1_id_seq RESTART 1000", "ALTER TABLE t2 ADD note text"],
    ] {
        changes.iter().for_each(|change| drop(node.sql(change)));
        moments.push((node.sql("SELECT now()"), node.sql(outline)));
        node.sql(&format!("DROP TABLE t1{}", moments.len()));
        node.henge(&["backup", &directory]).ok();
    }
    let increments = bytes_below(&path) - whole;
    assert!(increments < whole / 2, "{increments} bytes follow {whole}");

    // The first sequence was last used in the whole backup, or in an increment. The second has not been since RESTART.
    for ((moment, expected), next_values) in moments.iter().zip(["t,f", "t,t"]) {
        let restored = empty_cluster();
        let copy = &restored.nodes[0];
        copy.henge(&["restore", &directory, "--as-of", moment]).ok();
        assert_eq!(&copy.sql(outline), expected);
        let next = "SELECT nextval('t0_id_seq') > (SELECT max(id) FROM t0), nextval('t1_id_seq') = 1000";
        assert_eq!(copy.sql(next), next_values);
        copy.sql("CREATE TABLE later (id serial PRIMARY KEY); INSERT INTO later DEFAULT VALUES");
    }
}

#[test]
fn a_damaged_or_partial_backup_is_refused_before_anything_changes() {
    let (cluster, target) = (Cluster::start(1), empty_cluster());
    let directory = cluster.path("backup");
    let restore = || target.nodes[0].henge(&["restore", &format!("file://{}", directory.display())]);
    cluster.nodes[0].sql(SHOP);
    cluster.nodes[0].henge(&["backup", directory.to_str().unwrap()]).ok();
    let list = |directory: &std::path::Path| {
        Vec::from_iter(fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()))
    };
    let files = list(&directory).into_iter().flat_map(|path| if path.is_dir() { list(&path) } else { vec![path] });
    for file in files {
        let intact = fs::read(&file).unwrap();
        let mut flipped = intact.clone();
        flipped[intact.len() / 2] ^= 1;
        for damaged in [&flipped[..], &intact[..intact.len() - 1]] {
            fs::write(&file, damaged).unwrap();
            restore().fails_in_one_line(&["cannot be used"]);
        }
        fs::remove_file(&file).unwrap();
        restore().fails_in_one_line(&["backup"]);
        fs::write(&file, intact).unwrap();
    }
    assert_eq!(target.nodes[0].sql("SELECT count(*) FROM henge.tables"), "0");
    restore().ok();
    assert_eq!(target.nodes[0].sql("SELECT count(*) FROM purchase"), "3");
}

/// A directory and all that is below it, in order.
fn tree(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).into_iter().flatten().flat_map(|entry| tree(&entry.unwrap().path()));
    let mut paths = Vec::from_iter(entries.chain([path.to_owned()]));
    paths.sort();
    paths
}

#[test]
fn a_directory_takes_one_backup_at_a_time_and_keeps_nothing_of_an_unfinished_one() {
    let cluster = Cluster::start(1);
    let (node, directory) = (&cluster.nodes[0], cluster.path("backup"));
    let arguments = ["backup", directory.to_str().unwrap()];
    node.sql("CREATE TABLE note (id int PRIMARY KEY, body text)");
    node.henge(&arguments).ok();
    let finished = tree(&directory);

    // Each backup is paused as soon as it has a folder, long before it can have written all this.
    node.sql("INSERT INTO note SELECT n, repeat('x', 1000000) FROM generate_series(1, 30) n");
    let stalled_backup = || {
        let backup = command(&arguments).args(["--host", &node.address]).stderr(Stdio::null()).spawn().unwrap();
        let folders = || fs::read_dir(&directory).unwrap().filter(|entry| entry.as_ref().unwrap().path().is_dir());
        let deadline = Instant::now() + PATIENCE;
        while folders().count() < 2 {
            assert!(Instant::now() < deadline, "the backup never began");
            std::thread::yield_now();
        }
        kill_process(Pid::from_child(&backup), Signal::STOP).unwrap();
        backup
    };

    let mut interrupted = stalled_backup();
    node.henge(&arguments).fails_in_one_line(&["another backup is being written"]);
    [Signal::INT, Signal::CONT].into_iter().for_each(|it| kill_process(Pid::from_child(&interrupted), it).unwrap());
    assert!(!interrupted.wait().unwrap().success());
    assert_eq!(tree(&directory), finished);

    let mut killed = stalled_backup();
    killed.kill().and_then(|()| killed.wait()).unwrap();
    let left = Vec::from_iter(tree(&directory).into_iter().filter(|path| !finished.contains(path)));
    assert!(!left.is_empty());
    assert!(node.henge(&arguments).ok().contains("an incremental backup"));
    assert!(left.iter().all(|path| !path.exists()) && finished.iter().all(|path| path.exists()));
}

#[test]
fn only_its_owner_can_read_a_backup() {
    let cluster = Cluster::start(1);
    let directory = cluster.path("backup");
    let back_up = || cluster.nodes[0].henge(&["backup", directory.to_str().unwrap()]).ok();
    let open_paths = || {
        let is_open = |path: &PathBuf| fs::metadata(path).unwrap().permissions().mode() & 0o077 != 0;
        Vec::from_iter(tree(&directory).into_iter().filter(is_open))
    };
    let open_up = |path: &PathBuf| fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    back_up();
    assert!(open_paths().is_empty());
    tree(&directory).iter().for_each(open_up);
    back_up();
    assert!(open_paths().is_empty());

    // A directory that holds other things may be shared on purpose.
    let shared = [directory.clone(), cluster.write("backup/notes.txt", "mine").into()];
    shared.iter().for_each(open_up);
    back_up();
    assert_eq!(open_paths(), shared);
}
