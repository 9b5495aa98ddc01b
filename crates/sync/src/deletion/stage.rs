//! The stages of a deletion, and the finalizer that asks for each.

use tiphys_argocd::names::finalizer;
use tiphys_argocd::{Application, HookType};

use crate::Propagation;

/// What an Application's finalizers ask for next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeletionStage {
    /// Running the `PreDelete` or the `PostDelete` hooks.
    Hooks(HookType),
    Cascade(Propagation),
    /// Deleting those hooks according to their policies.
    Cleanup(HookType),
}

/// In the order in which they are served.
const FINALIZERS: [(&str, DeletionStage); 7] = [
    (
        finalizer::PRE_DELETE,
        DeletionStage::Hooks(HookType::PreDelete),
    ),
    (
        finalizer::RESOURCES,
        DeletionStage::Cascade(Propagation::Foreground),
    ),
    (
        finalizer::RESOURCES_FOREGROUND,
        DeletionStage::Cascade(Propagation::Foreground),
    ),
    (
        finalizer::RESOURCES_BACKGROUND,
        DeletionStage::Cascade(Propagation::Background),
    ),
    (
        finalizer::POST_DELETE,
        DeletionStage::Hooks(HookType::PostDelete),
    ),
    (
        finalizer::PRE_DELETE_CLEANUP,
        DeletionStage::Cleanup(HookType::PreDelete),
    ),
    (
        finalizer::POST_DELETE_CLEANUP,
        DeletionStage::Cleanup(HookType::PostDelete),
    ),
];

impl DeletionStage {
    /// `None` unless the Application is being deleted, has no operation, and is held by us.
    pub fn of(app: &Application) -> Option<Self> {
        if !app.metadata.is_deleting() || app.operation.is_some() {
            return None;
        }
        let mut held = (FINALIZERS.iter()).filter(|(name, _)| app.metadata.has_finalizer(name));
        held.next().map(|(_, stage)| *stage)
    }

    /// The hooks that [`Inventory::targets`] must hold. A cascade spares what they need.
    pub fn hooks_to_render(self, app: &Application) -> Option<HookType> {
        match self {
            Self::Hooks(kind) => Some(kind),
            Self::Cascade(_) => {
                (app.metadata.has_finalizer(finalizer::POST_DELETE)).then_some(HookType::PostDelete)
            }
            Self::Cleanup(_) => None,
        }
    }

    /// `app` without the finalizer of this stage.
    pub fn completed(self, app: &Application) -> Application {
        without(app, |stage| match (stage, self) {
            (Self::Cascade(_), Self::Cascade(_)) => true,
            _ => stage == self,
        })
    }
}

/// `app` without the finalizer of any stage, for when its destination no longer exists.
pub fn without_deletion_finalizers(app: &Application) -> Application {
    without(app, |_| true)
}

fn without(app: &Application, is_over: impl Fn(DeletionStage) -> bool) -> Application {
    let mut app = app.clone();
    let is_over = |held: &str| (FINALIZERS.iter()).any(|(name, s)| *name == held && is_over(*s));
    app.metadata.finalizers.retain(|held| !is_over(held));
    app
}
