//! What a replica group's home does to bring its group in line with the latest configuration.
//!
//! Every step is judged afresh from the views and the directory, so it does not matter how many
//! configurations have passed, or where the last home got to.

use crate::migration::Migration;
use crate::recovery::drop_lost_members;
use crate::{MoveStatus, Node, Verification};
use futures::FutureExt;
use futures::future::join_all;
use henge_base::cluster::{Directory, Member, ReplicaKind};
use henge_base::{Gid, Result, ShardId};
use henge_entity::serve::GetView;
use henge_entity::{Db, Txn};
use henge_paxos::{Ballot, ConfigChange, Holding, View};
use henge_replica::Service;
use henge_storage::codec::encode_tagged;
use henge_storage::{Column, KeyRange};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::timeout;

const ROUND_EVERY: Duration = Duration::from_millis(100);
/// Longer than a schema change takes to commit, unless something has failed.
const CATALOG_AWAITED_FOR: Duration = Duration::from_secs(5);

/// Shards that move together share a view change at each end.
const SHARDS_PER_MIGRATION_MAX: usize = 8;

#[derive(Serialize, Deserialize)]
pub(super) enum ShardRequest {
    Status,
    /// Freeze these shards, if they are still served at these epochs and configured for `to`.
    Release {
        shards: Vec<(ShardId, u64)>,
        to: Gid,
    },
    /// These shards are frozen for the recipient, which must take them even if it no longer wants them.
    Offer(Vec<ShardId>),
    Verified(Verification),
    /// For the layer above.
    Question(Vec<u8>),
}

pub(super) struct Mover {
    pub db: Db,
    pub bytes_per_second: Option<u64>,
    pub moves: Mutex<Vec<MoveStatus>>,
    offered: Mutex<BTreeSet<ShardId>>,
}

type Views = BTreeMap<Gid, Arc<View>>;

impl Node {
    pub(super) async fn serve_shard(self, mover: Arc<Mover>, request: ShardRequest) -> Vec<u8> {
        match request {
            ShardRequest::Status => return encode_tagged(&self.status()),
            ShardRequest::Question(question) => return self.answer_question(&question),
            ShardRequest::Release { shards, to } => mover.release(shards, to).await,
            ShardRequest::Offer(shards) => mover.offered.lock().extend(shards),
            ShardRequest::Verified(found) => self.keep_verification(&found),
        }
        encode_tagged(&())
    }
}

impl Mover {
    pub fn start(db: Db, bytes_per_second: Option<u64>) -> Arc<Self> {
        let mover = Arc::new(Self { db, bytes_per_second, moves: Mutex::default(), offered: Mutex::default() });
        mover.db.env().spawn(mover.clone().keep_moving().boxed());
        mover
    }

    fn gid(&self) -> Gid {
        self.db.replica().identity.gid
    }

    async fn release(&self, mut shards: Vec<(ShardId, u64)>, to: Gid) {
        shards.retain(|(shard, _)| self.db.holds(*shard));
        if shards.is_empty() {
            return;
        }
        let Ok(Ok(catalog)) = timeout(CATALOG_AWAITED_FOR, self.db.current_catalog()).await else { return };
        let view = self.db.replica().view();
        shards.retain(|(shard, _)| catalog.directory.config.owner(*shard) == to && view.configuration.serves(*shard));
        if !shards.is_empty() {
            self.db.replica().reconfigure(ConfigChange::Release { shards, to }).await;
        }
    }

    async fn keep_moving(self: Arc<Self>) {
        let mut swept_in = None;
        loop {
            tokio::time::sleep(ROUND_EVERY).await;
            if self.db.is_housekeeper()
                && let Err(error) = self.round(&mut swept_in).await
            {
                tracing::debug!(%error, "cannot follow the configuration yet");
            }
        }
    }

