//! `tiphys preflight`: what Tiphys would refuse or do differently in a stock install. It changes
//! nothing.

mod monitoring;
mod network;
mod prunes;
mod start;
mod survey;
mod syncs;
mod version;

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use anyhow::Context;
use clap::Args;
use serde::Serialize;
use serde_json::Value;
use tiphys_argocd::names::label;
use tiphys_argocd::{SETTINGS_CONFIG_MAP, Settings, Version};
use tiphys_client::Resource;
use tiphys_object::Manifest;

pub use self::start::before_start;
use crate::install::{Install, Workload, list};
use crate::kubectl::{Hub, KubeFlags};
use crate::output::{Cell, Outcome, OutputFlag, Table, count};
use crate::rights::{Role, remedy};

#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  # Exits with 0 if nothing stands in the way of a swap
  tiphys preflight -n argocd")]
pub struct Flags {
    /// Check the rights of this ServiceAccount, instead of the stock controller's
    #[arg(long, value_name = "NAME")]
    service_account: Option<String>,
    /// Argo CD's version, if its pods do not tell
    #[arg(long, value_name = "VERSION")]
    argocd_version: Option<Version>,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    kube: KubeFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    /// Tiphys would not start, or would fail Applications that work today.
    Blocker,
    /// It could hide a blocker.
    Unchecked,
    Difference,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Finding {
    level: Level,
    object: String,
    message: String,
}

impl Finding {
    fn new(level: Level, object: impl Display, message: impl Into<String>) -> Self {
        Self {
            level,
            object: object.to_string(),
            message: message.into(),
        }
    }
}

#[derive(Serialize)]
struct Report {
    applications: usize,
    findings: BTreeSet<Finding>,
}

pub async fn run(flags: Flags) -> anyhow::Result<Outcome> {
    let hub = flags.kube.connect()?;
    let install = Install::read(&hub).await?;
    let unchecked = |object, message: &str| Finding::new(Level::Unchecked, object, message);
    let mut findings = BTreeSet::from_iter(install.gaps.iter().map(|gap| unchecked("-", gap)));

    let versions = match flags.argocd_version {
        Some(version) => [version].into(),
        None => {
            (version::running(&hub.connection, &hub.namespace).await).context("cannot list Pods")?
        }
    };
    if versions.is_empty() {
        findings.insert(unchecked(
            "Argo CD",
            "no pod tells its version: pass --argocd-version",
        ));
    }
    match &install.workload {
        Some(workload) => {
            findings.extend(survey::workload(workload, &hub.namespace));
            findings.extend(monitoring::check(&hub, workload).await?);
            let account = flags
                .service_account
                .as_ref()
                .unwrap_or(&workload.service_account);
            findings.extend(rights(&hub, &install, workload, account).await?);
        }
        None => {
            let message =
                "its StatefulSet or Deployment was not found, so its flags and rights are unknown";
            findings.insert(unchecked("controller", message));
        }
    }
    let data = install
        .config_maps
        .get(SETTINGS_CONFIG_MAP)
        .cloned()
        .unwrap_or_default();
    let (of_settings, settings) = survey::settings(&data, &versions);
    findings.extend(of_settings);
    findings.extend(network::check(&hub).await?);
    findings.extend(definitions(&hub, &settings).await?);
    let hydrates = install.workload.as_ref().is_some_and(survey::hydrates);
    findings.extend(hydrates.then(|| survey::hydrator(&settings)).flatten());
    let survey = survey::Applications::new(&settings, hydrates);
    findings.extend(applications(&hub, &install, &survey).await?);

    let is_clear = findings.iter().all(|it| it.level == Level::Difference);
    flags.output.print(&Report {
        applications: install.apps.len(),
        findings,
    })?;
    Ok(Outcome::good_if(is_clear))
}

async fn rights(
    hub: &Hub,
    install: &Install,
    workload: &Workload,
    account: &str,
) -> anyhow::Result<Option<Finding>> {
    let (object, needs) = (
        format!("ServiceAccount {account}"),
        install.needs(workload, Role::Tiphys),
    );
    Ok(
        match needs
            .missing(&hub.connection, &hub.namespace, Some(account))
            .await
        {
            Ok(missing) if missing.is_empty() => None,
            Ok(missing) => Some(Finding::new(
                Level::Blocker,
                object,
                format!("it lacks rights. {}", remedy(&missing, &hub.namespace)),
            )),
            Err(error) if error.is_denied() => Some(Finding::new(
                Level::Unchecked,
                object,
                "you may not create SubjectAccessReviews, so its rights are unknown",
            )),
            Err(error) => return Err(error).context("cannot review the controller's rights"),
        },
    )
}

async fn definitions(hub: &Hub, settings: &Settings) -> anyhow::Result<Vec<Finding>> {
    let secrets = Resource::secrets()
        .within(&hub.namespace)
        .labels(label::SECRET_TYPE);
    let secrets = list(&hub.connection, secrets, |it| {
        serde_json::from_value(it).ok()
    });
    let projects = Resource::app_projects().within(&hub.namespace);
    let projects = list(&hub.connection, projects, |it| {
        serde_json::from_value(it).ok()
    });
    let (secrets, projects) =
        tokio::try_join!(secrets, projects).context("cannot list Secrets and AppProjects")?;
    Ok(survey::definitions(&secrets, &projects, settings))
}

async fn applications(
    hub: &Hub,
    install: &Install,
    survey: &survey::Applications,
) -> anyhow::Result<Vec<Finding>> {
    let served = BTreeSet::from_iter(
        install
            .apps
            .iter()
            .map(|app| (&*app.key.namespace, &*app.key.name)),
    );
    let collection = match served
        .iter()
        .all(|(namespace, _)| *namespace == hub.namespace)
    {
        true => Resource::applications().within(&hub.namespace),
        false => Resource::applications().everywhere(),
    };
    let limit = (install.workload.as_ref()).map_or_else(Default::default, Workload::prune_limit);
    let judge = |app: Value| {
        served
            .contains(&(app.namespace(), app.name()))
            .then(|| [survey.judge(&app), prunes::check(&app, limit)])
    };
    let judged = list(&hub.connection, collection, judge).await;
    let judged = judged.context("cannot list Applications")?;
    Ok(judged.into_iter().flatten().flatten().collect())
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(["LEVEL", "OBJECT", "FINDING"]);
        for finding in &self.findings {
            let level = match finding.level {
                Level::Blocker => Cell::bad("blocker"),
                Level::Unchecked => Cell::notable("unchecked"),
                Level::Difference => Cell::new("difference"),
            };
            table.row([
                level,
                Cell::new(&finding.object),
                Cell::new(&finding.message),
            ]);
        }
        if !self.findings.is_empty() {
            writeln!(f, "{table}")?;
        }
        let at = |level| self.findings.iter().filter(|it| it.level == level).count();
        writeln!(
            f,
            "{}: {}, {} unchecked, {}.",
            count(self.applications, "Application"),
            count(at(Level::Blocker), "blocker"),
            at(Level::Unchecked),
            count(at(Level::Difference), "difference"),
        )
    }
}
