//! The judgement on one resource, which is remembered for as long as its two sides stay the same.

use serde_json::Value;
use tiphys_argocd::{Directives, ResourceStatus, SyncStatus};
use tiphys_diff::{Diff, Differ, Diffing, DryRun, Mode, Schema};
use tiphys_health::Contribution;
use tiphys_object::{Digest, Gvk, Manifest, Object, ObjectKey, ParseError, Piece, Str};
use tiphys_tree::ResourceDiff;

use super::pairing::Resource;
use super::subject::Subject;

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
    pub(crate) record: Piece,
}

/// Gives verdicts under the rules of one comparison.
pub struct Judge<'a> {
    subject: &'a Subject<'a>,
    /// The Application's ignore rules, or why they do not compile.
    pub(super) differ: Result<Differ, String>,
    mode: Mode,
    has_jq: bool,
}

/// A resource with its two sides unpacked.
pub struct Parsed<'a> {
    resource: &'a Resource,
    target: Option<Value>,
    live: Option<Value>,
}

pub enum Judgement<'a> {
    Done(Box<Verdict>),
    /// A server-side diff: the cluster has to be asked first.
    DryRun(Box<PendingDryRun<'a>>),
}

pub struct PendingDryRun<'a> {
    draft: Draft<'a>,
    dry_run: DryRun<'a>,
}

/// A verdict that lacks only its diff.
struct Draft<'a> {
    resource: &'a Resource,
    verdict: Verdict,
    record: ResourceDiff,
    differ: Option<&'a Differ>,
}

impl Resource {
    pub fn parse(&self) -> Result<Parsed<'_>, ParseError> {
        let (target, live) = self.bodies();
        Ok(Parsed {
            resource: self,
            target: target.map(Object::to_value).transpose()?,
            live: live.map(Object::to_value).transpose()?,
        })
    }

    fn bodies(&self) -> (Option<&Object>, Option<&Object>) {
        let target = self.target.as_ref().map(|target| &target.body);
        (target, self.live.as_ref().map(|live| &live.body))
    }
}

impl<'a> Judge<'a> {
    pub fn new(subject: &'a Subject<'a>) -> Self {
        let (compiled, app) = (&subject.scope.definitions.compiled, subject.app);
        let (own, settings) = (&app.spec.ignore_differences, &compiled.settings);
        let shared = settings.overrides.values().map(|it| &it.ignore_differences);
        Self {
            subject,
            differ: Differ::new(compiled.diff_rules.clone(), own).map_err(display),
            mode: Mode::of(app, subject.config.server_side_diff),
            has_jq: (own.iter().map(|rule| &rule.jq_path_expressions))
                .chain(shared.map(|fields| &fields.jq_path_expressions))
                .any(|expressions| !expressions.is_empty()),
        }
    }

    /// Whether judging this resource may run Lua or jq, each of which can take a second.
    pub fn runs_scripts(&self, resource: &Resource) -> bool {
        let assessor = &self.subject.scope.definitions.compiled.assessor;
        self.has_jq || assessor.may_read_clock(&resource.key.group_kind())
    }

    /// The kind whose schema [`Self::judge`] should be given, if any.
    pub fn schema_needed(&self, parsed: &Parsed<'_>) -> Option<Gvk> {
        let (target, live) = parsed.target.as_ref().zip(parsed.live.as_ref())?;
        let differ = self.differ.as_ref().ok()?;
        (differ.needs_schema(target, live, self.mode)).then(|| target.gvk())
    }

