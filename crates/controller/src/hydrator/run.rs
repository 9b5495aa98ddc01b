//! One run of a group: render every member at one dry commit, push once, and store the outcome.

use futures::{StreamExt, TryStreamExt, stream};
use tiphys_argocd::{Application, Repository, Time};
use tiphys_client::Error;
use tiphys_hydrator::{Failure, Group, Member, Run, admit, commit_message, readme_template};
use tiphys_ownership::NotOwner;
use tiphys_reconcile::definitions::Definitions;
use tiphys_services::{Folder, Push, RevisionMetadata};

use super::dry::Dry;
use super::turn::Turn;

/// They share the repo-server with the refreshes, and none of them is served from its cache.
const RENDERS_AT_ONCE: usize = 4;

/// Everything that a push is made of.
struct Prepared {
    dry_sha: String,
    dry_commit: RevisionMetadata,
    folders: Vec<Folder>,
    message: String,
    repository: Repository,
    /// Where the branch would be if nothing were committed, if that is known.
    tip: Result<Option<String>, String>,
}

impl Turn<'_> {
    /// Returns the dry commit, if it is hydrated now.
    pub async fn run(&mut self, group: &Group, branch: &[Group]) -> Result<Option<String>, Error> {
        let run = Run {
            started_at: Time::now(),
        };
        let started = self
            .edit_all(group.active(), |member, app| run.start(member, app))
            .await;

        let definitions = self.hydrator.definitions();
        let preparing = self.prepare(group, branch, &definitions);
        let outcome = match self.hydrator.until_handoff(&self.permit, preparing).await? {
            Ok(prepared) => {
                let is_routine = group.is_uniform() && branch.len() == 1;
                let pushed = self
                    .push(group, &prepared, &definitions, is_routine)
                    .await?;
                pushed.map(|tip| (prepared.dry_sha, tip))
            }
            Err(failure) => Err(failure),
        };

        self.hydrator.metrics.hydrated(outcome.is_ok());
        match &outcome {
            Ok((dry_sha, hydrated_sha)) => tracing::info!(dry_sha, hydrated_sha, "Hydrated"),
            Err(failure) => tracing::warn!("{}", failure.message_for(group.leader())),
        }
        let now = Time::now();
        let finish = |member: &Member, app: &mut Application| match &outcome {
            Ok((dry_sha, hydrated_sha)) => run.succeed(member, app, dry_sha, hydrated_sha, now),
            Err(failure) => run.fail(member, app, failure, now),
        };
        started.and(self.edit_all(group.active(), finish).await)?;
        Ok(outcome.ok().map(|(dry_sha, _)| dry_sha))
    }

    async fn prepare(
        &self,
        group: &Group,
        branch: &[Group],
        definitions: &Definitions,
    ) -> Result<Prepared, Failure> {
        let (hydrator, leader) = (self.hydrator, group.leader());
        let projects = admit(
            group,
            branch,
            &definitions.projects,
            &hydrator.config.namespace,
        )?;
        let members = group.members().iter().zip(&projects);
        let members = Vec::from_iter(
            members.map(|(it, project)| Dry::new(hydrator, definitions, it, project)),
        );

        let (dry_sha, first) = members[0].folder(&[]).await?;
        let pinned = [dry_sha.clone()];
        let others = Vec::from_iter(members[1..].iter().map(|it| it.folder(&pinned)));
        let others: Result<Vec<_>, _> = stream::iter(others)
            .buffered(RENDERS_AT_ONCE)
            .try_collect()
            .await;
        let others = others
            .map_err(|failure| failure.at(&dry_sha))?
            .into_iter()
            .map(|(_, folder)| folder);

        let failed = |what: &str, cause: &dyn std::fmt::Display| {
            Failure::of_all(format!("failed to get {what}: {cause}")).at(&dry_sha)
        };
        let (dry_url, metadata) = (
            &leader.spec.dry_source.repo_url,
            format!("revision metadata for {dry_sha:?}"),
        );
        let readable = definitions.repositories.get(dry_url, group.project());
        let readable = readable.map_err(|it| failed(&metadata, &it))?;
        let dry_commit = hydrator
            .repo_server
            .revision_metadata(&readable, &dry_sha)
            .await;
        let dry_commit = dry_commit.map_err(|it| failed(&metadata, &it))?;
        let repository = definitions
            .write_repositories
            .get(leader.spec.sync_repo_url(), group.project());
        let message = commit_message(
            &definitions.compiled.settings.hydrator,
            dry_url,
            &dry_sha,
            &dry_commit.commit(),
        );

        // A missing branch is made from the one that is synced.
        let tip = match self.tip(group, leader.spec.target_branch()).await {
            Ok(None) if leader.spec.hydrate_to.is_some() => {
                self.tip(group, &leader.spec.sync_source.target_branch)
                    .await
            }
            tip => tip,
        };
        Ok(Prepared {
            repository: repository.map_err(|it| failed("hydrator credentials", &it))?,
            message: message.map_err(|it| failed("hydrator commit templated message", &it))?,
            folders: std::iter::once(first).chain(others).collect(),
            dry_commit,
            dry_sha,
            tip,
        })
    }

    /// Returns the hydrated commit.
    ///
    /// The commit-server writes nothing if the note on the tip names this dry commit, even for a
    /// member that it has never seen. So unless the run `is_routine`, an answer without a new commit
    /// is not believed: the note is first rewritten to name the same commit by an abbreviation.
    async fn push(
        &self,
        group: &Group,
        prepared: &Prepared,
        definitions: &Definitions,
        is_routine: bool,
    ) -> Result<Result<String, Failure>, NotOwner> {
        let (spec, settings) = (
            &group.leader().spec,
            &definitions.compiled.settings.hydrator,
        );
        let whole = Push {
            repository: &prepared.repository,
            sync_branch: &spec.sync_source.target_branch,
            target_branch: spec.target_branch(),
            dry_sha: &prepared.dry_sha,
            dry_commit: &prepared.dry_commit,
            folders: &prepared.folders,
            message: &prepared.message,
            readme_template: readme_template(settings),
            author_name: &settings.author_name,
            author_email: &settings.author_email,
        };
        let send = |push| self.hydrator.commit_server.push(&self.permit, push);
        let mut outcome = send(whole).await?;
        let may_be_unwritten = |pushed: &String| {
            prepared
                .tip
                .as_ref()
                .map_or(true, |tip| tip.as_ref() == Some(pushed))
        };
        if !is_routine && outcome.as_ref().is_ok_and(may_be_unwritten) {
            let abbreviated = whole.dry_sha.get(..12).unwrap_or_default();
            outcome = send(Push {
                dry_sha: abbreviated,
                folders: &[],
                ..whole
            })
            .await?;
            if outcome.is_ok() {
                outcome = send(whole).await?;
            }
        }
        Ok(outcome.map_err(|error| {
            let failure = Failure::of_all(format!("failed to commit hydrated manifests: {error}"));
            failure
                .at(&prepared.dry_sha)
                .unanswered(error.is_unanswered())
        }))
    }

    /// The last commit of a branch in the group's sync repository. `None` if there is no such branch.
    pub async fn tip(&self, group: &Group, branch: &str) -> Result<Option<String>, String> {
        let definitions = self.hydrator.definitions();
        let repository = definitions
            .repositories
            .get(group.leader().spec.sync_repo_url(), group.project());
        let repository = repository.map_err(|it| it.to_string())?;
        self.hydrator
            .repo_server
            .branch_tip(&repository, branch)
            .await
            .map_err(|it| it.to_string())
    }
}
