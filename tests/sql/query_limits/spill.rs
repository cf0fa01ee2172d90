//! Queries give the same rows on disk as in memory.

use crate::harness::{Connection, engine};
use henge_entity::Db;
use henge_sql::{Engine, EngineOptions};

/// Half of the rows share one `skew`, and some have NULLs.
const TABLE: &str = "
    CREATE TYPE mood AS ENUM ('sad', 'glad');
    CREATE TABLE t (id int PRIMARY KEY, skew int, word text, price numeric, ratio float8, mood mood, doc jsonb, tags int[]);
    INSERT INTO t SELECT n, CASE WHEN n % 2 = 0 THEN 0 WHEN n % 11 > 0 THEN n % 37 END, nullif('w' || n * 7 % 53, 'w0'),
        round(n % 13 / 4.0, n % 3), n / 7.0, (ARRAY['sad', 'glad'])[n % 3]::mood, jsonb_build_object('k', n % 5),
        ARRAY[n % 4, NULL] FROM generate_series(1, 160) n";

/// Each with the operator that must spill. Only those that end in ORDER BY promise an order.
const QUERIES: &[(&str, &str)] = &[
    ("Sort", "SELECT *, t FROM t ORDER BY word DESC NULLS LAST, price, id"),
    ("Sort", "SELECT id FROM t ORDER BY price, mood, id LIMIT 90"),
    ("Distinct", "SELECT DISTINCT word, mood, doc FROM t"),
    ("Distinct", "SELECT DISTINCT ON (word) word, id FROM t ORDER BY word, id DESC"),
    ("Distinct", "SELECT id / 2 FROM t UNION SELECT skew FROM t"),
    ("Group", "SELECT word, count(*), sum(price), min(id) FILTER (WHERE skew > 3) FROM t GROUP BY word"),
    ("Group", "SELECT skew, string_agg(word, '' ORDER BY id DESC), count(DISTINCT price) FROM t GROUP BY 1"),
    ("Aggregate", "SELECT count(DISTINCT id), array_agg(DISTINCT word ORDER BY word DESC), max(id) FROM t"),
    ("Group", "SELECT mood, array_agg(id), sum(ratio) FROM (SELECT * FROM t ORDER BY id LIMIT 999) t GROUP BY 1"),
    ("Group", "SELECT word, mood, grouping(word), count(*) FROM t GROUP BY CUBE (word, mood)"),
    ("Join", "SELECT a.id, b.id FROM t a JOIN t b ON a.skew = b.skew AND a.id % 9 = 0 AND a.id < b.id ORDER BY 1, 2"),
    ("Join", "SELECT a.id, b.id FROM t a FULL JOIN t b ON a.word = b.word AND a.id < b.id - 60"),
    (
        "Join",
        "SELECT a.id, b.word FROM (SELECT * FROM t ORDER BY ratio DESC LIMIT 999) a
              LEFT JOIN t b ON a.skew = b.id % 200 ORDER BY a.ratio DESC",
    ),
    ("Join", "SELECT id FROM t a WHERE EXISTS (SELECT FROM t b WHERE b.word = a.word AND b.id > a.id)"),
    ("Join", "SELECT id FROM t a WHERE NOT EXISTS (SELECT FROM t b WHERE b.skew = a.skew AND b.id > a.id)"),
    ("Except", "SELECT id / 2 FROM t EXCEPT SELECT skew FROM t WHERE id < 9"),
    ("Except", "SELECT skew FROM t EXCEPT ALL SELECT id / 3 FROM t"),
    ("Intersect", "SELECT skew FROM t INTERSECT SELECT nullif(id, 1) FROM t"),
    ("Intersect", "SELECT skew FROM t INTERSECT ALL SELECT id / 3 FROM t"),
    (
        "Window",
        "SELECT id, rank() OVER w, dense_rank() OVER w, cume_dist() OVER w, sum(id) OVER w,
                sum(id) OVER (w GROUPS BETWEEN 1 PRECEDING AND 2 FOLLOWING EXCLUDE TIES),
                count(*) OVER (w RANGE BETWEEN 3 PRECEDING AND 1 FOLLOWING) FROM t WINDOW w AS (ORDER BY skew)",
    ),
    (
        "Window",
        "SELECT lag(word, 30) OVER w, ntile(7) OVER w, array_agg(id) OVER w, last_value(doc) OVER w
                FROM t WINDOW w AS (PARTITION BY mood ORDER BY id)",
    ),
    ("", "WITH kept AS MATERIALIZED (SELECT * FROM t) SELECT * FROM kept UNION ALL SELECT * FROM kept WHERE id > 99"),
    ("", "SELECT id, skew * 9 IN (SELECT id FROM t), id NOT IN (SELECT nullif(id * 2, 4) FROM t) FROM t"),
    ("", "SELECT id, (skew, id % 7) IN (SELECT nullif(id, 3), skew FROM t WHERE id < 150) FROM t"),
    ("", "SELECT count(*) FROM t WHERE id NOT IN (SELECT id * 2 FROM t)"),
    ("Recursive", "WITH RECURSIVE r (n) AS (SELECT id FROM t UNION SELECT n * 3 % 211 FROM r) SELECT n FROM r"),
];

