//! Clients that read and append to lists, in one entity group or several, and record what they saw.

use crate::history::{Ending, Freshness, List, Transaction, check};
use crate::world::World;
use bytes::Bytes;
use henge_base::{Error, Oid, Result, ShardId, SqlState, Timestamp};
use henge_entity::{Db, Reach, ReadMode, Scan, Txn, TxnOptions};
use henge_storage::{Bounds, Key, Span};
use parking_lot::Mutex;

const TABLE: Oid = 20_000;
const LISTS_PER_GROUP: usize = 2;
pub const LISTS: usize = 12;

#[derive(Default)]
pub struct Lists(Mutex<Records>);

#[derive(Default)]
struct Records {
    history: Vec<Transaction>,
    events: u64,
    /// What whole-table reads saw, and at what timestamp.
    snapshots: Vec<(Timestamp, Vec<List>)>,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Read(usize),
    ScanGroup(usize),
    Append(usize),
    LockAndAppend(usize),
}

pub fn key(db: &Db, list: usize) -> Key {
    db.group(TABLE, &[(list / LISTS_PER_GROUP) as u8]).key(TABLE, &[list as u8])
}

pub fn shard_of(db: &Db, list: usize) -> ShardId {
    key(db, list).shard()
}

fn decode(value: Option<Bytes>) -> List {
    value.unwrap_or_default().as_chunks().0.iter().map(|bytes| u32::from_be_bytes(*bytes)).collect()
}

async fn scan(txn: &Txn, span: Span, reverse: bool) -> Result<Vec<List>> {
    let (mut cursor, mut lists) =
        (txn.scan(Scan { span, reverse, ordered: true, rows_expected: Some(1) }), vec![List::new(); LISTS]);
    let mut order = Vec::new();
    while let Some(page) = cursor.next_page().await? {
        for (key, value) in page {
            order.push(key.rest()[0]);
            lists[usize::from(key.rest()[0])] = decode(Some(value));
        }
    }
    assert!(
        order.is_sorted_by(|left, right| if reverse { left > right } else { left < right }),
        "a scan gave {order:?}"
    );
    Ok(lists)
}

pub async fn read_all(db: &Db, read_mode: ReadMode, reverse: bool) -> Result<(Timestamp, Vec<List>)> {
    let txn = db.begin(TxnOptions { read_mode, read_only: true, autocommit: true, ..TxnOptions::default() });
    txn.begin_statement().await?;
    txn.will_read(Reach::ManyGroups);
    let lists = scan(&txn, Span::Table { root: TABLE, table: TABLE, groups: Bounds::default() }, reverse).await?;
    Ok((txn.read_timestamp().await?, lists))
}

/// Any error but these would be a fault in itself.
pub fn ending_of(error: &Error) -> Ending {
    tracing::debug!(%error);
    match error.code {
        SqlState::STATEMENT_COMPLETION_UNKNOWN => Ending::Unknown,
        SqlState::SERIALIZATION_FAILURE
        | SqlState::DEADLOCK_DETECTED
        | SqlState::CANNOT_CONNECT_NOW
        | SqlState::SNAPSHOT_TOO_OLD => Ending::Failed,
        _ => panic!("unexpected error {error:?}"),
    }
}

impl Lists {
    fn begin(&self, freshness: Freshness) -> usize {
        let records = &mut *self.0.lock();
        records.events += 1;
        records.history.push(Transaction { began: records.events, freshness, ..Transaction::default() });
        records.history.len() - 1
    }

    fn end(&self, number: usize, ending: Ending) -> Ending {
        let records = &mut *self.0.lock();
        records.events += 1;
        (records.history[number].ended, records.history[number].ending) = (records.events, ending);
        ending
    }

    pub fn commits(&self) -> usize {
        self.0
            .lock()
            .history
            .iter()
            .filter(|transaction| transaction.ending == Ending::Committed && !transaction.appends.is_empty())
            .count()
    }

    pub async fn write_something(&self, world: &World, db: &Db) {
        // Each site favours some groups, so that leadership spreads out and moves.
        let favourite = usize::from(db.replica().identity.id) % 3 * 4;
        let list = || if world.chance(0.6) { favourite + world.pick(0..4) } else { world.pick(0..LISTS) };
        let step = |_| world.one_of(&[Step::Read, Step::ScanGroup, Step::Append, Step::LockAndAppend])(list());
        let steps: Vec<_> = if world.chance(0.5) {
            vec![Step::LockAndAppend(list())]
        } else {
            (0..world.pick(2..=4)).map(step).collect()
        };
        self.run(db, &steps, steps.len() == 1 || world.chance(0.3)).await;
    }

