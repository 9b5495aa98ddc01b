//! Applies one manifest, with the effects and the messages of the kubectl that stock embeds.

use serde_json::Value;
use tiphys_argocd::Time;
use tiphys_argocd::names::annotation::LAST_APPLIED;
use tiphys_client::{Error, ObjectPath, PatchType, Request, redact};
use tiphys_diff::FIELD_MANAGER;
use tiphys_diff::apply::{
    PatchKind, migration_patch, object_to_create, own_client_side_managers, patch, takeover_patch,
};
use tiphys_object::{Gvk, Manifest};
use tiphys_ownership::ClusterPermit;

use super::replace::check_not_terminating;
use super::{ClusterWriter, key_of, scoped};

/// How often a write is decided anew after the object changed under it.
pub(super) const CONFLICT_RETRIES: u32 = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ApplyOptions {
    pub method: Method,
    /// Delete and create what cannot be changed in place. Never done to a CRD or a Namespace.
    pub force: bool,
    /// Write nothing, and say what would be done. As in stock, only whether the object exists is looked at.
    pub dry_run: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Method {
    #[default]
    ClientSide,
    /// `migrate_from` is the client-side manager whose fields become ours first.
    ServerSide {
        migrate_from: Option<String>,
    },
    Replace,
}

pub struct Applied {
    /// Such as `deployment.apps/web configured`.
    pub message: String,
    /// As stored. `None` in a dry run.
    pub object: Option<Value>,
}

/// Why a manifest was not applied. The text is the message for the sync result, and holds no
/// Secret's value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApplyError {
    /// The object has to be created anew, and the old one has not gone yet. Apply it again later.
    #[error("the object is still being deleted")]
    StillTerminating { since: Time },
    /// Worth another try if the kind's CRD is new.
    #[error("{0}")]
    KindNotServed(String),
    #[error("{context}{cause}")]
    Failed { context: String, cause: Error },
}

impl ApplyError {
    pub(super) fn during<E: Into<Self>>(context: impl Into<String>) -> impl FnOnce(E) -> Self {
        |error| match error.into() {
            Self::Failed { cause, .. } => Self::Failed {
                context: context.into(),
                cause,
            },
            other => other,
        }
    }
}

impl From<Error> for ApplyError {
    fn from(cause: Error) -> Self {
        Self::Failed {
            context: String::new(),
            cause,
        }
    }
}

impl ClusterWriter {
    /// Waits for nothing but its own requests: what takes longer is an [`ApplyError`].
    pub async fn apply(
        &self,
        permit: &ClusterPermit,
        manifest: &Value,
        options: &ApplyOptions,
    ) -> Result<Applied, ApplyError> {
        let path = match self
            .path(&manifest.gvk(), manifest.namespace(), manifest.name())
            .await
        {
            Err(error) if error.is_not_found() => return Err(no_mapping(manifest)),
            path => path?,
        };
        let task = Task {
            writer: self,
            permit,
            target: scoped(manifest, &path),
            path,
            options,
        };
        // Boxed, because it is large and callers run many side by side.
        Box::pin(task.run()).await.map_err(|error| match error {
            // One instance of the API server can lag behind another's discovery.
            ApplyError::Failed {
                cause: Error::Api(status),
                ..
            } if status.code == 404 && status.details.name.is_empty() => no_mapping(manifest),
            ApplyError::Failed { context, cause } => ApplyError::Failed {
                context,
                cause: redact(cause, manifest),
            },
            other => other,
        })
    }
}

/// One manifest on its way to one address.
pub(super) struct Task<'a> {
    pub writer: &'a ClusterWriter,
    pub permit: &'a ClusterPermit,
    pub path: ObjectPath,
    pub target: Value,
    pub options: &'a ApplyOptions,
}

