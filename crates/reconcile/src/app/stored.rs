//! One version of an Application, as every replica keeps it.

use std::ops::Deref;
use std::sync::OnceLock;

use serde_json::Value;
use tiphys_argocd::Application;
use tiphys_object::Object;

use super::excerpt::{Excerpt, Members, member};
use super::summary::Summary;
use crate::claims::Stake;

/// The summary, and the compressed body.
#[derive(Debug)]
pub struct StoredApp {
    summary: Summary,
    body: Object,
    stake: OnceLock<Box<Stake>>,
}

impl Deref for StoredApp {
    type Target = Summary;

    fn deref(&self) -> &Summary {
        &self.summary
    }
}

/// An Application that does not fit the types, with as much of it as does.
#[derive(Debug)]
pub struct Malformed {
    pub readable: Box<Application>,
    pub message: String,
}

impl StoredApp {
    /// Fails only for what an API server never sends. It drops `managedFields`, which is often
    /// half of the object.
    pub fn read(json: &[u8]) -> serde_json::Result<Self> {
        let excerpt = Excerpt::read(json)?;
        Ok(Self {
            body: Object::from_json(&excerpt.metadata.without_managed_fields(json)),
            summary: Summary::of(excerpt),
            stake: OnceLock::new(),
        })
    }

    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// Null if it nests too deeply to be read.
    pub fn to_value(&self) -> Value {
        self.body.to_value().unwrap_or_default()
    }

    pub fn parse(&self) -> Result<Application, Malformed> {
        let json = self.body.to_json();
        serde_json::from_slice(&json).map_err(|_| {
            let reader = &mut serde_json::Deserializer::from_slice(&json);
            let error = serde_path_to_error::deserialize::<_, Application>(reader).err();
            let field = error.map(|error| error.path().to_string()).unwrap_or_default();
            let members: Members<'_> = serde_json::from_slice(&json).unwrap_or_default();
            Malformed {
                readable: Box::new(Application { metadata: member(&members, "metadata"), status: member(&members, "status"), ..Application::default() }),
                // The value itself is left out: Helm values may hold credentials.
                message: format!("Application {} cannot be read: `{field}` has the wrong type or nests too deeply. Correct or remove that field.", self.key),
            }
        })
    }

    /// It is parsed once for all the Applications that are about to delete something.
    pub fn stake(&self) -> &Stake {
        let app = || self.parse().unwrap_or_else(|malformed| *malformed.readable);
        self.stake.get_or_init(|| Box::new(Stake::of(&app())))
    }

    /// A reply to our own write can overtake the watch. Versions that are not numbers have no
    /// order, and then the later arrival wins.
    pub fn is_older_than(&self, other: &Self) -> bool {
        match (
            self.resource_version.parse::<u64>(),
            other.resource_version.parse::<u64>(),
        ) {
            (Ok(ours), Ok(theirs)) => ours < theirs,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tiphys_argocd::SyncStatus;

    use super::*;
    use crate::app::Automation;

    fn read(spec: Value) -> StoredApp {
        let metadata =
            json!({"namespace": "argocd", "name": "web", "managedFields": [{"manager": "x"}]});
        let app =
            json!({"metadata": metadata, "spec": spec, "status": {"sync": {"status": "Synced"}}});
        StoredApp::read(app.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn the_summary_is_read_and_managed_fields_dropped() {
        let app = read(
            json!({"destination": {"name": "prod"}, "syncPolicy": {"automated": {"selfHeal": true}}}),
        );
        assert_eq!(app.destination.to_string(), "name:prod");
        assert_eq!(
            (app.project.as_str(), app.automation),
            ("default", Automation::SyncAndHeal)
        );
        assert_eq!((app.sync, app.health), (Some(SyncStatus::Synced), None));
        assert!(!app.is_awaited());
        assert_eq!(
            app.body.to_value().unwrap()["metadata"],
            json!({"namespace": "argocd", "name": "web", "managedFields": null})
        );
    }

    #[test]
    fn only_the_managed_fields_of_its_own_metadata_are_dropped() {
        let values = json!({"metadata": {"managedFields": [1]}});
        let spec = json!({"source": {"helm": {"valuesObject": values}}});
        assert_eq!(read(spec.clone()).to_value()["spec"], spec);
        let bare = json!({"metadata": {"name": "web"}, "spec": spec});
        let app = StoredApp::read(format!("{bare:#}").as_bytes()).unwrap();
        assert_eq!(app.to_value(), bare);
    }

    #[test]
    fn a_part_of_the_wrong_type_costs_no_fact_of_another() {
        let metadata = json!({
            "name": "web", "uid": null, "labels": 1, "managedFields": [],
            "annotations": {"argocd.argoproj.io/skip-reconcile": "true"},
        });
        let spec = json!({"destination": {"name": "prod"}});
        let app = json!({"metadata": metadata, "spec": spec, "operation": {}, "status": 1});
        let app = StoredApp::read(app.to_string().as_bytes()).unwrap();
        assert_eq!(app.key.name, "web");
        assert_eq!(app.destination.to_string(), "name:prod");
        assert!(app.is_paused && app.is_awaited() && app.is_unknown());
        assert!(app.to_value()["metadata"]["managedFields"].is_null());
        assert!(StoredApp::read(br#"{},"more":{}"#).is_err());
    }

    #[test]
    fn a_malformed_application_keeps_its_destination_and_names_the_field() {
        let app = read(
            json!({"destination": {"name": "prod"}, "source": {"helm": {"valueFiles": "hunter2"}}}),
        );
        assert_eq!(app.destination.to_string(), "name:prod");
        let malformed = app.parse().unwrap_err();
        assert_eq!(malformed.readable.metadata.name, "web");
        assert_eq!(
            malformed.message,
            "Application argocd/web cannot be read: `spec.source.helm.valueFiles` has the wrong type or nests too deeply. Correct or remove that field."
        );
    }
}
