//! The result of comparing one pair, and the ways in which that can fail.

use serde_json::Value;
use tiphys_object::Gvk;

use crate::{BadExpression, MissingMergeKey, Violation};

/// The live object as it is and as a sync would leave it, both without what is ignored. An object
/// that does not exist is `Null`. It has no `Debug`, since it may hold a Secret.
#[derive(Clone, PartialEq)]
pub struct Diff {
    live: Value,
    /// `None` when it equals `live`.
    predicted: Option<Value>,
}

impl Diff {
    /// `predicted` may be `None` if nothing would change.
    pub(crate) fn between(live: Value, predicted: Option<Value>) -> Self {
        let predicted = predicted.filter(|predicted| *predicted != live);
        Self { live, predicted }
    }

    /// An object that is live but not wanted is unmodified: whether to prune it is another matter.
    pub fn is_modified(&self) -> bool {
        self.predicted
            .as_ref()
            .is_some_and(|predicted| !predicted.is_null())
    }

    pub fn normalized_live(&self) -> &Value {
        &self.live
    }

    pub fn predicted_live(&self) -> &Value {
        self.predicted.as_ref().unwrap_or(&self.live)
    }
}

/// One pair's error fails the comparison of its whole Application. None quotes a Secret's value.
/// The texts start as stock's do, because people search for them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DiffError {
    #[error("failed to create diff normalizer: {0}")]
    Expression(#[from] BadExpression),
    #[error("failed to calculate diff: {object}: {cause}")]
    MergeKey {
        object: String,
        cause: MissingMergeKey,
    },
    #[error(
        "failed to calculate diff: error calculating structured merge diff: error building typed value from config resource: {0}"
    )]
    Violation(#[from] Violation),
    #[error("failed to calculate diff: the cluster publishes no schema for {0}")]
    NoSchema(Gvk),
    #[error(
        "failed to calculate diff: error calculating server side diff: the dry run of {0} does not say which fields are ours"
    )]
    NoManagedFields(String),
}
