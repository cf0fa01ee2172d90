//! What the engine promises besides right rows: bounded memory, bounded depth, types and error positions.

mod catalog;
mod spill;
mod storage;

use crate::harness::{self, Connection};
use henge_entity::Db;
use henge_sql::{Engine, EngineOptions};

async fn connect() -> Connection {
    Connection::open(&harness::engine().await).await
}

#[tokio::test]
async fn values_stop_at_the_budget_and_operators_that_stream_need_no_disk() {
    let options = EngineOptions { query_memory_bytes: 512 << 10, ..EngineOptions::default() };
    let mut connection =
        Connection::open(&Engine::start(Db::in_memory(henge_catalog::Catalog::decode_metadata).await, options)).await;
    connection.text("SET temp_file_limit = 0").await;
    let many = "generate_series(1, 40000)";
    let wide = format!("SELECT {} FROM generate_series(1, 1) n", ["repeat(n::text, 400000)"; 4].join(", "));
    assert_eq!(connection.code(&wide).await, "53200");
    assert_eq!(connection.code(&format!("SELECT ARRAY(SELECT {many})")).await, "53200");
    assert_eq!(connection.text(&format!("SELECT count(*), sum(n) FROM {many} n")).await, "40000 800020000");
    assert_eq!(connection.text(&format!("SELECT n FROM {many} n ORDER BY n DESC LIMIT 1")).await, "40000");
    assert_eq!(connection.query(&format!("SELECT n FROM {many} n")).await.unwrap().rows.len(), 40000);
}

#[tokio::test]
async fn a_sort_of_many_runs_is_whole_and_in_order() {
    let sorted = "SELECT n * 7919 % 40009 AS n FROM generate_series(1, 40008) n ORDER BY 1";
    let check =
        format!("SELECT count(*) FROM (SELECT n, row_number() OVER () AS place FROM ({sorted}) s) s WHERE n = place");
    assert_eq!(connect().await.text(&check).await, "40008");
}

#[tokio::test]
async fn endless_work_gives_way_to_the_statement_timeout() {
    let mut connection = connect().await;
    connection.text("SET statement_timeout = 50").await;
    for endless in [
        "SELECT count(*) FROM generate_series(1, 1000000000000)",
        "SELECT count(*) FROM generate_series(1, 100000) a, generate_series(1, 100000) b WHERE a + b < 0",
        "WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT count(*) FROM r",
    ] {
        assert_eq!(connection.code(endless).await, "57014", "{endless}");
    }
}

#[tokio::test]
async fn statements_too_large_to_plan_are_refused() {
    let mut connection = connect().await;
    let joins: String = (1..500).map(|number| format!(", (SELECT 1) t{number}")).collect();
    let doubling = (0..40).fold("true".to_owned(), |inner, _| format!("({inner} BETWEEN false AND true)"));
    let chain: String = (1..5000).map(|number| format!(", c{number} AS (SELECT * FROM c{})", number - 1)).collect();
    for statement in [
        format!("SELECT 1 FROM (SELECT 1) t0{joins}"),
        format!("SELECT {doubling}"),
        format!("SELECT ('1'::jsonb){}", "[0]".repeat(20000)),
        format!("WITH c0 AS (SELECT 1){chain} SELECT * FROM c4999"),
    ] {
        assert_eq!(connection.code(&statement).await, "54001");
    }
}

#[tokio::test]
async fn deep_statements_within_the_limits_run_on_a_small_stack() {
    let mut connection = connect().await;
    let chain: String =
        (1..1500).map(|number| format!(", c{number} AS (SELECT n + 1 AS n FROM c{})", number - 1)).collect();
    assert_eq!(connection.text(&format!("WITH c0 AS (SELECT 1 AS n){chain} SELECT * FROM c1499")).await, "1500");
    let joins: String = (1..100).map(|number| format!(" JOIN (VALUES (1), (2)) t{number} (n) USING (n)")).collect();
    assert_eq!(connection.text(&format!("SELECT count(*) FROM (SELECT 1 AS n) t0{joins}")).await, "1");
    assert_eq!(connection.text(&format!("SELECT n{} FROM generate_series(1, 1) n", " + n".repeat(180))).await, "181");
}

