//! The gRPC client of the commit-server, which pushes hydrated manifests.

use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use tiphys_argocd::Repository;
use tiphys_client::guard;
use tiphys_ownership::{NotOwner, Permit};

use crate::RevisionMetadata;
use crate::dial::Dialer;
use crate::grpc::{Peer, RpcError, within};
use crate::repo::messages;

const COMMIT: &str = "/CommitService/CommitHydratedManifests";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommitServerConfig {
    /// `HOST:PORT`. The commit-server has no TLS.
    pub address: String,
    /// Zero waits without limit.
    pub timeout: Duration,
    pub max_message_bytes: usize,
}

pub struct CommitServer {
    peer: Peer,
    timeout: Duration,
}

#[derive(Clone, Copy)]
pub struct Push<'a> {
    /// With the credentials for writing.
    pub repository: &'a Repository,
    pub sync_branch: &'a str,
    pub target_branch: &'a str,
    pub dry_sha: &'a str,
    pub dry_commit: &'a RevisionMetadata,
    pub folders: &'a [Folder],
    pub message: &'a str,
    pub readme_template: &'a str,
    pub author_name: &'a str,
    pub author_email: &'a str,
}

/// One Application's part of a commit. It has no `Debug`, because manifests hold Secrets.
#[derive(Clone)]
pub struct Folder {
    pub path: String,
    /// One JSON object each.
    pub manifests: Vec<String>,
    pub commands: Vec<String>,
}

impl CommitServer {
    pub fn new(config: &CommitServerConfig) -> Self {
        Self {
            peer: Peer::new("commit-server", &config.address, config.max_message_bytes),
            timeout: config.timeout,
        }
    }

    /// Returns the tip of the target branch. It is never sent twice, and the commit-server goes on
    /// with a call that was given up.
    pub async fn push(
        &self,
        permit: &Permit,
        push: Push<'_>,
    ) -> Result<Result<String, RpcError>, NotOwner> {
        let request = Request::from(push);
        let call = async {
            let channel = Arc::new(Dialer::plain()).channel(&self.peer.address);
            let channel = channel.map_err(|error| self.peer.unavailable(&error))?;
            let reply: Reply = self.peer.call(&channel, COMMIT, request).await?;
            Ok(reply.hydrated_sha)
        };
        let outcome = guard(permit, within(self.timeout, call)).await?;
        Ok(outcome.map_err(|error| hide_credentials(error, push.repository)))
    }
}

/// The error quotes Git, which may quote the remote's answer.
fn hide_credentials(mut error: RpcError, repository: &Repository) -> RpcError {
    let credentials = &repository.credentials;
    for secret in [
        &credentials.password,
        &credentials.bearer_token,
        &credentials.azure_client_secret,
    ] {
        if !secret.is_empty() {
            error.message = error.message.replace(secret.expose(), "++++++++");
        }
    }
    error
}

impl From<Push<'_>> for Request {
    fn from(push: Push<'_>) -> Self {
        let path = |folder: Folder| Path {
            path: folder.path,
            manifests: Vec::from_iter(folder.manifests.into_iter().map(|json| Manifest { json })),
            commands: folder.commands,
        };
        Self {
            repo: Some(push.repository.into()),
            sync_branch: push.sync_branch.to_owned(),
            target_branch: push.target_branch.to_owned(),
            dry_sha: push.dry_sha.to_owned(),
            message: push.message.to_owned(),
            paths: push.folders.iter().cloned().map(path).collect(),
            dry_commit: Some(push.dry_commit.clone()),
            author_name: push.author_name.to_owned(),
            author_email: push.author_email.to_owned(),
            readme_template: push.readme_template.to_owned(),
        }
    }
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
struct Request {
    #[prost(message, optional, tag = "1")]
    repo: Option<messages::Repository>,
    #[prost(string, tag = "2")]
    sync_branch: String,
    #[prost(string, tag = "3")]
    target_branch: String,
    #[prost(string, tag = "4")]
    dry_sha: String,
    #[prost(string, tag = "5")]
    message: String,
    #[prost(message, repeated, tag = "6")]
    paths: Vec<Path>,
    #[prost(message, optional, tag = "7")]
    dry_commit: Option<RevisionMetadata>,
    #[prost(string, tag = "8")]
    author_name: String,
    #[prost(string, tag = "9")]
    author_email: String,
    #[prost(string, tag = "10")]
    readme_template: String,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
struct Path {
    #[prost(string, tag = "1")]
    path: String,
    #[prost(message, repeated, tag = "2")]
    manifests: Vec<Manifest>,
    #[prost(string, repeated, tag = "3")]
    commands: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
struct Manifest {
    #[prost(string, tag = "1")]
    json: String,
}

#[derive(Clone, PartialEq, Message)]
struct Reply {
    #[prost(string, tag = "1")]
    hydrated_sha: String,
}
