//! Whether a resync can do without the repo-server, because another Application has just asked it.

use std::time::{Duration, Instant};

use tiphys_argocd::Freshness;
use tiphys_argocd::names::annotation;
use tiphys_object::Digest;
use tiphys_ownership::AppHash;

use super::heads::{Followed, Heads};
use super::render::Render;
use super::subject::{Purpose, Subject};

/// What an Application knows about its last call to the repo-server.
#[derive(Default)]
pub(super) struct Reuse {
    /// When the memo's render was asked for, and on what terms. `None` after a failure.
    asked: Option<(Instant, Digest)>,
    /// Its target revisions as last resolved, unless that failed.
    pub followed: Box<[Followed]>,
    /// The same commit has been seen to render in two ways.
    pub is_volatile: bool,
}

impl Reuse {
    pub fn allows(
        &mut self,
        subject: &Subject<'_>,
        last: &Render,
        heads: &mut Heads,
        now: Instant,
    ) -> bool {
        let request = subject.request;
        let is_valid = |(at, asked_on): &(Instant, Digest)| {
            *asked_on == terms(subject) && now.saturating_duration_since(*at) < life(subject, last)
        };
        let asked = self.asked.filter(|it| {
            (request.purpose, request.freshness) == (Purpose::Resync, Freshness::Cached)
                && !self.is_volatile
                && last.fits(subject)
                && is_valid(it)
        });
        let followed = asked.and_then(|(at, _)| {
            let followed = Followed::by(subject, &last.revisions)?;
            (heads.confirm(&followed, at, subject.config.resync, now)).then_some(followed)
        });
        followed.map(|it| self.followed = it).is_some()
    }

    /// `render` is `None` if it failed.
    pub fn handle_asked(
        &mut self,
        subject: &Subject<'_>,
        render: Option<&Render>,
        heads: &mut Heads,
        asked_at: Instant,
    ) {
        self.asked = render.map(|_| (asked_at, terms(subject)));
        let revisions = render.map_or(&subject.request.revisions, |it| &it.revisions);
        match (Followed::by(subject, revisions), render) {
            (None, _) => {}
            (Some(followed), Some(_)) => {
                heads.handle_found(&followed, asked_at);
                self.followed = followed;
            }
            (Some(_), None) => heads.handle_failed(&std::mem::take(&mut self.followed), asked_at),
        }
    }
}

/// What the repo-server is told besides the render's own inputs and the settings.
fn terms(subject: &Subject<'_>) -> Digest {
    let (scope, metadata) = (subject.scope, &subject.app.metadata);
    Digest::of_json(&(
        subject.apis,
        scope.definitions.repositories_serial,
        (scope.project.name(), &scope.project.spec.source_repos),
        metadata.annotation(annotation::MANIFEST_GENERATE_PATHS),
    ))
}

/// For how long a render stands in for the repo-server's. Once that has left its cache, a chart's
/// dependency, a remote base or a random value can come out otherwise at the same commit.
fn life(subject: &Subject<'_>, render: &Render) -> Duration {
    let cached_for = subject.scope.definitions.render_cache_life;
    let period = subject.config.resync.period.unwrap_or_default();
    let lives = render.source_types.iter().map(|tool| match tool.as_str() {
        // A source that only lends files has no type.
        "Directory" | "" => cached_for,
        "Helm" | "Kustomize" => (cached_for / 24).min(period.saturating_mul(40)),
        // A plugin is there to read what is not in Git.
        _ => Duration::ZERO,
    });
    // A key can be revoked at any time.
    let life = lives.min().filter(|_| subject.integrity().is_none());
    // Spread out, since a replica renders all its Applications at its start.
    let AppHash(hash) = AppHash::of("", &subject.scope.instance);
    (life.unwrap_or_default() / 2).mul_f64(1.0 + f64::from(hash) / f64::from(u32::MAX))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;
    use tiphys_argocd::{Rendered, RenderedSource};

    use super::*;
    use crate::compare::{Memo, Request};
    use crate::fixtures::{application, definitions};
    use crate::{Config, Scope};

    /// What a comparison depends on, for a case to edit.
    struct Terms {
        app: tiphys_argocd::Application,
        scope: Scope,
        config: Config,
        request: Request,
        apis: Digest,
    }

    impl Terms {
        fn subject(&self) -> Subject<'_> {
            Subject {
                app: &self.app,
                scope: &self.scope,
                config: &self.config,
                request: &self.request,
                is_namespaced: &|_| Some(true),
                apis: self.apis,
            }
        }

        fn render(&self, memo: &mut Memo, heads: &mut Heads, answer: [&str; 2], at: Instant) {
            let source = RenderedSource {
                manifests: vec![json!({"kind": answer[1]}).to_string()],
                revision: "abc".into(),
                source_type: answer[0].into(),
                ..RenderedSource::default()
            };
            let answer = Rendered {
                sources: vec![source],
                ..Rendered::default()
            };
            let render = memo.handle_rendered(&self.subject(), &answer).unwrap();
            memo.handle_asked(&self.subject(), Some(&render), heads, at);
        }
    }

    /// Whether a render that is `minutes` old serves, when another has just found the same commit.
    fn serves(answers: &[[&str; 2]], minutes: u64, edit: impl FnOnce(&mut Terms)) -> bool {
        let (app, config) = (application(json!({})), Config::new("argocd"));
        let mut terms = Terms {
            scope: Scope::of(&app, &definitions(), &config).unwrap(),
            request: Request {
                sources: app.spec.effective_sources().into_owned(),
                revisions: vec![String::new()],
                local_manifests: Vec::new(),
                freshness: Freshness::Cached,
                purpose: Purpose::Resync,
            },
            apis: Digest::default(),
            app,
            config,
        };
        let (mut memo, mut heads, start) = (Memo::default(), Heads::default(), Instant::now());
        (answers.iter()).for_each(|it| terms.render(&mut memo, &mut heads, *it, start));
        edit(&mut terms);
        let now = start + Duration::from_secs(60 * minutes);
        terms.render(&mut Memo::default(), &mut heads, answers[0], now);
        memo.reuse_render(&terms.subject(), &mut heads, now)
            .is_some()
    }

    #[test]
    fn a_render_serves_for_as_long_as_its_tool_can_be_trusted_to_repeat_it() {
        for (tool, minutes, expected) in [
            ("Directory", 719, true),
            ("Directory", 1_440, false),
            ("Helm", 29, true),
            ("Kustomize", 60, false),
            ("Plugin", 1, false),
        ] {
            assert_eq!(serves(&[[tool, "A"]], minutes, |_| {}), expected, "{tool}");
        }
        assert!(!serves(&[["Helm", "A"], ["Helm", "B"]], 1, |_| {}));
    }

    #[test]
    fn whatever_else_can_change_a_render_has_it_made_again() {
        let edits: [fn(&mut Terms); 8] = [
            |it| it.apis = Digest::of(b"a new CRD"),
            |it| it.request.freshness = Freshness::Hard,
            |it| it.request.purpose = Purpose::Requested,
            |it| it.request.sources[0].path = "other".into(),
            |it| it.app.spec.destination.namespace = "other".into(),
            |it| it.config.resync.period = None,
            |it| {
                Arc::get_mut(&mut it.scope.definitions)
                    .unwrap()
                    .repositories_serial += 1
            },
            |it| {
                let definitions = Arc::get_mut(&mut it.scope.definitions).unwrap();
                definitions.render_cache_life = Duration::from_secs(600);
            },
        ];
        for (index, edit) in edits.into_iter().enumerate() {
            assert!(!serves(&[["Helm", "A"]], 2, edit), "{index}");
        }
    }
}
