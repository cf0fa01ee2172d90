//! The rules of commits that span the leaders of one replica group.

use super::{CYCLE, FAR_APART, LOST_WRITE, is_needed};
use crate::history::Ending;
use crate::lists::Step::{Append, LockAndAppend, Read};
use crate::run::{Run, simulate};
use crate::world::{millis, sleep};
use henge_base::{Rule, TxnId};
use henge_entity::serve::{FindIntents, Refusal};
use henge_shard::ReplicaKind::Full;
use std::sync::Arc;

/// Machines 0, 1 and 2 come to lead the groups of lists 0, 2 and 4.
async fn spread_leaders(run: &Arc<Run>) {
    run.init(&[Full; 3], 4).await;
    run.settle().await.unwrap();
    for machine in 0..3 {
        assert_eq!(run.transact(machine, &[LockAndAppend(machine * 2)]).await, Ending::Committed);
    }
    sleep(500).await;
}

/// Machine 1 reads list 2 and appends to list 0. Its commit reaches machine 0 only after `meanwhile`, or most of a second.
pub(super) async fn commit_late(run: &Arc<Run>, meanwhile: impl Future<Output = ()> + Send + 'static) {
    let world = &run.world;
    world.state().network.tap = Some(Vec::new());
    world.state().network.cut.insert((1, 0));
    let hold_back = async {
        sleep(45).await;
        let frames = world.state().network.tap.take().unwrap();
        world.state().network.cut.clear();

        let mut meanwhile = tokio::spawn(meanwhile);
        let has_ended = tokio::time::timeout(millis(700), &mut meanwhile).await.is_ok();
        world.on(0, |node| async move { frames.iter().for_each(|frame| node.receive(frame)) }).await;
        if !has_ended {
            meanwhile.await.unwrap();
        }
    };
    tokio::join!(run.transact(1, &[Read(2), Append(0)]), hold_back);
}

/// The other half of a write skew with [`commit_late`].
pub(super) async fn skew(run: Arc<Run>, machine: usize) {
    run.transact(machine, &[Read(0), Append(2)]).await;
}

#[test]
fn writers_wait_for_read_locks() {
    is_needed(Rule::WritersHonourReadLocks, CYCLE, FAR_APART, async |run| {
        spread_leaders(&run).await;
        commit_late(&run, skew(run.clone(), 1)).await;
    });
}

/// A new view ends the read lock.
#[test]
fn a_share_lands_only_in_the_view_that_it_was_sent_in() {
    is_needed(Rule::SharesLandInOneView, CYCLE, FAR_APART, async |run| {
        spread_leaders(&run).await;
        let other = run.clone();
        commit_late(&run, async move {
            other.world.on(2, |node| async move { node.hand_over().await }).await;
            skew(other, 1).await;
        })
        .await;
        run.world.crash(2);
    });
}

/// Machine 2 would take the group over with its third write, and know nothing of the lock.
#[test]
fn a_group_with_read_locks_keeps_its_leader() {
    is_needed(Rule::ReadLocksKeepTheLeader, CYCLE, FAR_APART, async |run| {
        spread_leaders(&run).await;
        for _ in 0..2 {
            run.transact(2, &[Append(3)]).await;
        }
        sleep(500).await;
        let other = run.clone();
        commit_late(&run, async move {
            other.transact(2, &[Append(3)]).await;
            skew(other, 2).await;
        })
        .await;
    });
}

/// The client is answered, and its node dies before anyone has heard its decision.
#[test]
fn recovery_commits_what_was_acknowledged() {
    is_needed(Rule::RecoveryCommitsWhatIsStaged, LOST_WRITE, FAR_APART, async |run| {
        spread_leaders(&run).await;
        assert_eq!(run.transact(1, &[Append(0), Append(4)]).await, Ending::Committed);
        run.world.partition(&[1]);
        run.world.crash(1);
        sleep(5000).await;
    });
}

#[test]
fn recovery_looks_for_intents_only_after_their_view() {
    let script = async |run: Arc<Run>| {
        spread_leaders(&run).await;
        let view = run.world.db(0).unwrap().replica().view().ballot;
        let find = || {
            run.world.on(0, |node| async move {
                let (db, request) = (node.db().unwrap(), FindIntents { attempt: TxnId(1), view, groups: Vec::new() });
                db.ask_node(db.replica().identity.id, &request).await
            })
        };
        assert!(matches!(find().await, Some(Err(Refusal::Yield))));
        run.world.crash(2);
        sleep(4000).await;
        assert!(matches!(find().await, Some(Ok(_))));
    };
    simulate(0, FAR_APART, script).unwrap();
}

/// Each node dies in turn, at each step of a commit that spans all three.
#[test]
fn a_commit_is_atomic_through_a_crash_at_any_step() {
    let mut recoveries = 0;
    for (seed, (victim, delay)) in (0..).zip((0..3).flat_map(|victim| [15, 50, 100, 160].map(|delay| (victim, delay))))
    {
        let script = async |run: Arc<Run>| {
            spread_leaders(&run).await;
            let crash = async {
                sleep(delay).await;
                run.world.crash(victim);
            };
            tokio::join!(run.transact(1, &[Read(3), Append(0), Append(2), Append(4)]), crash);
            sleep(4000).await;
            recoveries += run.counter("transactions_recovered");
        };
        simulate(seed, FAR_APART, script).unwrap();
    }
    assert!(recoveries > 0);
}
