//! Keeps long statements from holding the threads that also answer other clients.
//!
//! Operators pause after so many rows. That is not enough when rows are dear, so a clock also ends a statement's
//! [`Turn`]; and a step that cannot pause, such as parsing a long text, runs [`run_blocking`]. The simulator starts no clock
//! and has one thread, so neither affects it.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use tokio::runtime::{Handle, RuntimeFlavor};

const TICK: Duration = Duration::from_millis(10);
/// With one, a short statement would lose its turn whenever it happened to span a tick.
const TICKS_PER_TURN: u32 = 2;

/// Work on less than this much text, or on fewer items, ends within a turn or so.
pub const LONG_TEXT_BYTES: usize = 64 << 10;
pub const MANY_ITEMS: usize = 16 << 10;

static TICKS: AtomicU32 = AtomicU32::new(0);

/// Reading the system's clock for each row would cost as much as most rows do.
pub fn start_clock() {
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
