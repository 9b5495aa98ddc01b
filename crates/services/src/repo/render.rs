//! Turning an Application's sources into manifests.

use std::collections::BTreeMap;

use tiphys_argocd::names::annotation;
use tiphys_argocd::{
    Application, Evidence, Freshness, Integrity, Problem, Project, Rendered, RenderedSource,
    Repositories, Repository, Settings, Source,
};

use super::abilities::{Ability, Needs};
use super::messages::{
    KustomizeOptions, KustomizeVersion, ManifestRequest, ManifestResponse, PathsRequest,
    PathsResponse, RefTarget,
};
use super::source::Strings;
use super::{RepoServer, RpcError};

const GENERATE: &str = "/repository.RepoServerService/GenerateManifest";
pub(super) const UPDATE_FOR_PATHS: &str = "/repository.RepoServerService/UpdateRevisionForPaths";

/// The inputs of one render. The repo-server's cache key leaves out credentials, tool settings and
/// the project, so a render made with wrong ones is served to every other caller: pass the real ones.
#[derive(Clone, Copy)]
pub struct Render<'a> {
    pub app: &'a Application,
    pub instance: &'a str,
    /// The spec's or the operation's.
    pub sources: &'a [Source],
    /// By source. One that is absent or empty means the source's `targetRevision`.
    pub revisions: &'a [String],
    pub freshness: Freshness,
    /// Whether `signatureKeys` count. `sourceIntegrity` always does.
    pub gpg_enabled: bool,
    pub project: &'a Project,
    pub repositories: &'a Repositories,
    pub settings: &'a Settings,
    /// Such as `v1.34.3`.
    pub kube_version: &'a str,
    pub api_versions: &'a [String],
}

/// The texts are stock's, and follow `Failed to load target state: ` in a condition.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RenderError {
    #[error(
        "failed to get ref sources: sources.ref {0} cannot contain any special characters except '_' and '-'"
    )]
    MalformedRef(String),
    #[error("failed to get ref sources: invalid sources: multiple sources had the same `ref` key")]
    RepeatedRef,
    #[error("failed to get repo {url:?}: {problem}")]
    Repository { url: String, problem: Problem },
    #[error("failed to resolve revision {revision:?}: {error}")]
    Resolve { revision: String, error: RpcError },
    #[error(
        "failed to evaluate revision changes for source {number} of {count}: failed to update revision for paths: {error}"
    )]
    Paths {
        number: usize,
        count: usize,
        error: RpcError,
    },
    #[error("failed to generate manifest for source {number} of {count}: {error}")]
    Generate {
        number: usize,
        count: usize,
        error: RpcError,
    },
}

impl RenderError {
    /// Whether the repo-server gave no answer, as against an answer about the source.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Resolve { error, .. } | Self::Paths { error, .. } | Self::Generate { error, .. } if error.is_unanswered())
    }
}

impl RepoServer {
    /// Renders the sources in order. One failure fails the whole, so that no part passes for all.
    pub async fn render(&self, render: &Render<'_>) -> Result<Rendered, RenderError> {
        let revisions = self.pin_prefixed_refs(render).await?;
        let render = &Render {
            revisions: &revisions,
            ..*render
        };
        let refs = render.refs(|index| render.revision(index))?;
        let integrity = render.integrity();
        let (mut rendered, mut evidence) = (Rendered::default(), Vec::new());
        for (index, source) in render.sources.iter().enumerate() {
            let (number, count) = (index + 1, render.sources.len());
            let repository = render.repository(source)?;
            let needs = render.needs(source, &repository);
            let mut revision = render.revision(index).to_owned();
            if render.asks_about_paths(index, source, &repository) {
                let synced_refs = render.refs(|index| render.compared_revision(index))?;
                let request = || PathsRequest {
                    ref_sources: refs.clone(),
                    synced_ref_sources: synced_refs.clone(),
                    ..render.paths_request(index, source, &repository)
                };
                // It only spares a render. Older versions refuse it for a chart, and all for a lost commit.
                match self
                    .call::<_, PathsResponse>(UPDATE_FOR_PATHS, &needs, request)
                    .await
                {
                    Ok(reply) if !reply.revision.is_empty() => revision = reply.revision,
                    Err(error) if error.is_unanswered() => {
                        return Err(RenderError::Paths {
                            number,
                            count,
                            error,
                        });
                    }
                    _ => {}
                }
            }
            let request = || ManifestRequest {
                revision: revision.clone(),
                ref_sources: refs.clone(),
                ..render.manifest_request(source, &repository)
            };
            let reply = self.call(GENERATE, &needs, request).await;
            let reply: ManifestResponse = reply.map_err(|error| RenderError::Generate {
                number,
                count,
                error,
            })?;

            evidence.push(Evidence {
                verify_result: reply.verify_result,
                checks: reply.integrity_result.map(Into::into).unwrap_or_default(),
            });
            rendered.sources.push(RenderedSource {
                manifests: reply.manifests,
                revision: reply.revision,
                source_type: reply.source_type,
                commands: reply.commands,
            });
        }
        if let Some(integrity) = integrity {
            let revisions = rendered.sources.iter().map(|it| it.revision.as_str());
            rendered.integrity_problems =
                integrity.problems(render.sources, revisions.zip(&evidence));
        }
        Ok(rendered)
    }

