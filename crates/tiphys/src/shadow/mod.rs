//! `tiphys shadow`: compares Tiphys's verdicts with those of a running stock controller.

mod report;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use clap::Args;
use tiphys_client::Connection;
use tiphys_controller::shadow::{Agreement, Round, Shadow, ShadowOptions};
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::{info, warn};

use self::report::Report;
use crate::controller::{self, Env};
use crate::kubectl::duration;
use crate::output::{Outcome, OutputFlag};
use crate::rights::Role;
use crate::{logging, preflight, server};

/// How soon an undecided Application is looked at again.
const SECOND_LOOK: Duration = Duration::from_secs(1);

#[derive(Args, Debug)]
#[command(after_long_help = "\
Examples:
  # Once, beside a repo-server that is forwarded to this machine
  tiphys shadow --once -n argocd --repo-server localhost:8081

  # From a pod of its own, with /metrics and /report on the metrics port
  tiphys shadow")]
#[group(skip)]
pub struct Flags {
    /// Print one report and exit, with 0 only if every Application agrees
    #[arg(long)]
    once: bool,
    /// With --once, how long to wait for Applications that are undecided
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "30m")]
    timeout: Duration,
    /// Without --once, how often to look at every Application
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "1m")]
    interval: Duration,
    /// The most Applications to send to the repo-server in one second
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..))]
    renders_per_second: u32,
    /// Use stock's entries in the repo-server's cache, as charts with random output need
    #[arg(long)]
    share_render_cache: bool,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    controller: controller::Flags,
}

pub async fn run(flags: Flags, env: &Env) -> anyhow::Result<Outcome> {
    let observability = &flags.controller.observability;
    logging::start(observability.logformat, observability.loglevel, None);
    let stop = server::stop_signal()?;
    if flags.once {
        return once(&flags, start(&flags, env).await?, stop).await;
    }
    let address = (observability.metrics_address, observability.metrics_port);
    let listener = server::listen(address.into()).await?;
    let (publish, latest) = watch::channel(Report::default());
    let work = async {
        let shadow = start(&flags, env).await?;
        tokio::spawn(axum::serve(listener, routes(latest)).into_future());
        keep_looking(shadow, flags.interval, &publish).await
    };
    tokio::select! {
        result = work => result,
        () = stop => Ok(Outcome::Good),
    }
}

async fn start(flags: &Flags, env: &Env) -> anyhow::Result<Shadow> {
    let edges = controller::edges(&flags.controller, env)?;
    let config = flags.controller.config(env, edges.hub.namespace())?;
    for sentence in flags.controller.disregarded(env) {
        tracing::warn!("{sentence}");
    }
    let hub = Connection::new(&edges.hub)?;
    preflight::before_start(
        &hub,
        &flags.controller,
        &config,
        &edges.repo_server,
        Role::Shadow,
    )
    .await?;
    let options = ShadowOptions {
        render_spacing: Duration::from_secs(1) / flags.renders_per_second,
        shares_render_cache: flags.share_render_cache,
    };
    Shadow::start(config, edges, options)
        .await
        .context("cannot start")
}

/// An interrupt ends the wait as the time-out does, so that a long run still gives its report.
async fn once(
    flags: &Flags,
    mut shadow: Shadow,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<Outcome> {
    let decide = async {
        let mut said = Instant::now();
        loop {
            shadow.look(Round::Undecided).await?;
            let report = Report::of(shadow.sightings());
            if report.count(Agreement::Undecided) == 0 {
                return anyhow::Ok(());
            }
            if said.elapsed() > Duration::from_secs(30) {
                info!(
                    "{} Waiting for stock to check the undecided again",
                    report.summary()
                );
                said = Instant::now();
            }
            tokio::time::sleep(SECOND_LOOK).await;
        }
    };
    tokio::select! {
        decided = tokio::time::timeout(flags.timeout, decide) => decided.unwrap_or(Ok(()))?,
        () = stop => {}
    }
    let report = Report::of(shadow.sightings());
    flags.output.print(&report)?;
    Ok(Outcome::good_if(report.all_agree()))
}

async fn keep_looking(
    mut shadow: Shadow,
    interval: Duration,
    publish: &watch::Sender<Report>,
) -> anyhow::Result<Outcome> {
    let (mut last_full, mut logged) = (Instant::now(), BTreeSet::new());
    loop {
        let is_due = last_full.elapsed() >= interval;
        shadow
            .look(if is_due { Round::All } else { Round::Undecided })
            .await?;
        let report = Report::of(shadow.sightings());
        if is_due {
            info!("{}", report.summary());
            last_full = Instant::now();
        }
        let known = std::mem::take(&mut logged);
        for app in report.disagreements() {
            let application = format!("{}/{}", app.namespace, app.name);
            if let Some(first) = app
                .differences
                .first()
                .filter(|_| !known.contains(&application))
            {
                let (aspect, subject) = (<&str>::from(first.aspect), &first.subject);
                warn!(
                    application,
                    aspect,
                    subject,
                    stock = first.stock,
                    tiphys = first.tiphys,
                    "Tiphys disagrees with stock"
                );
            }
            logged.insert(application);
        }
        publish.send_replace(report);
        tokio::time::sleep(SECOND_LOOK).await;
    }
}

fn routes(latest: watch::Receiver<Report>) -> Router {
    type Latest = State<watch::Receiver<Report>>;
    let metrics = async |State(latest): Latest| {
        (
            [(CONTENT_TYPE, server::PROMETHEUS_TEXT)],
            latest.borrow().metrics(),
        )
    };
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/metrics", get(metrics))
        .route(
            "/report",
            get(async |State(latest): Latest| latest.borrow().to_string()),
        )
        .route(
            "/report.json",
            get(async |State(latest): Latest| axum::Json(latest.borrow().clone())),
        )
        .with_state(latest)
}
