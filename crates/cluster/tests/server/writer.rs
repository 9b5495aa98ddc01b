//! Applying and deleting.

use std::time::Instant;

use tiphys_object::Gvk;
use tiphys_ownership::{ClusterPermit, NotOwner, READ_VALIDITY, testing};

use super::front::{Front, Verdict};
use super::*;

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const CLIENT_SIDE: ApplyOptions = ApplyOptions {
    method: Method::ClientSide,
    force: false,
    dry_run: false,
};
const FORCE: ApplyOptions = ApplyOptions {
    method: Method::ClientSide,
    force: true,
    dry_run: false,
};
const DRY_RUN: ApplyOptions = ApplyOptions {
    method: Method::ClientSide,
    force: false,
    dry_run: true,
};
pub const REPLACE: ApplyOptions = ApplyOptions {
    method: Method::Replace,
    force: false,
    dry_run: false,
};

pub fn permit() -> ClusterPermit {
    testing::permit().for_cluster(Instant::now() + PATIENCE)
}

/// The message of the result, good or bad.
async fn apply(cache: &Watched, manifest: &Value, options: ApplyOptions) -> String {
    let outcome = cache
        .live
        .writer(None, None)
        .apply(&permit(), manifest, &options)
        .await;
    outcome.map_or_else(|error| error.to_string(), |applied| applied.message)
}

fn with(mut manifest: Value, fields: Value) -> Value {
    manifest
        .as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    manifest
}

