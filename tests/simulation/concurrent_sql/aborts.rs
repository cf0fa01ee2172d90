//! With every node up, transactions are not aborted without need.

use super::random_sql::statement::{Kind, SCHEMA};
use super::random_sql::{Connection, Generator, History, Mix, Transaction, run_transaction};
use crate::run::{CALM, Run, simulate};
use crate::world::{Climate, sleep};
use futures::future::join_all;
use henge_shard::Reconfigure;
use henge_shard::ReplicaKind::Full;
use henge_sql::Session;
use std::sync::Arc;

const CLIENTS: usize = 6;
const SHARDS: u16 = 4;
const READ_COMMITTED: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// Runs `work` in a new session on one of the first three machines.
async fn in_session<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
    run: &Run,
    client: usize,
    work: impl FnOnce(Session) -> F + Send + 'static,
) -> T {
    let engine = run.world.process(client % 3).unwrap().engine().unwrap();
    let connected = |_| async move { work(engine.connect("henge", "henge", &[]).await.unwrap()).await };
    run.world.on(client % 3, connected).await.unwrap()
}

async fn send(session: &mut Session, sql: &str) -> Result<Vec<String>, String> {
    Connection::run(session, sql).await
}

async fn start(run: &Run, schema: &str) {
    run.init(&[Full; 3], SHARDS).await;
    sleep(100).await;
    one_line(run, schema).await;
}

async fn one_line(run: &Run, sql: &str) -> String {
    let sql = sql.to_owned();
    in_session(run, 0, async move |mut session| send(&mut session, &sql).await.unwrap().join(",")).await
}

/// Each client runs the block `rounds` times, with a pause after each statement, and none may fail. `$last` stands for the
/// first value that the block's latest query gave.
async fn repeat_without_failure(run: &Run, rounds: usize, block: &'static [&'static str]) {
    let client = move |mut session: Session| async move {
        for _ in 0..rounds {
            let mut last = String::new();
            for sql in block {
                let sql = sql.replace("$last", &last);
                let rows =
                    send(&mut session, &sql).await.unwrap_or_else(|code| panic!("{code} from {sql} in {block:?}"));
                last = rows.into_iter().next().unwrap_or(last);
                sleep(3).await;
            }
        }
    };
    join_all((0..CLIENTS).map(|number| in_session(run, number, client))).await;
}

const EVERYDAY_SCHEMA: &str = "
    CREATE TABLE run (id int PRIMARY KEY, name text, events int);
    CREATE TABLE event (id serial PRIMARY KEY, run int REFERENCES run, seen int);
    CREATE TABLE job (id int PRIMARY KEY, state text, takers int);
    CREATE INDEX ON job (state, id);
    INSERT INTO run VALUES (1, 'first', 0);
    INSERT INTO job SELECT generate_series(1, 96), 'new', 0";

const TAKE_JOB: &str = "SELECT id FROM job WHERE state = 'new' ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED";
const FINISH_JOB: &str = "UPDATE job SET state = 'done', takers = takers + 1 WHERE id = $last";
const JOBS_DONE: &str = "SELECT count(*), max(takers) FROM job WHERE state = 'done'";

#[test]
fn everyday_patterns_never_fail_at_read_committed() {
    const INSERT: &str = "INSERT INTO event (run, seen) VALUES (1, $last)";
    const LATEST: &str = "(SELECT id FROM event ORDER BY id DESC LIMIT 3) UNION ALL SELECT 0";
    const LOCK: &str = "SELECT events FROM run WHERE id = 1 FOR UPDATE";
    const COUNT_UP: &str = "UPDATE run SET events = $last + 1 WHERE id = 1";
    let script = |run: Arc<Run>| async move {
        start(&run, EVERYDAY_SCHEMA).await;
        repeat_without_failure(&run, 8, &[READ_COMMITTED, LATEST, INSERT, "COMMIT"]).await;
        repeat_without_failure(&run, 8, &[READ_COMMITTED, "SELECT count(*) FROM event", INSERT, "COMMIT"]).await;
        repeat_without_failure(&run, 8, &[READ_COMMITTED, "SELECT * FROM run", LOCK, COUNT_UP, "COMMIT"]).await;
        repeat_without_failure(&run, 8, &[READ_COMMITTED, TAKE_JOB, FINISH_JOB, "COMMIT"]).await;
        assert_eq!(one_line(&run, "SELECT events, (SELECT count(*) FROM event) FROM run").await, "48 96");
        assert_eq!(one_line(&run, JOBS_DONE).await, "48 1");
    };
    for seed in crate::seeds(0..1) {
        simulate(seed, CALM, script).unwrap();
    }
}

