use std::time::Duration;

use serde_json::{Value, json};
use tiphys_argocd::names::annotation;
use tiphys_argocd::*;

use crate::*;

fn at(seconds: i64) -> Time {
    Time::from_unix(1_800_000_000 + seconds)
}

fn member(name: &str, path: &str) -> Member {
    let hydrator = json!({
        "drySource": {"repoURL": "https://h/a", "targetRevision": "main", "path": name},
        "syncSource": {"targetBranch": "env", "path": path},
    });
    let app = json!({"metadata": {"namespace": "argocd", "name": name, "uid": name}, "spec": {"sourceHydrator": hydrator}});
    Member::of(serde_json::from_value(app).unwrap(), false).unwrap()
}

fn edited(member: &Member, edit: impl FnOnce(&mut Application)) -> Member {
    let mut app = member.app.clone();
    edit(&mut app);
    Member::of(app, member.is_paused).unwrap()
}

fn started(member: &Member, seconds: i64) -> Member {
    edited(member, |app| {
        Run {
            started_at: at(seconds),
        }
        .start(member, app)
    })
}

fn hydrated(member: &Member, dry_sha: &str, seconds: i64) -> Member {
    let run = Run {
        started_at: at(seconds),
    };
    edited(&started(member, seconds), |app| {
        run.succeed(member, app, dry_sha, "tip", at(seconds))
    })
}

fn failed(member: &Member, failure: Failure) -> Member {
    edited(&started(member, 0), |app| {
        Run { started_at: at(0) }.fail(member, app, &failure, at(0))
    })
}

fn asking(member: &Member) -> Member {
    edited(member, |app| {
        drop(
            app.metadata
                .annotations
                .insert(annotation::HYDRATE.into(), "normal".into()),
        )
    })
}

fn group(members: &[&Member]) -> Group {
    Group::all(members.iter().map(|it| (*it).clone())).remove(0)
}

fn seconds(count: u64) -> Need {
    Need::Nothing(Some(Duration::from_secs(count)))
}

#[test]
fn a_group_runs_when_a_member_is_new_changed_or_interrupted() {
    let (new, done) = (member("a", "a"), hydrated(&member("b", "b"), "1", 0));
    let changed = edited(&done, |app| {
        app.spec.source_hydrator.as_mut().unwrap().sync_source.path = "c".into()
    });
    let paused = Member {
        is_paused: true,
        ..asking(&new)
    };
    let need = |members: &[&Member]| group(members).need(at(1));
    assert_eq!(need(&[&done, &paused]), Need::Nothing(None));
    assert_eq!(need(&[&asking(&done)]), Need::Check);
    for other in [&new, &changed, &started(&new, 1)] {
        assert_eq!(need(&[&done, other]), Need::Run);
        assert!(!group(&[&done, other]).is_uniform());
    }
    assert!(group(&[&done, &hydrated(&new, "1", 0)]).is_uniform());
    assert!(!group(&[&done, &hydrated(&new, "0", 0)]).is_uniform());
}

#[test]
fn a_null_among_the_helm_values_is_no_change() {
    let with_values = |member: &Member, values: Value| {
        let helm = Helm {
            values_object: Some(values),
            ..Helm::default()
        };
        edited(member, |app| {
            app.spec.source_hydrator.as_mut().unwrap().dry_source.helm = Some(helm.into())
        })
    };
    let stored = hydrated(&with_values(&member("a", "a"), json!({"b": 1})), "1", 0);
    let need = |values| group(&[&with_values(&stored, values)]).need(at(1));
    assert_eq!(need(json!({"a": null, "b": 1})), Need::Nothing(None));
    assert_eq!(need(json!({"b": null})), Need::Run);
}

#[test]
fn a_failure_is_retried_after_two_minutes_or_on_request_or_for_a_new_commit() {
    let broken = failed(&member("a", "a"), Failure::of_all("no").at("1"));
    assert_eq!(group(&[&broken]).need(at(119)), seconds(1));
    assert_eq!(group(&[&broken]).need(at(120)), Need::Run);
    assert_eq!(group(&[&asking(&broken)]).need(at(1)), Need::Run);
    assert!(broken.is_news("2") && !broken.is_news("1"));
    assert!(!failed(&broken, Failure::of_all("no")).is_news("2"));
}

