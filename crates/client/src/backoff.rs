//! The wait between attempts at something that keeps failing.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(100);

/// Doubles up to a limit, with jitter so that what failed together does not retry together.
#[derive(Debug)]
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn up_to(longest: Duration) -> Self {
        Self {
            next: FIRST,
            longest,
        }
    }

    pub fn next_wait(&mut self) -> Duration {
        let wait = self.next.mul_f64(1.0 - fastrand::f64() / 4.0);
        self.next = self.longest.min(self.next * 2);
        wait
    }

    pub fn reset(&mut self) {
        self.next = FIRST;
    }
}
