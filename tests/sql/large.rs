//! Statements whose writes, reads and pending work are spilled. `HENGE_SPILL_BYTES=1000` makes every test here do that.

use crate::harness::{Connection, engine};
use henge_sql::Engine;
use std::time::Duration;

async fn spilling_engine(bytes: usize) -> Engine {
    let engine = engine().await;
    engine.db().spill_above(bytes);
    engine
}

fn counter(engine: &Engine, name: &str) -> u64 {
    engine.db().replica().transport.counters.by_name()[name]
}

const SCHEMA: &str = "
    CREATE TABLE shop (id int PRIMARY KEY, name text UNIQUE);
    CREATE TABLE item (id int PRIMARY KEY, shop int NOT NULL REFERENCES shop ON DELETE CASCADE ON UPDATE CASCADE,
        code int UNIQUE, price int, tags int[]);
    CREATE INDEX ON item (shop, price);
    CREATE TABLE note (item int NOT NULL REFERENCES item DEFERRABLE INITIALLY DEFERRED, body text);";

const CONTENTS: &str = "SELECT (SELECT md5(string_agg(shop::text, '' ORDER BY id)) FROM shop),
    (SELECT md5(string_agg(item::text, '' ORDER BY id)) FROM item),
    (SELECT md5(string_agg(note::text, '' ORDER BY item, body)) FROM note)";

/// `$last` stands for the transaction that last committed and named itself.
const STATEMENTS: &[&str] = &[
    "INSERT INTO shop SELECT n, 'shop ' || n FROM generate_series(1, 40) n",
    "INSERT INTO item SELECT n, 1 + n % 40, n, n % 7, ARRAY[n % 3] FROM generate_series(1, 400) n",
    "INSERT INTO item SELECT 1000 + n % 300, 1 FROM generate_series(1, 301) n",
    "INSERT INTO item SELECT 1000 + n, n FROM generate_series(1, 41) n",
    "BEGIN",
    "INSERT INTO note SELECT n, 'early' FROM generate_series(301, 500) n",
    "INSERT INTO item SELECT n, 2, n FROM generate_series(401, 500) n",
    "SAVEPOINT kept",
    "DELETE FROM item WHERE id % 2 = 0",
    "SELECT string_agg(id::text, ' ') FROM (SELECT id FROM item ORDER BY id DESC) falling",
    "ROLLBACK TO kept",
    "UPDATE item SET price = id WHERE shop = 2",
    "SELECT string_agg(id::text, ' ') FROM (SELECT id FROM item WHERE shop = 2 ORDER BY price) rising",
    "COMMIT",
    "DELETE FROM item WHERE id > 100",
    "UPDATE shop SET id = 41 - id",
    "INSERT INTO item SELECT n, 3, -n FROM generate_series(450, 550) n ON CONFLICT (id) DO UPDATE SET code = excluded.code",
    "UPDATE item SET price = shop.id FROM shop WHERE shop.id = item.shop",
    "CREATE INDEX ON item USING gin (tags)",
    "CREATE UNIQUE INDEX ON item (price)",
    "ALTER TABLE item ALTER price TYPE numeric USING price / 2.0",
    "BEGIN; UPDATE item SET code = NULL; UPDATE item SET code = 1000 - id; SELECT txid_current(); COMMIT",
    "REVERT TRANSACTION $last",
    "ALTER TABLE shop SET (entity_group_adopt = true)",
    "BEGIN; UPDATE item SET shop = 1 + shop % 40; SELECT txid_current(); COMMIT",
    "REVERT TRANSACTION $last",
    "UPDATE item SET shop = 1",
    "BEGIN; UPDATE item SET code = code + 5000 WHERE id % 3 = 0; DELETE FROM note; DELETE FROM item WHERE id < 99; COMMIT",
    "RESTORE ENTITY GROUP shop (1) TO POSITION $position",
    "BEGIN; DELETE FROM note; DELETE FROM shop WHERE id < 40; COMMIT",
];

