//! The finalizers that hold an Application for its delete hooks.

use tiphys_argocd::names::finalizer::{
    POST_DELETE, POST_DELETE_CLEANUP, PRE_DELETE, PRE_DELETE_CLEANUP,
};
use tiphys_argocd::{HookType, Metadata};

/// Adds or removes each pair of finalizers, according to whether the manifests hold a hook of that
/// type. Call it only after a render that succeeded: a failed one says nothing about hooks.
pub fn match_hook_finalizers(app: &mut Metadata, has_hook: impl Fn(HookType) -> bool) {
    if app.is_deleting() {
        return;
    }
    for (kind, pair) in [
        (HookType::PreDelete, [PRE_DELETE, PRE_DELETE_CLEANUP]),
        (HookType::PostDelete, [POST_DELETE, POST_DELETE_CLEANUP]),
    ] {
        if !has_hook(kind) {
            app.finalizers.retain(|name| !pair.contains(&name.as_str()));
            continue;
        }
        for name in pair {
            if !app.has_finalizer(name) {
                app.finalizers.push(name.to_owned());
            }
        }
    }
}
