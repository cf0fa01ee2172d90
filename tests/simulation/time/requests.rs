//! Requests and commits that are held up for longer than their records are kept.

use super::{SHARDS, rests_on};
use crate::faults;
use crate::run::{CALM, Run, simulate};
use crate::world::sleep;
use henge_base::{Result, Rule, SqlState, Timestamp, TxnId};
use henge_shard::ReplicaKind::Full;
use henge_sql::RequestId;
use henge_storage::payload::{Decision, Outcome, outcome_key};
use henge_storage::reserved::REQUEST_RECORDS;
use henge_storage::{Batch, Column};
use std::sync::Arc;
use std::time::Duration;

const INCREMENT: &str = "UPDATE counter SET n = n + 1 WHERE id = 1";

/// A node looks this often for records that have expired.
const ONE_SWEEP_MS: u64 = 11_000;

impl Run {
    async fn create_counter(&self) {
        let text = "CREATE TABLE counter (id int PRIMARY KEY, n int); INSERT INTO counter VALUES (1, 0)";
        self.sql(0, text.into(), None).await.unwrap().unwrap();
    }

    async fn assert_counted_once(&self) {
        assert_eq!(self.sql(0, "SELECT n FROM counter".into(), None).await.unwrap().unwrap(), ["1"]);
    }

    async fn let_pass(&self, seconds: u64) {
        self.world.skip(Duration::from_secs(seconds));
        sleep(ONE_SWEEP_MS).await;
    }

    async fn has_committed(&self, request: RequestId) -> Result<bool> {
        let engine = self.world.process(0).unwrap().engine().unwrap();
        self.world.on(0, |_| async move { engine.resolve(request).await }).await.unwrap()
    }
}

#[test]
fn a_request_is_on_record_from_its_commit_and_never_runs_twice() {
    rests_on(Rule::RequestIsRecordedOnce, |run| async move {
        run.init(&[Full], SHARDS).await;
        run.create_counter().await;
        let request = RequestId { id: [7; 16], placement: None, age: Duration::ZERO };

        // It begins before one sweep, and commits just before the next.
        let transaction = run.sql(0, format!("BEGIN; {INCREMENT}; SELECT pg_sleep(25); COMMIT"), Some(request));
        let wait = async {
            sleep(100).await;
            run.let_pass(6 * 60).await;
            run.let_pass(14 * 60).await;
        };
        tokio::join!(transaction, wait).0.unwrap().unwrap();
        run.let_pass(60).await;
        assert_eq!(run.has_committed(request).await, Ok(true));

        // A repeat that a paused node has sat on looks as young as when it was sent.
        run.let_pass(16 * 60).await;
        let repeat = run.sql(0, INCREMENT.into(), Some(request)).await.unwrap();
        run.assert_counted_once().await;
        assert_eq!(repeat.unwrap_err().code, SqlState::STATEMENT_COMPLETION_UNKNOWN);
        assert_eq!(run.has_committed(request).await.unwrap_err().code, SqlState::STATEMENT_COMPLETION_UNKNOWN);
    });
}

#[test]
fn a_node_that_sleeps_past_the_outcome_of_a_commit_that_it_forwarded_calls_it_unknown() {
    rests_on(Rule::ForgottenOutcomeIsUnknown, |run| async move {
        let world = &run.world;
        run.init(&[Full; 3], SHARDS).await;
        run.create_counter().await;
        run.settle().await.unwrap();
        let proposed = || world.db(0).unwrap().replica().inspect(|state| state.proposed());
        let fall_asleep = async {
            let before = proposed();
            while proposed() == before {
                tokio::time::sleep(Duration::from_micros(200)).await;
            }
            world.set_paused(1, true);
            world.partition(&[1]);
            sleep(3000).await;
            run.let_pass(2 * 3600).await;
            world.set_paused(1, false);
            sleep(200).await;
            faults::mend(world);
        };
        let (update, ()) = tokio::join!(run.sql(1, INCREMENT.into(), None), fall_asleep);
        run.assert_counted_once().await;
        assert_eq!(update.unwrap().unwrap_err().code, SqlState::STATEMENT_COMPLETION_UNKNOWN);
    });
}

#[test]
fn an_abandoned_decision_and_the_group_of_an_expired_request_are_forgotten_everywhere() {
    let script = |run: Arc<Run>| async move {
        run.init(&[Full; 3], SHARDS).await;
        run.create_counter().await;
        let request = RequestId { id: [7; 16], placement: None, age: Duration::ZERO };
        run.sql(0, INCREMENT.into(), Some(request)).await.unwrap().unwrap();
        run.settle().await.unwrap();

        // This is what a node leaves that dies after its commit has been decided.
        let dbs = [0, 1, 2].map(|machine| run.world.db(machine).unwrap());
        let (group, at) = (dbs[0].group(REQUEST_RECORDS, &request.id), dbs[0].replica().next_timestamp());
        let decision_key = outcome_key(&group, TxnId(at.0));
        for db in &dbs {
            let (mut batch, outcome) = (Batch::default(), Outcome::Committed(at));
            batch.put_encoded(Column::Outcomes, &[&decision_key], &Decision { expires_at: Timestamp::MAX, outcome });
            db.replica().engine.write(batch).unwrap();
        }
        let copies = |column, key: &[u8]| {
            dbs.iter().filter(|db| db.replica().engine.get(column, key).unwrap().is_some()).count()
        };
        let kept = || (copies(Column::Outcomes, &decision_key), copies(Column::Groups, group.as_bytes()));

        run.let_pass(20 * 60).await;
        assert_eq!(kept(), (3, 3));
        for (seconds, wanted) in [(3600, (0, 3)), (4 * 24 * 3600, (0, 0))] {
            for _ in 0..20 {
                if kept() != wanted {
                    run.let_pass(seconds).await;
                }
            }
            assert_eq!(kept(), wanted);
        }
        run.assert_counted_once().await;
    };
    simulate(0, CALM, script).unwrap();
}
