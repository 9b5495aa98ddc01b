//! A history of changes that watchers follow at their own pace.

use std::sync::Arc;

use tokio::sync::Notify;

pub struct Feed<E> {
    pub events: Vec<E>,
    /// Woken when there are more events, or a watcher should see whether it is still connected.
    pub bell: Arc<Notify>,
}

impl<E> Default for Feed<E> {
    fn default() -> Self {
        Self {
            events: Vec::new(),
            bell: Arc::default(),
        }
    }
}

impl<E> Feed<E> {
    pub fn push(&mut self, event: E) {
        self.events.push(event);
        self.bell.notify_waiters();
    }
}
