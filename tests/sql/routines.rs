//! Routines and triggers where Henge differs from PostgreSQL, or where it takes several sessions to see.

use crate::harness::{Answer, Connection, engine};
use futures::future::join_all;
use henge_value::{DataType, Value};
use std::time::Duration;

const COUNTED_NOTES: &str = "
    CREATE TABLE author (id int PRIMARY KEY, notes int NOT NULL DEFAULT 0) ENTITY GROUP ROOT;
    CREATE TABLE note (author int, id int, PRIMARY KEY (author, id)) IN TABLE author, ENTITY GROUP KEY (author) REFERENCES author;
    INSERT INTO author VALUES (1), (2);
    CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        UPDATE author SET notes = notes + CASE TG_OP WHEN 'INSERT' THEN 1 ELSE -1 END WHERE id = coalesce(NEW.author, OLD.author);
        RAISE NOTICE 'counted';
        RETURN NULL;
    END $$;
    CREATE TRIGGER tally AFTER INSERT OR DELETE ON note FOR EACH ROW EXECUTE FUNCTION tally()";

async fn with_counted_notes() -> (henge_sql::Engine, Connection) {
    let engine = engine().await;
    let mut db = Connection::open(&engine).await;
    db.text(COUNTED_NOTES).await;
    (engine, db)
}

