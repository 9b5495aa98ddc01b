//! The demo's picture of the fleet: a row for each cluster, a mark for each Application.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use console::{Color, StyledObject, style};
use jiff::Timestamp;
use serde_json::Value;
use tiphys_sandbox::fleet::History;
use tiphys_sandbox::{Argo, Controller};

use super::shop::SERVICES;
use super::{CLUSTERS, application_name};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mark {
    /// Nobody has looked at it, or answered its request for a refresh.
    Waiting,
    Behind,
    Synced,
}

pub struct Board<'a> {
    replicas: &'a [Controller],
    marks: BTreeMap<String, Mark>,
    /// The replica that last wrote each Application, by the API server's audit log.
    writers: BTreeMap<String, String>,
}

impl<'a> Board<'a> {
    pub fn read(argo: &Argo, replicas: &'a [Controller], revision: &str) -> Result<Self> {
        let mark = |application: &Value| {
            if application["status"].is_null() || !Argo::is_refreshed(application) {
                Mark::Waiting
            } else if Argo::is_synced(application)
                && application["status"]["sync"]["revision"] == revision
            {
                Mark::Synced
            } else {
                Mark::Behind
            }
        };
        let name = |application: &Value| {
            application["metadata"]["name"]
                .as_str()
                .unwrap_or_default()
                .to_owned()
        };
        let marks = argo
            .applications()
            .list()?
            .iter()
            .map(|each| (name(each), mark(each)))
            .collect();
        let history = History::read(argo, Timestamp::UNIX_EPOCH)?;
        let writers = history
            .writes()
            .map(|write| (write.name.clone(), write.user.clone()))
            .collect();
        Ok(Self {
            replicas,
            marks,
            writers,
        })
    }

    pub fn is_all_synced(&self) -> bool {
        self.marks.values().all(|mark| *mark == Mark::Synced)
            && self.writers.len() == self.marks.len()
    }

    /// The Applications that `replica` was the last to write.
    pub fn owned_by(&self, replica: &Controller) -> Vec<String> {
        self.writers
            .iter()
            .filter(|(_, writer)| *writer == replica.user())
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn draw(&self) -> String {
        let services: String = SERVICES
            .iter()
            .map(|(service, _)| format!("{service:^9}"))
            .collect();
        let mut lines = vec![
            styled(format!("    {:<10}{services}  owner", "cluster"))
                .dim()
                .to_string(),
        ];
        for cluster in CLUSTERS {
            let names = SERVICES.map(|(service, _)| application_name(cluster, service));
            let marks: String = names
                .iter()
                .map(|name| format!("    {}    ", self.draw_mark(name)))
                .collect();
            let writers: BTreeSet<&String> = names
                .iter()
                .filter_map(|name| self.writers.get(name))
                .collect();
            let owners: Vec<String> = writers
                .into_iter()
                .map(|writer| self.draw_replica(writer))
                .collect();
            lines.push(format!("    {cluster:<10}{marks}  {}", owners.join(", ")));
        }
        lines.join("\n")
    }

    fn draw_mark(&self, application: &str) -> StyledObject<&str> {
        match self.marks.get(application) {
            Some(Mark::Synced) => styled("●").green(),
            Some(Mark::Behind) => styled("◐").yellow(),
            Some(Mark::Waiting) | None => styled("○").dim(),
        }
    }

    fn draw_replica(&self, user: &str) -> String {
        const COLOURS: [Color; 3] = [Color::Cyan, Color::Magenta, Color::Blue];
        match self
            .replicas
            .iter()
            .position(|replica| replica.user() == user)
        {
            Some(index) if self.replicas[index].is_running() => styled(format!("replica {index}"))
                .fg(COLOURS[index % COLOURS.len()])
                .to_string(),
            Some(index) => styled(format!("replica {index} (dead)")).red().to_string(),
            None => user.to_owned(),
        }
    }
}

pub fn legend() -> String {
    let (synced, behind, waiting) = (styled("●").green(), styled("◐").yellow(), styled("○").dim());
    format!(
        "    {synced} Synced and Healthy   {behind} on its way   {waiting} waiting for a controller"
    )
}

pub fn styled<T>(text: T) -> StyledObject<T> {
    style(text).for_stderr()
}
