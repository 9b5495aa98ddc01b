//! Lets a deleted AppProject go once no Application uses it.

use serde_json::{Value, json};
use tiphys_argocd::Project;
use tiphys_argocd::names::finalizer;

use crate::Config;
use crate::app::{Applications, Summary};

/// The patch that takes Argo CD's finalizer off, if the time for that has come.
pub fn release(project: &Project, applications: &Applications, config: &Config) -> Option<Value> {
    let metadata = &project.metadata;
    let uses_it = |app: &Summary| {
        app.project == project.name()
            && project.permits_app_namespace(&app.key.namespace, &config.namespace)
    };
    let may_go = metadata.is_deleting()
        && metadata.has_finalizer(finalizer::RESOURCES)
        && !applications.all().iter().any(|app| uses_it(app));
    may_go.then(|| {
        let others = (metadata.finalizers.iter()).filter(|name| *name != finalizer::RESOURCES);
        let others: Vec<_> = others.collect();
        json!({"metadata": {"finalizers": others, "resourceVersion": metadata.resource_version}})
    })
}