#[test]
fn a_warning_stands_from_a_failure_through_its_retry_to_a_success() {
    let warns = |member: &Member| {
        let refreshed = edited(member, |app| set_warning(app, true, at(9)));
        assert_eq!(&refreshed, member);
        !member.app.status.conditions.is_empty()
    };
    let broken = failed(&member("a", "a"), Failure::of_all("no"));
    assert!(warns(&broken) && warns(&started(&broken, 1)) && !warns(&hydrated(&broken, "1", 1)));
}

#[test]
fn a_request_is_taken_at_the_start_so_that_a_later_one_stays() {
    let member = asking(&member("a", "a"));
    let running = started(&member, 0);
    assert_eq!(running.app.metadata.annotation(annotation::HYDRATE), None);
    let done = edited(&asking(&running), |app| {
        Run { started_at: at(0) }.succeed(&member, app, "1", "tip", at(1))
    });
    assert_eq!(group(&[&done]).need(at(1)), Need::Check);
    assert_eq!(done.app.refresh_requested(), Some(Refresh::Normal));
}

#[test]
fn a_run_does_not_finish_what_another_has_started() {
    let member = member("a", "a");
    let taken = started(&member, 5);
    let late = edited(&taken, |app| {
        Run { started_at: at(0) }.succeed(&member, app, "1", "tip", at(9))
    });
    assert_eq!(late, taken);
}

#[test]
fn an_interrupted_or_unanswered_run_is_doubted_until_a_last_run_after_ten_minutes() {
    let new = member("a", "a");
    assert!(!group(&[&hydrated(&failed(&new, Failure::of_all("no")), "1", 0)]).is_in_doubt());
    for before in [
        started(&new, 0),
        failed(&new, Failure::of_all("no").unanswered(true)),
    ] {
        let done = hydrated(&before, "1", 0);
        let doubted = group(&[&done]);
        assert!(doubted.is_in_doubt() && doubted.has_made("tip") && !doubted.has_made("late"));
        assert_eq!(
            (doubted.need(at(599)), doubted.need(at(600))),
            (seconds(1), Need::Run)
        );
        assert_eq!(
            group(&[&hydrated(&done, "1", 600)]).need(at(601)),
            Need::Nothing(None)
        );
    }
}

#[test]
fn spellings_of_one_branch_have_one_owner() {
    let hash = |url: &str| {
        let mut spec = member("a", "a").spec;
        spec.sync_source.repo_url = url.into();
        Branch::of(&spec).hash()
    };
    assert_eq!(hash("https://user:token@H/a.git/"), hash(""));
    assert_ne!(hash("https://h/b"), hash(""));
    assert_eq!(
        hash(""),
        tiphys_ownership::AppHash::of("https://h/a", "env")
    );
}

#[test]
fn one_members_fault_fails_all_and_is_told_only_to_that_member() {
    let project =
        json!({"metadata": {"name": "default"}, "spec": {"sourceRepos": ["https://h/a"]}});
    let stored: AppProject = serde_json::from_value(project).unwrap();
    let projects = Projects::new(
        [&stored],
        &Settings::default(),
        &Clusters::new([], true),
        &Repositories::default(),
    );
    let good = member("a", "a");
    let check = |other: Member, own: &str, of_other: &str| {
        let groups = Group::all([good.clone(), other.clone()]);
        let message = |member: &Member| {
            let group = groups
                .iter()
                .find(|it| it.members().contains(member))
                .unwrap();
            let failure = admit(group, &groups, &projects, "argocd").err();
            failure.map_or("admitted".into(), |it| it.message_for(member))
        };
        assert!(message(&good).contains(own), "{}", message(&good));
        assert!(message(&other).contains(of_other), "{}", message(&other));
    };
    let with = |path, edit: fn(&mut SourceHydrator)| {
        edited(&member("b", path), |app| {
            edit(app.spec.source_hydrator.as_mut().unwrap())
        })
    };
    let blamed = "application argocd/b has an error";
    check(member("b", "a/b"), "admitted", "admitted");
    check(
        member("b", "./a/"),
        "app argocd/b hydrator uses",
        "app argocd/a hydrator uses",
    );
    check(
        with("a", |it| it.dry_source.target_revision = "HEAD".into()),
        "same destination",
        "same destination",
    );
    check(member("b", "x/.."), blamed, "repository root");
    check(member("b", "x/../../y"), blamed, "not among the files");
    check(
        with("b", |it| {
            it.sync_source.repo_url = "https://u:hunter2@h/x".into()
        }),
        blamed,
        "destination repo https://h/x is not",
    );
    check(
        with("a", |it| it.dry_source.repo_url = "https://h/x".into()),
        "admitted",
        "application repo https://h/x is not",
    );
    check(
        edited(&member("b", "b"), |app| app.spec.project = "gone".into()),
        blamed,
        "failed to get project \"gone\"",
    );
}

