//! Shows that each safety rule is needed, and that the simulator would notice its absence.
//!
//! With its rule switched off, a script must come to the violation that it names. With the rule on, it must pass.

mod large;
mod parallel_commit;

use crate::faults::{self, Fault};
use crate::history::Ending;
use crate::lists::{LISTS, Step, shard_of};
use crate::run::{CALM, Run, simulate};
use crate::world::{Climate, millis, sleep};
use henge_base::Rule;
use henge_entity::ReadMode;
use henge_shard::Reconfigure;
use henge_shard::ReplicaKind::{Full, ReadOnly, Witness};
use std::sync::Arc;

const SEEDS_TRIED_MAX: u64 = 60;

// What the checks say when they fail.
const STALE_READ: &str = "a stale read";
const LOST_WRITE: &str = "appends were lost";
const FAILED_BUT_VISIBLE: &str = "a failed transaction took effect";
const CYCLE: &str = "a dependency cycle";
const PAST_CHANGED: &str = "now gives other rows";
const ROWS_MISSING_FROM_INDEX: &str = "the index differs from its table";

// What the Paxos core's assertions say.
const TWO_VALUES: &str = "a position has one value";
const UNPROPOSED_RECORD_VISIBLE: &str = "a proposer holds every record of its own that is visible";
const KEPT_RECORD_MISSING: &str = "a node holds all that its view keeps";

/// A seed that fails in some other way proves nothing, and the search goes on.
fn is_needed<F: Future<Output = ()>>(rule: Rule, violation: &str, climate: Climate, script: impl Fn(Arc<Run>) -> F) {
    for seed in 0..SEEDS_TRIED_MAX {
        let Err(failure) = simulate(seed, Climate { omitted: Some(rule), ..climate }, &script) else { continue };
        println!("without {rule:?}: {failure:.200}");

        // Whatever went wrong, it must be for want of the rule.
        simulate(seed, climate, &script).unwrap();
        if failure.contains(violation) {
            return;
        }
    }
    panic!("without {rule:?}, no run failed with {violation:?}");
}

fn is_needed_under(rule: Rule, violation: &str, climate: Climate, faults: &'static [Fault]) {
    is_needed(rule, violation, climate, |run| async move {
        run.init(&[Full; 3], 4).await;
        run.start_load(4, 3);
        sleep(1000).await;
        if !faults.is_empty() {
            faults::torment(&run.world, faults, 6).await;
        }
    });
}

const SLOW_DISKS: Climate = Climate { sync_ms_max: 80, ..CALM };
const FAR_APART: Climate = Climate { latency_ms: 25, ..CALM };

/// A record that a view has dropped reaches the others late, before its proposer uses the number again.
#[test]
fn accept_only_in_the_installed_view() {
    is_needed(Rule::AcceptOnlyInInstalledView, UNPROPOSED_RECORD_VISIBLE, CALM, |run| async move {
        let world = &run.world;
        run.init(&[Full; 3], 1).await;
        run.settle().await.unwrap();
        let proposer = usize::from(world.db(0).unwrap().replica().view().roster[0]) - 1;

        world.partition(&[proposer]);
        world.state().network.tap = Some(Vec::new());
        tokio::time::timeout(millis(50), run.transact(proposer, &[Step::LockAndAppend(0)])).await.ok();
        let late_frames = world.state().network.tap.take().unwrap();

        // It gives up on the write, and does not restart: the frames of an earlier run would be ignored.
        sleep(10_000).await;
        faults::mend(world);
        run.settle().await.unwrap();

        for other in world.machines().filter(|machine| *machine != proposer) {
            let late_frames = late_frames.clone();
            world.on(other, |node| async move { late_frames.iter().for_each(|frame| node.receive(frame)) }).await;
        }
        // It comes to lead another group, and so proposes again.
        for _ in 0..5 {
            run.transact(proposer, &[Step::LockAndAppend(2)]).await;
        }
    });
}

