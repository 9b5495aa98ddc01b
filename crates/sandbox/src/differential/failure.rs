//! Why a case failed, and what a second run would have to show to excuse that.

use std::collections::{BTreeMap, BTreeSet};

use super::normalise::Observation;
use super::shorthand::Variables;

#[derive(Debug)]
pub struct Failure {
    pub message: String,
    /// `None` if the candidate failed by itself, whatever stock did.
    pub(super) excuse: Option<Excuse>,
}

impl Failure {
    /// Whether a race of stock's could explain it.
    pub fn may_be_stocks(&self) -> bool {
        self.excuse.is_some()
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self {
            message: format!("{error:#}"),
            excuse: error.is::<OnStocksSide>().then(Excuse::default),
        }
    }
}

/// The context of an error that only stock's world had.
#[derive(Debug)]
pub(super) struct OnStocksSide;

impl std::fmt::Display for OnStocksSide {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("on stock's side")
    }
}

/// The candidate's first result stands: a second run excuses it only if stock comes round to it.
#[derive(Clone, Debug, Default)]
pub(super) struct Excuse {
    /// The index of the step that failed.
    pub step: usize,
    /// What the candidate had where the worlds differed. `None` is for an absent path.
    values: BTreeMap<String, Option<String>>,
}

impl Excuse {
    pub fn new(
        step: usize,
        candidate: &Observation,
        differing: &BTreeSet<&str>,
        variables: &Variables,
    ) -> Self {
        let entry = |path: &&str| {
            let value = candidate
                .get(*path)
                .map(|value| variables.unfill(&value.to_string()));
            (variables.unfill(path), value)
        };
        let values = differing.iter().map(entry).collect();
        Self { step, values }
    }

    /// Where `stock` still differs from the candidate's first result, if anywhere.
    pub fn objection(&self, stock: &Observation, variables: &Variables) -> Option<String> {
        let stock: BTreeMap<_, _> = stock
            .iter()
            .map(|(path, value)| (variables.unfill(path), value))
            .collect();
        self.values.iter().find_map(|(path, first)| {
            let now = stock.get(path).map(|value| variables.unfill(&value.to_string()));
            (now != *first).then(|| {
                let [first, now] = [first, &now].map(|it| it.as_deref().unwrap_or("(absent)"));
                format!("{path} was {first} in the candidate's first run, and is {now} in stock's second")
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_second_run_excuses_only_what_stock_now_does_too() {
        let run = |commit: &str, health: &str| {
            let seen = [
                ("health".into(), json!(health)),
                (format!("hook-{}", &commit[..7]), json!(commit)),
            ];
            (Observation::from(seen), Variables::from([("REV1", commit)]))
        };
        let (first, variables) = run("aaaaaaa111", "Healthy");
        let excuse = Excuse::new(
            0,
            &first,
            &["health", "hook-aaaaaaa", "absent"].into(),
            &variables,
        );
        let objection = |(stock, variables)| excuse.objection(&stock, &variables);
        assert_eq!(objection(run("bbbbbbb222", "Healthy")), None);
        assert!(
            objection(run("bbbbbbb222", "Degraded"))
                .unwrap()
                .starts_with("health was")
        );
    }
}
