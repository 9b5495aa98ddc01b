//! Everything that a comparison reads: the hub, the clusters and the repo-server.
//!
//! Nothing here can write, and nothing here knows about ownership.

use std::sync::Arc;

use arc_swap::ArcSwap;
use futures::{FutureExt, Stream, StreamExt};
use serde::de::DeserializeOwned;
use tiphys_argocd::names::label;
use tiphys_argocd::{
    Application, ClusterSecret, Condition, ConditionType, Metadata, NamespacePatterns, Project,
    SETTINGS_CONFIG_MAP, validate,
};
use tiphys_client::{Collection, Connection, Limits, Resource};
use tiphys_cluster::{Change, LiveCluster};
use tiphys_health::Scripts;
use tiphys_services::RepoServer;
use tokio::task::JoinSet;

use crate::caches::Caches;
use crate::hub::{
    Applications, Compiler, Definitions, Inputs, Mirror, StoredApp, Update, WatchHealth, follow,
};
use crate::{Config, StartError};

/// Is told what changes. Calls come from watch tasks and must not block.
pub trait Listener: Send + Sync + 'static {
    fn application_changed(&self, old: Option<&StoredApp>, new: Option<&StoredApp>);
    fn definitions_changed(&self, settings_too: bool);
    fn cluster_changed(&self, cluster_id: &str, change: Change);
    /// Whether the live cache should keep the bodies of this Application's objects.
    fn keeps_bodies_of(&self, instance: &str) -> bool;
}

pub struct World {
    pub config: Config,
    pub hub: Connection,
    pub applications: Arc<Applications>,
    pub repo_server: RepoServer,
    pub caches: Caches,
    pub(crate) watch_health: Arc<WatchHealth>,
    definitions: Arc<ArcSwap<Definitions>>,
    _watches: JoinSet<()>,
}

/// What one Application is judged against. Holding one proves that its project permits its spec.
#[derive(Clone)]
pub struct Scope {
    pub definitions: Arc<Definitions>,
    pub project: Arc<Project>,
    pub cluster: Arc<ClusterSecret>,
    pub live: Arc<LiveCluster>,
}

impl World {
    /// Returns once Applications, projects, Secrets and settings are listed. Clusters are not awaited.
    pub async fn start(
        config: Config,
        hub: Connection,
        repo_server: RepoServer,
        cluster_limits: Limits,
        applications: Arc<Applications>,
        listener: Arc<dyn Listener>,
    ) -> Result<Self, StartError> {
        let compiler = Compiler {
            scripts: Scripts::load(config.health_scripts.as_deref())?,
            jq_timeout: config.jq_timeout,
        };
        let watch_health = Arc::new(WatchHealth::default());
        let mut inputs = Inputs::default();
        let mut edits = definition_edits(&hub, &config.namespace, &watch_health).boxed();
        let mut updates = application_updates(&hub, &config, &watch_health).boxed();

        let first_lists = async {
            while !inputs.are_listed()
                && let Some(edit) = edits.next().await
            {
                edit(&mut inputs);
            }
            applications.apply(updates.next().await?);
            Some(())
        };
        tokio::select! {
            _ = first_lists => {}
            error = watch_health.hopeless() => return Err(error),
        }
        let definitions = Arc::new(ArcSwap::from_pointee(compiler.compile(&inputs, None)));
        log_problems(&definitions.load(), None);

        let mut watches = JoinSet::new();
        let (known, told) = (applications.clone(), listener.clone());
        watches.spawn(async move {
            while let Some(update) = updates.next().await {
                for (old, new) in known.apply(update) {
                    told.application_changed(old.as_deref(), new.as_deref());
                }
            }
        });
        let (current, told) = (definitions.clone(), listener.clone());
        watches.spawn(async move {
            while let Some(edit) = edits.next().await {
                edit(&mut inputs);
                // A burst of edits is compiled once.
                while let Some(Some(edit)) = edits.next().now_or_never() {
                    edit(&mut inputs);
                }
                let previous = current.load_full();
                let next = compiler.compile(&inputs, Some(&previous));
                log_problems(&next, Some(&previous));
                let settings_too = !Arc::ptr_eq(&next.compiled, &previous.compiled)
                    || next.settings_problem != previous.settings_problem;
                current.store(next.into());
                told.definitions_changed(settings_too);
            }
        });
        let caches = Caches::new(cluster_limits, definitions.clone(), listener);
        Ok(Self {
            config,
            hub,
            applications,
            repo_server,
            caches,
            watch_health,
            definitions,
            _watches: watches,
        })
    }

