//! The real redo log, watermark and recovery on a simulated disk, against a list of the batches that were written.
//!
//! `HENGE_DISK_SEEDS=100000` makes the random tests longer.

use super::simulated_disk::{Fault, Omission, SimulatedDisk, SimulatedStore};
use crate::files::FileSystem;
use crate::write_path::{Job, WritePath};
use crate::{DiskSizes, redo};
use henge_base::SqlState;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use std::ffi::OsString;
use std::path::Path;
use std::sync::mpsc::Receiver;

/// The node makes both directories.
const DIRECTORY: &str = "/henge/data";
const REDO: &str = "/henge/data/redo";
const WATERMARK: &str = "/henge/data/HENGE";

/// So small that backlogs move and log files are discarded every few batches.
const SIZES: DiskSizes = DiskSizes { block_cache_bytes: 0, backlog_bytes: 100, redo_file_bytes: 600 };

#[derive(Debug, PartialEq)]
enum Violation {
    LostAcknowledgedBatch,
    NotAPrefix,
    AcknowledgedAfterFailure,
    /// The directory would not open, though nothing failed while it was tried.
    Refused(SqlState),
}

type Verdict = Result<(), Violation>;
type SimulatedPath = WritePath<SimulatedDisk, SimulatedStore>;

struct Trial {
    disk: SimulatedDisk,
    random: SmallRng,
    /// Every batch that was offered, less those that a restart has been seen to lose.
    written: Vec<Vec<u8>>,
    /// How many of them a sync or a recovery has vouched for.
    acknowledged: usize,
}

impl Trial {
    fn new(seed: u64, omission: Option<Omission>) -> Self {
        let disk = SimulatedDisk::new(seed, omission);
        Self { disk, random: SmallRng::seed_from_u64(!seed), written: Vec::new(), acknowledged: 0 }
    }

    fn open(&self) -> henge_base::Result<(SimulatedPath, [Receiver<Job>; 2])> {
        let open_store = |path: &Path, must_exist| self.disk.open_store(path, must_exist);
        WritePath::open(self.disk.clone(), Path::new(DIRECTORY), SIZES, open_store)
    }

    /// One life of a process: it recovers, is checked, and takes some random steps. The caller says how it dies.
    fn live(&mut self, steps: usize, fault: Option<Fault>) -> Verdict {
        self.disk.plan(fault);
        let (path, queues) = match self.open() {
            Ok(opened) => opened,
            // A failed operation must not be taken for damage, or the operator would throw good data away.
            Err(error) if self.disk.has_failed() && error.code == SqlState::IO_ERROR => return Ok(()),
            Err(error) => return Err(Violation::Refused(error.code)),
        };
        self.check_recovery()?;
        (0..steps).try_for_each(|_| self.step(&path, &queues))
    }

    fn check_recovery(&mut self) -> Verdict {
        let (last_batch, bytes) = self.disk.stored();
        let survivors = last_batch as usize;
        if survivors < self.acknowledged {
            return Err(Violation::LostAcknowledgedBatch);
        }
        if self.written.get(..survivors).is_none_or(|prefix| prefix.concat() != bytes) {
            return Err(Violation::NotAPrefix);
        }

        // What was lost must not come back, and what was found must not go.
        self.written.truncate(survivors);
        self.acknowledged = survivors;
        Ok(())
    }

    /// It carries on after errors, as a careless caller would.
    fn step(&mut self, path: &SimulatedPath, queues: &[Receiver<Job>; 2]) -> Verdict {
        match self.random.random_range(0..20) {
            0..11 => {
                // With few lengths, a new record often ends just where a lost one did. A large batch forces a sync.
                let length = if self.random.random_bool(0.02) { 2100 } else { 48 * self.random.random_range(0..3) };
                let mut batch = vec![0; length];
                self.random.fill(&mut batch[..]);
                path.write(&batch).ok();
                self.written.push(batch);
            }
            11..16 => {
                let had_failed = self.disk.has_failed();
                if path.sync().is_ok() {
                    if had_failed {
                        return Err(Violation::AcknowledgedAfterFailure);
                    }
                    self.acknowledged = self.written.len();
                }
            }
            // The two background threads, and a reader that needs the backlog moved.
            16 => path.run(queues[0].try_iter()),
            17 | 18 => path.run(queues[1].try_iter()),
            _ => {
                path.move_backlog().ok();
            }
        }
        Ok(())
    }

    fn die_somehow(&mut self) {
        if self.random.random_bool(0.6) { self.disk.cut_power() } else { self.disk.kill_process() }
    }

    /// After whatever went before, the node must start, take writes, and keep them through a power cut.
    fn finish(&mut self) -> Verdict {
        self.live(8, None)?;
        self.disk.cut_power();
        self.live(0, None)
    }

