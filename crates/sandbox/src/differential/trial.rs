//! Taking one case through both worlds.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use super::Options;
use super::actions::Side;
use super::case::{Case, Refresh, Step};
use super::compare::{covers, describe, differences, unmet};
use super::failure::{Excuse, Failure, OnStocksSide};
use super::normalise::Observation;
use super::shorthand::{Name, expand};
use super::world::Install;
use crate::{GitRepo, Implementation};

const POLL: Duration = Duration::from_millis(200);
/// Worlds that agree are at rest once nothing has changed for this long.
const QUIET: Duration = Duration::from_millis(700);
/// The same when no controller has visibly reacted to the step, since both may yet do so.
const QUIET_UNANSWERED: Duration = Duration::from_secs(3);
/// Time for a controller's watch to bring it a changed project, Secret or setting.
const PROPAGATION: Duration = Duration::from_millis(700);
const NUDGE_AFTER: Duration = Duration::from_secs(4);
const MAX_NUDGES: u32 = 2;
/// How much more patience a world gets that has work under way. Stock syncs slowly when CPU is short.
const BUSY_FACTOR: u32 = 6;

pub(super) struct Trial<'a> {
    case: &'a Case,
    options: &'a Options,
    /// Stock's, then the candidate's.
    sides: [Side<'a>; 2],
    repo: GitRepo,
    commits: usize,
    /// The objects in Git, by file.
    committed: BTreeMap<String, Value>,
    /// What stock's controller had written when the last step ended.
    answered: Observation,
    /// The index of the step under way.
    step: usize,
    /// In a second run: what stock must show to excuse the first.
    owed: Option<&'a Excuse>,
    /// What would excuse the step, had it failed at the last look.
    excuse: Option<Excuse>,
}

/// A step whose worlds did not settle, as against one that could not be taken.
#[derive(Debug)]
struct Unsettled;

impl std::fmt::Display for Unsettled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("not settled")
    }
}

impl<'a> Trial<'a> {
    pub fn run(
        id: &'a str,
        case: &'a Case,
        installs: &'a [Install; 2],
        options: &'a Options,
        owed: Option<&'a Excuse>,
    ) -> Result<(), Failure> {
        let repo = GitRepo::new(installs[0].argo.sandbox())?;
        let side = |install| Side::prepare(id, case, install, &repo.url());
        let mut trial = Self {
            case,
            options,
            sides: [side(&installs[0])?, side(&installs[1])?],
            repo,
            commits: 0,
            committed: BTreeMap::new(),
            answered: Observation::new(),
            step: 0,
            owed,
            excuse: None,
        };
        let outcome = case.steps.iter().enumerate().try_for_each(|(index, step)| {
            trial.step = index;
            trial
                .take(step, index == 0)
                .with_context(|| format!("step {}", index + 1))
        });
        trial.sides.iter().for_each(Side::retire);
        outcome.map_err(|error| match error.is::<Unsettled>() {
            true => Failure {
                excuse: trial.excuse,
                ..error.into()
            },
            false => error.into(),
        })
    }