    /// The repo-server disregards `tagPrefix` where it follows a `$ref`, and would take the values
    /// from another tag. So it is given the commit.
    async fn pin_prefixed_refs(&self, render: &Render<'_>) -> Result<Vec<String>, RenderError> {
        let mut revisions = Vec::new();
        for (index, source) in render.sources.iter().enumerate() {
            revisions.push(
                match source.reference.is_empty() || source.tag_prefix.is_empty() {
                    true => render.revision(index).to_owned(),
                    false => self.resolve(render, index).await?,
                },
            );
        }
        Ok(revisions)
    }
}

impl<'a> Render<'a> {
    fn integrity(&self) -> Option<Integrity> {
        self.project.integrity(self.gpg_enabled)
    }

    /// What a repo-server must know in order not to render something else than is meant.
    pub(super) fn needs(&self, source: &Source, repository: &Repository) -> Needs<'a> {
        let directory = source.directory.as_ref();
        let abilities = [
            (
                Ability::TagPrefix,
                source.is_git() && !source.tag_prefix.is_empty(),
            ),
            (
                Ability::AnyExtension,
                directory.is_some_and(|it| it.disable_extension_filter),
            ),
            (
                Ability::SignedHistory,
                self.integrity()
                    .is_some_and(|it| it.needs_history_of(source)),
            ),
            (
                Ability::AzurePrincipal,
                repository.credentials.rely_on_azure_principal(),
            ),
        ];
        let needed = abilities.into_iter().filter(|(_, is_needed)| *is_needed);
        Needs {
            abilities: needed.map(|(ability, _)| ability).collect(),
            settings: Some(self.settings),
        }
    }

    pub(super) fn revision(&self, index: usize) -> &'a str {
        let given = self.revisions.get(index).filter(|it| !it.is_empty());
        let target = self.sources.get(index).map(|it| &it.target_revision);
        given.or(target).map_or("", String::as_str)
    }

    fn compared_revision(&self, index: usize) -> &'a str {
        let sync = &self.app.status.sync;
        match self.app.spec.has_multiple_sources() {
            true => sync.revisions.get(index).map_or("", String::as_str),
            false => &sync.revision,
        }
    }

    pub(super) fn repository(&self, source: &Source) -> Result<Repository, RenderError> {
        let url = &source.repo_url;
        let found = self.repositories.get(url, self.project.name());
        found.map_err(|problem| RenderError::Repository {
            url: url.clone(),
            problem,
        })
    }

    /// What each `$name` in a Helm values path stands for.
    fn refs(
        &self,
        revision: impl Fn(usize) -> &'a str,
    ) -> Result<BTreeMap<String, RefTarget>, RenderError> {
        let mut refs = BTreeMap::new();
        let is_list = self.sources.len() > 1 || self.app.spec.has_multiple_sources();
        for (index, source) in self.sources.iter().enumerate() {
            let name = &source.reference;
            if name.is_empty() || !is_list {
                continue;
            }
            if !(name.chars()).all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-') {
                return Err(RenderError::MalformedRef(name.clone()));
            }
            let target = RefTarget {
                repo: Some((&self.repository(source)?).into()),
                target_revision: revision(index).to_owned(),
                chart: source.chart.clone(),
            };
            if refs.insert(format!("${name}"), target).is_some() {
                return Err(RenderError::RepeatedRef);
            }
        }
        Ok(refs)
    }

    pub(super) fn paths_annotation(&self) -> &'a str {
        let paths = self
            .app
            .metadata
            .annotation(annotation::MANIFEST_GENERATE_PATHS);
        paths.unwrap_or_default()
    }

    /// A shallow clone has no history to compare, and that call disregards `tagPrefix`.
    fn asks_about_paths(&self, index: usize, source: &Source, repository: &Repository) -> bool {
        let compared = self.compared_revision(index);
        !self.paths_annotation().is_empty()
            && source.reference.is_empty()
            && repository.depth == 0
            && source.tag_prefix.is_empty()
            && !compared.is_empty()
            && (compared != self.revision(index) || self.app.spec.has_multiple_sources())
    }

    pub(super) fn paths_request(
        &self,
        index: usize,
        source: &Source,
        repository: &Repository,
    ) -> PathsRequest {
        let tracking = &self.settings.tracking;
        // Each version has its own wrong guess about a repository without a type.
        let kind = match repository.kind.as_str() {
            "" if source.is_git() => "git",
            "" if source.is_oci() => "oci",
            "" => "helm",
            kind => kind,
        };
        PathsRequest {
            repo: Some(super::messages::Repository {
                kind: kind.to_owned(),
                ..repository.into()
            }),
            source_integrity: self.integrity().map(Into::into),
            source: Some(source.clone().into()),
            revision: self.revision(index).to_owned(),
            synced_revision: self.compared_revision(index).to_owned(),
            paths: match self.app.spec.source_hydrator {
                Some(_) => vec![source.path.clone()],
                None => watched_paths(self.paths_annotation(), &source.path),
            },
            no_revision_cache: self.freshness >= Freshness::ResolveRevision,
            app_name: self.instance.to_owned(),
            namespace: self.app.spec.destination.namespace.clone(),
            has_multiple_sources: self.app.spec.has_multiple_sources(),
            app_label_key: tracking.label_key.clone(),
            tracking_method: tracking.method.as_str().to_owned(),
            installation_id: tracking.installation_id.clone(),
            kube_version: self.kube_version.to_owned(),
            api_versions: self.api_versions.to_vec(),
            ..PathsRequest::default()
        }
    }

    fn manifest_request(&self, source: &Source, repository: &Repository) -> ManifestRequest {
        let Settings {
            tracking, tools, ..
        } = self.settings;
        // A chart's dependencies may need any repository that the project permits.
        let may_be_needed = |it: &&Repository| {
            let is_of = |kind| it.kind.eq_ignore_ascii_case(kind);
            (is_of("helm") || (is_of("oci") && source.is_oci()))
                && self.project.permits_source(&it.url)
        };
        let repositories = self.repositories.iter();
        let repositories = repositories.filter(|it| it.kind == "oci" || !it.name.is_empty());
        let enabled = [
            ("Helm", tools.helm_enabled),
            ("Kustomize", tools.kustomize_enabled),
            ("Directory", tools.directory_enabled),
            ("Plugin", true),
        ];
        ManifestRequest {
            repo: Some(repository.into()),
            source: Some(source.clone().into()),
            repos: repositories.filter(may_be_needed).map(Into::into).collect(),
            helm_repo_creds: (self.repositories.templates().filter(may_be_needed))
                .map(Into::into)
                .collect(),
            no_cache: self.freshness == Freshness::Hard,
            no_revision_cache: self.freshness >= Freshness::ResolveRevision,
            verify_signature: self.integrity().is_some(),
            source_integrity: self.integrity().map(Into::into),
            app_name: self.instance.to_owned(),
            namespace: self.app.spec.destination.namespace.clone(),
            has_multiple_sources: self.app.spec.has_multiple_sources(),
            manifest_generate_paths: self.paths_annotation().to_owned(),
            app_label_key: tracking.label_key.clone(),
            tracking_method: tracking.method.as_str().to_owned(),
            installation_id: tracking.installation_id.clone(),
            kube_version: self.kube_version.to_owned(),
            api_versions: self.api_versions.to_vec(),
            project_name: self.project.name().to_owned(),
            project_source_repos: self.project.spec.source_repos.clone(),
            enabled_source_types: enabled.map(|(tool, is_on)| (tool.to_owned(), is_on)).into(),
            helm_options: Some(Strings {
                items: tools.helm_values_file_schemes.clone(),
            }),
            kustomize_options: Some(self.kustomize_options(source)),
            ..ManifestRequest::default()
        }
    }

    /// An older repo-server ignores `versions`, and expects the caller to have chosen.
    fn kustomize_options(&self, source: &Source) -> KustomizeOptions {
        let tools = &self.settings.tools;
        let wanted = source.kustomize.as_ref().map(|it| &it.version);
        let chosen = wanted.and_then(|name| tools.kustomize_versions.get(name));
        let versions = tools
            .kustomize_versions
            .iter()
            .map(|(name, it)| KustomizeVersion {
                name: name.clone(),
                path: it.path.clone(),
                build_options: it.build_options.clone(),
            });
        KustomizeOptions {
            build_options: tools.kustomize_build_options.clone(),
            binary_path: chosen.map(|it| it.path.clone()).unwrap_or_default(),
            versions: versions.collect(),
        }
    }
}

/// The annotation's paths, from the repository's root.
pub(super) fn watched_paths(annotation: &str, source_path: &str) -> Vec<String> {
    let items = annotation
        .split(';')
        .map(str::trim)
        .filter(|it| !it.is_empty());
    let from_root = |item: &str| match item.strip_prefix('/') {
        Some(absolute) => absolute.to_owned(),
        None => join(source_path, item),
    };
    items.map(from_root).collect()
}

/// Joins and cleans without looking at any file.
fn join(base: &str, path: &str) -> String {
    let mut parts = Vec::new();
    for part in base.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    match (base.starts_with('/'), parts.join("/")) {
        (true, joined) => format!("/{joined}"),
        (false, joined) if joined.is_empty() => ".".to_owned(),
        (false, joined) => joined,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn watched_paths_are_relative_to_the_source_unless_they_start_with_a_slash() {
        let paths = watched_paths(" . ;../base/;; /shared/*.yaml;../../..", "apps/web");
        assert_eq!(paths, ["apps/web", "apps/base", "shared/*.yaml", ".."]);
        assert_eq!(watched_paths(".", ""), ["."]);
    }
}
