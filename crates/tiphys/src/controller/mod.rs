//! `tiphys controller`: one replica, from its flags to its exit.

mod env;
mod flags;
mod http;
mod ignored;
mod page;
mod settings;
#[cfg(test)]
mod tests;

use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, bail};
use tiphys_client::Connection;
use tiphys_controller::{Controller, Edges};
use tiphys_services::Traces;
use tracing::{error, info, warn};

pub use self::env::Env;
pub use self::flags::Flags;
use crate::output::Outcome;
use crate::rights::Role;
use crate::{logging, preflight, server};

pub async fn run(flags: Flags, env: &Env) -> anyhow::Result<Outcome> {
    let traces = flags.traces().map(Traces::start).transpose()?;
    logging::start(
        flags.observability.logformat,
        flags.observability.loglevel,
        traces,
    );
    // Whatever collects the log expects every line in its format, the last one too.
    Ok(serve(&flags, env).await.unwrap_or_else(|error| {
        error!("{error:#}");
        Outcome::Bad
    }))
}

async fn serve(flags: &Flags, env: &Env) -> anyhow::Result<Outcome> {
    let mut stop = pin!(server::stop_signal()?);
    let edges = edges(flags, env)?;
    let config = flags.config(env, edges.hub.namespace())?;
    flags.disregarded(env).iter().for_each(|it| warn!("{it}"));
    let address = (
        flags.observability.metrics_address,
        flags.observability.metrics_port,
    )
        .into();
    let listener = server::listen(address).await?;
    info!(
        version = env!("CARGO_PKG_VERSION"),
        namespace = config.namespace,
        method = edges.fleet.method.name(),
        address = %listener.local_addr()?,
        "Tiphys is starting"
    );
    let started = http::Started::default();
    let mut routes = http::routes(started.clone());
    if !flags.observability.no_status_page {
        routes = routes.merge(page::routes(
            started.clone(),
            flags.observability.status_page_details,
        ));
    }
    let serving = tokio::spawn(axum::serve(listener, routes).into_future());

    let starting = async {
        let hub = Connection::new(&edges.hub)?;
        preflight::before_start(&hub, flags, &config, &edges.repo_server, Role::Tiphys).await?;
        anyhow::Ok(Controller::start(config, edges).await?)
    };
    let controller = tokio::select! {
        controller = starting => Arc::new(controller.context("cannot start")?),
        () = &mut stop => return Ok(Outcome::Good),
    };
    started.get_or_init(|| controller.clone());
    tokio::select! {
        () = stop => info!("handing everything over before exiting"),
        died = controller.died() => return Err(died.into()),
        ended = serving => bail!("the metrics port is no longer served: {ended:?}"),
    }
    controller.shutdown().await;
    Ok(Outcome::Good)
}

pub fn edges(flags: &Flags, env: &Env) -> anyhow::Result<Edges> {
    let (mut hub, limits) = (flags.kube.config()?, flags.limits(env));
    hub.limits = tiphys_client::Limits {
        timeout: hub.limits.timeout,
        ..limits
    };
    Ok(Edges {
        hub,
        clusters: limits,
        metrics: flags.metrics(),
        repo_server: flags.repo_server(env)?,
        commit_server: flags.commit_server(env),
        redis: flags.redis(env)?,
        fleet: flags.fleet(env)?,
    })
}
