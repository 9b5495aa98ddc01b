//! Copies of the hub's collections, kept current by what their watches say.

use std::collections::BTreeMap;

/// A change to a collection. A list arrives only once it is whole.
pub enum Update<T> {
    Listed(Vec<T>),
    Upsert(T),
    Delete(T),
}

/// A copy of a small collection in one namespace, by name. An object that cannot be decoded, or is
/// of no interest, is `None`.
pub struct Mirror<T>(BTreeMap<String, Option<T>>);

/// What a [`Mirror`] takes in.
pub type Named<T> = (String, Option<T>);

impl<T> Default for Mirror<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Mirror<T> {
    pub fn apply(&mut self, update: Update<Named<T>>) {
        match update {
            Update::Listed(objects) => self.0 = objects.into_iter().collect(),
            Update::Upsert((name, object)) => drop(self.0.insert(name, object)),
            Update::Delete((name, _)) => drop(self.0.remove(&name)),
        }
    }

    pub fn get(&self, name: &str) -> Option<&T> {
        self.0.get(name)?.as_ref()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Option<T>)> + Clone {
        self.0.iter()
    }

    /// The objects that could be decoded.
    pub fn values(&self) -> impl Iterator<Item = &T> + Clone {
        self.0.values().flatten()
    }
}
