//! A project's rules on signatures, and the repo-server's verdict, on the wire.

use prost::Message;
use tiphys_argocd as argocd;

#[derive(Clone, PartialEq, Message)]
pub struct SourceIntegrity {
    #[prost(message, optional, tag = "1")]
    pub git: Option<Git>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Git {
    #[prost(message, repeated, tag = "1")]
    pub policies: Vec<Policy>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Policy {
    #[prost(message, repeated, tag = "1")]
    pub repos: Vec<Pattern>,
    #[prost(message, optional, tag = "2")]
    pub gpg: Option<Gpg>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Pattern {
    #[prost(string, tag = "1")]
    pub url: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Gpg {
    #[prost(string, tag = "1")]
    pub mode: String,
    #[prost(string, repeated, tag = "3")]
    pub keys: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct IntegrityResult {
    #[prost(message, repeated, tag = "1")]
    pub checks: Vec<Check>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Check {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, repeated, tag = "2")]
    pub problems: Vec<String>,
}

impl From<argocd::Integrity> for SourceIntegrity {
    fn from(integrity: argocd::Integrity) -> Self {
        let policy = |policy: argocd::GitPolicy| Policy {
            repos: Vec::from_iter(policy.repos.into_iter().map(|it| Pattern { url: it.url })),
            gpg: Some(Gpg {
                mode: policy.gpg.mode,
                keys: policy.gpg.keys,
            }),
        };
        let policies = integrity.policies.into_iter().map(policy).collect();
        Self {
            git: Some(Git { policies }),
        }
    }
}

impl From<IntegrityResult> for Vec<argocd::Check> {
    fn from(result: IntegrityResult) -> Self {
        let check = |Check { name, problems }| argocd::Check { name, problems };
        result.checks.into_iter().map(check).collect()
    }
}
