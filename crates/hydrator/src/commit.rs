//! What goes into a hydrated commit.

use gotmpl::Value as Data;
use serde_json::Value;
use tiphys_argocd::names::annotation;
use tiphys_argocd::{Commit, CommitReference, HydratorSettings, Tracking, TrackingMethod};
use tiphys_object::Manifest;

use crate::template::{self, TemplateError};

const TRAILER: &str = "Argocd-reference-commit-";

/// From Argo CD 3.5 on the commit-server has no template of its own.
const README: &str = "# Hydrated manifests

These files are generated. To render them yourself:

```shell
git clone {{ .RepoURL }}
# In the new clone:
git checkout {{ .DrySHA }}
{{ range .Commands }}{{ . }}
{{ end }}```
";

pub fn readme_template(settings: &HydratorSettings) -> &str {
    match settings.readme_template.as_str() {
        "" => README,
        own => own,
    }
}

/// The repo-server marks whatever it renders. The marks belong to the render that is synced.
pub fn without_tracking(manifest: &str, tracking: &Tracking) -> serde_json::Result<String> {
    let mut object: Value = serde_json::from_str(manifest)?;
    let mut remove = |map, key| {
        let was_there = object.remove_at(&["metadata", map, key]).is_some();
        if was_there
            && object["metadata"][map]
                .as_object()
                .is_some_and(|it| it.is_empty())
        {
            object.remove_at(&["metadata", map]);
        }
    };
    if tracking.method != TrackingMethod::Label {
        remove("annotations", annotation::TRACKING_ID);
        remove("annotations", annotation::INSTALLATION_ID);
    }
    if tracking.method != TrackingMethod::Annotation {
        remove("labels", &tracking.label_key);
    }
    Ok(object.to_string())
}

pub fn commit_message(
    settings: &HydratorSettings,
    repo_url: &str,
    dry_sha: &str,
    dry: &Commit,
) -> Result<String, TemplateError> {
    let (subject, body) = dry.message.split_once("\n\n").unwrap_or((&dry.message, ""));
    let kept = body
        .lines()
        .filter(|line| !is_reference(line, &dry.references));
    let body: String = kept.flat_map(|line| [line, "\n"]).collect();
    if settings.message_template.is_empty() {
        return Ok(default_message(dry_sha, subject, &body, dry));
    }
    let reference = |it: &CommitReference| {
        let commit = [
            ("author", &it.author),
            ("date", &it.date),
            ("subject", &it.subject),
            ("body", &it.body),
            ("sha", &it.sha),
            ("repoUrl", &it.repo_url),
        ];
        map([(
            "commit",
            map(commit.map(|(name, value)| (name, text(value)))),
        )])
    };
    let metadata = map([
        ("repoURL", text(repo_url)),
        ("drySha", text(dry_sha)),
        ("author", text(&dry.author)),
        (
            "date",
            text(&dry.date.map(|it| it.to_string()).unwrap_or_default()),
        ),
        ("subject", text(subject)),
        ("body", text(&body)),
        (
            "references",
            Data::List(dry.references.iter().map(reference).collect()),
        ),
    ]);
    template::render(&settings.message_template, &map([("metadata", metadata)]))
}

fn default_message(dry_sha: &str, subject: &str, body: &str, dry: &Commit) -> String {
    let mut message = format!("{}: {subject}", dry_sha.get(..7).unwrap_or(dry_sha));
    if !body.is_empty() {
        message += &format!("\n\n{body}");
    }
    message.push('\n');
    let authors = dry
        .references
        .iter()
        .map(|it| &it.author)
        .chain([&dry.author]);
    for author in authors.filter(|author| !author.is_empty()) {
        message += &format!("\nCo-authored-by: {author}");
    }
    message + "\n"
}

/// Whether the repo-server took this line for part of a reference. It skips malformed ones.
fn is_reference(line: &str, references: &[CommitReference]) -> bool {
    let Some((key, _)) = line
        .strip_prefix(TRAILER)
        .and_then(|rest| rest.split_once(": "))
    else {
        return false;
    };
    references.iter().any(|it| match key {
        "author" => !it.author.is_empty(),
        "body" => !it.body.is_empty(),
        "date" => !it.date.is_empty(),
        "repourl" => !it.repo_url.is_empty(),
        "sha" => !it.sha.is_empty(),
        "subject" => !it.subject.is_empty(),
        _ => false,
    })
}

fn text(text: &str) -> Data {
    Data::String(text.into())
}

/// Empty members are absent, as in stock.
fn map<const N: usize>(members: [(&str, Data); N]) -> Data {
    let present = members.into_iter().filter(|(_, value)| value.is_truthy());
    Data::Map(std::sync::Arc::new(
        present.map(|(name, value)| (name.into(), value)).collect(),
    ))
}
