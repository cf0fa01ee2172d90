//! Estimating the room that tables take.
//!
//! The tables of one root are interleaved, and the store knows only the room of a range of keys. So a small range is
//! counted key by key, and a large one is divided among its tables as its beginning is.

use super::{Answer, Halt, Operation, ShardServer};
use crate::Db;
use futures::future::BoxFuture;
use henge_base::{Oid, Result, ShardId};
use henge_replica::State;
use henge_storage::key::{group_of, prefix_end, table_of};
use henge_storage::versions::TIMESTAMP_BYTES;
use henge_storage::{Column, GroupKey, StorageEngine};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// After so many keys of one table in one group, or eight times as many in all, the store is asked about the rest.
const RUN_KEYS_MAX: usize = 512;
const SAMPLE_KEYS_MAX: usize = 8 * RUN_KEYS_MAX;

/// Bytes, by the `table` id of the keys.
pub type Sizes = BTreeMap<Oid, u64>;

/// The rows under a root in some shards, with their old versions, at one replica.
#[derive(Serialize, Deserialize)]
pub struct Measure {
    root: Oid,
    shards: Vec<ShardId>,
}

impl Operation for Measure {
    type Output = Sizes;

    async fn serve(&self, server: &ShardServer) -> Answer<Sizes> {
        let (mut sizes, began) = (Sizes::new(), server.replica.inspect(|state| state.clock()));
        for &shard in &self.shards {
            let range = GroupKey::in_shard(shard, self.root, &[]).range();
            // A commit that has been answered may still be intents. A large one is answered only at its end.
            let gate = |state: &mut State| {
                server.require_shard(state, shard)?;
                let mut intents = state.intents().in_range(&range).map(|claim| claim.intent);
                let earlier = intents.find(|intent| intent.prepared_at <= began && !intent.is_table_intent());
                earlier.map_or(Ok(()), |intent| Err(Halt::behind(&intent.group)))
            };
            for column in [Column::Rows, Column::History] {
                let measure = |engine: &dyn StorageEngine, ()| Ok(measure(engine, column, &range.start, &range.end)?);
                add(&mut sizes, server.read_rows(gate, measure).await?);
            }
            tokio::task::yield_now().await;
        }
        Ok(sizes)
    }
}

fn add(sizes: &mut Sizes, more: Sizes) {
    more.into_iter().for_each(|(table, bytes)| *sizes.entry(table).or_default() += bytes);
}

/// The store does not know the room of keys that are only in memory. There are only so many, and they are counted.
fn measure(engine: &dyn StorageEngine, column: Column, start: &[u8], end: &[u8]) -> Result<Sizes> {
    let (mut sizes, mut cursor) = (Sizes::new(), engine.cursor(column));
    let (mut run, mut keys_in_run, mut keys) = (Vec::new(), 0, 0);
    cursor.seek(start);
    while let Some((stored_key, value)) = cursor.pair()?.filter(|(key, _)| *key < end) {
        let key = &stored_key[..stored_key.len() - if column == Column::History { TIMESTAMP_BYTES } else { 0 }];
        let prefix = &key[..group_of(key).len() + size_of::<Oid>()];
        if prefix != run {
            (run, keys_in_run) = (prefix.to_vec(), 0);
        }
        (keys, keys_in_run) = (keys + 1, keys_in_run + 1);
        let bytes = sizes.entry(table_of(key)).or_default();
        *bytes += (stored_key.len() + value.len()) as u64;

        if keys_in_run % RUN_KEYS_MAX == 0
            && let Some(run_end) = prefix_end(&run)
            && let rest @ 1.. = engine.size(column, stored_key, &run_end)
        {
            *bytes += rest;
            cursor.seek(&run_end);
        } else if keys % SAMPLE_KEYS_MAX == 1
            && keys > 1
            && let rest @ 1.. = engine.size(column, stored_key, end)
        {
            let sampled: u64 = sizes.values().sum();
            sizes.values_mut().for_each(|bytes| *bytes += (*bytes as f64 / sampled as f64 * rest as f64) as u64);
            break;
        } else {
            cursor.next();
        }
    }
    Ok(sizes)
}

impl Db {
    /// About how much room the tables and indexes under a root take, in one replica of each shard.
    pub fn measure(&self, root: Oid) -> BoxFuture<'_, Result<Sizes>> {
        Box::pin(async move {
            let (mut sizes, shards) = (Sizes::new(), Vec::from_iter(self.data_shards()));
            let request = |batch: &[usize]| Measure { root, shards: batch.iter().map(|&item| shards[item]).collect() };
            for (_, found) in self.gather(shards.len(), |item| shards[item], request).await? {
                add(&mut sizes, found);
            }
            Ok(sizes)
        })
    }
}
