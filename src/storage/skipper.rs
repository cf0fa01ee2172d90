//! One scan's use of [`DeletedRanges`]: it jumps over the tombstones that are known, and reports those that are not.

use crate::deleted::Place;
use crate::{DeletedRanges, KeyRange};
use henge_base::Timestamp;

/// Fewer tombstones in a row are not worth a segment, unless they lengthen one.
const STRETCH_MIN: usize = 8;

pub(crate) struct Skipper<'a> {
    known: &'a DeletedRanges,
    place: Place,
    reverse: bool,
    /// Later tombstones count as rows.
    through: Timestamp,
    writes_seen: u64,

    /// Where the present stretch of tombstones began, in the direction of the scan, and where it has got to. Each is
    /// the bound of a half-open range.
    from: Vec<u8>,
    to: Vec<u8>,
    stepped: usize,
    newest: Timestamp,
    follows_jump: bool,
}

/// The bound just before `key`, or just after it.
fn set_bound(bound: &mut Vec<u8>, key: &[u8], is_after: bool) {
    bound.clear();
    bound.extend_from_slice(key);
    bound.extend(is_after.then_some(0));
}

impl<'a> Skipper<'a> {
    pub fn new(
        known: &'a DeletedRanges,
        range: &KeyRange,
        reverse: bool,
        through: Timestamp,
        writes_seen: u64,
    ) -> Self {
        Self {
            known,
            place: (range.shard(), range.table),
            reverse,
            through,
            writes_seen,
            from: Vec::new(),
            to: Vec::new(),
            stepped: 0,
            newest: Timestamp::ZERO,
            follows_jump: false,
        }
    }

    /// Call it for each key of the table in turn. It may give a bound to seek to, instead of visiting the key.
    #[inline]
    pub fn meet(&mut self, key: &[u8], written_at: Timestamp, is_tombstone: bool) -> Option<&[u8]> {
        if is_tombstone && written_at <= self.through {
            return self.meet_tombstone(key, written_at);
        }
        if self.stepped > 0 || self.follows_jump {
            self.end_stretch();
        }
        None
    }

    fn meet_tombstone(&mut self, key: &[u8], written_at: Timestamp) -> Option<&[u8]> {
        self.newest = self.newest.max(written_at);
        let Some(target) = self.known.skip(self.place, key, self.reverse, self.through) else {
            if self.stepped == 0 && !self.follows_jump {
                set_bound(&mut self.from, key, self.reverse);
            }
            set_bound(&mut self.to, key, !self.reverse);
            self.stepped += 1;
            return None;
        };

        // What lies between the last row or jump and this key joins the segment, even if it is empty.
        if self.stepped > 0 || self.follows_jump {
            set_bound(&mut self.to, key, self.reverse);
            self.report();
        }
        self.from = target;
        self.stepped = 0;
        self.newest = Timestamp::ZERO;
        self.follows_jump = true;
        Some(&self.from)
    }

    fn end_stretch(&mut self) {
        if self.stepped >= if self.follows_jump { 1 } else { STRETCH_MIN } {
            self.report();
        }
        self.stepped = 0;
        self.newest = Timestamp::ZERO;
        self.follows_jump = false;
    }

    fn report(&mut self) {
        let (from, to) = (std::mem::take(&mut self.from), std::mem::take(&mut self.to));
        let (start, end) = if self.reverse { (to, from) } else { (from, to) };
        self.known.report(self.place, start, end, self.newest, self.writes_seen);
    }
}

/// However the scan ends, what it has stepped over was there.
impl Drop for Skipper<'_> {
    fn drop(&mut self) {
        self.end_stretch();
    }
}
