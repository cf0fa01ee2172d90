//! Verifying replicas and indexes, on request and on a schedule.
//!
//! The home of the system shard's group runs the scheduled passes. Every node stores when the last one ended, so
//! restarts and changes of home do not put off the next.

use crate::reading::{execution_context, reader};
use futures::future::poll_fn;
use henge_base::{Result, ShardId};
use henge_shard::{Node, Verification};
use henge_sql::write::verify_indexes;
use henge_sql::{Engine, Session};
use std::pin::pin;
use std::task::{Poll, ready};
use std::time::Duration;
use tokio::time::Instant;

/// A scheduled pass rests this many times as long as it works.
const REST_FACTOR: u32 = 9;
/// Shorter rests are saved up, since timers are coarse.
const REST_MIN: Duration = Duration::from_millis(10);
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// When the first pass is due, unless the interval is shorter.
const FIRST_PASS_AFTER: Duration = Duration::from_secs(3600);

/// At full speed. Returns all that is amiss.
pub async fn now(node: &Node, engine: &Engine, session: &Session) -> Result<Vec<String>> {
    let mut found = node.compare_replicas(0).await?;
    found.differences.extend(index_faults(engine, session).await?);
    node.publish_verification(found.clone())?;
    Ok([found.differences, found.unchecked].concat())
}

async fn index_faults(engine: &Engine, session: &Session) -> Result<Vec<String>> {
    let context = execution_context(engine, session, &reader(engine.db()).await?);
    verify_indexes(&context).await?.iter().flatten().map(|fault| Ok(fault.as_str()?.to_owned())).collect()
}

pub async fn on_schedule(node: Node, engine: Engine, interval: Duration) {
    let (db, started_at) = (engine.db(), Instant::now());
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        if !db.holds(ShardId::SYSTEM) || !db.is_housekeeper() {
            continue;
        }
        let is_due = match node.last_verification() {
            Some(last) => Duration::from_micros(db.env().wall_micros().abs_diff(last.finished_at)) >= interval,
            None => started_at.elapsed() >= interval.min(FIRST_PASS_AFTER),
        };
        if is_due {
            let found = gentle_pass(&node, &engine).await;
            found.differences.iter().for_each(|difference| tracing::error!("verification found that {difference}"));
            if let Some(first) = found.unchecked.first() {
                tracing::warn!(skipped = found.unchecked.len(), first, "verification could not check everything");
            }
            node.publish_verification(found).ok();
        }
    }
}

async fn gentle_pass(node: &Node, engine: &Engine) -> Verification {
    let mut found = node.compare_replicas(REST_FACTOR).await.unwrap_or_else(|error| Verification {
        unchecked: vec![format!("the replicas were not compared: {error}")],
        ..Verification::default()
    });

    let indexes = async { index_faults(engine, &engine.connect_as_founder().await?).await };
    match gently(indexes).await {
        Ok(faults) => found.differences.extend(faults),
        Err(error) => found.unchecked.push(format!("the indexes were not checked: {error}")),
    }
    found
}

/// Runs `work` with rests between its polls, in proportion to the time that those took.
async fn gently<T>(work: impl Future<Output = T>) -> T {
    let (mut work, mut rest, mut owed) = (pin!(work), pin!(tokio::time::sleep(Duration::ZERO)), Duration::ZERO);
    poll_fn(|context| {
        ready!(rest.as_mut().poll(context));
        let began = Instant::now();
        let polled: Poll<T> = work.as_mut().poll(context);
        owed += began.elapsed() * REST_FACTOR;
        if owed >= REST_MIN {
            rest.as_mut().reset(Instant::now() + std::mem::take(&mut owed));
        }
        polled
    })
    .await
}
