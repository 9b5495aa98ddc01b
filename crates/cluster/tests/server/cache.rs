//! What the cache holds and tells while all is well.

use tiphys_argocd::HealthStatus;
use tiphys_object::{GroupKind, Gvk};
use tiphys_tree::Graph;

use super::front::{Front, Verdict};
use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_whole_cluster_is_listed_without_a_request_for_any_object() -> Result<()> {
    let mut place = Place::new()?;
    place.secret.namespaces.clear();
    let app = place.namespace.clone();
    place.add("ConfigMap", "map", &app)?;
    place.add("ServiceAccount", "account", &app)?;
    place.add("ConfigMap", "other", "other")?;
    let cache = place.watch(&[("resource.inclusions", "")]);

    assert_eq!(
        cache
            .names(&app, &[place.key("ConfigMap", "absent")])
            .await?,
        ["map", "account"]
    );
    assert_eq!(
        cache.count("Get configmaps")
            + cache.count("Get serviceaccounts")
            + cache.count("List events"),
        0
    );
    let catalog = cache.live.ready().await?;
    assert_eq!(
        catalog.is_namespaced(&GroupKind::new("", "Node")),
        Some(false)
    );
    assert!(
        ["v1", "v1/Event", "autoscaling/v1/HorizontalPodAutoscaler"]
            .iter()
            .all(|it| catalog.api_versions().contains(&it.to_string()))
    );
    assert!(cache.live.info().kinds > 50);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_without_aggregated_discovery_gives_the_same_kinds() -> Result<()> {
    let mut place = Place::new()?;
    let built_in = |catalog: Arc<Catalog>| -> Vec<_> {
        catalog
            .api_versions()
            .iter()
            .filter(|it| !it.contains(".test"))
            .cloned()
            .collect()
    };
    let aggregated = built_in(place.watch(&[]).live.ready().await?);
    let gateway = Front::gateway(&mut place, |head| {
        Verdict::Pass(head.replace("APIGroupDiscoveryList", "Unknown"))
    })
    .await?;
    assert_eq!(built_in(place.watch(&[]).live.ready().await?), aggregated);
    assert!(gateway.count("GET /apis/apps/v1 ") > 0);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn each_change_is_told_to_those_it_concerns() -> Result<()> {
    let place = Place::new()?;
    let (maps, key) = (place.objects("ConfigMap"), |name| {
        place.key("ConfigMap", name)
    });
    let parent = place.add("ConfigMap", "parent", "web")?;
    let cache = place.watch(&[(
        "resource.customizations.ignoreResourceUpdates.ConfigMap",
        "jsonPointers: [/data/noise]",
    )]);
    maps.patch("parent", &json!({"data": {"real": "0"}}))?;
    cache.live.ready().await?;
    place.add("ConfigMap", "mark", "mark")?;
    cache.changes_until(root("mark", key("mark"))).await;

    let mut child = place.manifest("v1", "ConfigMap", "child", "copied");
    child["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "parent", "uid": parent.uid()}]);
    place.cluster.api().create(&child)?;
    place.add("ConfigMap", "stray", "")?;
    maps.patch("parent", &json!({"data": {"noise": "1"}}))?;
    maps.patch("parent", &json!({"data": {"real": "1"}}))?;
    maps.patch(
        "parent",
        &place.manifest("v1", "ConfigMap", "parent", "shop"),
    )?;
    maps.delete("mark")?;
    assert_eq!(
        cache.changes_until(root("mark", key("mark"))).await,
        [
            Change::Descendant {
                instance: "web".into(),
                key: key("child")
            },
            Change::Orphan { key: key("stray") },
            root("web", key("parent")),
            root("web", key("parent")),
            root("shop", key("parent")),
            root("mark", key("mark")),
        ]
    );
    assert_eq!(
        (
            cache.names("shop", &[]).await?,
            cache.names("copied", &[]).await?
        ),
        (vec!["parent".into()], vec![])
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn only_metadata_is_watched_until_an_object_is_tracked() -> Result<()> {
    let mut place = Place::new()?;
    let link = place.cluster.link()?;
    (place.secret.server, place.secret.config.disable_compression) = (link.url(), true);
    let mut big = place.manifest("v1", "ConfigMap", "big", "");
    big["data"] = json!({"text": "x".repeat(900_000)});
    place.cluster.api().create(&big)?;
    let cache = place.watch(&[]);
    cache.live.ready().await?;
    assert!(link.bytes_forwarded() < 500_000);

    place.add("ConfigMap", "ours", "web")?;
    cache.until_names("web", &[], &["ours"]).await;
    until(async || link.bytes_forwarded(), |bytes| *bytes > 900_000).await;
    cache.live.settled().await;
    assert!(cache.live.info().bytes < 2000, "the big body is not kept");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_untracked_target_is_fetched_once_and_then_followed() -> Result<()> {
    let place = Place::new()?;
    place.add("Secret", "adopted", "")?;
    let (cache, target) = (place.watch(&[]), [place.key("Secret", "adopted")]);
    assert_eq!(cache.names("web", &target).await?, ["adopted"]);
    place
        .objects("Secret")
        .patch("adopted", &json!({"stringData": {"a": "b"}}))?;
    cache
        .changes_until(Change::Orphan {
            key: target[0].clone(),
        })
        .await;
    let found = cache
        .live
        .live_objects("web", &[(target[0].clone(), "v1".into())], &[])
        .await?;
    assert_eq!(
        (
            &found.objects[&target[0]].body.to_value()?["data"]["a"],
            cache.count("Get secrets")
        ),
        (&json!("Yg=="), 1)
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn bodies_come_and_go_with_the_slices() -> Result<()> {
    let place = Place::new()?;
    for index in 0..12 {
        place.add("ConfigMap", &format!("map-{index}"), "web")?;
    }
    let cache = place.watch_keeping(&[], Arc::new(|_| false));
    cache.live.ready().await?;
    let without = cache.live.info().bytes;

    cache.live.set_keep(Arc::new(|instance| instance == "web"));
    cache.live.settled().await;
    assert!(cache.live.info().bytes > without);
    assert_eq!(cache.names("web", &[]).await?.len(), 12);
    assert_eq!(
        (
            cache.count("Get configmaps"),
            cache.count("List configmaps"),
            cache.count("List secrets")
        ),
        (0, 2, 1)
    );

    cache.live.set_keep(Arc::new(|_| false));
    assert_eq!(cache.live.info().bytes, without);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn one_more_or_less_namespace_changes_only_its_watches() -> Result<()> {
    let (mut place, other) = (Place::new()?, Place::new()?);
    place.add("Secret", "here", "web")?;
    other.add("Secret", "there", "web")?;
    let (cache, there) = (place.watch(&[]), [other.key("Secret", "there")]);
    let refusal = format!(
        "namespace {:?} for Secret \"there\" is not managed",
        other.namespace
    );
    assert_eq!(
        cache.names("web", &there).await,
        Err(LiveError::OutOfScope(refusal))
    );
    let refusal = "cluster level Node \"n\" can not be managed when in namespaced mode".to_owned();
    assert_eq!(
        cache
            .names("web", &[ObjectKey::new("", "Node", "", "n")])
            .await,
        Err(LiveError::OutOfScope(refusal))
    );

    place.secret.namespaces.push(other.namespace.clone());
    assert!(cache.live.set_secret(&place.secret));
    let mut both = cache.names("web", &there).await?;
    both.sort();
    assert_eq!(both, ["here", "there"]);

    place.secret.namespaces.pop();
    assert!(cache.live.set_secret(&place.secret));
    assert_eq!(cache.names("web", &[]).await?, ["here"]);
    until(
        async || cache.count(&format!("Watch secrets {}", place.namespace)),
        |count| *count == 1,
    )
    .await;
    assert_eq!(cache.count(&format!("List secrets {}", place.namespace)), 1);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn new_credentials_resume_the_watches_and_a_new_server_ends_them() -> Result<()> {
    let mut place = Place::new()?;
    let link = place.cluster.link()?;
    place.secret.server = link.url();
    let cache = place.watch(&[]);
    until(async || cache.count("Watch"), |count| *count == 3).await;

    place.secret.config.bearer_token = place
        .cluster
        .sandbox()
        .identity("rotated")?
        .token
        .as_str()
        .into();
    assert!(cache.live.set_secret(&place.secret));
    until(async || cache.count("Watch"), |count| *count == 6).await;
    place.add("Secret", "later", "web")?;
    cache.until_names("web", &[], &["later"]).await;
    assert_eq!(cache.count("List"), 3);

    place.secret.metadata.annotations.insert(
        "argocd.argoproj.io/refresh".into(),
        "2100-01-01T00:00:00Z".into(),
    );
    assert!(cache.live.set_secret(&place.secret) && cache.live.set_secret(&place.secret));
    cache.live.settled().await;
    assert_eq!(cache.count("List"), 6);

    place.secret.server = place.cluster.url();
    assert!(!cache.live.set_secret(&place.secret));
    drop(cache);
    until(async || link.open_connections(), |open| *open == 0).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn new_settings_relist_what_they_must_and_the_cache_never_looks_empty() -> Result<()> {
    let mut place = Place::new()?;
    let link = place.cluster.link()?;
    place.secret.server = link.url();
    let mut secret = place.manifest("v1", "Secret", "both", "by-annotation");
    secret["metadata"]["labels"] = json!({"app.kubernetes.io/instance": "by-label"});
    place.cluster.api().create(&secret)?;
    let (cache, key) = (place.watch(&[]), place.key("Secret", "both"));
    cache.live.ready().await?;

    let script = (
        "resource.customizations.health.Secret",
        "return {status = 'Degraded'}",
    );
    link.stall();
    cache.live.set_rules(rules(&[script]));
    assert!(cache.live.with_graph(|graph| graph.get(&key).is_some()));
    link.restore();
    let found = cache.live.live_objects("by-annotation", &[], &[]).await?;
    assert_eq!(
        found.objects[&key]
            .node
            .health()
            .and_then(|health| health.status),
        Some(HealthStatus::Degraded)
    );
    assert_eq!(
        (cache.count("List secrets"), cache.count("List configmaps")),
        (2, 1)
    );

    cache
        .live
        .set_rules(rules(&[("application.resourceTrackingMethod", "label")]));
    assert_eq!(
        cache.names("by-label", std::slice::from_ref(&key)).await?,
        ["both"]
    );
    assert_eq!(
        (
            cache.names("by-label", &[]).await?.len(),
            cache.names("by-annotation", &[]).await?.len()
        ),
        (1, 0)
    );

    cache.live.set_rules(rules(&[
        ("application.resourceTrackingMethod", "label"),
        ("resource.exclusions", "[{kinds: [Secret]}]"),
    ]));
    assert_eq!(
        (
            cache.names("by-label", &[]).await?.len(),
            cache.live.info().kinds
        ),
        (0, 2)
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crd_comes_and_goes() -> Result<()> {
    let mut place = Place::new()?;
    place.secret.cluster_resources = true;
    let group = format!("{}.test", place.namespace);
    let cache = place.watch(&[(
        "resource.inclusions",
        &format!("[{{apiGroups: [apiextensions.k8s.io, {group}]}}]"),
    )]);
    let (key, old) = (
        ObjectKey::new(&group, "Widget", &place.namespace, "w"),
        Gvk::new(&format!("{group}/v1"), "Widget"),
    );
    assert_eq!(
        cache.names("web", std::slice::from_ref(&key)).await?.len(),
        0
    );
    assert_eq!(
        cache.live.resolve(&old).await,
        Err(ResolveError::NoGroupVersion)
    );

    let api = place.cluster.api();
    let crd = api.create(&widget_crd(&group, &["v1", "v2"]))?;
    wait_until("the kind to be served", || {
        api.create(&place.manifest(&old.api_version(), "Widget", "w", "web"))
            .map(|_| true)
    })?;
    cache.changes_until(root("web", key.clone())).await;
    cache.live.settled().await;

    let version_seen = async |targets: &[(ObjectKey, Str)]| {
        cache
            .live
            .live_objects("web", targets, &[])
            .await
            .unwrap()
            .objects[&key]
            .body
            .to_value()
            .unwrap()
            .gvk()
            .version
    };
    assert_eq!(version_seen(&[]).await, "v2");
    assert_eq!(version_seen(&[(key.clone(), "v1".into())]).await, "v1");
    let fetches = cache.count("Get widgets");
    assert_eq!(
        (
            version_seen(&[(key.clone(), "v1".into())]).await,
            cache.count("Get widgets")
        ),
        ("v1".into(), fetches)
    );
    until(
        async || cache.live.schema(&old).await.map(|schema| schema.is_some()),
        |found| *found == Ok(true),
    )
    .await?;

    api.objects("apiextensions.k8s.io/v1", "CustomResourceDefinition", "")
        .delete(crd.name())?;
    until(
        async || cache.live.info(),
        |info| info.kinds == 1 && info.unlisted.is_empty(),
    )
    .await;
    assert_eq!(
        cache.names("web", std::slice::from_ref(&key)).await?.len(),
        0
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_health_checks_do_not_hold_up_a_list_and_run_later() -> Result<()> {
    let place = Place::new()?;
    for name in ["a", "b", "c", "d", "quick"] {
        place.add("ConfigMap", name, "web")?;
    }
    let script = "while obj.metadata.name ~= 'quick' do end return {status = 'Healthy'}";
    let cache = place.watch(&[("resource.customizations.health.ConfigMap", script)]);
    let health = |name| {
        let key = place.key("ConfigMap", name);
        cache
            .live
            .with_graph(|graph| graph.get(&key)?.health().cloned())
            .unwrap()
    };
    assert_eq!(cache.names("web", &[]).await?.len(), 5);
    assert_eq!(health("quick").status, Some(HealthStatus::Unknown));
    assert!(health("quick").message.contains("has not run yet"));

    until(
        async || health("quick").status,
        |it| *it == Some(HealthStatus::Healthy),
    )
    .await;
    assert!(health("d").message.contains("ran for longer than"));
    Ok(())
}