    fn watermark(&self) -> String {
        self.disk.plan(None);
        String::from_utf8(self.disk.read(Path::new(WATERMARK)).unwrap()).unwrap()
    }
}

fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("HENGE_DISK_SEEDS").map_or(default, |count| count.parse().expect("HENGE_DISK_SEEDS is a count"))
}

/// Several lives, each of which may meet a fault while it recovers or later.
fn random_trial(seed: u64, omission: Option<Omission>) -> Verdict {
    let mut trial = Trial::new(seed, omission);
    for _ in 0..6 {
        let (at, steps) = (trial.random.random_range(0..60), trial.random.random_range(0..50));
        let fault = if trial.random.random_bool(0.7) { Fault::StopAt(at) } else { Fault::FailAt(at) };
        trial.live(steps, Some(fault))?;
        trial.die_somehow();
    }
    trial.finish()
}

#[test]
fn acknowledged_batches_survive_random_power_cuts_kills_and_failures() {
    for seed in seeds(2000) {
        assert_eq!(random_trial(seed, None), Ok(()), "seed {seed}");
    }
}

/// The first life makes the directory, fills log files and recycles them.
#[test]
fn the_power_can_be_cut_at_every_operation_and_again_at_every_operation_of_the_recovery() {
    for first_cut in 0.. {
        for second_cut in 0.. {
            let mut trial = Trial::new(1, None);
            let place = format!("cuts at {first_cut} and {second_cut}");
            assert_eq!(trial.live(70, Some(Fault::StopAt(first_cut))), Ok(()), "{place}");
            if !trial.disk.has_failed() {
                let first_file = Path::new(REDO).join(format!("{:020}.log", 1));
                trial.disk.plan(None);
                assert!(trial.disk.read(&first_file).is_err(), "the life was too short to recycle a log file");
                return;
            }
            trial.disk.cut_power();

            assert_eq!(trial.live(0, Some(Fault::StopAt(second_cut))), Ok(()), "{place}");
            let has_recovered = !trial.disk.has_failed();
            trial.disk.cut_power();
            assert_eq!(trial.finish(), Ok(()), "{place}");
            if has_recovered {
                break;
            }
        }
    }
}

/// The restart sees, in the kernel's cache, what the first start never made durable.
#[test]
fn a_first_start_that_stops_or_fails_at_any_operation_is_made_good_by_the_next() {
    for seed in 0..20 {
        for fault in (0..25).flat_map(|at| [Fault::StopAt(at), Fault::FailAt(at)]) {
            let mut trial = Trial::new(seed, None);
            assert_eq!(trial.live(0, Some(fault)), Ok(()), "seed {seed}, {fault:?}");
            trial.die_somehow();
            assert_eq!(trial.finish(), Ok(()), "seed {seed}, {fault:?}");
        }
    }
}

#[test]
fn format_2_is_marked_as_format_3_before_any_write_wherever_the_power_is_cut() {
    for (seed, cut) in (0..8).flat_map(|seed| (0..30).map(move |cut| (seed, cut))) {
        let mut trial = Trial::new(seed, None);
        trial.live(30, None).unwrap();
        trial.disk.cut_power();
        trial.disk.overwrite(Path::new(WATERMARK), trial.watermark().replace("format 3", "format 2").as_bytes());

        trial.live(0, Some(Fault::StopAt(cut))).unwrap();
        let has_opened = !trial.disk.has_failed();
        trial.disk.cut_power();
        assert!(trial.watermark().starts_with("henge format 3\n") || !has_opened, "seed {seed}, cut {cut}");
        assert_eq!(trial.finish(), Ok(()), "seed {seed}, cut {cut}");
    }
}

/// Harms a file of the log, or the store. Only the process has died, so the watermark is up to date.
fn damaged_trial(seed: u64, has_watermark: bool) -> Verdict {
    let mut trial = Trial::new(seed, None);
    let steps = trial.random.random_range(10..80);
    trial.live(steps, None).unwrap();
    trial.disk.kill_process();

    let names = trial.disk.list(Path::new(REDO)).unwrap();
    let path = Path::new(REDO).join(&names[trial.random.random_range(0..names.len())]);
    let mut bytes = trial.disk.read(&path).unwrap();
    let place = trial.random.random_range(0..=bytes.len());
    match trial.random.random_range(0..5) {
        0 => trial.disk.remove(&path).unwrap(),
        1 => trial.disk.roll_store_back(),
        2 => trial.disk.overwrite(&path, &bytes[..place]),
        3 => {
            bytes.iter_mut().skip(place).take(64).for_each(|byte| *byte = 0);
            trial.disk.overwrite(&path, &bytes);
        }
        _ => {
            bytes.iter_mut().skip(place).take(1).for_each(|byte| *byte ^= 1 << trial.random.random_range(0..8));
            trial.disk.overwrite(&path, &bytes);
        }
    }
    if !has_watermark {
        trial.disk.overwrite(Path::new(WATERMARK), format!("henge format 3\n{:020}\n", 0).as_bytes());
    }

    // An attempt to recover must not destroy the evidence, wherever it stops.
    let stop = Fault::StopAt(trial.random.random_range(0..20));
    match trial.live(0, Some(stop)) {
        Ok(()) | Err(Violation::Refused(SqlState::DATA_CORRUPTED)) => trial.disk.kill_process(),
        violation => return violation,
    }
    trial.finish()
}

