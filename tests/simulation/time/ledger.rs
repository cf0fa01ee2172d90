//! A table whose whole history is known, and the ways of reading that history.
//!
//! One writer takes numbered steps, each a transaction, and the rows after each step follow from its number. Row 0
//! holds the number. So any answer about the past can be compared with the model: it must be right, or be refused.

use crate::run::Run;
use crate::world::{millis, sleep};
use henge_base::{Result, SqlState, Timestamp};
use henge_catalog::{Table, TxnCatalog, rows};
use henge_entity::{Db, LogPlace, ReadMode, Txn, TxnOptions};
use henge_value::{DataType, Utc, Value};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;

const CELLS: i64 = 5;

/// How far from a moment a write may have been made, and still fall on the wrong side of it.
const SLACK_MICROS: u64 = 1_600_000;

type Cells = BTreeMap<i64, i64>;

fn cell_of(step: i64) -> i64 {
    1 + step % CELLS
}

fn deletes(step: i64) -> bool {
    step % 3 == 0
}

fn cells_after(steps: i64) -> Cells {
    let latest = (steps - CELLS + 1).max(1)..=steps;
    latest.filter(|step| !deletes(*step)).map(|step| (cell_of(step), step)).chain([(0, steps)]).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    /// A read at a timestamp at which there was one before.
    Timestamp,
    /// The log of changes since such a timestamp, which is what a feed reads.
    Feed,
    /// The last backup and the log since then, or a whole backup if that is refused.
    Backup,
    /// `henge.read_at`, with the true time of an earlier step.
    Moment,
    /// The same, with what `now()` gave then.
    ShownMoment,
    /// `RESTORE ENTITY GROUP ... TO TIMESTAMP`, with the true time.
    Undo,
}

pub const WAYS: [Way; 6] = [Way::Timestamp, Way::Feed, Way::Backup, Way::Moment, Way::ShownMoment, Way::Undo];

/// A point in the table's history.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub timestamp: Timestamp,
    steps: i64,
    true_micros: u64,
    shown_micros: u64,
}

#[derive(Default)]
pub struct Model {
    /// For each step, the true times at which it was first sent, and known to have committed.
    steps: Vec<(u64, u64)>,
    pub marks: Vec<Mark>,
    backup: Option<(Timestamp, Cells)>,
    /// Odd while a majority's clocks are wrong. Nothing can then know the true time.
    pub majority_faults: u32,
    /// How often each way was answered, and refused.
    pub tally: BTreeMap<Way, (usize, usize)>,
}

#[derive(Clone)]
pub struct Ledger {
    pub run: Arc<Run>,
    pub model: Arc<Mutex<Model>>,
}

async fn begin(db: &Db, read_mode: ReadMode) -> Result<(Txn, Arc<Table>)> {
    let txn = db.begin(TxnOptions { read_mode, read_only: true, ..TxnOptions::default() });
    txn.begin_statement().await?;
    let table = txn.catalog().tables().find(|table| table.name == "cell").expect("the table is lost").clone();
    Ok((txn, table))
}

fn decode(table: &Table, stored: &bytes::Bytes) -> (i64, i64) {
    let row = rows::decode_row(table, stored).unwrap();
    (row[0].as_int().unwrap(), row[1].as_int().unwrap())
}

async fn read_cells(db: &Db, read_mode: ReadMode) -> Result<(Timestamp, Cells)> {
    let (txn, table) = begin(db, read_mode).await?;
    let (timestamp, mut cells) = (txn.read_timestamp().await?, Cells::new());
    let mut cursor = rows::scan_unordered(&txn, rows::spans_of(&table).remove(0));
    while let Some(page) = cursor.next_page().await? {
        cells.extend(page.iter().map(|(_, stored)| decode(&table, stored)));
    }
    Ok((timestamp, cells))
}

/// Brings `cells` from `since` to the present by the log, in which no step may be missing or have a wrong old row.
async fn follow(db: &Db, since: Timestamp, mut cells: Cells) -> Result<(Timestamp, Cells)> {
    let (txn, table) = begin(db, ReadMode::Current).await?;
    let end = txn.read_timestamp().await?;
    let mut place = LogPlace::after(since);
    while place.complete_through() < end {
        let entries;
        (entries, place) = txn.changes(place).await?;
        for change in entries.iter().flat_map(|entry| &entry.changes).filter(|it| it.key.table() == table.storage) {
            let [old, new] = [&change.old, &change.new].map(|row| row.as_ref().map(|row| decode(&table, row)));
            let (id, _) = old.or(new).expect("the log has a change without rows");
            assert_eq!(cells.remove_entry(&id), old, "the log has lost a change");
            cells.extend(new);
        }
    }
    assert_eq!(cells, read_cells(db, ReadMode::At(end)).await?.1, "the log does not lead to the present rows");
    Ok((end, cells))
}

