//! Which commits must be signed, and whether the repo-server's reply proves that they are.
//!
//! A repo-server that does not know these rules skips them without a word. So the policy is chosen
//! here as well, and a source passes only on evidence in the reply that rendered it.

use serde::Serialize;

use super::{ProjectSpec, signature};
use crate::wire::open;
use crate::{Glob, Source, normalize_url};

/// The repo-server's name for the check of a Git source's signatures.
const GPG_CHECK: &str = "GIT/GPG";

open! {
    pub struct SourceIntegrity {
        omit_empty {
            git: Option<GitIntegrity>,
        }
    }

    pub struct GitIntegrity {
        always {
            policies: Vec<GitPolicy>,
        }
    }

    pub struct GitPolicy {
        always {
            repos: Vec<RepoPattern>,
            gpg: GpgPolicy,
        }
    }

    pub struct RepoPattern {
        always {
            /// A glob. A leading `!` excludes.
            url: String,
        }
    }

    pub struct GpgPolicy {
        always {
            /// `none`, `head` or `strict`.
            mode: String,
            keys: Vec<String>,
        }
    }
}

/// A project's effective rules.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Integrity {
    pub policies: Vec<GitPolicy>,
    /// They stand for `signatureKeys`, which also refuses the sources that cannot be signed.
    covers_every_source: bool,
}

/// What the repo-server said of one source's signatures.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Evidence {
    /// The output of `git verify-commit`.
    pub verify_result: String,
    /// The checks that it made, from Argo CD 3.5 on.
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Check {
    pub name: String,
    pub problems: Vec<String>,
}

/// What the rules ask of one source.
enum Demand<'a> {
    Nothing,
    /// Its commit or tag is signed with one of these keys.
    Head(&'a [String]),
    /// So is its history, which only the repo-server can tell.
    History,
}

impl Integrity {
    pub(super) fn of(spec: &ProjectSpec, gpg_enabled: bool) -> Option<Self> {
        if let Some(git) = spec.source_integrity.iter().flat_map(|it| &it.git).next() {
            return Some(Self {
                policies: git.policies.clone(),
                covers_every_source: false,
            });
        }
        let keys = Vec::from_iter(spec.signature_keys.iter().map(|key| key.key_id.clone()));
        (gpg_enabled && !keys.is_empty()).then(|| Self {
            policies: vec![GitPolicy {
                repos: vec![RepoPattern {
                    url: "*".into(),
                    ..RepoPattern::default()
                }],
                gpg: GpgPolicy {
                    mode: "head".into(),
                    keys,
                    ..GpgPolicy::default()
                },
                ..GitPolicy::default()
            }],
            covers_every_source: true,
        })
    }

