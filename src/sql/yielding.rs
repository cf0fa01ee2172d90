//! Keeps long statements from holding the threads that also answer other clients.
//!
//! Operators pause after so many rows. That is not enough when rows are dear, so a clock also ends a statement's
//! [`Turn`]; and a step that cannot pause, such as parsing a long text, runs [`run_blocking`]. The simulator starts no clock
//! and has one thread, so neither affects it.
//!
//! A large scan reads on other cores through [`Helpers`]. All scans share one pool of them, so a short statement waits
//! behind no more than that many, each for one turn at most.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tokio::runtime::{Handle, RuntimeFlavor};

const TICK: Duration = Duration::from_millis(10);
/// With one, a short statement would lose its turn whenever it happened to span a tick.
const TICKS_PER_TURN: u32 = 2;

/// Work on less than this much text, or on fewer items, ends within a turn or so.
pub const LONG_TEXT_BYTES: usize = 64 << 10;
pub const MANY_ITEMS: usize = 16 << 10;

/// Helpers also hide the wait for other replica groups, so even a small machine has so many.
const HELPERS_MIN: usize = 3;

static TICKS: AtomicU32 = AtomicU32::new(0);
/// The simulator has no pool, since its nodes share a process and its runs must repeat.
static IDLE_HELPERS: OnceLock<AtomicUsize> = OnceLock::new();

/// Reading the system's clock for each row would cost as much as most rows do.
/// The clock comes with a pool that has a helper for each core but one.
pub fn start_clock() {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    IDLE_HELPERS.get_or_init(|| AtomicUsize::new(HELPERS_MIN.max(cores - 1)));
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(TICK);
            TICKS.fetch_add(1, Relaxed);
        }
    });
}

/// The tick at which a statement last let others run.
pub struct Turn(AtomicU32);

impl Turn {
    pub fn begin() -> Self {
        Self(TICKS.load(Relaxed).into())
    }

    #[inline]
    pub fn is_over(&self) -> bool {
        TICKS.load(Relaxed).wrapping_sub(self.0.load(Relaxed)) >= TICKS_PER_TURN
    }

    pub async fn pass(&self) {
        tokio::task::yield_now().await;
        self.0.store(TICKS.load(Relaxed), Relaxed);
    }
}

/// The right to run so many tasks beside a statement's own, until this is dropped.
pub struct Helpers(usize);

impl Helpers {
    /// Takes those that are idle, up to `wanted`.
    pub fn take(wanted: usize) -> Self {
        let Some(pool) = IDLE_HELPERS.get() else { return Self(wanted.min(HELPERS_MIN)) };
        let (Ok(idle) | Err(idle)) = pool.fetch_update(Relaxed, Relaxed, |idle| Some(idle.saturating_sub(wanted)));
        Self(idle.min(wanted))
    }

    pub fn count(&self) -> usize {
        self.0
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        if let Some(pool) = IDLE_HELPERS.get() {
            pool.fetch_add(self.0, Relaxed);
        }
    }
}

/// Runs `work`. If it `is_long`, another thread takes over this one's other tasks meanwhile.
#[inline]
pub fn run_blocking<T>(is_long: bool, work: impl FnOnce() -> T) -> T {
    if !is_long {
        return work();
    }
    let (mut work, mut result) = (Some(work), None);
    hand_over_during(&mut || result = work.take().map(|work| work()));
    result.expect("the work has run")
}

#[cold]
fn hand_over_during(work: &mut dyn FnMut()) {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}
