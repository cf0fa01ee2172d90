//! What scripts cannot show of collations: a database's default, the use of indexes, and versions of sort keys.

use crate::harness::{Connection, engine};
use henge_catalog::{Catalog, Table, TxnCatalog};
use henge_entity::Db;
use henge_sql::{Engine, EngineOptions};

const WORDS: &str = "
    CREATE TABLE word (id int PRIMARY KEY, name text UNIQUE, code text COLLATE \"C\");
    INSERT INTO word SELECT n, w, w FROM unnest(ARRAY['b', 'Z', 'ä', 'A']) WITH ORDINALITY t (w, n)";

async fn german_database(engine: &Engine) -> Connection {
    let create = "CREATE DATABASE shop LOCALE_PROVIDER icu ICU_LOCALE 'de-DE' TEMPLATE template0";
    Connection::open(engine).await.text(create).await;
    let mut connection = Connection(engine.connect("henge", "shop", &[]).await.unwrap());
    connection.text(WORDS).await;
    connection
}

#[tokio::test]
async fn a_database_has_its_own_default() {
    let engine = engine().await;
    let (mut german, mut plain) = (german_database(&engine).await, Connection::open(&engine).await);
    plain.text(WORDS).await;

    let orders = "SELECT string_agg(name, '' ORDER BY name), string_agg(code, '' ORDER BY code), 'a' < 'B' FROM word";
    assert_eq!(german.text(orders).await, "AäbZ AZbä t");
    assert_eq!(plain.text(orders).await, "AZbä AZbä f");

    german.text("CREATE FUNCTION early(x text) RETURNS bool LANGUAGE plpgsql AS 'BEGIN RETURN x < ''C''; END'").await;
    assert_eq!(german.text("SELECT count(*) FROM word WHERE early(name)").await, "3");
}

#[tokio::test]
async fn an_index_serves_only_its_own_order() {
    let mut sql = german_database(&engine().await).await;
    for served in [
        "SELECT id FROM word WHERE name = 'b'",
        "SELECT id FROM word WHERE name IN ('b', 'Z')",
        "SELECT id FROM word WHERE name > 'a' AND name < 'c'",
        "SELECT id FROM word ORDER BY name DESC LIMIT 1",
        "SELECT max(name) FROM word",
    ] {
        let plan = sql.text(&format!("EXPLAIN {served}")).await;
        assert!(plan.contains("word_name_key") && !plan.contains("Sort"), "{served}\n{plan}");
    }
    for other in ["SELECT id FROM word WHERE name LIKE 'b%'", "SELECT id FROM word ORDER BY name COLLATE \"C\" LIMIT 1"]
    {
        let plan = sql.text(&format!("EXPLAIN {other}")).await;
        assert!(!plan.contains("word_name_key"), "{other}\n{plan}");
    }
}

#[tokio::test]
async fn scans_on_other_nodes_and_indexes_agree_with_a_sort() {
    let mut sql = german_database(&engine().await).await;
    sql.text(
        "INSERT INTO word SELECT n, translate(n::text, '0123456789', 'aAäÄ-bßsZ ') FROM generate_series(10, 1500) n",
    )
    .await;
    let questions = "SELECT count(*), min(name), max(name) FROM word WHERE name > 'Äb' AND name <= 'ss'";
    let ranked = "WITH all_words AS MATERIALIZED (SELECT name FROM word) ";
    let expected = sql.text(&(ranked.to_owned() + &questions.replace("word", "all_words"))).await;

    assert_eq!(sql.text(questions).await, expected);
    assert_eq!(sql.text("SELECT * FROM henge.verify_indexes()").await, "");
    sql.text("ALTER TABLE word DROP CONSTRAINT word_name_key; ANALYZE").await;
    assert_eq!(sql.text(questions).await, expected);
}

#[tokio::test]
async fn an_index_of_another_version_is_not_trusted_until_it_is_rebuilt() {
    let db = Db::in_memory(Catalog::decode_metadata).await;
    let mut sql = german_database(&Engine::start(db.clone(), EngineOptions::default())).await;
    sql.text("CREATE TABLE mention (name text REFERENCES word (name))").await;

    // To this release, such an index looks empty.
    let age = async |txn: henge_entity::Txn| {
        txn.lock_catalog().await?;
        let mut catalog = Catalog::clone(&txn.catalog());
        let mut table = Table::clone(catalog.tables().find(|table| table.name == "word").unwrap());
        (table.indexes[0].collation_version, table.indexes[0].storage) = (Some("1.0".into()), catalog.allocate_id());
        catalog.put(table);
        txn.set_catalog(catalog);
        Ok(())
    };
    db.transact(age).await.unwrap();

    assert_eq!(sql.text("SELECT id FROM word WHERE name = 'ä'").await, "3");
    assert_eq!(sql.text("SELECT min(name) FROM word").await, "A");
    assert_eq!(sql.code("INSERT INTO word VALUES (9, 'ä')").await, "55000");
    assert_eq!(sql.code("INSERT INTO mention VALUES ('ä')").await, "55000");

    sql.text("REINDEX INDEX word_name_key; INSERT INTO mention VALUES ('ä')").await;
    assert_eq!(sql.code("INSERT INTO word VALUES (9, 'ä')").await, "23505");
    assert!(sql.text("EXPLAIN SELECT id FROM word WHERE name = 'ä'").await.contains("word_name_key"));
}
