//! Comparing the objects of one Application under its rules.

use std::sync::Arc;

use serde_json::Value;
use tiphys_argocd::names::annotation::TRACKING_ID;
use tiphys_argocd::{Application, Directives, IgnoreDifferences, TrackingMethod};
use tiphys_object::Manifest;

use crate::ignore::{IgnoreRule, remove_ignored};
use crate::respect::Split;
use crate::schema::{Type, builtin};
use crate::typed::{Form, Unknown};
use crate::{
    Diff, DiffError, Rules, Schema, defaults, kinds, last_applied, legacy, managers, mask, respect,
    structured, typed,
};

const SERVER_SIDE_APPLY: &str = "ServerSideApply=true";

/// How the effect of a sync is predicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    /// As a client-side apply, unless the target itself asks for server-side apply.
    Legacy,
    /// As a server-side apply, computed here.
    Structured,
    /// By a dry run on the cluster.
    ServerSide { include_mutations: bool },
}

impl Mode {
    /// `server_side` is the controller's flag, which an Application may overrule either way.
    pub fn of(application: &Application, server_side: bool) -> Self {
        let options = application.compare_options();
        if (server_side || options.has("ServerSideDiff=true"))
            && !options.has("ServerSideDiff=false")
        {
            let include_mutations = options.has("IncludeMutationWebhook=true");
            Self::ServerSide { include_mutations }
        } else if application.spec.sync_options().has(SERVER_SIDE_APPLY) {
            Self::Structured
        } else {
            Self::Legacy
        }
    }

    fn for_target(self, target: &Value) -> Self {
        match self {
            Self::Legacy if target.sync_options().has(SERVER_SIDE_APPLY) => Self::Structured,
            mode => mode,
        }
    }
}

pub enum Diffing<'a> {
    Done(Diff),
    /// The cluster has to be asked first.
    DryRun(DryRun<'a>),
}

/// A pair of Secrets that is safe to store and show.
pub struct Masked {
    pub target: Option<Value>,
    pub live: Option<Value>,
    pub diff: Diff,
}

/// The system's rules together with one Application's.
pub struct Differ {
    rules: Arc<Rules>,
    /// Each with its `managedFieldsManagers`.
    own: Vec<(IgnoreRule, Vec<String>)>,
}

impl Differ {
    pub fn new(rules: Arc<Rules>, ignored: &[IgnoreDifferences]) -> Result<Self, DiffError> {
        let compile = |rule: &IgnoreDifferences| {
            Ok((
                IgnoreRule::of_application(rule)?,
                rule.managed_fields_managers.clone(),
            ))
        };
        let own = ignored
            .iter()
            .map(compile)
            .collect::<Result<_, DiffError>>()?;
        rules.ignored.as_ref().map_err(Clone::clone)?;
        Ok(Self { rules, own })
    }

    /// Whether [`Self::diff`] should be given the cluster's schema for this pair. It never is for a
    /// built-in kind.
    pub fn needs_schema(&self, target: &Value, live: &Value, mode: Mode) -> bool {
        let merges_here = match mode.for_target(target) {
            Mode::Legacy => false,
            Mode::Structured => true,
            Mode::ServerSide { include_mutations } => !include_mutations,
        };
        builtin::type_of(target).is_none()
            && (merges_here || !self.trusted_managers(target, live).is_empty())
    }

