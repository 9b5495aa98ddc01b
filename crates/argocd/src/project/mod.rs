//! AppProjects: the boundary between tenants. A rule that cannot be evaluated refuses.

mod cron;
mod integrity;
mod orphans;
mod resource;
mod rules;
mod signature;
#[cfg(test)]
mod tests;
mod windows;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use integrity::*;
pub use orphans::OrphanRules;
pub use resource::*;
use tiphys_object::ObjectKey;
pub use windows::{Trigger, WindowError};

use crate::{
    Application, ClusterSecret, Clusters, Condition, ConditionType, Destination, Glob, Metadata,
    NamespacePatterns, NotUnderstood, Problem, Repositories, Settings, Time,
};

/// Every effective project: a snapshot, made anew when one of its inputs changes.
#[derive(Clone, Debug, Default)]
pub struct Projects {
    by_name: BTreeMap<String, Arc<Project>>,
    accepted_fields: Vec<String>,
}

/// An AppProject with its scoped clusters and repositories and its global projects merged in, and
/// its patterns compiled.
#[derive(Debug)]
pub struct Project {
    pub metadata: Metadata,
    /// The merged rules. Two projects with equal specs and scoped clusters decide alike.
    pub spec: ProjectSpec,
    scoped_clusters: Vec<Arc<ClusterSecret>>,
    sources: rules::Sources,
    destinations: rules::Destinations,
    kinds: rules::Kinds,
    source_namespaces: NamespacePatterns,
    windows: windows::Windows,
    orphans: Option<OrphanRules>,
    problems: Vec<String>,
    /// Of the project itself, or of one that it inherits from.
    not_understood: Option<NotUnderstood>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImpersonationError {
    #[error("invalid glob pattern for destination {field}: {error}")]
    Pattern {
        field: &'static str,
        error: crate::GlobError,
    },
    #[error("default service account contains invalid chars '{0}'")]
    InvalidAccount(String),
    #[error(
        "no matching service account found for destination server {server} and namespace {namespace}"
    )]
    NoAccount { server: String, namespace: String },
}

impl Projects {
    pub fn new<'a>(
        stored: impl IntoIterator<Item = &'a AppProject>,
        settings: &Settings,
        clusters: &Clusters,
        repositories: &Repositories,
    ) -> Self {
        let stored: BTreeMap<_, _> = (stored.into_iter())
            .map(|project| (project.metadata.name.as_str(), project))
            .collect();
        let effective = |(&name, &project): (&&str, &&AppProject)| {
            let mut merged = project.clone();
            let own_repositories = repositories.iter().filter(|it| it.project == name);
            (merged.spec.source_repos).extend(own_repositories.map(|it| it.url.clone()));
            let own_clusters = clusters.iter().filter(|it| it.project == name);
            let own_clusters: Vec<_> = own_clusters.cloned().collect();
            (merged.spec.destinations).extend(own_clusters.iter().flat_map(|it| destinations(it)));

            let unknown_in =
                |name, spec| NotUnderstood::in_project(name, spec, &settings.accepted_fields);
            let mut not_understood = unknown_in(name, &project.spec);
            let mut compiler = rules::Compiler::default();
            for global in &settings.global_projects {
                let parent = global.project_name.as_str();
                if parent == name || !global.label_selector.matches(&project.metadata.labels) {
                    continue;
                }
                match stored.get(parent) {
                    Some(AppProject { spec, .. }) => {
                        merged.spec.inherit(spec);
                        not_understood = not_understood.or_else(|| unknown_in(parent, spec));
                    }
                    None => (compiler.problems)
                        .push(format!("its global project {parent} does not exist")),
                }
            }
            let compiled = Project {
                not_understood,
                ..Project::compile(merged, own_clusters, compiler)
            };
            (name.to_owned(), Arc::new(compiled))
        };
        Self {
            by_name: stored.iter().map(effective).collect(),
            accepted_fields: settings.accepted_fields.clone(),
        }
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Project>> {
        self.by_name.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Project>> {
        self.by_name.values()
    }

    /// The project of `app`, or the condition that says why it has none that can be applied.
    pub fn of(
        &self,
        app: &Application,
        controller_namespace: &str,
    ) -> Result<&Arc<Project>, Condition> {
        let project = self.get(app.spec.project_name()).ok_or_else(|| {
            let written = &app.spec.project;
            let message = format!("Application referencing project {written} which does not exist");
            Condition::new(ConditionType::InvalidSpecError, message)
        })?;
        let Metadata {
            name, namespace, ..
        } = &app.metadata;
        if !project.permits_app_namespace(namespace, controller_namespace) {
            let message = format!(
                "application '{name}' in namespace '{namespace}' is not permitted to use project '{}'",
                project.name()
            );
            return Err(Condition::new(ConditionType::UnknownError, message));
        }
        let not_understood = NotUnderstood::in_application(app, &self.accepted_fields);
        if let Some(fields) = not_understood.as_ref().or(project.not_understood()) {
            let message = fields.to_string();
            return Err(Condition::new(ConditionType::InvalidSpecError, message));
        }
        Ok(project)
    }

    /// The rules that are malformed.
    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        self.iter().flat_map(|project| {
            project.problems.iter().map(|message| Problem {
                kind: "AppProject",
                name: project.name().to_owned(),
                message: message.clone(),
            })
        })
    }
}

