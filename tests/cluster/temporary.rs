//! What becomes of temporary tables outside their session.

use crate::harness::{Background, Cluster, command, eventually, henge};
use crate::postgres;

const TEMPORARY_SCHEMAS: &str = "SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'pg_temp%'";

#[tokio::test]
async fn temporary_tables_are_in_no_feed_or_backup_and_end_with_their_node() {
    let mut cluster = Cluster::start(3);
    cluster.nodes[1].sql("CREATE TABLE kept (word text PRIMARY KEY)");
    let mut feed = Background::start(&mut command(&["watch", "--host", &cluster.addresses()[1]]));
    feed.wait_for("resolved");

    let session = postgres::connect(&cluster.nodes[0]).await;
    postgres::rows(&session, "CREATE TEMP TABLE scratch (id serial PRIMARY KEY, word text UNIQUE)").await;
    postgres::rows(&session, "INSERT INTO scratch (word) VALUES ('fleeting')").await;
    postgres::rows(&session, "INSERT INTO kept VALUES ('lasting')").await;
    feed.wait_for("lasting");
    assert!(!feed.output().contains("scratch"), "{}", feed.output());

    let directory = cluster.path("backup").display().to_string();
    cluster.nodes[1].henge(&["backup", &directory]).ok();
    let restored = Cluster::unformed(1, &[]);
    henge(&["init", "--nodes", &restored.peer_addresses([0])]).ok();
    restored.nodes[0].henge(&["restore", &directory]).ok();
    assert_eq!(restored.nodes[0].sql(TEMPORARY_SCHEMAS), "0");
    assert_eq!(restored.nodes[0].sql("TABLE kept"), "lasting");
    restored.admin(&["verify"]).ok();

    assert_eq!(postgres::rows(&session, "SELECT word FROM scratch").await, "fleeting");
    assert_eq!(cluster.nodes[1].sql(TEMPORARY_SCHEMAS), "1");
    cluster.nodes[0].kill();
    eventually("the dead node's temporary schema is dropped", || cluster.nodes[1].sql(TEMPORARY_SCHEMAS) == "0");
}
