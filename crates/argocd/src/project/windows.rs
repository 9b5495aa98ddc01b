//! When an Application may be synced.

use jiff::SignedDuration;
use jiff::tz::TimeZone;

use super::SyncWindow;
use super::cron::{Schedule, time_zone};
use super::rules::Compiler;
use crate::{Application, Glob, Time, go};

/// Who asks for a sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    Automated,
    Manual,
}

/// A window that concerns the Application cannot be evaluated, so no sync may run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid sync windows: {0}")]
pub struct WindowError(String);

#[derive(Debug)]
pub(super) struct Windows(Vec<Window>);

#[derive(Debug)]
struct Window {
    /// `None` for a kind that is neither `allow` nor `deny`, which has no effect.
    effect: Option<Effect>,
    period: Result<Period, WindowError>,
    admits_manual: bool,
    admits_overrun: bool,
    needs_all_lists: bool,
    applications: Vec<Glob>,
    clusters: Vec<Glob>,
    namespaces: Vec<Glob>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Effect {
    Allow,
    Deny,
}

#[derive(Debug)]
struct Period {
    schedule: Schedule,
    length: SignedDuration,
    zone: TimeZone,
}

impl Windows {
    pub fn new(windows: &[SyncWindow], compiler: &mut Compiler) -> Self {
        Self(windows.iter().map(|it| Window::new(it, compiler)).collect())
    }

    /// A manual sync passes if every window that blocks admits it.
    pub fn permit(
        &self,
        app: &Application,
        trigger: Trigger,
        now: Time,
    ) -> Result<bool, WindowError> {
        let blocking = self.blocking(app, now)?;
        Ok((blocking.iter()).all(|window| trigger == Trigger::Manual && window.admits_manual))
    }

    /// A sync that was permitted when it `began` also passes if every window that blocks admits
    /// an overrun.
    pub fn permit_running(
        &self,
        app: &Application,
        trigger: Trigger,
        began: Time,
        now: Time,
    ) -> Result<bool, WindowError> {
        Ok(self.permit(app, trigger, now)?
            || ((self.blocking(app, now)?.iter()).all(|window| window.admits_overrun)
                && self.permit(app, trigger, began)?))
    }

    /// The first time after `now` at which [`Self::permit`] holds, if that is within sight.
    pub fn next_opening(&self, app: &Application, trigger: Trigger, now: Time) -> Option<Time> {
        const CHANGES_FOLLOWED: usize = 100;
        let periods = self
            .0
            .iter()
            .filter(|window| window.selects(app) == Ok(true));
        let periods: Vec<_> = periods
            .filter_map(|window| window.period.as_ref().ok())
            .collect();
        let next = |at: &Time| {
            periods
                .iter()
                .filter_map(|period| period.next_change(*at))
                .min()
        };
        let mut changes = std::iter::successors(next(&now), next).take(CHANGES_FOLLOWED);
        changes.find(|at| self.permit(app, trigger, *at) == Ok(true))
    }

