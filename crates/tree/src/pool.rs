//! Sharing one copy of values that many objects have in common.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;

/// Below this many values a sweep is not worth its time.
const SMALLEST_SWEEP: usize = 256;

/// Hands out one `Arc` for equal values. Those no longer in use are dropped whenever the pool has
/// doubled, so it holds at most twice what was in use at the last sweep.
pub(crate) struct Pool<T>(Mutex<Contents<T>>);

struct Contents<T> {
    values: HashSet<Arc<T>>,
    sweep_at: usize,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(Mutex::new(Contents {
            values: HashSet::new(),
            sweep_at: SMALLEST_SWEEP,
        }))
    }
}

impl<T: Hash + Eq> Pool<T> {
    pub(crate) fn share(&self, value: T) -> Arc<T> {
        let mut pool = self.0.lock();
        if let Some(shared) = pool.values.get(&value) {
            return Arc::clone(shared);
        }
        if pool.values.len() >= pool.sweep_at {
            pool.values.retain(|shared| Arc::strong_count(shared) > 1);
            pool.sweep_at = SMALLEST_SWEEP.max(pool.values.len() * 2);
        }
        let shared = Arc::new(value);
        pool.values.insert(Arc::clone(&shared));
        shared
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_in_use_are_shared_and_the_rest_forgotten() {
        let pool = Pool::default();
        let kept = pool.share(0);
        for passing in 1..10_000 {
            pool.share(passing);
        }
        assert!(Arc::ptr_eq(&kept, &pool.share(0)));
        assert!(pool.0.lock().values.len() <= SMALLEST_SWEEP);
    }
}
