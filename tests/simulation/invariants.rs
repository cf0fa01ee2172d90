//! Checks that look inside the nodes while they run.

use crate::world::World;
use henge_base::cluster::ReplicaKind;
use henge_base::{Gid, ShardId};
use henge_storage::{Column, KeyRange, StorageEngine};
use std::collections::BTreeMap;

/// The one history that every replica must agree with.
#[derive(Default)]
pub struct Agreed {
    entries: BTreeMap<Vec<u8>, Vec<u8>>,
    owners: BTreeMap<(ShardId, u64), Gid>,
}

impl Agreed {
    /// One value per group and position, on every disk, for ever.
    pub fn check_logs(&mut self, world: &World) -> Result<(), String> {
        if world.state().rewrites_logs {
            return Ok(());
        }
        if std::mem::take(&mut world.state().has_lost_writes) {
            self.entries.clear();
        }
        for machine in world.machines() {
            let disk = world.state().machines[machine].disk.clone();
            let mut cursor = disk.cursor(Column::Journal);
            cursor.seek(&[]);
            while let Some((position, entry)) = cursor.pair().unwrap() {
                match self.entries.get(position) {
                    Some(agreed) if agreed != entry => {
                        return Err(format!("m{machine} has another entry at {position:x?}"));
                    }
                    Some(_) => {}
                    None => drop(self.entries.insert(position.to_vec(), entry.to_vec())),
                }
                cursor.next();
            }
        }
        Ok(())
    }

    /// At most one replica group serves a shard, at any moment and in any epoch.
    pub fn check_owners(&mut self, world: &World) -> Result<(), String> {
        let mut serving = BTreeMap::new();
        for db in world.machines().filter_map(|machine| world.db(machine)) {
            let now = db.env().monotonic();
            let (view, is_leased) = db.replica().inspect(|state| (state.view().clone(), state.is_leased(now)));
            let (configuration, gid) = (&view.configuration, db.replica().identity.gid);
            for shard in configuration.served().filter(|_| is_leased) {
                let epoch = configuration.shards[&shard].epoch;
                if *serving.entry(shard).or_insert(gid) != gid
                    || *self.owners.entry((shard, epoch)).or_insert(gid) != gid
                {
                    return Err(format!("two replica groups serve {shard:?}"));
                }
            }
        }
        Ok(())
    }
}

/// What a member still holds that a quiet cluster should have cleared away.
pub fn leftovers(world: &World) -> Option<String> {
    for (machine, db) in world.machines().filter_map(|machine| Some((machine, world.db(machine)?))) {
        let (view, directory) = (db.replica().view(), &db.known_catalog().directory);
        let is_quarantined = db.replica().inspect(|state| state.quarantine().is_some());
        if is_quarantined || directory.member(db.replica().identity.id).is_none() {
            continue;
        }
        if !db.replica().inspect(|state| state.intents().is_empty()) {
            return Some(format!("m{machine} still has prepared writes"));
        }
        if db.replica().engine.size(Column::Chunks, &[], &[0xff, 0xff]) > 0 {
            return Some(format!("m{machine} still has chunks of a large commit"));
        }
        for (shard, _) in directory.config.assignments() {
            let (mut cursor, range) = (db.replica().engine.cursor(Column::Rows), KeyRange::whole_shard(shard));
            cursor.seek(&range.start);
            let should_have_rows =
                view.configuration.serves(shard) && db.replica().identity.kind != ReplicaKind::Witness;
            if !should_have_rows && cursor.pair().unwrap().is_some_and(|(key, _)| range.spans(key)) {
                return Some(format!("m{machine} keeps rows of {shard:?}"));
            }
        }
    }
    None
}