impl Task<'_> {
    async fn run(&self) -> Result<Applied, ApplyError> {
        let is_rbac = self.target.str_at(&["apiVersion"]) == "rbac.authorization.k8s.io/v1";
        let unchanged = self.unchanged(is_rbac)?;
        let reconciled = match self.options.method {
            _ if is_rbac && unchanged.is_some() => Some(self.outcome("reconciled", None).message),
            Method::ClientSide if is_rbac => Some(self.reconcile_rbac().await?),
            _ => None,
        };
        let mut applied = match &self.options.method {
            _ if unchanged.is_some() => self.outcome("unchanged", unchanged),
            Method::Replace => self.replace().await?,
            _ if self.path.name.is_empty()
                && self.target.at(&["metadata", "generateName"]).is_some() =>
            {
                let prefix = self.target.str_at(&["metadata", "generateName"]);
                return Err(Error::Invalid(format!(
                    "from {prefix}: cannot use generate name with apply"
                ))
                .into());
            }
            Method::ServerSide { migrate_from } if !self.options.dry_run => {
                self.server_side(migrate_from.as_deref()).await?
            }
            _ => self.client_side().await?,
        };
        if let Some(reconciled) = reconciled {
            applied.message = format!("{reconciled}. {}", applied.message);
        }
        Ok(applied)
    }

    /// The live object, if a client-side apply would read it and then find nothing to send,
    /// and the cache can stand in for that read. A server-side apply always reaches admission, which
    /// may change or refuse it, and another user may lack the right to read.
    fn unchanged(&self, is_rbac: bool) -> Result<Option<Value>, Error> {
        if self.options.method != Method::ClientSide
            || self.options.dry_run
            || self.writer.connection.is_impersonating()
        {
            return Ok(None);
        }
        Ok(self.cached()?.flatten().filter(|live| {
            !live.is_terminating()
                && matches!(patch(&self.target, live), Ok(None))
                && (!is_rbac || self.is_reconciled(live))
        }))
    }

    async fn client_side(&self) -> Result<Applied, ApplyError> {
        let mut conflicts = 0;
        loop {
            let Some(live) = self.live().await.map_err(|cause| self.retrieving(cause))? else {
                let created = self
                    .write(self.post(&object_to_create(self.target.clone()), FIELD_MANAGER))
                    .await;
                match created {
                    Err(error) if error.is_already_exists() && conflicts < CONFLICT_RETRIES => {
                        conflicts += 1
                    }
                    created => return Ok(self.outcome("created", created?)),
                }
                continue;
            };
            if self.options.dry_run {
                return Ok(self.outcome("configured", None));
            }
            if self.may_recreate() {
                check_not_terminating(&live)?;
            }
            let unannotated = live.annotation(LAST_APPLIED).is_none();
            let mut applied = match self.patch(live).await {
                Ok(applied) => applied,
                Err(error) if error.is_conflict() && conflicts < CONFLICT_RETRIES => {
                    conflicts += 1;
                    continue;
                }
                Err(error)
                    if (error.is_conflict() || error.is_invalid()) && self.may_recreate() =>
                {
                    let recreated = self.recreate_or_restore().await;
                    self.outcome(
                        "configured",
                        Some(recreated.map_err(ApplyError::during(self.when("patching")))?),
                    )
                }
                Err(error) => return Err(ApplyError::during(self.when("patching"))(error)),
            };
            let mut warnings = Vec::new();
            if unannotated {
                warnings.push(format!(
                    "Warning: resource {}/{} is missing the {LAST_APPLIED} annotation which is required by  apply.  apply should only be used on \
                     resources created declaratively by either  create --save-config or  apply. The missing annotation will be patched automatically.",
                    self.path.collection.resource.plural, self.path.name
                ));
            }
            warnings.extend(self.deletion_warning(&applied));
            if !warnings.is_empty() {
                applied.message = format!("{}. {}", applied.message, warnings.join("\n"));
            }
            return Ok(applied);
        }
    }

    async fn patch(&self, live: Value) -> Result<Applied, Error> {
        let Some(patch) =
            patch(&self.target, &live).map_err(|error| Error::Invalid(error.to_string()))?
        else {
            // The cache may not have seen this state yet, although it was someone else who wrote it.
            self.writer
                .cluster
                .wrote(&live.key(), live.resource_version());
            return Ok(self.outcome("unchanged", Some(live)));
        };
        let kind = match patch.kind {
            PatchKind::Strategic => PatchType::Strategic,
            PatchKind::Merge => PatchType::Merge,
        };
        let request = Request::patch(&self.path, kind, &patch.body)
            .map(|request| request.query("fieldManager", FIELD_MANAGER));
        Ok(self.outcome("configured", self.write(request).await?))
    }

    async fn server_side(&self, migrate_from: Option<&str>) -> Result<Applied, ApplyError> {
        if self.options.force {
            return Err(Error::Invalid(
                "error validating options: --force cannot be used with --server-side".into(),
            )
            .into());
        }
        if self.target.at(&["roleRef", "name"]).is_some()
            && self.target.group() == "rbac.authorization.k8s.io"
        {
            self.delete_if_bound_otherwise().await?;
        }
        let context = format!(
            "Failed to perform client-side apply migration for {}: ",
            key_of(&self.path)
        );
        let prepare = async {
            let mut known = self.cached()?;
            if let Some(manager) = migrate_from {
                self.migrate(None, |live| migration_patch(live, &[manager]))
                    .await?;
                known = None;
            }
            self.migrate(known, |live| takeover_patch(live, &self.target))
                .await
        };
        prepare
            .await
            .map_err(ApplyError::during::<Error>(context))?;
        let request = Request::patch(&self.path, PatchType::Apply, &self.target)?
            .query("fieldManager", FIELD_MANAGER)
            .query("force", "true");
        let mut stored = self.writer.send(self.permit, request.clone()).await?;
        // Fields that we applied client-side can be removed only once they are ours.
        if self
            .migrate(Some(Some(stored.clone())), |live| {
                migration_patch(live, &own_client_side_managers(live))
            })
            .await?
        {
            stored = self.writer.send(self.permit, request).await?;
        }
        let mut applied = self.outcome("serverside-applied", Some(stored));
        if let Some(warning) = self.deletion_warning(&applied) {
            applied.message = format!("{}. {warning}", applied.message);
        }
        Ok(applied)
    }

    /// Edits `managedFields`, and says whether that was needed. `known` spares the first read.
    async fn migrate(
        &self,
        mut known: Option<Option<Value>>,
        patch_for: impl Fn(&Value) -> Option<Value>,
    ) -> Result<bool, Error> {
        let mut conflicts = 0;
        loop {
            let live = match known.take() {
                Some(known) => known,
                None => self.live().await?,
            };
            let Some(patch) = live.as_ref().and_then(&patch_for) else {
                return Ok(false);
            };
            match self
                .write(Request::patch(&self.path, PatchType::Json, &patch))
                .await
            {
                Err(error) if error.is_conflict() && conflicts < CONFLICT_RETRIES => conflicts += 1,
                Err(error) if error.is_not_found() => return Ok(false),
                outcome => return outcome.map(|_| true),
            }
        }
    }

    /// A dry run takes the cache's word, unless it has to learn what another user may read.
    pub(super) async fn live(&self) -> Result<Option<Value>, Error> {
        if self.options.dry_run
            && !self.writer.connection.is_impersonating()
            && let Some(cached) = self.cached()?
        {
            return Ok(cached);
        }
        self.writer.connection.get_value(&self.path).await
    }

    /// The object or its absence, if the cache is sure.
    fn cached(&self) -> Result<Option<Option<Value>>, Error> {
        let version = &self.path.collection.resource.gvk.version;
        let cached = (self.path.path().ok())
            .and_then(|_| self.writer.cluster.peek(&key_of(&self.path), version));
        let parsed = cached.map(|body| body.map(|body| body.to_value()).transpose());
        Ok(parsed.transpose()?)
    }

    /// Sends nothing in a dry run.
    pub(super) async fn write(
        &self,
        request: Result<Request<'_>, Error>,
    ) -> Result<Option<Value>, Error> {
        let request = request?;
        if self.options.dry_run {
            Ok(None)
        } else {
            self.writer.send(self.permit, request).await.map(Some)
        }
    }

    pub(super) fn post(&self, object: &Value, manager: &str) -> Result<Request<'_>, Error> {
        let mut object = object.clone();
        object.remove_at(&["metadata", "resourceVersion"]);
        Ok(Request::create(&self.path.collection, &object)?.query("fieldManager", manager))
    }

    pub(super) fn outcome(&self, verb: &str, object: Option<Value>) -> Applied {
        let name = object
            .as_ref()
            .map_or(self.path.name.as_str(), Manifest::name);
        let suffix = if self.options.dry_run {
            " (dry run)"
        } else {
            ""
        };
        Applied {
            message: format!("{}/{name} {verb}{suffix}", self.kind()),
            object,
        }
    }

    /// `deployment.apps`.
    pub(super) fn kind(&self) -> String {
        self.path
            .collection
            .resource
            .gvk
            .group_kind()
            .to_string()
            .to_lowercase()
    }

    fn deletion_warning(&self, applied: &Applied) -> Option<String> {
        let deleting = applied
            .object
            .as_ref()
            .is_some_and(Manifest::is_terminating);
        deleting.then(|| {
            format!(
                "Warning: Detected changes to resource {} which is currently being deleted.",
                self.path.name
            )
        })
    }

    /// Stock names a temporary file here.
    fn source(&self) -> String {
        format!("\"{}/{}\"", self.kind(), self.path.name)
    }

    pub(super) fn when(&self, doing: &str) -> String {
        format!("error when {doing} {}: ", self.source())
    }

    fn retrieving(&self, cause: Error) -> ApplyError {
        let (resource, namespace) = (
            &self.path.collection.resource,
            &self.path.collection.namespace,
        );
        let Gvk { group, version, .. } = &resource.gvk;
        let context = format!(
            "error when retrieving current configuration of:\nResource: \"{group}/{version}, Resource={}\", GroupVersionKind: \"{}\"\n\
             Name: {:?}, Namespace: {namespace:?}\nfrom server for: {}: ",
            resource.plural,
            resource.gvk,
            self.path.name,
            self.source()
        );
        ApplyError::Failed { context, cause }
    }
}

fn no_mapping(manifest: &Value) -> ApplyError {
    let (name, kind) = (manifest.name(), manifest.kind());
    ApplyError::KindNotServed(format!(
        "resource mapping not found for name: {name:?} namespace: {:?} from \"{}/{name}\": no matches for kind {kind:?} in version {:?}\n\
         ensure CRDs are installed first",
        manifest.namespace(),
        kind.to_lowercase(),
        manifest.str_at(&["apiVersion"])
    ))
}