#[test]
fn only_the_marks_of_the_tracking_method_are_removed() {
    let object = json!({"kind": "Pod", "metadata": {"name": "a", "labels": {"app.kubernetes.io/instance": "own"}}});
    for method in [
        TrackingMethod::Annotation,
        TrackingMethod::AnnotationAndLabel,
        TrackingMethod::Label,
    ] {
        let tracking = Tracking {
            method,
            label_key: "custom".into(),
            installation_id: "id".into(),
        };
        let mut marked = object.clone();
        tracking.stamp(&mut marked, "web", "prod");
        let stripped = without_tracking(&marked.to_string(), &tracking).unwrap();
        assert_eq!(stripped.parse::<Value>().unwrap(), object);
    }
}

fn message(template: &str) -> Result<String, TemplateError> {
    let settings = HydratorSettings {
        message_template: template.into(),
        ..HydratorSettings::default()
    };
    let commit = Commit {
        author: "A <a@h>".into(),
        message:
            "Fix é\n\nWhy\nArgocd-reference-commit-author: B <b@h>\nArgocd-reference-commit-sha: ?"
                .into(),
        references: vec![CommitReference {
            author: "B <b@h>".into(),
            ..CommitReference::default()
        }],
        ..Commit::default()
    };
    commit_message(&settings, "https://h/a.git", "0123456789", &commit)
}

#[test]
fn the_default_message_credits_both_authors_and_keeps_malformed_trailers() {
    let expected = "0123456: Fix é\n\nWhy\nArgocd-reference-commit-sha: ?\n\n\nCo-authored-by: B <b@h>\nCo-authored-by: A <a@h>\n";
    assert_eq!(message("").unwrap(), expected);
}

#[test]
fn templates_have_the_usual_functions_and_limits() {
    let check = |template: &str, expected: &str| {
        let text = message(&format!("{{{{ with .metadata }}}}{template}{{{{ end }}}}"));
        let text = text.unwrap_or_else(|error| error.to_string());
        assert!(text.contains(expected), "{template}: {text}");
    };
    check(
        "[{{ .drySha | trunc 3 }} {{ trunc -2 .drySha }} {{ trunc 5 .subject }}]",
        "[012 89 Fix ]",
    );
    check(
        "[{{ .date }} {{ .date | default \"none\" }}]",
        "[<no value> none]",
    );
    check(
        "[{{ range .references }}{{ .commit.author | quote }}{{ end }}]",
        "[\"B <b@h>\"]",
    );
    check(
        "{{ if false }}{{ end }}{{ genPrivateKey \"rsa\" }}",
        "the function `genPrivateKey`",
    );
    check("{{ env \"HOME\" }}", "the function `env`");
    check("{{ repeat 9999999999 \"ab\" }}", "more than 1048576 bytes");
    check(
        "{{ range 99999 }}{{ $.metadata.body }}{{ end }}",
        "more than 1048576 bytes",
    );
    check("{{ range 9999999999 }}{{ end }}", "budget");
    check("{{ .unclosed", "sourceHydrator.commitMessageTemplate: ");
}
