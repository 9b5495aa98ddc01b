//! Spreads seeds over the cores.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

/// Adds up what the seeds give, and stops at the first that fails. `run` must catch its panics.
pub fn for_each_seed<S: Default + Send, F: Send>(
    seeds: Range<u64>,
    run: impl Fn(u64) -> Result<S, F> + Sync,
    add: fn(&mut S, &S),
) -> Result<S, F> {
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let mut total = S::default();
        let claimed = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in claimed.take_while(|seed| seeds.contains(seed)) {
            add(
                &mut total,
                &run(seed).inspect_err(|_| next.store(seeds.end, Ordering::Relaxed))?,
            );
        }
        Ok(total)
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        // An unoptimised build copies a future into each frame that awaits it.
        let spawn = |_| {
            std::thread::Builder::new()
                .stack_size(16 << 20)
                .spawn_scoped(scope, work)
        };
        let mut total = S::default();
        for worker in (0..cores).map(spawn).collect::<Vec<_>>() {
            let joined = worker
                .expect("a thread for each core can be started")
                .join();
            add(&mut total, &joined.expect("a worker catches its panics")?);
        }
        Ok(total)
    })
}
