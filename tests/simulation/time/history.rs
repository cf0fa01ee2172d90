//! History that has been discarded, under a retention that says that it should still be there.

use super::ledger::{Ledger, WAYS, Way};
use super::{SHARDS, rests_on};
use crate::world::sleep;
use henge_base::Rule;
use henge_shard::Reconfigure;
use henge_shard::ReplicaKind::Full;

/// Enough for two rounds of expiry, of which the second discards what was written before the first.
const TWO_SWEEPS_MS: u64 = 7000;

impl Ledger {
    /// The first marks are to be refused at `machine`, and a new one answered.
    async fn has_lost_only_the_old(&self, machine: usize) {
        self.run.settle().await.unwrap();
        let (_, refused) = self.check_all(machine, &WAYS).await;
        assert!(refused > 0, "nothing was discarded");
        self.step().await;
        assert!(self.check(machine, Way::Timestamp, self.latest_mark()).await);
    }
}

#[test]
fn a_longer_retention_does_not_bring_history_back() {
    rests_on(Rule::ReadsStayAboveTheMark, |run| async move {
        run.init(&[Full], SHARDS).await;
        run.restart_with_retention(0..1, 2);
        run.settle().await.unwrap();
        let ledger = Ledger::open(&run).await;
        ledger.steps_for(3).await;
        sleep(TWO_SWEEPS_MS).await;
        run.restart_with_retention(0..1, 86_400);
        ledger.has_lost_only_the_old(0).await;
    });
}

#[test]
fn nothing_is_discarded_until_the_mark_is_synced() {
    rests_on(Rule::MarkIsSyncedFirst, |run| async move {
        run.init(&[Full], SHARDS).await;
        run.restart_with_retention(0..1, 1);
        run.settle().await.unwrap();
        let ledger = Ledger::open(&run).await;
        ledger.steps_for(3).await;
        run.world.state().machines[0].is_disk_stalled = true;
        sleep(TWO_SWEEPS_MS).await;
        run.restart_with_retention(0..1, 86_400);
        run.settle().await.unwrap();
        ledger.check_all(0, &WAYS).await;
    });
}

#[test]
fn a_copied_store_brings_its_mark() {
    rests_on(Rule::MarkComesWithCopies, |run| async move {
        run.init(&[Full; 3], SHARDS).await;
        run.restart_with_retention(0..2, 2);
        run.settle().await.unwrap();
        let ledger = Ledger::open(&run).await;
        run.world.crash(2);
        ledger.steps_for(4).await;
        sleep(TWO_SWEEPS_MS).await;
        run.world.start(2);
        ledger.has_lost_only_the_old(2).await;
        assert_eq!(run.counter("stores_copied"), 1);
    });
}

#[test]
fn a_moved_shard_brings_its_mark() {
    rests_on(Rule::MarkMovesWithShards, |run| async move {
        run.init(&[Full], 1).await;
        let second = run.join_second(1).await;
        let move_to = async |gid| {
            run.reconfigure(Reconfigure::Move { shard: 0, gid }).await;
            run.settle().await.unwrap();
        };
        move_to(2).await;
        run.restart_with_retention(second, 2);
        let ledger = Ledger::open(&run).await;
        ledger.steps_for(3).await;
        sleep(TWO_SWEEPS_MS).await;
        move_to(1).await;
        run.restart(0..1);
        ledger.has_lost_only_the_old(0).await;
    });
}
