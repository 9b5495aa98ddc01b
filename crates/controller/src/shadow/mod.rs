//! Works out every Application's verdict beside a stock controller, and compares the two.
//!
//! It has no Permit and no writer, so it has no way to write.

mod differences;
mod suspicion;

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use futures::{FutureExt, StreamExt};
use serde::Serialize;
use tiphys_argocd::{Application, Condition, ConditionType, Freshness, Status, SyncStatus, Time};
use tiphys_cluster::LiveCluster;
use tiphys_health::Scripts;
use tiphys_object::Digest;
use tiphys_ownership::{Holding, Holdings, Slice};
use tiphys_reconcile::app::{AppKey, Applications, StoredApp};
use tiphys_reconcile::assign::{Assignments, Coverage};
use tiphys_reconcile::compare::{Failure, Intended, Memo, Purpose, Request, allow_for_stock};
use tiphys_reconcile::definitions::Definitions;
use tiphys_reconcile::next::Level;
use tiphys_reconcile::prune::foresee_limit;
use tiphys_reconcile::refresh::{local_manifests, revisions_to_compare};
use tiphys_reconcile::schedule::Progress;
use tiphys_reconcile::{Config, Scope};
use tiphys_sync::calls_for_sync;
use tokio::sync::Mutex;
use tokio::time::{Interval, MissedTickBehavior};
use tokio_util::task::AbortOnDropHandle;

pub use self::differences::{Aspect, Difference};
use self::suspicion::Suspicion;
use crate::caches::Caches;
use crate::error::{Died, StartError};
use crate::hub::{Hub, HubChange};
use crate::reconcile::compare::Comparer;
use crate::servers::{Edges, Servers};

/// Applications looked at together, which also bounds the calls under way to the repo-server.
const AT_ONCE: usize = 4;
/// How often an Application that differs or failed is rendered and assessed anew.
const RENDER_AGAIN: Duration = Duration::from_secs(60);
/// How long stock is given to look again if it has no period.
const PATIENCE_WITHOUT_RESYNC: Duration = Duration::from_secs(60);

/// A source's name is part of the repo-server's cache key and of nothing that it renders.
const PRIVATE_SOURCE_NAME: &str = "tiphys-shadow";

#[derive(Clone, Copy, Debug)]
pub struct ShadowOptions {
    /// The least time between the starts of two renders.
    pub render_spacing: Duration,
    /// Use the repo-server's cache entries that stock uses, instead of entries of our own.
    pub shares_render_cache: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(into = "&str")]
pub enum Agreement {
    Disagrees,
    /// It differs, and that may yet be a race. Or its cluster is still being listed.
    Undecided,
    Agrees,
    /// Stock does not serve it, so there is nothing to compare with.
    Skipped,
}

impl Agreement {
    pub const ALL: [Self; 4] = [
        Self::Agrees,
        Self::Disagrees,
        Self::Undecided,
        Self::Skipped,
    ];
}

impl From<Agreement> for &'static str {
    fn from(agreement: Agreement) -> Self {
        match agreement {
            Agreement::Disagrees => "disagrees",
            Agreement::Undecided => "undecided",
            Agreement::Agrees => "agrees",
            Agreement::Skipped => "skipped",
        }
    }
}

/// The latest look at one Application.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sighting {
    pub namespace: String,
    pub name: String,
    pub verdict: Agreement,
    pub stock_checked_at: Option<Time>,
    pub differences: Vec<Difference>,
    /// Where Tiphys is right and stock is known to be wrong. These do not count against agreement.
    pub intended: Vec<Intended>,
    /// Whether Tiphys would start an automated sync because of them.
    pub would_sync: bool,
}

/// Which Applications a round looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Round {
    All,
    /// Those that are undecided or new.
    Undecided,
}

pub struct Shadow {
    judge: Judge,
    latest_definitions: Arc<ArcSwap<Definitions>>,
    watching: AbortOnDropHandle<Died>,
    cases: BTreeMap<AppKey, Case>,
}

struct Judge {
    servers: Servers<()>,
    config: Config,
    applications: Arc<Applications>,
    /// Those of the present round, which the caches follow.
    definitions: Arc<Definitions>,
    caches: Caches<LiveCluster>,
    options: ShadowOptions,
    render_turns: Mutex<Interval>,
}

#[derive(Default)]
struct Case {
    memo: Memo,
    /// What the last render was of, and when it began.
    rendered: Option<(Digest, Instant)>,
    /// The memo cannot stand in for the repo-server.
    needs_render: bool,
    /// What the look under way has found for [`Sighting::intended`] and [`Sighting::would_sync`].
    intended: (Vec<Intended>, bool),
    suspicion: Option<Suspicion>,
    sighting: Option<Sighting>,
}

