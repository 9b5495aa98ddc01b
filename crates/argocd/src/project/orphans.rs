//! Which unmanaged objects a project does not count as orphans.

use tiphys_object::ObjectKey;

use super::OrphanedResources;
use super::rules::Compiler;
use crate::Glob;

#[derive(Debug)]
pub struct OrphanRules {
    /// Whether orphans raise a condition as well as showing in the tree.
    pub warn: bool,
    /// Group, kind and name.
    ignored: Vec<[Glob; 3]>,
}

impl OrphanRules {
    pub(super) fn new(settings: &OrphanedResources, compiler: &mut Compiler) -> Self {
        let ignored = settings.ignore.iter().map(|it| {
            let [kind, name] = [&it.kind, &it.name].map(|it| if it.is_empty() { "*" } else { it });
            [&it.group, kind, name].map(|it| compiler.check("orphanedResources", Glob::new(it)))
        });
        Self {
            warn: settings.warn,
            ignored: ignored.collect(),
        }
    }

    pub fn ignores(&self, key: &ObjectKey) -> bool {
        let parts = [key.group.as_str(), &key.kind, &key.name];
        let is_made_by_kubernetes = match parts {
            ["", "ServiceAccount", "default"] | ["", "ConfigMap", "kube-root-ca.crt"] => true,
            ["", "Service", "kubernetes"] => key.namespace == "default",
            _ => false,
        };
        let lists = |globs: &[Glob; 3]| globs.iter().zip(parts).all(|(glob, it)| glob.matches(it));
        is_made_by_kubernetes || self.ignored.iter().any(lists)
    }
}