#[test]
fn sync_before_acknowledging() {
    is_needed_under(Rule::SyncBeforeAcknowledging, LOST_WRITE, SLOW_DISKS, &[Fault::BounceAll]);
}

#[test]
fn invalidate_every_coordinator() {
    is_needed_under(Rule::InvalidateEveryCoordinator, STALE_READ, CALM, &[Fault::Clog]);
}

#[test]
fn a_read_waits_until_what_it_knows_of_is_visible() {
    is_needed_under(Rule::ReadWaitsUntilVisible, STALE_READ, FAR_APART, &[]);
}

#[test]
fn a_restarted_node_stands_back() {
    is_needed_under(Rule::RestartedNodeStandsBack, TWO_VALUES, SLOW_DISKS, &[Fault::Bounce]);
}

#[test]
fn a_restarted_node_assumes_that_it_has_granted_leases() {
    is_needed_under(Rule::RestartAssumesGrants, STALE_READ, CALM, &[Fault::IsolateAndBounceOthers]);
}

/// A witness has no ceiling, and its copy of the record is lost with the power.
#[test]
fn a_restarted_node_repeats_no_attempt_id() {
    const REPEATED: &str = "the id of an attempt can be issued again";
    is_needed(Rule::AttemptIdsOutliveRestarts, REPEATED, SLOW_DISKS, async |run| {
        let (world, witness) = (&run.world, 2);
        run.init(&[Full, Full, Witness], 1).await;
        run.settle().await.unwrap();
        let replica = || world.db(witness).unwrap().replica().clone();
        replica().observe(replica().next_timestamp().plus(millis(900)));
        assert_eq!(run.transact(witness, &[Step::Append(0)]).await, Ending::Committed);
        let above_attempt = replica().next_timestamp();

        world.partition(&[witness]);
        world.crash(witness);
        world.start(witness);
        sleep(100).await;
        assert!(replica().next_timestamp() > above_attempt, "{REPEATED}");
    });
}

#[test]
fn a_view_outwaits_old_leases() {
    is_needed_under(Rule::OutwaitOldLeases, STALE_READ, CALM, &[Fault::Isolate]);
}

#[test]
fn a_node_installs_only_when_it_holds_all_that_is_kept() {
    is_needed_under(Rule::InstallHoldsAllKept, KEPT_RECORD_MISSING, SLOW_DISKS, &[Fault::BounceAll]);
}

#[test]
fn a_node_installs_once_and_never_below_its_promise() {
    is_needed_under(Rule::InstallOnceAndAbovePromise, TWO_VALUES, FAR_APART, &[Fault::Flaky, Fault::Bounce]);
}

#[test]
fn an_announcement_awaits_its_proposals() {
    is_needed_under(Rule::AnnouncementAwaitsProposals, STALE_READ, FAR_APART, &[]);
}

/// In each pair of transactions, each reads what the other writes. Only two phases can commit across replica groups.
async fn skew_across_replica_groups(run: Arc<Run>) {
    run.init(&[Full], 4).await;
    run.reconfigure(Reconfigure::Join([(2, run.new_members(&[Full]))].into())).await;
    run.settle().await.unwrap();
    let list_at = |machine| {
        let db = run.world.db(machine).unwrap();
        (0..LISTS).find(|list| db.holds(shard_of(&db, *list))).unwrap()
    };
    let (first, second) = (list_at(0), list_at(1));
    let steps = [[Step::Read(first), Step::Append(second)], [Step::Read(second), Step::Append(first)]];
    for _ in 0..10 {
        tokio::join!(run.transact(0, &steps[0]), run.transact(1, &steps[1]));
    }
}

#[test]
fn reads_are_checked_after_preparing() {
    is_needed(Rule::CheckReadsAfterPreparing, CYCLE, FAR_APART, skew_across_replica_groups);
}

#[test]
fn that_check_honours_prepared_writes() {
    is_needed(Rule::CheckHonoursPreparedWrites, CYCLE, FAR_APART, skew_across_replica_groups);
}

