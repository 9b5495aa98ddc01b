//! A real local Argo CD for the demo, tests and benchmarks.
//!
//! Real programs run on loopback, and each starts only when it is first asked for:
//!
//! | Type | What runs |
//! |---|---|
//! | [`Sandbox`] | Nothing but a watchdog. It holds the scratch folder, programs and credentials |
//! | [`Cluster`] | kube-apiserver on the sandbox's etcd; kube-controller-manager on request |
//! | [`Argo`] | One install in a namespace of a cluster; Valkey, repo-server and argocd-server on request |
//! | [`Controller`] | One replica of stock's controller or of Tiphys |
//!
//! ```no_run
//! # use tiphys_sandbox::*;
//! # fn main() -> Result<()> {
//! let argo = Argo::start()?;
//! let repo = GitRepo::new(argo.sandbox())?;
//! repo.commit([("web/map.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}}")])?;
//! argo.api().create_namespace("shop")?;
//! argo.application("web", &repo, "web", IN_CLUSTER, "shop").automated().create()?;
//! let _controller = argo.controller(&Implementation::Stock).start()?;
//! argo.wait_synced("web")?;
//! # Ok(()) }
//! ```
//!
//! Every call blocks, and is safe to make from an async test. This crate judges the other Tiphys
//! crates, so it depends on none of them.

mod api;
mod argo;
mod audit;
mod background;
mod cluster;
mod controller;
mod credentials;
pub mod differential;
pub mod fleet;
mod gateway;
mod git;
pub mod grpc;
pub mod http;
pub mod kubelet;
mod lazy;
mod link;
mod port;
mod process;
pub mod programs;
mod redis;
mod runtime;
mod sandbox;
mod wait;

pub use anyhow::{Context, Result, bail, ensure};
pub use serde_json::{Value, json};

pub use self::api::{Api, Objects, Watch, parse_yaml};
pub use self::argo::{
    ApplicationBuilder, Argo, CommitServer, Destination, IN_CLUSTER, RepoServer, Server, crds,
};
pub use self::audit::{AuditEvent, AuditLog, Refresh};
pub use self::background::Background;
pub use self::cluster::{Cluster, ClusterOptions};
pub use self::controller::{Controller, ControllerBuilder, Implementation};
pub use self::credentials::{Identity, KeyAndCertificate};
pub use self::gateway::{Gateway, Trouble};
pub use self::git::GitRepo;
pub use self::lazy::Lazy;
pub use self::link::Link;
pub use self::port::Port;
pub use self::process::{Launch, Output, Process, Usage};
pub use self::redis::Redis;
pub use self::sandbox::Sandbox;
pub use self::wait::{PATIENCE, wait_for, wait_until, wait_within};
