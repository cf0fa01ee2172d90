//! Wall clocks that are wrong, on one node or on all of a replica group.

use super::ledger::{Ledger, WAYS, Way, moment_text};
use super::{FORGETFUL, HOUR, LEAD_MICROS_MAX, SHARDS, YEAR, rests_on};
use crate::run::simulate;
use crate::world::{millis, sleep};
use henge_base::{Rule, SqlState};
use henge_shard::ReplicaKind::Full;
use std::time::Duration;

const MOMENTS: [Way; 3] = [Way::Moment, Way::ShownMoment, Way::Undo];

#[test]
fn one_wrong_clock_moves_nothing_and_is_reported() {
    rests_on(Rule::TimeNeedsMajority, |run| async move {
        run.init(&[Full; 3], SHARDS).await;
        let ledger = Ledger::open(&run).await;
        for (machine, error, restarts) in [(1, HOUR, false), (0, 150 * YEAR, false), (2, YEAR, true), (0, -YEAR, true)]
        {
            run.set_clocks(machine..machine + 1, error);
            if restarts {
                run.restart(machine..machine + 1);
            }
            ledger.steps_for(2).await;
            assert!(run.lead_micros() <= LEAD_MICROS_MAX, "m{machine} has moved the timestamps");
            let complains = |node| run.world.node(node).unwrap().status().clock.complaint().is_some();
            assert_eq!(Vec::from_iter((0..3).filter(|node| complains(*node))), [machine]);
            assert!(ledger.check(machine, Way::ShownMoment, ledger.latest_mark()).await);
            run.set_clocks(0..3, 0);
            sleep(200).await;
        }
        assert_eq!(ledger.check_all(1, &MOMENTS).await.1, 0, "a moment was refused");
    });
}

/// Two nodes that start alone, and disagree, cannot tell which of them is wrong.
#[test]
fn a_start_with_one_clock_wrong_and_one_node_down_misleads_no_undo() {
    for error in [-10, 10] {
        let script = simulate(0, FORGETFUL, |run| async move {
            run.init(&[Full; 3], SHARDS).await;
            let ledger = Ledger::open(&run).await;
            (0..3).for_each(|machine| run.world.crash(machine));
            sleep(15_000).await;
            run.set_clocks(1..2, error);
            run.restart(0..2);
            ledger.steps_for(18).await;
            assert_eq!(ledger.check_all(0, &[Way::Undo]).await.0, 0, "a guess was vouched for");

            // The third clock settles it. The guess was the slower of the two.
            run.world.start(2);
            run.settle().await.unwrap();
            sleep(1000).await;
            let (answered, refused) = ledger.check_all(0, &[Way::Undo]).await;
            assert_eq!((answered > 0, refused > 0), (error > 0, error < 0));
        });
        script.unwrap();
    }
}

#[test]
fn a_lone_node_ignores_a_brief_step_of_its_clock_and_a_date_that_timestamps_cannot_hold() {
    let script = simulate(0, FORGETFUL, |run| async move {
        run.init(&[Full], SHARDS).await;
        let ledger = Ledger::open(&run).await;
        for error in [YEAR, -YEAR, 150 * YEAR] {
            ledger.steps_for(1).await;
            let before = ledger.latest_mark();
            run.set_clocks(0..1, error);
            ledger.steps_for(2).await;
            run.set_clocks(0..1, 0);
            sleep(2500).await;
            assert!(ledger.check(0, Way::Undo, before).await);
        }
        run.set_clocks(0..1, 150 * YEAR);
        run.restart(0..1);
        ledger.steps_for(3).await;
        assert!(run.lead_micros() <= LEAD_MICROS_MAX);
        assert_eq!(ledger.check_all(0, &[Way::Timestamp, Way::Feed]).await.1, 0);
    });
    script.unwrap();
}

/// The node is still waiting out the step that put its clock right when it is suspended, for longer than the error.
#[test]
fn moments_of_a_step_that_was_never_followed_stay_in_doubt() {
    let climate = crate::world::Climate { retention: std::time::Duration::from_secs(100 * 86_400), ..FORGETFUL };
    let script = simulate(0, climate, |run| async move {
        run.init(&[Full], SHARDS).await;
        let ledger = Ledger::open(&run).await;
        ledger.steps_for(2).await;
        run.set_clocks(0..1, HOUR);
        run.restart(0..1);
        ledger.steps_for(2).await;
        run.set_clocks(0..1, 0);
        ledger.steps_for(6).await;
        let during = ledger.latest_mark();

        run.world.skip(std::time::Duration::from_secs(2 * 3600));
        ledger.steps_for(2).await;
        assert!(!ledger.check(0, Way::Moment, during).await);
    });
    script.unwrap();
}