    async fn round(&self, swept_in: &mut Option<Ballot>) -> Result<()> {
        let (gid, view) = (self.gid(), self.db.replica().view());
        // A retired group's catalog is not kept, and asking another for it ten times a second would be rude.
        let known = self.db.known_catalog();
        let is_expelled = |member: &Member| self.db.replica().inspect(|state| state.is_expelled(member.id));
        if known.is_kept_by(gid) && known.directory.members(gid).iter().any(is_expelled) {
            return drop_lost_members(&self.db).await;
        }
        let current = match known.is_kept_by(gid) {
            true => timeout(CATALOG_AWAITED_FOR, self.db.current_catalog()).await.ok().transpose()?,
            false => Some(known),
        };
        // Only its own copy speaks for this group. In any other, its GID may mean nodes that joined in its stead.
        let own_version = self.db.replica().inspect(|state| state.catalog_version());
        let Some(catalog) = current.filter(|catalog| !catalog.is_kept_by(gid) || catalog.version <= own_version) else {
            *swept_in = None;
            self.take_frozen_shards().await;
            return Ok(());
        };
        let directory = &catalog.directory;
        if catalog.is_kept_by(gid) && self.change_members(&view, directory.members(gid)).await {
            return Ok(());
        }

        let mut wanted = std::mem::take(&mut *self.offered.lock());
        wanted.extend(directory.config.assignments().filter(|(_, owner)| *owner == gid).map(|(shard, _)| shard));
        wanted.retain(|shard| !view.configuration.serves(*shard));
        let is_done_serving = directory.draining.contains_key(&gid) && view.configuration.served().count() == 1;
        if !wanted.is_empty() || frozen(&view).next().is_some() || is_done_serving {
            let views = self.survey(directory).await;
            self.see_off_released(&view, &views).await;
            if let Some(migration) = self.next_migration(&wanted, directory, &view, &views) {
                *swept_in = None;
                migration.run().await;
            } else if is_done_serving && frozen(&view).next().is_none() && *swept_in == Some(view.ballot) {
                self.retire(directory, &views).await?;
            }
        }
        let view = self.db.replica().view();
        if *swept_in != Some(view.ballot) && self.sweep(&view, directory).await? {
            *swept_in = Some(view.ballot);
        }
        Ok(())
    }

    /// For when the catalog is held up by a schema change, whose outcome may have to be decided in a frozen shard. A
    /// shard that was released to this group is its to take whatever the configuration says, so an old one will do.
    async fn take_frozen_shards(&self) {
        // A release names only a GID. A group that is leaving may have retired unawares, and lost its GID to other
        // nodes. One that is not leaving by its own copy cannot have, since each change is prepared in that copy.
        let (replica, known) = (self.db.replica(), self.db.known_catalog());
        let (directory, own_version) = (&known.directory, replica.inspect(|state| state.catalog_version()));
        let mut members = directory.config.groups.get(&self.gid()).into_iter().flatten();
        if known.version < own_version || members.all(|member| member.id != replica.identity.id) {
            return;
        }

        let (views, view) = (self.survey(directory).await, self.db.replica().view());
        let for_us = views.values().flat_map(|view| frozen(view)).filter(|(_, _, to)| *to == self.gid());
        let wanted = for_us.map(|(shard, ..)| shard).filter(|shard| !view.configuration.serves(*shard)).collect();
        if let Some(migration) = self.next_migration(&wanted, directory, &view, &views) {
            migration.run().await;
        }
    }

    /// The views of the other groups that answer.
    async fn survey(&self, directory: &Directory) -> Views {
        let others = directory.all().map(|(gid, _)| gid).filter(|gid| *gid != self.gid());
        let ask = |gid| async move { Some((gid, self.db.ask_group(gid, &GetView).await.ok()?)) };
        join_all(others.filter(|gid| self.db.seems_up(*gid)).map(ask)).await.into_iter().flatten().collect()
    }

    /// Takes one step towards the configured members, and returns whether it did. Newcomers catch up
    /// without a vote; then a joint view starts; then the old set is dropped.
    async fn change_members(&self, view: &View, configured: &[Member]) -> bool {
        let (replica, current) = (self.db.replica(), &view.configuration.members);
        let newcomers = configured.iter().filter(|new| current.iter().all(|member| member.id != new.id));
        let learners: Vec<_> = newcomers.map(|new| Member { kind: ReplicaKind::ReadOnly, ..new.clone() }).collect();
        let is_ready = |member: &Member| {
            // A member that only has a new address has nothing to catch up on.
            let is_same = |old: &Member| old.id == member.id && old.kind == member.kind;
            current.iter().any(is_same)
                || replica.inspect(|state| state.has_caught_up(replica.env.monotonic(), member.id))
        };
        let (members, outgoing) = if !view.configuration.outgoing.is_empty() {
            (current.clone(), Vec::new())
        } else if !learners.is_empty() {
            ([current.clone(), learners].concat(), Vec::new())
        } else if configured != current && configured.iter().all(is_ready) {
            (configured.to_vec(), current.clone())
        } else {
            return false;
        };
        replica.reconfigure(ConfigChange::Members { started: view.ballot, members, outgoing }).await;
        true
    }

