//! The search for a serial order that explains a history: a linearizability check, with transactions as operations.
//!
//! A *prefix* is a set of transactions that can have come first, with the state that they leave. It may be extended by
//! any transaction that began before all the remaining ones ended, if the model gives that transaction's answers in
//! that state. The search succeeds when a prefix holds them all. Three things keep it small:
//!
//! - A prefix that has been reached before is not tried again.
//! - A transaction without effect is taken as soon as it fits. Taking it later could open no other way.
//! - A transaction in doubt may take effect at any time after it began, or never. Prefixes that assume fewer of those
//!   are tried first, and make it needless to try the same prefix with more.

use super::history::{Entry, Fate};
use super::model::Model;
use std::collections::HashMap;
use std::fmt::Write;

const PREFIXES_MAX: usize = 3_000_000;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Prefix {
    /// It holds the entries before this one, except for those that are `ready`.
    next: usize,
    /// The entries that may come next.
    ready: Vec<usize>,
    state: Model,
}

/// One bit for each entry in doubt that a prefix assumes to have committed.
type Assumed = u64;

struct Search<'a> {
    entries: &'a [Entry],
    /// Whether each entry is known to have changed the state. What one in doubt saw must fit in any case,
    /// unless it rests on locks.
    has_effect: Vec<bool>,
    in_doubt: Vec<&'a Entry>,
}

/// The entries must be in the order in which they began.
pub fn find(entries: &[Entry]) -> Result<(), String> {
    let is = |fate, entry: &Entry| entry.fate == fate && entry.may_have_effect();
    let search = Search {
        entries,
        has_effect: entries.iter().map(|entry| is(Fate::Committed, entry)).collect(),
        in_doubt: entries.iter().filter(|entry| is(Fate::InDoubt, entry)).collect(),
    };
    assert!(search.in_doubt.len() <= Assumed::BITS as usize);

    let mut tried = HashMap::<Prefix, Vec<Assumed>>::new();
    let mut longest = Prefix::default();
    let (mut untried, mut assuming_more) = (vec![(Prefix::default(), 0)], Vec::new());
    while let Some((mut prefix, assumed)) = untried.pop() {
        search.take_all_without_effect(&mut prefix);
        if prefix.ready.is_empty() {
            return Ok(());
        }

        let earlier = tried.entry(prefix.clone()).or_default();
        if earlier.iter().all(|fewer| fewer & !assumed != 0) {
            earlier.push(assumed);
            untried.extend(search.extensions(&prefix).map(|longer| (longer, assumed)));
            assuming_more.extend(search.assumptions(&prefix, assumed));
            if prefix.next - prefix.ready.len() >= longest.next - longest.ready.len() {
                longest = prefix;
            }
        }
        if untried.is_empty() {
            std::mem::swap(&mut untried, &mut assuming_more);
        }
        assert!(tried.len() < PREFIXES_MAX, "the history is too hard to check");
    }
    Err(search.describe(&longest))
}

/// The state after all of the entry's steps, if they could have given its answers.
fn replay(entry: &Entry, state: Model) -> Option<Model> {
    entry.steps.iter().try_fold(state, |state, (statement, seen)| state.after(statement, entry.is_clerk, seen.as_ref()))
}