/// What each statement answers, and what the tables then hold.
async fn transcript(engine: &Engine, level: &str) -> Vec<String> {
    let mut db = Connection::open(engine).await;
    db.text(&format!("SET default_transaction_isolation = '{level}'; {SCHEMA}")).await;
    let (mut lines, mut last, mut position) = (Vec::new(), String::new(), String::new());
    for statement in STATEMENTS {
        let answer = match db.query(&statement.replace("$last", &last).replace("$position", &position)).await {
            Ok(answer) if statement.contains("txid_current") => {
                last.clone_from(&answer.rows[0][0]);
                answer.tag
            }
            Ok(answer) => format!("{} {:?}", answer.tag, answer.rows),
            Err(error) => error.code.to_string(),
        };
        if *statement == "UPDATE item SET shop = 1" {
            position = db.text("SELECT henge.position('shop', 1)").await;
        }
        lines.push(format!("{statement}: {answer}: {}", db.text(CONTENTS).await));
    }
    assert_eq!(db.text("SELECT * FROM henge.verify_indexes()").await, "");
    lines
}

#[tokio::test]
async fn statements_give_the_same_results_whether_or_not_they_spill() {
    let expected = transcript(&spilling_engine(usize::MAX / 2).await, "serializable").await;
    let codes = expected.iter().filter_map(|line| line.split(": ").nth(1).filter(|it| it.parse::<u32>().is_ok()));
    assert_eq!(Vec::from_iter(codes), ["23505", "23503", "23503", "23505"], "{expected:#?}");

    for (bytes, level) in [(3000, "serializable"), (8000, "read committed")] {
        let engine = spilling_engine(bytes).await;
        for (found, expected) in transcript(&engine, level).await.iter().zip(&expected) {
            assert_eq!(found, expected, "at {level}");
        }
        assert!(counter(&engine, "commits_large") >= 15);
    }
}

#[tokio::test]
async fn a_large_load_conflicts_only_with_rivals_for_its_keys_and_parents() {
    for level in ["serializable", "read committed"] {
        let engine = spilling_engine(3000).await;
        let (mut loader, mut rival) = (Connection::open(&engine).await, Connection::open(&engine).await);
        loader.text(&format!("{SCHEMA} INSERT INTO shop SELECT generate_series(1, 3)")).await;
        for (shop, meanwhile, outcome) in [
            (1, "INSERT INTO item VALUES (9000, 1); UPDATE shop SET name = 'renamed' WHERE id = 1", None),
            (2, "INSERT INTO item VALUES (2050, 1)", Some("40001".to_owned())),
            (3, "DELETE FROM shop WHERE id = 3", Some("40001".to_owned())),
        ] {
            let load = format!("INSERT INTO item SELECT {shop} * 1000 + n, {shop} FROM generate_series(1, 100) n");
            loader.text(&format!("BEGIN ISOLATION LEVEL {level}; {load}")).await;
            rival.text(meanwhile).await;
            assert_eq!(loader.query("COMMIT").await.err().map(|error| error.code.to_string()), outcome, "{meanwhile}");
        }
        assert_eq!(loader.text("SELECT count(*) FROM item").await, "102");
    }
}

#[tokio::test]
async fn a_large_update_makes_the_tables_writers_wait_and_shows_its_progress() {
    let engine = spilling_engine(3000).await;
    let (mut updater, mut other) = (Connection::open(&engine).await, Connection::open(&engine).await);
    updater.text(&format!("{SCHEMA} INSERT INTO shop SELECT generate_series(1, 100); CREATE ROLE clerk LOGIN")).await;
    let pid = updater.text("SELECT pg_backend_pid()").await;
    updater.text("BEGIN ISOLATION LEVEL READ COMMITTED; UPDATE shop SET name = id").await;

    let progress = "SELECT pid, stage, writes > 100, bytes > 0 FROM henge.progress";
    assert_eq!(other.text(progress).await, format!("{pid} running t t"));
    let mut clerk = Connection(engine.connect("clerk", "henge", &[]).await.unwrap());
    assert_eq!(clerk.text(progress).await, "");

    let commit = async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        updater.text("COMMIT").await;
    };
    let (renamed, ()) =
        tokio::join!(other.text("UPDATE shop SET name = name || '!' WHERE id = 7 RETURNING name"), commit);
    assert_eq!(renamed, "7!");
    assert_eq!(other.text(progress).await, "");
}

