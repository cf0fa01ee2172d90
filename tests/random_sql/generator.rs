//! Draws transactions from a seed.
//!
//! Each seed leaves out about half of the kinds of statement, and uses only some of the keys and schema changes. Races
//! between a few particular statements then come up far more often than in an even mix of everything.

use super::read_committed::{COVERED, COVERED_IF_LAST};
use super::statement::{CHILDREN, FEATURES, Feature, Kind, LABELS, NOTES, ROOTS, Statement};
use rand::prelude::*;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Transaction {
    pub statements: Vec<Statement>,
    /// `None` for a lone statement.
    pub block: Option<Block>,
    /// Whether it runs as the role whose privileges come and go.
    pub is_clerk: bool,
    pub is_read_committed: bool,
    /// How long its client thinks before each statement, and before a commit.
    pub pause: Duration,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Block {
    pub is_read_only: bool,
    pub reads_snapshot: bool,
    /// It sets a savepoint before each statement, and goes on from there after any error.
    pub survives_errors: bool,
    pub rolls_back: bool,
}

impl Transaction {
    /// Reads every row, and verifies every index.
    pub fn audit() -> Self {
        let kinds = [
            Kind::ReadRoots,
            Kind::ReadFamilies,
            Kind::ReadNotes,
            Kind::ReadSteps,
            Kind::ReadBookings,
            Kind::VerifyIndexes,
        ];
        let of_kind = |kind| Statement { kind, id: 1, other: 1, k: 1, note: 1, label: 1, v: 0, feature: FEATURES[0] };
        let block = Some(Block { is_read_only: true, ..Block::default() });
        Self {
            statements: kinds.map(of_kind).into(),
            block,
            is_clerk: false,
            is_read_committed: false,
            pause: Duration::ZERO,
        }
    }
}

/// What statements are drawn from.
#[derive(Clone)]
pub struct Mix {
    /// One that is listed twice is drawn twice as often.
    pub kinds: Vec<Kind>,
    pub features: Vec<Feature>,
    /// How many of the entity groups are used.
    pub roots: usize,
}

impl Mix {
    pub fn of_seed(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(!seed);
        // Without these, the tables would soon be empty.
        let mut kinds = vec![Kind::UpsertRoot, Kind::UpsertRoot, Kind::InsertChild, Kind::InsertChild];
        let others = [&Kind::QUERIES[..], &Kind::LOCKS, &Kind::WRITES].concat();
        kinds.extend(others.into_iter().filter(|_| random.random_bool(0.5)));
        if random.random_bool(0.7) {
            kinds.extend([Kind::AddFeature, Kind::DropFeature]);
            kinds.extend([Kind::TruncateChildren, Kind::RewriteRoots].into_iter().filter(|_| random.random_bool(0.3)));
        }

        let count = random.random_range(1..=3);
        let features = FEATURES.choose_multiple(&mut random, count).copied().collect();
        Self { kinds, features, roots: random.random_range(1..=ROOTS) }
    }
}

pub struct Generator {
    random: StdRng,
    mix: Mix,
    last_value: i32,
    /// The share of transactions that run at READ COMMITTED.
    read_committed: f64,
}

impl Generator {
    pub fn new(seed: u64, mix: Mix) -> Self {
        Self { random: StdRng::seed_from_u64(seed), mix, last_value: 0, read_committed: 0.0 }
    }

    /// Each seed has its own share of each isolation level.
    pub fn at_both_levels(seed: u64, mix: Mix) -> Self {
        Self { read_committed: [0.4, 0.0, 0.8][seed as usize % 3], ..Self::new(seed, mix) }
    }

    pub fn transaction(&mut self) -> Transaction {
        let block = self.random.random_bool(0.4).then(|| Block {
            is_read_only: self.random.random_bool(0.1),
            reads_snapshot: self.random.random_bool(0.1),
            survives_errors: self.random.random_bool(0.3),
            rolls_back: self.random.random_bool(0.1),
        });
        let is_clerk = self.random.random_bool(0.2);
        let pause = Duration::from_millis(*[0, 0, 0, 2, 10, 60].choose(&mut self.random).unwrap());

        if self.read_committed > 0.0 && self.random.random_bool(self.read_committed) {
            let statements = self.read_committed_statements(block.is_some());
            return Transaction { statements, block, is_clerk: false, is_read_committed: true, pause };
        }

        let mut kinds = self.mix.kinds.clone();
        if block.is_some_and(|block| block.is_read_only) {
            kinds = Kind::QUERIES.into();
        }
        kinds.retain(|kind| !is_clerk || !Kind::SCHEMA_CHANGES.contains(kind));
        let count = if block.is_some() { self.random.random_range(1..=4) } else { 1 };
        let statements = (0..count).map(|_| self.statement(&kinds)).collect();
        Transaction { statements, block, is_clerk, is_read_committed: false, pause }
    }

    fn read_committed_statements(&mut self, is_block: bool) -> Vec<Statement> {
        let (queries, any) = (&Kind::QUERIES[..], [&Kind::QUERIES[..], &COVERED, &COVERED_IF_LAST].concat());
        let in_block = [(queries, 0..=2), (&COVERED, 1..=3), (&COVERED_IF_LAST, 0..=1)];
        let mut statements = Vec::new();
        for (allowed, counts) in if is_block { in_block.to_vec() } else { vec![(&any[..], 1..=1)] } {
            let kinds = Vec::from_iter(self.mix.kinds.iter().copied().filter(|kind| allowed.contains(kind)));
            let count = if kinds.is_empty() { 0 } else { self.random.random_range(counts) };
            statements.extend((0..count).map(|_| self.statement(&kinds)));
        }
        statements
    }

    fn statement(&mut self, kinds: &[Kind]) -> Statement {
        let random = &mut self.random;
        self.last_value += 1;
        Statement {
            kind: *kinds.choose(random).unwrap(),
            id: random.random_range(1..=self.mix.roots),
            other: random.random_range(1..=self.mix.roots),
            k: random.random_range(1..=CHILDREN),
            note: random.random_range(1..=NOTES),
            label: random.random_range(1..=LABELS),
            v: self.last_value,
            feature: *self.mix.features.choose(random).unwrap(),
        }
    }
}
