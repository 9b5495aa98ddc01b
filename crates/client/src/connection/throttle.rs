//! Bounds the rate and the number of requests, first come first served.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::Limits;

pub(super) struct Throttle {
    in_flight: Arc<Semaphore>,
    interval: Duration,
    burst: Duration,
    /// When the allowance will be whole again. It is held through the wait, so that a request that
    /// gives up has used nothing.
    repaid: Mutex<Instant>,
}

impl Throttle {
    pub fn new(limits: &Limits) -> Self {
        let interval = Duration::try_from_secs_f64(1.0 / limits.qps)
            .unwrap_or_default()
            .min(Duration::from_secs(60));
        Self {
            in_flight: Arc::new(Semaphore::new(limits.concurrency.clamp(1, 10_000))),
            interval,
            burst: interval * limits.burst.saturating_sub(1),
            repaid: Mutex::new(Instant::now()),
        }
    }

    /// Waits for a turn, which lasts until the result is dropped.
    pub async fn turn(&self) -> Option<OwnedSemaphorePermit> {
        let turn = self.in_flight.clone().acquire_owned().await.ok();
        let mut repaid = self.repaid.lock().await;
        let wait = repaid
            .saturating_duration_since(Instant::now())
            .saturating_sub(self.burst);
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        *repaid = Instant::now().max(*repaid) + self.interval;
        turn
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn millis_for(requests: usize, qps: f64) -> u128 {
        let throttle = Throttle::new(&Limits {
            qps,
            burst: 10,
            ..Limits::default()
        });
        let start = Instant::now();
        for _ in 0..requests {
            throttle.turn().await;
        }
        start.elapsed().as_millis()
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_at_once_and_the_rest_at_the_rate() {
        assert_eq!(millis_for(10, 10.0).await, 0);
        assert_eq!(millis_for(30, 10.0).await, 2000);
        assert_eq!(millis_for(1000, 0.0).await, 0);
        assert_eq!(millis_for(1000, -1.0).await, 0);
    }
}
