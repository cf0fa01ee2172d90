//! What statistics do for plans, measured by the rows that the plans read.

mod statement_log;

use crate::harness::{Connection, engine, sampling_engine};
use std::time::Duration;

const TRACKER: &str = "
    CREATE TABLE issue (id int PRIMARY KEY, tenant int, status text, owner int, author int, at timestamp);
    CREATE INDEX by_status ON issue (status); CREATE INDEX by_tenant ON issue (tenant, at);
    CREATE INDEX by_owner ON issue (owner); CREATE INDEX by_author ON issue (author);
    CREATE TABLE note (id int PRIMARY KEY, issue int, author int, size int);
    CREATE INDEX by_issue ON note (issue); CREATE INDEX by_writer ON note (author);
    INSERT INTO issue SELECT n, CASE WHEN n % 4 > 0 THEN 1 ELSE n % 400 END,
        CASE WHEN n % 200 = 1 THEN 'blocked' ELSE 'closed' END, n % 500, n % 499, localtimestamp - n * interval '1 hour'
        FROM generate_series(1, 2000) n;
    INSERT INTO note SELECT n, n, n % 500, n % 50 FROM generate_series(1, 2000) n";

fn rows_read(plan: &str) -> u64 {
    plan.split(" read=").skip(1).map(|rest| rest.split(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

#[tokio::test]
async fn each_kind_of_query_reads_few_rows() {
    let mut db = Connection::open(&engine().await).await;
    db.text(&format!("{TRACKER}; ANALYZE")).await;
    for (query, step, rows_max) in [
        ("SELECT * FROM issue WHERE status = 'closed' AND owner = 7", "by_owner", 4),
        ("SELECT * FROM issue WHERE tenant = 1 AND status = 'blocked' ORDER BY at LIMIT 25", "by_status", 10),
        ("SELECT * FROM issue WHERE tenant = 1 AND status = 'closed' ORDER BY at LIMIT 25", "by_tenant", 75),
        ("SELECT * FROM issue WHERE tenant = 1 ORDER BY at, owner LIMIT 5", "Limit with ties", 20),
        ("SELECT * FROM issue WHERE owner = 7 OR author = 9", "Append", 10),
        ("SELECT * FROM issue WHERE tenant = 1 AND at > now() - interval '1 day'", "by_tenant", 24),
        ("SELECT * FROM issue WHERE id = 5.0", "Primary Key Lookup", 1),
        ("SELECT min(at), max(at) FROM issue WHERE tenant = 1", "Append", 2),
        (
            "SELECT * FROM issue i WHERE tenant = 1 AND EXISTS (SELECT FROM note WHERE issue = i.id AND author = 3)",
            "Distinct",
            8,
        ),
        ("SELECT * FROM note WHERE issue IN (SELECT id FROM issue WHERE owner = 7)", "by_issue", 8),
        (
            "SELECT * FROM issue i, note n WHERE n.issue = i.id AND owner = 1 AND size = 1 OR n.issue = i.id AND owner = 2",
            "by_owner",
            16,
        ),
        ("SELECT i.id FROM issue i LEFT JOIN note n ON n.id = i.author WHERE i.id = 1", "Primary Key Lookup", 1),
        (
            "SELECT * FROM issue i WHERE owner = 7 AND NOT EXISTS (SELECT FROM note WHERE size = i.id)",
            "Holds: first input",
            2004,
        ),
        ("SELECT id, (SELECT count(*) FROM note WHERE size = i.owner) FROM issue i", "for all keys", 14000),
    ] {
        let plan = db.text(&format!("EXPLAIN ANALYZE {query}")).await;
        assert!(plan.contains(step) && rows_read(&plan) <= rows_max, "{query}\n{plan}");
    }

    // The plan for all keys divides by zero in a row that no call meets.
    let guarded = "SELECT sum((SELECT sum(100 / size) FROM note WHERE size = n)) FROM generate_series(34, 49) n";
    assert_eq!(db.text(guarded).await, "1280");
    let counts = "SELECT sum((SELECT count(*) + 1 FROM note WHERE size = n)) FROM generate_series(1, 100) n";
    assert_eq!(db.text(counts).await, "2060");
}

#[tokio::test]
async fn a_cached_plan_follows_its_parameters_and_new_statistics() {
    let mut db = Connection::open(&engine().await).await;
    db.text(TRACKER).await;
    db.text("PREPARE list (text, int) AS SELECT id FROM issue WHERE status = $1 AND tenant = $2").await;
    db.text("ANALYZE issue").await;

    // Rows come in the order of the index that is chosen: by id for a rare status, and by time for a small tenant.
    for _ in 0..2 {
        assert!(db.text("EXECUTE list ('blocked', 1)").await.starts_with("1\n201"));
        assert!(db.text("EXECUTE list ('closed', 4)").await.starts_with("1604\n1204"));
    }
    assert!(db.text("EXPLAIN EXECUTE list ('blocked', 1)").await.contains("by_status"));
    let plan = db.text("EXPLAIN (ANALYZE) EXECUTE list ('closed', 2 + 2)").await;
    assert!(plan.contains("by_tenant") && rows_read(&plan) == 5, "{plan}");
    assert_eq!(db.code("EXPLAIN EXECUTE list (1)").await, "42601");
    assert_eq!(db.code("EXPLAIN EXECUTE other").await, "26000");
}

#[tokio::test]
async fn statistics_are_collected_unasked_and_shown_only_to_readers() {
    let mut db = Connection::open(&sampling_engine().await).await;
    db.text("CREATE TABLE t (id int PRIMARY KEY, kind text); CREATE ROLE guest").await;
    db.text("CREATE VIEW v AS SELECT * FROM t WHERE id < 5; GRANT SELECT ON v TO guest").await;
    db.text("INSERT INTO t SELECT n, 'k' || n % 2 FROM generate_series(1, 1200) n").await;
    let size = "SELECT reltuples FROM pg_class WHERE relname = 't'";
    let is_sampled = async {
        while db.text(size).await != "1200" {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), is_sampled).await.unwrap();

    let kinds = "SELECT n_distinct, most_common_vals, most_common_freqs FROM pg_stats WHERE attname = 'kind'";
    assert_eq!(db.text(kinds).await, "2 {k0,k1} {0.5,0.5}");
    let json = db.text("EXPLAIN (ANALYZE, FORMAT JSON) SELECT * FROM t WHERE kind = 'k1'").await;
    let field = |name| format!("'{}'::jsonb -> 0 -> 'Plan' -> '{name}'", json.replace('\'', "''"));
    assert_eq!(db.text(&format!("SELECT {}, {}", field("Plan Rows"), field("Actual Rows"))).await, "600 600");
    assert_eq!(db.code("EXPLAIN (TIMING) SELECT 1").await, "22023");

    db.text("SET ROLE guest").await;
    assert_eq!((db.text(kinds).await, db.text(size).await), (String::new(), "-1".to_owned()));
    assert!(!db.text("EXPLAIN (ANALYZE, COSTS) SELECT * FROM v WHERE kind = 'k1'").await.contains("rows="));
}