#[test]
fn a_moving_shard_takes_its_locks_along() {
    let script = |run: Arc<Run>| async move {
        start(&run, EVERYDAY_SCHEMA).await;
        let (moved, has_moved) = tokio::sync::oneshot::channel();
        let holder = in_session(&run, 1, async |mut session| {
            let work = "UPDATE job SET takers = 1; INSERT INTO event VALUES (1, 1, 0)";
            send(&mut session, &format!("{READ_COMMITTED}; {work}")).await.unwrap();
            has_moved.await.unwrap();
            sleep(1000).await;
            send(&mut session, "COMMIT").await
        });
        let rivals = async {
            sleep(500).await;
            run.join(2).await;
            for shard in 0..SHARDS {
                run.reconfigure(Reconfigure::Move { shard, gid: 2 }).await;
            }
            sleep(5000).await;
            assert!(run.counter("shards_acquired") >= SHARDS.into());
            moved.send(()).unwrap();
            let delete = in_session(&run, 2, async |mut session| send(&mut session, "DELETE FROM run").await);
            tokio::join!(one_line(&run, "UPDATE job SET takers = takers + 1 WHERE id = 7 RETURNING takers"), delete)
        };
        assert_eq!(tokio::join!(holder, rivals), (Ok(Vec::new()), ("2".into(), Err("23503".into()))));
    };
    simulate(0, CALM, script).unwrap();
}

/// Runs any statements at READ COMMITTED. Returns whether it committed.
async fn run_without_conflict(session: &mut Session, transaction: &Transaction) -> bool {
    let mut script = Vec::from_iter(transaction.statements.iter().map(|statement| statement.sql()));
    if transaction.block.is_some() {
        script = [vec!["BEGIN".into()], script, vec!["COMMIT".into()]].concat();
    }
    send(session, "SET default_transaction_isolation = 'read committed'").await.unwrap();
    for sql in &script {
        if let Err(code) = send(session, sql).await {
            let is_expected =
                ["40P01", "22012", "23503", "23505", "23514", "23P01", "42P07", "42704", "42710"].contains(&&*code);
            assert!(is_expected, "{code} from {sql} in {script:#?}");
            send(session, "ROLLBACK").await.unwrap();
            return false;
        }
        tokio::time::sleep(transaction.pause).await;
    }
    true
}

/// Each is a row that some constraint, index or entity group has lost track of.
const FAULTS: &str = "
    SELECT 'child', k FROM child WHERE id NOT IN (SELECT id FROM root)
    UNION ALL SELECT 'note', id FROM note WHERE root + 0 > 0 AND root + 0 NOT IN (SELECT id FROM root)
    UNION ALL SELECT 'task', id FROM task WHERE root NOT IN (SELECT id FROM root)
    UNION ALL SELECT 'step', id FROM step WHERE task NOT IN (SELECT id FROM task)
    UNION ALL SELECT 'misfiled', id FROM step WHERE task + 0 = 1 AND id NOT IN (SELECT id FROM step WHERE task = 1)
    UNION ALL SELECT 'misfiled', id FROM step WHERE task + 0 = 2 AND id NOT IN (SELECT id FROM step WHERE task = 2)
    UNION ALL SELECT 'code', code FROM root WHERE code + 0 > 0 GROUP BY code HAVING count(*) > 1
    UNION ALL SELECT 'index', 0 FROM henge.verify_indexes()";

