//! The judgement on one resource, which is remembered for as long as its two sides stay the same.

use serde_json::Value;
use tiphys_argocd::{Application, Directives, ResourceStatus, SyncStatus};
use tiphys_cluster::LiveObject;
use tiphys_diff::{Diff, Differ, Diffing, Mode};
use tiphys_health::Contribution;
use tiphys_object::{Digest, Manifest, Object, ObjectKey, ParseError, Str};
use tiphys_tree::ResourceDiff;

use super::targets::Target;
use crate::world::Scope;

#[derive(Clone, Debug)]
pub struct Verdict {
    pub key: ObjectKey,
    pub version: Str,
    pub is_live: bool,
    /// Whether applying the target would change the cluster.
    pub modified: bool,
    /// `None` for what takes no part in the sync status: hooks, and copies of tracked objects.
    pub sync: Option<SyncStatus>,
    pub is_hook: bool,
    pub requires_pruning: bool,
    pub health: Contribution,
    /// Out of sync, without making the Application so.
    pub(super) is_ignored_extra: bool,
    /// The Application that the live object's tracking names.
    pub(super) tracked_by: Option<Str>,
    /// Why there is no diff. Such a verdict is not remembered.
    pub(super) diff_error: Option<String>,
    pub(super) sides: Digest,
    pub(super) requires_confirmation: bool,
    /// Its entry among the managed resources in Redis.
    pub(crate) record: Object,
}

/// What is the same for every resource of one comparison.
pub(super) struct Judge<'a> {
    pub scope: &'a Scope,
    pub app: &'a Application,
    pub differ: &'a Result<Differ, String>,
    pub mode: Mode,
}

pub(super) fn digest_of(target: Option<&Target>, live: Option<&LiveObject>) -> Digest {
    let live = live.map(|live| {
        (
            live.node.resource_version(),
            &live.node.gvk().version,
            live.body.digest(),
        )
    });
    Digest::of_json(&(target.map(|target| target.body.digest()), live))
}