/// What a scoped cluster adds to its project.
fn destinations(cluster: &ClusterSecret) -> impl Iterator<Item = Destination> {
    let everywhere = cluster.namespaces.is_empty().then(|| "*".to_owned());
    let namespaces = cluster.namespaces.iter().cloned().chain(everywhere);
    namespaces.map(|namespace| Destination {
        server: cluster.server.clone(),
        namespace,
        ..Destination::default()
    })
}

impl Project {
    /// A project that inherits nothing.
    pub fn alone(project: AppProject) -> Self {
        Self::compile(project, Vec::new(), rules::Compiler::default())
    }

    fn compile(
        AppProject { metadata, spec }: AppProject,
        scoped_clusters: Vec<Arc<ClusterSecret>>,
        mut compiler: rules::Compiler,
    ) -> Self {
        let source_namespaces = NamespacePatterns::new(&spec.source_namespaces);
        for pattern in source_namespaces.malformed() {
            (compiler.problems).push(format!(
                "sourceNamespaces has the malformed pattern {pattern:?}"
            ));
        }
        Self {
            sources: rules::Sources::new(&spec.source_repos, &mut compiler),
            destinations: rules::Destinations::new(&spec.destinations, &mut compiler),
            kinds: rules::Kinds::new(&spec, &mut compiler),
            windows: windows::Windows::new(&spec.sync_windows, &mut compiler),
            orphans: (spec.orphaned_resources.as_ref())
                .map(|it| OrphanRules::new(it, &mut compiler)),
            problems: compiler.problems,
            not_understood: None,
            source_namespaces,
            scoped_clusters,
            metadata,
            spec,
        }
    }

    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// If there are such fields, no Application of this project is worked on.
    pub fn not_understood(&self) -> Option<&NotUnderstood> {
        self.not_understood.as_ref()
    }

    pub fn permits_app_namespace(&self, namespace: &str, controller_namespace: &str) -> bool {
        namespace == controller_namespace || self.source_namespaces.matches(namespace)
    }

    pub fn permits_source(&self, repo_url: &str) -> bool {
        self.sources.permit(repo_url)
    }

    pub fn permits_destination(&self, cluster: &ClusterSecret, namespace: &str) -> bool {
        let is_this = |own: &Arc<ClusterSecret>| {
            own.server == cluster.server || (!own.name.is_empty() && own.name == cluster.name)
        };
        self.destinations.permit(cluster, namespace)
            && (!self.spec.permit_only_project_scoped_clusters
                || self.scoped_clusters.iter().any(is_this))
    }

