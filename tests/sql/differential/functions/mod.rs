//! Seeded patterns, dates, intervals and formats, given to the same functions on PostgreSQL and on Henge.
//!
//! `SEEDS=100..200 cargo test --test sql functions_agree` runs other seeds.

mod formats;
mod patterns;
mod times;

use super::postgres::Postgres;
use crate::harness::{self, Connection};
use rand::prelude::*;

const CASES_PER_SEED: usize = 300;

struct Subject {
    name: &'static str,
    /// Makes what follows SELECT.
    generate: fn(&mut StdRng) -> String,
    /// PostgreSQL makes a value of some malformed texts. Henge may refuse those, but never give another value.
    may_be_stricter: bool,
}

const SUBJECTS: [Subject; 9] = [
    Subject { name: "matches", generate: patterns::matches, may_be_stricter: false },
    Subject { name: "pattern syntax", generate: patterns::syntax, may_be_stricter: true },
    Subject { name: "SIMILAR TO", generate: patterns::similar_to, may_be_stricter: false },
    Subject { name: "dates and times", generate: times::moment, may_be_stricter: true },
    Subject { name: "intervals", generate: times::interval, may_be_stricter: true },
    Subject { name: "writing times", generate: formats::write_time, may_be_stricter: false },
    Subject { name: "reading times", generate: formats::read_time, may_be_stricter: true },
    Subject { name: "writing numbers", generate: formats::write_number, may_be_stricter: false },
    Subject { name: "reading numbers", generate: formats::read_number, may_be_stricter: false },
];

/// One of the words, which are parted by `|`.
fn pick(random: &mut StdRng, words: &'static str) -> &'static str {
    words.split('|').choose(random).unwrap()
}

/// From one word up to `most`, each followed by one of the separators.
fn several(random: &mut StdRng, most: usize, words: &'static str, separators: &'static str) -> String {
    (0..random.random_range(1..=most)).flat_map(|_| [pick(random, words), pick(random, separators)]).collect()
}

/// Returns the disagreements.
async fn compare(postgres: &Postgres, henge: &mut Connection, subject: &Subject, seed: u64) -> Vec<String> {
    let mut random = StdRng::seed_from_u64(seed);
    let (mut differences, mut answered, mut refused) = (Vec::new(), 0, 0);
    for _ in 0..CASES_PER_SEED {
        let sql = format!("SELECT {}", (subject.generate)(&mut random));
        let expected = postgres.query(&sql).await;
        let found = henge.query(&sql).await.map(|answer| answer.rows).map_err(|error| error.code.to_string());
        answered += usize::from(expected.is_ok());
        if found == expected {
            continue;
        }
        let difference =
            format!("{}, seed {seed}: {sql}\n  PostgreSQL: {expected:?}\n  Henge: {found:?}", subject.name);
        if subject.may_be_stricter && found.is_err_and(|code| code.starts_with("22") || code == "0A000") {
            refused += usize::from(expected.is_ok());
            println!("stricter in {difference}");
        } else {
            differences.push(difference);
        }
    }
    if answered < CASES_PER_SEED / 10 || refused > answered / 5 {
        differences.push(format!(
            "{}, seed {seed}: PostgreSQL answered {answered}, and Henge refused {refused}",
            subject.name
        ));
    }
    differences
}

#[tokio::test]
async fn functions_agree_with_postgresql() {
    let (postgres, mut henge) = (Postgres::start().await, Connection::open(&harness::engine().await).await);
    postgres.query("SET TIME ZONE 'America/St_Johns'").await.unwrap();
    henge.text("SET TIME ZONE 'America/St_Johns'").await;
    let mut differences = Vec::new();
    for seed in super::seeds(0..1) {
        for subject in &SUBJECTS {
            differences.extend(compare(&postgres, &mut henge, subject, seed).await);
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));

    henge.text("SET TIME ZONE 'UTC'").await;
    let in_another_zone = Subject { name: "zones", generate: times::moment, may_be_stricter: true };
    assert!(!compare(&postgres, &mut henge, &in_another_zone, 0).await.is_empty(), "the comparison notices nothing");
}
