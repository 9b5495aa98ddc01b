//! Handing one cluster from a stock controller to Tiphys, and back.
//!
//! Stock leaves a cluster alone while its Secret has `skip-reconcile`, and Tiphys serves it while
//! `tiphys/adopt` is `true` as well. Between the two the cluster is held: nobody serves it, so that
//! the one who is leaving can finish. Both commands can be run again after an interruption.

pub mod adopt;
pub mod release;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tiphys_argocd::names::annotation;
use tiphys_argocd::{Application, ClusterSecret};
use tiphys_client::{Resource, Unpermitted};
use tiphys_object::Manifest;
use tiphys_ownership::Destination;
use tokio::time::Instant;

use crate::install::{Install, list};
use crate::kubectl::Hub;
use crate::output::{count, plain};

const POLL: Duration = Duration::from_secs(1);
/// The value of `tiphys/adopt` that tells our hold from a pause that somebody else made.
const HELD: &str = "held";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Keeper {
    Stock,
    Nobody,
    Tiphys,
}

/// One server URL, with every Secret that names it: stock takes any one of them.
struct Cluster<'a> {
    hub: &'a Hub,
    label: String,
    secrets: Vec<Arc<ClusterSecret>>,
    /// Whether some of its Applications are outside Argo CD's namespace.
    has_guests: bool,
    install: &'a Install,
}

impl<'a> Cluster<'a> {
    fn find(hub: &'a Hub, install: &'a Install, name: &str) -> anyhow::Result<Self> {
        ensure!(
            install.secrets.is_some(),
            "you may not list Secrets in {}",
            hub.namespace
        );
        let mut sites = install.sites();
        sites.retain(|site| site.answers_to(name) && !site.secrets.is_empty());
        let site = match &sites[..] {
            [site] => site,
            [] => bail!("there is no cluster {name}: `tiphys status` lists them"),
            _ => bail!("{name} could mean several clusters: give the server's URL"),
        };
        ensure!(
            site.secrets.iter().all(|secret| !secret.id.is_empty()),
            "{name} has no Secret to carry the marks: create a cluster Secret for it first"
        );
        Ok(Self {
            hub,
            label: plain(&site.label).into_owned(),
            secrets: site.secrets.clone(),
            has_guests: install
                .apps
                .iter()
                .any(|app| app.key.namespace != hub.namespace),
            install,
        })
    }

    /// As the Secrets were when the command began.
    fn keeper(&self) -> anyhow::Result<Keeper> {
        let is_marked = |it: &ClusterSecret| it.metadata.annotation(annotation::ADOPT).is_some();
        if let Some(paused) = self
            .secrets
            .iter()
            .find(|it| it.skips_reconcile() && !is_marked(it))
        {
            let (secret, key) = (&paused.metadata.name, annotation::SKIP_RECONCILE);
            bail!(
                "{} was paused by somebody else: remove {key} from Secret {secret} first",
                self.label
            );
        }
        Ok(if self.secrets.iter().all(|it| it.is_adopted()) {
            Keeper::Tiphys
        } else if self.secrets.iter().any(|it| it.skips_reconcile()) {
            Keeper::Nobody
        } else {
            Keeper::Stock
        })
    }

    async fn hand_to(&self, keeper: Keeper) -> anyhow::Result<()> {
        let (skip, adopt) = match keeper {
            Keeper::Stock => (None, None),
            Keeper::Nobody => (Some("true"), Some(HELD)),
            Keeper::Tiphys => (Some("true"), Some("true")),
        };
        let marks = json!({annotation::SKIP_RECONCILE: skip, annotation::ADOPT: adopt});
        for secret in &self.secrets {
            let name = &secret.metadata.name;
            let patch = json!({"metadata": {"uid": secret.id, "annotations": marks}});
            let path = Resource::secrets().object(&self.hub.namespace, name);
            let patched = self.writer().merge_patch(&path, &patch).await;
            patched.with_context(|| format!("cannot annotate Secret {name}"))?;
        }
        Ok(())
    }

    fn writer(&self) -> Unpermitted {
        Unpermitted::new(self.hub.connection.clone())
    }

    fn is_meant_by(&self, destination: &Destination) -> bool {
        self.secrets.iter().any(|secret| match destination {
            Destination::Server(url) => url.trim_end_matches('/') == secret.server,
            Destination::Name(name) if name == tiphys_argocd::LOCAL_NAME && secret.is_local() => {
                true
            }
            Destination::Name(name) => !name.is_empty() && *name == secret.name,
        })
    }

