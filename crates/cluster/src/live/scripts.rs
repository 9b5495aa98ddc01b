//! Reads objects whose kind has a Lua health check or a jq rule, away from the async workers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tiphys_client::Error;
use tiphys_object::{GroupKind, Gvk, ObjectKey};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::shared::Shared;
use crate::cache::{Depth, Reading, SCRIPT_ALLOWANCE, Scripts};

/// How long a watch waits for the scripts of the cluster's other kinds.
const LONGEST_TURN_WAIT: Duration = Duration::from_secs(1);

/// One slow rule in the settings is slow in every cluster. So scripts that are known to be slow run
/// one at a time in the whole process. No watch and no reader ever waits for this.
static SLOW_SCRIPT_TURN: Semaphore = Semaphore::const_new(1);

impl Shared {
    /// Runs the object's scripts if its kind has the budget, and otherwise postpones them.
    pub(super) async fn read_object(
        &self,
        json: &Bytes,
        gvk: &Arc<Gvk>,
        depth: Depth,
    ) -> Result<Reading, Error> {
        let (kind, began) = (gvk.group_kind(), Instant::now());
        let (reader, has_budget) = {
            let cache = self.read();
            (cache.reader().clone(), cache.has_script_budget(&kind))
        };
        if !reader.rules.runs_scripts(&kind, depth) {
            return reader.read(json, gvk, depth, Scripts::Run);
        }
        if !has_budget {
            return reader.read(json, gvk, depth, Scripts::Postpone);
        }
        let turn = self.script_turn.clone().acquire_owned();
        let reading = match tokio::time::timeout(LONGEST_TURN_WAIT, turn).await {
            Ok(turn) => self.run_scripts(json.clone(), gvk, depth, turn.ok()).await,
            Err(_) => reader.read(json, gvk, depth, Scripts::Postpone),
        };
        self.update_quietly(|cache, now| cache.charge_scripts(&kind, now - began));
        reading
    }

    /// The thread keeps the turn, because it runs on if its caller is dropped.
    async fn run_scripts(
        &self,
        json: Bytes,
        gvk: &Arc<Gvk>,
        depth: Depth,
        turn: Option<OwnedSemaphorePermit>,
    ) -> Result<Reading, Error> {
        let (reader, gvk) = (self.read().reader().clone(), gvk.clone());
        let run = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            reader.read(&json, &gvk, depth, Scripts::Run)
        });
        (run.await).unwrap_or_else(|_| Err(Error::Malformed("reading an object panicked".into())))
    }
}

/// Runs a kind's postponed scripts until none is left. Slow ones take at most half a core.
pub(super) async fn run_postponed(shared: Arc<Shared>, kind: GroupKind) {
    let (mut key, mut is_slow) = (ObjectKey::default(), true);
    while let Some((before, depth)) =
        shared.update_quietly(|cache, _| cache.next_postponed(&kind, &key))
    {
        let (_slow_turn, turn) = match is_slow {
            true => (SLOW_SCRIPT_TURN.acquire().await.ok(), None),
            false => (None, shared.script_turn.clone().acquire_owned().await.ok()),
        };
        key = before.node.key();
        let json = Bytes::from(
            before
                .postponed()
                .map(|it| it.to_json())
                .unwrap_or_default(),
        );
        let began = Instant::now();
        let reading = shared.run_scripts(json.clone(), before.node.gvk(), depth, turn);
        let reading = reading.await;
        // An object that cannot be read stays Unknown, and must not keep a core busy.
        let took = began.elapsed()
            + reading
                .as_ref()
                .map_or(LONGEST_TURN_WAIT, |_| Duration::ZERO);
        if let Ok(Reading { entry, .. }) = reading {
            let after = entry.succeeding(Some(&before), &json, depth);
            shared.update_quietly(|cache, _| cache.handle_scripts_run(&before, after));
        }
        is_slow = took > SCRIPT_ALLOWANCE;
        if is_slow {
            tokio::time::sleep(took).await;
        }
    }
}
