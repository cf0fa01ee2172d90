//! What statements cost below SQL, and what they leave behind. Costs are counted, and never timed.

use crate::harness::Connection;
use bytes::Bytes;
use futures::future::BoxFuture;
use henge_base::Result;
use henge_catalog::Catalog;
use henge_entity::Db;
use henge_sql::{Engine, EngineOptions};
use henge_storage::expiry::Expiry;
use henge_storage::key::shard_of;
use henge_storage::{Batch, CachedEngine, Column, Cursor, DeletedRanges, Export, MemoryEngine, StorageEngine};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;
use tokio::sync::oneshot;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// It holds no page, so every read reaches the disk.
const TINY_CACHE_BYTES: usize = 2;

/// The next read of the column says that it has begun, and waits to be released.
type Stall = (Column, oneshot::Sender<()>, mpsc::Receiver<()>);

struct Disk {
    memory: Box<dyn StorageEngine>,
    moves: AtomicUsize,
    stall: Mutex<Option<Stall>>,
}

impl Disk {
    fn over(memory: impl StorageEngine) -> Arc<Self> {
        Arc::new(Self { memory: Box::new(memory), moves: AtomicUsize::default(), stall: Mutex::default() })
    }

    fn begin_read(&self, column: Column) {
        let stall = self.stall.lock().unwrap().take_if(|(stalled, ..)| *stalled == column);
        if let Some((_, begun, released)) = stall {
            begun.send(()).unwrap();
            tokio::task::block_in_place(|| released.recv_timeout(Duration::from_secs(60)).unwrap());
        }
    }

    /// The catalog's own rows aside.
    fn count(&self, column: Column) -> usize {
        let (mut cursor, mut count) = (self.memory.cursor(column), 0);
        cursor.seek(&[]);
        while let Some((key, _)) = cursor.pair().unwrap() {
            count += usize::from(shard_of(key).catalog_owner().is_none());
            cursor.next();
        }
        count
    }
}

struct CountingCursor<'a>(Box<dyn Cursor + 'a>, &'a AtomicUsize);

impl CountingCursor<'_> {
    fn counted(&mut self) -> &mut dyn Cursor {
        self.1.fetch_add(1, SeqCst);
        &mut *self.0
    }
}

impl Cursor for CountingCursor<'_> {
    fn seek(&mut self, key: &[u8]) {
        self.counted().seek(key);
    }

    fn seek_before(&mut self, key: &[u8]) {
        self.counted().seek_before(key);
    }

    fn next(&mut self) {
        self.counted().next();
    }

    fn previous(&mut self) {
        self.counted().previous();
    }

    fn pair(&self) -> Result<Option<(&[u8], &[u8])>> {
        self.0.pair()
    }
}

impl StorageEngine for Disk {
    fn get(&self, column: Column, key: &[u8]) -> Result<Option<Bytes>> {
        // The answer is from before the stall, so it may be out of date when it arrives.
        let value = self.memory.get(column, key);
        if shard_of(key).catalog_owner().is_none() {
            self.begin_read(column);
        }
        value
    }

    fn cursor(&self, column: Column) -> Box<dyn Cursor + '_> {
        Box::new(CountingCursor(self.memory.cursor(column), &self.moves))
    }

    fn write(&self, batch: Batch) -> Result<()> {
        self.memory.write(batch)
    }

    fn deleted_ranges(&self) -> Option<&DeletedRanges> {
        self.memory.deleted_ranges()
    }

    fn sync(&self) -> BoxFuture<'static, Result<()>> {
        self.memory.sync()
    }

    fn export(&self, ranges: Vec<(Vec<u8>, Vec<u8>)>) -> Export {
        self.memory.export(ranges)
    }

    fn expire(&self, expiry: Expiry) {
        self.memory.expire(expiry);
    }

    fn size(&self, column: Column, start: &[u8], end: &[u8]) -> u64 {
        self.memory.size(column, start, end)
    }
}

async fn start(store: Arc<dyn StorageEngine>, retention: Duration) -> (Db, Engine, Connection) {
    let db = Db::alone_on(store, retention, Catalog::decode_metadata);
    let engine = Engine::start(db.clone(), EngineOptions::default());
    engine.statistics().stop_sampling();
    let connection = Connection::open(&engine).await;
    (db, engine, connection)
}

async fn start_with_cache() -> (Arc<Disk>, Connection) {
    let disk = Disk::over(MemoryEngine::default());
    let (_, _, connection) = start(Arc::new(CachedEngine::new(disk.clone(), TINY_CACHE_BYTES)), DAY).await;
    (disk, connection)
}

