//! An Application named on the command line.

use std::str::FromStr;

use anyhow::Context;
use tiphys_argocd::Application;
use tiphys_client::{ObjectPath, Resource};
use tiphys_object::Manifest;

use crate::install::list;
use crate::kubectl::Hub;

/// `NAME` in Argo CD's namespace, or `NAMESPACE/NAME`, as the `argocd` command spells it.
#[derive(Clone, Debug)]
pub struct ApplicationName {
    namespace: Option<String>,
    name: String,
}

impl FromStr for ApplicationName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (namespace, name) = match text.split('/').collect::<Vec<_>>()[..] {
            // The second is what `kubectl get -o name` prints.
            [name] | ["application.argoproj.io", name] if !name.is_empty() => (None, name),
            [namespace, name] if !namespace.is_empty() && !name.is_empty() => {
                (Some(namespace.to_owned()), name)
            }
            _ => return Err("expected NAME or NAMESPACE/NAME"),
        };
        Ok(Self {
            namespace,
            name: name.to_owned(),
        })
    }
}

impl ApplicationName {
    fn namespace<'a>(&'a self, hub: &'a Hub) -> &'a str {
        self.namespace.as_deref().unwrap_or(&hub.namespace)
    }

    pub fn path(&self, hub: &Hub) -> ObjectPath {
        Resource::applications().object(self.namespace(hub), &self.name)
    }
}

pub async fn get(hub: &Hub, wanted: &ApplicationName) -> anyhow::Result<Application> {
    let (namespace, name) = (wanted.namespace(hub), &wanted.name);
    let cannot_read = || format!("cannot read the Application {namespace}/{name}");
    let stored = hub
        .connection
        .get(&wanted.path(hub))
        .await
        .with_context(cannot_read)?;
    let stored = stored.with_context(|| {
        format!(
            "there is no Application {name} in the namespace {namespace}: check the name and -n"
        )
    })?;
    serde_json::from_slice(&stored).with_context(cannot_read)
}

/// The install's Applications that a label selector matches. It is an error if there are none.
pub async fn select(hub: &Hub, selector: &str) -> anyhow::Result<Vec<ApplicationName>> {
    let name = |app: serde_json::Value| {
        let homes = [
            app.namespace(),
            app.str_at(&["status", "controllerNamespace"]),
        ];
        homes
            .contains(&hub.namespace.as_str())
            .then(|| ApplicationName {
                namespace: Some(app.namespace().to_owned()),
                name: app.name().to_owned(),
            })
    };
    let (all, connection) = (Resource::applications(), &hub.connection);
    let names = match list(connection, all.everywhere().labels(selector), name).await {
        Err(error) if error.is_denied() => {
            list(
                connection,
                all.within(&hub.namespace).labels(selector),
                name,
            )
            .await
        }
        names => names,
    };
    let names =
        names.with_context(|| format!("cannot list the Applications that match {selector}"))?;
    anyhow::ensure!(
        !names.is_empty(),
        "no Application of the namespace {} matches {selector}: check -l and -n",
        hub.namespace
    );
    Ok(names)
}