#[test]
fn damage_to_synced_data_is_noticed_unless_it_costs_nothing() {
    let mut noticed = 0;
    for seed in seeds(1000) {
        match damaged_trial(seed, true) {
            Err(Violation::Refused(SqlState::DATA_CORRUPTED)) => noticed += 1,
            verdict => assert_eq!(verdict, Ok(()), "seed {seed}"),
        }
    }
    assert!(noticed > 0);
}

#[test]
fn without_the_watermark_damage_would_pass_for_a_torn_write() {
    assert!((0..1000).any(|seed| damaged_trial(seed, false) == Err(Violation::LostAcknowledgedBatch)));
}

/// Syncs batches of `bytes` until the log has begun a recycled file.
fn fill_until_recycled(path: &SimulatedPath, queues: &[Receiver<Job>; 2], trial: &mut Trial, bytes: &[u8]) {
    let is_recycled = |name: &OsString| name.to_str().unwrap().contains('-');
    while !trial.disk.list(Path::new(REDO)).unwrap().iter().any(is_recycled) {
        assert!(trial.written.len() < 100, "no file is recycled");
        path.run(queues[1].try_iter());
        path.write(bytes).and_then(|()| path.sync()).unwrap();
        trial.written.push(bytes.to_vec());
    }
}

#[test]
fn what_is_left_in_a_recycled_file_cannot_pass_for_a_record() {
    // Three records of 200 bytes fill a file, so the third file begins with batch 7.
    let mut forged = Vec::new();
    redo::frame(&mut forged, 8, &[9; 168]);
    let checksum = crc32fast::hash(&forged[4..]);
    forged[..4].copy_from_slice(&checksum.to_be_bytes());

    let mut trial = Trial::new(1, None);
    let (path, queues) = trial.open().unwrap();
    fill_until_recycled(&path, &queues, &mut trial, &forged);
    assert_eq!(trial.written.len(), 6);

    // The record of an empty batch ends just where the forged one begins.
    path.write(&[]).and_then(|()| path.sync()).unwrap();
    trial.written.push(Vec::new());
    trial.acknowledged = 7;
    trial.disk.cut_power();
    assert_eq!(trial.live(0, None), Ok(()));
}

#[test]
fn discarding_the_whole_log_leaves_nothing_in_a_spare_or_recycled_file() {
    for later_batches in 0..8 {
        let mut trial = Trial::new(1, None);
        let (path, queues) = trial.open().unwrap();
        fill_until_recycled(&path, &queues, &mut trial, &[7; 184]);
        for _ in 0..later_batches {
            path.run(queues[1].try_iter());
            path.write(&[7; 184]).and_then(|()| path.sync()).unwrap();
        }
        path.discard_whole_log().unwrap();

        for _ in 0..8 {
            for name in trial.disk.list(Path::new(REDO)).unwrap() {
                let bytes = trial.disk.read(&Path::new(REDO).join(name)).unwrap();
                assert!(!bytes.windows(8).any(|bytes| bytes == [7; 8]), "after {later_batches} more batches");
            }
            path.run(queues[1].try_iter());
            path.write(&[0; 184]).and_then(|()| path.sync()).unwrap();
        }
    }
}

#[test]
fn the_checker_notices_each_sync_that_is_left_out() {
    let omissions = [
        (Omission::SyncOf(".log"), Violation::LostAcknowledgedBatch),
        (Omission::SyncOf(REDO), Violation::LostAcknowledgedBatch),
        (Omission::SyncOf(DIRECTORY), Violation::LostAcknowledgedBatch),
        (Omission::SyncOf("/henge"), Violation::LostAcknowledgedBatch),
        (Omission::SyncOf("/"), Violation::LostAcknowledgedBatch),
        (Omission::SyncOf(WATERMARK), Violation::Refused(SqlState::DATA_CORRUPTED)),
        (Omission::AtomicFlush, Violation::NotAPrefix),
        (Omission::StoreFlush, Violation::Refused(SqlState::DATA_CORRUPTED)),
    ];
    for (omission, expected) in omissions {
        let is_caught = (0..5000).any(|seed| random_trial(seed, Some(omission)).as_ref().err() == Some(&expected));
        assert!(is_caught, "{omission:?} never led to {expected:?}");
    }
}