    /// Why manifests that come from no repository may not stand in for `sources`.
    pub fn refuse_local_manifests(&self, sources: &[Source]) -> Option<&'static str> {
        if self.covers_every_source {
            return Some("Cannot use local manifests when signature verification is required");
        }
        let mut git = sources.iter().filter(|source| source.is_git());
        git.any(|source| !matches!(self.demand_on(&source.repo_url), Ok(Demand::Nothing)))
            .then_some("Cannot use local manifests when source integrity is enforced")
    }

    /// Whether only a repo-server that knows `sourceIntegrity` can judge `source`.
    pub fn needs_history_of(&self, source: &Source) -> bool {
        matches!(self.demand(source), Ok(Demand::History))
    }

    /// One message for each source that may not be deployed. `replies` holds each source's
    /// resolved revision and evidence.
    pub fn problems<'a>(
        &self,
        sources: &[Source],
        replies: impl IntoIterator<Item = (&'a str, &'a Evidence)>,
    ) -> Vec<String> {
        let judge = |(index, (source, (revision, evidence))): (usize, (&Source, _))| {
            let prefix = match (sources.len(), source.name.as_str()) {
                (1, _) => String::new(),
                (count, "") => format!("source {} of {count}: ", index + 1),
                (_, name) => format!("source {name}: "),
            };
            self.judge(source, revision, evidence, &prefix).err()
        };
        sources
            .iter()
            .zip(replies)
            .enumerate()
            .filter_map(judge)
            .collect()
    }

    fn judge(
        &self,
        source: &Source,
        revision: &str,
        evidence: &Evidence,
        prefix: &str,
    ) -> Result<(), String> {
        let lines = evidence.checks.iter().flat_map(|Check { name, problems }| {
            problems
                .iter()
                .map(move |problem| format!("{name}: {prefix}{problem}"))
        });
        let lines = Vec::from_iter(lines);
        if !lines.is_empty() {
            return Err(lines.join("\n"));
        }
        let ours = |problem: String| match self.covers_every_source {
            true => problem,
            false => format!("{GPG_CHECK}: {prefix}{problem}"),
        };
        match self.demand(source).map_err(ours)? {
            Demand::Nothing => Ok(()),
            _ if evidence.checks.iter().any(|check| check.name == GPG_CHECK) => Ok(()),
            Demand::Head(keys) => signature::check(
                keys.iter().map(String::as_str),
                revision,
                &evidence.verify_result,
            )
            .map_err(|error| ours(error.to_string())),
            Demand::History => Err(ours(format!(
                "sourceIntegrity has mode strict, and the repo-server did not verify the history of \
                 revision {revision}. That takes Argo CD 3.5 or later with GPG enabled, and a policy \
                 that matches the repository's URL as written"
            ))),
        }
    }

    /// The repo-server checks out only a Git source with a path.
    fn demand(&self, source: &Source) -> Result<Demand<'_>, String> {
        let only_lends_files = source.path.is_empty() && !source.reference.is_empty();
        match self.covers_every_source || (source.is_git() && !only_lends_files) {
            true => self.demand_on(&source.repo_url),
            false => Ok(Demand::Nothing),
        }
    }

    fn demand_on(&self, url: &str) -> Result<Demand<'_>, String> {
        // The repo-server compares URLs as written, so another spelling would escape every policy.
        let mut chosen = self.matching(url, str::to_owned)?;
        if chosen.is_empty() {
            chosen = self.matching(url, |it| normalize_url(it.trim_end_matches('/')))?;
        }
        match chosen[..] {
            [] => Ok(Demand::Nothing),
            [GitPolicy { gpg, .. }] => match gpg.mode.as_str() {
                "none" => Ok(Demand::Nothing),
                "head" => Ok(Demand::Head(&gpg.keys)),
                "strict" => Ok(Demand::History),
                mode => Err(format!(
                    "sourceIntegrity has the unknown mode {mode:?}: use none, head or strict"
                )),
            },
            _ => Err(format!(
                "{} policies of sourceIntegrity match this repository: leave only one",
                chosen.len()
            )),
        }
    }

    fn matching(&self, url: &str, spell: fn(&str) -> String) -> Result<Vec<&GitPolicy>, String> {
        let url = spell(url);
        let mut matching = Vec::new();
        for policy in &self.policies {
            let (mut is_included, mut is_excluded) = (false, false);
            for RepoPattern { url: pattern, .. } in &policy.repos {
                let excluded = pattern.strip_prefix('!');
                let glob = Glob::new(&spell(excluded.unwrap_or(pattern)));
                if let Some(error) = glob.error() {
                    return Err(format!(
                        "sourceIntegrity has the malformed pattern {pattern:?}: {error}"
                    ));
                }
                match excluded {
                    Some(_) => is_excluded |= glob.matches(&url),
                    None => is_included |= glob.matches(&url),
                }
            }
            matching.extend((is_included && !is_excluded).then_some(policy));
        }
        Ok(matching)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const KEY: &str = "0123456789ABCDEF";

    fn rules(policies: &[(&[&str], &str)]) -> Integrity {
        let policy = |(urls, mode): &(&[&str], &str)| {
            let repos = Vec::from_iter(urls.iter().map(|url| json!({"url": url})));
            json!({"repos": repos, "gpg": {"mode": mode, "keys": [KEY]}})
        };
        let policies = Vec::from_iter(policies.iter().map(policy));
        let spec = json!({"sourceIntegrity": {"git": {"policies": policies}}, "signatureKeys": [{"keyID": "x"}]});
        Integrity::of(&serde_json::from_value(spec).unwrap(), false).unwrap()
    }

    fn signed() -> Evidence {
        Evidence {
            verify_result: format!(
                "gpg: Signature made Fri Jan  2 03:04:05 2026 UTC\ngpg: using RSA key {KEY}\n\
                 gpg: Good signature from \"A\" [ultimate]\n"
            ),
            checks: Vec::new(),
        }
    }

    fn checked(name: &str, problems: &[&str]) -> Evidence {
        let problems = problems.iter().map(|it| it.to_string()).collect();
        Evidence {
            checks: vec![Check {
                name: name.into(),
                problems,
            }],
            ..Evidence::default()
        }
    }

    #[track_caller]
    fn check(rules: &Integrity, source: Value, evidence: &Evidence, refusal: Option<&str>) {
        let problems = rules.problems(
            &[serde_json::from_value(source).unwrap()],
            [("abc", evidence)],
        );
        match refusal {
            Some(part) => assert!(problems.concat().contains(part), "{problems:?}"),
            None => assert_eq!(problems, [""; 0]),
        }
    }

    fn git(url: &str) -> Value {
        json!({"repoURL": url, "path": "."})
    }

    #[test]
    fn a_source_passes_only_on_evidence() {
        let (head, strict) = (rules(&[(&["*"], "head")]), rules(&[(&["*"], "strict")]));
        let silence = Evidence::default();
        check(&head, git("a"), &silence, Some("is not signed"));
        check(&head, git("a"), &signed(), None);
        check(&head, git("a"), &checked(GPG_CHECK, &[]), None);
        check(
            &head,
            git("a"),
            &checked("OTHER", &[]),
            Some("is not signed"),
        );
        check(
            &strict,
            git("a"),
            &signed(),
            Some("did not verify the history"),
        );
        check(&strict, git("a"), &checked(GPG_CHECK, &[]), None);
        check(
            &rules(&[]),
            git("a"),
            &checked("NEW", &["bad"]),
            Some("NEW: bad"),
        );
    }

    #[test]
    fn one_policy_applies_however_the_url_is_spelt() {
        let silence = Evidence::default();
        let org = rules(&[(&["https://h/org/*", "!https://h/org/free"], "head")]);
        check(&org, git("https://h/org/a/b"), &silence, Some("not signed"));
        check(&org, git("https://h/org/free"), &silence, None);
        check(&org, git("https://h/other"), &silence, None);
        let exact = rules(&[(&["https://h/a"], "head")]);
        check(
            &exact,
            git("https://H/a.git/"),
            &silence,
            Some("not signed"),
        );
        check(&rules(&[(&["*"], "none")]), git("a"), &silence, None);
        let both = rules(&[(&["*"], "none"), (&["a"], "head")]);
        check(&both, git("a"), &signed(), Some("2 policies"));
        check(
            &rules(&[(&["*"], "tail")]),
            git("a"),
            &signed(),
            Some("unknown mode"),
        );
        check(
            &rules(&[(&["[a"], "head")]),
            git("b"),
            &signed(),
            Some("malformed"),
        );
    }

    #[test]
    fn only_signature_keys_refuse_what_cannot_be_signed() {
        let spec = serde_json::from_value(json!({"signatureKeys": [{"keyID": KEY}]})).unwrap();
        assert_eq!(Integrity::of(&spec, false), None);
        let (keys, head) = (
            Integrity::of(&spec, true).unwrap(),
            rules(&[(&["*"], "head")]),
        );
        for source in [
            json!({"chart": "c"}),
            json!({"repoURL": "oci://a", "path": "."}),
            json!({"ref": "r"}),
        ] {
            check(&head, source.clone(), &Evidence::default(), None);
            check(&keys, source, &Evidence::default(), Some("is not signed"));
        }
    }

    #[test]
    fn problems_name_their_source_and_local_manifests_are_refused() {
        let head = rules(&[(&["a"], "head")]);
        let sources: Vec<Source> =
            serde_json::from_value(json!([git("b"), {"name": "web", "repoURL": "a"}])).unwrap();
        let bad = checked(GPG_CHECK, &["x", "y"]);
        assert_eq!(
            head.problems(&sources, [("1", &bad), ("2", &bad)]),
            [
                "GIT/GPG: source 1 of 2: x\nGIT/GPG: source 1 of 2: y",
                "GIT/GPG: source web: x\nGIT/GPG: source web: y"
            ]
        );
        assert!(head.refuse_local_manifests(&sources).is_some());
        assert!(head.refuse_local_manifests(&sources[..1]).is_none());
    }
}
