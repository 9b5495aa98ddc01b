//! `tiphys doctor --serve`: freshness as Prometheus metrics, from outside the controller.

use std::net::SocketAddr;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tiphys_argocd::Time;
use tokio::sync::watch;

use super::finding::Kind;
use super::{Examination, Limits, Report};
use crate::install::Install;
use crate::kubectl::Hub;
use crate::output::{Outcome, plain};
use crate::server;

pub async fn run(
    hub: &Hub,
    address: SocketAddr,
    interval: Duration,
    limits: Limits,
) -> anyhow::Result<Outcome> {
    let stop = server::stop_signal()?;
    let (publish, latest) = watch::channel(scrape(hub, limits).await?);
    let metrics = move || async move {
        (
            [(CONTENT_TYPE, server::PROMETHEUS_TEXT)],
            latest.borrow().clone(),
        )
    };
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get("ok"));
    let listener = server::listen(address).await?;
    eprintln!("serving http://{}/metrics", listener.local_addr()?);

    let keep_current = async {
        loop {
            tokio::time::sleep(interval).await;
            // Old figures would go on saying that all is well.
            publish.send_replace(scrape(hub, limits).await.unwrap_or_else(|error| {
                eprintln!("error: {}", plain(&format!("{error:#}")));
                encode(None)
            }));
        }
    };
    tokio::select! {
        result = axum::serve(listener, routes) => result?,
        () = keep_current => {}
        () = stop => {}
    }
    Ok(Outcome::Good)
}

async fn scrape(hub: &Hub, limits: Limits) -> anyhow::Result<String> {
    let install = Install::read(hub).await?;
    let examination = Examination::new(&install, limits, Time::now());
    let report = examination.report_with_rights(hub).await?;
    Ok(encode(Some((&examination, &report))))
}

pub(super) fn encode(seen: Option<(&Examination<'_>, &Report)>) -> String {
    let mut registry = Registry::with_prefix("tiphys_doctor");
    let up = Gauge::<i64, AtomicI64>::default();
    up.set(seen.is_some().into());
    registry.register(
        "up",
        "Whether the hub could be read at the last attempt",
        up,
    );
    let mut family = |name: &str, help: &str, label: &'static str| {
        let family = Family::<[(&str, String); 1], Gauge>::default();
        registry.register(name, help, family.clone());
        move |value: &str, number: u64| {
            family
                .get_or_create(&[(label, value.to_owned())])
                .inc_by(number.cast_signed());
        }
    };
    let findings = family("findings", "What tiphys doctor would report", "kind");
    let applications = family(
        "applications",
        "Applications that are not paused",
        "dest_cluster",
    );
    let stale = family(
        "stale_applications",
        "Those not checked in time",
        "dest_cluster",
    );
    let oldest = family(
        "oldest_check_age_seconds",
        "The age of the oldest recorded check",
        "dest_cluster",
    );

    if let Some((examination, report)) = seen {
        for kind in Kind::all() {
            findings(
                kind.into(),
                report.findings.iter().filter(|it| it.kind == kind).count() as u64,
            );
        }
        for site in examination
            .checkup
            .sites
            .iter()
            .filter(|site| site.active_apps().next().is_some())
        {
            let valid = site.active_apps().filter(|app| app.refusal.is_none());
            let longest = valid.map(|app| app.unchecked_for(examination.now)).max();
            applications(&site.label, site.active_apps().count() as u64);
            stale(
                &site.label,
                site.active_apps()
                    .filter(|app| examination.is_stale(app))
                    .count() as u64,
            );
            oldest(&site.label, longest.unwrap_or_default().as_secs());
        }
    }
    let mut text = String::new();
    // Writing to a String cannot fail.
    let _ = prometheus_client::encoding::prometheus_text::encode(&mut text, &registry);
    text
}