pub fn moment_text(micros: u64) -> String {
    Value::from_unix_micros(micros).to_text(DataType::TIMESTAMPTZ, &Utc)
}

impl Ledger {
    pub async fn open(run: &Arc<Run>) -> Self {
        let schema = "CREATE TABLE cell (id int PRIMARY KEY, step int) ENTITY GROUP ROOT;
            CREATE TABLE taken (step int PRIMARY KEY); INSERT INTO cell VALUES (0, 0)";
        run.sql(0, schema.into(), None).await.unwrap().unwrap();
        sleep(SLACK_MICROS / 1000).await;
        Self { run: run.clone(), model: Arc::default() }
    }

    fn any_machine(&self) -> usize {
        self.run.world.pick(self.run.world.machines())
    }

    /// Takes the next step, at whichever nodes it needs, and marks the state after it.
    pub async fn step(&self) {
        let world = &self.run.world;
        let step = {
            let steps = &mut self.model.lock().steps;
            steps.push((world.true_micros(), u64::MAX));
            steps.len() as i64
        };
        let change = match deletes(step) {
            true => format!("DELETE FROM cell WHERE id = {}", cell_of(step)),
            false => format!(
                "INSERT INTO cell VALUES ({}, {step}) ON CONFLICT (id) DO UPDATE SET step = {step}",
                cell_of(step)
            ),
        };
        let text = format!("INSERT INTO taken VALUES ({step}); UPDATE cell SET step = {step} WHERE id = 0; {change}");
        loop {
            match tokio::time::timeout(millis(2000), self.run.sql(self.any_machine(), text.clone(), None)).await {
                Ok(Some(Ok(_))) => break,
                Ok(Some(Err(error))) if error.code == SqlState::UNIQUE_VIOLATION => break,
                _ => sleep(50).await,
            }
        }
        self.model.lock().steps[step as usize - 1].1 = world.true_micros();
        tokio::time::timeout(millis(500), self.mark(step)).await.ok();
    }

    async fn mark(&self, steps: i64) -> Option<()> {
        let (world, machine) = (&self.run.world, self.any_machine());
        let read = world.on(machine, |node| async move { read_cells(&node.db()?, ReadMode::Current).await });
        let (timestamp, cells) = read.await?.ok()?;
        assert_eq!(cells, cells_after(steps), "a current read");

        let true_micros = world.true_micros();
        world.node(machine).filter(|node| node.is_ready())?;
        let shown = self.run.sql(machine, "SELECT (extract(epoch FROM now()) * 1000000)::bigint".into(), None);
        let shown_micros = shown.await?.ok()?[0].parse().unwrap();
        self.model.lock().marks.push(Mark { timestamp, steps, true_micros, shown_micros });
        Some(())
    }

    pub async fn steps_for(&self, seconds: u64) {
        let end = self.run.world.now() + millis(seconds * 1000);
        while self.run.world.now() < end {
            self.step().await;
            sleep(500).await;
        }
    }

    pub fn latest_mark(&self) -> Mark {
        *self.model.lock().marks.last().unwrap()
    }

    /// Keeps writing, and asking about the past, until the run ends.
    pub fn start_load(&self) {
        let (writer, reader) = (self.clone(), self.clone());
        self.run.spawn_client(async move {
            while !writer.run.is_ending() {
                writer.steps_for(1).await;
            }
        });
        self.run.spawn_client(async move {
            while !reader.run.is_ending() {
                let world = &reader.run.world;
                // Half of the questions are of the last few seconds, which even the shortest retention covers.
                let marks = reader.model.lock().marks.clone();
                let from = if world.chance(0.5) { marks.len().saturating_sub(6) } else { 0 };
                let check = reader.check(reader.any_machine(), world.one_of(&WAYS), world.one_of(&marks[from..]));
                tokio::time::timeout(millis(1000), check).await.ok();
                sleep(world.pick(20..200)).await;
            }
        });
    }

