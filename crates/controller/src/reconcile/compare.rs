//! Fetches what a comparison needs, and has it judged. Nothing here writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;
use tiphys_argocd::{Application, Freshness, ResourceStatus};
use tiphys_client::Catalog;
use tiphys_cluster::LiveError;
use tiphys_object::{ObjectKey, ParseError};
use tiphys_reconcile::compare::{
    Comparison, Failure, Heads, Judge, Judgement, Memo, Recalled, Render, Request, Resource,
    Subject, Targets, Verdict, resources,
};
use tiphys_reconcile::interruption::Interruption;
use tiphys_reconcile::refresh::Refresh;
use tiphys_reconcile::schedule::Progress;
use tiphys_reconcile::{Config, Scope};
use tiphys_tree::LiveObject;

use super::env::Env;
use super::owned::OwnedApp;
use super::scripts::{BUDGET, Scripts};
use crate::caches::Cache;
use crate::outside::{Cluster, Outside, Sources};

/// Compares for an owner. It stops for a handoff, and waits out a cluster that is briefly away.
pub(super) async fn compare<O: Outside>(
    env: &Env<O>,
    owned: &OwnedApp<'_, O>,
    scope: &Scope,
    request: &Request,
    memo: &mut Memo,
) -> Result<Comparison, Interruption> {
    let comparer = Comparer {
        sources: env.outside(),
        cache: env.cache()?,
        config: env.config(),
        progress: &env.services.progress,
        heads: &env.services.heads,
    };
    let comparing = comparer.compare(owned.app(), scope, request, memo);
    let comparison = env
        .services
        .until_handoff(owned.permit(), comparing)
        .await?;
    let comparison = comparison.ok_or(Interruption::Wait(BUDGET))?;
    match comparison.wait_for_cluster(request, env.now()) {
        Some(wait) => Err(Interruption::Wait(wait)),
        None => Ok(comparison),
    }
}

