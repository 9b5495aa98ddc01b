//! Questions about a source's commits that need no render.

use prost::Message;
use tiphys_argocd::{Commit, CommitReference, Freshness, Repository, Time};

use super::abilities::Needs;
use super::messages::{self, PathsRequest, PathsResponse};
use super::render::{UPDATE_FOR_PATHS, watched_paths};
use super::source::Source;
use super::{Render, RenderError, RepoServer, RpcError};

const RESOLVE: &str = "/repository.RepoServerService/ResolveRevision";
const METADATA: &str = "/repository.RepoServerService/GetRevisionMetadata";

impl RepoServer {
    /// The commit that one of the sources would be rendered at.
    pub async fn resolve(&self, render: &Render<'_>, index: usize) -> Result<String, RenderError> {
        let source = render.sources.get(index).cloned().unwrap_or_default();
        let (repository, revision) = (render.repository(&source)?, render.revision(index));
        let request = || ResolveRequest {
            repo: Some((&repository).into()),
            app: Some(App {
                spec: Some(Spec {
                    source: Some(source.clone().into()),
                }),
            }),
            revision: revision.to_owned(),
            no_revision_cache: render.freshness >= Freshness::ResolveRevision,
        };
        let reply = self
            .call(RESOLVE, &render.needs(&source, &repository), request)
            .await;
        reply
            .map(|Resolved { revision }| revision)
            .map_err(|error| RenderError::Resolve {
                revision: revision.to_owned(),
                error,
            })
    }

    /// `None` if the repository has no such branch.
    pub async fn branch_tip(
        &self,
        repository: &Repository,
        branch: &str,
    ) -> Result<Option<String>, RpcError> {
        let request = || ResolveRequest {
            repo: Some(repository.into()),
            app: Some(App {
                spec: Some(Spec {
                    source: Some(Source::default()),
                }),
            }),
            revision: format!("refs/heads/{branch}"),
            no_revision_cache: true,
        };
        match self.call(RESOLVE, &Needs::default(), request).await {
            Ok(Resolved { revision }) => Ok(Some(revision)),
            Err(error) if error.message.contains("to a commit SHA") => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Whether the first source may differ between the commit `since` and its revision. Only
    /// `manifest-generate-paths`, which is relative to that source, can show that it does not.
    pub async fn may_differ_since(
        &self,
        render: &Render<'_>,
        since: &str,
    ) -> Result<bool, RenderError> {
        let source = render.sources.first().cloned().unwrap_or_default();
        let repository = render.repository(&source)?;
        let paths = watched_paths(render.paths_annotation(), &source.path);
        if paths.is_empty() || repository.depth != 0 {
            return Ok(true);
        }
        let request = || PathsRequest {
            synced_revision: since.to_owned(),
            paths: paths.clone(),
            ..render.paths_request(0, &source, &repository)
        };
        let reply = self
            .call(
                UPDATE_FOR_PATHS,
                &render.needs(&source, &repository),
                request,
            )
            .await;
        let PathsResponse { changes, revision } = reply.map_err(|error| RenderError::Paths {
            number: 1,
            count: 1,
            error,
        })?;
        Ok(changes || revision.is_empty())
    }

    pub async fn revision_metadata(
        &self,
        repository: &Repository,
        sha: &str,
    ) -> Result<RevisionMetadata, RpcError> {
        let request = || MetadataRequest {
            repo: Some(repository.into()),
            revision: sha.to_owned(),
        };
        self.call(METADATA, &Needs::default(), request).await
    }
}

impl RevisionMetadata {
    pub fn commit(&self) -> Commit {
        let reference = |it: &Referenced| CommitReference {
            author: it.author.clone(),
            date: it.date.clone(),
            subject: it.subject.clone(),
            body: it.body.clone(),
            sha: it.sha.clone(),
            repo_url: it.repo_url.clone(),
        };
        Commit {
            author: self.author.clone(),
            date: self.date.as_ref().map(|date| Time::from_unix(date.seconds)),
            message: self.message.clone(),
            references: self
                .references
                .iter()
                .flat_map(|it| &it.commit)
                .map(reference)
                .collect(),
        }
    }
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
struct ResolveRequest {
    #[prost(message, optional, tag = "1")]
    pub repo: Option<messages::Repository>,
    #[prost(message, optional, tag = "2")]
    pub app: Option<App>,
    #[prost(string, tag = "3")]
    pub revision: String,
    #[prost(bool, tag = "5")]
    pub no_revision_cache: bool,
}

#[derive(Clone, PartialEq, Message)]
struct App {
    #[prost(message, optional, tag = "2")]
    pub spec: Option<Spec>,
}

#[derive(Clone, PartialEq, Message)]
struct Spec {
    #[prost(message, optional, tag = "1")]
    pub source: Option<Source>,
}

#[derive(Clone, PartialEq, Message)]
struct Resolved {
    #[prost(string, tag = "1")]
    pub revision: String,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
struct MetadataRequest {
    #[prost(message, optional, tag = "1")]
    pub repo: Option<messages::Repository>,
    #[prost(string, tag = "2")]
    pub revision: String,
}

/// What the repo-server says of a commit, in the form in which the commit-server wants it.
#[derive(Clone, PartialEq, Message)]
pub struct RevisionMetadata {
    #[prost(string, tag = "1")]
    author: String,
    #[prost(message, optional, tag = "2")]
    date: Option<Timestamp>,
    #[prost(string, repeated, tag = "3")]
    tags: Vec<String>,
    #[prost(string, tag = "4")]
    message: String,
    #[prost(string, tag = "5")]
    signature_info: String,
    #[prost(message, repeated, tag = "6")]
    references: Vec<Reference>,
}

#[derive(Clone, PartialEq, Message)]
struct Timestamp {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}

#[derive(Clone, PartialEq, Message)]
struct Reference {
    #[prost(message, optional, tag = "1")]
    pub commit: Option<Referenced>,
}

#[derive(Clone, PartialEq, Message)]
struct Referenced {
    #[prost(string, tag = "1")]
    pub author: String,
    #[prost(string, tag = "2")]
    pub date: String,
    #[prost(string, tag = "3")]
    pub subject: String,
    #[prost(string, tag = "4")]
    pub body: String,
    #[prost(string, tag = "5")]
    pub sha: String,
    #[prost(string, tag = "6")]
    pub repo_url: String,
}
