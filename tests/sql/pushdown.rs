//! Queries whose filters, aggregates and limits run at the replicas, against the same queries on a copy of the rows.

use crate::harness::{Connection, engine};
use henge_sql::Engine;

const ROWS: u64 = 3000;
const TABLE: &str = "
    CREATE TABLE sale (id int PRIMARY KEY, shop text, price numeric(8, 2), weight float8, big bigint, at timestamptz,
        took interval, tags int[], notes jsonb);
    INSERT INTO sale SELECT n, 'shop ' || n % 7, nullif(n % 90, 0) / 4.0, n / 8.0, (n % 5 - 3) * 3000000000000000000,
        '2026-03-28 00:00+00'::timestamptz + n * interval '1 minute', n * interval '1 second', ARRAY[n % 3, n % 11],
        jsonb_build_object('size', n % 4) FROM generate_series(1, 3000) n;
    ALTER TABLE sale ADD COLUMN late int DEFAULT 5";

/// Each keeps most rows from being sent.
const PUSHED: &[&str] = &[
    "SELECT id FROM sale WHERE price > 21 AND shop LIKE '%3' ORDER BY id",
    "SELECT id FROM sale WHERE id % 100 = 0 ORDER BY id DESC LIMIT 25",
    "SELECT id FROM sale WHERE notes ->> 'size' = '1' AND tags @> '{10}' AND greatest(id, late) > 9 ORDER BY 1",
    "SELECT id FROM sale WHERE price IN (SELECT 0.25 UNION SELECT 3) AND shop <> ALL ('{a,b}') ORDER BY 1",
    "SELECT id FROM sale WHERE price IS NULL AND at < now() + interval '100 years' AND pg_typeof(id) IS NOT NULL ORDER BY 1",
    "SELECT count(*), count(price), sum(late), sum(big), avg(big), sum(price), avg(price), max(weight) FROM sale",
    "SELECT min(at), max(shop), max(tags), avg(took), bool_and(id > 1), bit_xor(id), stddev(price) FROM sale",
    "SELECT count(*), sum(id), max(id) FROM sale WHERE weight < 0",
    "SELECT shop, notes, count(*) FILTER (WHERE price < 2), sum(price * 2) FROM sale GROUP BY 1, 2 ORDER BY 1, 2",
    "SELECT at::date, date_trunc('day', at + interval '1 day'), count(*) FROM sale GROUP BY 1, 2 ORDER BY 1, 2",
    "SELECT shop FROM sale GROUP BY 1 ORDER BY 1",
    "SELECT sum(double) FROM (SELECT id * 2 AS double FROM sale) doubled",
    "SELECT id, price * weight AS worth FROM sale ORDER BY worth DESC NULLS LAST, id LIMIT 7 OFFSET 3",
];

const NOT_PUSHED: &[&str] = &[
    "SELECT count(DISTINCT shop), md5(string_agg(shop, '' ORDER BY id)) FROM sale",
    "SELECT shop, count(*) FROM sale GROUP BY ROLLUP (shop) ORDER BY 1",
    "SELECT sum(weight) FROM sale",
    "SELECT count(*) FROM sale WHERE array_to_string(ARRAY[took], ',') = 'PT1S' OR row_to_json(ROW(took)) ->> 'f1' = 'PT2S'",
    "SELECT count(*) FROM sale WHERE random() >= 0",
    "SELECT max(took::text), min(current_setting(left('TimeZone', 8 + id))) FROM sale",
];

fn rows_pushed_down(engine: &Engine) -> u64 {
    engine.db().replica().transport.counters.by_name()["rows_pushed_down"]
}

/// Checks the answer, and returns how many rows the replicas kept back.
async fn compare(engine: &Engine, connection: &mut Connection, query: &str) -> u64 {
    let before = rows_pushed_down(engine);
    let expected = connection.text(&format!("WITH sale AS MATERIALIZED (SELECT * FROM sale) {query}")).await;
    assert_eq!(rows_pushed_down(engine), before, "the copy must not be reduced: {query}");
    assert_eq!(connection.text(query).await, expected, "{query}");
    rows_pushed_down(engine) - before
}

#[tokio::test]
async fn pushed_work_gives_the_same_answers_from_fewer_rows() {
    let engine = engine().await;
    let mut connection = Connection::open(&engine).await;
    connection.text(TABLE).await;
    for zone in ["UTC", "Europe/London", "-7.5", "UTC+3"] {
        connection.text(&format!("SET TimeZone = '{zone}'; SET IntervalStyle = iso_8601")).await;
        for query in PUSHED {
            assert!(compare(&engine, &mut connection, query).await > ROWS * 2 / 3, "{query} in {zone}");
        }
    }
    for query in NOT_PUSHED {
        assert_eq!(compare(&engine, &mut connection, query).await, 0, "{query}");
    }
}

