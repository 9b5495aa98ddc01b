//! Settings, clusters, repositories and projects, compiled into one snapshot.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tiphys_argocd::{
    AppProject, ClusterSecret, Clusters, Problem, Projects, Repositories, SETTINGS_CONFIG_MAP,
    SecretObject, Settings, go,
};
use tiphys_diff::Rules;
use tiphys_health::{Assessor, Scripts};
use tiphys_ownership::Destination;

use crate::mirror::Mirror;

/// Holds the flags of Argo CD's components.
pub const PARAMETERS_CONFIG_MAP: &str = "argocd-cmd-params-cm";
const DEFAULT_RENDER_CACHE_LIFE: Duration = Duration::from_secs(24 * 3600);

/// Everything that an administrator has defined. A reconciliation works from one snapshot throughout.
pub struct Definitions {
    /// While `settings_problem` is set, the last settings that could be read.
    pub compiled: Arc<Compiled>,
    /// Nothing is compared or synced while `argocd-cm` is missing or malformed: any guess could
    /// change what is tracked, and so what is pruned.
    pub settings_problem: Option<Problem>,
    pub clusters: Clusters,
    pub repositories: Repositories,
    /// Changes whenever `repositories` do.
    pub repositories_serial: u64,
    /// For how long the repo-server keeps a render, as far as its ConfigMap tells.
    pub render_cache_life: Duration,
    /// What the hydrator pushes with.
    pub write_repositories: Repositories,
    pub projects: Projects,
    /// Everything that is malformed, each harming only what needs it.
    pub problems: Vec<Problem>,
}

impl Definitions {
    pub fn has_settings_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.compiled, &other.compiled)
            && self.settings_problem == other.settings_problem
    }

    /// The cluster that a destination names, if it is registered.
    pub fn cluster(&self, destination: &Destination) -> Option<&Arc<ClusterSecret>> {
        resolve(&self.clusters, destination)
    }
}

pub fn resolve<'a>(
    clusters: &'a Clusters,
    destination: &Destination,
) -> Option<&'a Arc<ClusterSecret>> {
    match destination {
        Destination::Server(server) => clusters.find(server, "").ok(),
        Destination::Name(name) => clusters.find("", name).ok(),
    }
}

/// What follows from `argocd-cm` alone. It is the same `Arc` for as long as the settings are equal.
pub struct Compiled {
    pub settings: Arc<Settings>,
    pub assessor: Arc<Assessor>,
    pub diff_rules: Arc<Rules>,
    pub jq_timeout: Duration,
}

/// The stored objects that definitions are compiled from.
#[derive(Default)]
pub struct Inputs {
    pub config_maps: Mirror<ConfigMap>,
    pub secrets: Mirror<SecretObject>,
    pub projects: Mirror<AppProject>,
}

#[derive(serde::Deserialize)]
pub struct ConfigMap {
    #[serde(default)]
    data: BTreeMap<String, String>,
}

impl Inputs {
    fn settings(&self) -> Result<Settings, Problem> {
        let Some(config_map) = self.config_maps.get(SETTINGS_CONFIG_MAP) else {
            let message = "it does not exist, or lacks the label app.kubernetes.io/part-of=argocd. Restore it";
            return Err(problem_in_settings(message.into()));
        };
        Settings::parse(&config_map.data)
            .map_err(|error| problem_in_settings(format!("`{}`: {}", error.key, error.message)))
    }

    fn render_cache_life(&self) -> Option<Duration> {
        let data = &self.config_maps.get(PARAMETERS_CONFIG_MAP)?.data;
        go::parse_duration(data.get("reposerver.repo.cache.expiration")?).filter(|it| !it.is_zero())
    }
}

pub struct Compiler {
    pub scripts: Arc<Scripts>,
    pub jq_timeout: Duration,
}

impl Compiler {
    pub fn compile(&self, inputs: &Inputs, previous: Option<&Definitions>) -> Definitions {
        let settings = inputs.settings();
        let settings_problem = settings.as_ref().err().cloned();
        let compiled = match (settings, previous.map(|previous| &previous.compiled)) {
            (Ok(settings), Some(previous)) if settings == *previous.settings => previous.clone(),
            (Err(_), Some(previous)) => previous.clone(),
            (settings, _) => Arc::new(self.compile_settings(settings.unwrap_or_default())),
        };
        let secrets = inputs.secrets.values();
        let clusters = Clusters::new(secrets.clone(), compiled.settings.local_cluster_enabled);
        let write_repositories = Repositories::for_writing(secrets.clone());
        let repositories = Repositories::new(secrets);
        let projects = Projects::new(
            inputs.projects.values(),
            &compiled.settings,
            &clusters,
            &repositories,
        );

        let problems = (settings_problem.iter().chain(clusters.problems()).cloned())
            .chain(repositories.problems())
            .chain(write_repositories.problems())
            .chain(projects.problems())
            .chain(undecoded("Secret", &inputs.secrets))
            .chain(undecoded("AppProject", &inputs.projects))
            .collect();
        Definitions {
            compiled,
            settings_problem,
            clusters,
            repositories_serial: previous.map_or(0, |it| {
                it.repositories_serial + u64::from(it.repositories != repositories)
            }),
            render_cache_life: (inputs.render_cache_life()).unwrap_or(DEFAULT_RENDER_CACHE_LIFE),
            repositories,
            write_repositories,
            projects,
            problems,
        }
    }

    fn compile_settings(&self, settings: Settings) -> Compiled {
        let settings = Arc::new(settings);
        let assessor = Arc::new(Assessor::new(self.scripts.clone(), &settings));
        Compiled {
            diff_rules: Arc::new(Rules::new(&settings, self.jq_timeout)),
            jq_timeout: self.jq_timeout,
            assessor,
            settings,
        }
    }
}

/// Something wrong in `argocd-cm`.
pub fn problem_in_settings(message: String) -> Problem {
    Problem {
        kind: "ConfigMap",
        name: SETTINGS_CONFIG_MAP.into(),
        message,
    }
}

fn undecoded<T>(kind: &'static str, mirror: &Mirror<T>) -> impl Iterator<Item = Problem> {
    mirror.iter().filter(|(_, object)| object.is_none()).map(move |(name, _)| Problem {
        kind,
        name: name.clone(),
        message: "a field has the wrong type, so it is treated as absent. Check it against its schema".into(),
    })
}
