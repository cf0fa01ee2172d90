//! Searches through GIN indexes, against the same searches of a table that has none.

use crate::harness::{Connection, engine};

const COLUMNS: &str = "(team int, id int, title text, name citext, doc jsonb, words tsvector, PRIMARY KEY (team, id))";

/// Every row has the word `common`, and the other words are ever rarer.
const ROWS: &str = "SELECT n % 3, n, title, title, jsonb_build_object('all', true, 'k' || n % 50, jsonb_build_array(n % 7, n)),
        to_tsvector('english', title)
    FROM generate_series(1, 400) n, concat_ws(' ', 'Common', 'w' || n % 5, 'x' || n % 40, left(md5(n::text), 6)) AS title";

const CHANGES: [&str; 3] = [
    "UPDATE TABLE_NAME SET title = 'moved ' || id, name = NULL, doc = '[\"k7\", 3]', words = 'x7 w1:4' WHERE id % 31 = 0",
    "UPDATE TABLE_NAME SET title = NULL, doc = NULL, words = '' WHERE id % 37 = 0",
    "DELETE FROM TABLE_NAME WHERE words @@ 'x8 & w3'",
];

/// Each is narrowed to a few rows by an index.
const NARROWED: &[&str] = &[
    "words @@ 'x7'",
    "'x7 | x9 & w4'::tsquery @@ words",
    "words @@ 'w2 <-> x7 & !x9'",
    "words @@ 'c4:*'",
    "words @@ ''",
    "words @@ (SELECT NULL::tsquery)",
    "to_tsvector('simple', title) @@ websearch_to_tsquery('simple', 'moved or x11')",
    "title LIKE '%c4ca%'",
    "title ILIKE '_OVED 3\\1%'",
    "title = 'moved 62'",
    "title % 'moved 62'",
    "'c4ca42' <% title",
    "name LIKE '%C4CA_2'",
    "doc @> '{\"k7\": [0.0]}'",
    "doc @> '3'",
    "doc ? 'k7'",
    "doc ?| '{k7,NULL,k9}'",
    "doc ?& '{k7,k9}'",
    "string_to_array(title, ' ') && '{x7,moved}'",
];

/// No term is common to the rows that these match.
const UNNARROWED: &[&str] = &[
    "words @@ '!x7'",
    "words @@ 'x7 | !w1'",
    "title LIKE '%7_'",
    "doc @> '{}'",
    "doc @> '{\"k7\": []}'",
    "doc ?& '{}'",
];

async fn tables(scope: &str) -> Connection {
    let mut connection = Connection::open(&engine().await).await;
    let setup = format!(
        "CREATE EXTENSION pg_trgm; CREATE EXTENSION citext;
        CREATE TABLE team (id int PRIMARY KEY); INSERT INTO team VALUES (0), (1), (2);
        CREATE TABLE plain {COLUMNS}; INSERT INTO plain {ROWS};
        CREATE TABLE indexed {COLUMNS} ENTITY GROUP KEY (team) REFERENCES team;
        CREATE {scope} INDEX ON indexed USING gin (words, doc);
        CREATE {scope} INDEX ON indexed USING gin (title gin_trgm_ops, name gin_trgm_ops);
        INSERT INTO indexed {ROWS};
        CREATE {scope} INDEX ON indexed USING gin (to_tsvector('simple', title));
        CREATE {scope} INDEX ON indexed USING gin (string_to_array(title, ' '))"
    );
    let changes =
        CHANGES.iter().flat_map(|change| ["plain", "indexed"].map(|table| change.replace("TABLE_NAME", table)));
    for statement in setup.split(';').map(String::from).chain(changes) {
        connection.query(&statement).await.unwrap();
    }
    connection
}

#[tokio::test]
async fn an_index_finds_the_rows_that_a_scan_does() {
    for (scope, teams) in [("GLOBAL", "true"), ("LOCAL", "team IN (1, 2)")] {
        let mut connection = tables(scope).await;
        for condition in NARROWED.iter().chain(UNNARROWED) {
            let query = |table: &str| format!("SELECT id FROM {table} WHERE {teams} AND {condition} ORDER BY id");
            let expected = connection.query(&query("plain")).await.unwrap().rows;
            assert_eq!(connection.query(&query("indexed")).await.unwrap().rows, expected, "{scope} {condition}");

            let plan = connection.text(&format!("EXPLAIN ANALYZE {}", query("indexed"))).await;
            assert!(!NARROWED.contains(condition) || rows_read(&plan) < 100, "{scope} {condition}\n{plan}");
        }
    }
}

#[tokio::test]
async fn a_search_costs_what_its_rarest_term_does() {
    let mut connection = Connection::open(&engine().await).await;
    let setup = "CREATE TABLE page (id int PRIMARY KEY, words tsvector);
        INSERT INTO page SELECT n, ('common w' || n)::tsvector FROM generate_series(1, 3000) n;
        CREATE INDEX ON page USING gin (words)";
    connection.query(setup).await.unwrap();
    for query in ["common & w7", "w7 & common"] {
        let search = format!("SELECT id FROM page WHERE words @@ '{query}'");
        assert_eq!(connection.text(&search).await, "7");
        let plan = connection.text(&format!("EXPLAIN ANALYZE {search}")).await;
        assert!(rows_read(&plan) < 1000, "{plan}");
    }
}

/// The sum of what an analyzed plan says that its scans have read.
fn rows_read(plan: &str) -> usize {
    let counts = plan.split("read=").skip(1).map(|rest| rest.split(|it: char| !it.is_ascii_digit()).next());
    counts.map(|digits| digits.unwrap().parse::<usize>().unwrap()).reduce(|sum, count| sum + count).expect(plan)
}
