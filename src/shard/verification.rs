//! Comparing replicas, and keeping the latest findings at every node.

use crate::Node;
use crate::mover::ShardRequest;
use futures::future::join_all;
use henge_base::cluster::ReplicaKind;
use henge_base::{NodeId, Result, ShardId, Timestamp};
use henge_entity::serve::{Checksum, GetView, Refusal};
use henge_entity::{Db, Txn, TxnOptions};
use henge_replica::Service;
use henge_storage::codec::{decode, encode_tagged};
use henge_storage::{Batch, Column, KeyRange};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::time::Duration;

const VERIFICATION: &[u8] = b"verification";
const CHECKSUM_TRIES: usize = 20;
/// Gives a replica that has missed a message the time to fetch it.
const CHECKSUM_RETRY_AFTER: Duration = Duration::from_millis(25);
const FINDINGS_KEPT_MAX: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Verification {
    /// Microseconds since 1970.
    pub finished_at: u64,
    pub differences: Vec<String>,
    /// What could not be compared, and why.
    pub unchecked: Vec<String>,
}

async fn snapshot(db: &Db) -> Result<Txn> {
    let txn = db.begin(TxnOptions { read_only: true, ..TxnOptions::default() });
    txn.begin_statement().await?;
    Ok(txn)
}

impl Node {
    /// Compares every replica's checksum of every shard, at full speed. Returns all that is amiss.
    pub async fn verify_replicas(&self) -> Result<Vec<String>> {
        let Verification { differences, unchecked, .. } = self.compare_replicas(0).await?;
        Ok([differences, unchecked].concat())
    }

    /// After each stretch of a shard, it rests for `rest_factor` times as long as that took.
    pub async fn compare_replicas(&self, rest_factor: u32) -> Result<Verification> {
        let (db, mut found) = (self.db()?, Verification::default());
        for gid in snapshot(&db).await?.directory().active() {
            let view = db.ask_group(gid, &GetView).await?;
            let mut members = view.configuration.members.clone();
            members.retain(|member| member.kind != ReplicaKind::Witness);

            for shard in view.configuration.served() {
                // Each shard has a time of its own, so that a slow pass does not outlast the retention.
                let at = snapshot(&db).await?.read_timestamp().await?;
                let sums =
                    join_all(members.iter().map(|member| checksum(&db, member.id, shard, at, rest_factor))).await;
                let mut answered = members.iter().zip(&sums).map(|(member, sum)| (&member.address, sum));
                for (address, _) in answered.clone().filter(|(_, sum)| sum.is_none()) {
                    found.unchecked.push(format!(
                        "{address} did not give a checksum of shard {}: it is down or behind, or the shard is moving \
                         or has a tenant that is being erased",
                        shard.0
                    ));
                }
                if let Some((first, sum)) = answered.by_ref().find(|(_, sum)| sum.is_some()) {
                    let differing = answered.filter(|(_, other)| other.is_some() && *other != sum);
                    let describe = |(address, _)| format!("shard {} differs between {first} and {address}", shard.0);
                    found.differences.extend(differing.map(describe));
                }

                // One complaint about a silent node is enough.
                members.retain(|member| !db.suspects(member.id));
            }
        }
        Ok(found)
    }

    /// The latest that any node has told this one of.
    pub fn last_verification(&self) -> Option<Verification> {
        decode(&self.0.engine.get(Column::Meta, VERIFICATION).ok()??).ok()
    }

    /// Tells every node of a verification that has just ended.
    pub fn publish_verification(&self, mut found: Verification) -> Result<()> {
        let db = self.db()?;
        found.finished_at = db.env().wall_micros();

        // A pass that had to skip something cannot show that an earlier difference has gone.
        if found.differences.is_empty() && !found.unchecked.is_empty() {
            found.differences = self.last_verification().unwrap_or_default().differences;
        }
        found.differences.truncate(FINDINGS_KEPT_MAX);
        found.unchecked.truncate(FINDINGS_KEPT_MAX);

        let (directory, request) = (&db.known_catalog().directory, ShardRequest::Verified(found.clone()));
        let members = directory.active().flat_map(|gid| directory.members(gid));
        for member in members.filter(|member| member.id != db.replica().identity.id) {
            self.0.transport.tell(&member.address, Service::Shard, encode_tagged(&request));
        }
        self.keep_verification(&found);
        Ok(())
    }

    pub(super) fn keep_verification(&self, found: &Verification) {
        let mut batch = Batch::default();
        batch.put(Column::Meta, &[VERIFICATION], &[&encode_tagged(found)]);
        if let (Err(error), Ok(db)) = (self.0.engine.write(batch), self.db()) {
            db.replica().report_damage(&error);
        }
    }
}

/// One checksum for each stretch of the shard.
async fn checksum(db: &Db, node: NodeId, shard: ShardId, at: Timestamp, rest_factor: u32) -> Option<Vec<u64>> {
    let dropped: BTreeSet<_> = db.known_catalog().dropped.iter().map(|(table, _)| *table).collect();
    let mut request = Checksum { range: KeyRange::whole_shard(shard), at, dropped };
    let (mut sums, mut tries) = (Vec::new(), 0);
    loop {
        let began = db.env().monotonic();
        let answer = db.ask_node(node, &request).await;
        match rest_factor > 0 && answer.is_ok() {
            true => tokio::time::sleep((db.env().monotonic() - began) * rest_factor).await,
            false => tokio::task::yield_now().await,
        }

        match answer {
            Ok((sum, None)) => return Some([sums, vec![sum]].concat()),
            Ok((sum, Some(rest))) => {
                sums.push(sum);
                request.range = rest;
            }
            Err(Refusal::Busy | Refusal::NotReady) if tries < CHECKSUM_TRIES => {
                tries += 1;
                tokio::time::sleep(CHECKSUM_RETRY_AFTER).await;
            }
            Err(_) => return None,
        }
    }
}
