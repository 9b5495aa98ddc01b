//! What is kept from a prune or a cascade, and the record of what is not, on real servers.

use tiphys_sandbox::*;

use crate::support::{config_map, run_tiphys, tiphys};

const CLAIM: &str = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, \
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";

/// No garbage collector runs here, so a foreground delete would never end.
fn in_the_background() -> Value {
    json!({
        "metadata": {"finalizers": ["resources-finalizer.argocd.argoproj.io/background"]},
        "spec": {"syncPolicy": {
            "automated": {"prune": true},
            "syncOptions": ["PrunePropagationPolicy=background"],
        }},
    })
}

fn wait_for_condition(argo: &Argo, name: &str, words: &str) -> Result<Value> {
    let has_it = |app: &Value| app["status"]["conditions"].to_string().contains(words);
    argo.applications().wait(name, words, has_it)
}

fn is_tracked_by(object: &Value, name: &str) -> bool {
    let id = &object["metadata"]["annotations"]["argocd.argoproj.io/tracking-id"];
    id.as_str()
        .is_some_and(|id| id.starts_with(&format!("{name}:")))
}

#[test]
fn what_another_application_wants_outlives_a_prune_and_a_cascade() -> Result<()> {
    let argo = Argo::start()?;
    let repo = GitRepo::new(argo.sandbox())?;
    repo.commit([
        (
            "a/namespace.yaml",
            "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}".into(),
        ),
        ("a/claim.yaml", CLAIM.into()),
        ("a/own.yaml", config_map("own", "1")),
        ("a/shared.yaml", config_map("shared", "1")),
        ("b/shared.yaml", config_map("shared", "1")),
    ])?;
    let _controller = argo.controller(&tiphys()).start()?;
    (argo
        .application("a", &repo, "a", IN_CLUSTER, "shop")
        .with(&in_the_background()))
    .create()?;
    // Nothing binds the claim, so it never becomes Healthy.
    (argo.applications()).wait("a", "synced", |it| {
        it["status"]["sync"]["status"] == "Synced"
    })?;
    (argo
        .application("b", &repo, "b", IN_CLUSTER, "shop")
        .by_name("in-cluster"))
    .create()?;
    argo.refresh("b")?;
    let claims = argo.api().objects("v1", "PersistentVolumeClaim", "shop");
    let maps = argo.api().objects("v1", "ConfigMap", "shop");
    let namespaces = argo.api().objects("v1", "Namespace", "");
    let uid = claims.get("data")?["metadata"]["uid"].clone();

    repo.remove("a/claim.yaml")?;
    repo.commit([("b/claim.yaml", CLAIM)])?;
    argo.refresh("a")?;
    let claim = claims.wait("data", "handed over", |it| is_tracked_by(it, "b"))?;
    assert_eq!(claim["metadata"]["uid"], uid);

    argo.applications().delete("a")?;
    wait_for_condition(&argo, "a", "objects of application argocd/b")?;
    assert!(is_tracked_by(&maps.get("shared")?, "b") && maps.find("own")?.is_none());
    assert_eq!(argo.refresh("b")?["status"]["sync"]["status"], "Synced");
    let deleted = argo
        .hub()
        .audit()
        .events(|it| it.verb == "delete" && it.user != "admin")?;
    let deleted = deleted.iter().filter(|it| it.namespace == "shop");
    assert_eq!(Vec::from_iter(deleted.map(|it| it.name.as_str())), ["own"]);

    argo.cli(&["app", "confirm-deletion", "a"])?.success()?;
    namespaces.wait("shop", "terminating", |it| {
        it["status"]["phase"] == "Terminating"
    })?;
    Ok(())
}

