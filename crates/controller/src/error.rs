//! Why a replica cannot start, or cannot go on.

use tiphys_object::Str;
use tokio::task::JoinError;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Hub(#[from] tiphys_client::ConfigError),
    #[error("cannot list {resource} on the hub: {cause}")]
    List {
        resource: Str,
        cause: tiphys_client::Error,
    },
    #[error(transparent)]
    HealthScripts(#[from] tiphys_health::LoadError),
    #[error(transparent)]
    Tls(#[from] tiphys_services::TlsError),
    #[error(transparent)]
    Fleet(#[from] tiphys_fleet::StartError),
    #[error(transparent)]
    Died(#[from] Died),
}

/// A part of the replica has stopped, which takes a bug. The process must exit, or it would go on
/// from knowledge that is frozen.
#[derive(Debug, thiserror::Error)]
pub enum Died {
    #[error("the watch of the hub's {0} has ended. Please report this")]
    Watch(Str),
    #[error("the ownership protocol has stopped. Please report the panic in the log")]
    Fleet,
    #[error("a cluster's live cache has died. Please report the panic in the log")]
    Cache,
    #[error("a task has died. Please report the panic in the log")]
    Task(#[from] JoinError),
}
