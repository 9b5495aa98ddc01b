//! What another Application wants, by its stored status or by a render.

use serde::Deserialize;
use serde_json::{Value, json};
use tiphys_argocd::{
    Application, ConditionType, Directives, Rendered, ResultCode, Source, SyncStatus, Time,
    normalize_url,
};
use tiphys_object::{Digest, GroupKind, Manifest, ObjectKey, Str};

/// The objects of one Application, sorted by name.
#[derive(Debug, Default)]
pub struct Claims(Box<[Claim]>);

#[derive(Debug)]
struct Claim {
    key: ObjectKey,
    /// Otherwise it is left over, and for that Application alone to prune.
    is_wanted: bool,
}

impl Claims {
    fn new(claims: impl Iterator<Item = (ObjectKey, bool)>) -> Self {
        let mut claims: Box<[_]> =
            (claims.map(|(key, is_wanted)| Claim { key, is_wanted })).collect();
        claims.sort_by(|a, b| a.key.name.cmp(&b.key.name));
        Self(claims)
    }

    /// `None` if a manifest cannot be read. `namespace` is the destination's.
    pub fn of_render(
        rendered: &Rendered,
        namespace: &str,
        is_namespaced: impl Fn(&GroupKind) -> Option<bool>,
    ) -> Option<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Head {
            api_version: Value,
            kind: Value,
            metadata: Value,
        }
        let mut keys = Vec::new();
        let manifests = rendered.sources.iter().flat_map(|it| &it.manifests);
        for manifest in manifests.filter(|it| !matches!(it.as_str(), "" | "null")) {
            let head: Head = serde_json::from_str(manifest).ok()?;
            let mut object = json!({"apiVersion": head.api_version, "kind": head.kind});
            object["metadata"] = head.metadata;
            let mut key = object.key();
            if is_namespaced(&key.group_kind()) == Some(false) {
                key.namespace.clear();
            } else if key.namespace.is_empty() {
                key.namespace = namespace.into();
            }
            keys.extend((!object.is_hook() && !object.is_skipped()).then_some((key, true)));
        }
        Some(Self::new(keys.into_iter()))
    }

    /// A claim to a cluster-scoped object may name a namespace, as a sync's results do.
    pub(crate) fn wants(&self, key: &ObjectKey) -> bool {
        let first = self.0.partition_point(|it| it.key.name < key.name);
        let mut namesakes = (self.0[first..].iter()).take_while(|it| it.key.name == key.name);
        namesakes.any(|it| {
            it.is_wanted
                && it.key.is_kind(&key.group, &key.kind)
                && (key.namespace.is_empty() || it.key.namespace == key.namespace)
        })
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.0.iter().map(|it| &it.key)
    }
}

/// A branch, tag or commit of a Git repository.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Line {
    /// The same for its HTTPS and SSH addresses.
    pub repository: Str,
    pub target: Str,
}

impl Line {
    pub fn of(source: &Source) -> Option<Self> {
        let url = normalize_url(source.repo_url.trim().trim_end_matches('/'));
        let address = url.split_once("://").map_or(url.as_str(), |(_, rest)| rest);
        let (authority, path) = address.split_once('/').unwrap_or((address, ""));
        let host = authority.rsplit('@').next()?.split(':').next()?;
        source.is_git().then(|| Self {
            repository: format!("{host}/{path}").into(),
            target: match source.target_revision.as_str() {
                "" => "HEAD".into(),
                target => target.into(),
            },
        })
    }

    pub fn is_a_commit(&self) -> bool {
        self.target.len() >= 40 && self.target.bytes().all(|it| it.is_ascii_hexdigit())
    }
}

/// What one version of an Application says of itself.
#[derive(Debug)]
pub struct Stake {
    pub(crate) claims: Claims,
    /// By source.
    pub(crate) lines: Vec<Option<Line>>,
    /// Of what a render depends on.
    pub(crate) spec: Digest,
    /// Whether its present sources and destination have never been compared.
    pub(crate) is_new: bool,
    /// The revisions of which `claims` tells. `None` if it tells of none.
    pub(crate) compared: Option<Vec<String>>,
    pub(crate) broken_since: Option<Time>,
}

impl Stake {
    pub fn of(app: &Application) -> Self {
        let (status, sources) = (&app.status, app.spec.effective_sources());
        let (was, is) = (&status.sync.compared_to, app.spec.compared_to(&sources));
        let is_new = (&was.source, &was.sources, &was.destination)
            != (&is.source, &is.sources, &is.destination);
        let is_known = status
            .sync
            .status
            .is_some_and(|it| it != SyncStatus::Unknown);

        let listed = status.resources.iter().filter(|it| !it.hook);
        let listed = listed.map(|it| (it.key(), !it.requires_pruning));
        // After a failed render the list has only what the Application tracks, all as left over.
        let last = status.operation_state.iter().filter(|_| !is_known);
        let applied = (last
            .flat_map(|it| &it.sync_result)
            .flat_map(|it| &it.resources))
        .filter(|it| it.hook_type.is_none() && it.status == Some(ResultCode::Synced));
        let has_moved = (&was.destination.server, &was.destination.name)
            != (&is.destination.server, &is.destination.name);
        let claims = listed.chain(applied.map(|it| (it.key(), true)));

        let errors = [
            ConditionType::ComparisonError,
            ConditionType::InvalidSpecError,
        ];
        let errors = (status.conditions.iter()).filter(|it| errors.iter().any(|kind| it.is(*kind)));
        Self {
            claims: Claims::new(claims.filter(|_| !has_moved)),
            lines: sources.iter().map(Line::of).collect(),
            spec: Digest::of_json(&(&app.metadata.uid, &*sources, &app.spec.destination)),
            compared: (is_known && !is_new).then(|| compared_revisions(app).to_vec()),
            broken_since: errors.filter_map(|it| it.last_transition_time).min(),
            is_new,
        }
    }
}

pub(crate) fn compared_revisions(app: &Application) -> &[String] {
    match app.spec.has_multiple_sources() {
        true => &app.status.sync.revisions,
        false => std::slice::from_ref(&app.status.sync.revision),
    }
}