async fn answer(connection: &mut Connection, sql: &str) -> Vec<String> {
    let mut rows = Vec::from_iter(connection.text(sql).await.lines().map(str::to_owned));
    if sql.rsplit_once("ORDER BY").is_none_or(|(_, rest)| rest.contains(')')) {
        rows.sort();
    }
    rows
}

/// The titles of the operators that wrote to disk.
async fn spillers(connection: &mut Connection, sql: &str) -> Vec<String> {
    let (mut found, mut title) = (Vec::new(), "");
    let plan = connection.text(&format!("EXPLAIN ANALYZE {sql}")).await;
    for line in plan.lines() {
        if line.contains("(actual") {
            title = line;
        } else if line.contains("Spilled: ") {
            found.push(title.to_owned());
        }
    }
    found
}

#[tokio::test]
async fn every_operator_gives_the_same_rows_on_disk_and_explain_names_it() {
    let mut connection = Connection::open(&engine().await).await;
    connection.text(TABLE).await;
    for (operator, sql) in QUERIES {
        connection.text("RESET henge.spill_after").await;
        let expected = answer(&mut connection, sql).await;
        assert!(!expected.is_empty() && spillers(&mut connection, sql).await.is_empty(), "{sql}");

        for limit in ["0", "2kB"] {
            connection.text(&format!("SET henge.spill_after = '{limit}'")).await;
            assert_eq!(answer(&mut connection, sql).await, expected, "after {limit}: {sql}");
        }
        let spillers = spillers(&mut connection, sql).await;
        assert!(
            !sql.contains("GROUP BY") || spillers.iter().all(|title| !title.contains("Scan")),
            "{spillers:?}: {sql}"
        );
        assert!(spillers.iter().any(|title| title.contains(operator)), "{spillers:?}: {sql}");
    }
}

async fn with_budget(query_memory_bytes: usize) -> Connection {
    let options = EngineOptions { query_memory_bytes, ..EngineOptions::default() };
    Connection::open(&Engine::start(Db::in_memory(henge_catalog::Catalog::decode_metadata).await, options)).await
}

