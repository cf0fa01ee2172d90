//! Transactions at READ COMMITTED, in a form that the search for a serial order can judge.
//!
//! Such a block is not serializable, but its parts are. Each query before its first write sees one current state, and so
//! does that write. Its writes are all of kinds that lock whatever they depend on, so those that found their rows take
//! effect together, as if at the commit. Each of these becomes an entry of the history.

use super::client::{Connection, Reply, ask, think};
use super::generator::{Block, Transaction};
use super::history::{Fate, History};
use super::statement::Kind::{self, *};

/// If one of these returns a row, its locks and pins cover all that it read.
pub const COVERED: [Kind; 10] =
    [LockChild, SetRoot, SetChild, UpsertRoot, UpsertChild, UpsertNote, DeleteChild, UpsertTask, UpsertStep, Book];

/// These search for children again at the commit, so they are as good if nothing comes after them.
pub const COVERED_IF_LAST: [Kind; 3] = [DeleteRoot, DeleteTask, SetCode];

/// `None` if it never asked to commit.
pub(super) async fn run_block(
    connection: &mut impl Connection,
    transaction: &Transaction,
    block: Block,
    history: &History,
) -> Option<Fate> {
    let whole = history.begin(false, false);
    connection.run("BEGIN").await.ok()?;

    let mut steps = Vec::new();
    for statement in &transaction.statements {
        if block.survives_errors {
            connection.run("SAVEPOINT before").await.ok()?;
        }
        let apart = steps.is_empty().then(|| history.begin(false, false));
        let reply = ask(connection, &statement.sql()).await;
        if let (Some(apart), Reply::Answer(answer)) = (apart, &reply) {
            history.record(apart, |entry| entry.steps.push((*statement, Some(answer.clone()))));
        }
        match reply {
            Reply::Answer(Ok(rows)) if rows.is_empty() || Kind::QUERIES.contains(&statement.kind) => {}
            Reply::Answer(answer @ Ok(_)) => steps.push((*statement, Some(answer))),
            _ if block.survives_errors => drop(connection.run("ROLLBACK TO before").await.ok()?),
            _ => return None,
        }
        think(transaction).await;
    }
    if block.rolls_back {
        return None;
    }

    let may_commit = |fate| {
        history.record(whole, |entry| (entry.steps, entry.fate, entry.rests_on_locks) = (steps.clone(), fate, true));
    };
    may_commit(Fate::InDoubt);
    let fate = match ask(connection, "COMMIT").await {
        Reply::Answer(Ok(_)) => Fate::Committed,
        Reply::Answer(Err(code)) => {
            assert!(
                ["23503", "23505", "23P01"].contains(&code.as_str()),
                "COMMIT fails only if a rival got past a lock"
            );
            Fate::NoEffect
        }
        Reply::Refused => Fate::NoEffect,
        Reply::Lost => Fate::InDoubt,
    };
    may_commit(fate);
    Some(fate)
}
