//! A disk whose syncs take time, stall or fail.

use crate::world::{World, sleep};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use henge_base::{Error, Result, SqlState};
use henge_storage::expiry::Expiry;
use henge_storage::{Batch, Column, Cursor, Export, MemoryEngine, StorageEngine};
use std::sync::Arc;

pub const INJECTED_FAILURE: &str = "injected fsync failure";

pub struct Disk {
    pub memory: MemoryEngine,
    pub world: Arc<World>,
    pub machine: usize,
}

impl StorageEngine for Disk {
    fn sync(&self) -> BoxFuture<'static, Result<()>> {
        let (memory, world, machine, mark) =
            (self.memory.clone(), self.world.clone(), self.machine, self.memory.written());
        let sync = async move {
            let added_ms = world.state().machines[machine].added_sync_ms;
            sleep(world.pick(1..=world.climate.sync_ms_max) + added_ms).await;
            while world.state().machines[machine].is_disk_stalled {
                sleep(10).await;
            }
            if std::mem::take(&mut world.state().machines[machine].fails_next_sync) {
                return Err(Error::new(SqlState::IO_ERROR, INJECTED_FAILURE));
            }
            memory.sync_through(mark);
            Ok(())
        };
        sync.boxed()
    }

    fn get(&self, column: Column, key: &[u8]) -> Result<Option<Bytes>> {
        self.memory.get(column, key)
    }

    fn cursor(&self, column: Column) -> Box<dyn Cursor + '_> {
        self.memory.cursor(column)
    }

    fn write(&self, batch: Batch) -> Result<()> {
        self.memory.write(batch)
    }

    fn export(&self, ranges: Vec<(Vec<u8>, Vec<u8>)>) -> Export {
        self.memory.export(ranges)
    }

    fn expire(&self, expiry: Expiry) {
        self.memory.expire(expiry);
    }

    fn size(&self, column: Column, start: &[u8], end: &[u8]) -> u64 {
        self.memory.size(column, start, end)
    }
}
