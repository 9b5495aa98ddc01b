//! A thread that repeats something for as long as its handle lives.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

/// Dropping it waits for the current round to end.
#[must_use]
pub struct Background {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Background {
    /// Runs `round` at once, and again after each `pause`.
    pub fn repeat(pause: Duration, mut round: impl FnMut() + Send + 'static) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            round();
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                round();
            }
        });
        Self {
            stop,
            thread: Some(thread),
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        self.thread.take().map(JoinHandle::join);
    }
}
