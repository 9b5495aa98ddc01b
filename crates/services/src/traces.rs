//! Sends `tracing` spans to an OpenTelemetry collector, over OTLP and gRPC.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::WithTonicConfig;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider, SpanData, SpanExporter};
use tonic::metadata::{AsciiMetadataKey, AsciiMetadataValue, MetadataMap};
use tracing::{Level, Subscriber};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::registry::LookupSpan;

use crate::dial::{Dialer, Tls, TlsError};

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct TracesConfig {
    /// `HOST:PORT`.
    pub address: String,
    pub tls: Option<Tls>,
    pub headers: Vec<(String, tiphys_argocd::Secret)>,
    /// Of every trace. `service.name` should be one.
    pub attributes: Vec<(String, String)>,
    /// The share of traces that is sent, from 0 to 1.
    pub sample_ratio: f64,
}

#[derive(Debug, thiserror::Error)]
pub enum TracesError {
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("an OTLP header has a character that HTTP does not allow")]
    Header,
    #[error("--otlp-address must be HOST:PORT")]
    Address(#[from] tonic::transport::Error),
    #[error("the OTLP settings are unusable: {0}")]
    Exporter(#[from] opentelemetry_otlp::ExporterBuildError),
}

/// A thread sends finished spans in batches. It drops those that a slow collector leaves waiting.
pub struct Traces(SdkTracerProvider);

impl Traces {
    /// Needs a runtime, which drives the connection.
    pub fn start(config: TracesConfig) -> Result<Self, TracesError> {
        let mut headers = MetadataMap::new();
        for (name, value) in &config.headers {
            let name: AsciiMetadataKey = name.parse().map_err(|_| TracesError::Header)?;
            let value = value.expose().parse().map_err(|_| TracesError::Header)?;
            headers.insert(name, value);
        }
        let dialer = Arc::new(Dialer::new(config.tls.as_ref(), &["h2"])?);
        let otlp = opentelemetry_otlp::SpanExporter::builder()
            .with_tonic()
            .with_channel(dialer.channel(&config.address)?)
            .with_metadata(headers)
            .build()?;
        let attributes = config.attributes.into_iter();
        let resource = Resource::builder()
            .with_attributes(attributes.map(|(key, value)| KeyValue::new(key, value)));
        let roots = Sampler::TraceIdRatioBased(config.sample_ratio);
        let provider = SdkTracerProvider::builder()
            .with_sampler(Sampler::ParentBased(Box::new(roots)))
            .with_resource(resource.build())
            .with_batch_exporter(Exporter {
                otlp,
                address: config.address,
                runtime: tokio::runtime::Handle::current(),
                is_down: AtomicBool::new(false),
            });
        Ok(Self(provider.build()))
    }

    /// Records Tiphys' own spans. Log lines stay out of them.
    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(self) -> impl Layer<S> {
        tracing_opentelemetry::layer()
            .with_tracer(self.0.tracer("tiphys"))
            .with_location(false)
            .with_threads(false)
            .with_filter(filter_fn(|it| {
                it.is_span() && it.target().starts_with("tiphys") && *it.level() <= Level::INFO
            }))
    }
}

/// The W3C header by which the repo-server's spans join the current trace, if one is recorded.
pub(crate) fn traceparent() -> Option<AsciiMetadataValue> {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&tracing::Span::current().context(), &mut headers);
    headers.get("traceparent")?.parse().ok()
}

/// Gives each batch a deadline, and logs an outage once.
#[derive(Debug)]
struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    address: String,
    runtime: tokio::runtime::Handle,
    is_down: AtomicBool,
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        // This runs on the batches' own thread, which has no timer.
        let sent = self.runtime.block_on(async {
            let sent = tokio::time::timeout(TIMEOUT, self.otlp.export(batch)).await;
            sent.unwrap_or(Err(OTelSdkError::Timeout(TIMEOUT)))
        });
        let was_down = self.is_down.swap(sent.is_err(), Ordering::Relaxed);
        if let (Err(error), false) = (&sent, was_down) {
            let address = &self.address;
            tracing::warn!("Cannot send traces to {address}, so they are dropped: {error}");
        }
        sent
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}

#[cfg(test)]
mod tests {
    use tracing_subscriber::layer::SubscriberExt;

    use super::*;

    #[test]
    fn only_a_recorded_span_gives_the_repo_server_a_parent() {
        assert_eq!(traceparent(), None);
        let layer = Traces(SdkTracerProvider::builder().build()).layer();
        tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
            let _outer = tracing::info_span!("refresh").entered();
            let outer = traceparent().unwrap();
            let _inner = tracing::info_span!("repo-server").entered();
            let inner = traceparent().unwrap();
            let [outer, inner] =
                [&outer, &inner].map(|it| Vec::from_iter(it.to_str().unwrap().split('-')));
            assert_eq!([inner[0], inner[1], inner[3]], ["00", outer[1], "01"]);
            assert_ne!(inner[2], outer[2]);
        });
    }
}