#[tokio::test]
async fn a_query_spills_at_its_budget_and_only_a_single_value_has_to_fit() {
    let (mut connection, many) = (with_budget(96 << 10).await, "generate_series(1, 5000)");
    let in_place = format!("SELECT n, row_number() OVER (ORDER BY -n) AS place FROM {many} n");
    for counts_all in [
        format!("SELECT count(*) FROM ({in_place}) s WHERE n + place = 5001"),
        format!("SELECT count(*) FROM (SELECT DISTINCT n FROM {many} n, generate_series(1, 2)) s"),
        format!("SELECT count(*) FROM (SELECT FROM {many} n, generate_series(1, 2) GROUP BY n HAVING count(*) = 2) s"),
        format!("SELECT count(DISTINCT n) FROM {many} n"),
        format!("SELECT count(*) FROM {many} a JOIN {many} b ON a = b"),
        format!("SELECT count(*) FROM (SELECT generate_series(1, 10000) EXCEPT SELECT {many}) s"),
        format!("SELECT count(*) FILTER (WHERE n IN (SELECT 2 * {many})) FROM generate_series(1, 10000) n"),
        format!("WITH kept AS MATERIALIZED (SELECT {many}) SELECT count(*) FROM kept"),
        "WITH RECURSIVE r (n) AS (SELECT 0 UNION SELECT (2 * n + m) % 5000 FROM r, generate_series(0, 1) m)
         SELECT count(*) FROM r"
            .to_owned(),
    ] {
        assert_eq!(connection.text(&counts_all).await, "5000", "{counts_all}");
        connection.text("SET temp_file_limit = '8kB'").await;
        assert_eq!(connection.code(&counts_all).await, "53400", "{counts_all}");
        connection.text("RESET temp_file_limit").await;
    }
    assert_eq!(connection.code("SELECT array_agg(n) FROM generate_series(1, 20000) n").await, "53200");
}

#[tokio::test]
async fn rows_that_outlast_their_transaction_wait_on_disk() {
    let mut connection = with_budget(64 << 10).await;
    let numbers = Vec::from_iter((1..=3000).map(|number| number.to_string()));
    connection.text("CREATE TABLE t (n int PRIMARY KEY)").await;
    let insert = "INSERT INTO t SELECT generate_series(1, 3000) RETURNING n";
    connection.text("SET temp_file_limit = 8").await;
    assert_eq!(connection.code(insert).await, "53400");
    assert_eq!(connection.text("RESET temp_file_limit; SELECT count(*) FROM t").await, "0");
    assert_eq!(connection.text(insert).await, numbers.join("\n"));

    connection.text("DECLARE c CURSOR WITH HOLD FOR SELECT n FROM t ORDER BY n").await;
    connection.text("DECLARE wide CURSOR WITH HOLD FOR SELECT n, repeat('x', 200) FROM t ORDER BY n").await;
    connection.text("TRUNCATE t; MOVE 2998 FROM wide").await;
    assert_eq!(connection.query("FETCH ALL FROM wide").await.unwrap().rows.len(), 2);
    assert_eq!(connection.text("FETCH 2000 FROM c").await, numbers[..2000].join("\n"));
    assert_eq!(connection.text("FETCH ALL FROM c").await, numbers[2000..].join("\n"));
}

#[tokio::test]
async fn only_a_superuser_may_raise_a_stored_limit_on_scratch_files() {
    let engine = engine().await;
    let mut owner = Connection::open(&engine).await;
    owner.text("CREATE ROLE analyst LOGIN; ALTER DATABASE henge SET temp_file_limit = '1024MB'").await;
    let connect = async || Connection(engine.connect("analyst", "henge", &[]).await.unwrap());
    let mut analyst = connect().await;
    assert_eq!(analyst.code("SET temp_file_limit = -1").await, "42501");
    assert_eq!(analyst.code("SET temp_file_limit = 'lots'").await, "22023");
    assert_eq!(analyst.text("SET temp_file_limit = 1; RESET temp_file_limit; SHOW temp_file_limit").await, "1GB");

    analyst.text("ALTER ROLE analyst SET temp_file_limit = '2GB'").await;
    assert_eq!(connect().await.text("SHOW temp_file_limit").await, "1GB");
    assert_eq!(Connection::open(&engine).await.text("SET temp_file_limit = -1; SHOW temp_file_limit").await, "-1");
}
