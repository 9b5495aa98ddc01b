//! Starting a thing only when it is needed.

use std::sync::OnceLock;

use anyhow::Result;
use parking_lot::Mutex;

/// Something that is started on first use. Callers that come meanwhile wait for it.
pub struct Lazy<T> {
    value: OnceLock<T>,
    starting: Mutex<()>,
}

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Lazy<T> {
    pub const fn new() -> Self {
        Self {
            value: OnceLock::new(),
            starting: Mutex::new(()),
        }
    }

    pub fn get_or_start(&self, start: impl FnOnce() -> Result<T>) -> Result<&T> {
        let _turn = self.starting.lock();
        match self.value.get() {
            Some(value) => Ok(value),
            None => start().map(|value| self.value.get_or_init(|| value)),
        }
    }
}
