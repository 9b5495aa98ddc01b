use tiphys_sandbox::*;

use super::{grant, stock};
use crate::support::{config_map, tiphys};

#[test]
fn the_shadow_agrees_without_writing_and_tells_a_disagreement_from_a_race() -> Result<()> {
    let argo = Argo::start()?;
    let repo = GitRepo::new(argo.sandbox())?;
    let files = ["good/a", "extra/b", "extra/c"].map(|path| {
        (
            format!("{path}.yaml"),
            config_map(&path.replace('/', "-"), "1"),
        )
    });
    repo.commit(files)?;
    for name in ["good", "extra", "broken"] {
        argo.application(name, &repo, name, IN_CLUSTER, "default")
            .create()?;
    }
    argo.application("lost", &repo, "good", IN_CLUSTER, "default")
        .with(&json!({"spec": {"project": "absent"}}))
        .create()?;
    // Stock finds this one Synced, though another Application tracks its object.
    let marks = "labels: {app.kubernetes.io/instance: release}";
    let moved = |more| {
        format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: moved, namespace: default, {marks}{more}}}}}"
        )
    };
    repo.commit([("moved/a.yaml", moved(""))])?;
    argo.api().apply_yaml(&moved(
        ", annotations: {argocd.argoproj.io/tracking-id: 'other:/ConfigMap:default/moved'}",
    ))?;
    argo.application("moved", &repo, "moved", IN_CLUSTER, "default")
        .automated()
        .create()?;
    let stock = stock(&argo)?;
    argo.sync("good", &json!({}))?;
    argo.sync("extra", &json!({}))?;
    repo.remove("extra/c.yaml")?;
    repo.commit_all()?;
    for name in ["good", "extra", "broken", "lost", "moved"] {
        argo.refresh(name)?;
    }

    let token = argo
        .hub()
        .service_account_token(argo.namespace(), "shadow")?;
    let read_only =
        json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
    grant(&argo, "shadow", "ClusterRole", &read_only)?;
    let redis = Link::to(argo.redis()?.address())?;
    let shadow = (argo
        .controller(&tiphys())
        .subcommand("shadow")
        .token(&token))
    .env("REDIS_SERVER", redis.address());
    let renders = || argo.redis()?.command::<Vec<String>>(&["KEYS", "mfst|*"]);
    let stocks_renders = renders()?;
    argo.redis()?.command::<()>(
        &[
            &["DEL"][..],
            &Vec::from_iter(stocks_renders.iter().map(String::as_str)),
        ]
        .concat(),
    )?;
    let once = shadow.clone().arg("--once").spawn()?;
    assert!(once.wait_exit()?.success(), "{}", once.log());
    assert!(
        once.log().contains("5 Applications: 5 agree, 0 disagree"),
        "{}",
        once.log()
    );
    let intended = "argocd/moved /ConfigMap/default/moved Synced OutOfSync yes another Application";
    let log = Vec::from_iter(once.log().split_whitespace().map(str::to_owned)).join(" ");
    assert!(log.contains(intended), "{log}");
    let ours = renders()?;
    assert!(
        !ours.is_empty() && ours.iter().all(|key| !stocks_renders.contains(key)),
        "{ours:?}"
    );

    // Stock misses a live edit for a while, and is made to overlook an object that awaits pruning.
    let shadow = shadow.arg("--interval=1s").start()?;
    let wait_for_counts = |expected: [u64; 3]| {
        wait_for("the shadow's counts", || {
            let report = shadow.get("/report.json")?.json()?;
            let counts = ["agrees", "undecided", "disagrees"]
                .map(|verdict| report["counts"][verdict].clone());
            ensure!(counts == expected, "{report}");
            Ok(Some(report))
        })
    };
    wait_for_counts([5, 0, 0])?;
    stock.pause();
    let config_maps = argo.api().objects("v1", "ConfigMap", "default");
    config_maps.patch("good-a", &json!({"data": {"value": "2"}}))?;
    wait_for_counts([4, 1, 0])?;
    stock.resume();
    wait_for_counts([5, 0, 0])?;

    stock.kill();
    let mut resources = argo.applications().get("extra")?["status"]["resources"].take();
    resources[1]["requiresPruning"] = json!(false);
    argo.applications()
        .patch("extra", &json!({"status": {"resources": resources}}))?;
    wait_for_counts([4, 1, 0])?;
    argo.applications().patch(
        "extra",
        &json!({"status": {"reconciledAt": "2099-01-01T00:00:00Z"}}),
    )?;
    let report = wait_for_counts([4, 0, 1])?;
    let difference = json!({"aspect": "prune", "subject": "/ConfigMap/default/extra-c", "stock": "kept", "tiphys": "pruned"});
    assert_eq!(
        report["applications"][0]["differences"],
        json!([difference])
    );
    let series = r#"tiphys_shadow_differences{namespace="argocd",name="extra",aspect="prune"} 1"#;
    assert!(shadow.get("/metrics")?.body.contains(series));
    assert!(
        shadow
            .get("/report")?
            .body
            .contains("argocd/extra   disagrees   prune")
    );

    let writes = argo.hub().audit().writes()?;
    assert!(!writes.iter().any(|write| write.user.ends_with(":shadow")));
    assert_eq!(redis.accepted_connections(), 0);
    Ok(())
}
