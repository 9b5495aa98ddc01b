//! Runs the same Applications through stock and through another controller, and compares.
//!
//! There are two worlds, each an API server with its own Argo CD, in which everything has the same
//! name and which read the same Git repositories. A [`Case`] takes each of its steps in both, and
//! goes on once they have come to rest and agree. `docs/testing.md` describes the format.

mod actions;
mod case;
mod compare;
mod failure;
mod mirror;
mod normalise;
mod observe;
mod shorthand;
mod trial;
mod world;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;

pub use self::case::Case;
use self::case::Profile;
pub use self::failure::Failure;
use self::failure::OnStocksSide;
pub use self::shorthand::Name;
use self::trial::Trial;
use self::world::{Install, World};
use crate::{Implementation, Lazy, Sandbox};

pub struct Options {
    /// The controller that is compared with stock.
    pub candidate: Implementation,
    /// Flags for the candidate alone.
    pub candidate_flags: Vec<String>,
    /// How many cases run at once.
    pub parallel: usize,
    /// How long two resting worlds may disagree. Worlds with work under way get longer.
    pub patience: Duration,
    /// Prints the observations whose paths match this glob after every step.
    pub show: Option<String>,
}

impl Options {
    /// The defaults, as changed by the `TIPHYS_CASES_*` variables.
    pub fn from_env(candidate: Implementation) -> Result<Self> {
        let number = |name, default| -> Result<usize> {
            let value = setting(name).map_or(Ok(default), |text| text.parse());
            value.with_context(|| format!("{name} must be a number"))
        };
        Ok(Self {
            candidate: match setting("TIPHYS_CASES_STOCK_ONLY") {
                Some(_) => Implementation::Stock,
                None => candidate,
            },
            candidate_flags: Vec::new(),
            parallel: number("TIPHYS_CASES_PARALLEL", 16)?.max(1),
            patience: Duration::from_secs(number("TIPHYS_CASES_PATIENCE", 40)? as u64),
            show: setting("TIPHYS_CASES_SHOW"),
        })
    }
}

fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The cases whose file or name contains one of the comma-separated words in `TIPHYS_CASES`.
pub fn selected(mut cases: Vec<Case>) -> Vec<Case> {
    if let Some(words) = setting("TIPHYS_CASES") {
        cases.retain(|case| words.split(',').any(|word| case.title().contains(word)));
    }
    cases
}

#[derive(Debug, Default)]
pub struct Report {
    pub passed: usize,
    /// What went wrong, by the title of the case.
    pub failures: BTreeMap<String, Failure>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for title in self.failures.keys() {
            writeln!(f, "differs: {title}")?;
        }
        let total = self.passed + self.failures.len();
        write!(f, "{} of {total} cases match stock", self.passed)
    }
}

/// The cases with one [`Profile`] share these, which start for the first and end with the last.
type Installs = Arc<Lazy<[Install; 2]>>;

pub fn run(cases: &[Case], options: &Options) -> Result<Report> {
    run_again(cases, options, &Report::default())
}

/// A case that failed in `first` passes only if stock now has what the candidate had then.
pub fn run_again(cases: &[Case], options: &Options, first: &Report) -> Result<Report> {
    let sandbox = Sandbox::new()?;
    let crds: Vec<_> = cases.iter().flat_map(Case::crds).collect();
    let worlds = both(|_| World::start(&sandbox, &crds))?;
    let report = Mutex::default();
    // A new API makes stock reload its schemas and the repo-server render again, for every case.
    let (late, early): (Vec<_>, Vec<_>) = cases
        .iter()
        .enumerate()
        .partition(|(_, case)| case.changes_apis());
    for (phase, parallel) in [(early, options.parallel), (late, options.parallel.min(2))] {
        let mut groups: BTreeMap<Profile, Vec<_>> = BTreeMap::new();
        for (number, case) in phase {
            let id = format!("{}-{number:03}", case.name);
            groups
                .entry(case.profile(&id))
                .or_default()
                .push((id, case));
        }
        let queue = Mutex::new(schedule(&groups));
        let next = || queue.lock().pop();
        let work = || {
            while let Some((profile, installs, id, case)) = next() {
                let started = Instant::now();
                let excuse = (first.failures.get(&case.title())).and_then(|it| it.excuse.as_ref());
                let outcome = installs
                    .get_or_start(|| install(&worlds, profile, options))
                    .map_err(Failure::from)
                    .and_then(|installs| Trial::run(id, case, installs, options, excuse));
                record(&mut report.lock(), case, outcome, started.elapsed());
            }
        };
        std::thread::scope(|threads| {
            for _ in 0..parallel {
                threads.spawn(work);
            }
        });
    }
    Ok(report.into_inner())
}

/// The cases in reverse order of running. The largest group is spread over the whole run, and the
/// others follow one another beside it, so that few controllers start or run at any one time.
fn schedule<'a>(
    groups: &'a BTreeMap<Profile, Vec<(String, &'a Case)>>,
) -> Vec<(&'a Profile, Installs, &'a str, &'a Case)> {
    let largest = groups.values().map(Vec::len).max().unwrap_or_default();
    let mut queue = Vec::new();
    for (group, (profile, members)) in groups.iter().enumerate() {
        let installs = Installs::new(Lazy::new());
        for (index, (id, case)) in members.iter().enumerate() {
            let turn = if members.len() == largest {
                index
            } else {
                group * largest / groups.len()
            };
            queue.push((turn, (profile, installs.clone(), id.as_str(), *case)));
        }
    }
    queue.sort_by_key(|(turn, _)| Reverse(*turn));
    queue.into_iter().map(|(_, entry)| entry).collect()
}

fn install(worlds: &[Arc<World>; 2], profile: &Profile, options: &Options) -> Result<[Install; 2]> {
    // A start is costly. Several at once starve the API servers until requests time out.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let namespace = worlds[0].cluster.sandbox().unique("argocd");
    let sides = [
        (&Implementation::Stock, &[][..]),
        (&options.candidate, &options.candidate_flags),
    ];
    both(|side| {
        let (implementation, flags) = sides[side];
        Install::start(&worlds[side], &namespace, profile, implementation, flags)
    })
}

fn record(report: &mut Report, case: &Case, outcome: Result<(), Failure>, took: Duration) {
    let (title, seconds) = (case.title(), took.as_secs());
    match outcome {
        Ok(()) => {
            eprintln!("ok     {title} ({seconds} s)");
            report.passed += 1;
        }
        Err(failure) => {
            eprintln!("FAILED {title} ({seconds} s): {}\n", failure.message);
            report.failures.insert(title, failure);
        }
    }
}

/// Does something for stock's side (0) and the candidate's (1) at once.
fn both<T: Send>(work: impl Fn(usize) -> Result<T> + Sync) -> Result<[T; 2]> {
    std::thread::scope(|threads| {
        let stock = threads.spawn(|| work(0));
        let candidate = work(1);
        let stock = stock.join().map_err(|_| anyhow!("stock's side panicked"))?;
        let candidate = candidate.context("on the candidate's side")?;
        Ok([stock.context(OnStocksSide)?, candidate])
    })
}
