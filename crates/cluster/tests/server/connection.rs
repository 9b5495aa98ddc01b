//! Requests, watches and Permits on a link that misbehaves.

use std::time::Instant;

use futures::StreamExt;
use futures::stream::BoxStream;
use tiphys_ownership::{NotOwner, testing};

use super::front::{Front, Verdict};
use super::*;

/// The events up to one that starts like `last`, as short words.
async fn events_until(events: &mut BoxStream<'static, WatchEvent>, last: &str) -> Vec<String> {
    let name = |json: &[u8]| {
        serde_json::from_slice::<Value>(json)
            .unwrap()
            .key()
            .to_string()
            .rsplit('/')
            .next()
            .unwrap()
            .to_owned()
    };
    let mut seen: Vec<String> = Vec::new();
    while !seen.last().is_some_and(|word| word.starts_with(last)) {
        seen.push(
            match tokio::time::timeout(PATIENCE, events.next())
                .await
                .unwrap()
                .unwrap()
            {
                WatchEvent::ListStarted => "list".into(),
                WatchEvent::Listed(json) => name(&json),
                WatchEvent::ListEnded { .. } => "end".into(),
                WatchEvent::Watching => "watching".into(),
                WatchEvent::Upsert(json) => format!("+{}", name(&json)),
                WatchEvent::Delete(json) => format!("-{}", name(&json)),
                WatchEvent::Failed(_) => "failed".into(),
            },
        );
    }
    seen.dedup();
    seen
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_link_is_noticed_and_the_watch_resumes_without_a_list() -> Result<()> {
    let mut place = Place::new()?;
    let link = place.cluster.link()?;
    (place.secret.server, place.limits.ping) = (link.url(), Duration::from_secs(2));
    place.add("ConfigMap", "a", "")?;
    let mut events = watch(
        &place.connect()?,
        Resource::config_maps().within(&place.namespace),
    );
    events_until(&mut events, "watching").await;

    link.stall();
    place.add("ConfigMap", "b", "")?;
    place.objects("ConfigMap").delete("a")?;
    assert_eq!(events_until(&mut events, "failed").await, ["failed"]);
    link.restore();
    let mut seen = events_until(&mut events, "-a").await;
    seen.retain(|word| word != "failed" && word != "watching");
    assert_eq!(seen, ["+b", "-a"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_whose_token_expires_starts_again() -> Result<()> {
    let mut place = Place::new()?;
    place.limits.page_size = 2;
    for name in ["a", "b", "c"] {
        place.add("ConfigMap", name, "")?;
    }
    let fresh = Mutex::new(true);
    let expiring_once = move |head: String| match head.contains("continue=")
        && std::mem::take(&mut *fresh.lock())
    {
        true => Verdict::Refuse(410),
        false => Verdict::Pass(head),
    };
    let _gateway = Front::gateway(&mut place, expiring_once).await?;
    let mut events = watch(
        &place.connect()?,
        Resource::config_maps().within(&place.namespace),
    );
    assert_eq!(
        events_until(&mut events, "end").await,
        ["list", "a", "b", "failed", "list", "a", "b", "c", "end"]
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_compressed_list_comes_whole() -> Result<()> {
    let mut place = Place::new()?;
    let link = place.cluster.link()?;
    place.secret.server = link.url();
    let mut map = place.manifest("v1", "ConfigMap", "big", "");
    map["data"] = json!({"text": "\"}]\\".repeat(100_000)});
    place.cluster.api().create(&map)?;
    let listed = place
        .connect()?
        .list(&Resource::config_maps().within(&place.namespace))
        .await?;
    let object: Value = serde_json::from_slice(&listed.objects[0])?;
    assert_eq!(
        (object.kind(), &object["data"]),
        ("ConfigMap", &map["data"])
    );
    assert!(link.bytes_forwarded() < 50_000);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn hundreds_of_watches_share_a_few_sockets_and_leave_room_for_requests() -> Result<()> {
    let mut place = Place::new()?;
    let link = place.cluster.link()?;
    place.secret.server = link.url();
    let connection = place.connect()?;
    let mut watches: Vec<_> = (0..200)
        .map(|_| watch(&connection, Resource::pods().within(&place.namespace)))
        .collect();
    futures::future::join_all(
        watches
            .iter_mut()
            .map(|events| events_until(events, "watching")),
    )
    .await;
    connection.version().await?;
    // A loaded machine can cost one socket its time-out.
    let sockets = link.accepted_connections();
    assert!((3..=4).contains(&sockets), "{sockets}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_allows_few_streams_gets_more_sockets() -> Result<()> {
    let options = tiphys_sandbox::ClusterOptions {
        flags: vec!["--http2-max-streams-per-connection=32".into()],
        ..Default::default()
    };
    let place = Place::on(Cluster::start_with(
        &tiphys_sandbox::Sandbox::new()?,
        &options,
    )?)?;
    let connection = place.connect()?;
    let collection = || Resource::config_maps().within(&place.namespace);
    let mut watches = Vec::from_iter((0..80).map(|_| watch(&connection, collection())));
    futures::future::join_all(watches.iter_mut().map(|it| events_until(it, "watching"))).await;
    place.add("ConfigMap", "new", "")?;
    let heard = futures::future::join_all(watches.iter_mut().map(|it| events_until(it, "+"))).await;
    assert_eq!(heard, vec![["+new"]; 80]);
    connection.version().await?;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_throttled_read_or_hub_write_is_sent_again() -> Result<()> {
    let mut place = Place::new()?;
    let seen = Mutex::new(std::collections::HashSet::new());
    let busy_at_first = move |head: String| {
        if seen.lock().insert(head.clone()) {
            Verdict::Refuse(429)
        } else {
            Verdict::Pass(head)
        }
    };
    let gateway = Front::gateway(&mut place, busy_at_first).await?;
    let connection = place.connect()?;
    connection.version().await?;
    let (maps, map) = (
        Resource::config_maps().within(&place.namespace),
        place.manifest("v1", "ConfigMap", "a", ""),
    );
    HubWriter::new(connection)
        .create(&testing::permit(), &maps, &map)
        .await?;
    assert_eq!((gateway.count("GET "), gateway.count("POST ")), (2, 2));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_goes_ahead_of_queued_reads_under_the_name_of_stock() -> Result<()> {
    let mut place = Place::new()?;
    (place.limits.qps, place.limits.burst) = (1.0, 1);
    let connection = place.connect()?;
    let reads = futures::future::join_all((0..1000).map(|_| connection.version()));
    let (maps, mut map) = (
        Resource::config_maps().within(&place.namespace),
        place.manifest("v1", "ConfigMap", "a", ""),
    );
    map["data"] = json!({"a": "b"});
    let (writer, permit) = (HubWriter::new(connection.clone()), testing::permit());
    let stored: Value = tokio::select! {
        biased;
        _ = reads => panic!("the write waited for the reads"),
        stored = writer.create(&permit, &maps, &map) => serde_json::from_slice(&stored?)?,
    };
    assert_eq!(
        stored["metadata"]["managedFields"][0]["manager"],
        "argocd-application-controller"
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_permit_is_checked_after_the_wait_for_a_socket_and_its_lapse_ends_a_write() -> Result<()>
{
    let mut place = Place::new()?;
    let link = place.cluster.link()?;
    place.secret.server = link.url();
    let writer = HubWriter::new(place.connect()?);
    let (maps, map) = (
        Resource::config_maps().within(&place.namespace),
        place.manifest("v1", "ConfigMap", "a", ""),
    );

    link.stall();
    let permit = testing::permit();
    let (written, ()) = tokio::join!(writer.create(&permit, &maps, &map), async {
        until(async || link.accepted_connections(), |count| *count == 1).await;
        testing::revoke(&permit);
        link.restore();
    });
    assert_eq!(
        (written, place.objects("ConfigMap").find("a")?),
        (Err(NotOwner::Revoked.into()), None)
    );

    link.stall();
    let lapsing = testing::permit_until(Instant::now() + Duration::from_millis(200));
    assert_eq!(
        writer.create(&lapsing, &maps, &map).await,
        Err(NotOwner::LeaseExpired.into())
    );
    Ok(())
}