#[test]
fn a_mass_prune_waits_for_a_person_and_every_deletion_is_on_record() -> Result<()> {
    let argo = Argo::start()?;
    argo.api().create_namespace("shop")?;
    let repo = GitRepo::new(argo.sandbox())?;
    let secret = |name: &str, value: &str| {
        let annotations = json!({"argocd.argoproj.io/sync-options": "Force=true"});
        let metadata = json!({"name": name, "annotations": annotations});
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": metadata,
            "immutable": true, "stringData": {"password": value},
        });
        (format!("{name}.json"), secret.to_string())
    };
    repo.commit((0..12).map(|it| secret(&format!("s{it}"), "hunter2")))?;
    let controller = argo.controller(&tiphys()).start()?;
    (argo
        .application("web", &repo, ".", IN_CLUSTER, "shop")
        .with(&in_the_background()))
    .create()?;
    argo.wait_synced("web")?;
    let secrets = argo.api().objects("v1", "Secret", "shop");
    let before = secrets.list()?;

    (1..12).try_for_each(|it| repo.remove(format!("s{it}.json")))?;
    let revision = repo.commit([secret("s0", "hunter3")])?;
    argo.refresh("web")?;
    wait_for_condition(&argo, "web", "from 12 objects to 1")?;
    assert_eq!(secrets.list()?.len(), 12);
    wait_until("the metric", || {
        let metrics = controller.get("/metrics")?.body;
        let mut gauges = metrics
            .lines()
            .filter(|it| it.starts_with("tiphys_app_deletions_held"));
        Ok(gauges.any(|it| it.contains("reason=\"limit\"") && it.ends_with(" 1")))
    })?;

    let options = ["PrunePropagationPolicy=background"];
    argo.sync("web", &json!({"prune": true, "syncOptions": options}))?;
    (argo.applications()).wait("web", "clear", |it| it["status"]["conditions"].is_null())?;
    assert_eq!(secrets.list()?.len(), 1);

    let log = controller.log();
    for secret in &before {
        let uid = secret["metadata"]["uid"].as_str().unwrap_or_default();
        let lines = Vec::from_iter(log.lines().filter(|it| it.contains(uid)));
        let cause = if secret["metadata"]["name"] == "s0" {
            "replace"
        } else {
            "prune"
        };
        let facts = ["argocd/web", IN_CLUSTER, &revision, "initiator", cause];
        assert!(
            matches!(lines[..], [first, last] if first.contains("Deleting") && last.contains("Deleted"))
                && lines
                    .iter()
                    .all(|line| facts.iter().all(|it| line.contains(it))),
            "{lines:#?}"
        );
    }
    assert!(!log.contains("hunter") && !log.contains("aHVudGVy"));
    let events = argo.api().objects("v1", "Event", argo.namespace());
    wait_until("the Events", || {
        let of = |reason| events.list_where(&format!("fieldSelector=reason={reason}"));
        let deleted = json!(of("ResourcesDeleted")?).to_string();
        Ok(of("PrunesPutOff")?.len() == 1
            && deleted.contains("Secret shop/s0 (replace)")
            && deleted.matches("(prune)").count() == 11)
    })
}

#[test]
fn a_parent_neither_drops_most_of_its_children_nor_takes_anothers_objects_along() -> Result<()> {
    let argo = Argo::start()?;
    let (repo, apps) = (GitRepo::new(argo.sandbox())?, argo.applications());
    let app = |name: &str| {
        let app = argo.application(name, &repo, name, IN_CLUSTER, "default");
        app.with(&in_the_background())
    };
    let children = ["c0", "c1", "c2", "c3"];
    for name in children {
        repo.write(format!("parent/{name}.json"), app(name).build().to_string())?;
        repo.write(format!("{name}/own.yaml"), config_map(name, "1"))?;
    }
    let shared = ["c0", "other"].map(|it| (format!("{it}/shared.yaml"), config_map("shared", "1")));
    repo.commit(shared)?;
    let _controller = argo.controller(&tiphys()).start()?;
    app("parent").create()?;
    (children.iter()).try_for_each(|name| argo.wait_synced(name).map(drop))?;
    (argo.application("other", &repo, "other", IN_CLUSTER, "default")).create()?;
    argo.refresh("other")?;
    let maps = argo.api().objects("v1", "ConfigMap", "default");
    let uid = maps.get("shared")?["metadata"]["uid"].clone();

    (children[1..].iter()).try_for_each(|name| repo.remove(format!("parent/{name}.json")))?;
    repo.commit_all()?;
    argo.refresh("parent")?;
    wait_for_condition(&argo, "parent", "from 4 objects to 1")?;
    for name in children {
        assert!(apps.get(name)?["metadata"]["deletionTimestamp"].is_null());
    }

    apps.delete("parent")?;
    apps.wait_gone("parent")?;
    for name in children {
        apps.wait_gone(name)?;
        assert_eq!(maps.find(name)?, None);
    }
    let shared = maps.get("shared")?;
    assert!(shared["metadata"]["uid"] == uid && is_tracked_by(&shared, "other"));
    Ok(())
}

#[test]
fn preflight_and_the_shadow_show_a_mass_prune_of_stocks() -> Result<()> {
    let argo = Argo::start()?;
    let repo = GitRepo::new(argo.sandbox())?;
    let file = |it: usize| format!("m{it}.yaml");
    repo.commit((0..12).map(|it| (file(it), config_map(&format!("m{it}"), "1"))))?;
    let _stock = argo.controller(&Implementation::Stock).start()?;
    (argo
        .application("web", &repo, ".", IN_CLUSTER, "default")
        .with(&in_the_background()))
    .create()?;
    argo.wait_synced("web")?;
    (1..12).try_for_each(|it| repo.remove(file(it)))?;
    let revision = repo.commit_all()?;
    argo.refresh("web")?;
    argo.applications().wait("web", "pruned", |app| {
        Argo::is_synced(app) && app["status"]["history"][1]["revision"] == *revision
    })?;

    let preflight = run_tiphys(&argo, &["preflight", "-n", argo.namespace()])?.stdout;
    assert!(preflight.contains("from 12 objects to 1"), "{preflight}");
    let shadow = argo
        .controller(&tiphys())
        .subcommand("shadow")
        .arg("--once")
        .spawn()?;
    assert!(shadow.wait_exit()?.success(), "{}", shadow.log());
    assert!(
        shadow.log().contains("over the prune limit"),
        "{}",
        shadow.log()
    );
    Ok(())
}