/// The proposer installs a view that drops its record. That view never starts, and the next one takes
/// the record back from the only other node that holds it.
#[test]
fn a_dropped_record_is_in_doubt() {
    is_needed(Rule::DroppedRecordIsInDoubt, FAILED_BUT_VISIBLE, CALM, |run| async move {
        let world = &run.world;
        run.init(&[Full; 5], 1).await;
        let view_at = |machine| world.db(machine).unwrap().replica().view();
        let proposer = usize::from(view_at(0).roster[0]) - 1;
        let (holder, old) = ((proposer + 1) % 5, view_at(0).ballot);
        world.partition(&[proposer, holder]);
        let write = tokio::spawn({
            let run = run.clone();
            async move { run.transact(proposer, &[Step::LockAndAppend(0)]).await }
        });
        let candidate = loop {
            tokio::time::sleep(std::time::Duration::from_micros(500)).await;
            if let Some(machine) = world.machines().find(|machine| view_at(*machine).ballot > old) {
                break machine;
            }
        };
        world.partition(&[proposer, candidate]);
        sleep(5000).await;
        faults::mend(world);
        write.await.unwrap();
    });
}

/// A lone roster member, cut off, serves reads ahead of the clocks of those who then go on without it.
#[test]
fn a_view_starts_above_the_ceilings() {
    is_needed(Rule::StartAboveCeilings, PAST_CHANGED, CALM, |run| async move {
        let world = &run.world;
        run.init(&[Full, Full, Witness], 1).await;
        world.state().machines[1].is_disk_stalled = true;
        sleep(4000).await;
        world.partition(&[0]);
        for machine in [1, 2] {
            world.crash(machine);
            world.state().machines[machine].wall_offset_micros = -60_000_000;
            world.start(machine);
        }
        sleep(400).await;
        let reader = run.clone();
        world.on(0, |node| async move { reader.lists.read_everything(&node.db().unwrap(), ReadMode::Snapshot, false).await }).await;
        sleep(2000).await;
        run.transact(1, &[Step::LockAndAppend(0)]).await;
    });
}

/// Restarts lose the fence of an index that is being built. A writer then prepares, and sleeps through the index's commit.
#[test]
fn a_schema_change_aborts_what_was_prepared_before_it() {
    is_needed(Rule::SchemaChangeAbortsPrepared, ROWS_MISSING_FROM_INDEX, CALM, |run| async move {
        let (world, builder, writer) = (&run.world, 1, 2);
        run.init(&[Full, ReadOnly, ReadOnly], 4).await;
        run.reconfigure(Reconfigure::Join([(2, run.new_members(&[Full]))].into())).await;
        run.settle().await.unwrap();
        let sql = async |machine, text: &str| run.sql(machine, text.into(), None).await.unwrap();
        sql(0, "CREATE TABLE item (id int PRIMARY KEY, price int)").await.unwrap();
        let build = sql(builder, "BEGIN; CREATE INDEX ON item (price); SELECT pg_sleep(5); COMMIT");
        let write = async {
            sleep(500).await;
            for machine in [0, 3] {
                world.crash(machine);
                world.start(machine);
            }
            sleep(4200).await;
            let fall_asleep = async {
                let has_prepared =
                    |machine| !world.db(machine).unwrap().replica().inspect(|state| state.intents().is_empty());
                while !has_prepared(0) && !has_prepared(3) {
                    tokio::time::sleep(std::time::Duration::from_micros(200)).await;
                }
                world.set_paused(writer, true);
                sleep(700).await;
                world.set_paused(writer, false);
            };
            tokio::join!(sql(writer, "INSERT INTO item SELECT n, n FROM generate_series(1, 20) n"), fall_asleep).0
        };
        let (built, written) = tokio::join!(build, write);
        assert!(built.is_ok() || written.is_ok(), "{built:?}, {written:?}");
        assert_eq!(sql(0, "SELECT * FROM henge.verify_indexes()").await.unwrap(), [""; 0], "{ROWS_MISSING_FROM_INDEX}");
    });
}
