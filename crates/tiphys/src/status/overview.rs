//! The fleet at one moment: what `tiphys status` prints and the status page draws.

use std::cmp::Reverse;

use serde::Serialize;
use tiphys_argocd::Time;
use tiphys_fleet::ReplicaView;
use tiphys_ownership::placement::Load;
use tiphys_ownership::{Destination, Entry, Record, ReplicaId, Slice, State};
use tiphys_reconcile::app::Summary;
use tiphys_reconcile::diagnose;

use crate::checkup::{Checkup, Component, Problem, Reach};
use crate::install::{Install, Site, Standing, is_silent, wall_time};

const MOVES_SHOWN: usize = 20;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub namespace: String,
    pub at: Time,
    pub components: Vec<Component>,
    /// The most urgent first.
    pub problems: Vec<Problem>,
    pub replicas: Vec<ReplicaRow>,
    /// Those that have Applications.
    pub clusters: Vec<ClusterRow>,
    /// Newest first.
    pub moves: Vec<MoveRow>,
    pub unreadable_leases: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaRow {
    pub id: ReplicaId,
    pub host: String,
    /// The state on its Lease, or `drained`, `standby` or `silent`.
    pub state: &'static str,
    pub standby: Option<String>,
    pub planner: bool,
    pub shard: Option<u32>,
    pub joined_at: Time,
    pub renewed_at: Time,
    pub clusters: usize,
    pub applications: usize,
    /// `None` for the first minutes.
    pub load: Option<Measured>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Measured {
    pub cache_bytes: u64,
    pub work_millis_a_minute: u64,
    /// Both in one figure, as placement weighs them.
    pub weight: u64,
}

#[derive(Debug, Serialize)]
pub struct ClusterRow {
    pub name: String,
    pub applications: usize,
    pub blocked: usize,
    pub state: Reach,
    #[serde(rename = "latencyMillis")]
    pub latency_millis: Option<u32>,
    pub slices: Vec<SliceRow>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SliceRow {
    pub destination: String,
    /// `None` for the whole destination.
    pub range: Option<String>,
    pub applications: usize,
    pub stale: usize,
    pub standing: Standing,
    pub owner: Option<String>,
    pub owner_id: Option<ReplicaId>,
    pub since: Option<Time>,
    pub reason: Option<String>,
    pub successor: Option<String>,
    /// Its part of its owner's measured weight.
    pub weight: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct MoveRow {
    pub at: Time,
    pub cluster: String,
    pub range: Option<String>,
    pub from: Option<String>,
    pub to: String,
    pub reason: String,
}

impl Overview {
    pub fn new(checkup: &Checkup<'_>) -> Self {
        let (install, now) = (checkup.install, checkup.now);
        let (mut clusters, mut moves) = (Vec::new(), Vec::new());
        for (index, site) in checkup
            .sites
            .iter()
            .enumerate()
            .filter(|(_, site)| !site.apps.is_empty())
        {
            let mut slices = Vec::new();
            for demand in &site.cluster.demand {
                let record = install.fleet.record(&demand.destination);
                let entries = match record {
                    Some(record) => record.slices.iter().map(Some).collect(),
                    None => vec![None],
                };
                let row = |entry| slice_row(install, site, &demand.destination, entry, now);
                slices.extend(entries.into_iter().map(row));
                moves.extend(
                    record
                        .into_iter()
                        .flat_map(|record| move_rows(site, record)),
                );
            }
            let (name, applications) = (site.label.clone(), site.apps.len());
            let (state, latency_millis) = checkup.reach(site);
            let blocked = checkup
                .cases_of(index)
                .filter(|it| it.diagnosis.state == diagnose::State::Blocked)
                .count();
            clusters.push(ClusterRow {
                name,
                applications,
                blocked,
                state,
                latency_millis,
                slices,
            });
        }
        moves.sort_by_key(|&(at, _)| Reverse(at));

        // The oldest plans, unless it is unfit and another is not.
        let is_active = |it: &&ReplicaView| it.member.state == State::Active && !is_silent(it, now);
        let planner = install
            .replicas()
            .filter(is_active)
            .min_by_key(|it| it.member.drained)
            .map(|it| it.id);
        let replica =
            |view: &ReplicaView| replica_row(view, planner == Some(view.id), &clusters, now);
        let mut replicas: Vec<_> = install.fleet.replicas.iter().map(replica).collect();
        replicas.sort_by_key(|row| (row.shard, row.joined_at));
        let unreadable = install.fleet.unreadable.iter();
        Self {
            namespace: install.namespace.clone(),
            at: now,
            components: checkup.components(),
            problems: checkup.problems(),
            replicas,
            clusters,
            moves: moves
                .into_iter()
                .take(MOVES_SHOWN)
                .map(|(_, row)| row)
                .collect(),
            unreadable_leases: unreadable
                .map(|(name, why)| format!("{name}: {why}"))
                .collect(),
        }
    }

    /// Whether nothing needs a person, and every Application that should have an owner has one.
    pub fn is_sound(&self) -> bool {
        let mut slices = self.clusters.iter().flat_map(|cluster| &cluster.slices);
        self.problems.is_empty()
            && self.unreadable_leases.is_empty()
            && slices.all(|slice| {
                slice.applications == 0 || slice.stale == 0 && !slice.standing.is_fault()
            })
    }
}

pub fn state_of(replica: &ReplicaView, now: Time) -> &'static str {
    let member = &replica.member;
    match member.state {
        _ if is_silent(replica, now) => "silent",
        State::Active if member.drained => "drained",
        State::Active if member.standby.is_some() => "standby",
        state => state.as_str(),
    }
}

pub fn range(slice: Slice) -> Option<String> {
    (slice != Slice::WHOLE).then(|| slice.to_string())
}

fn replica_row(
    view: &ReplicaView,
    planner: bool,
    clusters: &[ClusterRow],
    now: Time,
) -> ReplicaRow {
    let held = |cluster: &ClusterRow| {
        let slices = cluster
            .slices
            .iter()
            .filter(|slice| slice.owner_id == Some(view.id));
        slices.map(|slice| slice.applications).reduce(|a, b| a + b)
    };
    let loads = || view.member.loads.iter().map(|(_, load)| load);
    let sum = |part: fn(&Load) -> u64| loads().map(part).fold(0, u64::saturating_add);
    ReplicaRow {
        id: view.id,
        host: view.member.host.to_string(),
        state: state_of(view, now),
        standby: view.member.standby.as_deref().map(str::to_owned),
        planner,
        shard: view.member.shard,
        joined_at: Time::from_unix(view.joined.as_second()),
        renewed_at: wall_time(view.member.renewed),
        clusters: clusters.iter().filter_map(held).count(),
        applications: clusters.iter().filter_map(held).sum(),
        load: loads().next().map(|_| Measured {
            cache_bytes: sum(|load| load.application_bytes.saturating_add(load.watch_bytes)),
            work_millis_a_minute: sum(|load| load.work_millis_a_minute),
            weight: sum(Load::weight),
        }),
    }
}

fn slice_row(
    install: &Install,
    site: &Site,
    destination: &Destination,
    entry: Option<&Entry>,
    now: Time,
) -> SliceRow {
    let slice = entry.map_or(Slice::WHOLE, |entry| entry.slice);
    let is_inside = |app: &&Summary| slice.contains(app.hash) && app.destination == *destination;
    let applications = site.apps.iter().copied().filter(is_inside).count();
    let limit = install.stale_after;
    let owner = entry.and_then(|entry| install.fleet.live_owner(entry));
    let successor = entry.and_then(|entry| install.fleet.replica(entry.successor_id()?));
    let load = owner.and_then(|owner| owner.member.load(destination.key()));
    SliceRow {
        destination: destination.to_string(),
        range: range(slice),
        applications,
        stale: site
            .active_apps()
            .filter(is_inside)
            .filter(|app| app.is_stale(limit, now))
            .count(),
        standing: match install.standing(site, entry, now) {
            Standing::Unowned | Standing::Stock
                if !site.active_apps().any(|app| is_inside(&app)) =>
            {
                Standing::Paused
            }
            standing => standing,
        },
        owner: owner.map(|owner| owner.member.host.to_string()),
        owner_id: owner.map(|owner| owner.id),
        since: entry.map(|entry| wall_time(entry.since)),
        reason: entry
            .filter(|_| owner.is_some())
            .map(|entry| entry.cause.to_string()),
        successor: successor.map(|successor| successor.member.host.to_string()),
        weight: load
            .map(|load| load.weight() / u64::from(load.applications.max(1)) * applications as u64),
    }
}

fn move_rows<'a>(
    site: &'a Site,
    record: &'a Record,
) -> impl Iterator<Item = (tiphys_ownership::Time, MoveRow)> + 'a {
    record.moves.iter().map(|moved| {
        let row = MoveRow {
            at: wall_time(moved.at),
            cluster: site.label.clone(),
            range: range(moved.slice),
            from: moved.from.as_ref().map(|holder| holder.host.to_string()),
            to: moved.to.host.to_string(),
            reason: moved.cause.to_string(),
        };
        (moved.at, row)
    })
}
