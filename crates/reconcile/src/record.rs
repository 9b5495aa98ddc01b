//! What the record of a deletion says.

use tiphys_argocd::{Application, OperationState};
use tiphys_object::{ObjectKey, Redacted};
use tiphys_sync::Cause;

/// The API server's limit for the newer kind of Event is 1 KiB.
const MAX_EVENT_BYTES: usize = 1_000;
const MAX_FIELD_BYTES: usize = 200;

/// Where, at what and on whose word objects are deleted.
pub struct Origin {
    pub cluster: String,
    pub revision: String,
    pub initiator: String,
}

impl Origin {
    pub fn of_sync(state: &OperationState, revisions: &[String], server: &str) -> Self {
        let by = &state.operation.initiated_by;
        let initiator = match by.username.as_str() {
            "" if by.automated => "automated sync",
            "" => "unnamed user",
            name => name,
        };
        Self::new(server, revisions.join(","), initiator.into())
    }

    /// Kubernetes does not store who deleted an object. Its audit log has that, at this time.
    pub fn of_deletion(app: &Application, server: &str) -> Self {
        let (sync, at) = (&app.status.sync, app.metadata.deletion_timestamp);
        let revision = format!("{}{}", sync.revision, sync.revisions.join(","));
        let initiator = format!("deletion of the application at {}", at.unwrap_or_default());
        Self::new(server, revision, initiator)
    }

    fn new(server: &str, revision: String, initiator: String) -> Self {
        Self {
            cluster: Redacted(server).to_string(),
            revision,
            initiator,
        }
    }

    /// It names as many objects as fit, and counts the rest.
    pub fn event(&self, mut deleted: Vec<(Cause, ObjectKey)>) -> Option<String> {
        deleted.sort();
        let [revision, initiator] = [&self.revision, &self.initiator]
            .map(|text| &text[..text.floor_char_boundary(MAX_FIELD_BYTES)]);
        let mut message = format!("Deleted at revision '{revision}', started by {initiator}:");
        for (index, (cause, key)) in deleted.iter().enumerate() {
            let slash = if key.namespace.is_empty() { "" } else { "/" };
            let (kind, namespace, name) = (&key.kind, &key.namespace, &key.name);
            let entry = format!(" {kind} {namespace}{slash}{name} ({}),", cause.as_str());
            let rest = format!(" and {} more,", deleted.len() - index);
            if message.len() + entry.len() + rest.len() > MAX_EVENT_BYTES {
                message.push_str(&rest);
                break;
            }
            message.push_str(&entry);
        }
        message.strip_suffix(',').map(str::to_owned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_names_what_fits_and_counts_the_rest() {
        let origin = Origin::new("https://a.example", "abc".into(), "ann".into());
        let event = |count: usize| {
            let key = |n| ObjectKey::new("", "Secret", "shop", &format!("s{n:04}"));
            origin.event((0..count).map(|n| (Cause::Prune, key(n))).collect())
        };
        assert_eq!(event(0), None);
        assert_eq!(
            event(1).unwrap(),
            "Deleted at revision 'abc', started by ann: Secret shop/s0000 (prune)"
        );
        let long = event(5_000).unwrap();
        let more = 5_000 - long.matches("(prune)").count();
        assert!(long.len() <= MAX_EVENT_BYTES && long.ends_with(&format!(" and {more} more")));
    }
}
