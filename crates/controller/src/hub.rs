//! What this replica knows of the hub, and the watches that keep it current.

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{BoxStream, SelectAll};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tiphys_argocd::names::label;
use tiphys_argocd::{AppProject, Metadata, NamespacePatterns, SETTINGS_CONFIG_MAP, SecretObject};
use tiphys_client::{Collection, Error, Heard, Resource, WatchEvent};
use tiphys_fleet::FleetView;
use tiphys_health::Scripts;
use tiphys_object::{Manifest, Str};
use tiphys_reconcile::Config;
use tiphys_reconcile::app::{Applications, StoredApp, Transition};
use tiphys_reconcile::assign::{ArgoPod, PodLease, StockVerdict, StockWatch};
use tiphys_reconcile::definitions::{
    Compiler, ConfigMap, Definitions, Inputs, PARAMETERS_CONFIG_MAP,
};
use tiphys_reconcile::mirror::{Mirror, Named, Update};

use crate::error::{Died, StartError};
use crate::outside::Sources;

/// How long the first lists may fail before start-up does.
const START_PATIENCE: Duration = Duration::from_secs(60);

/// The watches run only while [`Hub::next`] is awaited, so they cannot die unnoticed.
pub struct Hub {
    /// Each item comes with the name of its resource.
    watches: SelectAll<BoxStream<'static, (Str, Signal)>>,
    unlisted: BTreeSet<Str>,
    broken: BTreeMap<Str, (Instant, Error)>,
    applications: Arc<Applications>,
    inputs: Inputs,
    compiler: Compiler,
    /// `None` while an edit has not been compiled.
    definitions: Option<Arc<Definitions>>,
    last_compiled: Option<Arc<Definitions>>,
    pods: Mirror<ArgoPod>,
    stock: StockWatch,
}

/// What [`Hub::next`] has found.
pub(crate) enum HubChange {
    Applications(Vec<Transition>),
    Definitions,
    Pods,
}

enum Signal {
    Edit(Edit),
    Watching,
    Failed(Error),
    Ended,
}

enum Edit {
    Applications(Box<Update<StoredApp>>),
    ConfigMaps(Update<Named<ConfigMap>>),
    Secrets(Box<Update<Named<SecretObject>>>),
    Projects(Box<Update<Named<AppProject>>>),
    Pods(Update<Named<ArgoPod>>),
}

impl Hub {
    /// Returns once everything has been listed. `host` is the name of this replica's pod. Without
    /// one, pods are not watched.
    pub async fn read(
        sources: &impl Sources,
        config: &Config,
        scripts: Arc<Scripts>,
        host: Option<&str>,
    ) -> Result<Self, StartError> {
        let mut hub = Self {
            watches: SelectAll::new(),
            unlisted: BTreeSet::new(),
            broken: BTreeMap::new(),
            applications: Arc::default(),
            inputs: Inputs::default(),
            compiler: Compiler {
                scripts,
                jq_timeout: config.jq_timeout,
            },
            definitions: None,
            last_compiled: None,
            pods: Mirror::default(),
            stock: StockWatch::new(host.unwrap_or_default()),
        };
        hub.watch_definitions(sources, config, config.hydrator_enabled && host.is_some());
        hub.watch_applications(sources, config);
        if host.is_some() {
            hub.watch_pods(sources, config);
        }
        while !hub.unlisted.is_empty() {
            hub.take_signal().await?;
            let hopeless = hub.broken.iter().find(|(_, (since, cause))| {
                cause.is_denied()
                    || cause.is_not_found()
                    || sources.now().since(*since) > START_PATIENCE
            });
            if let Some((resource, (_, cause))) = hopeless {
                let (resource, cause) = (resource.clone(), cause.clone());
                return Err(StartError::List { resource, cause });
            }
        }
        Ok(hub)
    }

    /// Loses nothing if it is cancelled.
    pub(crate) async fn next(&mut self) -> Result<HubChange, Died> {
        loop {
            if let Some(change) = self.take_signal().await? {
                return Ok(change);
            }
        }
    }

    pub(crate) fn applications(&self) -> &Arc<Applications> {
        &self.applications
    }

    /// The same `Arc` until something is edited. A burst of edits is compiled once.
    pub(crate) fn definitions(&mut self) -> Arc<Definitions> {
        let compile = || {
            let last = self.last_compiled.take();
            let new = Arc::new(self.compiler.compile(&self.inputs, last.as_deref()));
            let is_new = |problem: &_| !last.iter().any(|last| last.problems.contains(problem));
            (new.problems.iter().filter(|it| is_new(*it))).for_each(|it| tracing::warn!("{it}"));
            self.last_compiled.insert(new).clone()
        };
        self.definitions.get_or_insert_with(compile).clone()
    }

    /// Which pods are stock's, given the replicas' Leases.
    pub(crate) fn judge_pods(&mut self, fleet: &FleetView, now: Instant) -> StockVerdict {
        let leases = fleet.replicas.iter().map(|replica| PodLease {
            id: replica.id,
            host: &replica.member.host,
            created: replica.joined.as_second(),
            renewed: replica.renewed.as_second(),
        });
        self.stock
            .judge(self.pods.values(), &Vec::from_iter(leases), now)
    }

    /// Since when some watch has been broken. While one is, this replica may be missing work.
    pub(crate) fn deaf_since(&self) -> Option<Instant> {
        self.broken.values().map(|(since, _)| *since).min()
    }

