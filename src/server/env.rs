//! The real world behind [`Env`]: the system's clocks, tokio, TCP and scratch files.

use crate::peer::Outbound;
use crate::scratch::{self, DiskFile};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use henge_base::Result;
use henge_base::env::{Env, Lane};
use henge_base::scratch::ScratchFile;
use rustix::time::{ClockId, clock_gettime};
use std::cell::Cell;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use tokio::runtime::Handle;

/// Leases need a clock that goes on while the machine is suspended.
#[cfg(target_os = "linux")]
const LEASE_CLOCK: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const LEASE_CLOCK: ClockId = ClockId::Monotonic;

thread_local! {
    /// Such a thread writes its frames to their sockets itself, which saves waking another.
    static FLUSHES: Cell<bool> = const { Cell::new(false) };
}

pub struct SystemEnv {
    runtime: Handle,
    peer_runtime: Handle,
    outbound: Outbound,
    data: PathBuf,
}

impl SystemEnv {
    pub fn new(outbound: Outbound, peer_runtime: Handle, data: PathBuf) -> Self {
        let runtimes = [Handle::current(), peer_runtime.clone()];
        std::thread::spawn(|| keep_a_worker_listening(runtimes));
        Self { runtime: Handle::current(), peer_runtime, outbound, data }
    }
}

/// While the worker that last polled tokio's sockets and timers is busy with one long task, the idle ones
/// sleep through them. Waking one now and then keeps the other connections going.
fn keep_a_worker_listening(runtimes: [Handle; 2]) {
    loop {
        std::thread::sleep(Duration::from_millis(50));
        runtimes.iter().for_each(|runtime| drop(runtime.spawn(async {})));
    }
}

impl Env for SystemEnv {
    fn monotonic(&self) -> Duration {
        let now = clock_gettime(LEASE_CLOCK);
        Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
    }

    fn wall_micros(&self) -> u64 {
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.runtime.spawn(exit_on_panic(task));
    }

    fn spawn_urgent(&self, task: BoxFuture<'static, ()>) {
        self.peer_runtime.spawn(exit_on_panic(task));
    }

    fn spawn_blocking(&self, task: BoxFuture<'static, ()>) {
        let runtime = self.runtime.clone();
        std::thread::spawn(move || {
            FLUSHES.set(true);
            runtime.block_on(exit_on_panic(task));
        });
    }

    fn scratch_file(&self) -> Result<Arc<dyn ScratchFile>> {
        Ok(Arc::new(DiskFile::create(&self.data)?))
    }

    fn free_disk_bytes(&self) -> u64 {
        scratch::free_bytes(&self.data)
    }

    fn flush(&self) {
        self.outbound.flush();
    }

    fn send(&self, address: &str, lane: Lane, frame: Bytes) {
        if lane == Lane::Log && FLUSHES.get() {
            self.outbound.hold_for_flush(address, frame);
        } else {
            self.outbound.send(address, lane, frame);
        }
    }
}

/// A node that has lost one of its tasks must not go on as if it were whole.
async fn exit_on_panic(task: BoxFuture<'static, ()>) {
    if AssertUnwindSafe(task).catch_unwind().await.is_err() {
        tracing::error!("stopping after an internal error");
        super::exit(1);
    }
}
