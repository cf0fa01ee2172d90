//! SQL against a one-node cluster in memory.
//!
//! Every `.slt` file below this directory runs on a new database. To run only those whose path holds a word:
//! `SLT=wallet cargo test --test sql scripts`.

mod adoption;
mod collations;
mod copy;
mod differential;
mod expressions;
mod gin;
mod harness;
mod history;
mod isolation;
mod large;
mod notifications;
mod planner;
mod pushdown;
mod query_limits;
mod routines;
mod schema;
mod sessions;
mod sqlite_corpus;
mod statements;
mod tenants;
mod types;

use harness::Connection;
use sqllogictest::{Record, Runner};
use std::path::{Path, PathBuf};

fn scripts_below(directory: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let found = paths.flat_map(|path| if path.is_dir() { scripts_below(&path) } else { vec![path] });
    found.filter(|path| path.extension().is_some_and(|extension| extension == "slt")).collect()
}

/// Goes on after a failing record, and returns every failure.
async fn run_script(path: PathBuf, spill_after: &str) -> Vec<String> {
    let engine = harness::engine().await;
    let settings = [("henge.spill_after".to_owned(), spill_after.to_owned())];
    let mut runner = Runner::new(|| async { engine.connect("henge", "henge", &settings).await.map(Connection) });
    let mut failures = Vec::new();
    for record in sqllogictest::parse_file(&path).unwrap() {
        if matches!(record, Record::Halt { .. }) {
            break;
        }
        failures.extend(runner.run_async(record).await.err().map(|failure| failure.display(false).to_string()));
    }
    failures
}

#[test]
fn scripts() {
    run_scripts(&std::env::var("SLT").unwrap_or_default(), "-1");
}

/// `SLT=.slt` runs them all.
#[test]
fn spilled_queries_give_the_scripted_rows() {
    run_scripts(&std::env::var("SLT").unwrap_or("queries/select".to_owned()), "0");
}

fn run_scripts(wanted: &str, spill_after: &'static str) {
    let mut paths = scripts_below(Path::new(env!("CARGO_MANIFEST_DIR")));
    paths.retain(|path| path.to_string_lossy().contains(wanted));
    paths.sort();
    assert!(!paths.is_empty(), "no script matches {wanted:?}");
    let mut failures = Vec::new();
    for path in paths {
        let panicked = vec![format!("{} panicked", path.display())];
        let run = move || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap()
                .block_on(run_script(path, spill_after))
        };
        failures.extend(std::thread::Builder::new().stack_size(8 << 20).spawn(run).unwrap().join().unwrap_or(panicked));
    }
    assert!(failures.is_empty(), "{}\n{} records failed", failures.join("\n"), failures.len());
}
