//! What the repo-server is asked about one member's dry source.

use std::sync::Arc;

use tiphys_argocd::names::annotation;
use tiphys_argocd::{Application, Freshness, Project, Source};
use tiphys_hydrator::{Failure, Member, without_tracking};
use tiphys_reconcile::definitions::Definitions;
use tiphys_services::{Folder, Render};

use super::env::Hydrator;

/// A member's dry source, ready to be asked about.
pub(super) struct Dry<'a> {
    hydrator: &'a Hydrator,
    definitions: &'a Definitions,
    member: &'a Member,
    project: &'a Project,
    /// Without `manifest-generate-paths`, which would let the repo-server skip the render.
    unfiltered: Application,
    instance: String,
    source: [Source; 1],
}

impl<'a> Dry<'a> {
    pub fn new(
        hydrator: &'a Hydrator,
        definitions: &'a Definitions,
        member: &'a Member,
        project: &'a Arc<Project>,
    ) -> Self {
        let mut unfiltered = Application {
            metadata: member.app.metadata.clone(),
            spec: member.app.spec.clone(),
            ..Application::default()
        };
        unfiltered
            .metadata
            .annotations
            .remove(annotation::MANIFEST_GENERATE_PATHS);
        Self {
            instance: member.app.instance_name(&hydrator.config.namespace),
            source: [member.spec.dry_source.to_source()],
            hydrator,
            definitions,
            member,
            project,
            unfiltered,
        }
    }

    /// It names no cluster's version or APIs, so that a commit depends on Git alone.
    pub fn render<'b>(&'b self, revisions: &'b [String]) -> Render<'b> {
        Render {
            app: &self.unfiltered,
            instance: &self.instance,
            sources: &self.source,
            revisions,
            freshness: Freshness::Hard,
            gpg_enabled: self.hydrator.config.gpg_enabled,
            project: self.project,
            repositories: &self.definitions.repositories,
            settings: &self.definitions.compiled.settings,
            kube_version: "",
            api_versions: &[],
        }
    }

    /// As [`Self::render`], with `manifest-generate-paths`.
    pub fn check<'b>(&'b self, revisions: &'b [String]) -> Render<'b> {
        Render {
            app: &self.member.app,
            ..self.render(revisions)
        }
    }

    /// The dry commit, and what it renders.
    pub async fn folder(&self, revisions: &[String]) -> Result<(String, Folder), Failure> {
        let name = self.member.app.qualified_name();
        let failed = |cause: &dyn std::fmt::Display| {
            let text = format!(
                "failed to get manifests: failed to get repo objects for app {name:?}: failed to get repo objects: {cause}"
            );
            Failure::of_member(self.member, text)
        };
        let rendered = self
            .hydrator
            .repo_server
            .render(&self.render(revisions))
            .await;
        let mut rendered = rendered.map_err(|it| failed(&it))?;
        let source = rendered.sources.pop().unwrap_or_default();
        if !rendered.integrity_problems.is_empty() {
            let (sha, problems) = (&source.revision, rendered.integrity_problems.join("\n"));
            let text = format!(
                "source integrity verification failed for app {name:?} dry revision {sha:?}: {problems}"
            );
            return Err(Failure::of_member(self.member, text).at(sha));
        }
        let tracking = &self.definitions.compiled.settings.tracking;
        let manifests = source
            .manifests
            .iter()
            .map(|it| without_tracking(it, tracking));
        let folder = Folder {
            path: self.member.spec.sync_source.path.clone(),
            manifests: manifests
                .collect::<Result<_, _>>()
                .map_err(|it| failed(&it))?,
            commands: source.commands,
        };
        Ok((source.revision, folder))
    }
}
