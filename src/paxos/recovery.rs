//! What a view keeps when an operator forces it, because a majority is lost for good.
//!
//! It is an ordinary view change, but for its quorum: every survivor must promise, and no one else. Without a majority
//! the promisers may lack visible records, so two things that otherwise come free must be seen to:
//!
//! - A held record may follow one that no survivor has. It can never be applied, so it is left out.
//! - A survivor may have applied records of a view that none has installed. That view may have dropped any held record
//!   and written its entity groups otherwise, so all of them are left out.
//!
//! What remains is closed under "was applied before", so it is a state that the group could have been in.

use crate::{Frontier, Record};

/// Those of `tail` that can be applied after `committed`. Both it and the result have each proposer's records in order.
pub(super) fn applicable<V>(committed: &Frontier, mut tail: Vec<Record<V>>) -> Vec<Record<V>> {
    let mut reached = committed.clone();
    loop {
        let mut has_grown = false;
        for record in &tail {
            if record.number == reached.of(record.proposer) + 1 && reached.covers(&record.after) {
                reached.raise(record.proposer, record.number);
                has_grown = true;
            }
        }
        if !has_grown {
            tail.retain(|record| record.number <= reached.of(record.proposer));
            return tail;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use henge_base::{NodeId, Timestamp};

    fn record(proposer: NodeId, number: u64, after: &[(NodeId, u64)]) -> Record<()> {
        let mut frontier = Frontier::default();
        after.iter().for_each(|(node, count)| frontier.raise(*node, *count));
        let (view, timestamp) = (Default::default(), Timestamp::ZERO);
        Record { proposer, number, view, timestamp, after: frontier, value_bytes: 0, value: () }
    }

    #[test]
    fn a_record_that_follows_a_lost_one_is_left_out_with_all_that_follow_it() {
        let tail = vec![
            record(1, 1, &[(2, 1)]),
            record(1, 2, &[(3, 1)]),
            record(1, 3, &[]),
            record(2, 1, &[]),
            record(2, 2, &[(1, 2)]),
        ];
        let kept = applicable(&Frontier::default(), tail);
        assert_eq!(Vec::from_iter(kept.iter().map(|record| (record.proposer, record.number))), [(1, 1), (2, 1)]);
    }
}