async fn wait_for(db: &mut Connection, query: &str, expected: &str) {
    for _ in 0..600 {
        if db.text(query).await == expected {
            return;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert_eq!(db.text(query).await, expected);
}

#[tokio::test]
async fn a_retried_call_has_each_effect_once_and_no_handler_sees_the_conflict() {
    let (engine, mut db) = with_counted_notes().await;
    db.text(
        "CREATE FUNCTION append() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO note SELECT 1, coalesce(max(id), 0) + 1 FROM note;
            PERFORM pg_sleep(0.001);
            UPDATE author SET notes = notes WHERE id = 2;
        EXCEPTION WHEN OTHERS THEN RAISE 'caught %', SQLSTATE; END $$",
    )
    .await;
    let append = async |_| {
        let mut db = Connection::open(&engine).await;
        for _ in 0..5 {
            assert_eq!(db.query("SELECT append()").await.unwrap().notices, ["counted"]);
        }
    };
    join_all((0..6).map(append)).await;
    assert_eq!(
        db.text("SELECT count(*), max(id), (SELECT notes FROM author WHERE id = 1) FROM note").await,
        "30 30 30"
    );
}

#[tokio::test]
async fn a_write_that_began_before_a_trigger_cannot_commit_without_it() {
    let (engine, mut db) = with_counted_notes().await;
    let mut early = Connection::open(&engine).await;
    db.text("ALTER TABLE note DISABLE TRIGGER tally").await;
    early.text("BEGIN; INSERT INTO note VALUES (1, 1)").await;
    db.text("ALTER TABLE note ENABLE TRIGGER tally").await;
    assert_eq!(early.code("COMMIT").await, "40001");
}

#[tokio::test]
async fn an_endless_loop_ends_with_its_statement() {
    let (_engine, mut db) = with_counted_notes().await;
    db.text("SET statement_timeout = 50").await;
    for body in ["", "NULL;", "PERFORM 1;", "BEGIN LOOP END LOOP; EXCEPTION WHEN OTHERS THEN NULL; END;"] {
        assert_eq!(db.code(&format!("DO $$ BEGIN LOOP {body} END LOOP; END $$")).await, "57014", "{body}");
    }
}

#[tokio::test]
async fn copy_fires_triggers_and_undo_fires_none() {
    let (_engine, mut db) = with_counted_notes().await;
    db.copy_in("COPY note FROM STDIN", b"1\t1\n1\t2\n").await.unwrap();
    let position = db.text("SELECT henge.position('author', 1)").await;
    db.text("DELETE FROM note WHERE id = 1").await;
    let restored = db.query(&format!("RESTORE ENTITY GROUP author (1) TO POSITION {position}")).await.unwrap();
    assert!(restored.notices.is_empty());
    assert_eq!(db.text("SELECT notes, (SELECT count(*) FROM note) FROM author WHERE id = 1").await, "2 2");
}

#[tokio::test]
async fn a_trigger_cannot_break_a_foreign_key_or_an_index() {
    let (_engine, mut db) = with_counted_notes().await;
    db.text(
        "CREATE TABLE pin (id int PRIMARY KEY, author int REFERENCES author ON DELETE CASCADE, label text);
        INSERT INTO pin VALUES (1, 2, 'a');
        CREATE FUNCTION spare() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;
        CREATE TRIGGER spare BEFORE DELETE ON pin FOR EACH ROW EXECUTE FUNCTION spare();
        CREATE FUNCTION indexed() RETURNS int LANGUAGE plpgsql AS $$ BEGIN CREATE INDEX ON pin (label); RETURN 2; END $$;
        CREATE FUNCTION inner_form(t text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN t; END $$;
        CREATE FUNCTION form(t text) RETURNS text IMMUTABLE STRICT LANGUAGE sql AS 'SELECT inner_form(t)';
        CREATE INDEX ON pin (form(label))",
    )
    .await;
    assert_eq!(db.code("DELETE FROM author WHERE id = 2").await, "23503");
    assert_eq!(db.code("INSERT INTO pin VALUES (indexed(), 1, 'b')").await, "55006");

    db.text("CREATE OR REPLACE FUNCTION inner_form(t text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT upper(t)'")
        .await;
    assert_eq!(db.text("SELECT id FROM pin WHERE form(label) = 'A'").await, "1");
    assert_eq!(db.text("SELECT count(*) FROM henge.verify_indexes()").await, "0");
}

#[tokio::test]
async fn a_new_overload_cannot_take_over_stored_sql() {
    let (_engine, mut db) = with_counted_notes().await;
    db.text("CREATE FUNCTION f(bigint) RETURNS int RETURN 1; CREATE VIEW v AS SELECT f(id), abs(id) FROM author WHERE id = 1").await;
    assert_eq!(db.code("CREATE FUNCTION f(int) RETURNS int RETURN 2").await, "2BP01");
    db.text("CREATE FUNCTION f(text) RETURNS int RETURN 3; CREATE FUNCTION abs(int) RETURNS int RETURN 4").await;
    assert_eq!(db.text("SELECT * FROM v").await, "1 1");
}

#[tokio::test]
async fn a_simple_function_is_inlined_and_what_is_lacking_is_refused() {
    let (_engine, mut db) = with_counted_notes().await;
    db.text("CREATE FUNCTION is_first(n int) RETURNS bool LANGUAGE sql AS 'SELECT n = 1'").await;
    assert_eq!(
        db.text("EXPLAIN SELECT * FROM author WHERE is_first(id)").await,
        db.text("EXPLAIN SELECT * FROM author WHERE id = 1").await
    );

    db.text("CREATE FUNCTION counted(int) RETURNS bigint IMMUTABLE LANGUAGE sql AS 'SELECT count(*) FROM note'").await;
    for lacking in ["CREATE FUNCTION c() RETURNS int LANGUAGE c AS 'c'", "CREATE INDEX ON author (counted(id))"] {
        assert_eq!(db.code(lacking).await, "0A000", "{lacking}");
    }
}

#[tokio::test]
async fn a_past_definition_of_a_definer_function_cannot_be_run() {
    let (_engine, mut db) = with_counted_notes().await;
    db.text("CREATE ROLE guest; CREATE FUNCTION shown() RETURNS bigint SECURITY DEFINER LANGUAGE sql AS 'SELECT sum(id) FROM author'").await;
    let then = db.text("SELECT clock_timestamp()").await;
    tokio::time::sleep(Duration::from_millis(2)).await;
    db.text("CREATE OR REPLACE FUNCTION shown() RETURNS bigint SECURITY DEFINER LANGUAGE sql AS 'SELECT 0'").await;
    db.text(&format!("SET ROLE guest; SET henge.read_at = '{then}'")).await;
    assert_eq!(db.code("SELECT shown()").await, "42501");
}

#[tokio::test]
async fn a_policy_does_not_judge_the_past_by_labels_that_have_changed() {
    let mut db = Connection::open(&engine().await).await;
    db.text(
        "CREATE ROLE guest; CREATE TYPE state AS ENUM ('open', 'draft'); CREATE TABLE page (id int, state state);
        INSERT INTO page VALUES (1, 'open'), (2, 'draft'); GRANT SELECT ON page TO guest;
        ALTER TABLE page ENABLE ROW LEVEL SECURITY; CREATE POLICY shown ON page USING (state::text <> 'hidden');",
    )
    .await;
    let then = db.text("SELECT clock_timestamp()").await;
    tokio::time::sleep(Duration::from_millis(2)).await;
    let go_back = format!("SET ROLE guest; SET henge.read_at = '{then}'");

    db.text("ALTER TYPE state ADD VALUE 'old'").await;
    db.text(&go_back).await;
    assert_eq!(db.text("SELECT count(*) FROM page").await, "2");

    db.text("RESET henge.read_at; RESET ROLE").await;
    db.text("ALTER TYPE state RENAME VALUE 'draft' TO 'hidden'").await;
    db.text(&go_back).await;
    assert_eq!(db.code("SELECT count(*) FROM page").await, "42501");
}

#[tokio::test]
async fn a_former_member_cannot_read_the_past_through_an_owners_view_or_function() {
    let (_engine, mut db) = with_counted_notes().await;
    db.text(
        "CREATE ROLE guest; CREATE TABLE member (who text); INSERT INTO member VALUES ('guest');
        CREATE VIEW me AS SELECT * FROM member WHERE who = current_user;
        CREATE VIEW mine AS SELECT id FROM author WHERE EXISTS (SELECT FROM me);
        CREATE VIEW everyones AS SELECT id FROM author, member;
        CREATE FUNCTION listed() RETURNS bigint SECURITY DEFINER RETURN (SELECT count(*) FROM author, member);
        CREATE FUNCTION secret() RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN ''shown''; END';
        CREATE FUNCTION told() RETURNS text SECURITY DEFINER LANGUAGE sql AS 'SELECT secret()';
        GRANT SELECT ON mine, everyones TO guest",
    )
    .await;
    let then = db.text("SELECT clock_timestamp()").await;
    tokio::time::sleep(Duration::from_millis(2)).await;
    db.text("DELETE FROM member; CREATE OR REPLACE FUNCTION secret() RETURNS text RETURN 'hidden'").await;

    db.text(&format!("SET henge.read_at = '{then}'")).await;
    assert_eq!(db.text("SELECT listed(), told()").await, "2 shown");
    db.text("SET ROLE guest").await;
    for query in ["SELECT * FROM mine", "SELECT listed()", "SELECT told()"] {
        assert_eq!(db.code(query).await, "42501", "{query}");
    }
    assert_eq!(db.text("SELECT count(*) FROM everyones").await, "2");
}

#[tokio::test]
async fn into_locks_only_the_row_that_it_takes() {
    let (engine, mut first) = with_counted_notes().await;
    let mut second = Connection::open(&engine).await;
    let claim = "CREATE FUNCTION claim() RETURNS int LANGUAGE plpgsql AS $$ DECLARE chosen int;
        BEGIN SELECT id INTO chosen FROM author ORDER BY id FOR UPDATE SKIP LOCKED; RETURN chosen; END $$";
    first.text(claim).await;
    assert_eq!(first.text("BEGIN; SELECT claim()").await, "1");
    assert_eq!(second.text("BEGIN; SELECT claim()").await, "2");
}

#[tokio::test]
async fn create_table_as_takes_parameters() {
    let (_engine, mut db) = with_counted_notes().await;
    let create =
        db.0.prepare("CREATE TABLE chosen AS SELECT id, $2 AS tag FROM author WHERE id = $1", &[]).await.unwrap();
    assert_eq!(create.parameter_types, [DataType::INT4, DataType::TEXT]);
    db.0.run(&create, vec![Value::Int(2), Value::text("x")], &mut Answer::default()).await.unwrap();
    assert_eq!(db.text("SELECT * FROM chosen").await, "2 x");
}

#[tokio::test(start_paused = true)]
async fn a_handler_runs_once_in_order_and_its_last_failure_is_filed() {
    let (_engine, mut db) = with_counted_notes().await;
    db.text(
        "CREATE QUEUE request (author int, id int) ENTITY GROUP KEY (author) REFERENCES author;
        CREATE SEQUENCE tries;
        CREATE FUNCTION handle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO note VALUES (NEW.author, 10 * (SELECT notes FROM author WHERE id = NEW.author) + NEW.id);
            IF NEW.id = 2 AND nextval('tries') < 3 OR NEW.id = 3 THEN RAISE 'not %', NEW.id; END IF;
            RETURN CASE WHEN NEW.id = 4 THEN NEW END;
        END $$;
        CREATE TRIGGER handle BEFORE INSERT ON request FOR EACH ROW EXECUTE FUNCTION handle()",
    )
    .await;
    db.text(
        "UPDATE author SET notes = 0 WHERE id = 1; INSERT INTO request VALUES (2, 1), (2, 2), (2, 3), (9, 5), (2, 4)",
    )
    .await;

    wait_for(&mut db, "SELECT * FROM request", "2 4").await;
    assert_eq!(db.text("SELECT id FROM note ORDER BY id").await, "1\n12\n24");
    assert_eq!(db.text("SELECT * FROM request_undeliverable ORDER BY id").await, "2 3 P0001: not 3\n9 5 NULL");
}

#[tokio::test]
async fn replacing_a_function_leaves_its_namesakes_and_their_indexes_alone() {
    let engine = engine().await;
    let mut stage = Connection::open(&engine).await;
    stage.text("CREATE DATABASE production").await;
    let mut production = Connection(engine.connect("henge", "production", &[]).await.unwrap());
    let users = "CREATE FUNCTION fold(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN lower($1); END';
        CREATE FUNCTION key(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN fold($1); END';
        CREATE TABLE users (email text PRIMARY KEY);
        CREATE UNIQUE INDEX ON users (key(email));
        INSERT INTO users VALUES ('Ann')";
    production.text(users).await;
    stage.text(users).await;
    stage.text(&format!("CREATE SCHEMA tenant; SET LOCAL search_path = tenant; {users}")).await;

    for (schema, rewritten) in [("pg_temp", 0), ("tenant", 1), ("public", 2)] {
        let replace = format!(
            "SET LOCAL search_path = {schema};
             CREATE OR REPLACE FUNCTION {schema}.fold(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT upper($1)'"
        );
        assert_eq!(stage.query(&replace).await.unwrap().notices.len(), rewritten, "{schema}");
    }
    assert_eq!(stage.text("SELECT email FROM users WHERE key(email) = 'ANN'").await, "Ann");
    assert_eq!(production.text("SELECT email FROM users WHERE key(email) = 'ann'").await, "Ann");
    assert_eq!(production.code("INSERT INTO users VALUES ('ann')").await, "23505");
}

#[tokio::test]
async fn the_indexes_of_another_database_are_verified_with_its_settings() {
    let engine = engine().await;
    let mut first = Connection::open(&engine).await;
    first.text("CREATE DATABASE shop").await;
    first.text("ALTER DATABASE shop SET search_path = app; ALTER DATABASE shop SET timezone = 'Asia/Tokyo'").await;
    let mut shop = Connection(engine.connect("henge", "shop", &[]).await.unwrap());
    shop.text(
        "CREATE SCHEMA app;
         CREATE FUNCTION cut(timestamptz) RETURNS date IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1; END';
         CREATE FUNCTION day(timestamptz) RETURNS date IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN cut($1); END';
         CREATE TABLE sale (id serial PRIMARY KEY, at timestamptz);
         CREATE INDEX ON sale (day(at));
         INSERT INTO sale (at) VALUES ('2020-01-01 23:00Z')",
    )
    .await;
    assert_eq!(first.text("SELECT * FROM henge.verify_indexes()").await, "");

    let sequence = shop.text("SELECT 'sale_id_seq'::regclass::oid").await;
    assert_eq!(first.code(&format!("SELECT nextval({sequence})")).await, "42809");
}

#[tokio::test]
async fn the_planner_sees_into_simple_functions() {
    let mut db = Connection::open(&engine().await).await;
    db.text(
        "CREATE TABLE t (id int PRIMARY KEY, n int);
         CREATE FUNCTION above(least int) RETURNS SETOF t STABLE LANGUAGE sql AS 'SELECT * FROM t WHERE n > $1';
         CREATE FUNCTION equal(a int, b int) RETURNS bool IMMUTABLE STRICT LANGUAGE sql AS 'SELECT a = b'",
    )
    .await;
    for query in ["SELECT * FROM above(0) WHERE id = 5", "SELECT * FROM t WHERE equal(id, 5)"] {
        let plan = db.text(&format!("EXPLAIN {query}")).await;
        assert!(plan.contains("Primary Key Lookup on t"), "{plan}");
    }
}

#[tokio::test]
async fn a_limit_spares_a_scan_the_transaction_s_other_rows() {
    let mut db = Connection::open(&engine().await).await;
    db.text("CREATE TABLE t (id int PRIMARY KEY, k int); CREATE INDEX ON t (k, id)").await;
    db.text("INSERT INTO t SELECT 3 * n, 1 FROM generate_series(1, 1000) n").await;
    db.text("BEGIN; INSERT INTO t SELECT 3 * n + 1, 1 FROM generate_series(1, 1000) n").await;
    db.text("DELETE FROM t WHERE id < 30 OR id > 2970 OR id % 7 = 0").await;
    let all = Vec::from_iter((30..=2970).filter(|id| id % 3 < 2 && id % 7 > 0).map(|id| id.to_string()));
    for filter in ["true", "k = 1"] {
        for count in [1, 2, 70, 5000] {
            let first = format!("SELECT id FROM t WHERE {filter} ORDER BY id LIMIT {count}");
            assert_eq!(db.text(&first).await, all[..count.min(all.len())].join("\n"));
            let last = Vec::from_iter(all.iter().rev().take(count).cloned()).join("\n");
            assert_eq!(db.text(&first.replace("id LIMIT", "id DESC LIMIT")).await, last);
        }
    }
    let any = "SELECT count(DISTINCT id) FROM (SELECT id FROM t LIMIT 5000) AS found";
    assert_eq!(db.text(any).await, all.len().to_string());
    let plan = db.text("EXPLAIN ANALYZE SELECT id FROM t WHERE k = 1 ORDER BY id DESC LIMIT 1").await;
    let read = plan.split(" read=").nth(1).and_then(|rest| rest.split(' ').next()).unwrap();
    assert!(read.parse::<usize>().unwrap() < 20, "{plan}");
}