/// Every third client is a serializable rival. Schemas change, and in odd seeds shards move.
#[test]
fn no_mix_of_statements_gives_a_serialization_failure() {
    let script = |run: Arc<Run>, seed: u64| async move {
        start(&run, SCHEMA).await;
        let mut mix = Mix::of_seed(seed);
        mix.kinds.extend([Kind::UpsertTask, Kind::UpsertStep]);
        let generator = parking_lot::Mutex::new(Generator::new(seed, mix));
        let client = async |number: usize| {
            let mut commits = 0;
            for _ in 0..25 {
                let transaction = generator.lock().transaction();
                let work = async move |mut session| match number < 4 {
                    true => run_without_conflict(&mut session, &transaction).await,
                    false => run_transaction(&mut session, &transaction, &History::default()).await,
                };
                commits += usize::from(in_session(&run, number, work).await);
                assert_eq!(one_line(&run, FAULTS).await, "");
            }
            assert!(commits > 0);
        };
        let moves = async {
            if seed % 2 == 1 {
                run.join(2).await;
                for _ in 0..6 {
                    sleep(run.world.pick(200..1000)).await;
                    let (shard, gid) = (run.world.pick(0..SHARDS), run.world.pick(1..=2));
                    run.try_reconfigure(run.world.pick(0..u128::MAX), &Reconfigure::Move { shard, gid }).await;
                }
            }
        };
        tokio::join!(join_all((0..CLIENTS).map(client)), moves);
    };
    let run_seed = |seed| {
        let climate = Climate { latency_ms: [2, 2, 10][seed as usize % 3], ..CALM };
        simulate(seed, climate, |run| script(run, seed)).inspect_err(|failure| println!("{failure}")).is_err()
    };
    assert_eq!(crate::seeds(0..2).filter(|seed| run_seed(*seed)).count(), 0);
}

#[test]
fn serializable_job_workers_never_abort_each_other() {
    const AT_ONCE: &str = "UPDATE job SET state = 'done', takers = takers + 1 \
        WHERE id IN (SELECT id FROM job WHERE state = 'new' AND takers = 0 LIMIT 2 FOR UPDATE SKIP LOCKED)";
    let script = |run: Arc<Run>| async move {
        start(&run, EVERYDAY_SCHEMA).await;
        repeat_without_failure(&run, 8, &["BEGIN", TAKE_JOB, FINISH_JOB, "COMMIT"]).await;
        repeat_without_failure(&run, 3, &["BEGIN", AT_ONCE, "COMMIT"]).await;
        assert_eq!(one_line(&run, JOBS_DONE).await, "84 1");
    };
    for seed in crate::seeds(0..1) {
        simulate(seed, CALM, script).unwrap();
    }
}

/// The rivals' writes are met in every state: stored, queued at the leader, and prepared.
#[test]
fn busy_columns_and_rows_that_were_not_used_abort_no_one() {
    const SCHEMA: &str = "
        CREATE TABLE shop (id int PRIMARY KEY, tax int, takings int) ENTITY GROUP ROOT;
        CREATE TABLE sale (shop int, id serial, amount int, PRIMARY KEY (shop, id))
            IN TABLE shop, ENTITY GROUP KEY (shop) REFERENCES shop;
        INSERT INTO shop VALUES (1, 7, 0), (2, 7, 0)";
    const PAY: &str = "UPDATE shop SET takings = takings + 1 WHERE id = 1";
    const TAX: &str = "SELECT tax FROM shop WHERE id = 1";
    const REFUNDS: &str = "SELECT 7 + count(*) FROM sale WHERE shop = 1 AND amount < 0";
    const SELL: &str = "INSERT INTO sale (shop, amount) VALUES (1, $last)";
    const SELL_ELSEWHERE: &str = "INSERT INTO sale (shop, amount) VALUES (2, $last)";
    let script = |run: Arc<Run>| async move {
        start(&run, SCHEMA).await;
        tokio::join!(
            repeat_without_failure(&run, 10, &[PAY]),
            repeat_without_failure(&run, 4, &["BEGIN", TAX, SELL, "COMMIT"]),
            repeat_without_failure(&run, 4, &["BEGIN", TAX, REFUNDS, SELL, PAY, "COMMIT"]),
            repeat_without_failure(&run, 4, &["BEGIN", "SELECT max(tax) FROM shop", SELL_ELSEWHERE, "COMMIT"]),
        );
        assert_eq!(one_line(&run, "SELECT sum(takings), (SELECT sum(amount) / 7 FROM sale) FROM shop").await, "84 72");
    };
    for seed in crate::seeds(0..1) {
        simulate(seed, CALM, script).unwrap();
    }
}
