//! Runs one transaction on a connection, and records it.

use super::generator::{Block, Transaction};
use super::history::{Fate, History};
use super::model::{Answer, Row};
use super::read_committed;

pub trait Connection {
    /// Rows as lines, with spaces between their values and `NULL` for none, or else the error's SQLSTATE.
    /// A connection that has broken gives one of class 08.
    async fn run(&mut self, sql: &str) -> Result<Vec<String>, String>;
}

/// What a request has told its client.
pub(super) enum Reply {
    /// Something about the data, for which the model must account. Any error that is not expected of a fault is this.
    Answer(Answer),
    /// Only that the request had no effect.
    Refused,
    /// Nothing.
    Lost,
}

pub(super) async fn ask(connection: &mut impl Connection, sql: &str) -> Reply {
    let value = |text: &str| (text != "NULL").then(|| text.parse().expect("every column is an integer"));
    match connection.run(sql).await {
        Ok(lines) => {
            let mut rows: Vec<Row> = lines.iter().map(|line| line.split(' ').map(value).collect()).collect();
            rows.sort();
            Reply::Answer(Ok(rows))
        }
        Err(code) if ["40001", "40P01", "55P03", "57P03", "72000"].contains(&code.as_str()) => Reply::Refused,
        Err(code) if code == "40003" || code == "57P01" || code.starts_with("08") => Reply::Lost,
        Err(code) => Reply::Answer(Err(code)),
    }
}

/// Returns whether it is known to have committed. It leaves no transaction open.
pub async fn run_transaction(connection: &mut impl Connection, transaction: &Transaction, history: &History) -> bool {
    let role = if transaction.is_clerk { "clerk" } else { "NONE" };
    let level = if transaction.is_read_committed { "read committed" } else { "serializable" };
    let settings = format!("SET lock_timeout = '1s'; SET ROLE {role}; SET default_transaction_isolation = '{level}'");
    if connection.run(&settings).await.is_err() {
        return false;
    }
    let fate = match transaction.block {
        None => run_alone(connection, transaction, history).await,
        Some(block) => {
            let fate = match transaction.is_read_committed {
                true => read_committed::run_block(connection, transaction, block, history).await,
                false => run_block(connection, transaction, block, history).await,
            };
            connection.run("ROLLBACK").await.ok();
            fate.unwrap_or(Fate::NoEffect)
        }
    };
    fate == Fate::Committed
}

pub(super) async fn think(transaction: &Transaction) {
    if !transaction.pause.is_zero() {
        tokio::time::sleep(transaction.pause).await;
    }
}

async fn run_alone(connection: &mut impl Connection, transaction: &Transaction, history: &History) -> Fate {
    think(transaction).await;
    let statement = transaction.statements[0];
    let number = history.begin(transaction.is_clerk, false);
    history.record(number, |entry| {
        entry.steps.push((statement, None));
        entry.fate = Fate::InDoubt;
    });

    let (answer, fate) = match ask(connection, &statement.sql()).await {
        Reply::Answer(answer @ Ok(_)) => (Some(answer), Fate::Committed),
        Reply::Answer(answer @ Err(_)) => (Some(answer), Fate::NoEffect),
        Reply::Refused => (None, Fate::NoEffect),
        Reply::Lost => (None, Fate::InDoubt),
    };
    history.record(number, |entry| {
        entry.steps = vec![(statement, answer)];
        entry.fate = fate;
    });
    fate
}

/// `None` if it never asked to commit.
async fn run_block(
    connection: &mut impl Connection,
    transaction: &Transaction,
    block: Block,
    history: &History,
) -> Option<Fate> {
    let number = history.begin(transaction.is_clerk, block.reads_snapshot);
    let access = if block.is_read_only { "READ ONLY" } else { "READ WRITE" };
    let mode = if block.reads_snapshot { "snapshot" } else { "current" };
    connection.run(&format!("BEGIN {access}; SET LOCAL henge.read_mode = {mode}")).await.ok()?;

    for statement in &transaction.statements {
        if block.survives_errors {
            connection.run("SAVEPOINT before").await.ok()?;
        }
        let reply = ask(connection, &statement.sql()).await;
        let has_failed = !matches!(reply, Reply::Answer(Ok(_)));
        if let Reply::Answer(answer) = reply {
            history.record(number, |entry| entry.steps.push((*statement, Some(answer))));
        }
        match (has_failed, block.survives_errors) {
            (true, true) => drop(connection.run("ROLLBACK TO before").await.ok()?),
            (true, false) => return None,
            (false, _) => think(transaction).await,
        }
    }
    if block.rolls_back {
        return None;
    }

    history.record(number, |entry| entry.fate = Fate::InDoubt);
    let fate = match ask(connection, "COMMIT").await {
        Reply::Answer(Ok(_)) => Fate::Committed,
        Reply::Answer(Err(code)) => panic!("COMMIT failed with {code}, though no constraint is deferred"),
        Reply::Refused => Fate::NoEffect,
        Reply::Lost => Fate::InDoubt,
    };
    history.record(number, |entry| entry.fate = fate);
    Some(fate)
}
