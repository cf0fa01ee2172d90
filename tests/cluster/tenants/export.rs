//! `henge export`, loaded by Henge and by PostgreSQL.

use crate::differential::Postgres;
use crate::harness::Cluster;
use crate::postgres::{connect, rows};

/// It has cycles of tables and of rows, shared rows two steps away, functions in a check, and a reference to another tenant.
const SHOP: &str = r#"
    CREATE SCHEMA "Sales";
    CREATE TYPE mood AS ENUM ('calm', 'it''s fine');
    CREATE FUNCTION "Sales".is_short(t text) RETURNS bool IMMUTABLE RETURN length(t) < 20;
    CREATE FUNCTION is_fit(t text, m mood) RETURNS bool LANGUAGE plpgsql AS 'BEGIN RETURN "Sales".is_short(t); END';
    CREATE TABLE region (code text PRIMARY KEY CHECK (is_fit(code, 'calm')));
    CREATE TABLE country (code text PRIMARY KEY, region text NOT NULL REFERENCES region);
    CREATE TABLE shop (id serial PRIMARY KEY, country text REFERENCES country, manager int, mood mood);
    CREATE TABLE clerk (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, shop int NOT NULL REFERENCES shop,
        boss int REFERENCES clerk, name text CHECK (name <> ''), loud text GENERATED ALWAYS AS (upper(name)) STORED);
    ALTER TABLE shop ADD FOREIGN KEY (manager) REFERENCES clerk;
    CREATE TABLE "Sales"."Order" (id bigserial PRIMARY KEY, clerk int NOT NULL REFERENCES clerk, total numeric(8, 2),
        tags text[], extra jsonb, scan bytea, placed timestamptz DEFAULT now(), weight float8);
    CREATE INDEX ON "Sales"."Order" (clerk, placed DESC);
    ALTER TABLE shop SET (entity_group_adopt = true);
    INSERT INTO region VALUES ('europe'), ('asia');
    INSERT INTO country VALUES ('no', 'europe'), ('jp', 'asia');
    INSERT INTO shop (country, mood) VALUES ('no', 'it''s fine'), ('jp', 'calm');
    INSERT INTO clerk (shop, boss, name) VALUES (1, 3, E'O''Neil \\ \n;'), (2, NULL, 'stranger'), (1, NULL, 'å'), (1, 2, 'lent');
    UPDATE shop SET manager = id;
    INSERT INTO "Sales"."Order" (clerk, total, tags, extra, scan, placed, weight)
        SELECT 1 + n % 2, n / 7.0, '{a,"b,c",NULL}', '{"k": [1.50]}', '\x00ff', '2026-03-01 12:00+02', n / 3.0::float8
        FROM generate_series(1, 1200) n"#;

const CONTENTS: &str = r#"SELECT concat_ws(' | ',
    (SELECT string_agg(s::text, ' ') FROM shop s WHERE id = 1),
    (SELECT string_agg((id, nullif(boss, 2), name, loud = upper(name))::text, ' ' ORDER BY id) FROM clerk WHERE shop = 1),
    (SELECT count(*) || md5(string_agg(o::text, ' ' ORDER BY id)) FROM "Sales"."Order" o WHERE clerk = 1))"#;
const AFTERWARDS: &str = r#"WITH added AS (INSERT INTO "Sales"."Order" (clerk) VALUES (1) RETURNING id)
    SELECT concat_ws(' ', (SELECT id FROM added), (SELECT count(*) FROM clerk), (SELECT string_agg(code, '') FROM region))"#;

#[tokio::test]
async fn an_export_loads_into_henge_and_postgres() {
    let cluster = Cluster::start(1);
    let (node, source) = (&cluster.nodes[0], connect(&cluster.nodes[0]).await);
    rows(&source, SHOP).await;
    let expected = rows(&source, CONTENTS).await;
    let exported = node.henge(&["export", "shop", "1"]);
    assert!(exported.stderr.contains("refer to another tenant") && !exported.stdout.contains("stranger"));
    let script = exported.ok();
    node.henge(&["export", "shop", "3"]).fails_in_one_line(&["does not exist"]);
    node.henge(&["export", "clerk", "1"]).fails_in_one_line(&["not the root"]);

    let postgres = Postgres::start().await;
    postgres.query(&script).await.unwrap();
    assert_eq!(postgres.query(&format!("SET TimeZone = 'UTC'; {CONTENTS}")).await.unwrap(), [[expected.as_str()]]);
    assert_eq!(postgres.query(AFTERWARDS).await.unwrap(), [["1201 3 europe"]]);

    let other = Cluster::start(1);
    other.nodes[0].henge(&["sql", "-f", &other.write("shop.sql", &script)]).ok();
    let target = connect(&other.nodes[0]).await;
    assert_eq!(rows(&target, CONTENTS).await, expected);
    assert_eq!(rows(&target, AFTERWARDS).await, "1201 3 europe");

    // The second tenant joins the first in tables that have been adopted.
    rows(&target, "ALTER TABLE shop SET (entity_group_adopt = true); DELETE FROM \"Sales\".\"Order\" WHERE id = 1201")
        .await;
    rows(&target, &node.henge(&["export", "shop", "2", "--data-only"]).ok()).await;
    assert_eq!(rows(&target, "SELECT count(*) FROM henge.log('shop', 2)").await, "602");
}
