//! Some writes of one table, sorted and frozen in a scratch file.
//!
//! The file holds *blocks*, each a [`Run`] of whole keys. Memory holds a filter of the keys and a bound for each
//! block, which together take a few bytes for each write.

use bytes::Bytes;
use henge_base::scratch::ScratchFile;
use henge_base::{Oid, Result, ShardId};
use henge_storage::bloom::{Filter, KeyHash};
use henge_storage::{GroupKey, Key, KeyRange, Run, RunBuilder};
use parking_lot::Mutex;
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::ops::Range;
use std::sync::Arc;

pub struct Layer {
    file: Arc<dyn ScratchFile>,
    blocks: Vec<Block>,
    filter: Filter,
    /// Neighbouring keys are often read one after another.
    last_read: Mutex<Option<(usize, Run)>>,
    /// Each shard that it writes, with the roots of its groups there.
    pub places: BTreeSet<(ShardId, Oid)>,
    /// The groups of its first key and its last.
    pub outer_groups: Vec<GroupKey>,
    /// How many merges its writes have been through.
    pub level: u8,
    pub count: usize,
    pub file_bytes: usize,
    pub memory_bytes: usize,
}

struct Block {
    /// At or below its first key, and above every key of the block before.
    bound: Box<[u8]>,
    offset: u64,
    length: usize,
}

/// Takes writes in the order of their keys.
pub struct LayerBuilder {
    layer: Layer,
    block_bytes: usize,
    block: RunBuilder,
    bound: Box<[u8]>,
    last_key: Option<Key>,
}

impl LayerBuilder {
    /// Several builders may share a file.
    pub fn new(file: Arc<dyn ScratchFile>, count_max: usize, level: u8, block_bytes: usize) -> Self {
        let filter = Filter::for_keys(count_max);
        let layer = Layer {
            file,
            blocks: Vec::new(),
            memory_bytes: filter.memory_bytes(),
            filter,
            last_read: Mutex::default(),
            places: BTreeSet::new(),
            outer_groups: Vec::new(),
            level,
            count: 0,
            file_bytes: 0,
        };
        Self { layer, block_bytes, block: RunBuilder::default(), bound: Box::default(), last_key: None }
    }

    pub fn push(&mut self, key: Key, value: &[u8]) -> Result<()> {
        let bytes = key.as_bytes();
        if let Some(last) = self.last_key.take() {
            assert!(last < key, "a layer's keys rise");
            if self.block.size() + value.len() >= self.block_bytes {
                self.end_block()?;
                let shared = last.as_bytes().iter().zip(bytes).take_while(|(left, right)| left == right).count();
                self.bound = bytes[..=shared].into();
            }
        } else {
            self.layer.outer_groups.push(key.group());
        }

        self.block.push(bytes, &[value]);
        self.layer.filter.insert(KeyHash::of(bytes));
        self.layer.places.insert((key.shard(), key.root()));
        self.layer.count += 1;
        self.last_key = Some(key);
        Ok(())
    }

    fn end_block(&mut self) -> Result<()> {
        let run = std::mem::replace(&mut self.block, RunBuilder::with_capacity(self.block_bytes)).finish();
        let (bound, length) = (std::mem::take(&mut self.bound), run.as_bytes().len());
        let offset = self.layer.file.append(run.as_bytes())?;
        self.layer.file_bytes += length;
        self.layer.memory_bytes += size_of::<Block>() + bound.len();
        self.layer.blocks.push(Block { bound, offset, length });
        Ok(())
    }

    pub fn finish(mut self) -> Result<Arc<Layer>> {
        self.end_block()?;
        self.layer.blocks.shrink_to_fit();
        self.layer.outer_groups.extend(self.last_key.map(|last| last.group()));
        Ok(Arc::new(self.layer))
    }
}

impl Layer {
    fn read(&self, place: usize) -> Result<Run> {
        let Block { offset, length, .. } = self.blocks[place];
        self.file.read(offset, length).map(Run::from_bytes)
    }

