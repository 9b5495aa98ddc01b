//! Series that are worked out anew for each scrape, so that none outlives what it describes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use tiphys_object::Str;

pub(super) type Labels = Vec<(Cow<'static, str>, Str)>;

pub(super) fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    with(&[], pairs)
}

pub(super) fn with<const N: usize>(
    first: &[(Cow<'static, str>, Str)],
    more: [(&'static str, &str); N],
) -> Labels {
    let more = more
        .into_iter()
        .map(|(key, value)| (key.into(), value.into()));
    first.iter().cloned().chain(more).collect()
}

/// The Kubernetes labels that an operator has chosen to export, by their names in Prometheus.
#[derive(Debug, Default)]
pub(super) struct ExportedLabels(BTreeMap<String, String>);

impl ExportedLabels {
    /// Of two keys that differ only in punctuation, the later is exported.
    pub fn new(keys: &[String]) -> Self {
        let name = |key: &str| key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        Self(
            keys.iter()
                .map(|key| (format!("label_{}", name(key)), key.clone()))
                .collect(),
        )
    }

    /// `None` if none is chosen.
    pub fn of<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> Option<Labels> {
        let value = |key: &str| label(key).unwrap_or_default().into();
        let pairs = self
            .0
            .iter()
            .map(|(name, key)| (name.clone().into(), value(key)));
        (!self.0.is_empty()).then(|| pairs.collect())
    }
}

/// A metric's name and meaning. A counter's name gets `_total` when it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Metric {
    Gauge(&'static str, &'static str),
    Counter(&'static str, &'static str),
}

#[derive(Debug, Default)]
pub(super) struct Scrape(BTreeMap<Metric, BTreeMap<Labels, f64>>);

impl Scrape {
    pub fn set(&mut self, metric: Metric, labels: Labels, value: impl Number) {
        self.0
            .entry(metric)
            .or_default()
            .insert(labels, value.get());
    }

    pub fn add(&mut self, metric: Metric, labels: Labels, value: impl Number) {
        *self.0.entry(metric).or_default().entry(labels).or_default() += value.get();
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (metric, series) in &self.0 {
            let (name, help, kind) = match *metric {
                Metric::Gauge(name, help) => (name, help, MetricType::Gauge),
                Metric::Counter(name, help) => (name, help, MetricType::Counter),
            };
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for (labels, value) in series {
                let labels: Vec<_> = labels
                    .iter()
                    .map(|(key, value)| (&**key, &**value))
                    .collect();
                let mut sample = family.encode_family(&labels)?;
                // Scripts that read stock's output expect `1`, not `1.0`.
                let whole = Some(*value as u64).filter(|whole| *whole as f64 == *value);
                match (metric, whole) {
                    (Metric::Gauge(..), Some(whole)) => sample.encode_gauge(&whole)?,
                    (Metric::Gauge(..), None) => sample.encode_gauge(value)?,
                    (_, Some(whole)) => {
                        sample.encode_counter::<[(&str, &str); 0], _, u64>(&whole, None)?
                    }
                    (_, None) => sample.encode_counter::<[(&str, &str); 0], _, u64>(value, None)?,
                }
            }
        }
        Ok(())
    }
}

/// What a sample can be made from. Times are in seconds.
pub(super) trait Number {
    fn get(self) -> f64;
}

impl Number for f64 {
    fn get(self) -> f64 {
        self
    }
}

impl Number for u64 {
    fn get(self) -> f64 {
        self as f64
    }
}

impl Number for usize {
    fn get(self) -> f64 {
        self as f64
    }
}

impl Number for bool {
    fn get(self) -> f64 {
        self.into()
    }
}

impl Number for std::time::Duration {
    fn get(self) -> f64 {
        self.as_secs_f64()
    }
}

#[cfg(test)]
mod tests {
    use prometheus_client::encoding::prometheus_text::encode;
    use prometheus_client::registry::Registry;

    use super::*;

    #[test]
    fn users_text_cannot_break_a_line_or_repeat_a_label() {
        let exported = ExportedLabels::new(&["a.b/c".into(), "a-b-c".into(), "absent".into()]);
        let labels = exported
            .of(|key| (key == "a-b-c").then_some("\"}\nx 1\\"))
            .unwrap();
        let mut scrape = Scrape::default();
        scrape.add(Metric::Counter("c", "Help"), labels.clone(), 1.0);
        scrape.add(Metric::Counter("c", "Help"), labels, 2.0);
        scrape.set(Metric::Gauge("g", "Help"), Vec::new(), -1.5);

        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(scrape));
        encode(&mut text, &registry).unwrap();
        let samples: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
        assert_eq!(
            samples,
            [
                "g -1.5",
                r#"c_total{label_a_b_c="\"}\nx 1\\",label_absent=""} 3"#
            ]
        );
    }
}
