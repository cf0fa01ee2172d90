//! Reads of how large entity groups are, and how busy.

use super::{Answer, Operation, ShardServer};
use henge_base::{Oid, Timestamp};
use henge_replica::State;
use henge_storage::key::{group_of, table_of};
use henge_storage::versions::Scanner;
use henge_storage::{GroupKey, KeyRange, StorageEngine};
use serde::{Deserialize, Serialize};
use std::ops::ControlFlow;

const KEYS_PER_PAGE: usize = 20_000;

/// What one table or index has in one group, or a part of that.
#[derive(Serialize, Deserialize)]
pub struct Size {
    pub group: GroupKey,
    pub table: Oid,
    pub rows: u64,
    /// Of keys and values, without compression or history.
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct MeasureGroups {
    pub range: KeyRange,
    pub at: Timestamp,
}

impl Operation for MeasureGroups {
    /// In the order of their keys, with the part of the range that is left.
    type Output = (Vec<Size>, Option<KeyRange>);

    async fn serve(&self, server: &ShardServer) -> Answer<Self::Output> {
        let gate = |state: &mut State| server.require_ranges(state, std::slice::from_ref(&self.range), self.at, None);
        let measure = |engine: &dyn StorageEngine, ()| {
            let (mut sizes, mut keys) = (Vec::<Size>::new(), 0);
            let rest = Scanner::new(engine, self.at).scan(&self.range, false, |key, _, value| {
                if let Some(value) = value {
                    let (group, table, bytes) = (group_of(key), table_of(key), (key.len() + value.len()) as u64);
                    match sizes.last_mut().filter(|last| last.table == table && last.group.as_bytes() == group) {
                        Some(last) => (last.rows, last.bytes) = (last.rows + 1, last.bytes + bytes),
                        None => sizes.push(Size { group: GroupKey::from_bytes(group), table, rows: 1, bytes }),
                    }
                }
                keys += 1;
                if keys < KEYS_PER_PAGE { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            Ok((sizes, rest))
        };
        server.read_rows(gate, measure).await
    }
}

/// Asks one node how many reads of each group it has lately served, and how many commits to it it has led.
#[derive(Serialize, Deserialize)]
pub struct CountTraffic(pub Vec<GroupKey>);

impl Operation for CountTraffic {
    type Output = Vec<(u32, u32)>;

    async fn serve(&self, server: &ShardServer) -> Answer<Self::Output> {
        let traffic = &server.traffic;
        Ok(self.0.iter().map(|group| (traffic.reads.count(group), traffic.writes.count(group))).collect())
    }
}
