//! The clusters, repositories and Applications on which costs are measured.

use std::collections::HashMap;
use std::fmt;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::{Value, json};
use tiphys_sandbox::kubelet::Kubelet;
use tiphys_sandbox::{
    Argo, Cluster, ClusterOptions, Destination, GitRepo, Objects, Redis, Sandbox,
};

use super::content::Content;

const NAMESPACES_OF_ONE_CLUSTER: usize = 20;
const CROWD_GROUP: &str = "crowd.example.invalid";

#[derive(Debug, Clone)]
pub struct Shape {
    pub applications: usize,
    pub clusters: usize,
    pub replicas: usize,
    pub repositories: usize,
    pub crds: usize,
    pub unmanaged: usize,
    pub content: Content,
    /// Each folder goes to every cluster, as by an ApplicationSet, and its ConfigMap is there
    /// already. That spares a very large run its first sync.
    pub is_stamped_out: bool,
    pub sync_options: Vec<String>,
    pub resync_seconds: u64,
    pub jitter_seconds: u64,
}

impl Shape {
    /// The number of an Application's folder, which also names its objects.
    pub fn folder(&self, index: usize) -> usize {
        match self.is_stamped_out {
            true => index / self.clusters,
            false => index,
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = |count| if count == 1 { "" } else { "s" };
        let Self {
            applications,
            clusters,
            replicas,
            crds,
            unmanaged,
            ..
        } = *self;
        write!(
            f,
            "{applications} Applications, {clusters} cluster{}",
            plural(clusters)
        )?;
        write!(f, ", {replicas} replica{}", plural(replicas))?;
        write!(f, ", {}", self.content)?;
        if crds + unmanaged > 0 {
            write!(f, ", {crds} CRDs, {unmanaged} unmanaged objects")?;
        }
        self.sync_options
            .iter()
            .try_for_each(|option| write!(f, ", {option}"))
    }
}

pub struct World {
    _kubelet: Kubelet,
    pub shape: Shape,
    pub argo: Argo,
    /// One API server stands for every destination.
    pub workloads: Cluster,
    pub destinations: Vec<Destination>,
    /// The controller's. The repo-server has another, so that commands can be told apart.
    pub redis: Redis,
    /// Each with its newest commit. Applications take them by turns.
    repos: Vec<(GitRepo, String)>,
    /// The number of commits, which every ConfigMap holds.
    release: u32,
    /// That of every container.
    restarts: u32,
}

pub fn application_name(index: usize) -> String {
    format!("app-{index}")
}

impl World {
    pub fn create(shape: &Shape) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let options = ClusterOptions {
            audit_reads: true,
            ..ClusterOptions::default()
        };
        let workloads = Cluster::start_with(&sandbox, &options)?;
        workloads.controller_manager()?;
        let mut world = Self {
            _kubelet: Kubelet::start(workloads.api()),
            shape: shape.clone(),
            argo: Argo::install(&Cluster::start_with(&sandbox, &options)?, "argocd")?,
            workloads,
            destinations: Vec::new(),
            redis: Redis::start(&sandbox)?,
            repos: (0..shape.repositories)
                .map(|_| Ok((GitRepo::new(&sandbox)?, String::new())))
                .collect::<Result<_>>()?,
            release: 0,
            restarts: 0,
        };
        if let Content::ConfigMaps { .. } = shape.content {
            let inclusions = "[{apiGroups: [''], kinds: [ConfigMap]}]";
            world
                .argo
                .configure(&json!({"resource.inclusions": inclusions}))?;
        }
        world.argo.repo_server()?;
        world.register_clusters()?;
        world.create_crowd()?;
        world.commit()?;
        if shape.is_stamped_out {
            in_parallel(shape.applications, |index| world.deploy_by_hand(index))?;
        }
        in_parallel(shape.applications, |index| world.create_application(index))?;
        Ok(world)
    }

    fn namespaces(&self) -> usize {
        if self.shape.clusters == 1 {
            NAMESPACES_OF_ONE_CLUSTER
        } else {
            self.shape.clusters
        }
    }

    /// That of the Application, or unmanaged object, with this number.
    pub fn namespace(&self, index: usize) -> String {
        format!("team-{}", index % self.namespaces())
    }

    fn register_clusters(&mut self) -> Result<()> {
        in_parallel(self.namespaces(), |index| {
            self.workloads
                .api()
                .create_namespace(&self.namespace(index))
        })?;
        for index in 0..self.shape.clusters {
            let namespace = self.namespace(index);
            let scope: &[&str] = if self.shape.clusters == 1 {
                &[]
            } else {
                &[&namespace]
            };
            self.destinations.push(self.argo.add_cluster(
                &format!("c{index}"),
                &self.workloads,
                scope,
            )?);
        }
        Ok(())
    }