    pub async fn run(&self, db: &Db, steps: &[Step], autocommit: bool) -> Ending {
        let is_lone_read = matches!(steps, [Step::Read(_) | Step::ScanGroup(_)]);
        let number = self.begin(if is_lone_read { Freshness::Linearizable } else { Freshness::Current });
        let txn = db.begin(TxnOptions { autocommit, read_only: is_lone_read, ..TxnOptions::default() });
        let mut done = Transaction::default();
        let run = async {
            for (index, step) in steps.iter().enumerate() {
                txn.begin_statement().await?;
                let element = (number * 4 + index) as u32;
                loop {
                    match run_step(&txn, *step, element, &mut done).await {
                        Err(error) if error.restarts_statement => txn.restart_statement().await?,
                        result => break result?,
                    }
                }
            }
            // An autocommit statement's reads reach its client only if it commits.
            let shown = if autocommit { Vec::new() } else { done.reads.clone() };
            let recorded = |records: &mut Records| {
                (records.history[number].reads, records.history[number].appends) = (shown, done.appends.clone())
            };
            recorded(&mut self.0.lock());
            txn.commit().await
        };
        let ending = run.await.map_or_else(|error| ending_of(&error), |()| Ending::Committed);
        if ending == Ending::Committed {
            self.0.lock().history[number].reads = done.reads;
        }
        self.end(number, ending)
    }

    pub async fn read_something(&self, world: &World, db: &Db) {
        match world.pick(0..10) {
            0 => self.read_everything(db, ReadMode::Current, world.chance(0.5)).await,
            1 => self.read_everything(db, ReadMode::Snapshot, world.chance(0.5)).await,
            2 => _ = self.run(db, &[Step::ScanGroup(world.pick(0..LISTS))], true).await,
            _ => _ = self.run(db, &[Step::Read(world.pick(0..LISTS))], true).await,
        }
    }

    pub async fn read_everything(&self, db: &Db, mode: ReadMode, reverse: bool) {
        let number = self.begin(if mode == ReadMode::Current { Freshness::Current } else { Freshness::Stale });
        let ending = read_all(db, mode, reverse).await.map_or_else(
            |error| ending_of(&error),
            |(at, lists)| {
                let records = &mut *self.0.lock();
                records.history[number].reads = lists.iter().cloned().enumerate().collect();
                records.snapshots.push((at, lists));
                Ending::Committed
            },
        );
        self.end(number, ending);
    }

    /// Checks the history against the final lists, and that past reads would give the same again.
    pub async fn check(&self, db: &Db) -> Result<(), String> {
        let (_, lists) =
            read_all(db, ReadMode::Current, false).await.map_err(|error| format!("the last read failed: {error}"))?;
        check(&self.0.lock().history, &lists)?;
        let mut snapshots = std::mem::take(&mut self.0.lock().snapshots);
        // Of reads that saw the same, the latest is the likeliest to have been undercut.
        snapshots.sort_by(|(left, _), (right, _)| right.cmp(left));
        snapshots.dedup_by(|(_, left), (_, right)| left == right);
        for (at, seen) in snapshots {
            match read_all(db, ReadMode::At(at), false).await {
                Ok((_, again)) if again != seen => return Err(format!("a read at {at:?} now gives other rows")),
                Err(error) if error.code != SqlState::SNAPSHOT_TOO_OLD => {
                    return Err(format!("a read of the past failed: {error}"));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// Adds to `done` only if the whole statement succeeds.
async fn run_step(txn: &Txn, step: Step, element: u32, done: &mut Transaction) -> Result<()> {
    let (Step::Read(list) | Step::ScanGroup(list) | Step::Append(list) | Step::LockAndAppend(list)) = step;
    let key = key(txn.db(), list);
    let mut reads = match step {
        Step::ScanGroup(_) => {
            let span = Span::Group { group: key.group(), table: TABLE, rest: Bounds::default() };
            let lists = scan(txn, span, element.is_multiple_of(2)).await?.into_iter().enumerate();
            lists.filter(|(other, _)| other / LISTS_PER_GROUP == list / LISTS_PER_GROUP).collect()
        }
        Step::LockAndAppend(_) => vec![(list, decode(txn.get_for_update(&key).await?))],
        Step::Read(_) | Step::Append(_) => vec![(list, decode(txn.get(&key).await?))],
    };
    let appends = matches!(step, Step::Append(_) | Step::LockAndAppend(_));
    if appends {
        txn.put(key, reads[0].1.iter().chain([&element]).flat_map(|element| element.to_be_bytes()).collect())?;
    }
    txn.end_statement().await?;
    for (list, read) in &mut reads {
        let own: List = done.appends.iter().filter(|(other, _)| other == list).map(|(_, element)| *element).collect();
        assert!(read.ends_with(&own), "a transaction missed its own appends");
        read.truncate(read.len() - own.len());
    }
    done.reads.extend(reads);
    done.appends.extend(appends.then_some((list, element)));
    Ok(())
}
