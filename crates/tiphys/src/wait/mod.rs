//! `tiphys wait`: a CI gate that an abandoned green status cannot pass.

mod gate;

use std::fmt;
use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use futures::future::join_all;
use serde::Serialize;
use serde_json::json;
use tiphys_argocd::names::annotation;
use tiphys_argocd::{Application, Time};
use tiphys_client::Unpermitted;

use self::gate::{Gate, Obstacle};
use crate::application::{self, ApplicationName};
use crate::kubectl::{Hub, KubeFlags, duration};
use crate::output::{Cell, Outcome, OutputFlag, Table, plain};

const POLL: Duration = Duration::from_secs(1);

#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  # After a push: has this very commit been deployed?
  tiphys wait shop -n argocd --revision \"$(git rev-parse HEAD)\"

  # Several Applications, one of them in another namespace
  tiphys wait shop team-a/billing --timeout 15m")]
pub struct Flags {
    /// NAME, or NAMESPACE/NAME
    #[arg(value_name = "APP", required = true)]
    applications: Vec<ApplicationName>,
    /// A commit, tag or chart version that each must be at; repeat it for several sources
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    revision: Vec<String>,
    /// How long to wait; 0 for ever
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "10m")]
    timeout: Duration,
    /// Write nothing: wait for the controller's periodic check instead of asking for one
    #[arg(long)]
    no_refresh: bool,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    kube: KubeFlags,
}

pub async fn run(flags: Flags) -> anyhow::Result<Outcome> {
    let (hub, began) = (flags.kube.connect()?, Time::now());
    let mut waiters = Vec::new();
    for name in &flags.applications {
        let app = application::get(&hub, name).await?;
        waiters.push(Waiter::new(name, &app, began));
    }

    let until_all_pass = async {
        loop {
            join_all(waiters.iter_mut().map(|waiter| waiter.look(&hub, &flags))).await;
            if waiters.iter().all(|waiter| waiter.row.passed) {
                break;
            }
            tokio::time::sleep(POLL).await;
        }
    };
    let limit = Some(flags.timeout)
        .filter(|limit| !limit.is_zero())
        .unwrap_or(Duration::MAX);
    let passed = tokio::time::timeout(limit, until_all_pass).await.is_ok();

    let applications = waiters.into_iter().map(|waiter| waiter.row).collect();
    flags.output.print(&Report {
        passed,
        applications,
    })?;
    Ok(Outcome::good_if(passed))
}

struct Waiter<'a> {
    name: &'a ApplicationName,
    gate: Gate,
    row: Row,
}

impl<'a> Waiter<'a> {
    fn new(name: &'a ApplicationName, app: &Application, began: Time) -> Self {
        let row = Row {
            application: app.qualified_name(),
            ..Row::default()
        };
        Self {
            name,
            gate: Gate::new(began),
            row,
        }
    }

    /// A failed request is one more reason not to have passed yet, since the hub may come back.
    async fn look(&mut self, hub: &Hub, flags: &Flags) {
        let reason = match self.advance(hub, flags).await {
            Ok(verdict) => verdict.err().map(|obstacle| obstacle.to_string()),
            Err(error) => Some(format!("{error:#}")),
        };
        if let Some(reason) = reason.as_ref().filter(|_| reason != self.row.reason) {
            eprintln!("waiting for {}: {}", self.row.application, plain(reason));
        }
        (self.row.passed, self.row.reason) = (reason.is_none(), reason);
    }

    async fn advance(&mut self, hub: &Hub, flags: &Flags) -> anyhow::Result<Result<(), Obstacle>> {
        let app = application::get(hub, self.name).await?;
        self.row.checked_at = app.status.reconciled_at;
        self.row.revisions = gate::resolved_revisions(&app).cloned().collect();
        let verdict = self.gate.observe(&app, &flags.revision);
        if !self.gate.wants_refresh(&app) {
            return Ok(verdict);
        }
        if flags.no_refresh {
            self.gate.cannot_request_refresh(&app);
            return Ok(verdict);
        }
        // Conditional, so that it cannot turn somebody's hard refresh into a normal one.
        let patch = json!({"metadata": {
            "resourceVersion": app.metadata.resource_version,
            "annotations": {annotation::REFRESH: "normal"},
        }});
        let writer = Unpermitted::new(hub.connection.clone());
        match writer.merge_patch(&self.name.path(hub), &patch).await {
            Ok(_) => self.gate.requested_refresh(&app),
            Err(error) if error.is_conflict() => {}
            Err(error) if error.is_denied() => {
                let name = &self.row.application;
                eprintln!("may not ask for a refresh of {name}: waiting for its periodic check");
                self.gate.cannot_request_refresh(&app);
            }
            Err(error) => return Err(error.into()),
        }
        Ok(verdict)
    }
}

#[derive(Serialize)]
struct Report {
    passed: bool,
    applications: Vec<Row>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    application: String,
    passed: bool,
    reason: Option<String>,
    revisions: Vec<String>,
    checked_at: Option<Time>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(["APPLICATION", "RESULT", "DETAIL"]);
        for row in &self.applications {
            let (result, detail) = match (row.passed, &row.reason) {
                (true, _) => {
                    let detail = format!("Synced and Healthy at {}", row.revisions.join(", "));
                    (Cell::good("passed"), Cell::new(detail))
                }
                (false, reason) => (Cell::bad("failed"), Cell::or_dash(reason.as_ref())),
            };
            table.row([Cell::new(&row.application), result, detail]);
        }
        table.fmt(f)
    }
}
