//! Checks a history of transactions that read lists and append unique elements to them.
//!
//! A list shows the order of its appends, so the history gives away who depends on whom, and a cycle
//! among those dependencies is a failure of serializability.

use std::collections::{BTreeMap, BTreeSet};

pub type List = Vec<u32>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Ending {
    Committed,
    Failed,
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Freshness {
    /// It may miss anything.
    Stale,
    /// It sees every write acknowledged before it began.
    #[default]
    Current,
    /// It also sees whatever any read had seen by then.
    Linearizable,
}

/// `began` and `ended` count events, in true order.
#[derive(Clone, Debug, Default)]
pub struct Transaction {
    pub began: u64,
    pub ended: u64,
    pub ending: Ending,
    pub freshness: Freshness,
    /// Without the transaction's own appends.
    pub reads: Vec<(usize, List)>,
    pub appends: Vec<(usize, u32)>,
}

pub fn check(history: &[Transaction], lists: &[List]) -> Result<(), String> {
    let mut places = BTreeMap::new();
    for (key, list) in lists.iter().enumerate() {
        for (index, element) in list.iter().enumerate() {
            if places.insert(*element, (key, index)).is_some() {
                return Err(format!("element {element} was appended twice"));
            }
        }
    }
    let mut writers: Vec<Vec<usize>> = lists.iter().map(|list| vec![usize::MAX; list.len()]).collect();
    let mut happened = Vec::new();
    for (number, transaction) in history.iter().enumerate() {
        let found: Vec<_> = transaction.appends.iter().filter_map(|(_, element)| places.get(element)).collect();
        match (transaction.ending, found.len()) {
            (Ending::Failed, 1..) => return Err(format!("a failed transaction took effect: {transaction:?}")),
            (Ending::Failed | Ending::Unknown, 0) => {}
            (_, count) if count < transaction.appends.len() => {
                return Err(format!("appends were lost: {transaction:?}"));
            }
            _ => happened.push(number),
        }
        found.into_iter().for_each(|(key, index)| writers[*key][*index] = number);
    }
    // What a client was shown must be real even if its transaction went on to fail.
    for transaction in history {
        if let Some((key, read)) = transaction.reads.iter().find(|(key, read)| !lists[*key].starts_with(read)) {
            return Err(format!("a read of list {key} saw {read:?}, which it never held"));
        }
    }
    check_freshness(history, &places, lists.len())?;
    check_cycles(history, &happened, &writers)
}

fn check_freshness(history: &[Transaction], places: &BTreeMap<u32, (usize, usize)>, keys: usize) -> Result<(), String> {
    let committed = history.iter().filter(|transaction| transaction.ending == Ending::Committed);
    let mut events: Vec<_> = committed
        .flat_map(|transaction| [(transaction.began, transaction), (transaction.ended, transaction)])
        .collect();
    events.sort_by_key(|(time, _)| *time);
    let (mut acknowledged, mut seen) = (vec![0; keys], vec![0; keys]);
    for (time, transaction) in events {
        if time == transaction.ended {
            for (key, index) in transaction.appends.iter().map(|(_, element)| places[element]) {
                acknowledged[key] = acknowledged[key].max(index + 1);
            }
            transaction.reads.iter().for_each(|(key, read)| seen[*key] = read.len().max(seen[*key]));
            continue;
        }
        for (key, read) in &transaction.reads {
            let due = match transaction.freshness {
                Freshness::Stale => 0,
                Freshness::Current => acknowledged[*key],
                Freshness::Linearizable => acknowledged[*key].max(seen[*key]),
            };
            if read.len() < due {
                return Err(format!("a stale read of list {key}: {} elements of {due}, at event {time}", read.len()));
            }
        }
    }
    Ok(())
}

fn check_cycles(history: &[Transaction], happened: &[usize], writers: &[Vec<usize>]) -> Result<(), String> {
    let mut edges: BTreeSet<(usize, usize)> =
        writers.iter().flat_map(|list| list.windows(2).map(|pair| (pair[0], pair[1]))).collect();
    for &reader in happened {
        for (key, read) in &history[reader].reads {
            edges.extend(read.len().checked_sub(1).map(|last| (writers[*key][last], reader)));
            edges.extend(writers[*key].get(read.len()).map(|overwriter| (reader, *overwriter)));
        }
    }
    edges.retain(|(from, to)| from != to);
    let mut blockers = vec![0; history.len()];
    edges.iter().for_each(|(_, to)| blockers[*to] += 1);
    let mut free: Vec<_> = (0..history.len()).filter(|number| blockers[*number] == 0).collect();
    while let Some(from) = free.pop() {
        for (_, to) in edges.range((from, 0)..(from + 1, 0)) {
            blockers[*to] -= 1;
            free.extend((blockers[*to] == 0).then_some(*to));
        }
    }
    match blockers.iter().position(|count| *count > 0) {
        Some(number) => Err(format!("a dependency cycle leads to {:?}", history[number])),
        None => Ok(()),
    }
}

fn committed(times: (u64, u64), reads: &[(usize, &[u32])], appends: &[(usize, u32)]) -> Transaction {
    let reads = reads.iter().map(|(key, list)| (*key, list.to_vec())).collect();
    Transaction {
        began: times.0,
        ended: times.1,
        ending: Ending::Committed,
        reads,
        appends: appends.to_vec(),
        ..Default::default()
    }
}

#[test]
fn the_checker_passes_a_serial_history_and_names_each_kind_of_fault() {
    let append = committed((1, 2), &[(0, &[])], &[(0, 7)]);
    let verdict = |history: &[Transaction], lists: &[&[u32]]| {
        check(history, &Vec::from_iter(lists.iter().map(|list| list.to_vec())))
    };
    let fails_with = |reason: &str, history: &[Transaction], lists: &[&[u32]]| {
        assert!(verdict(history, lists).unwrap_err().contains(reason))
    };

    assert_eq!(verdict(&[append.clone(), committed((3, 4), &[(0, &[7])], &[])], &[&[7]]), Ok(()));
    fails_with("lost", std::slice::from_ref(&append), &[&[]]);
    fails_with("twice", std::slice::from_ref(&append), &[&[7, 7]]);
    fails_with("failed", &[Transaction { ending: Ending::Failed, ..append.clone() }], &[&[7]]);
    fails_with("never held", &[append.clone(), committed((3, 4), &[(0, &[8])], &[])], &[&[7]]);
    fails_with("stale", &[append, committed((3, 4), &[(0, &[])], &[])], &[&[7]]);
    let write_skew = [committed((1, 3), &[(1, &[])], &[(0, 7)]), committed((2, 4), &[(0, &[])], &[(1, 8)])];
    fails_with("cycle", &write_skew, &[&[7], &[8]]);
}