async fn moves_of(disk: &Disk, connection: &mut Connection, sql: &str) -> usize {
    let before = disk.moves.load(SeqCst);
    connection.text(sql).await;
    disk.moves.load(SeqCst) - before
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_stalled_disk_read_delays_only_its_own_statement() {
    let disk = Disk::over(MemoryEngine::default());
    let (_, engine, mut other) = start(disk.clone(), DAY).await;
    other
        .text("CREATE TABLE t (id int PRIMARY KEY, n int) ENTITY GROUP ROOT; INSERT INTO t VALUES (1, 0), (2, 0)")
        .await;

    // The last one's rival takes the key during the stall, which the stalled read must not hide.
    for (column, stalled, meanwhile, code) in [
        (Column::Rows, "SELECT n FROM t WHERE id = 1", "UPDATE t SET n = n + 1 WHERE id = 2", None),
        (Column::Rows, "INSERT INTO t VALUES (3, 0)", "UPDATE t SET n = n + 1 WHERE id = 2", None),
        (Column::Rows, "UPDATE t SET n = n WHERE id = 1", "UPDATE t SET n = n WHERE id = 2", None),
        (Column::Groups, "INSERT INTO t VALUES (4, 0)", "UPDATE t SET n = n + 1 WHERE id = 2", None),
        (Column::Groups, "INSERT INTO t VALUES (5, 0)", "INSERT INTO t VALUES (5, 10)", Some("23505")),
    ] {
        let ((begun, has_begun), (release, released)) = (oneshot::channel(), mpsc::channel());
        let mut connection = Connection::open(&engine).await;
        *disk.stall.lock().unwrap() = Some((column, begun, released));
        let statement = tokio::spawn(async move { connection.query(stalled).await.err() });
        has_begun.await.unwrap();

        other.text(meanwhile).await;
        other.text("SELECT n FROM t WHERE id = 2").await;
        assert!(!statement.is_finished(), "{stalled}");
        release.send(()).unwrap();
        assert_eq!(statement.await.unwrap().map(|error| error.code.to_string()).as_deref(), code, "{stalled}");
    }
    assert_eq!(other.text("SELECT count(*), sum(n) FROM t").await, "5 13");
}

#[tokio::test]
async fn reads_of_quiet_groups_do_not_wait_for_the_replicas_lock() {
    let (db, _, mut connection) = start(Arc::new(MemoryEngine::default()), DAY).await;
    connection.text("CREATE TABLE t (id int PRIMARY KEY, n int) ENTITY GROUP ROOT; INSERT INTO t VALUES (1, 7)").await;
    let holds = async || {
        // The counters are brought up to date by a tick.
        tokio::time::sleep(Duration::from_millis(50)).await;
        db.replica().transport.counters.by_name()["lock_holds"]
    };

    // The ticks take the lock too, for as long as the reads last, so the best of many short rounds is judged.
    let mut fewest = u64::MAX;
    for _ in 0..10 {
        let before = holds().await;
        for _ in 0..50 {
            assert_eq!(connection.text("SELECT n FROM t WHERE id = 1").await, "7");
        }
        fewest = fewest.min(holds().await - before);
    }
    println!("the lock was taken {fewest} times around 50 reads");
    assert!(fewest < 50);
}

#[tokio::test]
async fn taking_a_job_costs_the_same_however_many_are_done() {
    let done: usize = std::env::var("HENGE_JOBS").map_or(2000, |count| count.parse().unwrap());
    for (order, is_done) in [("id", format!("id <= {done}")), ("id DESC", "id > 1000".to_owned())] {
        // Above the cache, the moves are those of the scan alone, and not of the pages that it loads.
        let disk = Disk::over(CachedEngine::new(Arc::new(MemoryEngine::default()), TINY_CACHE_BYTES));
        let (_, _, mut connection) = start(disk.clone(), DAY).await;
        connection.text("CREATE TABLE job (id int PRIMARY KEY) ENTITY GROUP ROOT").await;
        connection.text(&format!("INSERT INTO job SELECT generate_series(1, {})", done + 1000)).await;
        let take = format!("DELETE FROM job WHERE id = (SELECT id FROM job ORDER BY {order} LIMIT 1)");
        let first = moves_of(&disk, &mut connection, &take).await;

        // The first scans after a bulk deletion find out where its tombstones are.
        connection.text(&format!("DELETE FROM job WHERE {is_done}")).await;
        let finding = moves_of(&disk, &mut connection, &take).await;
        connection.text(&take).await;
        let mut later = 0;
        for _ in 0..100 {
            later += moves_of(&disk, &mut connection, &take).await;
        }
        println!("by {order}: {first} moves at first, {finding} to find the tombstones, then {}", later / 100);
        assert!(finding >= done && later / 100 <= 2 * first);
    }
}

#[tokio::test]
async fn scans_that_skip_tombstones_miss_no_row_now_or_in_the_past() {
    let (_, mut connection) = start_with_cache().await;
    connection.text("CREATE TABLE t (id int PRIMARY KEY) ENTITY GROUP ROOT").await;
    let (mut random, mut model, mut past) = (StdRng::seed_from_u64(1), BTreeSet::new(), Vec::new());
    for _ in 0..80 {
        let first = random.random_range(0..300);
        let last = first + [0, 3, 150][random.random_range(0..3)];
        if random.random() {
            connection.text(&format!("DELETE FROM t WHERE id BETWEEN {first} AND {last}")).await;
            model.retain(|id| !(first..=last).contains(id));
        } else {
            let insert =
                format!("INSERT INTO t SELECT id FROM generate_series({first}, {last}) id ON CONFLICT DO NOTHING");
            connection.text(&insert).await;
            model.extend(first..=last);
        }

        let ascending = Vec::from_iter(model.iter().map(i32::to_string));
        let descending = Vec::from_iter(ascending.iter().rev().cloned());
        assert_eq!(connection.text("SELECT id FROM t ORDER BY id").await, ascending.join("\n"));
        assert_eq!(connection.text("SELECT id FROM t ORDER BY id DESC").await, descending.join("\n"));
        past.push((connection.text("SELECT now()").await, ascending.join("\n")));
    }
    for (moment, rows) in past {
        connection.text(&format!("SET henge.read_at = '{moment}'")).await;
        assert_eq!(connection.text("SELECT id FROM t ORDER BY id").await, rows);
    }
}

#[tokio::test]
async fn a_schema_change_reads_no_other_table_from_the_disk() {
    let (disk, mut connection) = start_with_cache().await;
    let change = "CREATE TABLE brief (n int); SELECT 1";
    connection.text("CREATE TABLE first (n int)").await;
    let first =
        moves_of(&disk, &mut connection, change).await + moves_of(&disk, &mut connection, "DROP TABLE brief").await;
    connection.text(&String::from_iter((0..300).map(|number| format!("CREATE TABLE t{number} (n int);")))).await;
    connection.text("SELECT 1").await;
    let later =
        moves_of(&disk, &mut connection, change).await + moves_of(&disk, &mut connection, "DROP TABLE brief").await;
    assert!(later <= first + 20, "{first} moves, then {later}");
}

#[tokio::test]
async fn the_log_is_read_only_as_far_as_a_query_needs() {
    let (disk, mut connection) = start_with_cache().await;
    connection.text("CREATE TABLE t (id int PRIMARY KEY, n int) ENTITY GROUP ROOT").await;
    connection.text("INSERT INTO t VALUES (1, 0)").await;
    for _ in 1..400 {
        connection.text("UPDATE t SET n = n + 1 WHERE id = 1").await;
    }
    let whole = moves_of(&disk, &mut connection, "SELECT position FROM henge.log('t', 1)").await;
    let time = connection.text("SELECT committed_at FROM henge.log('t', 1) WHERE position = 399").await;
    for (clause, positions) in [
        ("LIMIT 2", "1\n2"),
        ("WHERE operation = 'UPDATE' LIMIT 1", "2"),
        ("WHERE position BETWEEN 200 AND 201", "200\n201"),
        ("WHERE 3 > position", "1\n2"),
        (&format!("WHERE committed_at >= '{time}'"), "399\n400"),
        (&format!("WHERE committed_at = '{time}'"), "399"),
        ("WHERE committed_at < '2000-01-01'", ""),
    ] {
        let query = format!("SELECT position FROM henge.log('t', 1) {clause}");
        assert_eq!(connection.text(&query).await, positions);
        assert!(moves_of(&disk, &mut connection, &query).await < whole / 10, "{clause}");
    }
}

#[tokio::test]
async fn a_dropped_table_leaves_nothing_once_the_retention_has_passed() {
    let disk = Disk::over(MemoryEngine::default());
    let (_, _, mut connection) = start(disk.clone(), Duration::from_secs(1)).await;
    let counts = || Vec::from_iter(Column::sharded().iter().map(|column| (*column, disk.count(*column))));
    let at_first = counts();
    connection.text("CREATE TABLE t (id int PRIMARY KEY, n int UNIQUE) ENTITY GROUP ROOT").await;
    connection.text("INSERT INTO t SELECT id, id FROM generate_series(1, 600) id").await;
    connection.text("UPDATE t SET n = -n WHERE id < 100").await;
    connection.text("CREATE QUEUE q (id int, body text) ENTITY GROUP KEY (id) REFERENCES t").await;
    connection.text("INSERT INTO q VALUES (1, 'delivered'), (0, 'undeliverable')").await;
    connection.text("DROP TABLE t CASCADE").await;
    assert!(disk.count(Column::Groups) > 1200);

    for _ in 0..300 {
        if counts() == at_first {
            break;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert_eq!(counts(), at_first);
}
