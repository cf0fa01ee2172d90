//! What clients have seen, and when.
//!
//! It is written step by step, so that it is right even if a client vanishes with its node.

use super::model::{Answer, DENIED};
use super::order;
use super::statement::{Kind, Statement};
use parking_lot::Mutex;

/// Each transaction in doubt can double the work of the check.
const IN_DOUBT_MAX: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    NoEffect,
    /// A commit was asked for, and has had no definite answer.
    InDoubt,
    Committed,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub is_clerk: bool,
    pub reads_snapshot: bool,
    /// At READ COMMITTED a block may lose its locks, so its steps need fit together only if it commits.
    pub rests_on_locks: bool,
    /// Ticks of the history's clock: before its first request, and after its last answer.
    pub began: u64,
    pub ended: u64,
    /// A lone statement that is in doubt has no answer.
    pub steps: Vec<(Statement, Option<Answer>)>,
    pub fate: Fate,
}

impl Entry {
    /// Whether it may have changed anything. A write that returned no rows has not.
    pub fn may_have_effect(&self) -> bool {
        let has_effect = |(statement, answer): &(Statement, Option<Answer>)| match answer {
            Some(Err(_)) => false,
            _ if Kind::SCHEMA_CHANGES.contains(&statement.kind) => true,
            Some(Ok(rows)) if rows.is_empty() => false,
            _ => Kind::WRITES.contains(&statement.kind),
        };
        self.fate != Fate::NoEffect && self.steps.iter().any(has_effect)
    }

    /// A snapshot may be of any age, until a statement has locked or written something.
    fn must_be_current(&self) -> bool {
        let is_current = |(statement, answer): &(Statement, Option<Answer>)| {
            !Kind::QUERIES.contains(&statement.kind) && matches!(answer, Some(Ok(_)))
        };
        !self.reads_snapshot || self.steps.iter().any(is_current)
    }

    /// As in PostgreSQL, each statement of a block is judged by the privileges in force when it runs, whatever state
    /// the block reads. Each of those verdicts becomes an entry of its own, beside one for the rows.
    fn with_verdicts_apart(mut self) -> Vec<Self> {
        if !self.is_clerk || self.steps.len() < 2 {
            return vec![self];
        }
        let is_denial = |answer: &Option<Answer>| matches!(answer, Some(Err(code)) if code == DENIED);
        let mut entries = Vec::new();
        for (statement, answer) in self.steps.iter().filter(|(statement, _)| statement.kind.uses_notes()) {
            let verdict = if is_denial(answer) { answer.clone() } else { Some(Ok(Vec::new())) };
            let steps = vec![(Statement { kind: Kind::ProbeNotes, ..*statement }, verdict)];
            entries.push(Self { steps, fate: Fate::NoEffect, ..self });
        }

        self.steps.retain(|(statement, answer)| !(statement.kind.uses_notes() && is_denial(answer)));
        entries.push(Self { is_clerk: false, ..self });
        entries
    }
}

#[derive(Default)]
pub struct History(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    clock: u64,
    /// In the order in which they began.
    all: Vec<Entry>,
}

/// The size of a history that has passed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    pub answers: usize,
    pub commits: usize,
    pub in_doubt: usize,
}

impl History {
    /// Returns the entry's number.
    pub(super) fn begin(&self, is_clerk: bool, reads_snapshot: bool) -> usize {
        let Entries { clock, all } = &mut *self.0.lock();
        *clock += 1;
        all.push(Entry {
            is_clerk,
            reads_snapshot,
            rests_on_locks: false,
            began: *clock,
            ended: *clock,
            steps: Vec::new(),
            fate: Fate::NoEffect,
        });
        all.len() - 1
    }

    pub(super) fn record(&self, number: usize, change: impl FnOnce(&mut Entry)) {
        let Entries { clock, all } = &mut *self.0.lock();
        *clock += 1;
        all[number].ended = *clock;
        change(&mut all[number]);
    }

    fn count(&self, fate: Fate) -> usize {
        self.0.lock().all.iter().filter(|entry| entry.fate == fate && entry.may_have_effect()).count()
    }

    /// Whether clients should stop, because more would make the check too slow.
    pub fn is_full(&self) -> bool {
        self.count(Fate::InDoubt) >= IN_DOUBT_MAX
    }

    /// Fails with a description of the point past which no serial order goes.
    pub fn check(&self) -> Result<Summary, String> {
        let mut entries = self.0.lock().all.clone();
        entries.retain(Entry::must_be_current);
        let answers = entries.iter().flat_map(|entry| &entry.steps).filter(|(_, answer)| answer.is_some()).count();
        order::find(&Vec::from_iter(entries.into_iter().flat_map(Entry::with_verdicts_apart)))?;
        Ok(Summary { answers, commits: self.count(Fate::Committed), in_doubt: self.count(Fate::InDoubt) })
    }
}
