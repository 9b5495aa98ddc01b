//! Sends `tracing` spans to an OpenTelemetry collector, over OTLP and gRPC.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::uri::PathAndQuery;
use tokio::sync::mpsc;
use tonic::client::Grpc;
use tonic::metadata::{AsciiMetadataKey, AsciiMetadataValue, MetadataMap};
use tonic::transport::Channel;
use tonic_prost::ProstCodec;
use tracing::field::Field;
use tracing::{Subscriber, span};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry};

use crate::dial::{Dialer, Tls, TlsError};

const EXPORT: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
/// Spans beyond this many are dropped, so that a slow collector costs no memory and no time.
const BACKLOG: usize = 8192;
const BATCH: usize = 512;
const PAUSE: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);
const INTERNAL_SPAN: i32 = 1;

pub struct TracesConfig {
    /// `HOST:PORT`.
    pub address: String,
    pub tls: Option<Tls>,
    pub headers: Vec<(String, tiphys_argocd::Secret)>,
    /// Of every trace. `service.name` should be one.
    pub attributes: Vec<(String, String)>,
}

#[derive(Debug, thiserror::Error)]
pub enum TracesError {
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("an OTLP header has a character that HTTP does not allow")]
    Header,
}

/// The layer that records spans.
pub struct Traces(mpsc::Sender<Span>);

impl Traces {
    /// Starts the task that sends them, so it needs a runtime.
    pub fn start(config: TracesConfig) -> Result<Self, TracesError> {
        let mut headers = MetadataMap::new();
        for (name, value) in &config.headers {
            let name = name
                .parse::<AsciiMetadataKey>()
                .map_err(|_| TracesError::Header)?;
            headers.insert(
                name,
                value.expose().parse().map_err(|_| TracesError::Header)?,
            );
        }
        let attributes = config
            .attributes
            .into_iter()
            .map(|(key, value)| attribute(key, value));
        let exporter = Exporter {
            dialer: Dialer::new(config.tls.as_ref(), &["h2"])?.into(),
            address: config.address,
            headers,
            resource: Resource {
                attributes: attributes.collect(),
            },
            connection: None,
        };
        let (sender, receiver) = mpsc::channel(BACKLOG);
        tokio::spawn(exporter.run(receiver));
        Ok(Self(sender))
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Traces {
    fn on_new_span(&self, fields: &span::Attributes<'_>, id: &span::Id, context: Context<'_, S>) {
        let Some(handle) = context.span(id) else {
            return;
        };
        let parent = handle.parent().and_then(|parent| {
            parent
                .extensions()
                .get::<Span>()
                .map(|it| (it.trace_id.clone(), it.span_id.clone()))
        });
        let (trace_id, parent_span_id) = parent.unwrap_or_else(|| (random_id(16), Vec::new()));
        let mut span = Span {
            trace_id,
            span_id: random_id(8),
            parent_span_id,
            name: handle.name().to_owned(),
            kind: INTERNAL_SPAN,
            start_unix_nanos: unix_nanos(),
            ..Span::default()
        };
        fields.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            span.attributes
                .push(attribute(field.name().to_owned(), format!("{value:?}")));
        });
        handle.extensions_mut().insert(span);
    }

    fn on_close(&self, id: span::Id, context: Context<'_, S>) {
        if let Some(span) = context
            .span(&id)
            .and_then(|it| it.extensions_mut().remove::<Span>())
        {
            let _ = self.0.try_send(Span {
                end_unix_nanos: unix_nanos(),
                ..span
            });
        }
    }
}

/// The W3C header by which the repo-server's spans join the current trace, if one is recorded.
pub(crate) fn traceparent() -> Option<AsciiMetadataValue> {
    let hex = |id: &[u8]| {
        id.iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>()
    };
    let header = tracing::Span::current().with_subscriber(|(id, subscriber)| {
        let handle = subscriber.downcast_ref::<Registry>()?.span(id)?;
        let extensions = handle.extensions();
        let span = extensions.get::<Span>()?;
        Some(format!(
            "00-{}-{}-01",
            hex(&span.trace_id),
            hex(&span.span_id)
        ))
    });
    header??.parse().ok()
}