#[tokio::test]
async fn parameters_take_their_types_from_their_use() {
    let mut connection = connect().await;
    connection.text("CREATE TABLE t (id int8 PRIMARY KEY, born date, tags text[])").await;
    for (statement, arguments, expected) in [
        (
            "SELECT pg_typeof($1), pg_typeof($2) FROM (SELECT $1 = 1::int8, 1 = ANY ($2)) s",
            "1, '{1}'",
            "bigint integer[]",
        ),
        ("INSERT INTO t VALUES ($1, $2, $3) RETURNING born + 1, tags[1]", "1, '2020-02-28', '{a}'", "2020-02-29 a"),
        ("INSERT INTO t (id, born) SELECT $1, $2 RETURNING born - 1", "2, '2020-03-01'", "2020-02-29"),
        ("SELECT id FROM t WHERE id = ANY ($1) ORDER BY id DESC LIMIT $2", "'{1,2,3}', '1'", "2"),
        ("SELECT $1, $2 IS NULL", "'007', NULL", "007 t"),
    ] {
        connection.text(&format!("DEALLOCATE ALL; PREPARE p AS {statement}")).await;
        assert_eq!(connection.text(&format!("EXECUTE p ({arguments})")).await, expected, "{statement}");
    }
}

#[tokio::test]
async fn outputs_are_named_as_in_postgresql() {
    let list = "1, n, s.n + 1, n::text, '1'::int8, upper('a'), CASE WHEN true THEN 1 END, (SELECT max(1)), \
        EXISTS (SELECT), ARRAY[n], (ARRAY[n])[1], coalesce(n), trim('a'), extract(day FROM now()), s";
    let columns = connect().await.query(&format!("SELECT {list} FROM (SELECT 1 AS n) s")).await.unwrap().columns;
    let expected = "?column? n ?column? n int8 upper case max exists array array coalesce btrim extract s";
    assert_eq!(columns.unwrap().join(" "), expected);
}

#[tokio::test]
async fn errors_point_at_the_offending_text() {
    let mut connection = connect().await;
    connection.text("CREATE TABLE t (id int PRIMARY KEY, name text)").await;
    for (statement, offender) in [
        ("SELECT id, nmae FROM t", "nmae"),
        ("SELECT 'é' FROM missing", "missing"),
        ("SELECT name, count(*) FROM t", "name"),
        ("SELECT id FROM t WHERE id = 'one'", "'one'"),
        ("SELECT id, nosuch(id) FROM t", "nosuch"),
        ("UPDATE t SET other = 1", "other"),
    ] {
        let position = statement[..statement.find(offender).unwrap()].chars().count() as u32 + 1;
        assert_eq!(connection.query(statement).await.unwrap_err().position, Some(position), "{statement}");
    }
}

#[tokio::test]
async fn locked_rows_are_skipped_or_refused_on_request() {
    let engine = harness::engine().await;
    let (mut first, mut second) = (Connection::open(&engine).await, Connection::open(&engine).await);
    first.text("CREATE TABLE job (id int PRIMARY KEY); INSERT INTO job VALUES (1), (2), (3)").await;
    let claim = "BEGIN; SELECT id FROM job ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED";
    assert_eq!((first.text(claim).await, second.text(claim).await), ("1".to_owned(), "2".to_owned()));
    assert_eq!(second.code("SELECT id FROM job WHERE id = 1 FOR UPDATE NOWAIT").await, "55P03");
}

#[tokio::test]
async fn a_limit_in_index_order_reads_only_the_rows_that_it_returns() {
    let mut connection = connect().await;
    let setup = "CREATE TABLE users (id int PRIMARY KEY, name text);
        CREATE TABLE photos (id int REFERENCES users, photo int, taken int, url text, PRIMARY KEY (id, photo));
        CREATE INDEX by_time ON photos (id, taken); INSERT INTO users VALUES (1, 'ann');
        INSERT INTO photos SELECT 1, n, n % 37, 'url' FROM generate_series(1, 200) n";
    connection.text(setup).await;
    let query = "SELECT name, url FROM users JOIN photos USING (id) WHERE users.id = 1 ORDER BY taken DESC LIMIT 10";
    let plan = connection.text(&format!("EXPLAIN ANALYZE {query}")).await;
    assert!(plan.contains("Index Scan Backward using by_time on photos (actual rows=10 read=10 loops=1)"), "{plan}");
}