    /// Both sides must be at the same API version.
    pub fn diff(
        &self,
        target: Option<Value>,
        live: Option<Value>,
        mode: Mode,
        schema: Option<&Schema>,
    ) -> Result<Diffing<'_>, DiffError> {
        match (target, live, mode) {
            (Some(mut target), Some(mut live), Mode::ServerSide { include_mutations }) => {
                let of = type_of(&target, schema);
                self.prepare(&mut target, &mut live, of);
                let of = of.cloned().ok_or_else(|| DiffError::NoSchema(target.gvk()));
                let filter_by = (!include_mutations).then_some(of).transpose()?;
                Ok(Diffing::DryRun(DryRun {
                    differ: self,
                    target,
                    live,
                    filter_by,
                }))
            }
            (target, live, _) => self
                .diff_here(target, live, mode, schema)
                .map(Diffing::Done),
        }
    }

    /// Why stock finds this pair in sync, if it does so only by a fault that Tiphys does not have.
    pub fn fault_of_stock(&self, target: &Value, live: &Value, mode: Mode) -> Option<&'static str> {
        let schemaless = Schema(Type::Any);
        let is_modified = |live: &Value| {
            let diff = self.diff_here(
                Some(target.clone()),
                Some(live.clone()),
                mode,
                Some(&schemaless),
            );
            diff.ok().map(|diff| diff.is_modified())
        };
        if !is_modified(live)? {
            return None;
        }
        let mut untracked = live.clone();
        if live.label(&self.rules.tracking.label_key).is_some() {
            untracked.remove_at(&["metadata", "annotations", TRACKING_ID]);
        }
        if !is_modified(&untracked)? {
            return Some(
                "another Application tracks it, which its instance label hides from stock",
            );
        }
        (!is_modified(&managers::without_takeover(untracked))?)
            .then_some("a field has left Git and is still live, which stock does not see")
    }

    /// Hides the values of a pair of core Secrets and compares what is left. The sync status comes
    /// from [`Self::diff`] of the real values.
    pub fn masked(
        &self,
        mut target: Option<Value>,
        mut live: Option<Value>,
    ) -> Result<Masked, DiffError> {
        mask::mask_secret(
            target.as_mut(),
            live.as_mut(),
            &self.rules.masked_annotations,
        );
        let diff = self.diff_here(target.clone(), live.clone(), Mode::Legacy, None)?;
        Ok(Masked { target, live, diff })
    }

    /// Hides the values in the diff of a core Secret.
    pub fn masked_result(&self, diff: &Diff) -> Diff {
        let (mut predicted, mut live) = (
            diff.predicted_live().clone(),
            diff.normalized_live().clone(),
        );
        for side in [&mut predicted, &mut live] {
            side.remove_at(&last_applied::PATH);
        }
        mask::mask_secret(
            Some(&mut predicted),
            Some(&mut live),
            &self.rules.masked_annotations,
        );
        Diff::between(live, Some(predicted))
    }

    /// The target to apply under `RespectIgnoreDifferences`: its ignored fields hold their live
    /// values. The schema is wanted if [`Self::needs_schema`] says so in [`Mode::Legacy`].
    pub fn respect_ignored(
        &self,
        target: Value,
        live: &Value,
        schema: Option<&Schema>,
    ) -> Result<Value, DiffError> {
        let of = type_of(&target, schema);
        let (mut target_rest, mut live_rest) = (target.clone(), live.clone());
        self.drop_contested(&mut target_rest, &mut live_rest, of);
        self.remove_ignored(&mut target_rest);
        self.remove_ignored(&mut live_rest);
        let target = Split {
            whole: &target,
            rest: &target_rest,
        };
        let live = Split {
            whole: live,
            rest: &live_rest,
        };
        Ok(respect::with_live_values(
            target,
            live,
            of.unwrap_or(&Type::Any),
        ))
    }

    fn diff_here(
        &self,
        target: Option<Value>,
        live: Option<Value>,
        mode: Mode,
        schema: Option<&Schema>,
    ) -> Result<Diff, DiffError> {
        let (mut target, mut live) = match (target, live) {
            (Some(target), Some(live)) => (target, live),
            (target, live) => return Ok(self.diff_single(target, live, mode)),
        };
        let of = type_of(&target, schema);
        self.prepare(&mut target, &mut live, of);
        if mode.for_target(&target) == Mode::Legacy {
            return self.diff_legacy(target, live);
        }
        let of = of.ok_or_else(|| DiffError::NoSchema(target.gvk()))?;
        self.diff_structured(target, live, of)
    }

    fn diff_single(&self, target: Option<Value>, live: Option<Value>, mode: Mode) -> Diff {
        let [target, live] = [target, live].map(|side| {
            let mut object = side.unwrap_or_default();
            self.normalize(&mut object);
            // Stock shows these with their ignored fields in a server-side diff.
            if !matches!(mode, Mode::ServerSide { .. }) {
                self.ignore(&mut object);
            }
            object
        });
        Diff::between(live, Some(target))
    }

    fn diff_legacy(&self, mut target: Value, mut live: Value) -> Result<Diff, DiffError> {
        let (object, builtin) = (describe(&target), builtin::type_of(&target));
        self.ignore(&mut target);
        self.ignore(&mut live);
        let mut base = last_applied::read(&live);
        if let Some(base) = &mut base {
            kinds::normalize(base, self.rules.ignore_aggregated_roles);
            self.ignore(base);
        }
        let replaced = builtin.filter(|_| base.is_none() && structured::is_only_replaced(&live));
        let replaced = replaced.map(|of| (target.clone(), of));
        let diff = legacy::diff(base, target, live, builtin)
            .map_err(|cause| DiffError::MergeKey { object, cause })?;
        let Some((target, of)) = replaced else {
            return Ok(diff);
        };
        let mut predicted = diff.predicted_live().clone();
        structured::predict_replace(&mut predicted, &target, of);
        Ok(Diff::between(
            diff.normalized_live().clone(),
            Some(predicted),
        ))
    }

    fn diff_structured(
        &self,
        mut target: Value,
        mut live: Value,
        of: &Type,
    ) -> Result<Diff, DiffError> {
        self.ignore(&mut target);
        self.ignore(&mut live);
        structured::validate(&target, of)?;
        let mut predicted = structured::predict_apply(&live, &target, of);
        if predicted == live {
            return Ok(Diff::between(live, None));
        }
        for side in [&mut live, &mut predicted] {
            side.remove_at(&last_applied::PATH);
            defaults::fill(side, of);
        }
        Ok(Diff::between(live, Some(predicted)))
    }

    fn prepare(&self, target: &mut Value, live: &mut Value, of: Option<&Type>) {
        self.forgive_old_tracking(target, live);
        self.drop_contested(target, live, of);
        self.normalize(target);
        self.normalize(live);
    }

    /// Removes the fields that differ and that one of the `managedFieldsManagers` owns.
    fn drop_contested(&self, target: &mut Value, live: &mut Value, of: Option<&Type>) {
        let managers = self.trusted_managers(target, live);
        let of = of.unwrap_or(&Type::Any);
        if !managers.is_empty() && structured::validate(target, of).is_ok() {
            structured::drop_contested(live, target, &managers, of);
        }
    }

    /// An object still marked by label is not out of sync merely because tracking moved to annotations.
    fn forgive_old_tracking(&self, target: &Value, live: &mut Value) {
        let label = self.rules.tracking.label_key.as_str();
        let is_labelled = |object: &Value| object.label(label).is_some_and(|name| !name.is_empty());
        if self.rules.tracking.method == TrackingMethod::Label
            || !is_labelled(live)
            || live.key().is_crd()
        {
            return;
        }
        let id = target.annotation(TRACKING_ID).unwrap_or_default();
        // An id that is there says who owns the object, and who may prune it.
        if live.annotation(TRACKING_ID).is_none_or(str::is_empty) {
            live.set_at(&["metadata", "annotations", TRACKING_ID], id.into());
        }
        if !is_labelled(target) {
            live.remove_at(&["metadata", "labels", label]);
            if typed::is_empty(&live["metadata"]["labels"]) {
                live.remove_at(&["metadata", "labels"]);
            }
        }
    }

    /// The `managedFieldsManagers` for this target that manage something in the live object.
    fn trusted_managers(&self, target: &Value, live: &Value) -> Vec<&str> {
        let own = self
            .own
            .iter()
            .filter(|(rule, managers)| !managers.is_empty() && rule.selector.matches(target));
        let mut managers: Vec<_> = own.flat_map(|(_, managers)| managers).collect();
        if !self.rules.managers.is_empty() {
            // Stock looks these up without globbing, and the core group's key has no slash.
            let keys = [&format!("{}/{}", target.group(), target.kind()), "*/*"];
            managers.extend(
                keys.into_iter()
                    .filter_map(|key| self.rules.managers.get(key))
                    .flatten(),
            );
        }
        let entries = live.list_at(&["metadata", "managedFields"]);
        let is_present = |manager: &&str| entries.iter().any(|entry| entry["manager"] == *manager);
        managers
            .into_iter()
            .map(String::as_str)
            .filter(is_present)
            .collect()
    }

    /// Gives an object the spelling in which an API server would return it.
    fn normalize(&self, object: &mut Value) {
        if let Some(of) =
            builtin::type_of(object).filter(|of| typed::fits(object, of, Unknown::Refuse))
        {
            typed::normalize(object, of, Form::AsWritten);
        }
        kinds::normalize(object, self.rules.ignore_aggregated_roles);
    }

    /// Applies what users configured: ignore rules, then known types.
    fn ignore(&self, object: &mut Value) {
        self.remove_ignored(object);
        self.rules.known_types.normalize(object);
    }

    fn remove_ignored(&self, object: &mut Value) {
        let rules = self
            .own
            .iter()
            .map(|(rule, _)| rule)
            .chain(self.rules.ignored.iter().flatten());
        remove_ignored(object, rules, self.rules.jq_timeout);
    }
}

