use tiphys_sandbox::*;

use super::stock;
use crate::support::{config_map, tiphys_command};

const HOOK: &str = "{apiVersion: batch/v1, kind: Job, metadata: {name: gate, annotations: {argocd.argoproj.io/hook: PreSync}}, \
    spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}";

#[test]
fn a_cluster_goes_to_tiphys_and_back_with_one_writer_at_a_time() -> Result<()> {
    let argo = Argo::on_shared_hub("canary")?;
    let repo = GitRepo::new(argo.sandbox())?;
    repo.commit([
        ("plain/a.yaml", config_map("a", "1")),
        ("gated/hook.yaml", HOOK.to_owned()),
    ])?;
    let namespace = |cluster| format!("{}-{cluster}", argo.namespace());
    let [bird, rest] =
        ["bird", "rest"].map(|name| argo.add_cluster(name, argo.hub(), &[&namespace(name)]));
    let (bird, rest) = (bird?, rest?);
    argo.application("plain", &repo, "plain", &bird.server, &namespace("bird"))
        .automated()
        .create()?;
    argo.application("gated", &repo, "gated", "", &namespace("bird"))
        .by_name("bird")
        .create()?;
    argo.application("other", &repo, "plain", &rest.server, &namespace("rest"))
        .automated()
        .create()?;
    let stock = stock(&argo)?;
    argo.wait_synced("plain")?;
    let run = |args: &[&str]| tiphys_command(&argo)?.args(args).run();
    assert!(
        run(&["adopt", "bird"])?
            .stderr
            .contains("no Tiphys replica is running")
    );
    let canary = super::canary(&argo)?;

    argo.request_sync("gated", &json!({}))?;
    let jobs = argo.api().objects("batch/v1", "Job", &namespace("bird"));
    let hook = jobs.wait("gate", "the hook exists", |_| true)?;
    let refused = run(&["adopt", "bird", "--timeout=1s"])?;
    assert!(
        refused.code == Some(1) && refused.stdout.contains("/gated"),
        "{refused:?}"
    );
    kubelet::finish_job(argo.api(), &hook, kubelet::Exit::Succeeded)?;

    let deploy = |value| {
        repo.commit([("plain/a.yaml", config_map("a", value))])?;
        argo.refresh("plain")?;
        argo.refresh("other")?;
        let config_maps = argo.api().objects("v1", "ConfigMap", &namespace("bird"));
        config_maps.wait("a", "the commit is deployed", |it| {
            it["data"]["value"] == value
        })?;
        argo.wait_synced("plain")
    };
    assert_eq!(
        run(&["adopt", "bird", "--hold=0s"])?.success()?,
        "bird is served by Tiphys.\n"
    );
    deploy("2")?;
    assert_eq!(
        run(&["release", "bird"])?.success()?,
        "bird is served by the stock controller.\n"
    );
    deploy("3")?;
    run(&["adopt", &bird.server, "--hold=0s"])?.success()?;
    canary.kill();
    argo.request_sync("plain", &json!({}))?;
    run(&["release", "bird"])?.success()?;
    argo.wait_synced("plain")?;
    deploy("4")?;

    let writes = argo.hub().audit().writes()?;
    let turns = |names: &[&str]| {
        let of_apps = writes
            .iter()
            .filter(|it| it.resource == "applications" && it.namespace == argo.namespace());
        let users = of_apps
            .filter(|it| names.contains(&it.name.as_str()))
            .map(|it| it.user.as_str());
        let mut users =
            Vec::from_iter(users.filter(|user| [stock.user(), canary.user()].contains(user)));
        users.dedup();
        users
    };
    let (stock, canary) = (stock.user(), canary.user());
    assert_eq!(
        turns(&["plain", "gated"]),
        [stock, canary, stock, canary, stock]
    );
    assert_eq!(turns(&["other"]), [stock]);
    let events = argo.api().objects("v1", "Event", argo.namespace()).list()?;
    assert!(
        !events
            .iter()
            .any(|it| it["message"].to_string().contains("-> Unknown")),
        "{events:?}"
    );
    Ok(())
}