impl Judge<'_> {
    pub async fn judge(
        &self,
        target: Option<&Target>,
        live: Option<&LiveObject>,
    ) -> Result<Verdict, ParseError> {
        let sides = digest_of(target, live);
        let (target_body, live_body) = (
            target.map(|target| &target.body),
            live.map(|live| &live.body),
        );
        let (target, live) = (parse(target_body)?, parse(live_body)?);
        let object = live.as_ref().or(target.as_ref()).unwrap_or(&Value::Null);
        let tracking = &self.scope.definitions.compiled.settings.tracking;

        let is_extra = target.is_none();
        let is_copy = is_extra && !tracking.names_itself(object);
        let is_skipped = target.as_ref().is_some_and(Directives::is_skipped);
        let key = object.key();
        let mut verdict = Verdict {
            version: object.gvk().version,
            is_live: live.is_some(),
            modified: false,
            sync: (!object.is_hook() && !is_skipped && !is_copy).then_some(SyncStatus::Synced),
            is_hook: object.is_hook(),
            requires_pruning: is_extra && !is_copy,
            health: self.health(target.as_ref(), live.as_ref()),
            is_ignored_extra: is_extra && object.compare_options().has("IgnoreExtraneous"),
            tracked_by: live
                .as_ref()
                .and_then(|live| tracking.owner(live))
                .map(Str::from),
            diff_error: None,
            sides,
            requires_confirmation: target
                .iter()
                .chain(&live)
                .any(|object| self.requires_confirmation(object)),
            record: Object::from_json(b"null"),
            key,
        };
        let mut record = verdict.blank_record(live.as_ref());

        let is_secret = verdict.key.is_kind("", "Secret");
        if is_secret {
            self.show_masked(&mut record, target.clone(), live.clone());
        }
        match self.diff(target, live).await {
            Ok(diff) => {
                verdict.modified = diff.is_modified();
                if !is_secret {
                    show_diff(&mut record, &diff);
                }
            }
            Err(error) => verdict.diff_error = Some(error),
        }
        if !is_secret {
            (record.target_state, record.live_state) = (text(target_body), text(live_body));
        }
        if verdict.sync.is_some() && (verdict.modified || is_extra || !verdict.is_live) {
            verdict.sync = Some(SyncStatus::OutOfSync);
        }
        verdict.record = Object::from_json(&serde_json::to_vec(&record)?);
        Ok(verdict)
    }

    /// Health alone, for scripts that read the clock.
    pub fn reassess(
        &self,
        target: Option<&Target>,
        live: &LiveObject,
    ) -> Result<Contribution, ParseError> {
        let target = parse(target.map(|target| &target.body))?;
        Ok(self.health(target.as_ref(), Some(&live.body.to_value()?)))
    }

    fn health(&self, target: Option<&Value>, live: Option<&Value>) -> Contribution {
        let assessor = &self.scope.definitions.compiled.assessor;
        assessor.contribution(&self.app.metadata.uid, target, live)
    }

    async fn diff(&self, target: Option<Value>, live: Option<Value>) -> Result<Diff, String> {
        let differ = self.differ.as_ref()?;
        let cluster = &self.scope.live;
        let schema = match (&target, &live) {
            (Some(target), Some(live)) if differ.needs_schema(target, live, self.mode) => {
                cluster.schema(&target.gvk()).await.map_err(display)?
            }
            _ => None,
        };
        match differ
            .diff(target, live, self.mode, schema.as_ref())
            .map_err(display)?
        {
            Diffing::Done(diff) => Ok(diff),
            Diffing::DryRun(dry_run) => {
                let request = dry_run.request();
                let resource = cluster.resolve(&request.gvk()).await.map_err(display)?;
                let path = resource.object(request.namespace(), request.name());
                let reply = cluster
                    .connection()
                    .dry_run_apply(&path, request)
                    .await
                    .map_err(display)?;
                dry_run.finish(reply).map_err(display)
            }
        }
    }

    /// If masking fails the record shows nothing, rather than the values.
    fn show_masked(&self, record: &mut ResourceDiff, target: Option<Value>, live: Option<Value>) {
        let Ok(Ok(masked)) = self
            .differ
            .as_ref()
            .map(|differ| differ.masked(target, live))
        else {
            return;
        };
        record.target_state = masked.target.unwrap_or_default().to_string();
        record.live_state = masked.live.unwrap_or_default().to_string();
        show_diff(record, &masked.diff);
    }

    fn requires_confirmation(&self, object: &Value) -> bool {
        let option = |name| {
            object
                .sync_options()
                .value(name)
                .or_else(|| self.app.spec.sync_options().value(name))
        };
        option("Delete") == Some("confirm") || option("Prune") == Some("confirm")
    }
}

impl Verdict {
    /// Its entry in `status.resources`, before what depends on the project and the other resources.
    pub(super) fn status(&self) -> ResourceStatus {
        let ObjectKey {
            group,
            kind,
            namespace,
            name,
        } = self.key.clone();
        ResourceStatus {
            group,
            kind,
            namespace,
            name,
            version: self.version.clone(),
            status: self.sync,
            hook: self.is_hook,
            requires_pruning: self.requires_pruning,
            requires_deletion_confirmation: self.requires_confirmation,
            ..ResourceStatus::default()
        }
    }

    fn blank_record(&self, live: Option<&Value>) -> ResourceDiff {
        let ObjectKey {
            group,
            kind,
            namespace,
            name,
        } = self.key.clone();
        ResourceDiff {
            group,
            kind,
            namespace,
            name,
            hook: self.is_hook,
            resource_version: live
                .map(Manifest::resource_version)
                .unwrap_or_default()
                .into(),
            target_state: "null".into(),
            live_state: "null".into(),
            normalized_live_state: "{}".into(),
            predicted_live_state: "{}".into(),
            modified: false,
        }
    }
}

fn show_diff(record: &mut ResourceDiff, diff: &Diff) {
    let text = |value: &Value| serde_json::to_string(value).unwrap_or_default();
    record.modified = diff.is_modified();
    record.normalized_live_state = text(diff.normalized_live());
    record.predicted_live_state = if record.modified || diff.predicted_live().is_null() {
        text(diff.predicted_live())
    } else {
        record.normalized_live_state.clone()
    };
}

fn parse(object: Option<&Object>) -> Result<Option<Value>, ParseError> {
    object.map(Object::to_value).transpose()
}

fn text(object: Option<&Object>) -> String {
    object
        .and_then(|object| String::from_utf8(object.to_json()).ok())
        .unwrap_or_else(|| "null".into())
}

fn display(error: impl ToString) -> String {
    error.to_string()
}
