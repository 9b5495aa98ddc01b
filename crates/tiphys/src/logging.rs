//! The controller's log, in the two shapes that pipelines built for stock expect: `time`, `level`
//! and `msg`, with every other field beside them.

use std::fmt::{self, Write as _};
use std::io::Write as _;

use clap::ValueEnum;
use jiff::Timestamp;
use serde_json::{Map, Value};
use tiphys_object::Redacted;
use tiphys_services::Traces;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber, span};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{FilterExt, Targets, filter_fn};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Json,
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum LogLevel {
    Trace,
    Debug,
    Info,
    #[value(alias = "warning")]
    Warn,
    #[value(aliases = ["fatal", "panic"])]
    Error,
}

/// Sends the log, and panics, to standard error.
pub fn start(format: LogFormat, level: LogLevel, traces: Option<Traces>) {
    let ours = match level {
        LogLevel::Trace => LevelFilter::TRACE,
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Error => LevelFilter::ERROR,
    };
    // Libraries stay at warnings, because their debug lines show headers and bodies.
    let filter = Targets::new()
        .with_target("tiphys", ours)
        .with_default(ours.min(LevelFilter::WARN));
    // A warning is to name its Application even when the span that does is below the level.
    let filter = filter.or(filter_fn(|it| {
        it.is_span() && it.target().starts_with("tiphys")
    }));
    tracing_subscriber::registry()
        // Or the HTTP/2 library would build a span for every frame, only to have it filtered out.
        .with(ours.max(LevelFilter::INFO))
        .with(Lines(format).with_filter(filter))
        .with(traces.map(Traces::layer))
        .init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
}

struct Lines(LogFormat);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Lines {
    fn on_new_span(&self, attributes: &span::Attributes<'_>, id: &span::Id, context: Context<S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<S>) {
        let mut fields = Fields::default();
        for span in context
            .event_scope(event)
            .into_iter()
            .flat_map(|scope| scope.from_root())
        {
            if let Some(Fields(outer)) = span.extensions().get() {
                fields.0.extend(outer.clone());
            }
        }
        event.record(&mut fields);
        let line = line(
            self.0,
            Timestamp::now(),
            *event.metadata().level(),
            fields.0,
        );
        // There is nowhere left to report a log that cannot be written.
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}

fn line(
    format: LogFormat,
    time: Timestamp,
    level: Level,
    mut fields: Map<String, Value>,
) -> String {
    let level = match level {
        Level::WARN => "warning".to_owned(),
        level => level.as_str().to_lowercase(),
    };
    let message = fields.remove("message").unwrap_or_else(|| "".into());
    let fixed = [
        ("time", format!("{time:.3}").into()),
        ("level", level.into()),
        ("msg", message),
    ];
    let pairs = fixed
        .map(|(key, value)| (key.to_owned(), value))
        .into_iter()
        .chain(fields);
    let mut line = String::new();
    for (key, mut value) in pairs {
        if let Value::String(text) = &mut value {
            *text = Redacted(text).to_string();
        }
        let is_word = |text: &&str| {
            !text.is_empty()
                && text
                    .chars()
                    .all(|c| c.is_alphanumeric() || "-._/@".contains(c))
        };
        // Writing to a String cannot fail.
        let _ = match (format, value.as_str().filter(is_word)) {
            (LogFormat::Json, _) => write!(line, "{}:{value},", Value::from(key)),
            (LogFormat::Text, Some(word)) => write!(line, "{key}={word} "),
            (LogFormat::Text, None) => write!(line, "{key}={value} "),
        };
    }
    line.pop();
    match format {
        LogFormat::Json => format!("{{{line}}}\n"),
        LogFormat::Text => line + "\n",
    }
}

/// The fields of a span or event, as JSON values.
#[derive(Default)]
struct Fields(Map<String, Value>);

impl Fields {
    fn set(&mut self, field: &Field, value: impl Into<Value>) {
        self.0.insert(field.name().to_owned(), value.into());
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field, value);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(format: LogFormat, expected: &str) {
        let fields = json!({"message": "two\nlines", "application": "argocd/web", "took_ms": 7});
        let fields = fields.as_object().unwrap().clone();
        assert_eq!(
            line(format, Timestamp::UNIX_EPOCH, Level::WARN, fields),
            format!("{expected}\n")
        );
    }

    #[test]
    fn no_field_shows_the_password_of_a_url() {
        let fields =
            json!({"message": "no cluster https://me:hunter2@a", "server": "https://me:hunter2@a"});
        let fields = fields.as_object().unwrap().clone();
        let line = line(LogFormat::Text, Timestamp::UNIX_EPOCH, Level::WARN, fields);
        assert!(
            line.ends_with("msg=\"no cluster https://a\" server=\"https://a\"\n"),
            "{line}"
        );
    }

    #[test]
    fn an_event_is_one_line_with_stocks_keys() {
        check(
            LogFormat::Json,
            r#"{"time":"1970-01-01T00:00:00.000Z","level":"warning","msg":"two\nlines","application":"argocd/web","took_ms":7}"#,
        );
        check(
            LogFormat::Text,
            r#"time="1970-01-01T00:00:00.000Z" level=warning msg="two\nlines" application=argocd/web took_ms=7"#,
        );
    }
}
