//! The bound on what a node's queries and transactions hold together.
//!
//! It counts whole mebibytes, rounded down, so small statements never touch it and work even when it is empty.

use crate::{Result, err};
use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Cheap to clone.
#[derive(Clone, Debug)]
pub struct MemoryPool(Arc<Semaphore>);

/// One holder's part of a pool, which goes back when this is dropped.
#[derive(Default)]
pub struct Share(Option<OwnedSemaphorePermit>);

pub fn units(bytes: usize) -> usize {
    bytes >> 20
}

impl MemoryPool {
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(Semaphore::new(units(bytes))))
    }

    /// Makes `share` stand for `bytes`. It refuses rather than waits, since holders that wait for more deadlock.
    #[inline]
    pub fn resize(&self, share: &mut Share, bytes: usize) -> Result<()> {
        share.shrink_to(bytes);
        match units(bytes) - share.units() {
            0 => Ok(()),
            missing => self.grow(share, missing),
        }
    }

    #[cold]
    fn grow(&self, share: &mut Share, units: usize) -> Result<()> {
        let mut more = self.0.clone().try_acquire_many_owned(units.try_into().unwrap_or(u32::MAX)).map_err(|_| {
            err!(OUT_OF_MEMORY, "this node's queries and transactions together exceed their memory")
                .with_hint("Try again later, or raise --total-memory-mb.")
        })?;
        share.0.take().into_iter().for_each(|held| more.merge(held));
        share.0 = Some(more);
        Ok(())
    }
}

impl Share {
    fn units(&self) -> usize {
        self.0.as_ref().map_or(0, OwnedSemaphorePermit::num_permits)
    }

    #[inline]
    pub fn shrink_to(&mut self, bytes: usize) {
        if let Some(held) = self.0.as_mut().filter(|held| held.num_permits() > units(bytes)) {
            drop(held.split(held.num_permits() - units(bytes)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    #[test]
    fn a_share_is_granted_exactly_when_the_sum_fits() {
        let (pool, mut random) = (MemoryPool::new(20 << 20), SmallRng::seed_from_u64(1));
        let (mut shares, mut held) = (<[Share; 4]>::default(), [0; 4]);
        for _ in 0..2000 {
            let (holder, bytes) = (random.random_range(0..4), random.random_range(0..12 << 20));
            let fits = held.iter().sum::<usize>() - held[holder] + (bytes >> 20) <= 20;
            assert_eq!(pool.resize(&mut shares[holder], bytes).is_ok(), fits);
            if fits {
                held[holder] = bytes >> 20;
            }
            if random.random_bool(0.1) {
                (shares[holder], held[holder]) = (Share::default(), 0);
            }
        }
    }
}