impl Shadow {
    /// Of `edges` it uses neither Redis nor the fleet.
    pub async fn start(
        config: Config,
        edges: Edges,
        options: ShadowOptions,
    ) -> Result<Self, StartError> {
        // Resource health is worked out in any case, and compared if stock stores it.
        let config = Config {
            persist_resource_health: true,
            ..config
        };
        let servers = Servers::read_only(&edges)?;
        let scripts = Scripts::load(config.health_scripts.as_deref())?;
        let mut hub = Hub::read(&servers, &config, scripts, None).await?;
        let (applications, definitions) = (hub.applications().clone(), hub.definitions());
        let latest_definitions = Arc::new(ArcSwap::new(definitions.clone()));
        let latest = latest_definitions.clone();
        let watching = tokio::spawn(async move {
            loop {
                match hub.next().await {
                    Ok(HubChange::Applications(_)) => {}
                    Ok(HubChange::Definitions | HubChange::Pods) => latest.store(hub.definitions()),
                    Err(died) => return died,
                }
            }
        });
        let mut turns = tokio::time::interval(options.render_spacing.max(Duration::from_millis(1)));
        turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            judge: Judge {
                // Rounds read the caches afresh, so no news of changes is needed.
                caches: Caches::new(&config.namespace).0,
                servers,
                config,
                applications,
                definitions,
                options,
                render_turns: turns.into(),
            },
            latest_definitions,
            watching: AbortOnDropHandle::new(watching),
            cases: BTreeMap::new(),
        })
    }

    /// Dropping the future loses only the looks under way.
    pub async fn look(&mut self, round: Round) -> Result<(), Died> {
        if self.watching.is_finished() {
            return Err((&mut self.watching).await?);
        }
        let apps = self.judge.applications.all();
        self.cases
            .retain(|key, _| apps.binary_search_by(|app| app.key.cmp(key)).is_ok());
        for app in &apps {
            let case = self.cases.entry(app.key.clone()).or_default();
            case.sighting
                .get_or_insert_with(|| sighting(app, Agreement::Undecided, Vec::new()));
        }
        self.judge
            .follow(&apps, self.latest_definitions.load_full());

        let is_undecided = |case: &Case| {
            case.sighting
                .iter()
                .all(|it| it.verdict == Agreement::Undecided)
        };
        let due =
            (self.cases.iter_mut()).filter(|(_, case)| round == Round::All || is_undecided(case));
        let looks: Vec<_> = due.map(|(key, case)| self.judge.look(key, case)).collect();
        futures::stream::iter(looks)
            .buffer_unordered(AT_ONCE)
            .count()
            .await;
        Ok(())
    }

    /// In order of namespace and name.
    pub fn sightings(&self) -> impl Iterator<Item = &Sighting> {
        self.cases
            .values()
            .filter_map(|case| case.sighting.as_ref())
    }
}

fn sighting(app: &StoredApp, verdict: Agreement, differences: Vec<Difference>) -> Sighting {
    Sighting {
        namespace: app.key.namespace.to_string(),
        name: app.key.name.to_string(),
        verdict,
        stock_checked_at: app.reconciled_at,
        differences,
        intended: Vec::new(),
        would_sync: false,
    }
}

impl Judge {
    /// Opens a cache for each cluster that stock serves, as if this held all of them.
    fn follow(&mut self, apps: &[Arc<StoredApp>], definitions: Arc<Definitions>) {
        self.definitions = definitions.clone();
        let whole = Holding {
            incoming: vec![Slice::WHOLE],
            ..Holding::default()
        };
        let served = apps.iter().filter(|app| self.is_served_by_stock(app));
        let holdings = Holdings {
            destinations: served
                .map(|app| (app.destination.clone(), whole.clone()))
                .collect(),
            ..Holdings::default()
        };
        let assignments = Assignments::new(apps, definitions, Coverage::Everything, &holdings);
        self.caches.follow(&self.servers, &assignments);
    }

    fn is_served_by_stock(&self, app: &StoredApp) -> bool {
        let cluster = self.definitions.cluster(&app.destination);
        !app.is_paused && !cluster.is_some_and(|it| it.skips_reconcile())
    }