    pub fn judge<'j>(
        &'j self,
        parsed: Parsed<'j>,
        schema: Result<Option<Schema>, String>,
    ) -> Judgement<'j> {
        let draft = self.draft(&parsed);
        let outcome = (self.differ.as_ref().map_err(String::clone)).and_then(|differ| {
            let diff = differ.diff(parsed.target, parsed.live, self.mode, schema?.as_ref());
            diff.map_err(display)
        });
        let diff = match outcome {
            Ok(Diffing::DryRun(dry_run)) => {
                return Judgement::DryRun(Box::new(PendingDryRun { draft, dry_run }));
            }
            Ok(Diffing::Done(diff)) => Ok(diff),
            Err(error) => Err(error),
        };
        Judgement::Done(Box::new(draft.finish(diff)))
    }

    /// The `known` verdict with its health assessed anew.
    pub fn reassess(&self, known: &Verdict, parsed: &Parsed<'_>) -> Verdict {
        Verdict {
            health: self.health(parsed),
            ..known.clone()
        }
    }

    fn draft<'r>(&'r self, parsed: &Parsed<'r>) -> Draft<'r> {
        let Parsed { target, live, .. } = parsed;
        let object = live.as_ref().or(target.as_ref()).unwrap_or(&Value::Null);
        let tracking = &self.subject.scope.settings().tracking;

        let is_extra = target.is_none();
        let is_copy = is_extra && !tracking.names_itself(object);
        let is_skipped = target.as_ref().is_some_and(Directives::is_skipped);
        let key = object.key();
        let verdict = Verdict {
            version: object.gvk().version,
            is_live: live.is_some(),
            modified: false,
            sync: (!object.is_hook() && !is_skipped && !is_copy).then_some(SyncStatus::Synced),
            is_hook: object.is_hook(),
            requires_pruning: is_extra && !is_copy,
            health: self.health(parsed),
            is_ignored_extra: is_extra && object.compare_options().has("IgnoreExtraneous"),
            tracked_by: live
                .as_ref()
                .and_then(|live| tracking.owner(live))
                .map(Str::from),
            diff_error: None,
            sides: parsed.resource.sides,
            requires_confirmation: target
                .iter()
                .chain(live)
                .any(|object| self.requires_confirmation(object)),
            record: Piece::new(b"null"),
            key,
        };
        let mut record = verdict.blank_record(live.as_ref());
        if verdict.key.is_kind("", "Secret") {
            self.show_masked(&mut record, target.clone(), live.clone());
        }
        Draft {
            differ: self.differ.as_ref().ok(),
            resource: parsed.resource,
            verdict,
            record,
        }
    }

    fn health(&self, Parsed { target, live, .. }: &Parsed<'_>) -> Contribution {
        let Subject { app, scope, .. } = self.subject;
        let assessor = &scope.definitions.compiled.assessor;
        assessor.contribution(&app.metadata.uid, target.as_ref(), live.as_ref())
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
                .or_else(|| self.subject.app.spec.sync_options().value(name))
        };
        option("Delete") == Some("confirm") || option("Prune") == Some("confirm")
    }
}

impl PendingDryRun<'_> {
    /// The object to apply server-side, as a dry run.
    pub fn request(&self) -> &Value {
        self.dry_run.request()
    }

    pub fn finish(self, reply: Result<Value, String>) -> Verdict {
        let diff = reply.and_then(|reply| self.dry_run.finish(reply).map_err(display));
        self.draft.finish(diff)
    }
}

impl Draft<'_> {
    fn finish(self, diff: Result<Diff, String>) -> Verdict {
        let (mut verdict, mut record) = (self.verdict, self.record);
        // A Secret's record is already made, from masked values.
        if !verdict.key.is_kind("", "Secret") {
            let (target, live) = self.resource.bodies();
            (record.target_state, record.live_state) = (text(target), text(live));
            diff.iter().for_each(|diff| show_diff(&mut record, diff));
        }
        verdict.modified = diff.as_ref().is_ok_and(Diff::is_modified);
        // The masked diff is a client-side one, which can miss what a server-side apply changes.
        if let (Ok(diff), Some(differ)) = (&diff, self.differ)
            && verdict.key.is_kind("", "Secret")
            && record.modified != verdict.modified
        {
            show_diff(&mut record, &differ.masked_result(diff));
        }
        verdict.diff_error = diff.err();
        let is_extra = self.resource.target.is_none();
        if verdict.sync.is_some() && (verdict.modified || is_extra || !verdict.is_live) {
            verdict.sync = Some(SyncStatus::OutOfSync);
        }
        verdict.record = Piece::new(&serde_json::to_vec(&record).unwrap_or_default());
        verdict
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

fn text(object: Option<&Object>) -> String {
    object
        .and_then(|object| String::from_utf8(object.to_json()).ok())
        .unwrap_or_else(|| "null".into())
}

fn display(error: impl ToString) -> String {
    error.to_string()
}