#[tokio::test(flavor = "multi_thread")]
async fn client_side_apply_removes_our_fields_and_keeps_those_of_others() -> Result<()> {
    let place = Place::new()?;
    let (cache, maps) = (place.watch(&[]), place.objects("ConfigMap"));
    let map = |data| {
        with(
            place.manifest("v1", "ConfigMap", "a", "web"),
            json!({"data": data}),
        )
    };
    let (first, second) = (map(json!({"a": "1", "b": "2"})), map(json!({"a": "3"})));

    assert_eq!(
        apply(&cache, &first, DRY_RUN).await,
        "configmap/a created (dry run)"
    );
    assert_eq!(maps.find("a")?, None);
    assert_eq!(
        apply(&cache, &first, CLIENT_SIDE).await,
        "configmap/a created"
    );
    assert_eq!(
        apply(&cache, &first, CLIENT_SIDE).await,
        "configmap/a unchanged"
    );
    assert_eq!(
        maps.get("a")?["metadata"]["managedFields"][0]["manager"],
        "argocd-controller"
    );
    maps.patch("a", &json!({"data": {"theirs": "x"}}))?;
    assert_eq!(
        apply(&cache, &second, DRY_RUN).await,
        "configmap/a configured (dry run)"
    );
    assert_eq!(
        apply(&cache, &second, CLIENT_SIDE).await,
        "configmap/a configured"
    );
    assert_eq!(maps.get("a")?["data"], json!({"a": "3", "theirs": "x"}));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_are_those_of_kubectl() -> Result<()> {
    let (ours, theirs) = (Place::new()?, Place::new()?);
    let cache = ours.watch(&[]);
    let file = theirs
        .cluster
        .sandbox()
        .new_folder("kubectl")?
        .join("manifest.json");
    let force_replace = ApplyOptions {
        force: true,
        ..REPLACE
    };
    let steps = [
        ("1", CLIENT_SIDE, &["apply"][..]),
        ("1", DRY_RUN, &["apply", "--dry-run=client"]),
        ("2", DRY_RUN, &["apply", "--dry-run=client"]),
        ("2", REPLACE, &["replace"]),
        ("3", force_replace, &["replace", "--force"]),
    ];
    for (value, options, arguments) in steps {
        let map = |place: &Place| {
            with(
                place.manifest("v1", "ConfigMap", "a", ""),
                json!({"data": {"a": value}}),
            )
        };
        std::fs::write(&file, map(&theirs).to_string())?;
        let printed = theirs
            .cluster
            .kubectl(
                &[
                    arguments,
                    &["--validate=false", "-f", file.to_str().unwrap()],
                ]
                .concat(),
            )?
            .success()?;
        assert_eq!(
            apply(&cache, &map(&ours), options).await,
            printed.trim().replace(&theirs.namespace, &ours.namespace)
        );
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn force_recreates_what_cannot_change_and_restores_it_if_that_fails() -> Result<()> {
    let place = Place::new()?;
    let (cache, maps) = (place.watch(&[]), place.objects("ConfigMap"));
    let frozen = |data| {
        with(
            place.manifest("v1", "ConfigMap", "a", "web"),
            json!({"immutable": true, "data": data}),
        )
    };
    apply(&cache, &frozen(json!({"a": "1"})), CLIENT_SIDE).await;
    let uid = maps.get("a")?.uid().to_owned();

    let refusal = apply(&cache, &frozen(json!({"a": "2"})), CLIENT_SIDE).await;
    assert!(
        refusal.starts_with(r#"error when patching "configmap/a": ConfigMap "a" is invalid"#),
        "{refusal}"
    );
    assert_eq!(
        apply(&cache, &frozen(json!({"a": "2"})), FORCE).await,
        "configmap/a configured"
    );
    assert_ne!(maps.get("a")?.uid(), uid);

    assert!(
        apply(&cache, &frozen(json!({"bad key": "3"})), FORCE)
            .await
            .contains("a valid config key")
    );
    assert_eq!(maps.get("a")?["data"], json!({"a": "2"}));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn server_side_apply_takes_over_from_client_side_apply() -> Result<()> {
    let place = Place::new()?;
    let cache = place.watch(&[]);
    let map = |data| {
        with(
            place.manifest("v1", "ConfigMap", "a", "web"),
            json!({"data": data}),
        )
    };
    apply(&cache, &map(json!({"a": "1", "b": "2"})), CLIENT_SIDE).await;
    let patch = format!(
        "{}/a?fieldManager=legacy",
        place.objects("ConfigMap").path()?
    );
    place.cluster.api().send(
        "PATCH",
        &patch,
        "application/merge-patch+json",
        &json!({"data": {"c": "3"}}),
    )?;

    let options = ApplyOptions {
        method: Method::ServerSide {
            migrate_from: Some("legacy".into()),
        },
        ..CLIENT_SIDE
    };
    assert_eq!(
        apply(&cache, &map(json!({"a": "1"})), options.clone()).await,
        "configmap/a serverside-applied"
    );
    assert_eq!(
        place.objects("ConfigMap").get("a")?["data"],
        json!({"a": "1"})
    );
    let forced = apply(
        &cache,
        &map(json!({})),
        ApplyOptions {
            force: true,
            ..options
        },
    )
    .await;
    assert_eq!(
        forced,
        "error validating options: --force cannot be used with --server-side"
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn server_side_apply_changes_only_what_git_states_or_once_stated() -> Result<()> {
    let place = Place::new()?;
    let (cache, maps) = (place.watch(&[]), place.objects("ConfigMap"));
    let map = |data| {
        with(
            place.manifest("v1", "ConfigMap", "a", "web"),
            json!({"data": data}),
        )
    };
    let file = place
        .cluster
        .sandbox()
        .new_folder("kubectl")?
        .join("manifest.json");
    std::fs::write(
        &file,
        map(json!({"theirs": "1", "shared": "2"})).to_string(),
    )?;
    let arguments = ["apply", "--validate=false", "-f", file.to_str().unwrap()];
    place.cluster.kubectl(&arguments)?.success()?;

    let server_side = || ApplyOptions {
        method: Method::ServerSide { migrate_from: None },
        ..CLIENT_SIDE
    };
    apply(&cache, &map(json!({"shared": "2"})), server_side()).await;
    assert_eq!(
        maps.get("a")?["data"],
        json!({"theirs": "1", "shared": "2"})
    );
    apply(&cache, &map(json!({"ours": "3"})), server_side()).await;
    assert_eq!(maps.get("a")?["data"], json!({"theirs": "1", "ours": "3"}));

    let bindings = place
        .cluster
        .api()
        .objects(RBAC, "RoleBinding", &place.namespace);
    for role in ["view", "edit"] {
        let fields = json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role}});
        let binding = with(place.manifest(RBAC, "RoleBinding", "b", "web"), fields);
        apply(&cache, &binding, server_side()).await;
        assert_eq!(bindings.get("b")?["roleRef"]["name"], role);
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_binding_follows_its_role_and_survives_a_bad_one() -> Result<()> {
    let place = Place::new()?;
    let (cache, bindings) = (
        place.watch(&[]),
        place
            .cluster
            .api()
            .objects(RBAC, "RoleBinding", &place.namespace),
    );
    let binding = |kind: &str, role: &str| {
        let fields = json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role}, "subjects": [{"kind": "ServiceAccount", "name": "x"}]});
        with(place.manifest(RBAC, "RoleBinding", "b", "web"), fields)
    };
    let name = "rolebinding.rbac.authorization.k8s.io/b";
    let created = apply(&cache, &binding("ClusterRole", "view"), CLIENT_SIDE).await;
    let expected = format!(
        "{name} reconciled. reconciliation required create\n\tmissing subjects added:\n\t\t{{Kind:ServiceAccount APIGroup: Name:x Namespace:}}. {name} configured. Warning"
    );
    assert!(created.starts_with(&expected), "{created}");
    assert!(
        apply(&cache, &binding("ClusterRole", "edit"), CLIENT_SIDE)
            .await
            .contains("reconciliation required recreate")
    );
    assert!(
        apply(&cache, &binding("Nonsense", "admin"), CLIENT_SIDE)
            .await
            .contains("Unsupported value")
    );
    assert_eq!(bindings.get("b")?["roleRef"]["name"], "edit");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forced_object_that_lingers_is_not_waited_for_nor_lost_to_a_bad_manifest() -> Result<()> {
    let place = Place::new()?;
    let (cache, maps) = (place.watch(&[]), place.objects("ConfigMap"));
    let frozen = |data| {
        let fields = json!({"immutable": true, "data": data});
        with(place.manifest("v1", "ConfigMap", "a", "web"), fields)
    };
    apply(&cache, &frozen(json!({"a": "1"})), CLIENT_SIDE).await;
    maps.patch(
        "a",
        &json!({"metadata": {"finalizers": ["example.com/slow"]}}),
    )?;

    let refusal = apply(&cache, &frozen(json!({"bad key": "2"})), FORCE).await;
    assert!(refusal.contains("a valid config key"), "{refusal}");
    assert!(!maps.get("a")?.is_terminating());

    let second = frozen(json!({"a": "2"}));
    for options in [
        FORCE,
        FORCE,
        ApplyOptions {
            force: true,
            ..REPLACE
        },
    ] {
        assert_eq!(
            apply(&cache, &second, options).await,
            "the object is still being deleted"
        );
    }
    maps.patch("a", &json!({"metadata": {"finalizers": null}}))?;
    assert_eq!(apply(&cache, &second, FORCE).await, "configmap/a created");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crd_becomes_usable_and_is_never_recreated() -> Result<()> {
    let place = Place::new()?;
    let (cache, group) = (place.watch(&[]), format!("{}.test", place.namespace));
    let (mut crd, widget) = (
        widget_crd(&group, &["v1"]),
        place.manifest(&format!("{group}/v1"), "Widget", "w", "web"),
    );
    crd["metadata"]["namespace"] = place.namespace.as_str().into();
    assert!(
        apply(&cache, &widget, CLIENT_SIDE)
            .await
            .ends_with("ensure CRDs are installed first")
    );
    assert_eq!(
        apply(&cache, &crd, CLIENT_SIDE).await,
        format!("customresourcedefinition.apiextensions.k8s.io/widgets.{group} created")
    );
    let (writer, deadline) = (cache.live.writer(None, None), Instant::now() + PATIENCE);
    let created = loop {
        match writer.apply(&permit(), &widget, &CLIENT_SIDE).await {
            Err(ApplyError::KindNotServed(_)) if Instant::now() < deadline => {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            other => break other?.message,
        }
    };
    assert_eq!(created, format!("widget.{group}/w created"));

    assert_eq!(
        apply(
            &cache,
            &crd,
            ApplyOptions {
                force: true,
                ..REPLACE
            }
        )
        .await,
        format!("CustomResourceDefinition/widgets.{group} updated")
    );
    crd["spec"]["scope"] = "Cluster".into();
    assert!(
        apply(&cache, &crd, FORCE)
            .await
            .contains("field is immutable")
    );
    assert!(
        cache
            .live
            .writer(None, None)
            .get(&widget.gvk(), &place.namespace, "w")
            .await?
            .is_some()
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refusal_does_not_quote_a_secret() -> Result<()> {
    let place = Place::new()?;
    let cache = place.watch(&[]);
    let secret = |data| {
        with(
            place.manifest("v1", "Secret", "s", "web"),
            json!({"data": data}),
        )
    };
    apply(&cache, &secret(json!({"old": "b2xkb2xk"})), CLIENT_SIDE).await;
    let server_side = ApplyOptions {
        method: Method::ServerSide { migrate_from: None },
        ..CLIENT_SIDE
    };
    for options in [CLIENT_SIDE, REPLACE, server_side] {
        for bad in [json!("hunter2!"), json!(7654321)] {
            let message = apply(
                &cache,
                &secret(json!({"good": "Z29vZGdvb2Q=", "bad": bad})),
                options.clone(),
            )
            .await;
            assert!(!message.starts_with("secret/s "), "{message}");
            assert!(
                ["hunter2", "7654321", "Z29vZGdvb2Q", "b2xkb2xk"]
                    .iter()
                    .all(|value| !message.contains(value)),
                "{message}"
            );
        }
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_impersonated_account_has_only_its_own_rights() -> Result<()> {
    let place = Place::new()?;
    place.account(
        "deployer",
        json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]),
    )?;
    let (cache, user) = (
        place.watch(&[]),
        format!("system:serviceaccount:{}:deployer", place.namespace),
    );
    cache.live.ready().await?;
    let writer = cache.live.writer(Some(&user), None);
    writer
        .apply(
            &permit(),
            &place.manifest("v1", "ConfigMap", "a", "web"),
            &CLIENT_SIDE,
        )
        .await?;
    let refused = writer
        .apply(
            &permit(),
            &place.manifest("v1", "Secret", "a", "web"),
            &DRY_RUN,
        )
        .await;
    assert!(refused.is_err_and(|error| {
        error
            .to_string()
            .contains(&format!("User \"{user}\" cannot get resource \"secrets\""))
    }));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delete_needs_the_object_it_was_decided_on_and_a_fresh_read() -> Result<()> {
    let place = Place::new()?;
    let cache = place.watch(&[]);
    let (writer, gvk) = (cache.live.writer(None, None), Gvk::new("v1", "ConfigMap"));
    let delete = async |permit: ClusterPermit, seen: &Value| {
        let only_if = Preconditions {
            uid: seen.uid().into(),
            resource_version: seen.resource_version().into(),
        };
        writer
            .delete(
                &permit,
                &gvk,
                &place.namespace,
                "a",
                &only_if,
                Propagation::Background,
            )
            .await
    };
    let first = place.add("ConfigMap", "a", "web")?;
    let second = place
        .objects("ConfigMap")
        .patch("a", &json!({"data": {"a": "b"}}))?;
    assert!(delete(permit(), &first).await.unwrap_err().is_conflict());
    assert_eq!(
        delete(
            testing::permit().for_cluster(Instant::now() - READ_VALIDITY),
            &second
        )
        .await,
        Err(NotOwner::StaleRead.into())
    );
    assert_eq!(delete(permit(), &second).await, Ok(()));
    assert!(delete(permit(), &second).await.unwrap_err().is_not_found());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn our_own_writes_are_seen_at_once_even_if_the_watch_is_silent() -> Result<()> {
    for silent in [false, true] {
        let mut place = Place::new()?;
        let deaf = move |head: String| {
            if silent && head.contains("watch=true") {
                Verdict::Hang
            } else {
                Verdict::Pass(head)
            }
        };
        let _gateway = Front::gateway(&mut place, deaf).await?;
        let doomed = place.add("Secret", "doomed", "web")?;
        let (cache, key) = (place.watch(&[]), place.key("Secret", "s"));
        cache.live.ready().await?;
        let writer = cache.live.writer(None, None);

        let only_if = Preconditions {
            uid: doomed.uid().into(),
            resource_version: doomed.resource_version().into(),
        };
        writer
            .delete(
                &permit(),
                &doomed.gvk(),
                &place.namespace,
                "doomed",
                &only_if,
                Propagation::Background,
            )
            .await?;
        assert_eq!(cache.names("web", &[]).await?.len(), 0);
        for round in 0..3 {
            let secret = with(
                place.manifest("v1", "Secret", "s", "web"),
                json!({"stringData": {"round": round.to_string()}}),
            );
            let written = writer
                .apply(&permit(), &secret, &CLIENT_SIDE)
                .await?
                .object
                .unwrap();
            let found = cache
                .live
                .live_objects("web", &[(key.clone(), "v1".into())], &[])
                .await?;
            assert_eq!(
                found.objects[&key].node.resource_version(),
                written.resource_version()
            );
        }
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_sync_has_read_is_seen_at_once_even_if_the_watch_is_silent() -> Result<()> {
    let mut place = Place::new()?;
    let deaf = |head: String| match head.contains("watch=true") {
        true => Verdict::Hang,
        false => Verdict::Pass(head),
    };
    let _gateway = Front::gateway(&mut place, deaf).await?;
    let (cache, targets) = (place.watch(&[]), [place.key("Secret", "s")]);
    assert_eq!(cache.names("web", &targets).await?, [""; 0]);

    // As by a create whose answer was lost.
    let gvk = place.add("Secret", "s", "web")?.gvk();
    let writer = cache.live.writer(None, None);
    assert!(writer.get(&gvk, &place.namespace, "s").await?.is_some());
    assert_eq!(cache.names("web", &targets).await?, ["s"]);
    Ok(())
}