/// A server-side diff that waits for the cluster's reply.
pub struct DryRun<'a> {
    differ: &'a Differ,
    target: Value,
    live: Value,
    /// The type by which to take out what webhooks changed, if that is wanted.
    filter_by: Option<Type>,
}

impl DryRun<'_> {
    /// The object to apply server-side as [`crate::FIELD_MANAGER`], forced and as a dry run.
    pub fn request(&self) -> &Value {
        &self.target
    }

    pub fn finish(self, reply: Value) -> Result<Diff, DiffError> {
        let mut live = self.live;
        let mut predicted = match &self.filter_by {
            Some(of) => structured::without_mutations(&live, &reply, of)
                .ok_or_else(|| DiffError::NoManagedFields(describe(&self.target)))?,
            None => reply,
        };
        if let Some(of) = self.filter_by.as_ref().or(builtin::type_of(&self.target)) {
            structured::predict_takeover(&mut predicted, &live, &self.target, of);
        }
        self.differ.normalize(&mut predicted);
        for side in [&mut live, &mut predicted] {
            self.differ.ignore(side);
            side.remove_at(&["metadata", "managedFields"]);
            side.remove_at(&["metadata", "resourceVersion"]);
            side.remove_at(&last_applied::PATH);
        }
        Ok(Diff::between(live, Some(predicted)))
    }
}

fn type_of<'a>(object: &Value, schema: Option<&'a Schema>) -> Option<&'a Type> {
    builtin::type_of(object).or(schema.map(|schema| &schema.0))
}

fn describe(object: &Value) -> String {
    format!("{}/{}", object.kind(), object.name())
}
