//! A one-node cluster in memory, for tests of the layers above.

use crate::{Db, DecodeMetadata};
use bytes::Bytes;
use futures::future::BoxFuture;
use henge_base::Env;
use henge_base::cluster::{Directory, Member, ReplicaKind};
use henge_base::env::Lane;
use henge_paxos::View;
use henge_replica::{Identity, Replica, ReplicaOptions, Transport};
use henge_storage::{MemoryEngine, StorageEngine};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

const SHARD_COUNT: u16 = 4;

struct Alone(Instant);

impl Env for Alone {
    fn monotonic(&self) -> Duration {
        self.0.elapsed()
    }

    fn wall_micros(&self) -> u64 {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }

    fn send(&self, _address: &str, _lane: Lane, _frame: Bytes) {}
}

impl Db {
    /// Runs on the current tokio runtime.
    pub async fn in_memory(decode_metadata: DecodeMetadata) -> Self {
        Self::alone_on(Arc::new(MemoryEngine::default()), Duration::from_secs(24 * 3600), decode_metadata)
    }

    /// Likewise on an empty store of the caller's.
    pub fn alone_on(engine: Arc<dyn StorageEngine>, retention: Duration, decode_metadata: DecodeMetadata) -> Self {
        let member = Member { id: 1, address: "memory".into(), site: "local".into(), kind: ReplicaKind::Full };
        let directory = Directory::first(vec![member.clone()], SHARD_COUNT);
        let transport = Arc::new(Transport::new(Arc::new(Alone(Instant::now()))));
        let options = ReplicaOptions { retention, log_kept_for: Duration::from_secs(10) };
        let view = View::first(1, &directory);
        Replica::create(&*engine, &Identity::new(1, 1, &member, directory), &view).expect("memory does not fail");
        let replica = Replica::open(engine, transport, options).ok().flatten().expect("the store was just created");
        Self::start(replica, &member.site, decode_metadata).expect("a new catalog loads")
    }
}