#[tokio::test]
async fn a_commit_that_is_cancelled_before_its_decision_leaves_nothing() {
    let engine = spilling_engine(3000).await;
    let mut db = Connection::open(&engine).await;
    db.text(SCHEMA).await;
    let canceller = db.0.canceller();
    let cancel = async {
        let is_storing = |it: &henge_entity::Progress| it.stage == henge_entity::Stage::Storing && it.writes_done > 0;
        while !engine.db().large_transactions().iter().any(is_storing) {
            tokio::task::yield_now().await;
        }
        canceller.cancel();
    };
    let (code, ()) = tokio::join!(db.code("INSERT INTO shop SELECT generate_series(1, 500)"), cancel);
    assert_eq!(code, "57014");
    assert_eq!(db.text("INSERT INTO shop VALUES (1); SELECT count(*) FROM shop").await, "1");
    assert_eq!(engine.db().replica().engine.size(henge_storage::Column::Chunks, &[], &[0xff, 0xff]), 0);
}

#[tokio::test]
async fn an_update_of_a_large_table_through_a_covering_index_loses_no_rivals_write() {
    let engine = spilling_engine(4000).await;
    let (mut large, mut rival) = (Connection::open(&engine).await, Connection::open(&engine).await);
    large.text("CREATE TABLE t (id int PRIMARY KEY, v int); CREATE INDEX ON t (v) WHERE v < 10").await;
    large.text("INSERT INTO t VALUES (0, 1)").await;
    large.text("BEGIN ISOLATION LEVEL READ COMMITTED; INSERT INTO t SELECT generate_series(1, 500), 100").await;
    large.text("UPDATE t SET v = v + 1 WHERE v < 10").await;

    // The rival waits, or else one of the two fails.
    rival.text("SET lock_timeout = 300").await;
    let outcomes = [rival.query("UPDATE t SET v = 5 WHERE id = 0").await.is_ok(), large.query("COMMIT").await.is_ok()];
    assert_ne!(outcomes, [true, true]);
    assert_eq!(rival.text("SELECT v FROM t WHERE v < 10").await, if outcomes[0] { "5" } else { "2" });
    assert_eq!(rival.text("SELECT count(*) FROM henge.verify_indexes()").await, "0");
}

#[tokio::test]
async fn the_spilled_calls_of_after_triggers_are_made_in_order() {
    let mut audits = Vec::new();
    for bytes in [usize::MAX / 2, 3000] {
        let mut db = Connection::open(&spilling_engine(bytes).await).await;
        db.text(&format!(
            r#"{SCHEMA} CREATE TABLE audit (n serial PRIMARY KEY, line text);
            CREATE FUNCTION record_it() RETURNS trigger LANGUAGE plpgsql AS
                $$ BEGIN INSERT INTO audit (line) VALUES (concat(TG_NAME, TG_OP, OLD, NEW)); RETURN NULL; END $$;
            CREATE TRIGGER late AFTER INSERT OR UPDATE OR DELETE ON item FOR EACH ROW EXECUTE FUNCTION record_it();
            CREATE TRIGGER "Early" AFTER UPDATE ON item FOR EACH ROW WHEN (NEW.id % 2 = 0) EXECUTE FUNCTION record_it();
            INSERT INTO shop SELECT generate_series(1, 3);
            INSERT INTO item SELECT n, 1 + n % 3, n, NULL, ARRAY[n] FROM generate_series(1, 120) n;
            UPDATE item SET price = id;
            DELETE FROM shop"#
        ))
        .await;
        audits.push(db.text("SELECT line FROM audit ORDER BY n").await);
    }
    assert_eq!(audits[0].lines().count(), 120 * 3 + 60);
    assert_eq!(audits[0], audits[1]);
}
