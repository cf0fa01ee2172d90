//! SQLite's sqllogictest files, where a checkout has them beside it: two thousand queries with known results.

use crate::harness::{self, Connection};
use md5::{Digest, Md5};
use std::path::Path;

/// Long results are recorded as a count and a hash.
fn as_recorded(mut rows: Vec<Vec<String>>, sort: &str, is_hashed: bool) -> String {
    if sort == "rowsort" {
        rows.sort();
    }
    let mut values = rows.concat();
    if sort == "valuesort" {
        values.sort();
    }
    let lines: String = values.iter().map(|value| format!("{value}\n")).collect();
    match is_hashed {
        true => format!("{} values hashing to {}", values.len(), hex::encode(Md5::digest(lines))),
        false => lines.trim_end().to_owned(),
    }
}

async fn check(name: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/sql/sqlite").join(name);
    let text = std::fs::read_to_string(path).unwrap();
    let mut connection = Connection::open(&harness::engine().await).await;
    let mut queries = 0;
    for (header, body) in text.split("\n\n").filter_map(|record| record.trim().split_once('\n')) {
        let (sql, expected) = body.split_once("\n----").unwrap_or((body, ""));
        let rows = connection.query(sql).await.unwrap_or_else(|error| panic!("{sql}: {error:?}")).rows;
        if let ["query", _, sort, ..] = header.split(' ').collect::<Vec<_>>()[..] {
            assert_eq!(as_recorded(rows, sort, expected.contains("hashing")), expected.trim(), "{sql}");
            queries += 1;
        }
    }
    assert_eq!(queries, 1000);
}

#[tokio::test]
#[cfg_attr(not(has_sqlite_select1), ignore = "needs ../shared/sql/sqlite/select1.test")]
async fn select1() {
    check("select1.test").await;
}

#[tokio::test]
#[cfg_attr(not(has_sqlite_select2), ignore = "needs ../shared/sql/sqlite/select2.test")]
async fn select2() {
    check("select2.test").await;
}
