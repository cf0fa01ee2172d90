//! A read set that has outgrown memory, and checking many reads quickly.
//!
//! Reads are spilled in *segments* of one table each. They are checked just as they would be in memory, so spilling
//! adds no conflict. But first the replicas are asked when each table was last written. If that was before the reads
//! were made, they hold, and are not even fetched.

use crate::serve::{Answer, Check, LastWrites, PointRead, RangeRead, Reads};
use crate::txn::{State, Txn};
use henge_base::scratch::ScratchFile;
use henge_base::{Oid, Result, Rule, ShardId, Timestamp};
use henge_storage::codec::{decode_compact, encode};
use henge_storage::key::ANY_TABLE;
use henge_storage::payload::Author;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const READS_PER_SEGMENT: usize = 4096;

#[derive(Clone, Default)]
pub struct SpilledReads {
    segments: Vec<Segment>,
    /// At least those of the reads.
    shards: BTreeSet<ShardId>,
}

#[derive(Clone)]
struct Segment {
    file: Arc<dyn ScratchFile>,
    offset: u64,
    length: usize,
    table: Oid,
    /// None of its reads was made earlier.
    since: Timestamp,
    /// Whether they are the running statement's, so that a restart forgets them.
    is_recent: bool,
}

impl SpilledReads {
    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    pub fn begin_statement(&mut self) {
        self.segments.iter_mut().for_each(|segment| segment.is_recent = false);
    }

    pub fn restart_statement(&mut self) {
        self.segments.retain(|segment| !segment.is_recent);
    }

    /// Takes over the other's reads of these tables.
    pub fn adopt(&mut self, other: Self, tables: &BTreeSet<Oid>) {
        self.segments.extend(other.segments.into_iter().filter(|segment| tables.contains(&segment.table)));
        self.shards.extend(other.shards);
    }

    fn add(&mut self, reads: (&[PointRead], &[RangeRead]), like: &Segment) -> Result<()> {
        let mut by_table = BTreeMap::<Oid, (Vec<&PointRead>, Vec<&RangeRead>)>::new();
        for read in reads.0 {
            self.shards.insert(read.key.shard());
            by_table.entry(read.key.table()).or_default().0.push(read);
        }
        for read in reads.1 {
            self.shards.insert(read.range.shard());
            by_table.entry(read.range.table).or_default().1.push(read);
        }

        for (table, (points, ranges)) in by_table {
            let of_points = points.chunks(READS_PER_SEGMENT).map(|points| (points, &[][..]));
            for pair in of_points.chain(ranges.chunks(READS_PER_SEGMENT).map(|ranges| (&[][..], ranges))) {
                let bytes = encode(&pair);
                let offset = like.file.append(&bytes)?;
                self.segments.push(Segment { offset, length: bytes.len(), table, ..like.clone() });
            }
        }
        Ok(())
    }
}

impl State {
    /// Each set is emptied only once all of it is in the file, so a full disk loses no read.
    pub(super) fn spill_reads(&mut self, file: &Arc<dyn ScratchFile>) -> Result<()> {
        let large = self.large.as_mut().expect("the caller has made it");
        assert!(self.earliest_read < Timestamp::MAX, "a transaction that has read has had a read time");
        let sets = [&mut self.reads, &mut self.kept.lasting, &mut self.kept.guards];
        for (place, (reads, earlier)) in sets.into_iter().zip(&mut self.statement.reads).enumerate() {
            let spilled = if place == 0 { &mut large.reads } else { &mut large.lasting_reads };
            let points = reads.points.split_at(earlier.0.min(reads.points.len()));
            let ranges = reads.ranges.split_at(earlier.1.min(reads.ranges.len()));

            let (file, since) = (file.clone(), self.earliest_read);
            let like = Segment { file, offset: 0, length: 0, table: ANY_TABLE, since, is_recent: false };
            spilled.add((points.0, ranges.0), &like)?;
            spilled.add((points.1, ranges.1), &Segment { is_recent: true, ..like })?;
            *reads = Reads::default();
            *earlier = (0, 0);
        }
        Ok(())
    }
}

impl Txn {
    /// Checks that all the reads hold at `at`. They are known to have held at `checked_at`, which may be zero.
    pub(in crate::txn) async fn check_many_reads(
        &self,
        (reads, spilled): (&Reads, &SpilledReads),
        checked_at: Timestamp,
        at: Timestamp,
        prepared: Option<Author>,
    ) -> Answer<()> {
        let last_writes = self.last_writes(reads, spilled, at, prepared).await?;
        let may_have_changed = |table: Oid, since: Timestamp| {
            last_writes.get(&table).is_none_or(|written_at| *written_at > since.max(checked_at))
        };
        let check = |reads| Check { reads, at, group: None, prepared };

        // A point in memory may stand for a lock, which was not read at any one time.
        let points = reads.points.iter().filter(|read| may_have_changed(read.key.table(), Timestamp::ZERO));
        let ranges = reads.ranges.iter().filter(|read| may_have_changed(read.range.table, read.as_of));
        let doubtful = Reads { points: points.cloned().collect(), ranges: ranges.cloned().collect() };
        self.check_reads(&doubtful, check).await?;

        let is_checked = self.db().replica().obeys(Rule::SpilledReadsAreChecked);
        for segment in &spilled.segments {
            if is_checked && may_have_changed(segment.table, segment.since) {
                self.pause().await?;
                let (points, ranges) = decode_compact(&segment.file.read(segment.offset, segment.length)?)?;
                self.check_reads(&Reads { points, ranges }, check).await?;
            }
        }
        Ok(())
    }

    /// For each table that was read, a time at or above all its writes up to `at`. Reads of logs have no table.
    async fn last_writes(
        &self,
        reads: &Reads,
        spilled: &SpilledReads,
        at: Timestamp,
        prepared: Option<Author>,
    ) -> Answer<BTreeMap<Oid, Timestamp>> {
        let mut shards = spilled.shards.clone();
        let mut tables: BTreeSet<_> = spilled.segments.iter().map(|segment| segment.table).collect();
        for read in &reads.points {
            shards.insert(read.key.shard());
            tables.insert(read.key.table());
        }
        for read in &reads.ranges {
            shards.insert(read.range.shard());
            tables.insert(read.range.table);
        }
        tables.remove(&ANY_TABLE);

        let (shards, tables) = (Vec::from_iter(shards), Vec::from_iter(tables));
        let request = |batch: &[usize]| LastWrites {
            shards: batch.iter().map(|&item| shards[item]).collect(),
            tables: tables.clone(),
            at,
            own: prepared.map(|author| author.attempt),
        };
        let mut latest = BTreeMap::<Oid, Timestamp>::new();
        for (_, times) in self.db().gather(shards.len(), |item| shards[item], request).await? {
            for (table, time) in tables.iter().zip(times) {
                latest.entry(*table).and_modify(|latest| *latest = time.max(*latest)).or_insert(time);
            }
        }
        Ok(latest)
    }
}
