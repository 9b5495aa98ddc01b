//! Things that are yet to happen.

use crate::Moment;

/// In order of time, and of insertion within one moment. It stays short, so a list beats a heap.
pub struct Agenda<T>(Vec<(Moment, T)>);

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self(Vec::with_capacity(16))
    }
}

impl<T> Agenda<T> {
    pub fn add(&mut self, at: Moment, item: T) {
        let index = self.0.partition_point(|(other, _)| *other > at);
        self.0.insert(index, (at, item));
    }

    pub fn next_at(&self) -> Moment {
        self.0.last().map_or(Moment::MAX, |(at, _)| *at)
    }

    pub fn last_at(&self) -> Moment {
        self.0.first().map_or(0, |(at, _)| *at)
    }

    pub fn take_due(&mut self, now: Moment) -> Option<T> {
        self.0.pop_if(|(at, _)| *at <= now).map(|(_, item)| item)
    }
}
