//! When a leader sends its next batch.
//!
//! A batch costs every replica a sync and some wake-ups, whatever it holds. Between nearby nodes it pays to keep one in
//! flight and let the next fill meanwhile. Between distant ones that would add a round trip, so batches overlap.

use std::time::Duration;

const NEARBY_ROUND_TRIP_MAX: Duration = Duration::from_millis(2);
/// Under load most batches take longer than the link alone would.
const NEARBY_REMEMBERED_FOR: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Pacing {
    /// The last record of a batch that is not visible yet, and when it left.
    in_flight: Option<(u64, Duration)>,
    nearby_until: Duration,
}

impl Pacing {
    /// `sent` and `visible` count this node's records.
    pub fn note(&mut self, sent: u64, visible: u64, now: impl Fn() -> Duration) {
        // A view change may have dropped the record.
        let landed = self.in_flight.take_if(|(last, _)| *last <= visible || *last > sent);
        if let Some((_, sent_at)) = landed.filter(|(_, sent_at)| now() < *sent_at + NEARBY_ROUND_TRIP_MAX) {
            self.nearby_until = sent_at + NEARBY_REMEMBERED_FOR;
        }
        if sent > visible {
            self.in_flight.get_or_insert_with(|| (sent, now()));
        }
    }

    pub fn holds_back(&self) -> bool {
        self.in_flight.is_some_and(|(_, sent_at)| sent_at < self.nearby_until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nearby_replicas_get_one_batch_at_a_time() {
        for (round_trip, is_held) in [(1, true), (50, false)] {
            let (mut pacing, at) = (Pacing::default(), |millis| move || Duration::from_millis(millis));
            pacing.note(1, 0, at(0));
            pacing.note(1, 1, at(round_trip));
            assert!(!pacing.holds_back());
            pacing.note(2, 1, at(100));
            assert_eq!(pacing.holds_back(), is_held);
            pacing.note(2, 2, at(150));
            pacing.note(3, 2, at(5000));
            assert!(!pacing.holds_back());
        }
    }
}
