//! The settings, project and cluster that one Application is judged under.

use std::sync::Arc;

use tiphys_argocd::{
    Application, ClusterSecret, Condition, ConditionType, ImpersonationError, Project,
    ResolveError, Settings, validate,
};

use crate::Config;
use crate::definitions::Definitions;

#[derive(Clone)]
pub struct Scope {
    pub definitions: Arc<Definitions>,
    pub project: Arc<Project>,
    pub cluster: Arc<ClusterSecret>,
    /// The Application's name in tracking metadata and in Redis.
    pub instance: String,
}

impl Scope {
    /// Fails with the conditions to report unless the project permits the spec.
    pub fn of(
        app: &Application,
        definitions: &Arc<Definitions>,
        config: &Config,
    ) -> Result<Self, Vec<Condition>> {
        if let Some(problem) = &definitions.settings_problem {
            let condition = Condition::new(ConditionType::UnknownError, problem.to_string());
            return Err(vec![condition]);
        }
        let (projects, clusters) = (&definitions.projects, &definitions.clusters);
        let valid = validate(app, projects, clusters, &config.namespace)?;
        Ok(Self {
            definitions: definitions.clone(),
            project: valid.project,
            cluster: valid.cluster,
            instance: app.instance_name(&config.namespace),
        })
    }

    /// `None` if the destination is not registered. Unlike a sync, a cascade does not need the
    /// project to permit the spec: it deletes only those objects that the project permits.
    pub fn of_deletion(
        app: &Application,
        definitions: &Arc<Definitions>,
        config: &Config,
    ) -> Result<Option<Self>, String> {
        if let Some(problem) = &definitions.settings_problem {
            return Err(problem.to_string());
        }
        let project = definitions.projects.of(app, &config.namespace);
        let project = project.map_err(|condition| condition.message)?;
        match definitions.clusters.resolve(&app.spec.destination) {
            Ok(cluster) => Ok(Some(Self {
                definitions: definitions.clone(),
                project: project.clone(),
                cluster: cluster.clone(),
                instance: app.instance_name(&config.namespace),
            })),
            Err(error) if Self::is_unregistered(&error) => Ok(None),
            Err(error) => Err(error.to_string()),
        }
    }

    /// Whether a destination names no cluster, as against naming one badly.
    pub fn is_unregistered(error: &ResolveError) -> bool {
        use ResolveError::{Neither, UnknownName, UnknownServer};
        matches!(error, Neither | UnknownServer(_) | UnknownName(_))
    }

    /// `None` means the cluster's own credentials.
    pub fn impersonated_user(
        &self,
        app: &Application,
    ) -> Result<Option<String>, ImpersonationError> {
        self.project
            .impersonated_user(app, &self.cluster, self.settings())
    }

    pub fn settings(&self) -> &Settings {
        &self.definitions.compiled.settings
    }
}