    /// The four resource lists alone. `name` counts only for cluster-scoped kinds.
    pub fn permits_kind(&self, group: &str, kind: &str, name: &str, is_namespaced: bool) -> bool {
        self.kinds.permit([group, kind, name], is_namespaced)
    }

    /// The resource lists and, for a key with a namespace, the destinations.
    pub fn permits_object(&self, key: &ObjectKey, cluster: &ClusterSecret) -> bool {
        let is_namespaced = !key.namespace.is_empty();
        self.permits_kind(&key.group, &key.kind, &key.name, is_namespaced)
            && (!is_namespaced || self.permits_destination(cluster, &key.namespace))
    }

    /// Whether the sync windows let `app` be synced. An error blocks as well.
    pub fn permits_sync(
        &self,
        app: &Application,
        trigger: Trigger,
        now: Time,
    ) -> Result<bool, WindowError> {
        self.windows.permit(app, trigger, now)
    }

    /// When the sync windows will next let `app` be synced, if that can be foreseen.
    pub fn next_sync_window(&self, app: &Application, trigger: Trigger, now: Time) -> Option<Time> {
        self.windows.next_opening(app, trigger, now)
    }

    /// As [`Self::permits_sync`], for an operation that `began` earlier.
    pub fn permits_running_sync(
        &self,
        app: &Application,
        trigger: Trigger,
        began: Time,
        now: Time,
    ) -> Result<bool, WindowError> {
        self.windows.permit_running(app, trigger, began, now)
    }

    /// What sources must prove, if anything. `sourceIntegrity` holds even where GPG is switched off.
    pub fn integrity(&self, gpg_enabled: bool) -> Option<Integrity> {
        Integrity::of(&self.spec, gpg_enabled)
    }

    /// `None` if the project does not monitor orphans.
    pub fn orphans(&self) -> Option<&OrphanRules> {
        self.orphans.as_ref()
    }

    /// The user to impersonate for the writes and dry runs of `app`. `None` means the cluster's own
    /// credentials.
    pub fn impersonated_user(
        &self,
        app: &Application,
        cluster: &ClusterSecret,
        settings: &Settings,
    ) -> Result<Option<String>, ImpersonationError> {
        match settings
            .impersonation
            .then(|| self.service_account(app, cluster))
        {
            Some(Err(ImpersonationError::NoAccount { .. })) if !settings.impersonation_enforced => {
                Ok(None)
            }
            user => user.transpose(),
        }
    }

    fn service_account(
        &self,
        app: &Application,
        cluster: &ClusterSecret,
    ) -> Result<String, ImpersonationError> {
        let destination = &app.spec.destination;
        let namespace = match destination.namespace.as_str() {
            "" => &app.metadata.namespace,
            namespace => namespace,
        };
        let matches = |field, pattern, text| {
            let glob = Glob::new(pattern);
            let refusal = |error| Err(ImpersonationError::Pattern { field, error });
            glob.error().map_or_else(|| Ok(glob.matches(text)), refusal)
        };
        for entry in &self.spec.destination_service_accounts {
            let by_server = matches("server", &entry.server, &cluster.server)?;
            if !(matches("namespace", &entry.namespace, &destination.namespace)? && by_server) {
                continue;
            }
            let account = &entry.default_service_account;
            if account.trim().is_empty()
                || account.contains(['!', '*', '[', ']', '{', '}', '\\', '/'])
            {
                return Err(ImpersonationError::InvalidAccount(account.clone()));
            }
            return Ok(match account.contains(':') {
                true => format!("system:serviceaccount:{account}"),
                false => format!("system:serviceaccount:{namespace}:{account}"),
            });
        }
        Err(ImpersonationError::NoAccount {
            server: cluster.server.clone(),
            namespace: destination.namespace.clone(),
        })
    }
}