impl Search<'_> {
    /// Whatever comes next must have begun before this.
    fn deadline(&self, prefix: &Prefix) -> u64 {
        prefix.ready.iter().map(|index| self.entries[*index].ended).min().unwrap_or(u64::MAX)
    }

    /// Also brings `ready` up to date, which is then empty only if the prefix is complete.
    fn take_all_without_effect(&self, prefix: &mut Prefix) {
        let state = prefix.state;
        let fits = |index: usize| {
            let entry = &self.entries[index];
            let is_excused = entry.rests_on_locks && entry.fate != Fate::Committed;
            !self.has_effect[index] && (is_excused || replay(entry, state).is_some())
        };
        prefix.ready.retain(|index| !fits(*index));
        while self.entries.get(prefix.next).is_some_and(|entry| entry.began < self.deadline(prefix)) {
            if !fits(prefix.next) {
                prefix.ready.push(prefix.next);
            }
            prefix.next += 1;
        }
    }

    fn extensions(&self, prefix: &Prefix) -> impl Iterator<Item = Prefix> {
        // The one that ended first is the likeliest, so it goes last, on top of the stack.
        let mut candidates = Vec::from_iter(prefix.ready.iter().copied().filter(|index| self.has_effect[*index]));
        candidates.sort_by_key(|index| std::cmp::Reverse(self.entries[*index].ended));
        candidates.into_iter().filter_map(move |taken| {
            let state = replay(&self.entries[taken], prefix.state)?;
            let ready = prefix.ready.iter().copied().filter(|index| *index != taken).collect();
            Some(Prefix { next: prefix.next, ready, state })
        })
    }

    /// The prefixes in which one more entry in doubt commits at this point.
    fn assumptions(&self, prefix: &Prefix, assumed: Assumed) -> impl Iterator<Item = (Prefix, Assumed)> {
        let deadline = self.deadline(prefix);
        self.in_doubt.iter().enumerate().filter_map(move |(bit, entry)| {
            let is_open = assumed & (1 << bit) == 0 && entry.began < deadline;
            let state = is_open.then(|| replay(entry, prefix.state))??;
            Some((Prefix { state, ..prefix.clone() }, assumed | (1 << bit)))
        })
    }

    fn describe(&self, longest: &Prefix) -> String {
        const ENTRIES_SHOWN: usize = 12;
        let mut text = format!("no serial order explains what clients saw. The longest leaves {:?}", longest.state);
        let recent = longest.next.saturating_sub(ENTRIES_SHOWN);
        for index in (0..longest.next).filter(|index| *index >= recent || longest.ready.contains(index)) {
            let Entry { is_clerk, reads_snapshot, began, ended, steps, fate, .. } = &self.entries[index];
            let place = if longest.ready.contains(&index) { "LEFT OVER" } else { "placed" };
            write!(text, "\n{place}: {began}..{ended}, {fate:?}, clerk {is_clerk}, snapshot {reads_snapshot}").unwrap();
            for (statement, answer) in steps {
                write!(text, "\n    {} => {answer:?}", statement.sql()).unwrap();
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::super::statement::{Feature, Kind, Statement};
    use super::*;

    /// A lone statement on the first root, which returned one row, or none.
    fn lone(kind: Kind, (began, ended): (u64, u64), fate: Fate, row: Option<&[i32]>) -> Entry {
        let statement = Statement { kind, id: 1, other: 1, k: 1, note: 1, label: 1, v: 7, feature: Feature::PeerKey };
        let rows = Vec::from_iter(row.map(|row| row.iter().copied().map(Some).collect()));
        let answer = (fate != Fate::InDoubt).then_some(Ok(rows));
        Entry {
            is_clerk: false,
            reads_snapshot: false,
            rests_on_locks: false,
            began,
            ended,
            steps: vec![(statement, answer)],
            fate,
        }
    }

    #[test]
    fn an_order_must_respect_real_time_and_count_each_effect_once() {
        let insert = |fate| lone(Kind::UpsertRoot, (1, 4), fate, Some(&[7, 0]));
        let misses = |time| lone(Kind::LockPair, time, Fate::Committed, None);
        let finds = |time| lone(Kind::LockPair, time, Fate::Committed, Some(&[1, 7]));
        let counts = |n| lone(Kind::UpsertRoot, (9, 10), Fate::Committed, Some(&[7, n]));
        let miscounts = |fate, rests_on_locks| Entry { fate, rests_on_locks, ..counts(2) };
        for (entries, is_serial) in [
            (vec![miscounts(Fate::InDoubt, false)], false),
            (vec![miscounts(Fate::InDoubt, true)], true),
            (vec![miscounts(Fate::Committed, true)], false),
            (vec![insert(Fate::Committed), misses((2, 5))], true),
            (vec![insert(Fate::Committed), misses((5, 6))], false),
            (vec![insert(Fate::NoEffect), finds((5, 6))], false),
            (vec![insert(Fate::InDoubt), misses((5, 6)), finds((7, 8))], true),
            (vec![insert(Fate::InDoubt), finds((5, 6)), misses((7, 8))], false),
            (vec![insert(Fate::InDoubt), counts(0)], true),
            (vec![insert(Fate::InDoubt), counts(1)], true),
            (vec![insert(Fate::InDoubt), counts(2)], false),
        ] {
            assert_eq!(find(&entries).is_ok(), is_serial, "{entries:?}");
        }
    }
}
