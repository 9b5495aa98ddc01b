//! The annotations, labels and finalizers that Argo CD and Tiphys give a meaning to.

/// The name under which Argo CD's writes appear in `managedFields`.
pub const FIELD_MANAGER: &str = "argocd-controller";

pub mod annotation {
    pub const CLIENT_SIDE_APPLY_MIGRATION_MANAGER: &str =
        "argocd.argoproj.io/client-side-apply-migration-manager";
    pub const COMPARE_OPTIONS: &str = "argocd.argoproj.io/compare-options";
    pub const DELETION_APPROVED: &str = "argocd.argoproj.io/deletion-approved";
    pub const HOOK: &str = "argocd.argoproj.io/hook";
    pub const HOOK_DELETE_POLICY: &str = "argocd.argoproj.io/hook-delete-policy";
    pub const HYDRATE: &str = "argocd.argoproj.io/hydrate";
    pub const HYDRATE_TIMESTAMP: &str = "argocd.argoproj.io/hydrate-timestamp";
    pub const IGNORE_HEALTHCHECK: &str = "argocd.argoproj.io/ignore-healthcheck";
    pub const IGNORE_RESOURCE_UPDATES: &str = "argocd.argoproj.io/ignore-resource-updates";
    pub const INSTALLATION_ID: &str = "argocd.argoproj.io/installation-id";
    pub const MANIFEST_GENERATE_PATHS: &str = "argocd.argoproj.io/manifest-generate-paths";
    pub const REFRESH: &str = "argocd.argoproj.io/refresh";
    pub const REFRESH_TIMESTAMP: &str = "argocd.argoproj.io/refresh-timestamp";
    pub const SKIP_RECONCILE: &str = "argocd.argoproj.io/skip-reconcile";
    pub const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
    pub const SYNC_WAVE: &str = "argocd.argoproj.io/sync-wave";
    pub const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";

    pub const HELM_HOOK: &str = "helm.sh/hook";
    pub const HELM_HOOK_DELETE_POLICY: &str = "helm.sh/hook-delete-policy";
    pub const HELM_HOOK_WEIGHT: &str = "helm.sh/hook-weight";
    pub const HELM_RESOURCE_POLICY: &str = "helm.sh/resource-policy";
    pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

    /// On a cluster Secret: the cluster is handed to Tiphys while stock keeps the others.
    pub const ADOPT: &str = "tiphys/adopt";
    /// On an Application: the percentage of its objects that an automated sync may prune.
    pub const PRUNE_LIMIT: &str = "tiphys/prune-limit";
    /// On a pinned cluster Secret: keep other clusters off its replica.
    pub const EXCLUSIVE: &str = "tiphys/exclusive";
}

pub mod label {
    pub const AUTO_LABEL_CLUSTER_INFO: &str = "argocd.argoproj.io/auto-label-cluster-info";
    pub const KUBERNETES_VERSION: &str = "argocd.argoproj.io/kubernetes-version";
    pub const PART_OF: &str = "app.kubernetes.io/part-of";
    pub const SECRET_TYPE: &str = "argocd.argoproj.io/secret-type";
}

pub mod finalizer {
    pub const HOOK: &str = "argocd.argoproj.io/hook-finalizer";
    pub const POST_DELETE: &str = "post-delete-finalizer.argocd.argoproj.io";
    pub const POST_DELETE_CLEANUP: &str = "post-delete-finalizer.argocd.argoproj.io/cleanup";
    pub const PRE_DELETE: &str = "pre-delete-finalizer.argocd.argoproj.io";
    pub const PRE_DELETE_CLEANUP: &str = "pre-delete-finalizer.argocd.argoproj.io/cleanup";
    pub const RESOURCES: &str = "resources-finalizer.argocd.argoproj.io";
    pub const RESOURCES_BACKGROUND: &str = "resources-finalizer.argocd.argoproj.io/background";
    pub const RESOURCES_FOREGROUND: &str = "resources-finalizer.argocd.argoproj.io/foreground";
}
