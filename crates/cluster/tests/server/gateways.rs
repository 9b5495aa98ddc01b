//! Gateways that end idle watches, or hold back their headers.

use futures::StreamExt;

use super::front::{Front, Verdict};
use super::*;

async fn gateway(
    place: &mut Place,
    on_watches: fn(String, Duration) -> Verdict,
    idle: Duration,
) -> Result<Front> {
    Front::gateway(place, move |head| match head.contains("watch=true") {
        true => on_watches(head, idle),
        false => Verdict::Pass(head),
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watch_that_is_cut_when_idle_resumes_and_tells_nobody() -> Result<()> {
    for on_watches in [Verdict::CutWhenIdle, Verdict::HoldHeaders] {
        let mut place = Place::new()?;
        place.add("Secret", "before", "web")?;
        let gateway = gateway(&mut place, on_watches, Duration::from_millis(1500)).await?;
        let cache = place.watch(&[]);
        assert_eq!(cache.names("web", &[]).await?, ["before"]);

        until(async || gateway.count("watch=true"), |count| *count >= 9).await;
        place.add("Secret", "after", "web")?;
        cache.until_names("web", &[], &["after", "before"]).await;
        until(async || cache.changes.lock().len(), |count| *count > 0).await;
        assert_eq!(
            *cache.changes.lock(),
            [root("web", place.key("Secret", "after"))]
        );
        assert_eq!(
            gateway.count("limit=") - gateway.count("fieldSelector="),
            3,
            "no second list"
        );
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watch_whose_headers_are_held_outlasts_the_request_time_out() -> Result<()> {
    let mut place = Place::new()?;
    place.limits.timeout = Duration::from_secs(4);
    let _gateway = gateway(&mut place, Verdict::HoldHeaders, PATIENCE).await?;
    let mut events = watch(
        &place.connect()?,
        Resource::secrets().within(&place.namespace),
    );
    while !matches!(events.next().await, Some(WatchEvent::ListEnded { .. })) {}
    let next = events.next().await;
    assert!(matches!(next, Some(WatchEvent::Watching)), "{next:?}");

    let idle =
        tokio::time::timeout(place.limits.timeout + Duration::from_secs(1), events.next()).await;
    assert!(idle.is_err(), "{idle:?}");
    place.add("Secret", "late", "")?;
    assert!(matches!(events.next().await, Some(WatchEvent::Upsert(_))));
    Ok(())
}
