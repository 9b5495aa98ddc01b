//! Makes an Application's targets from the repo-server's answer, or finds that the last will do.

use std::sync::Arc;

use tiphys_argocd::{Condition, ConditionType, Freshness, Rendered, RenderedSource, Tools};
use tiphys_object::Digest;

use super::subject::{Failure, Purpose, Subject};
use super::targets::{Placement, Targets};

/// The default stands in for a render that failed.
#[derive(Clone, Debug, Default)]
pub struct Render {
    pub targets: Arc<Targets>,
    /// Resolved, one for each source. Local manifests have none.
    pub(super) revisions: Vec<String>,
    pub(super) source_types: Vec<String>,
    integrity_problems: Vec<String>,
    /// Of everything but the revisions and the cluster's APIs.
    inputs: Digest,
    apis: Digest,
    pub(super) manifests: Digest,
}

impl Render {
    /// `None` if the repo-server has to be asked.
    pub(super) fn without_asking(
        subject: &Subject<'_>,
        last: Option<&Self>,
    ) -> Option<Result<Self, Failure>> {
        let request = subject.request;
        if !request.local_manifests.is_empty() {
            return Some(Self::local(subject));
        }
        let last = last.filter(|last| last.fits(subject) && last.revisions == request.revisions)?;
        // A resolved revision renders the same way every time, unless the cluster's APIs change. A
        // mere look at the cluster leaves that to the next resync, or each new CRD would have every
        // Application rendered again.
        let will_do = match request.purpose {
            Purpose::LiveChange => true,
            Purpose::Operation => last.apis == subject.apis,
            Purpose::Resync | Purpose::Requested => false,
        };
        will_do.then(|| Ok(last.clone()))
    }

    /// Manifests that are the same as the `last` ones are not parsed again.
    pub(super) fn of(
        subject: &Subject<'_>,
        answer: &Rendered,
        last: Option<&Self>,
    ) -> Result<Self, Failure> {
        let texts = || answer.sources.iter().flat_map(|source| &source.manifests);
        let digests: Vec<_> = texts().map(|text| Digest::of(text.as_bytes())).collect();
        let manifests = Digest::of_json(&digests);
        let is_hard = subject.request.freshness == Freshness::Hard;
        let targets = match last.filter(|it| it.manifests == manifests && it.fits(subject)) {
            Some(last) if !is_hard => last.targets.clone(),
            _ => Arc::new(
                Targets::prepare(texts(), &placement(subject)).map_err(|error| {
                    Failure::Render {
                        transient: false,
                        message: format!("failed to unmarshal manifests: {error}"),
                    }
                })?,
            ),
        };
        let each = |field: fn(&RenderedSource) -> &String| {
            answer.sources.iter().map(field).cloned().collect()
        };
        Ok(Self {
            targets,
            revisions: each(|source| &source.revision),
            source_types: each(|source| &source.source_type),
            integrity_problems: answer.integrity_problems.clone(),
            inputs: inputs(subject),
            apis: subject.apis,
            manifests,
        })
    }

    /// Whether a chart or plugin may have made it, which can leave objects out for lack of an API.
    pub(super) fn depends_on_apis(&self, tools: &Tools) -> bool {
        self.source_types.iter().any(|tool| match tool.as_str() {
            "Directory" => false,
            "Kustomize" => tools.kustomize_may_run_programs(),
            _ => true,
        })
    }

    /// They hold for as long as the render does, because the project's rules are among its inputs.
    pub(super) fn signature_errors(&self) -> impl Iterator<Item = Condition> {
        (self.integrity_problems.iter())
            .map(|it| Condition::new(ConditionType::ComparisonError, it))
    }

    /// Whether the same question has had another answer than the `last`.
    pub(super) fn contradicts(&self, last: &Self) -> bool {
        (self.inputs, self.apis, &self.revisions) == (last.inputs, last.apis, &last.revisions)
            && self.manifests != last.manifests
    }

    pub(super) fn fits(&self, subject: &Subject<'_>) -> bool {
        self.inputs == inputs(subject) && self.targets.still_fit(&placement(subject))
    }

    fn local(subject: &Subject<'_>) -> Result<Self, Failure> {
        // An operation may name sources of its own, and no rule may cover those.
        let sources = [
            &subject.request.sources,
            &*subject.app.spec.effective_sources(),
        ]
        .concat();
        if let Some(refusal) = subject
            .integrity()
            .and_then(|it| it.refuse_local_manifests(&sources))
        {
            return Err(Failure::Other(refusal.into()));
        }
        let targets = Targets::prepare(&subject.request.local_manifests, &placement(subject))
            .map_err(|error| Failure::Other(format!("Failed to load local manifests: {error}")))?;
        Ok(Self {
            targets: targets.into(),
            ..Self::default()
        })
    }
}

fn placement<'a>(subject: &Subject<'a>) -> Placement<'a> {
    Placement {
        instance: &subject.scope.instance,
        namespace: &subject.app.spec.destination.namespace,
        server: &subject.scope.cluster.server,
        settings: subject.scope.settings(),
        is_namespaced: subject.is_namespaced,
    }
}

fn inputs(subject: &Subject<'_>) -> Digest {
    Digest::of_json(&(
        &subject.request.sources,
        &subject.app.spec.destination.namespace,
        &subject.scope.cluster.server,
        subject.app.spec.has_multiple_sources(),
        subject.integrity(),
    ))
}
