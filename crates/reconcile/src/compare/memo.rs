//! What is kept from one comparison of an Application to the next, only to save work.
//!
//! Refreshes, syncs and dry runs all share it, so it may be of any revision. Nothing is ever
//! published from it.

use std::sync::Arc;
use std::time::Instant;

use tiphys_argocd::{Freshness, Rendered};
use tiphys_diff::Mode;
use tiphys_object::{Digest, Object};

use super::comparison::Comparison;
use super::heads::{Followed, Heads};
use super::pairing::Resource;
use super::render::Render;
use super::reuse::Reuse;
use super::subject::{Failure, Purpose, Subject};
use super::verdict::Verdict;
use crate::definitions::Compiled;

#[derive(Default)]
pub struct Memo {
    compiled: Option<Arc<Compiled>>,
    render: Option<Render>,
    reuse: Reuse,
    /// Of what the verdicts depend on besides the settings and their two sides.
    rules: Digest,
    /// Of the last whole comparison, sorted by key.
    verdicts: Vec<Arc<Verdict>>,
    /// Of a comparison that used up its time for scripts, sorted by key. The next goes on from them.
    unfinished: Vec<Arc<Verdict>>,
    footprint: Footprint,
}

/// What a memo knows of a resource.
pub enum Recalled {
    Verdict(Arc<Verdict>),
    /// The diff stands, but a script that may read the clock has to assess its health again.
    AllButHealth(Arc<Verdict>),
    Nothing,
}

/// The memory that an Application's resources take: in the live cache, and in its [`Memo`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    pub live_bytes: u64,
    pub memo_bytes: u64,
}

impl Memo {
    /// Forgets what does not hold for this comparison. Call it first.
    pub fn begin(&mut self, subject: &Subject<'_>) {
        let compiled = &subject.scope.definitions.compiled;
        if !(self.compiled.as_ref()).is_some_and(|last| Arc::ptr_eq(last, compiled)) {
            *self = Self {
                compiled: Some(compiled.clone()),
                ..Self::default()
            };
        }
        let (spec, request) = (&subject.app.spec, subject.request);
        let mode = Mode::of(subject.app, subject.config.server_side_diff);
        let rules = Digest::of_json(&(
            &spec.ignore_differences,
            Vec::from_iter(spec.sync_options().iter()),
            format!("{mode:?}"),
            (mode != Mode::Legacy).then_some(subject.apis),
        ));
        if std::mem::replace(&mut self.rules, rules) != rules {
            (self.verdicts, self.unfinished) = Default::default();
        }
        let is_asked_again = request.purpose == Purpose::Requested && mode != Mode::Legacy;
        if is_asked_again || request.freshness == Freshness::Hard {
            self.verdicts.clear();
        }
    }

    /// `None` if the repo-server has to be asked. Pass its answer to [`Self::handle_rendered`].
    pub fn recall_render(&self, subject: &Subject<'_>) -> Option<Result<Render, Failure>> {
        Render::without_asking(subject, self.render.as_ref())
    }

    pub fn handle_rendered(
        &mut self,
        subject: &Subject<'_>,
        answer: &Rendered,
    ) -> Result<Render, Failure> {
        let render = Render::of(subject, answer, self.render.as_ref())?;
        self.reuse.is_volatile |= self
            .render
            .as_ref()
            .is_some_and(|it| render.contradicts(it));
        Ok(self.render.insert(render).clone())
    }

    /// The last render, if the `heads` show that the repo-server would only repeat it. Otherwise ask,
    /// and call [`Self::handle_asked`].
    pub fn reuse_render(
        &mut self,
        subject: &Subject<'_>,
        heads: &mut Heads,
        now: Instant,
    ) -> Option<Render> {
        let last = self.render.as_ref()?;
        (self.reuse.allows(subject, last, heads, now)).then(|| last.clone())
    }

    /// Tells the `heads` what has come of a call to the repo-server. `render` is `None` if it failed.
    pub fn handle_asked(
        &mut self,
        subject: &Subject<'_>,
        render: Option<&Render>,
        heads: &mut Heads,
        asked_at: Instant,
    ) {
        self.reuse.handle_asked(subject, render, heads, asked_at);
    }

    /// Where the Application takes its target revisions to be.
    pub fn followed(&self) -> Box<[Followed]> {
        self.reuse.followed.clone()
    }

    pub fn has_render(&self) -> bool {
        self.render.is_some()
    }

    pub fn recall(&self, subject: &Subject<'_>, resource: &Resource) -> Recalled {
        let find = |verdicts: &[Arc<Verdict>]| {
            let index = verdicts.binary_search_by(|it| it.key.cmp(&resource.key));
            let found = verdicts.get(index.ok()?).cloned();
            found.filter(|verdict| verdict.sides == resource.sides && verdict.diff_error.is_none())
        };
        if let Some(verdict) = find(&self.unfinished) {
            return Recalled::Verdict(verdict);
        }
        let assessor = &subject.scope.definitions.compiled.assessor;
        let is_health_due = matches!(
            subject.request.purpose,
            Purpose::Resync | Purpose::Requested
        ) && resource.live.is_some()
            && assessor.may_read_clock(&resource.key.group_kind());
        match find(&self.verdicts) {
            Some(verdict) if is_health_due => Recalled::AllButHealth(verdict),
            Some(verdict) => Recalled::Verdict(verdict),
            None => Recalled::Nothing,
        }
    }

    pub fn keep_unfinished(&mut self, mut verdicts: Vec<Arc<Verdict>>) {
        verdicts.append(&mut self.unfinished);
        // The sort is stable, so of two verdicts on one resource the newer stays.
        verdicts.sort_by(|a, b| a.key.cmp(&b.key));
        verdicts.dedup_by(|a, b| a.key == b.key);
        self.unfinished = verdicts;
    }

    pub fn keep(&mut self, comparison: &Comparison) {
        let (pairs, bytes) = (&comparison.pairs, |it: &Object| it.stored_bytes() as u64);
        let live = pairs.iter().flat_map(|pair| &pair.live).map(|it| &it.body);
        let targets = pairs.iter().flat_map(|pair| &pair.target).map(bytes);
        let records = pairs
            .iter()
            .map(|it| it.verdict.record.stored_bytes() as u64);
        self.footprint = Footprint {
            live_bytes: live.map(bytes).sum(),
            memo_bytes: targets.chain(records).sum(),
        };
        self.verdicts = pairs.iter().map(|pair| pair.verdict.clone()).collect();
        self.unfinished = Vec::new();
    }

    pub fn footprint(&self) -> Footprint {
        self.footprint
    }
}
