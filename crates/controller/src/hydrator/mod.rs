//! The source hydrator: it gives each branch that this replica owns its turns, under a Permit of
//! the branch's own. `tiphys_hydrator` decides what a turn does.

mod check;
mod dry;
mod env;
mod members;
mod run;
mod tried;
mod turn;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tiphys_client::Error;
use tiphys_hydrator::Branch;
use tiphys_reconcile::assign::BranchMembers;
use tiphys_reconcile::definitions::Definitions;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::Instrument;

use self::check::DAY;
pub(crate) use self::env::Hydrator;
pub(crate) use self::tried::TriedBranches;
use self::turn::{Memory, Turn};

/// The least time between two turns of one branch.
const REST: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(120);

/// An owned branch between two turns. It is absent from the map of these during one.
struct Resting {
    memory: Memory,
    /// What the last turn began with. Any change brings the next.
    seen: Option<(BranchMembers, Arc<Definitions>)>,
    not_before: Instant,
    wake_at: Instant,
    backoff: Duration,
}

impl Resting {
    fn new() -> Self {
        let now = Instant::now();
        Self {
            memory: Memory::default(),
            seen: None,
            not_before: now,
            wake_at: now,
            backoff: Duration::ZERO,
        }
    }

    fn due_at(&self, members: &BranchMembers, definitions: &Arc<Definitions>) -> Instant {
        match &self.seen {
            Some((seen, under)) if seen == members && Arc::ptr_eq(under, definitions) => {
                self.wake_at.max(self.not_before)
            }
            _ => self.not_before,
        }
    }
}

impl Hydrator {
    pub async fn run(self, mut reviews: watch::Receiver<()>) -> Infallible {
        let this = Arc::new(self);
        // `None` while it has its turn, so that no branch has two.
        let mut branches = BTreeMap::<Branch, Option<Resting>>::new();
        let mut turns = JoinSet::new();
        loop {
            let (assignments, now) = (this.snapshot.load().assignments.clone(), Instant::now());
            branches.retain(|branch, resting| {
                resting.is_none() || assignments.branches.contains_key(branch)
            });
            this.tried.keep_only(&assignments);
            let mut line = Vec::new();
            for (branch, members) in &assignments.branches {
                let resting = branches
                    .entry(branch.clone())
                    .or_insert_with(|| Some(Resting::new()));
                line.extend(resting.as_ref().map(|it| {
                    (
                        it.due_at(members, &assignments.definitions),
                        branch,
                        members,
                    )
                }));
            }
            line.sort_by_key(|(due_at, ..)| *due_at);
            let mut wake_at = now + DAY;
            for (due_at, branch, members) in line
                .into_iter()
                .take(this.config.hydration_processors - turns.len())
            {
                if due_at > now {
                    wake_at = due_at;
                    break;
                }
                if let Some(mut resting) = branches.get_mut(branch).and_then(Option::take) {
                    resting.seen = Some((members.clone(), assignments.definitions.clone()));
                    let span = tracing::info_span!("hydrate", %branch);
                    turns.spawn(
                        this.clone()
                            .take_turn(branch.clone(), resting)
                            .instrument(span),
                    );
                }
            }
            drop(assignments);
            tokio::select! {
                Some(Ok((branch, resting))) = turns.join_next() => drop(branches.insert(branch, Some(resting))),
                Ok(()) = reviews.changed() => {}
                () = tokio::time::sleep_until(wake_at) => {}
            }
        }
    }

    /// An error or a panic costs this branch a pause, and nothing else.
    async fn take_turn(self: Arc<Self>, branch: Branch, mut resting: Resting) -> (Branch, Resting) {
        let turn = async {
            let permit = self
                .fleet
                .permit(&tiphys_hydrator::destination(), branch.hash())?;
            Turn {
                hydrator: &self,
                branch: &branch,
                permit,
                memory: &mut resting.memory,
            }
            .take()
            .await
        };
        let outcome = AssertUnwindSafe(turn).catch_unwind().await;
        self.tried.insert(branch.clone());
        let longer = (resting.backoff * 2).clamp(Duration::from_secs(2), LONGEST_BACKOFF);
        let (wait, backoff) = match outcome {
            Ok(Ok(wait)) => (wait, Duration::ZERO),
            Ok(Err(Error::NotOwner(_))) => (Duration::ZERO, Duration::from_secs(1)),
            Ok(Err(error)) => {
                tracing::warn!(%error, "Could not store the state of a hydration; retrying");
                (Duration::ZERO, longer)
            }
            Err(_) => {
                tracing::error!("Hydrating the branch panicked; other branches are not affected");
                (Duration::ZERO, LONGEST_BACKOFF)
            }
        };
        let now = Instant::now();
        (resting.wake_at, resting.not_before, resting.backoff) =
            (now + wait, now + backoff.max(REST), backoff);
        (branch, resting)
    }
}