/// A node that starts a year ahead cannot tell that from having been off for a year.
#[test]
fn moments_are_refused_where_the_timestamps_were_wrong_and_history_is_kept() {
    rests_on(Rule::DoubtfulMomentsAreRefused, |run| async move {
        run.init(&[Full], SHARDS).await;
        let ledger = Ledger::open(&run).await;
        ledger.steps_for(2).await;
        for error in [YEAR, 0] {
            run.set_clocks(0..1, error);
            run.restart(0..1);
            ledger.steps_for(4).await;
        }
        assert!(run.world.node(0).unwrap().status().clock.complaint().unwrap().contains("timestamps"));
        assert_eq!(ledger.check_all(0, &[Way::Timestamp, Way::Feed, Way::Backup]).await.1, 0, "history is lost");
        ledger.check_all(0, &MOMENTS).await;

        // Old versions go on expiring, and the doubt outlasts the lead.
        let last = ledger.latest_mark();
        run.restart_with_retention(0..1, 2);
        sleep(12_000).await;
        assert!(!ledger.check(0, Way::Timestamp, last).await, "nothing expires");
        run.world.skip(Duration::from_secs(3 * YEAR as u64));
        run.restart_with_retention(0..1, 9 * YEAR as u64);
        ledger.steps_for(4).await;
        assert!(ledger.check(0, Way::Undo, ledger.latest_mark()).await, "the node never recovered");
        ledger.check_all(0, &WAYS).await;
    });
}

#[test]
fn a_replica_group_that_is_an_hour_ahead_holds_up_no_commit_and_misleads_no_undo() {
    rests_on(Rule::LeaderTellsItsClock, |run| async move {
        run.init(&[Full], 1).await;
        let second = run.join_second(1).await;
        run.reconfigure(henge_shard::Reconfigure::Move { shard: 0, gid: 2 }).await;
        run.settle().await.unwrap();
        let ledger = Ledger::open(&run).await;
        ledger.steps_for(2).await;

        // The transaction reads before the other group leaps, and commits after it.
        let text = "BEGIN; INSERT INTO taken VALUES (0); SELECT pg_sleep(2); COMMIT";
        let commit = tokio::time::timeout(millis(2500), run.sql(0, text.into(), None));
        let leap = async {
            sleep(1900).await;
            let replica = run.world.db(second.start).unwrap().replica().clone();
            replica.observe(replica.next_timestamp().plus(Duration::from_secs(3600)));
        };
        tokio::join!(commit, leap).0.expect("the commit hangs").unwrap().unwrap();

        run.set_clocks(second.clone(), 2 * HOUR);
        run.restart(second.clone());
        ledger.steps_for(4).await;
        for machine in 0..2 {
            assert_eq!(ledger.check_all(machine, &MOMENTS).await.0, 0, "a moment was answered");
            assert!(ledger.check(machine, Way::Backup, ledger.latest_mark()).await);
        }
    });
}

#[test]
fn reading_the_future_does_not_move_the_clock() {
    rests_on(Rule::ReadsWaitForTheClock, |run| async move {
        run.init(&[Full; 3], SHARDS).await;
        run.set_clocks(0..3, 0);
        Ledger::open(&run).await;
        let read_ahead = async |micros: u64| {
            let moment = moment_text(run.world.true_micros() + run.lead_micros() + micros);
            run.sql(1, format!("SET henge.read_at = '{moment}'; SELECT * FROM cell"), None).await.unwrap()
        };
        for _ in 0..10 {
            assert_eq!(read_ahead(400_000).await.unwrap(), ["0 0"]);
            assert!(run.lead_micros() < 10_000, "a read has moved the clock");
        }
        assert_eq!(read_ahead(2_000_000).await.unwrap_err().code, SqlState::INVALID_PARAMETER_VALUE);
    });
}
