//! What the clients of a workload saw, and whether a correct database could have shown it.
//!
//! A counter only grows, by one at a time, so it is linearizable if every value seen lies between the
//! greatest one acknowledged before the call began and the number of increments that might have
//! happened before it ended, and no two increments return the same value.

use std::collections::BTreeSet;
use std::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seen {
    /// The counter's new value.
    Incremented(i64),
    /// An increment that may or may not take effect.
    Unknown,
    Read(i64),
}

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub counter: i32,
    pub began: Instant,
    pub ended: Instant,
    pub seen: Seen,
}

/// Describes the first anomaly, if there is one.
pub fn check(events: &[Event]) -> Result<(), String> {
    let counters: BTreeSet<_> = events.iter().map(|event| event.counter).collect();
    counters.into_iter().try_for_each(|counter| check_counter(events.iter().filter(|event| event.counter == counter)))
}

fn check_counter<'a>(events: impl Iterator<Item = &'a Event>) -> Result<(), String> {
    let events: Vec<_> = events.collect();
    let ends =
        events.iter().enumerate().flat_map(|(index, event)| [(event.began, false, index), (event.ended, true, index)]);
    let mut moments: Vec<_> = ends.collect();
    moments.sort();
    let (mut greatest_seen, mut increments_begun) = (0, 0);
    let (mut floors, mut returned) = (vec![0; events.len()], BTreeSet::new());
    for (_, is_end, index) in moments {
        let event = events[index];
        if !is_end {
            floors[index] = greatest_seen;
            increments_begun += i64::from(!matches!(event.seen, Seen::Read(_)));
            continue;
        }
        let (floor, ceiling) = (floors[index], increments_begun);
        match event.seen {
            Seen::Read(value) if value < floor => {
                return Err(format!("stale read or lost write: {event:?} after {floor}"));
            }
            Seen::Incremented(value) if value <= floor || !returned.insert(value) => {
                return Err(format!("lost write: {event:?} after {floor}"));
            }
            Seen::Read(value) | Seen::Incremented(value) if value > ceiling => {
                return Err(format!("doubled write: {event:?} with only {ceiling} increments"));
            }
            Seen::Read(value) | Seen::Incremented(value) => greatest_seen = greatest_seen.max(value),
            Seen::Unknown => {}
        }
    }
    Ok(())
}

#[test]
fn the_checker_tells_good_histories_from_bad() {
    use Seen::{Incremented, Read, Unknown};
    let start = Instant::now();
    let at = |tick| start + std::time::Duration::from_millis(tick);
    let verdict = |history: &[(u64, u64, Seen)]| {
        let events =
            history.iter().map(|&(began, ended, seen)| Event { counter: 1, began: at(began), ended: at(ended), seen });
        check(&Vec::from_iter(events)).err().map(|anomaly| anomaly.split(' ').next().unwrap().to_owned())
    };
    assert_eq!(
        verdict(&[(0, 5, Incremented(1)), (1, 2, Read(0)), (6, 7, Unknown), (8, 9, Read(1)), (10, 11, Read(2))]),
        None
    );
    assert_eq!(verdict(&[(0, 1, Incremented(1)), (2, 3, Read(0))]).unwrap(), "stale");
    assert_eq!(verdict(&[(0, 9, Incremented(1)), (1, 2, Read(1)), (3, 4, Read(0))]).unwrap(), "stale");
    assert_eq!(verdict(&[(0, 2, Incremented(1)), (1, 3, Incremented(1))]).unwrap(), "lost");
    assert_eq!(verdict(&[(0, 1, Incremented(1)), (2, 3, Read(2))]).unwrap(), "doubled");
}