    fn read_cached(&self, place: usize) -> Result<Run> {
        let mut last_read = self.last_read.lock();
        match &*last_read {
            Some((last, run)) if *last == place => Ok(run.clone()),
            _ => Ok(last_read.insert((place, self.read(place)?)).1.clone()),
        }
    }

    /// The first block's bound is empty, so there always is one.
    fn block_for(&self, key: &[u8]) -> usize {
        self.blocks.partition_point(|block| *block.bound <= *key) - 1
    }

    fn blocks_in(&self, range: &KeyRange) -> Range<usize> {
        self.block_for(&range.start)..self.blocks.partition_point(|block| *block.bound < *range.end)
    }

    pub fn get(&self, key: &Key, hash: KeyHash) -> Result<Option<Bytes>> {
        if !self.filter.may_hold(hash) {
            return Ok(None);
        }
        let run = self.read_cached(self.block_for(key.as_bytes()))?;
        // A copy, since the caller may keep it for long.
        Ok(run.get(key.as_bytes()).map(Bytes::copy_from_slice))
    }

    pub fn visit(&self, range: &KeyRange, mut visit: impl FnMut(Key, Bytes)) -> Result<()> {
        for place in self.blocks_in(range) {
            let run = self.read_cached(place)?;
            let (Ok(first) | Err(first)) = run.find(&range.start);
            for (key, value) in run.rows(first..run.count()).take_while(|(key, _)| range.spans(key)) {
                visit(Key::from_bytes(key), run.keep(value));
            }
        }
        Ok(())
    }

    /// The bounds that lie strictly within the range, in the order of their keys, each with its block's size.
    pub fn bounds_in(&self, range: &KeyRange) -> impl DoubleEndedIterator<Item = (&[u8], usize)> + use<'_> {
        let inner = self.blocks.get(self.blocks_in(range)).and_then(|blocks| blocks.get(1..)).unwrap_or_default();
        inner.iter().map(|block| (&*block.bound, block.length))
    }
}

/// The newest write of each key in some layers, in the order of the keys.
pub struct Merge {
    /// Oldest first.
    readers: Vec<Reader>,
    /// Each reader's next write. Of equal keys, the newest comes out first.
    heads: BinaryHeap<(Reverse<Key>, usize, Bytes)>,
}

struct Reader {
    layer: Arc<Layer>,
    next_block: usize,
    run: Run,
    next_row: usize,
}

impl Merge {
    pub fn of(layers: impl IntoIterator<Item = Arc<Layer>>) -> Result<Self> {
        let reader = |layer| Reader { layer, next_block: 0, run: Run::default(), next_row: 0 };
        let mut merge = Self { readers: layers.into_iter().map(reader).collect(), heads: BinaryHeap::new() };
        (0..merge.readers.len()).try_for_each(|reader| merge.advance(reader))?;
        Ok(merge)
    }

    fn advance(&mut self, place: usize) -> Result<()> {
        let reader = &mut self.readers[place];
        if reader.next_row == reader.run.count() && reader.next_block < reader.layer.blocks.len() {
            reader.run = reader.layer.read(reader.next_block)?;
            reader.next_block += 1;
            reader.next_row = 0;
        }
        if let Some((key, value)) = reader.run.row(reader.next_row) {
            self.heads.push((Reverse(Key::from_bytes(key)), place, reader.run.keep(value)));
            reader.next_row += 1;
        }
        Ok(())
    }

    pub fn peek(&self) -> Option<&Key> {
        self.heads.peek().map(|(key, ..)| &key.0)
    }

    pub fn take(&mut self) -> Result<Option<(Key, Bytes)>> {
        let Some((Reverse(key), newest, value)) = self.heads.pop() else { return Ok(None) };
        self.advance(newest)?;
        while self.peek() == Some(&key) {
            let (_, older, _) = self.heads.pop().expect("it has just been seen");
            self.advance(older)?;
        }
        Ok(Some((key, value)))
    }
}
