//! Tests against a real API server, which they share, each in namespaces of its own.

mod cache;
mod connection;
mod credentials;
mod failures;
mod front;
mod gateways;
mod interruptions;
mod tls;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tiphys_argocd::{ClusterSecret, Settings};
use tiphys_client::*;
use tiphys_cluster::*;
use tiphys_diff::UpdateFilter;
use tiphys_health::Assessor;
use tiphys_object::{Manifest, ObjectKey, Str};
use tiphys_sandbox::{Cluster, Objects, PATIENCE, Result, Value, json, wait_until};

/// The kinds that tests watch unless they say otherwise.
const KINDS: &str = r#"[{apiGroups: [""], kinds: [ConfigMap, Secret, Service]}]"#;

/// A namespace, and a cluster Secret confined to it.
struct Place {
    cluster: Cluster,
    namespace: String,
    secret: ClusterSecret,
    limits: Limits,
}

impl Place {
    fn new() -> Result<Self> {
        Self::on(Cluster::shared()?)
    }

    fn on(cluster: Cluster) -> Result<Self> {
        let namespace = cluster.sandbox().unique("cache");
        cluster.api().create_namespace(&namespace)?;
        let mut secret = ClusterSecret {
            server: cluster.url(),
            namespaces: vec![namespace.clone()],
            ..ClusterSecret::default()
        };
        secret.config.bearer_token = cluster.token().into();
        secret.config.tls.ca_data = cluster.sandbox().authority().into();
        Ok(Self {
            cluster,
            namespace,
            secret,
            limits: Limits {
                qps: 0.0,
                ping: PATIENCE,
                ..Limits::default()
            },
        })
    }

    fn connect(&self) -> Result<Connection> {
        let mut config = ConnectionConfig::for_secret(&self.secret)?;
        config.limits = self.limits;
        Ok(Connection::new(&config)?)
    }

    fn watch(&self, settings: &[(&str, &str)]) -> Watched {
        self.watch_keeping(settings, Arc::new(|_| true))
    }

    fn watch_keeping(&self, settings: &[(&str, &str)], keep: Keep) -> Watched {
        let (changes, requests) = (
            Arc::<Mutex<Vec<_>>>::default(),
            Arc::<Mutex<Vec<_>>>::default(),
        );
        let (told, seen) = (changes.clone(), requests.clone());
        let setup = Setup {
            limits: self.limits,
            observer: Some(Arc::new(move |it| {
                seen.lock()
                    .push(format!("{:?} {} {}", it.verb, it.resource, it.namespace))
            })),
            rules: rules(settings),
            keep,
            sink: Arc::new(move |change| told.lock().push(change)),
        };
        Watched {
            live: LiveCluster::start(&self.secret, setup),
            changes,
            requests,
        }
    }

    /// A manifest in this namespace, tracked by an Application if one is named.
    fn manifest(&self, api_version: &str, kind: &str, name: &str, instance: &str) -> Value {
        let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": self.namespace}});
        if !instance.is_empty() {
            Settings::default()
                .tracking
                .stamp(&mut object, instance, &self.namespace);
        }
        object
    }

    fn add(&self, kind: &str, name: &str, instance: &str) -> Result<Value> {
        self.cluster
            .api()
            .create(&self.manifest("v1", kind, name, instance))
    }

    fn objects(&self, kind: &str) -> Objects {
        self.cluster.api().objects("v1", kind, &self.namespace)
    }

    fn key(&self, kind: &str, name: &str) -> ObjectKey {
        ObjectKey::new("", kind, &self.namespace, name)
    }

    /// Gives a new ServiceAccount these rules in the namespace, and returns its token.
    fn account(&self, name: &str, rules: Value) -> Result<String> {
        let rbac = "rbac.authorization.k8s.io/v1";
        let (mut role, mut binding) = (
            self.manifest(rbac, "Role", name, ""),
            self.manifest(rbac, "RoleBinding", name, ""),
        );
        role["rules"] = rules;
        binding["roleRef"] = json!({"kind": "Role", "name": name});
        binding["subjects"] =
            json!([{"kind": "ServiceAccount", "name": name, "namespace": self.namespace}]);
        self.cluster.api().apply(&role)?;
        self.cluster.api().apply(&binding)?;
        let token = self.cluster.service_account_token(&self.namespace, name)?;
        let (api, path) = (
            self.cluster.api().with_token(&token),
            self.objects("ConfigMap").path()?,
        );
        wait_until("the account to have its rights", || {
            Ok(api.get(&path)?.is_success())
        })?;
        Ok(token)
    }
}

/// A cache, with all that it has told and asked.
struct Watched {
    live: LiveCluster,
    changes: Arc<Mutex<Vec<Change>>>,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Watched {
    /// The names of an Application's live objects, or why they are not known.
    async fn names(&self, instance: &str, targets: &[ObjectKey]) -> Result<Vec<String>, LiveError> {
        let targets: Vec<_> = targets
            .iter()
            .map(|key| (key.clone(), Str::from("v1")))
            .collect();
        let found = self.live.live_objects(instance, &targets, &[]).await?;
        Ok(found
            .objects
            .values()
            .map(|object| object.body.to_value().unwrap().name().to_owned())
            .collect())
    }

    async fn until_names(&self, instance: &str, targets: &[ObjectKey], expected: &[&str]) {
        until(
            async || self.names(instance, targets).await,
            |names| names.as_ref().is_ok_and(|names| names == expected),
        )
        .await
        .unwrap();
    }

    /// Waits for a change, and takes the changes to objects up to it.
    async fn changes_until(&self, last: Change) -> Vec<Change> {
        until(
            async || self.changes.lock().clone(),
            |changes| changes.contains(&last),
        )
        .await;
        self.changes
            .lock()
            .drain(..)
            .filter(|change| *change != Change::Availability)
            .collect()
    }

    /// The requests so far that start like this.
    fn count(&self, prefix: &str) -> usize {
        self.requests
            .lock()
            .iter()
            .filter(|request| request.starts_with(prefix))
            .count()
    }
}

fn rules(settings: &[(&str, &str)]) -> Arc<CacheRules> {
    let pairs = [("resource.inclusions", KINDS)].iter().chain(settings);
    let data: BTreeMap<_, _> = pairs
        .map(|(key, value)| (key.to_string(), value.to_string()))
        .collect();
    let settings = Arc::new(Settings::parse(&data).unwrap());
    let assessor = Arc::new(Assessor::new(Arc::default(), &settings));
    let updates = UpdateFilter::new(&settings, PATIENCE);
    Arc::new(CacheRules::new(settings, assessor, updates))
}

fn root(instance: &str, key: ObjectKey) -> Change {
    Change::Root {
        instance: instance.into(),
        key,
    }
}

/// A namespaced kind `Widget`, in a group of the test's own.
fn widget_crd(group: &str, versions: &[&str]) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions: Vec<_> = (versions.iter().enumerate())
        .map(|(index, name)| json!({"name": name, "served": true, "storage": index == 0, "schema": schema}))
        .collect();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("widgets.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": versions},
    })
}

/// Looks until it likes what it sees.
async fn until<T: std::fmt::Debug>(look: impl AsyncFn() -> T, good: impl Fn(&T) -> bool) -> T {
    let deadline = std::time::Instant::now() + PATIENCE;
    loop {
        let seen = look().await;
        if good(&seen) {
            return seen;
        }
        assert!(
            std::time::Instant::now() < deadline,
            "gave up waiting, having seen {seen:?}"
        );
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}