    async fn look(&self, key: &AppKey, case: &mut Case) {
        let Some(stored) = self.applications.get(key) else {
            return;
        };
        if !self.is_served_by_stock(&stored) {
            let sighting = Some(sighting(&stored, Agreement::Skipped, Vec::new()));
            *case = Case {
                sighting,
                ..Case::default()
            };
            return;
        }
        let (app, ours) = match stored.parse() {
            Ok(app) => {
                let outcome = AssertUnwindSafe(self.status(&app, case))
                    .catch_unwind()
                    .await;
                (
                    app,
                    outcome.unwrap_or_else(|_| {
                        Some(failed("Tiphys panicked on it. Please report this".into()))
                    }),
                )
            }
            Err(malformed) => (*malformed.readable, Some(failed(malformed.message))),
        };
        let Some(ours) = ours else {
            case.sighting = Some(sighting(&stored, Agreement::Undecided, Vec::new()));
            return;
        };
        let (now, differences) = (Instant::now(), differences::differences(&app.status, &ours));
        case.suspicion = Suspicion::after(
            case.suspicion.take(),
            differences,
            stored.reconciled_at,
            self.patience(),
            now,
        );
        let seen = match &case.suspicion {
            None => sighting(&stored, Agreement::Agrees, Vec::new()),
            Some(it) if it.is_confirmed(now) => {
                sighting(&stored, Agreement::Disagrees, it.differences.clone())
            }
            Some(it) => sighting(&stored, Agreement::Undecided, it.differences.clone()),
        };
        let (intended, would_sync) = std::mem::take(&mut case.intended);
        case.sighting = Some(Sighting {
            intended,
            would_sync,
            ..seen
        });
    }

    /// The longest gap between two of stock's periodic checks.
    fn patience(&self) -> Duration {
        let resync = self.config.resync;
        (resync.period).map_or(PATIENCE_WITHOUT_RESYNC, |period| {
            2 * period + resync.jitter + Duration::from_secs(10)
        })
    }

    /// The status that Tiphys would give at the revisions that stock compared, so that a new commit
    /// is no race. `None` while the cluster is being listed.
    async fn status(&self, app: &Application, case: &mut Case) -> Option<Status> {
        let scope = match Scope::of(app, &self.definitions, &self.config) {
            Ok(scope) => scope,
            Err(conditions) => return Some(unknown(conditions)),
        };
        // A cluster that cannot be reached is for `compare` to report.
        let cache = self.caches.get(&scope.cluster.id)?;
        let _reachable = cache.cluster.ready().now_or_never()?;
        let mut sources = app.spec.effective_sources().into_owned();
        let is_current = app.status.sync.compared_to == app.spec.compared_to(&sources);
        let revisions = revisions_to_compare(
            app,
            &sources,
            if is_current {
                Level::Live
            } else {
                Level::Target
            },
        );
        if !self.options.shares_render_cache {
            sources
                .iter_mut()
                .for_each(|source| PRIVATE_SOURCE_NAME.clone_into(&mut source.name));
        }

        let inputs = Digest::of_json(&(
            &app.spec,
            &revisions,
            Arc::as_ptr(&scope.definitions.compiled).addr(),
        ));
        let is_in_doubt =
            |since: Instant| case.suspicion.is_some() && since.elapsed() > RENDER_AGAIN;
        let renders = case.needs_render
            || case
                .rendered
                .is_none_or(|(of, since)| of != inputs || is_in_doubt(since));
        if renders {
            self.render_turns.lock().await.tick().await;
            case.rendered = Some((inputs, Instant::now()));
        }
        let request = Request {
            sources,
            revisions,
            local_manifests: local_manifests(app).to_vec(),
            freshness: Freshness::Cached,
            purpose: if renders {
                Purpose::Resync
            } else {
                Purpose::LiveChange
            },
        };
        let comparer = Comparer {
            sources: &self.servers,
            cache,
            config: &self.config,
            progress: &Progress::new(Instant::now()).into(),
            heads: &Default::default(),
        };
        let comparison = comparer
            .compare(app, &scope, &request, &mut case.memo)
            .await?;
        // The memo is good only for the revisions that it resolved to.
        case.needs_render =
            comparison.revisions != request.revisions && request.local_manifests.is_empty();
        if comparison
            .failures
            .iter()
            .any(|it| matches!(it, Failure::Connecting { .. }))
        {
            return None;
        }
        let mut status = unknown(comparison.conditions.clone());
        status.sync.status = Some(comparison.sync);
        status.health.status = Some(comparison.health);
        status.resources = comparison
            .pairs
            .iter()
            .map(|pair| pair.status.clone())
            .collect();
        let mut swapped = app.clone();
        swapped.status.sync.status = status.sync.status;
        swapped.status.resources.clone_from(&status.resources);
        let mut intended = allow_for_stock(&mut status, &comparison, app, &scope, &self.config);
        intended.extend(
            foresee_limit(app, self.config.prune_limit).map(|_| Intended {
                subject: "the last automated sync".into(),
                stock: "pruned",
                tiphys: "put off",
                reason: "it went over the prune limit",
            }),
        );
        let would_sync =
            status.sync.status != swapped.status.sync.status && calls_for_sync(&swapped);
        case.intended = (intended, would_sync);
        Some(status)
    }
}

fn failed(message: String) -> Status {
    unknown(vec![Condition::new(ConditionType::UnknownError, message)])
}

fn unknown(conditions: Vec<Condition>) -> Status {
    let mut status = Status {
        conditions,
        ..Status::default()
    };
    status.sync.status = Some(SyncStatus::Unknown);
    status
}