    /// Asks about every mark in every way. Returns how many were answered, and how many refused.
    pub async fn check_all(&self, machine: usize, ways: &[Way]) -> (usize, usize) {
        let (marks, mut answered) = (self.model.lock().marks.clone(), 0);
        for mark in &marks {
            for way in ways {
                answered += usize::from(self.check(machine, *way, *mark).await);
            }
        }
        (answered, marks.len() * ways.len() - answered)
    }

    /// Returns whether there was an answer. A wrong one fails the run.
    pub async fn check(&self, machine: usize, way: Way, mark: Mark) -> bool {
        let Some(outcome) = self.ask(machine, way, mark).await else { return false };
        if let Err(error) = &outcome {
            let refusals = ["72000", "22023", "57P03", "55P03", "40001", "40P01"];
            if !refusals.contains(&error.code.as_str()) {
                self.run.world.fail(format!("{way:?} at m{machine} of {mark:?}: {error}"));
            }
        }
        let model = &mut *self.model.lock();
        let (answered, refused) = model.tally.entry(way).or_default();
        *if outcome.is_ok() { answered } else { refused } += 1;
        outcome.is_ok()
    }

    async fn ask(&self, machine: usize, way: Way, mark: Mark) -> Option<Result<()>> {
        let (world, then, model) = (&self.run.world, cells_after(mark.steps), self.model.clone());
        let db = world.db(machine)?;
        match way {
            Way::Timestamp => {
                let read = async move {
                    assert_eq!(read_cells(&db, ReadMode::At(mark.timestamp)).await?.1, then, "a read of the past");
                    Ok(())
                };
                world.on(machine, |_| read).await
            }
            Way::Feed => world.on(machine, |_| async move { follow(&db, mark.timestamp, then).await.map(drop) }).await,
            Way::Backup => world.on(machine, |_| async move { back_up(&db, &model).await }).await,
            Way::Moment | Way::ShownMoment | Way::Undo => self.ask_in_sql(machine, way, mark).await,
        }
    }

    async fn ask_in_sql(&self, machine: usize, way: Way, mark: Mark) -> Option<Result<()>> {
        let moment = moment_text(if way == Way::ShownMoment { mark.shown_micros } else { mark.true_micros });
        let text = match way {
            Way::Undo => format!(
                "BEGIN; RESTORE ENTITY GROUP cell (0) TO TIMESTAMP '{moment}'; SELECT * FROM cell WHERE id = 0; ROLLBACK"
            ),
            _ => format!("SET henge.read_at = '{moment}'; SELECT * FROM cell"),
        };
        let faults = self.model.lock().majority_faults;
        let outcome = self.run.sql(machine, text, None).await?;
        if way != Way::ShownMoment && (faults % 2 == 1 || faults != self.model.lock().majority_faults) {
            return None;
        }
        let parse = |row: &String| row.split_once(' ').map(|(id, step)| (id.parse().unwrap(), step.parse().unwrap()));
        let cells: Cells = match outcome {
            Ok(rows) => rows.iter().filter_map(parse).collect(),
            Err(error) => return Some(Err(error)),
        };

        let steps = self.model.lock().steps.clone();
        let least = steps.iter().filter(|(_, committed)| *committed <= mark.true_micros - SLACK_MICROS).count() as i64;
        let most = steps.iter().filter(|(sent, _)| *sent <= mark.true_micros + SLACK_MICROS).count() as i64;
        let is_right =
            |steps: &i64| (least..=most).contains(steps) && (way == Way::Undo || cells == cells_after(*steps));
        if !cells.get(&0).is_some_and(is_right) {
            self.run
                .world
                .fail(format!("{way:?} at m{machine} of {mark:?} gave {cells:?}, not step {least} to {most}"));
        }
        Some(Ok(()))
    }
}

/// Adds to the backup as `henge backup` does, and compares what it would restore with the model.
async fn back_up(db: &Db, model: &Mutex<Model>) -> Result<()> {
    let previous = model.lock().backup.clone();
    let increment = match previous {
        Some((taken_at, cells)) => Some(follow(db, taken_at, cells).await),
        None => None,
    };
    let (taken_at, cells) = match increment {
        Some(Err(error)) if error.code == SqlState::SNAPSHOT_TOO_OLD => read_cells(db, ReadMode::Current).await?,
        Some(increment) => increment?,
        None => read_cells(db, ReadMode::Current).await?,
    };
    assert_eq!(cells, cells_after(cells[&0]), "a restored backup");
    let backup = &mut model.lock().backup;
    if backup.as_ref().is_none_or(|(latest, _)| *latest < taken_at) {
        *backup = Some((taken_at, cells));
    }
    Ok(())
}