fn random_id(bytes: usize) -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..))
        .take(bytes)
        .collect()
}

fn unix_nanos() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_nanos() as u64
}

struct Exporter {
    address: String,
    dialer: Arc<Dialer>,
    headers: MetadataMap,
    resource: Resource,
    connection: Option<Channel>,
}

impl Exporter {
    /// A batch that fails is dropped. An outage is logged once.
    async fn run(mut self, mut finished: mpsc::Receiver<Span>) {
        let (mut spans, mut is_down) = (Vec::new(), false);
        while finished.recv_many(&mut spans, BATCH).await > 0 {
            let is_behind = spans.len() == BATCH;
            let sent = tokio::time::timeout(TIMEOUT, self.send(std::mem::take(&mut spans))).await;
            let failure = sent.unwrap_or_else(|elapsed| Err(elapsed.into())).err();
            if let Some(error) = failure.as_ref().filter(|_| !is_down) {
                tracing::warn!(
                    "Cannot send traces to {}, so they are dropped: {error}",
                    self.address
                );
            }
            is_down = failure.is_some();
            if is_down || !is_behind {
                tokio::time::sleep(PAUSE).await;
            }
        }
    }

    async fn send(&mut self, spans: Vec<Span>) -> Result<(), Box<dyn Error + Send + Sync>> {
        let channel = match self.connection.take() {
            Some(channel) => channel,
            None => self.dialer.channel(&self.address)?,
        };
        let resource = Some(self.resource.clone());
        let batch = ResourceSpans {
            resource,
            scope_spans: vec![ScopeSpans { spans }],
        };
        let mut request = tonic::Request::new(ExportRequest {
            resource_spans: vec![batch],
        });
        *request.metadata_mut() = self.headers.clone();
        let mut grpc = Grpc::new(channel.clone());
        grpc.ready().await?;
        let codec = ProstCodec::<ExportRequest, ()>::default();
        grpc.unary(request, PathAndQuery::from_static(EXPORT), codec)
            .await?;
        self.connection = Some(channel);
        Ok(())
    }
}

fn attribute(key: String, text: String) -> KeyValue {
    KeyValue {
        key,
        value: Some(AnyValue { text: Some(text) }),
    }
}

#[derive(prost::Message)]
struct ExportRequest {
    #[prost(message, repeated, tag = "1")]
    resource_spans: Vec<ResourceSpans>,
}

#[derive(prost::Message)]
struct ResourceSpans {
    #[prost(message, optional, tag = "1")]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    scope_spans: Vec<ScopeSpans>,
}

#[derive(Clone, prost::Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<KeyValue>,
}

#[derive(prost::Message)]
struct ScopeSpans {
    #[prost(message, repeated, tag = "2")]
    spans: Vec<Span>,
}

#[derive(prost::Message)]
struct Span {
    #[prost(bytes, tag = "1")]
    trace_id: Vec<u8>,
    #[prost(bytes, tag = "2")]
    span_id: Vec<u8>,
    #[prost(bytes, tag = "4")]
    parent_span_id: Vec<u8>,
    #[prost(string, tag = "5")]
    name: String,
    #[prost(int32, tag = "6")]
    kind: i32,
    #[prost(fixed64, tag = "7")]
    start_unix_nanos: u64,
    #[prost(fixed64, tag = "8")]
    end_unix_nanos: u64,
    #[prost(message, repeated, tag = "9")]
    attributes: Vec<KeyValue>,
}

#[derive(Clone, prost::Message)]
struct KeyValue {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, optional, tag = "2")]
    value: Option<AnyValue>,
}

#[derive(Clone, prost::Message)]
struct AnyValue {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
}