    /// Its Applications as they are now, less those that are paused or are another install's.
    async fn applications(&self) -> anyhow::Result<Vec<Application>> {
        let collection = match self.has_guests {
            true => Resource::applications().everywhere(),
            false => Resource::applications().within(&self.hub.namespace),
        };
        let is_ours = |object: &Value| {
            let namespace = object.namespace();
            namespace == self.hub.namespace
                || self
                    .install
                    .apps
                    .iter()
                    .any(|it| it.key.namespace == namespace)
        };
        let read = |object: Value| {
            let spelt = |field| object.str_at(&["spec", "destination", field]);
            let is_here = self.is_meant_by(&Destination::of(spelt("server"), spelt("name")));
            let app =
                (is_here && is_ours(&object)).then(|| Application::deserialize(&object).ok())?;
            app.filter(|app| !app.metadata.skips_reconcile())
        };
        list(&self.hub.connection, collection, read)
            .await
            .context("cannot list Applications")
    }

    /// Waits until none of its Applications is `awaited`, and returns the names of those that still
    /// are at the deadline.
    async fn outlast(
        &self,
        what: &str,
        deadline: Instant,
        awaited: impl Fn(&Application) -> bool,
    ) -> anyhow::Result<Vec<String>> {
        let mut has_spoken = false;
        loop {
            let apps = self.applications().await?;
            let names = Vec::from_iter(
                apps.iter()
                    .filter(|app| awaited(app))
                    .map(Application::qualified_name),
            );
            if names.is_empty() || Instant::now() >= deadline {
                return Ok(names);
            }
            if !std::mem::replace(&mut has_spoken, true) {
                eprintln!(
                    "Waiting for {what} of {}.",
                    count(names.len(), "Application")
                );
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Sets the refresh annotation, or with `None` removes it.
    async fn set_refresh(&self, app: &Application, value: Option<&str>) -> anyhow::Result<()> {
        let path = Resource::applications().object(&app.metadata.namespace, &app.metadata.name);
        let patch = json!({"metadata": {"annotations": {annotation::REFRESH: value}}});
        match self.writer().merge_patch(&path, &patch).await {
            Err(error) if !error.is_not_found() => Err(error)
                .with_context(|| format!("cannot annotate Application {}", app.qualified_name())),
            _ => Ok(()),
        }
    }

    /// Has whoever keeps the cluster check every Application, and returns those that it did not.
    ///
    /// Stock drops a request that reaches it before the news of the Secret does, so a request that
    /// goes unanswered is made again.
    async fn refresh_all(&self, deadline: Instant) -> anyhow::Result<Vec<String>> {
        const PATIENCE: Duration = Duration::from_secs(10);
        let is_waiting =
            |app: &Application| app.refresh_requested().is_some() && !app.metadata.is_deleting();
        let mut apps = self.applications().await?;
        loop {
            for app in &apps {
                let earlier = app.metadata.annotation(annotation::REFRESH);
                if earlier.is_some() {
                    self.set_refresh(app, None).await?;
                }
                self.set_refresh(app, earlier.or(Some("normal"))).await?;
            }
            let waiting = self
                .outlast(
                    "a check",
                    deadline.min(Instant::now() + PATIENCE),
                    is_waiting,
                )
                .await?;
            if waiting.is_empty() || Instant::now() >= deadline {
                return Ok(waiting);
            }
            apps = self.applications().await?;
            apps.retain(is_waiting);
        }
    }

    fn report(&self, keeper: Keeper, waiting: Vec<String>, note: impl Into<String>) -> Report {
        Report {
            cluster: self.label.clone(),
            keeper,
            waiting,
            note: note.into(),
        }
    }
}

fn is_busy(app: &Application) -> bool {
    app.operation.is_some() || app.metadata.is_deleting()
}

#[derive(Serialize)]
struct Report {
    cluster: String,
    /// Who serves it now.
    keeper: Keeper,
    /// The Applications that were waited for in vain.
    waiting: Vec<String>,
    /// Why the command did not finish. Empty if it did.
    note: String,
}

impl std::fmt::Display for Report {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let keeper = match self.keeper {
            Keeper::Stock => "the stock controller",
            Keeper::Nobody => "NO controller",
            Keeper::Tiphys => "Tiphys",
        };
        writeln!(f, "{} is served by {keeper}.", self.cluster)?;
        if !self.note.is_empty() {
            writeln!(f, "{}", self.note)?;
        }
        self.waiting
            .iter()
            .try_for_each(|name| writeln!(f, "  {}", plain(name)))
    }
}