    fn deploy_by_hand(&self, index: usize) -> Result<()> {
        let (name, namespace) = (
            application_name(self.shape.folder(index)),
            self.namespace(index),
        );
        let id = format!("{}:/ConfigMap:{namespace}/{name}", application_name(index));
        let annotations = json!({"argocd.argoproj.io/tracking-id": id});
        let map = json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {"name": name, "namespace": namespace, "annotations": annotations},
            "data": {"RELEASE": self.release.to_string(), "LOG_LEVEL": "info"},
        });
        self.workloads.api().create(&map).map(drop)
    }

    pub fn create_application(&self, index: usize) -> Result<()> {
        let (name, folder) = (application_name(index), self.shape.folder(index));
        let server = &self.destinations[index % self.destinations.len()].server;
        let (repo, _) = &self.repos[folder % self.repos.len()];
        let mut application = self
            .argo
            .application(
                &name,
                repo,
                &application_name(folder),
                server,
                &self.namespace(index),
            )
            .automated();
        if !self.shape.sync_options.is_empty() {
            application = application
                .with(&json!({"spec": {"syncPolicy": {"syncOptions": self.shape.sync_options}}}));
        }
        application.create().map(drop)
    }

    /// Commits every Application's manifests, with a value in its ConfigMap that is new.
    pub fn commit(&mut self) -> Result<()> {
        self.commit_to(self.repos.len())
    }

    /// The same, in so many of the repositories.
    pub fn commit_to(&mut self, repositories: usize) -> Result<()> {
        self.release += 1;
        let (shape, release) = (&self.shape, self.release);
        let folder = |index| {
            let name = application_name(index);
            let files = shape.content.files(index, &name, release).into_iter();
            files.map(move |(file, text)| (format!("{name}/{file}"), text))
        };
        for (first, (repo, revision)) in self.repos.iter_mut().enumerate().take(repositories) {
            let folders =
                (first..=shape.folder(shape.applications - 1)).step_by(shape.repositories);
            *revision = repo.commit(folders.flat_map(folder))?;
        }
        Ok(())
    }

    /// A commit that also takes the last ConfigMap from every Application.
    pub fn commit_a_removal(&mut self) -> Result<()> {
        match &mut self.shape.content {
            Content::ConfigMaps {
                count: count @ 2.., ..
            } => *count -= 1,
            _ => bail!("this phase needs --objects 2 or more"),
        }
        self.commit()
    }

    /// Gives every Application another name for the same commit.
    pub fn respell_revision(&self) -> Result<()> {
        let applications = self.argo.applications();
        let first = applications.get(&application_name(0))?;
        let is_head = first["spec"]["source"]["targetRevision"] == "HEAD";
        let spelling = if is_head { "main" } else { "HEAD" };
        let patch = json!({"spec": {"source": {"targetRevision": spelling}}});
        in_parallel(self.shape.applications, |index| {
            applications
                .patch(&application_name(index), &patch)
                .map(drop)
        })
    }

    pub fn restart_containers(&mut self) -> Result<()> {
        self.restarts += 1;
        let api = self.workloads.api();
        let mut pods = api.objects("v1", "Pod", "").list()?;
        pods.retain(|pod| pod["status"]["phase"] == "Running");
        in_parallel(pods.len(), |index| {
            let text = |key: &str| pods[index]["metadata"][key].as_str().unwrap_or_default();
            let mut containers = pods[index]["status"]["containerStatuses"].clone();
            containers[0]["restartCount"] = self.restarts.into();
            api.objects("v1", "Pod", text("namespace"))
                .patch_status(text("name"), &json!({"containerStatuses": containers}))
                .map(drop)
        })
    }

    /// What an up-to-date tree says of each Pod.
    pub fn restarts_as_shown(&self) -> Value {
        json!({"name": "Restart Count", "value": self.restarts.to_string()})
    }

    fn create_crowd(&self) -> Result<()> {
        let api = self.workloads.api();
        in_parallel(self.shape.crds, |index| {
            api.create(&crowd_crd(index)).map(drop)
        })?;
        in_parallel(self.shape.unmanaged, |index| {
            let (api_version, kind) = self.unmanaged_kind(index);
            let size = if index % 100 == 0 { 100_000 } else { 500 };
            let mut random = fastrand::Rng::with_seed(index as u64);
            let text: String = std::iter::repeat_with(|| random.alphanumeric())
                .take(size)
                .collect();
            let metadata =
                json!({"name": format!("other-{index}"), "namespace": self.namespace(index)});
            api.create(&json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "data": {"text": text}})).map(drop)
        })
    }

    /// Unmanaged objects are ConfigMaps and custom resources by turns.
    fn unmanaged_kind(&self, index: usize) -> (String, String) {
        match (index / 2).checked_rem(self.shape.crds) {
            Some(crd) if index % 2 == 1 => (format!("{CROWD_GROUP}/v1"), format!("Crowd{crd}")),
            _ => ("v1".to_owned(), "ConfigMap".to_owned()),
        }
    }

    pub fn touch_unmanaged(&self, index: usize, value: &str) -> Result<()> {
        let (api_version, kind) = self.unmanaged_kind(index);
        let objects = self
            .workloads
            .api()
            .objects(&api_version, &kind, &self.namespace(index));
        objects
            .patch(
                &format!("other-{index}"),
                &json!({"data": {"touched": value}}),
            )
            .map(drop)
    }

    pub fn config_maps(&self, index: usize) -> Objects {
        self.workloads
            .api()
            .objects("v1", "ConfigMap", &self.namespace(index))
    }

    /// How many Applications read it, and its newest commit.
    pub fn first_repository(&self) -> (usize, &str) {
        let shape = &self.shape;
        let reads_it = |index: &usize| shape.folder(*index).is_multiple_of(shape.repositories);
        let count = (0..shape.applications).filter(reads_it).count();
        (count, &self.repos[0].1)
    }

    pub fn is_deployed(&self, application: &Value) -> bool {
        let synced = &application["status"]["sync"]["revision"];
        Argo::is_synced(application)
            && Argo::is_refreshed(application)
            && self.repos.iter().any(|(_, revision)| synced == revision)
    }

    /// A line for each Application, saying what its status, its tree and its cluster hold.
    pub fn state(&self) -> Result<Vec<String>> {
        let items = |list: &Value, describe: &dyn Fn(&Value) -> String| {
            let mut items: Vec<String> = list
                .as_array()
                .into_iter()
                .flatten()
                .map(describe)
                .collect();
            items.sort();
            items.join(" ")
        };
        let by_name = |objects: Objects| -> Result<HashMap<_, _>> {
            let text = |it: &Value, key| it["metadata"][key].as_str().map(str::to_owned);
            let named = |it: Value| Some(((text(&it, "namespace")?, text(&it, "name")?), it));
            Ok(objects.list()?.into_iter().filter_map(named).collect())
        };
        let applications = by_name(self.argo.applications())?;
        let maps = by_name(self.workloads.api().objects("v1", "ConfigMap", ""))?;
        let describe = |index| {
            let name = application_name(index);
            let application = (applications.get(&(self.argo.namespace().into(), name.clone())))
                .with_context(|| format!("there is no Application {name}"))?;
            let resources = items(&application["status"]["resources"], &|each| {
                format!("{}:{}", each["kind"], each["status"])
            });
            let tree = self.redis.tree(&name)?.unwrap_or_default();
            let nodes = items(&tree["nodes"], &|node| {
                format!(
                    "{}:{}:{}",
                    node["kind"], node["health"]["status"], node["info"]
                )
            });
            // Counts go on rising when two controllers take turns in one world.
            let nodes = nodes.replace(&self.restarts_as_shown().to_string(), "latest restart");
            let map = application_name(self.shape.folder(index));
            let map = (maps.get(&(self.namespace(index), map)))
                .with_context(|| format!("{name} has no ConfigMap"))?;
            let data = map["data"].to_string();
            let data = data.replace(&format!("\"{}\"", self.release), "latest");
            Ok(format!(
                "{name}: deployed {}; {resources}; {nodes}; {data}",
                self.is_deployed(application)
            ))
        };
        (0..self.shape.applications).map(describe).collect()
    }
}

/// Runs `work` for each number below `count`, on a few threads.
pub fn in_parallel(count: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    const THREADS: usize = 4;

    std::thread::scope(|scope| {
        let work = &work;
        let spawn = |first| scope.spawn(move || (first..count).step_by(THREADS).try_for_each(work));
        let threads: Vec<_> = (0..THREADS).map(spawn).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().map_err(|_| anyhow!("a thread panicked"))?)
    })
}

fn crowd_crd(index: usize) -> Value {
    let data = json!({"type": "object", "additionalProperties": {"type": "string"}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("crowd{index}s.{CROWD_GROUP}")},
        "spec": {
            "group": CROWD_GROUP,
            "scope": "Namespaced",
            "names": {"kind": format!("Crowd{index}"), "plural": format!("crowd{index}s")},
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "schema": {"openAPIV3Schema": {"type": "object", "properties": {"data": data}}},
            }],
        },
    })
}