    async fn take_signal(&mut self) -> Result<Option<HubChange>, Died> {
        let next = self.watches.next().await;
        let (resource, signal) = next.unwrap_or(("collections".into(), Signal::Ended));
        match signal {
            Signal::Edit(edit) => {
                // The first edit of each collection is its list.
                self.unlisted.remove(&resource);
                return Ok(self.apply(edit));
            }
            Signal::Watching if self.broken.remove(&resource).is_some() => {
                tracing::info!(%resource, "The watch on the hub is back");
            }
            Signal::Watching => {}
            Signal::Failed(error) => match self.broken.get_mut(&resource) {
                Some((_, cause)) => *cause = error,
                None => {
                    tracing::warn!(%resource, %error, "Lost the watch on the hub; retrying");
                    let since = tokio::time::Instant::now().into_std();
                    self.broken.insert(resource, (since, error));
                }
            },
            Signal::Ended => return Err(Died::Watch(resource)),
        }
        Ok(None)
    }

    fn apply(&mut self, edit: Edit) -> Option<HubChange> {
        match edit {
            Edit::Applications(update) => {
                return Some(HubChange::Applications(self.applications.apply(*update)));
            }
            Edit::Pods(update) => {
                self.pods.apply(update);
                return Some(HubChange::Pods);
            }
            Edit::ConfigMaps(update) => self.inputs.config_maps.apply(update),
            Edit::Secrets(update) => self.inputs.secrets.apply(*update),
            Edit::Projects(update) => self.inputs.projects.apply(*update),
        }
        self.definitions = None;
        Some(HubChange::Definitions)
    }

    fn watch_definitions(&mut self, sources: &impl Sources, config: &Config, pushes: bool) {
        let namespace = &config.namespace;
        let settings = (Resource::config_maps().within(namespace))
            .labels(format!("{}=argocd", label::PART_OF));
        let for_pushing = if pushes {
            ",repository-write,repo-write-creds"
        } else {
            ""
        };
        let types = format!(
            "{} in (cluster,repository,repo-creds{for_pushing})",
            label::SECRET_TYPE
        );
        let secrets = Resource::secrets().within(namespace).labels(types);
        let projects = Resource::app_projects().within(namespace);
        let is_read = |name: &str| [SETTINGS_CONFIG_MAP, PARAMETERS_CONFIG_MAP].contains(&name);
        let read_settings = move |json: &Bytes| read_named(json).filter(|((it, _), _)| is_read(it));
        self.watch(sources, settings, read_settings, Edit::ConfigMaps);
        self.watch(sources, secrets, read_named, |it| Edit::Secrets(it.into()));
        self.watch(sources, projects, read_named, |it| {
            Edit::Projects(it.into())
        });
    }

    fn watch_applications(&mut self, sources: &impl Sources, config: &Config) {
        let own = config.namespace.clone();
        let others = NamespacePatterns::new(&config.application_namespaces);
        let collection = match config.application_namespaces.is_empty() {
            true => Resource::applications().within(&own),
            false => Resource::applications().everywhere(),
        };
        let read = move |json: &Bytes| {
            let app = StoredApp::read(json).ok()?;
            let (namespace, version) = (&app.key.namespace, app.resource_version.clone());
            (*namespace == own || others.matches(namespace)).then_some((app, version))
        };
        self.watch(sources, collection, read, |it| {
            Edit::Applications(it.into())
        });
    }

    fn watch_pods(&mut self, sources: &impl Sources, config: &Config) {
        let workload = config.workload_name.clone();
        let read = move |json: &Bytes| {
            let pod: Value = serde_json::from_slice(json).ok()?;
            let named = (pod.name().to_owned(), ArgoPod::read(&pod, &workload));
            Some((named, pod.resource_version().into()))
        };
        self.watch(
            sources,
            Resource::pods().within(&config.namespace),
            read,
            Edit::Pods,
        );
    }

    /// `read` gives an object and its `resourceVersion`. Those that it turns down are left out.
    fn watch<T: Send + 'static>(
        &mut self,
        sources: &impl Sources,
        collection: Collection,
        read: impl Fn(&Bytes) -> Option<(T, Str)> + Send + Sync + 'static,
        edit: fn(Update<T>) -> Edit,
    ) {
        let (resource, read) = (collection.resource.plural.clone(), Arc::new(read));
        self.unlisted.insert(resource.clone());
        let heard = sources.watch(collection, {
            let read = read.clone();
            move |json| read(json)
        });
        let mut listed = Vec::new();
        let mut signal = move |heard| {
            let object = |json| read(&json).map(|(object, _)| object);
            let update = match heard {
                Heard::Read(object) => Update::Upsert(object),
                Heard::Event(WatchEvent::Upsert(json)) => Update::Upsert(object(json)?),
                Heard::Event(WatchEvent::Delete(json)) => Update::Delete(object(json)?),
                Heard::Event(WatchEvent::ListStarted) => {
                    listed.clear();
                    return None;
                }
                Heard::Event(WatchEvent::Listed(json)) => {
                    listed.extend(object(json));
                    return None;
                }
                Heard::Event(WatchEvent::ListEnded { .. }) => {
                    Update::Listed(std::mem::take(&mut listed))
                }
                Heard::Event(WatchEvent::Watching) => return Some(Signal::Watching),
                Heard::Event(WatchEvent::Failed(error)) => return Some(Signal::Failed(error)),
            };
            Some(Signal::Edit(edit(update)))
        };
        let signals = heard.filter_map(move |heard| ready(signal(heard)));
        let signals = signals.chain(futures::stream::once(ready(Signal::Ended)));
        (self.watches).push(signals.map(move |it| (resource.clone(), it)).boxed());
    }
}

fn read_named<T: DeserializeOwned>(json: &Bytes) -> Option<(Named<T>, Str)> {
    #[derive(serde::Deserialize)]
    struct Object {
        metadata: Metadata,
    }
    let Object { metadata } = serde_json::from_slice(json).ok()?;
    let object = serde_json::from_slice(json).ok();
    Some(((metadata.name, object), metadata.resource_version.into()))
}