#[tokio::test]
async fn a_hash_join_has_the_replicas_keep_back_only_rows_that_match_nothing() {
    let engine = engine().await;
    let mut connection = Connection::open(&engine).await;
    connection.text(TABLE).await;
    // Its values equal the sales' without being spelt alike.
    let offers = "
        CREATE TABLE offer (price numeric, shop char(9), weight float4, took interval);
        INSERT INTO offer VALUES (1.5, 'shop 6', 2, '0.5 minutes'), (2, 'shop 1', -0.0, NULL), (NULL, NULL, 9, '1 hour');
        ANALYZE";
    connection.text(offers).await;
    let filtered = [
        "SELECT id FROM sale JOIN offer USING (price) ORDER BY 1",
        "SELECT id FROM sale s JOIN offer o ON s.price = o.price AND s.shop::bpchar = o.shop WHERE id > 9 ORDER BY 1",
        "SELECT id FROM sale s JOIN offer o ON s.weight - 2 = o.weight ORDER BY 1",
        "SELECT o.weight, id FROM offer o LEFT JOIN sale s USING (took) ORDER BY 1",
    ];
    let whole = [
        "SELECT count(*), count(o.shop) FROM sale LEFT JOIN offer o USING (price)",
        "SELECT count(*), count(id) FROM offer FULL JOIN sale USING (price)",
        "SELECT count(*) FROM sale s WHERE NOT EXISTS (SELECT FROM offer o WHERE o.price = s.price)",
    ];
    for query in filtered {
        assert!(compare(&engine, &mut connection, query).await > ROWS * 2 / 3, "{query}");
    }
    for query in whole {
        assert_eq!(compare(&engine, &mut connection, query).await, 0, "{query}");
    }

    connection.text("BEGIN; DELETE FROM sale WHERE id = 6; UPDATE sale SET price = 2 WHERE id = 1").await;
    for query in filtered {
        compare(&engine, &mut connection, query).await;
    }
}

#[tokio::test]
async fn a_transaction_sees_its_own_writes_and_conflicts_on_rows_that_were_kept_back() {
    let engine = engine().await;
    let (mut first, mut second) = (Connection::open(&engine).await, Connection::open(&engine).await);
    first.text(TABLE).await;
    first.text("BEGIN; DELETE FROM sale WHERE id = 100; UPDATE sale SET price = 99, shop = '3' WHERE id = 1").await;
    for query in PUSHED {
        compare(&engine, &mut first, query).await;
    }
    first.text("ROLLBACK").await;

    assert_eq!(first.text("BEGIN; SELECT count(*) FROM sale WHERE late = 6").await, "0");
    second.text("UPDATE sale SET late = 6 WHERE id = 7").await;
    assert_eq!(first.code("UPDATE sale SET late = 6 WHERE id = 8; COMMIT").await, "40001");
}

#[tokio::test]
async fn an_error_at_a_replica_is_raised_only_if_the_query_reaches_that_row() {
    let engine = engine().await;
    let mut connection = Connection::open(&engine).await;
    connection.text(TABLE).await;
    assert_eq!(connection.text("SELECT id FROM sale WHERE 10 / (3 - id) > 0 ORDER BY id LIMIT 2").await, "1\n2");
    assert_eq!(connection.code("SELECT id FROM sale WHERE 10 / (3 - id) > 0").await, "22012");
    assert_eq!(connection.code("SELECT sum(10 / (3 - id)) FROM sale").await, "22012");
    assert_eq!(connection.code("SELECT sum(took + interval '100000000 years') FROM sale").await, "22008");
    assert_eq!(
        connection
            .text(
                "SELECT count(*) FROM sale WHERE weight < 0 AND id = (SELECT 1 / (late - 5) FROM sale LIMIT 1) + weight"
            )
            .await,
        "0"
    );
}

#[tokio::test]
async fn a_scan_of_many_pages_counts_each_row_once() {
    let mut connection = Connection::open(&engine().await).await;
    connection
        .text("CREATE TABLE number (n int PRIMARY KEY); INSERT INTO number SELECT generate_series(1, 50000)")
        .await;
    assert_eq!(connection.text("SELECT count(*), sum(n) FROM number").await, "50000 1250025000");
    assert_eq!(connection.text("SELECT n FROM number ORDER BY -n LIMIT 2").await, "50000\n49999");
    assert_eq!(connection.text("SELECT count(*) FROM (SELECT n FROM number GROUP BY n) every").await, "50000");
}