    /// Acts on both worlds. A failure of the candidate's is the one that is reported.
    fn on_both(&mut self, act: impl Fn(&mut Side<'a>) -> Result<()>) -> Result<()> {
        let [stock, candidate] = self.sides.each_mut().map(act);
        candidate.and(stock.context(OnStocksSide))
    }

    fn take(&mut self, step: &Step, is_first: bool) -> Result<()> {
        if step.commits() || is_first {
            self.commit(step)?;
        }
        self.on_both(|side| side.change_world(step))?;
        let reconfigured = step.reconfigures() || is_first && self.case.cluster.is_some();
        if reconfigured || is_first && !step.apply.0.is_empty() {
            std::thread::sleep(PROPAGATION);
        }
        let operates = step.sync.is_some() || step.operation.is_some() || step.rollback.is_some();
        let refresh = match step.refresh {
            Some(refresh) => refresh,
            None if (step.commits() || reconfigured) && !is_first && !operates => Refresh::Normal,
            None => Refresh::None,
        };
        for side in &mut self.sides {
            match &step.app {
                _ if is_first => side.create_application(step)?,
                Some(patch) => side.patch_application(patch)?,
                None => {}
            }
        }
        // An operation on an Application that was never compared races with its first refresh.
        if is_first && operates {
            let (owed, racy) = (self.owed.take(), vec!["*".into()]);
            self.settle(
                &Step {
                    racy,
                    ..Step::default()
                },
                reconfigured,
            )?;
            self.owed = owed;
        }
        self.on_both(|side| {
            side.start_operation(step)?;
            side.run_cli(step)?;
            side.refresh(refresh)
        })?;
        self.settle(step, reconfigured)
    }

    fn commit(&mut self, step: &Step) -> Result<()> {
        let Side {
            variables, install, ..
        } = &self.sides[0];
        if let Some(folder) = &step.copy {
            copy(folder, self.repo.folder())?;
        }
        for (path, text) in &step.files {
            match text {
                Some(text) => self.repo.write(path, variables.fill(text))?,
                None => self.repo.remove(path)?,
            }
        }
        for (key, fields) in &step.git.0 {
            // `FOLDER:Kind/name` puts the file in a folder.
            let key = variables.fill(key);
            let (folder, name) = key.split_once(':').unwrap_or((".", &key));
            let path = format!("{folder}/{}.yaml", name.replace('/', "-"));
            if fields.is_null() {
                self.committed.remove(&path);
                self.repo.remove(&path)?;
                continue;
            }
            let name = Name::parse(name)?;
            let stub = || name.stub(install.world.mirror.api_version(name.kind));
            let object = self.committed.entry(path.clone()).or_insert_with(stub);
            json_patch::merge(object, &expand(variables.fill_value(fields)));
            self.repo
                .write(&path, serde_json::to_string_pretty(object)?)?;
        }
        let revision = self.repo.commit_all()?;
        self.commits += 1;
        for side in &mut self.sides {
            side.variables
                .set(format!("REV{}", self.commits), &revision);
        }
        Ok(())
    }

    /// Waits until both worlds are where the step says, agree, and have stopped changing.
    fn settle(&mut self, step: &Step, reconfigured: bool) -> Result<()> {
        let kept = self.case.kept.keys().chain(step.kept.keys());
        let excused = kept.chain(&self.case.racy).chain(&step.racy);
        let excused: Vec<_> = excused
            .map(|path| self.sides[0].variables.fill(path))
            .collect();
        // Stock's cache stands still while it reloads its schemas, which looks like rest.
        let factor = if self.case.changes_apis() {
            BUSY_FACTOR
        } else {
            1
        };
        let patience = self.options.patience * factor;
        let started = Instant::now();
        let mut changed_at = started;
        let mut seen = None;
        let mut nudges = if self.case.nudge == Some(false) {
            0
        } else {
            MAX_NUDGES
        };
        loop {
            std::thread::sleep(POLL);
            for side in &mut self.sides {
                let controller = &side.install.controller;
                ensure!(
                    controller.is_running(),
                    "a controller has ended:\n{}",
                    controller.log_tail()
                );
                if side.observer.poll()? {
                    (changed_at, seen) = (Instant::now(), None);
                    if self.case.run_workloads {
                        side.run_workloads();
                    }
                }
            }
            let quiet = changed_at.elapsed();
            let is_idle = self.sides.iter().all(|side| side.observer.is_idle());
            let overdue =
                quiet > patience * BUSY_FACTOR || started.elapsed() > patience * BUSY_FACTOR * 2;
            // Looking is the harness's main cost, and tells nothing while work is plainly under way.
            let is_busy = !is_idle && step.goals(true).next().is_none() && quiet < patience;
            if (quiet < QUIET || is_busy) && !overdue {
                continue;
            }
            let (stock, objection) = match &seen {
                Some(seen) => seen,
                None => seen.insert(self.look(step, &excused)?),
            };
            let Some(objection) = objection else {
                let usual = if answer(stock) == self.answered {
                    QUIET_UNANSWERED
                } else {
                    QUIET
                };
                if quiet >= step.quiet.map_or(usual, Duration::from_secs) || overdue {
                    self.answered = answer(stock);
                    self.show(stock);
                    return Ok(());
                }
                continue;
            };
            if is_idle && quiet > patience || overdue {
                return Err(anyhow!("{objection}").context(Unsettled));
            }
            // Stock can miss a change that lands during a refresh, and then waits for its resync.
            // The candidate gets no such help, unless it may have been asked too early.
            let pause = if self.sides[0].observer.is_idle() {
                NUDGE_AFTER
            } else {
                patience
            };
            if nudges > 0 && quiet > pause * (1 + MAX_NUDGES - nudges) {
                nudges -= 1;
                self.sides[..=usize::from(reconfigured)]
                    .iter()
                    .for_each(Side::nudge);
            }
        }
    }

    /// Stock's observation, and why the step is not over, if it is not.
    fn look(
        &mut self,
        step: &Step,
        excused: &[String],
    ) -> Result<(Arc<Observation>, Option<String>)> {
        let [stock, candidate] = &mut self.sides;
        let observations = [
            stock.observer.observation()?,
            candidate.observer.observation()?,
        ];
        let is_stock = matches!(self.options.candidate, Implementation::Stock);
        let mut objections = unmet_goals(
            &self.sides[1],
            &observations[1],
            step,
            is_stock,
            "the candidate",
        );
        let has_candidate_failed = !objections.is_empty();
        objections.extend(unmet_goals(
            &self.sides[0],
            &observations[0],
            step,
            true,
            "stock",
        ));
        let pair = observations.each_ref().map(Arc::as_ref);
        let paths = differences(pair, excused);
        if !paths.is_empty() {
            objections.push(format!("the worlds differ:{}", describe(pair, &paths)));
        }
        self.excuse = (!has_candidate_failed)
            .then(|| Excuse::new(self.step, pair[1], &paths, &self.sides[1].variables));
        if let Some(owed) = self.owed.filter(|owed| owed.step == self.step) {
            objections.extend(owed.objection(pair[0], &self.sides[0].variables));
        }
        let [stock, _] = observations;
        Ok((
            stock,
            (!objections.is_empty()).then(|| objections.join(";\n")),
        ))
    }

    fn show(&self, observation: &Observation) {
        let Some(patterns) = &self.options.show else {
            return;
        };
        let shown = observation
            .iter()
            .filter(|(path, _)| patterns.split(',').any(|pattern| covers(pattern, path)));
        let lines: Vec<_> = shown
            .map(|(path, value)| format!("  {path}: {value}"))
            .collect();
        eprintln!("{}:\n{}", self.case.title(), lines.join("\n"));
    }
}

/// Where one world is not as the step says, whatever the other is like.
fn unmet_goals(
    side: &Side,
    seen: &Observation,
    step: &Step,
    is_stock: bool,
    who: &str,
) -> Vec<String> {
    if step.goals(is_stock).next().is_none() && !side.observer.is_idle() {
        let message = seen.get("app.status.operationState.message");
        let message = message.and_then(Value::as_str).unwrap_or("no operation");
        return vec![format!("{who} has work under way ({message})")];
    }
    let variables = &side.variables;
    let instead = |(path, wanted): (&String, _)| {
        unmet(seen, &variables.fill(path), &variables.fill_value(wanted))
    };
    let unmet = step.goals(is_stock).filter_map(instead);
    unmet
        .map(|instead| format!("with {who}, {instead}"))
        .collect()
}

/// The part of an observation that only a controller writes.
fn answer(observation: &Observation) -> Observation {
    let written = observation
        .iter()
        .filter(|(path, _)| path.starts_with("app.status") || path.starts_with("tree"));
    written
        .map(|(path, value)| (path.clone(), value.clone()))
        .collect()
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from).with_context(|| format!("cannot read {}", from.display()))? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        match entry.file_type()? {
            kind if kind.is_dir() => copy(&entry.path(), &target)?,
            kind if kind.is_symlink() => {
                std::os::unix::fs::symlink(fs::read_link(entry.path())?, target)?
            }
            _ => drop(fs::copy(entry.path(), target)?),
        }
    }
    Ok(())
}
