//! The `shard` pins that bring a stock install as near to balance as whole clusters allow.

use std::fmt;

use anyhow::ensure;
use serde::Serialize;
use tiphys_ownership::placement::{Method, Placer, StockShards};

use super::scenario::{Moves, Scenario, Spread, shares};
use crate::output::{count, plain, shell_word};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pins {
    namespace: String,
    method: Method,
    replicas: u32,
    pins: Vec<Pin>,
    without_pins: Spread,
    with_pins: Spread,
    moves_from_today: Moves,
}

#[derive(Serialize)]
struct Pin {
    cluster: String,
    /// Empty for a cluster that is only imagined.
    secrets: Vec<String>,
    shard: u64,
}

impl Pins {
    /// Pins that are in range stay. No pin changes the shard that a method gives another cluster,
    /// so only the clusters that must leave the method's choice need one.
    pub fn new(scenario: &Scenario<'_>, namespace: &str) -> anyhow::Result<Self> {
        let method = match scenario.methods[..] {
            [chosen] => chosen,
            _ => scenario.method,
        };
        ensure!(
            method != Method::Balanced,
            "pins are for stock's methods, and need the cluster Secrets: name one with --method"
        );
        let after = &scenario.after;
        let table = StockShards::default().table(method, after.replicas, &after.clusters);

        let mut limited = after.clone();
        for ((cluster, site), shard) in limited.clusters.iter_mut().zip(&scenario.sites).zip(&table)
        {
            let has_no_secret = site
                .secrets
                .first()
                .is_some_and(|it| it.metadata.name.is_empty());
            if let Some(registration) = &mut cluster.registration {
                registration.exclusive = false;
                if has_no_secret {
                    registration.pin = shard.map(i64::from);
                }
            }
        }
        let whole = Placer::keeping_clusters_whole();
        let board = limited.settle(Method::Balanced, whole, scenario.board.clone());

        let sites = after.clusters.iter().zip(&scenario.sites).zip(table);
        let pins = sites.filter_map(|((cluster, site), by_method)| {
            cluster.registration.as_ref()?;
            let shard = shares(&board, cluster).into_keys().next()?;
            (Some(shard) != by_method.map(u64::from)).then(|| Pin {
                cluster: site.label.clone(),
                secrets: site
                    .secrets
                    .iter()
                    .map(|it| it.metadata.name.clone())
                    .collect(),
                shard,
            })
        });
        Ok(Self {
            namespace: namespace.to_owned(),
            method,
            replicas: after.replicas,
            pins: pins.collect(),
            without_pins: after.spread(&after.place(method, &scenario.board)),
            with_pins: after.spread(&board),
            moves_from_today: after.moves(&scenario.board, &board),
        })
    }
}

/// A shell script.
impl fmt::Display for Pins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "# {} for {} under {}. Busiest over mean: {:.2} without, {:.2} with.",
            count(self.pins.len(), "pin"),
            count(self.replicas as usize, "replica"),
            self.method,
            self.without_pins.busiest_over_mean,
            self.with_pins.busiest_over_mean,
        )?;
        writeln!(f, "# Applications that move: {}.", self.moves_from_today)?;
        let namespace = shell_word(&self.namespace);
        for Pin {
            cluster,
            secrets,
            shard,
        } in &self.pins
        {
            if secrets.is_empty() {
                writeln!(
                    f,
                    "# Create the Secret of {} with shard: \"{shard}\".",
                    plain(cluster)
                )?;
            }
            for secret in secrets.iter().map(|name| shell_word(name)) {
                let patch = format!(r#"'{{"stringData":{{"shard":"{shard}"}}}}'"#);
                writeln!(f, "kubectl -n {namespace} patch secret {secret} -p {patch}")?;
            }
        }
        Ok(())
    }
}