    /// Notes the frozen shards that have a later owner, and reminds the others' next owners of them.
    async fn see_off_released(&self, view: &View, views: &Views) {
        let (mut taken, mut waiting) = (Vec::new(), BTreeMap::<Gid, Vec<ShardId>>::new());
        for (shard, epoch, to) in frozen(view) {
            match highest_claim(shard, views) {
                Some((_, claim)) if claim.epoch > epoch => taken.push((shard, epoch)),
                _ => waiting.entry(to).or_default().push(shard),
            }
        }
        for (to, shards) in waiting {
            if let Some(address) = views.get(&to).and_then(|view| self.db.address_of(view.home()?)) {
                self.db.replica().transport.tell(&address, Service::Shard, encode_tagged(&ShardRequest::Offer(shards)));
            }
        }
        if !taken.is_empty() {
            self.db.replica().reconfigure(ConfigChange::HandedOver { shards: taken }).await;
        }
    }

    /// Frozen shards come first, since no one can use them meanwhile.
    fn next_migration(
        &self,
        wanted: &BTreeSet<ShardId>,
        directory: &Directory,
        view: &View,
        views: &Views,
    ) -> Option<Migration<'_>> {
        let mut available = BTreeMap::<_, Vec<_>>::new();
        for &shard in wanted {
            let Some((donor, claim)) = highest_claim(shard, views) else { continue };
            let is_for_us =
                claim.released_to.unwrap_or(directory.config.owner(shard)) == self.gid() && !claim.is_handed_over;
            if is_for_us && view.configuration.shards.get(&shard).is_none_or(|own| own.epoch < claim.epoch) {
                available.entry((claim.released_to.is_none(), donor)).or_default().push((shard, claim.epoch));
            }
        }
        let ((_, donor), mut shards) = available.pop_first()?;
        shards.truncate(SHARDS_PER_MIGRATION_MAX);
        Some(Migration::new(self, view.home_since, donor, views[&donor].clone(), shards))
    }

    /// Deletes shards that have been handed over, and what is left of copies that were given up.
    async fn sweep(&self, view: &View, directory: &Directory) -> Result<bool> {
        for (shard, _) in directory.config.assignments() {
            let is_unneeded = view.configuration.shards.get(&shard).is_none_or(|holding| holding.is_handed_over);
            if is_unneeded
                && self.has_anything_of(shard)?
                && Migration::wipe(self.db.replica(), view.home_since, shard).await.is_none()
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn has_anything_of(&self, shard: ShardId) -> Result<bool> {
        let range = KeyRange::whole_shard(shard);
        for column in [Column::Rows, Column::Groups] {
            let mut cursor = self.db.replica().engine.cursor(column);
            cursor.seek(&range.start);
            if cursor.pair()?.is_some_and(|(key, _)| range.spans(key)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Stops being needed for changes to the catalog, once no one has a shard frozen for this group.
    async fn retire(&self, directory: &Directory, views: &Views) -> Result<()> {
        let gid = self.gid();
        let owes_us_nothing = |other| views.get(&other).is_some_and(|view| frozen(view).all(|(_, _, to)| to != gid));
        if !directory.active().filter(|other| *other != gid).all(owes_us_nothing) {
            return Ok(());
        }
        let retire = |txn: Txn| async move {
            txn.lock_catalog().await?;
            let mut latest = txn.directory();
            if latest.config.num == directory.config.num
                && let Some(members) = latest.draining.remove(&gid)
            {
                txn.archive_schemas().await?;
                latest.retired.insert(gid, members);
                txn.set_directory(latest);
            }
            Ok(())
        };
        self.db.transact(retire).await
    }
}

/// The shards that are released and not yet known to be taken, with their epochs and next owners.
fn frozen(view: &View) -> impl Iterator<Item = (ShardId, u64, Gid)> + '_ {
    let pending = view.configuration.shards.iter().filter(|(_, holding)| !holding.is_handed_over);
    pending.filter_map(|(shard, holding)| Some((*shard, holding.epoch, holding.released_to?)))
}

fn highest_claim(shard: ShardId, views: &Views) -> Option<(Gid, Holding)> {
    let claims = views.iter().filter_map(|(gid, view)| Some((*gid, *view.configuration.shards.get(&shard)?)));
    claims.max_by_key(|(_, claim)| claim.epoch)
}