    pub fn definitions(&self) -> Arc<Definitions> {
        self.definitions.load_full()
    }

    /// Validates the spec, and starts the cluster's cache if this is its first use.
    pub fn scope(&self, app: &Application) -> Result<Scope, Vec<Condition>> {
        let definitions = self.definitions();
        if let Some(problem) = &definitions.settings_problem {
            return Err(vec![Condition::new(
                ConditionType::UnknownError,
                problem.to_string(),
            )]);
        }
        let valid = validate(
            app,
            &definitions.projects,
            &definitions.clusters,
            &self.config.namespace,
        )?;
        let live = self.caches.open(&valid.cluster);
        Ok(Scope {
            definitions,
            project: valid.project,
            cluster: valid.cluster,
            live,
        })
    }
}

type Edit = Box<dyn FnOnce(&mut Inputs) + Send>;

fn definition_edits(
    hub: &Connection,
    namespace: &str,
    health: &Arc<WatchHealth>,
) -> impl Stream<Item = Edit> + use<> {
    fn edits<T: DeserializeOwned + Send + 'static>(
        hub: &Connection,
        collection: Collection,
        health: &Arc<WatchHealth>,
        mirror: fn(&mut Inputs) -> &mut Mirror<Option<T>>,
    ) -> futures::stream::BoxStream<'static, Edit> {
        #[derive(serde::Deserialize)]
        struct Named {
            metadata: Metadata,
        }
        let read = |json: &[u8]| {
            let Named { metadata } = serde_json::from_slice(json).ok()?;
            let object = serde_json::from_slice::<T>(json).ok();
            Some(((metadata.name, object), metadata.resource_version.into()))
        };
        let edit =
            move |update| Box::new(move |inputs: &mut Inputs| mirror(inputs).apply(update)) as Edit;
        follow(hub, collection, health.clone(), read)
            .map(edit)
            .boxed()
    }

    let settings = (Resource::config_maps().within(namespace))
        .fields(format!("metadata.name={SETTINGS_CONFIG_MAP}"))
        .labels(format!("{}=argocd", label::PART_OF));
    let secrets = (Resource::secrets().within(namespace)).labels(format!(
        "{} in (cluster,repository,repo-creds)",
        label::SECRET_TYPE
    ));
    futures::stream::select_all([
        edits(hub, settings, health, |inputs| &mut inputs.config_maps),
        edits(hub, secrets, health, |inputs| &mut inputs.secrets),
        edits(
            hub,
            Resource::app_projects().within(namespace),
            health,
            |inputs| &mut inputs.projects,
        ),
    ])
}

fn application_updates(
    hub: &Connection,
    config: &Config,
    health: &Arc<WatchHealth>,
) -> impl Stream<Item = Update<StoredApp>> + use<> {
    let own = config.namespace.clone();
    let others = NamespacePatterns::new(&config.application_namespaces);
    let collection = if config.application_namespaces.is_empty() {
        Resource::applications().within(&own)
    } else {
        Resource::applications().everywhere()
    };
    follow(hub, collection, health.clone(), move |json| {
        let app = StoredApp::read(json).ok()?;
        let version = app.resource_version.clone();
        (app.key.namespace == own || others.matches(&app.key.namespace)).then_some((app, version))
    })
}

fn log_problems(definitions: &Definitions, previous: Option<&Definitions>) {
    for problem in &definitions.problems {
        if previous.is_none_or(|previous| !previous.problems.contains(problem)) {
            tracing::warn!("{problem}");
        }
    }
}
