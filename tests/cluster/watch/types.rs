//! Users' types and search, through the feed, history, the shell and a backup.

use super::{changes, watch};
use crate::harness::{Cluster, henge};
use crate::postgres::connect;
use bytes::BytesMut;
use serde_json::json;
use std::error::Error;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

const SCHEMA: &str = "
    CREATE EXTENSION citext;
    CREATE TYPE state AS ENUM ('open', 'paid');
    CREATE DOMAIN quantity AS int CHECK (VALUE > 0);
    CREATE TYPE line AS (state state, items quantity);
    CREATE TABLE purchase (buyer citext PRIMARY KEY, state state, lines line[], days int4range, words tsvector);
    CREATE INDEX ON purchase USING gin (words)";

const PURCHASE: &str =
    "INSERT INTO purchase VALUES ('Ann', 'open', '{\"(paid,2)\"}', '[1,3]', to_tsvector('red shoes'))";

#[test]
fn values_of_every_kind_of_type_survive_feeds_history_and_backups() {
    let cluster = Cluster::start(3);
    let (first, second) = (&cluster.nodes[0], &cluster.nodes[1]);
    first.sql(SCHEMA);
    let mut feed = watch(&cluster, &[]);
    first.sql(PURCHASE);
    let position = first.sql("SELECT henge.position('purchase', 'ANN')");
    second.sql("ALTER TYPE state RENAME VALUE 'open' TO 'new'");
    first.sql("UPDATE purchase SET words = 'finally' WHERE buyer = 'ann' AND state = 'new'");

    feed.wait_for("finally");
    let events = changes(&feed);
    let lines = json!([{"state": "paid", "items": 2}]);
    let row = json!({"buyer": "Ann", "state": "open", "lines": lines, "days": "[1,4)", "words": "'red':1 'shoe':2"});
    assert_eq!(events[0]["new"], row);
    assert_eq!(events[1]["table_change"], "ALTER");
    assert_eq!(events[2]["old"]["state"], "new");

    second.sql(&format!("RESTORE ENTITY GROUP purchase ('ann') TO POSITION {position}"));
    let search = "SELECT buyer, state, (lines[1]).items, upper(days) FROM purchase WHERE words @@ to_tsquery('shoe')";
    assert_eq!(cluster.nodes[2].sql(search), "Ann,new,2,4");

    let (directory, restored) = (cluster.path("backup").display().to_string(), Cluster::unformed(1, &[]));
    first.henge(&["backup", &directory]).ok();
    henge(&["init", "--nodes", &restored.peer_addresses([0]), "--shards", "2"]).ok();
    restored.nodes[0].henge(&["restore", &directory]).ok();
    assert_eq!(restored.nodes[0].sql(search), "Ann,new,2,4");
    assert_eq!(restored.nodes[0].sql("SELECT 'a'::citext = 'A', 3::quantity"), "t,3");
    restored.admin(&["verify"]).ok();
}

/// An enum's label, which is the same in text and in binary.
#[derive(Debug)]
struct Label(&'static str);

impl ToSql for Label {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        out.extend_from_slice(self.0.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

#[tokio::test]
async fn a_prepared_statement_takes_a_label_that_was_added_after_it() {
    let cluster = Cluster::start(1);
    cluster.nodes[0].sql("CREATE TYPE mood AS ENUM ('sad')");
    let client = connect(&cluster.nodes[0]).await;
    let statement = client.prepare("SELECT $1::mood::text").await.unwrap();
    cluster.nodes[0].sql("ALTER TYPE mood ADD VALUE 'glad'");
    assert_eq!(client.query_one(&statement, &[&Label("glad")]).await.unwrap().get::<_, &str>(0), "glad");
    assert!(client.query_one(&statement, &[&Label("mad")]).await.is_err());
}
