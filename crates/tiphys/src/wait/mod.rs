//! `tiphys wait`: a CI gate that an abandoned green status cannot pass.

mod ancestry;
mod gate;

use std::fmt;
use std::time::{Duration, Instant};

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use futures::future::join_all;
use serde::Serialize;
use serde_json::json;
use tiphys_argocd::names::annotation;
use tiphys_argocd::{Application, Time};
use tiphys_client::Unpermitted;
use tiphys_fleet::FleetView;
use tiphys_reconcile::app::{Summary, Vouches};
use tiphys_reconcile::diagnose::{Diagnosis, State};

use self::ancestry::Checkout;
use self::gate::{Gate, Obstacle};
use crate::application::{self, ApplicationName};
use crate::checkup::Checkup;
use crate::install::Install;
use crate::kubectl::{Hub, KubeFlags, duration};
use crate::output::{Cell, Outcome, OutputFlag, Table, plain};

const LEASES_POLL: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_secs(1);
/// For the reading of the whole install with which a failure is explained.
const EXPLAIN_WITHIN: Duration = Duration::from_secs(15);

#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  # After a push: has this commit, or a later one that contains it, been deployed?
  tiphys wait shop -n argocd --revision \"$(git rev-parse HEAD)\"

  # Several Applications, one of them in another namespace
  tiphys wait shop team-a/billing --timeout 15m

  # All with a label
  tiphys wait -l team=payments")]
pub struct Flags {
    /// NAME, or NAMESPACE/NAME
    #[arg(value_name = "APP", required_unless_present = "selector")]
    applications: Vec<ApplicationName>,
    /// Also wait for the Applications that this label selector matches now
    #[arg(short = 'l', long, value_parser = NonEmptyStringValueParser::new())]
    selector: Option<String>,
    /// A commit, tag or chart version that each must have reached; repeat it for several sources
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
    let mut names = flags.applications.clone();
    if let Some(selector) = &flags.selector {
        names.extend(application::select(&hub, selector).await?);
    }
    let (mut waiters, checkout) = (Vec::<Waiter>::new(), Checkout::default());
    for name in &names {
        let app = application::get(&hub, name).await?;
        if waiters
            .iter()
            .all(|it| it.row.application != app.qualified_name())
        {
            waiters.push(Waiter::new(name, &app, began));
        }
    }

    let until_decided = async {
        let (mut vouches, mut read_at) = (Vouches::default(), Instant::now());
        loop {
            if read_at.elapsed() >= LEASES_POLL
                && waiters.iter().any(|it| it.gate.awaits_periodic_check())
            {
                // Without the Leases, a check counts once it is stored.
                let view = FleetView::load(&hub.connection, &hub.namespace).await;
                vouches = Vouches::of(view.unwrap_or_default().members(), Time::now());
                read_at = Instant::now();
            }
            join_all(
                waiters
                    .iter_mut()
                    .map(|waiter| waiter.look(&hub, &flags, &checkout, &vouches)),
            )
            .await;
            let passed = waiters.iter().all(|waiter| waiter.row.passed);
            if passed || waiters.iter().any(|waiter| waiter.has_failed) {
                break passed;
            }
            tokio::time::sleep(POLL).await;
        }
    };
    let limit = Some(flags.timeout)
        .filter(|limit| !limit.is_zero())
        .unwrap_or(Duration::MAX);
    let passed = tokio::time::timeout(limit, until_decided).await == Ok(true);

    let mut applications: Vec<_> = waiters.into_iter().map(|waiter| waiter.row).collect();
    if !passed {
        explain(&hub, &mut applications).await;
    }
    flags.output.print(&Report {
        passed,
        applications,
    })?;
    Ok(Outcome::good_if(passed))
}

/// Adds what the Applications alone do not show, such as a dead controller or a closed window.
async fn explain(hub: &Hub, rows: &mut [Row]) {
    let Ok(Ok(install)) = tokio::time::timeout(EXPLAIN_WITHIN, Install::read(hub)).await else {
        return;
    };
    let checkup = Checkup::new(&install, Time::now());
    for row in rows.iter_mut().filter(|row| !row.passed) {
        row.diagnosis = checkup
            .case(&row.application)
            .map(|case| case.diagnosis.clone());
    }
}

struct Waiter<'a> {
    has_failed: bool,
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
            has_failed: false,
            name,
            gate: Gate::new(began),
            row,
        }
    }

    /// A failed request is one more reason not to have passed yet, since the hub may come back.
    async fn look(&mut self, hub: &Hub, flags: &Flags, checkout: &Checkout, vouches: &Vouches) {
        let verdict = self.advance(hub, flags, checkout, vouches).await;
        self.has_failed = matches!(verdict, Ok(Err(Obstacle::Failed(_))));
        let reason = match verdict {
            Ok(verdict) => verdict.err().map(|obstacle| obstacle.to_string()),
            Err(error) => Some(format!("{error:#}")),
        };
        if let Some(reason) = reason
            .as_ref()
            .filter(|_| reason != self.row.reason && !self.has_failed)
        {
            eprintln!("waiting for {}: {}", self.row.application, plain(reason));
        }
        (self.row.passed, self.row.reason) = (reason.is_none(), reason);
    }

    async fn advance(
        &mut self,
        hub: &Hub,
        flags: &Flags,
        checkout: &Checkout,
        vouches: &Vouches,
    ) -> anyhow::Result<Result<(), Obstacle>> {
        let app = application::get(hub, self.name).await?;
        let vouched = vouches.checked_at(&Summary::read(&serde_json::to_vec(&app)?)?);
        self.gate.handle_vouched(vouched);
        self.row.checked_at = vouched.or(app.status.reconciled_at);
        self.row.revisions = ancestry::compared(&app).cloned().collect();
        let mut lacking = None;
        for wanted in &flags.revision {
            if lacking.is_none() && !checkout.has_reached(&app, wanted).await {
                lacking = Some(wanted.as_str());
            }
        }
        let verdict = self.gate.observe(&app, lacking);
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
    /// Of one that has not passed, if the install could be read.
    diagnosis: Option<Diagnosis>,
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
            let blocked = row
                .diagnosis
                .as_ref()
                .filter(|it| it.state == State::Blocked)
                .map(gate::gist);
            if let Some(more) = blocked.filter(|it| Some(it) != row.reason.as_ref()) {
                table.row(["", "", &more].map(Cell::new));
            }
        }
        table.fmt(f)
    }
}
