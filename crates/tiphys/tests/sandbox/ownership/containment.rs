//! What is broken gets a condition, deletes nothing, and harms nothing else.

use tiphys_sandbox::fleet::Fleet;
use tiphys_sandbox::{Argo, Controller, Result, Value, json};

use crate::support::tiphys;

/// Applications `c0-0`, `c0-1` and `c1-0`, Synced, that prune by themselves even down to nothing.
fn synced(name: &str, args: &[&str]) -> Result<(Argo, Fleet, Controller)> {
    let argo = Argo::on_shared_hub(name)?;
    let fleet = Fleet::automated(&argo, &[2, 1])?;
    for name in fleet.applications() {
        argo.applications().patch(
            &name,
            &json!({"spec": {"syncPolicy": {"automated": {"allowEmpty": true}}}}),
        )?;
    }
    let controller = argo
        .controller(&tiphys())
        .args(args.iter().copied())
        .start()?;
    argo.wait_all("Synced", Argo::is_synced)?;
    Ok((argo, fleet, controller))
}

/// Refreshes the Application, and waits for a condition of type `kind` whose message has `text`.
fn wait_for_condition(argo: &Argo, name: &str, kind: &str, text: &str) -> Result<Value> {
    argo.request_refresh(name)?;
    argo.applications().wait(
        name,
        &format!("reporting a {kind} about {text:?}"),
        |application| {
            let mut conditions = application["status"]["conditions"]
                .as_array()
                .into_iter()
                .flatten();
            conditions.any(|each| {
                each["type"] == kind
                    && each["message"]
                        .as_str()
                        .is_some_and(|message| message.contains(text))
            })
        },
    )
}

/// Shows that `name` still follows Git.
fn deploy_a_commit(fleet: &Fleet, name: &str, value: &str) -> Result<()> {
    let revision = fleet.commit(value)?;
    fleet.argo().request_refresh(name)?;
    fleet.argo().applications().wait(
        name,
        "Synced to the new commit, with no condition",
        |application| {
            let status = &application["status"];
            Argo::is_synced(application)
                && status["sync"]["revision"] == *revision
                && status["conditions"].is_null()
        },
    )?;
    Ok(())
}

#[track_caller]
fn assert_nothing_deleted(fleet: &Fleet) -> Result<()> {
    let prefix = fleet.namespace("");
    let deletes =
        fleet.argo().hub().audit().events(|event| {
            event.verb.starts_with("delete") && event.namespace.starts_with(&prefix)
        })?;
    assert_eq!(deletes, []);
    Ok(())
}

#[test]
fn a_broken_commit_gives_a_condition_and_deletes_nothing() -> Result<()> {
    let (argo, fleet, _controller) = synced("broken", &["--repo-error-grace-period-seconds=0"])?;
    fleet.repo().remove("1/map.json")?;
    fleet.repo().commit([(
        "1/broken.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata: [name: {\n",
    )])?;
    let broken = wait_for_condition(&argo, "c0-1", "ComparisonError", "broken.yaml")?;
    assert_eq!(broken["status"]["sync"]["status"], "Unknown");
    let synced = argo.sync("c0-1", &json!({"prune": true}))?;
    assert_eq!(synced["status"]["operationState"]["phase"], "Error");
    deploy_a_commit(&fleet, "c0-0", "beside")?;

    fleet.repo().remove("1/broken.yaml")?;
    deploy_a_commit(&fleet, "c0-1", "mended")?;
    assert_nothing_deleted(&fleet)
}

#[test]
fn an_unreachable_repo_server_gives_a_condition_and_deletes_nothing() -> Result<()> {
    let (argo, fleet, _controller) = synced("no-repo", &["--repo-error-grace-period-seconds=0"])?;
    argo.repo_server()?.process().kill();
    let failed = wait_for_condition(&argo, "c0-0", "ComparisonError", "Unavailable")?;
    assert_eq!(failed["status"]["sync"]["status"], "Unknown");

    argo.repo_server()?.process().restart()?;
    deploy_a_commit(&fleet, "c0-0", "back")?;
    assert_nothing_deleted(&fleet)
}