/// Whether a commit has come since `comparison`, for which a refresh may have been asked in vain.
pub(super) async fn has_moved<O: Outside>(
    env: &Env<O>,
    owned: &OwnedApp<'_, O>,
    scope: &Scope,
    refresh: &Refresh,
    comparison: &Comparison,
) -> Result<bool, Interruption> {
    for source in refresh.sources_to_recheck(comparison) {
        let Some(Ok(catalog)) = env.cache()?.cluster.ready().now_or_never() else {
            break;
        };
        let subject = Subject {
            app: owned.app(),
            scope,
            config: env.config(),
            request: &refresh.request,
            is_namespaced: &|kind| catalog.is_namespaced(kind),
            apis: catalog.digest(),
        };
        let (render, deadline) = (
            to_render(&subject, &catalog),
            env.outside().render_deadline(),
        );
        (env.services.progress.lock()).handle_call(deadline, env.now().instant);
        let resolving = env.outside().resolve(&render, source);
        let head = env
            .services
            .until_handoff(owned.permit(), resolving)
            .await?;
        if head.is_some_and(|head| Some(&head) != comparison.revisions.get(source)) {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(crate) struct Comparer<'a, S: Sources> {
    pub sources: &'a S,
    pub cache: &'a Cache<S::Cluster>,
    pub config: &'a Config,
    pub progress: &'a Mutex<Progress>,
    pub heads: &'a Mutex<Heads>,
}

impl<S: Sources> Comparer<'_, S> {
    /// `None` if users' scripts have used up their time. The next call goes on from there.
    ///
    /// It never waits for a cluster that is not ready: that is [`Failure::Connecting`].
    pub async fn compare(
        &self,
        app: &Application,
        scope: &Scope,
        request: &Request,
        memo: &mut Memo,
    ) -> Option<Comparison> {
        let (cluster, since) = (&self.cache.cluster, self.cache.opened_at);
        let catalog = match cluster.ready().now_or_never() {
            Some(Ok(catalog)) => catalog,
            Some(Err(error)) => return Some(Comparison::failed(live_failure(&error))),
            None => {
                let message = cluster.progress().to_string();
                return Some(Comparison::failed(Failure::Connecting { since, message }));
            }
        };
        let subject = Subject {
            app,
            scope,
            config: self.config,
            request,
            is_namespaced: &|kind| catalog.is_namespaced(kind),
            apis: catalog.digest(),
        };
        memo.begin(&subject);

        let mut failures = Vec::new();
        let render = self.render(&subject, &catalog, memo).await;
        let render = render.map_err(|it| failures.push(it)).unwrap_or_default();
        let live = self.live_objects(&subject, &render.targets).await;
        let live = live
            .map_err(|it| failures.push(live_failure(&it)))
            .unwrap_or_default();

        let resources = resources(&subject, &render.targets, live);
        let judge = Judge::new(&subject);
        let verdicts = match self.judge_all(&subject, &judge, &resources, memo).await {
            Ok(verdicts) if verdicts.len() < resources.len() => {
                memo.keep_unfinished(verdicts);
                return None;
            }
            Ok(verdicts) => verdicts,
            Err(error) => {
                failures.push(Failure::of_live_state(error));
                Vec::new()
            }
        };
        let missing_apis = cluster.missing_apis(&catalog);
        let judged = resources.into_iter().zip(verdicts);
        let comparison = Comparison::new(&subject, &judge, render, judged, &missing_apis, failures);
        memo.keep(&comparison);
        Some(comparison)
    }

    async fn render(
        &self,
        subject: &Subject<'_>,
        catalog: &Catalog,
        memo: &mut Memo,
    ) -> Result<Render, Failure> {
        if let Some(known) = memo.recall_render(subject) {
            return known;
        }
        let asked_at = self.sources.now().instant;
        if let Some(last) = memo.reuse_render(subject, &mut self.heads.lock(), asked_at) {
            return Ok(last);
        }
        let count = u32::try_from(subject.request.sources.len()).unwrap_or(u32::MAX);
        let deadline = self.sources.render_deadline().saturating_mul(count);
        self.progress.lock().handle_call(deadline, asked_at);
        let render = to_render(subject, catalog);
        let answer = self.sources.render(&render).await;
        self.note_activity();
        let render = answer.and_then(|answer| memo.handle_rendered(subject, &answer));
        let heads = &mut self.heads.lock();
        memo.handle_asked(subject, render.as_ref().ok(), heads, asked_at);
        render
    }

    /// The Application's own objects, and whatever stands at a target's key.
    async fn live_objects(
        &self,
        subject: &Subject<'_>,
        targets: &Targets,
    ) -> Result<BTreeMap<ObjectKey, LiveObject>, LiveError> {
        let wanted = targets
            .objects
            .iter()
            .map(|it| (it.key.clone(), it.version.clone()));
        let wanted: Vec<_> = wanted.collect();
        let (cluster, instance) = (&self.cache.cluster, &subject.scope.instance);
        if subject.request.freshness == Freshness::Hard {
            cluster.verify(instance, &wanted).await?;
        }
        let last_seen = subject.app.status.resources.iter().map(ResourceStatus::key);
        let last_seen: Vec<_> = last_seen.collect();
        Ok(cluster
            .live_objects(instance, &wanted, &last_seen)
            .await?
            .objects)
    }

    /// One verdict for each resource in order, or fewer if the budget for scripts ran out.
    async fn judge_all(
        &self,
        subject: &Subject<'_>,
        judge: &Judge<'_>,
        resources: &[Resource],
        memo: &Memo,
    ) -> Result<Vec<Arc<Verdict>>, ParseError> {
        let scripts = Scripts::new(self.sources, &self.cache.script_turns);
        let mut verdicts = Vec::with_capacity(resources.len());
        for resource in resources {
            let verdict = match memo.recall(subject, resource) {
                Recalled::Verdict(known) => {
                    verdicts.push(known);
                    continue;
                }
                _ if scripts.are_over_budget() => break,
                Recalled::AllButHealth(known) => {
                    let parsed = resource.parse()?;
                    scripts
                        .run_charged(true, || judge.reassess(&known, &parsed))
                        .await
                }
                Recalled::Nothing => self.judge(subject, judge, resource, &scripts).await?,
            };
            verdicts.push(Arc::new(verdict));
            self.note_activity();
            // A large Application takes a while, in which others get their turn.
            tokio::task::yield_now().await;
        }
        Ok(verdicts)
    }

    async fn judge(
        &self,
        subject: &Subject<'_>,
        judge: &Judge<'_>,
        resource: &Resource,
        scripts: &Scripts<'_, S>,
    ) -> Result<Verdict, ParseError> {
        let (cluster, parsed) = (&self.cache.cluster, resource.parse()?);
        let schema = match judge.schema_needed(&parsed) {
            Some(gvk) => cluster.schema(&gvk).await.map_err(|it| it.to_string()),
            None => Ok(None),
        };
        let has_scripts = judge.runs_scripts(resource);
        Ok(
            match scripts
                .run_charged(has_scripts, || judge.judge(parsed, schema))
                .await
            {
                Judgement::Done(verdict) => *verdict,
                Judgement::DryRun(pending) => {
                    let reply = match subject.scope.impersonated_user(subject.app) {
                        Ok(user) => cluster.dry_run(user.as_deref(), pending.request()).await,
                        Err(error) => Err(error.to_string()),
                    };
                    scripts
                        .run_charged(has_scripts, || pending.finish(reply))
                        .await
                }
            },
        )
    }

    fn note_activity(&self) {
        self.progress
            .lock()
            .handle_activity(self.sources.now().instant);
    }
}

fn to_render<'a>(subject: &Subject<'a>, catalog: &'a Catalog) -> tiphys_services::Render<'a> {
    let Subject {
        app,
        scope,
        request,
        ..
    } = *subject;
    tiphys_services::Render {
        app,
        instance: &scope.instance,
        sources: &request.sources,
        revisions: &request.revisions,
        freshness: request.freshness,
        gpg_enabled: subject.config.gpg_enabled,
        project: &scope.project,
        repositories: &scope.definitions.repositories,
        settings: scope.settings(),
        kube_version: catalog.server_version(),
        api_versions: catalog.api_versions(),
    }
}

fn live_failure(error: &LiveError) -> Failure {
    let message = error.to_string();
    let is_listing = matches!(error, LiveError::Unlisted(it) if it.cause.is_none());
    match error.since() {
        Some(since) if is_listing => Failure::Connecting { since, message },
        Some(since) => Failure::Outage { since, message },
        None => Failure::of_live_state(error),
    }
}
