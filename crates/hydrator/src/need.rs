//! Whether a group has to be hydrated.

use std::time::Duration;

use tiphys_argocd::names::annotation;
use tiphys_argocd::{HydrationPhase, Time};

use crate::status::doubt_of;
use crate::{Group, Member};

const RETRY_AFTER: Duration = Duration::from_secs(120);

/// What the stored members alone call for. Besides, the dry source is checked every resync period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Run,
    /// Somebody asks whether the dry source has moved.
    Check,
    /// Until this much time has passed, if any will change the answer.
    Nothing(Option<Duration>),
}

impl Group {
    /// Ask only while no run of this branch is under way: `Hydrating` then means interrupted.
    pub fn need(&self, now: Time) -> Need {
        let is_asked = self
            .active()
            .any(|it| it.app.metadata.annotation(annotation::HYDRATE).is_some());
        let mut waits = Vec::new();
        for member in self.active() {
            let Some(last) = member
                .operation()
                .filter(|it| member.has_spec(&it.source_hydrator))
            else {
                return Need::Run;
            };
            match last.phase {
                Some(HydrationPhase::Hydrated) => {
                    waits.extend(doubt_of(&member.app).map(|until| until.since(now)));
                }
                Some(HydrationPhase::Failed) if !is_asked => {
                    let retry = last.finished_at.unwrap_or_default() + RETRY_AFTER;
                    waits.push(retry.since(now));
                }
                _ => return Need::Run,
            }
        }
        match waits.into_iter().min() {
            Some(Duration::ZERO) => Need::Run,
            _ if is_asked => Need::Check,
            wait => Need::Nothing(wait),
        }
    }

    /// Whether a call that was given up on may yet land, and put older manifests on top.
    pub fn is_in_doubt(&self) -> bool {
        self.active()
            .all(|it| it.phase() == Some(HydrationPhase::Hydrated))
            && self.active().any(|it| doubt_of(&it.app).is_some())
    }

    /// Whether a run of this group left the branch at `commit`.
    pub fn has_made(&self, commit: &str) -> bool {
        let mut successes = self.active().filter_map(Member::last_success);
        successes.any(|it| it.hydrated_sha == commit)
    }

    /// Whether every member is known to be in the branch as the same dry commit renders it now.
    ///
    /// The commit-server writes nothing for a dry commit that it has been given before. That is
    /// only right for such a group: any other may have a member that it has not seen.
    pub fn is_uniform(&self) -> bool {
        let first = self.leader().last_success().map(|it| &it.dry_sha);
        self.members().iter().all(|member| {
            member.phase() == Some(HydrationPhase::Hydrated)
                && (member.last_success()).is_some_and(|it| {
                    member.has_spec(&it.source_hydrator) && Some(&it.dry_sha) == first
                })
        })
    }
}

impl Member {
    pub(crate) fn phase(&self) -> Option<HydrationPhase> {
        self.operation()?.phase
    }

    /// Whether the dry commit `resolved` has been neither tried nor found irrelevant.
    pub fn is_news(&self, resolved: &str) -> bool {
        let tried = self.operation().map_or("", |it| &it.dry_sha);
        let compared = self
            .status()
            .map_or("", |it| &it.last_compared_dry_revision);
        match self.phase() {
            // Without a commit to compare with, each check would be a retry.
            Some(HydrationPhase::Failed) => !tried.is_empty() && tried != resolved,
            _ => tried != resolved && compared != resolved,
        }
    }

    /// The dry commit that its folder is known to hold.
    pub fn hydrated_from(&self) -> Option<&str> {
        let success = self.last_success()?;
        (self.phase() == Some(HydrationPhase::Hydrated)).then_some(&*success.dry_sha)
    }
}
