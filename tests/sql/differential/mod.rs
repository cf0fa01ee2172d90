//! Seeded queries and writes, run on PostgreSQL and on Henge with and without indexes, and with statistics that are
//! absent, stale or wrong, and with next to no memory. All must agree.
//!
//! `SEEDS=100..200 cargo test --test sql differential` runs other seeds.

mod functions;
mod generator;
mod postgres;
mod schema;
mod statistics;
mod system_tables;

use crate::harness::{self, Connection};
use generator::{Generator, Statement};
use postgres::Postgres;
use rand::SeedableRng;
use rand::rngs::StdRng;
use schema::{INDEXES, TABLES, normalized};
use std::ops::Range;

const STATEMENTS_PER_SEED: usize = 250;
const ON_DISK: &str = "SET henge.spill_after = '1kB'";
const MISLED: &str = "with stale and then wrong statistics";

/// Those that `SEEDS` names, or else the usual ones.
fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(seeds) = std::env::var("SEEDS") else { return usual };
    let (first, end) = seeds.split_once("..").expect("SEEDS is a range such as 0..3");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Returns the first disagreement. Otherwise, how many statements gave rows.
async fn compare(postgres: &Postgres, setup: &str, statements: &[Statement]) -> Result<usize, String> {
    postgres.query(&format!("DROP TABLE IF EXISTS a, b, c; {TABLES}")).await.unwrap();
    let mut henges = Vec::new();
    for (name, indexes) in [("without indexes", ""), ("with indexes", INDEXES), (MISLED, INDEXES), ("on disk", ON_DISK)]
    {
        let mut connection = Connection::open(&harness::engine().await).await;
        connection.text(&format!("{TABLES}; {indexes}; {setup}")).await;
        henges.push((name, connection));
    }
    let mut answered = 0;
    let mut random = StdRng::seed_from_u64(statements.iter().map(|statement| statement.sql.len() as u64).sum());
    for (number, Statement { sql, is_ordered }) in statements.iter().enumerate() {
        let expected = normalized(postgres.query(sql).await, *is_ordered);
        answered += usize::from(expected.as_ref().is_ok_and(|rows| !rows.is_empty()));
        for (name, henge) in &mut henges {
            match *name {
                MISLED if number == 6 => drop(henge.text("ANALYZE").await),
                MISLED if number > statements.len() / 3 => statistics::mislead(henge, &mut random),
                _ => {}
            }
            let outcome = henge.query(sql).await;
            let found = outcome.as_ref().map(|answer| answer.rows.clone()).map_err(|error| error.code.to_string());
            if normalized(found, *is_ordered) != expected {
                let found = outcome.map(|answer| answer.rows);
                return Err(format!("{sql}\nPostgreSQL: {expected:?}\nHenge {name}: {found:?}"));
            }
        }
    }
    Ok(answered)
}

#[tokio::test]
async fn henge_agrees_with_postgresql() {
    let postgres = Postgres::start().await;
    let mut failures = Vec::new();
    for seed in seeds(0..3) {
        match compare(&postgres, "", &Generator::new(seed).script(STATEMENTS_PER_SEED)).await {
            Ok(answered) => assert!(answered > STATEMENTS_PER_SEED / 2, "seed {seed} tests too little: {answered}"),
            Err(difference) => failures.push(format!("seed {seed}: {difference}")),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));

    let one_row_more = compare(&postgres, "INSERT INTO c (k) VALUES (1)", &Generator::new(0).script(50)).await;
    assert!(one_row_more.is_err(), "the comparison notices nothing");
}
