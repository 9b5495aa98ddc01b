//! The time, as decisions are told it.

use std::ops::Add;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tiphys_argocd::Time;

/// One moment on both clocks. Waits are measured on `instant`, and what is stored is in `wall`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    pub instant: Instant,
    pub wall: Timestamp,
}

impl Now {
    /// In whole seconds, as Kubernetes stores it.
    pub fn time(self) -> Time {
        self.wall.into()
    }

    pub fn since(self, earlier: Instant) -> Duration {
        self.instant.saturating_duration_since(earlier)
    }

    /// `None` once `deadline` has come.
    pub fn until(self, deadline: Instant) -> Option<Duration> {
        Some(deadline.saturating_duration_since(self.instant)).filter(|left| !left.is_zero())
    }
}

impl Add<Duration> for Now {
    type Output = Self;

    fn add(self, wait: Duration) -> Self {
        Self {
            instant: self.instant + wait,
            wall: self.wall + wait,
        }
    }
}