    /// An open `deny` blocks; else an open `allow` permits; else any `allow` blocks.
    fn blocking(&self, app: &Application, now: Time) -> Result<Vec<&Window>, WindowError> {
        let (mut open_denies, mut closed_allows, mut has_open_allow) = (vec![], vec![], false);
        for window in &self.0 {
            if !window.selects(app)? {
                continue;
            }
            let is_open = window.period.as_ref().map_err(Clone::clone)?.is_open(now);
            // Stock holds a window that never fires to be always open. That is kept only where
            // it blocks.
            match (window.effect, is_open) {
                (Some(Effect::Deny), Some(true) | None) => open_denies.push(window),
                (Some(Effect::Allow), Some(false) | None) => closed_allows.push(window),
                (Some(Effect::Allow), Some(true)) => has_open_allow = true,
                (Some(Effect::Deny), Some(false)) | (None, _) => {}
            }
        }
        Ok(match (open_denies.is_empty(), has_open_allow) {
            (false, _) => open_denies,
            (true, true) => Vec::new(),
            (true, false) => closed_allows,
        })
    }
}

impl Window {
    fn new(window: &SyncWindow, compiler: &mut Compiler) -> Self {
        let period = Period::new(window);
        if let Err(error) = &period {
            compiler.problems.push(error.to_string());
        }
        if time_zone(&window.time_zone).is_none() {
            let zone = &window.time_zone;
            (compiler.problems).push(format!(
                "a sync window has the unknown time zone {zone:?} and uses UTC"
            ));
        }
        let mut globs = |patterns: &[String]| {
            let compile = |pattern: &String| compiler.check("syncWindows", Glob::new(pattern));
            patterns.iter().map(compile).collect()
        };
        Self {
            effect: match window.kind.as_str() {
                "allow" => Some(Effect::Allow),
                "deny" => Some(Effect::Deny),
                _ => None,
            },
            period,
            admits_manual: window.manual_sync,
            admits_overrun: window.sync_overrun,
            needs_all_lists: window.and_operator,
            applications: globs(&window.applications),
            clusters: globs(&window.clusters),
            namespaces: globs(&window.namespaces),
        }
    }

    /// An error if the answer hangs on a malformed pattern.
    fn selects(&self, app: &Application) -> Result<bool, WindowError> {
        let destination = &app.spec.destination;
        let cluster = [&destination.name, &destination.server];
        let lists = [
            (&self.applications, vec![&app.metadata.name]),
            (
                &self.clusters,
                cluster.into_iter().filter(|it| !it.is_empty()).collect(),
            ),
            (&self.namespaces, vec![&destination.namespace]),
        ];
        let answer = |if_malformed: bool| {
            let used = lists.iter().filter(|(globs, _)| !globs.is_empty());
            let mut hits = used.map(|(globs, texts)| {
                globs.iter().any(|glob| match glob.error() {
                    Some(_) => if_malformed,
                    None => texts.iter().any(|text| glob.matches(text)),
                })
            });
            let is_any_hit = hits.clone().any(|hit| hit);
            is_any_hit && (!self.needs_all_lists || hits.all(|hit| hit))
        };
        match (answer(false), answer(true)) {
            (false, true) => Err(WindowError(
                "a pattern in `applications`, `clusters` or `namespaces` is malformed".into(),
            )),
            (selects, _) => Ok(selects),
        }
    }
}

impl Period {
    fn new(window: &SyncWindow) -> Result<Self, WindowError> {
        let SyncWindow {
            schedule, duration, ..
        } = window;
        Ok(Self {
            schedule: Schedule::parse(schedule)
                .map_err(|why| WindowError(format!("cannot parse schedule '{schedule}': {why}")))?,
            length: go::parse_signed_duration(duration).ok_or_else(|| {
                WindowError(format!(
                    "cannot parse duration '{duration}': expected a form such as 1h30m"
                ))
            })?,
            zone: time_zone(&window.time_zone).unwrap_or(TimeZone::UTC),
        })
    }

    /// Whether it fired within the last `length`, or `None` if it never fires. As in stock, the
    /// zone counts only with its present offset, also for a firing before the clocks changed.
    fn is_open(&self, now: Time) -> Option<bool> {
        let offset = self.zone.to_offset(now.timestamp()).seconds();
        let local_now = Time::from_unix(now.unix() + i64::from(offset)).timestamp();
        let start = local_now.checked_sub(self.length).ok()?;
        Some(self.schedule.next_after(start)? <= local_now)
    }

    /// When it next fires if it is closed, or when its oldest firing runs out if it is open.
    fn next_change(&self, now: Time) -> Option<Time> {
        let offset = i64::from(self.zone.to_offset(now.timestamp()).seconds());
        let local_now = Time::from_unix(now.unix() + offset).timestamp();
        let fired = self
            .schedule
            .next_after(local_now.checked_sub(self.length).ok()?)?;
        let local = if fired <= local_now {
            fired.checked_add(self.length).ok()?
        } else {
            fired
        };
        Some(Time::from_unix(local.as_second() - offset))
    }
}
