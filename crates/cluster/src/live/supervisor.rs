//! Owns every task of a cluster, and starts and stops them as the cache asks.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Notify, mpsc};
use tokio::task::{AbortHandle, JoinError, JoinSet};

use super::discovery::keep_discovering;
use super::scripts::run_postponed;
use super::shared::Shared;
use super::verify::{follow_mismatches, keep_verifying};
use super::watch::{Signals, WatchTask};
use crate::cache::{Effect, WatchKey};

/// Returns only if a task has panicked.
pub(crate) async fn supervise(shared: Arc<Shared>, mut effects: mpsc::UnboundedReceiver<Effect>) {
    let [discover, reconnect, verify, mismatch] = [(); 4].map(|()| Notify::new());
    let dispatch = async {
        let mut tasks = JoinSet::new();
        let mut watches = HashMap::<WatchKey, (AbortHandle, Arc<Signals>)>::new();
        loop {
            let effect = tokio::select! {
                Some(effect) = effects.recv() => effect,
                Some(ended) = tasks.join_next() => match ended.as_ref().is_err_and(JoinError::is_panic) {
                    true => return,
                    false => continue,
                },
            };
            match effect {
                Effect::StartWatch {
                    id,
                    resource,
                    depth,
                } => {
                    let (key, signals) = (id.key.clone(), Arc::<Signals>::default());
                    let task = WatchTask::new(shared.clone(), id, resource, depth, signals.clone());
                    if let Some((old, _)) = watches.insert(key, (tasks.spawn(task.run()), signals))
                    {
                        old.abort();
                    }
                }
                Effect::StopWatch(key) => {
                    if let Some((task, _)) = watches.remove(&key) {
                        task.abort();
                    }
                }
                Effect::StartList(key) => _ = watches.get(&key).map(|(_, it)| it.turn.notify_one()),
                Effect::Retry(key) => _ = watches.get(&key).map(|(_, it)| it.retry.notify_one()),
                Effect::Discover => discover.notify_one(),
                Effect::Reconnect => {
                    reconnect.notify_one();
                    discover.notify_one();
                }
                Effect::Verify => verify.notify_one(),
                Effect::FollowMismatches => mismatch.notify_one(),
                Effect::ReportMismatch(object) => tracing::warn!(
                    server = shared.connection.server(),
                    %object,
                    "The server and its watches disagree, as after a failover to another cluster \
                     or a restore: listing everything again"
                ),
                Effect::RunScripts(kind) => _ = tasks.spawn(run_postponed(shared.clone(), kind)),
                // Whoever changed the cache has seen to these.
                Effect::ForgetSchemas(_) | Effect::Tell(_) => {}
            }
        }
    };
    tokio::select! {
        () = dispatch => {}
        () = keep_discovering(&shared, &discover, &reconnect) => {}
        () = keep_verifying(&shared, &verify) => {}
        () = follow_mismatches(&shared, &mismatch) => {}
    }
}
