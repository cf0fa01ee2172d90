//! Where a partition's groups of peers begin. It takes two bits for each row, so it stays in memory when the rows do not.

use smallvec::SmallVec;

const WORD_ROWS: usize = u64::BITS as usize;

#[derive(Default)]
pub struct Peers {
    words: SmallVec<[Word; 1]>,
    rows: usize,
    groups: usize,
}

struct Word {
    /// From the lowest, a bit for each row that begins a group.
    starts: u64,
    groups_before: usize,
}

impl Peers {
    /// The first row must begin a group.
    pub fn add_row(&mut self, begins_group: bool) {
        if self.rows.is_multiple_of(WORD_ROWS) {
            self.words.push(Word { starts: 0, groups_before: self.groups });
        }
        self.words[self.rows / WORD_ROWS].starts |= u64::from(begins_group) << (self.rows % WORD_ROWS);
        self.groups += usize::from(begins_group);
        self.rows += 1;
    }

    pub fn group_of(&self, row: usize) -> usize {
        let word = &self.words[row / WORD_ROWS];
        let up_to_row = word.starts << (WORD_ROWS - 1 - row % WORD_ROWS);
        word.groups_before + up_to_row.count_ones() as usize - 1
    }

    /// Past the last group, this is the end of the partition.
    pub fn group_start(&self, group: usize) -> usize {
        if group >= self.groups {
            return self.rows;
        }
        let number = self.words.partition_point(|word| word.groups_before <= group) - 1;
        let Word { mut starts, groups_before } = self.words[number];
        for _ in groups_before..group {
            // This clears the lowest bit that is set.
            starts &= starts - 1;
        }
        number * WORD_ROWS + starts.trailing_zeros() as usize
    }
}
