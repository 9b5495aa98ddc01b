//! Gets an Application's targets, from the repo-server or from the last render.

use std::sync::Arc;

use tiphys_argocd::names::annotation;
use tiphys_argocd::{Application, Condition, ConditionType};
use tiphys_client::Catalog;
use tiphys_object::Digest;
use tiphys_services::{Freshness, Render};

use super::targets::{Placement, Targets};
use super::{Failure, Purpose, Request};
use crate::world::{Scope, World};

#[derive(Clone, Debug, Default)]
pub(super) struct Rendered {
    pub targets: Arc<Targets>,
    /// Resolved, one for each source. Local manifests have none.
    pub revisions: Vec<String>,
    pub source_types: Vec<String>,
    pub may_have_changed: bool,
    verify_results: Vec<String>,
    /// Of everything but the revisions and the cluster's APIs.
    inputs: Digest,
    catalog: Digest,
    manifests: Digest,
}

pub(super) async fn render(
    world: &World,
    scope: &Scope,
    app: &Application,
    request: &Request<'_>,
    catalog: &Catalog,
    last: Option<&Rendered>,
) -> Result<Rendered, Failure> {
    let settings = &scope.definitions.compiled.settings;
    let instance = app.instance_name(&world.config.namespace);
    let placement = Placement {
        instance: &instance,
        namespace: &app.spec.destination.namespace,
        server: &scope.cluster.server,
        settings,
        is_namespaced: &|kind| catalog.is_namespaced(kind),
    };
    let verify_signatures = world.config.gpg_enabled && scope.project.requires_signatures();
    if !request.local_manifests.is_empty() {
        return local(request.local_manifests, verify_signatures, &placement);
    }

    let multiple = app.spec.has_multiple_sources();
    let inputs = Digest::of_json(&(
        request.sources,
        placement.namespace,
        placement.server,
        multiple,
        verify_signatures,
    ));
    let last = last.filter(|last| last.inputs == inputs && last.targets.still_fit(&placement));
    // A resolved revision renders the same way every time, unless the cluster's APIs change. A
    // mere look at the cluster leaves that to the next resync, or each new CRD would have every
    // Application rendered again.
    if let Some(last) = last
        && last.revisions == request.revisions
        && (request.purpose == Purpose::LiveChange
            || (request.purpose == Purpose::Operation && last.catalog == catalog.digest()))
    {
        let has_paths = (app.metadata.annotation(annotation::MANIFEST_GENERATE_PATHS))
            .is_some_and(|paths| !paths.is_empty());
        return Ok(Rendered {
            may_have_changed: !(multiple && has_paths),
            ..last.clone()
        });
    }

    let rendered = (world.repo_server)
        .render(&Render {
            app,
            instance: &instance,
            sources: request.sources,
            revisions: request.revisions,
            freshness: request.freshness,
            verify_signatures,
            project: &scope.project,
            repositories: &scope.definitions.repositories,
            settings,
            kube_version: catalog.server_version(),
            api_versions: catalog.api_versions(),
        })
        .await
        .map_err(|error| Failure::Render {
            transient: error.is_transient(),
            message: error.to_string(),
        })?;
    let texts = || rendered.sources.iter().flat_map(|source| &source.manifests);
    let manifests = Digest::of_json(
        &texts()
            .map(|text| Digest::of(text.as_bytes()))
            .collect::<Vec<_>>(),
    );
    let targets =
        match last
            .filter(|last| last.manifests == manifests && request.freshness != Freshness::Hard)
        {
            Some(last) => last.targets.clone(),
            None => Arc::new(Targets::prepare(texts(), &placement).map_err(|error| {
                Failure::Render {
                    transient: false,
                    message: format!("failed to unmarshal manifests: {error}"),
                }
            })?),
        };
    let each = |field: fn(&tiphys_services::RenderedSource) -> &String| {
        rendered.sources.iter().map(field).cloned().collect()
    };
    Ok(Rendered {
        targets,
        revisions: each(|source| &source.revision),
        source_types: each(|source| &source.source_type),
        verify_results: if verify_signatures {
            each(|source| &source.verify_result)
        } else {
            Vec::new()
        },
        may_have_changed: rendered.may_have_changed,
        inputs,
        catalog: catalog.digest(),
        manifests,
    })
}

fn local(
    manifests: &[String],
    verify_signatures: bool,
    placement: &Placement<'_>,
) -> Result<Rendered, Failure> {
    if verify_signatures {
        return Err(Failure::Other(
            "Cannot use local manifests when signature verification is required".into(),
        ));
    }
    let targets = Targets::prepare(manifests, placement)
        .map_err(|error| Failure::Other(format!("Failed to load local manifests: {error}")))?;
    Ok(Rendered {
        targets: targets.into(),
        ..Rendered::default()
    })
}

impl Rendered {
    /// Judged anew each time, because the project's keys may have changed since the render.
    pub fn signature_errors(&self, scope: &Scope) -> impl Iterator<Item = Condition> {
        (self.revisions.iter().zip(&self.verify_results))
            .filter_map(|(revision, result)| scope.project.check_signature(revision, result).err())
            .map(|error| Condition::new(ConditionType::ComparisonError, error.to_string()))
    }
}