#[test]
fn a_users_sync_shows_while_the_repo_server_hangs() -> Result<()> {
    let (argo, fleet, _controller) = synced("slow-repo", &[])?;
    argo.repo_server()?.process().pause();
    // The edit makes a refresh due, which comes before the sync's first step.
    let request = json!({
        "spec": {"source": {"targetRevision": "HEAD"}},
        "operation": {"sync": {}, "initiatedBy": {"username": "ada"}},
    });
    argo.applications().patch("c0-0", &request)?;
    let wait_for_phase = |phase: &str| {
        argo.applications().wait("c0-0", phase, |application| {
            let state = &application["status"]["operationState"];
            state["operation"]["initiatedBy"]["username"] == "ada" && state["phase"] == phase
        })
    };
    let begun = wait_for_phase("Running")?;
    let compared = &begun["status"]["sync"]["comparedTo"]["source"];
    assert_ne!(compared, &begun["spec"]["source"]);

    argo.repo_server()?.process().resume();
    let status = &wait_for_phase("Succeeded")?["status"];
    let deployed = &status["operationState"]["syncResult"]["revision"];
    assert_eq!(deployed, &begun["status"]["sync"]["revision"]);
    assert_nothing_deleted(&fleet)
}

#[test]
fn an_unreachable_cluster_gives_a_condition_and_deletes_nothing() -> Result<()> {
    let (argo, fleet, _controller) = synced("no-cluster", &[])?;
    let cluster = fleet.destination("c0")?;
    cluster.link.cut();
    let failed = wait_for_condition(
        &argo,
        "c0-0",
        "ComparisonError",
        &cluster.link.address().to_string(),
    )?;
    assert_eq!(failed["status"]["sync"]["status"], "Unknown");
    deploy_a_commit(&fleet, "c1-0", "beside")?;

    cluster.link.restore();
    argo.wait_synced("c0-0")?;
    deploy_a_commit(&fleet, "c0-0", "back")?;
    assert_nothing_deleted(&fleet)
}

#[test]
fn a_malformed_or_poisonous_application_or_secret_harms_only_itself() -> Result<()> {
    let (argo, fleet, controller) = synced("malformed", &[])?;
    let (server, namespace) = (&fleet.destination("c0")?.server, fleet.namespace("c0"));
    let endless =
        json!([{"kind": "ConfigMap", "jqPathExpressions": ["def f: f; f", ".data | repeat(.)"]}]);
    for (name, spec, kind, text) in [
        (
            "no-project",
            json!({"project": "absent"}),
            "InvalidSpecError",
            "absent",
        ),
        (
            "no-source",
            json!({"source": null}),
            "InvalidSpecError",
            "source",
        ),
        (
            "no-cluster",
            json!({"destination": {"server": null, "name": "absent"}}),
            "InvalidSpecError",
            "absent",
        ),
        (
            "two-clusters",
            json!({"destination": {"name": "c0"}}),
            "InvalidSpecError",
            "both name and server",
        ),
        (
            "no-folder",
            json!({"source": {"path": "absent"}}),
            "ComparisonError",
            "absent",
        ),
    ] {
        argo.application(name, fleet.repo(), "0", server, &namespace)
            .with(&json!({"spec": spec}))
            .create()?;
        wait_for_condition(&argo, name, kind, text)?;
    }
    argo.applications()
        .patch("c0-1", &json!({"spec": {"ignoreDifferences": endless}}))?;
    argo.refresh("c0-1")?;

    argo.secrets().patch(
        "c1",
        &json!({"stringData": {"config": "{\"bearerToken\": \"hunter2"}}),
    )?;
    let application = wait_for_condition(&argo, "c1-0", "InvalidSpecError", "c1")?;
    assert!(!format!("{application}{}", controller.log()).contains("hunter2"));

    deploy_a_commit(&fleet, "c0-0", "beside")?;
    assert!(controller.is_running());
    assert_nothing_deleted(&fleet)
}
