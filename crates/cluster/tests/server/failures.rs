//! One failure stays small, and none reads as "empty".

use tiphys_object::Gvk;

use super::front::{Front, Verdict};
use super::*;

fn may_read(resources: &[&str]) -> Value {
    json!([
        {"apiGroups": [""], "resources": resources, "verbs": ["list", "watch"]},
        {"apiGroups": [""], "resources": ["*"], "verbs": ["get"]},
    ])
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forbidden_kind_fails_only_those_who_use_it_until_it_is_allowed() -> Result<()> {
    let mut place = Place::new()?;
    place.add("ConfigMap", "map", "web")?;
    place.add("Secret", "secret", "vault")?;
    place.secret.config.bearer_token = place
        .account("reader", may_read(&["configmaps", "services"]))?
        .as_str()
        .into();
    let (cache, target) = (place.watch(&[]), [place.key("Secret", "secret")]);

    let found = cache.live.live_objects("web", &[], &[]).await?;
    assert_eq!(
        (
            found.objects.len(),
            found.unlisted.len(),
            found.unlisted[0].covers(&target[0])
        ),
        (1, 1, true)
    );
    let error = cache.names("vault", &target).await.unwrap_err().to_string();
    assert!(
        error.starts_with(&format!(
            "failed to list Secret in namespace {}: secrets is forbidden",
            place.namespace
        )),
        "{error}"
    );

    place.account("reader", may_read(&["*"]))?;
    cache.until_names("vault", &target, &["secret"]).await;
    assert!(cache.changes.lock().contains(&Change::Availability));
    assert_eq!(cache.live.info().unlisted, []);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_claim_is_not_offered_for_pruning_while_stateful_sets_cannot_be_listed() -> Result<()> {
    const KIND: &str = "PersistentVolumeClaim";

    let mut place = Place::new()?;
    let mut claim = place.manifest("v1", KIND, "data-db-0", "web");
    claim["spec"] =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    place.cluster.api().create(&claim)?;
    place.secret.config.bearer_token = place.account("reader", may_read(&["*"]))?.as_str().into();
    let cache = place.watch(&[(
        "resource.inclusions",
        "[{kinds: [PersistentVolumeClaim, StatefulSet]}]",
    )]);

    let error = cache.names("web", &[]).await.unwrap_err().to_string();
    assert!(error.starts_with("failed to list StatefulSet"), "{error}");
    assert_eq!(
        cache.names("web", &[place.key(KIND, "data-db-0")]).await?,
        ["data-db-0"]
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_labelled_claim_is_not_offered_for_pruning_if_stateful_sets_are_not_watched() -> Result<()>
{
    const KIND: &str = "PersistentVolumeClaim";

    let place = Place::new()?;
    for name in ["data-db-0", "uploads"] {
        let mut claim = place.manifest("v1", KIND, name, "");
        claim["metadata"]["labels"] = json!({"app.kubernetes.io/instance": "web"});
        claim["spec"] = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        place.cluster.api().create(&claim)?;
    }
    for (kinds, offered) in [
        ("PersistentVolumeClaim", &["uploads"][..]),
        (
            "PersistentVolumeClaim, StatefulSet",
            &["data-db-0", "uploads"],
        ),
    ] {
        let cache = place.watch(&[
            ("resource.inclusions", &format!("[{{kinds: [{kinds}]}}]")),
            ("application.resourceTrackingMethod", "label"),
        ]);
        assert_eq!(cache.names("web", &[]).await?, offered);
        assert_eq!(
            cache.live.leaves_out(&place.key(KIND, "data-db-0")),
            offered.len() == 1
        );
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_is_starting_never_gives_a_catalog_without_its_custom_kinds() -> Result<()> {
    let options = tiphys_sandbox::ClusterOptions::default();
    let place = Place::on(Cluster::start_with(Cluster::shared()?.sandbox(), &options)?)?;
    place
        .cluster
        .api()
        .create(&widget_crd("early.test", &["v1"]))?;
    let (connection, widget) = (place.connect()?, Gvk::new("early.test/v1", "Widget"));
    let has_widgets = async || {
        let catalog = Catalog::discover(&connection, None).await;
        catalog.map(|catalog| catalog.resolve(&widget).is_ok())
    };
    until(has_widgets, |found| *found == Ok(true)).await?;

    let cluster = place.cluster.clone();
    let restart = tokio::task::spawn_blocking(move || cluster.process().restart());
    while !restart.is_finished() {
        assert_ne!(has_widgets().await, Ok(false));
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    restart.await??;
    assert!(until(has_widgets, Result::is_ok).await?);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn respect_rbac_drops_a_forbidden_kind_and_fetches_its_targets() -> Result<()> {
    let mut place = Place::new()?;
    place.add("Secret", "secret", "vault")?;
    place.secret.config.bearer_token = place
        .account("reader", may_read(&["configmaps", "services"]))?
        .as_str()
        .into();
    // RBAC allows Services, but something else in the way does not.
    let _gateway = Front::gateway(&mut place, |head| {
        if head.contains("/services") {
            Verdict::Refuse(403)
        } else {
            Verdict::Pass(head)
        }
    })
    .await?;

    for (mode, unlisted) in [("normal", vec![]), ("strict", vec!["Service"])] {
        let cache = place.watch(&[("resource.respectRBAC", mode)]);
        assert_eq!(
            cache
                .names("vault", &[place.key("Secret", "secret")])
                .await?,
            ["secret"]
        );
        assert_eq!(
            cache.names("vault", &[]).await?.len(),
            0,
            "what is not watched is never offered for pruning"
        );
        assert_eq!(
            cache
                .live
                .info()
                .unlisted
                .iter()
                .map(|gap| gap.kind.as_str())
                .collect::<Vec<_>>(),
            unlisted
        );
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kind_that_hangs_or_stops_half_way_holds_up_no_other() -> Result<()> {
    let mut place = Place::new()?;
    (
        place.limits.page_size,
        place.limits.concurrency,
        place.limits.timeout,
    ) = (1, 1, PATIENCE * 2);
    place.add("ConfigMap", "map", "web")?;
    place.add("Secret", "first", "vault")?;
    place.add("Secret", "second", "vault")?;
    let _gateway = Front::gateway(&mut place, |head| match head {
        _ if head.contains("/services") => Verdict::Hang,
        _ if head.contains("continue=") => Verdict::Refuse(500),
        head => Verdict::Pass(head),
    })
    .await?;
    let cache = place.watch(&[]);
    cache.until_names("web", &[], &["map"]).await;
    let found = cache.live.live_objects("vault", &[], &[]).await?;
    let mut gaps: Vec<_> = found
        .unlisted
        .iter()
        .map(|gap| (gap.kind.as_str(), gap.cause.is_some()))
        .collect();
    gaps.sort();
    assert_eq!(
        (found.objects.len(), gaps),
        (0, vec![("Secret", true), ("Service", false)])
    );
    assert!(
        cache
            .names("vault", &[place.key("Secret", "first")])
            .await
            .is_err()
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failing_aggregated_api_or_openapi_degrades_only_what_needs_it() -> Result<()> {
    let mut place = Place::new()?;
    let group = format!("{}.test", place.namespace);
    place.add("ConfigMap", "map", "web")?;
    place.cluster.api().create(&json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": format!("v1.{group}")},
        "spec": {
            "group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "insecureSkipTLSVerify": true,
            "service": {"namespace": place.namespace, "name": "absent"},
        },
    }))?;
    let _gateway = Front::gateway(&mut place, |head| {
        if head.contains("/openapi/") {
            Verdict::Refuse(503)
        } else {
            Verdict::Pass(head)
        }
    })
    .await?;
    let cache = place.watch(&[(
        "resource.inclusions",
        &format!(r#"[{{apiGroups: [""], kinds: [ConfigMap]}}, {{apiGroups: [{group}]}}]"#),
    )]);

    let (gvk, target) = (
        Gvk::new(&format!("{group}/v1"), "Thing"),
        [ObjectKey::new(&group, "Thing", &place.namespace, "t")],
    );
    let error = until(
        async || cache.names("things", &target).await,
        Result::is_err,
    )
    .await
    .unwrap_err();
    assert_eq!(
        error.to_string(),
        format!(
            "failed to discover API group {group}: the server is currently unable to handle the request"
        )
    );
    assert!(matches!(
        cache.live.resolve(&gvk).await,
        Err(ResolveError::Failed(_))
    ));
    assert_eq!(
        cache
            .live
            .schema(&gvk)
            .await
            .err()
            .and_then(|error| error.code()),
        Some(503)
    );
    assert_eq!(cache.names("web", &[]).await?, ["map"]);
    place
        .cluster
        .api()
        .objects("apiregistration.k8s.io/v1", "APIService", "")
        .delete(&format!("v1.{group}"))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_cluster_costs_one_probe_and_comes_back_without_a_list() -> Result<()> {
    let mut place = Place::new()?;
    let link = place.cluster.link()?;
    place.secret.server = link.url();
    place.add("Secret", "before", "web")?;
    let cache = place.watch(&[]);
    until(async || cache.count("Watch"), |count| *count == 3).await;

    link.cut();
    let lost = until(
        async || cache.names("web", &[]).await,
        |names| matches!(names, Err(LiveError::Unavailable(_))),
    )
    .await;
    assert!(
        lost.unwrap_err()
            .to_string()
            .starts_with(&format!("Get \"{}/version\": ", link.url()))
    );
    let writer = cache.live.writer(None, None);
    assert!(
        writer
            .get(&Gvk::new("v1", "Secret"), &place.namespace, "before")
            .await
            .is_err()
    );
    cache.requests.lock().clear();
    let requests = until(
        async || cache.requests.lock().clone(),
        |requests| requests.len() >= 3,
    )
    .await;
    assert!(
        requests.iter().all(|request| request == "Get  "),
        "{requests:?}"
    );
    assert_eq!(cache.live.info().objects, 1);

    place.add("Secret", "during", "web")?;
    link.restore();
    cache.until_names("web", &[], &["before", "during"]).await;
    assert_eq!(
        cache
            .changes_until(root("web", place.key("Secret", "during")))
            .await
            .len(),
        1
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_moment_of_401s_drops_nothing_even_under_respect_rbac() -> Result<()> {
    let mut place = Place::new()?;
    place.add("Secret", "secret", "web")?;
    let cache = place.watch(&[("resource.respectRBAC", "normal")]);
    cache.live.ready().await?;
    let valid = std::mem::replace(&mut place.secret.config.bearer_token, "revoked".into());
    assert!(cache.live.set_secret(&place.secret));
    let info = until(
        async || cache.live.info(),
        |info| info.outage.is_some() && info.unlisted.len() == 3,
    )
    .await;
    assert_eq!(
        (
            info.objects,
            cache
                .names("web", &[])
                .await
                .unwrap_err()
                .to_string()
                .as_str()
        ),
        (1, "Unauthorized")
    );

    place.secret.config.bearer_token = valid;
    assert!(cache.live.set_secret(&place.secret));
    cache.until_names("web", &[], &["secret"]).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unusable_secret_is_an_outage_until_it_is_mended() -> Result<()> {
    let mut place = Place::new()?;
    place.secret.config.tls.insecure = true;
    let cache = place.watch(&[]);
    assert!(
        cache
            .live
            .ready()
            .await
            .unwrap_err()
            .to_string()
            .starts_with("the cluster's connection settings are unusable")
    );
    place.secret.config.tls.insecure = false;
    assert!(cache.live.set_secret(&place.secret));
    cache.until_names("web", &[], &[]).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_sheds_sockets_or_restarts_loses_no_write_and_no_change() -> Result<()> {
    let options = tiphys_sandbox::ClusterOptions {
        flags: vec!["--goaway-chance=0.02".into()],
        ..Default::default()
    };
    let mut place = Place::on(Cluster::start_with(Cluster::shared()?.sandbox(), &options)?)?;
    let link = place.cluster.link()?;
    place.secret.server = link.url();
    let cache = place.watch(&[]);
    cache.live.ready().await?;

    let (writer, mut written) = (cache.live.writer(None, None), 0);
    while link.accepted_connections() < 6 {
        let maps: Vec<_> = (written..written + 20)
            .map(|index| place.manifest("v1", "ConfigMap", &format!("map-{index}"), "web"))
            .collect();
        let permit =
            tiphys_ownership::testing::permit().for_cluster(std::time::Instant::now() + PATIENCE);
        written +=
            futures::future::try_join_all(maps.iter().map(|map| writer.create(&permit, map)))
                .await?
                .len();
    }
    assert_eq!(cache.names("web", &[]).await?.len(), written);

    link.cut();
    place.cluster.process().restart()?;
    wait_until("the delete to land", || {
        place.objects("ConfigMap").delete("map-0").map(|()| true)
    })?;
    assert_eq!(cache.live.info().objects, written);
    link.restore();
    until(
        async || cache.names("web", &[]).await.map(|names| names.len()),
        |count| *count == Ok(written - 1),
    )
    .await?;
    Ok(())
}
