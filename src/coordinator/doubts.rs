//! The moments that timestamps do not stand for.
//!
//! A user who names a moment means the writes that had been made by then. If the timestamps were an hour ahead of the
//! clocks at the time, those at or below the moment are other writes, and an undo to it would remove good ones. Nodes
//! note such periods as they pass, store them, and tell each other, so that the moments in them can be refused.

use henge_base::Timestamp;
use serde::{Deserialize, Serialize};

/// Beyond this, two neighbours become one, which refuses more and never less.
const PERIODS_MAX: usize = 16;

/// A period's end is rounded up to this, so that one that is still growing changes only now and then.
const GRAIN_MICROS: u64 = 500_000;

/// From `first` through `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Period {
    pub first: Timestamp,
    pub last: Timestamp,
}

impl Period {
    pub(crate) fn of_micros(first: u64, last: u64) -> Self {
        let last = last.next_multiple_of(GRAIN_MICROS);
        Self { first: Timestamp::from_unix_micros(first), last: Timestamp::from_unix_micros(last) }
    }

    /// For timestamps that are found at `newest` when the time is `time`. No one knows since when they have been
    /// ahead, so the doubt reaches as far back as they reach forward.
    pub(crate) fn of_lead(time: u64, newest: u64) -> Self {
        Self::of_micros(time.saturating_sub(newest - time), newest)
    }

    pub fn contains(self, moment: Timestamp) -> bool {
        (self.first..=self.last).contains(&moment)
    }
}

/// Periods that do not overlap, oldest first. A moment that is in doubt stays so.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Doubts(Vec<Period>);

impl Doubts {
    pub fn periods(&self) -> &[Period] {
        &self.0
    }

    pub fn around(&self, moment: Timestamp) -> Option<Period> {
        self.0.iter().copied().find(|period| period.contains(moment))
    }

    /// Returns whether that put any new moment in doubt.
    pub fn add(&mut self, mut new: Period) -> bool {
        if self.0.iter().any(|known| known.first <= new.first && new.last <= known.last) {
            return false;
        }
        for touched in
            self.0.extract_if(.., |known| known.first <= new.last && new.first <= known.last).collect::<Vec<_>>()
        {
            new = Period { first: new.first.min(touched.first), last: new.last.max(touched.last) };
        }
        self.0.push(new);
        self.0.sort_unstable();

        if self.0.len() > PERIODS_MAX {
            self.close_a_gap();
        }
        true
    }

    /// Gives up the gap that is shortest for its age. Taking the oldest would let a burst of brief doubts swallow
    /// all the time since the doubt before them.
    fn close_a_gap(&mut self) {
        let latest = self.0[self.0.len() - 1].last;
        let worth = |place: &usize| {
            let (start, end) = (self.0[*place].last, self.0[*place + 1].first);
            (u128::from(end.0 - start.0) << 64) / u128::from(latest.0 - end.0).max(1)
        };
        let place = (0..self.0.len() - 1).min_by_key(worth).expect("the list is over its limit");
        self.0[place].last = self.0.remove(place + 1).last;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_in_doubt_stays_so_and_the_list_stays_short() {
        let period = |first, last| Period { first: Timestamp(first), last: Timestamp(last) };
        let mut doubts = Doubts::default();
        assert!(doubts.add(period(10, 20)) && doubts.add(period(30, 40)) && doubts.add(period(15, 35)));
        assert!(!doubts.add(period(12, 38)));
        assert_eq!(doubts.periods(), [period(10, 40)]);

        (1..100).for_each(|number| assert!(doubts.add(period(number * 100, number * 100 + 1))));
        assert_eq!(doubts.periods().len(), PERIODS_MAX);
        assert!([10, 100, 9901].iter().all(|moment| doubts.around(Timestamp(*moment)).is_some()));
        assert_eq!([9, 9850].map(|moment| doubts.around(Timestamp(moment))), [None; 2]);
    }

    #[test]
    fn a_burst_of_doubts_spares_the_time_before_it() {
        let brief = |first| Period { first: Timestamp(first), last: Timestamp(first + 1) };
        let mut doubts = Doubts::default();
        doubts.add(brief(0));
        (0..100).for_each(|number| assert!(doubts.add(brief(1_000_000 + number * 10))));
        assert_eq!(doubts.around(Timestamp(999_000)), None);
    }
}
