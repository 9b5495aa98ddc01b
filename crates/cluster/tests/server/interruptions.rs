//! Writes that meet a handoff, or are cut short.

use tiphys_ownership::{NotOwner, testing};

use super::front::{Front, Verdict};
use super::writer::{REPLACE, permit};
use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_handoff_does_not_wait_for_requests_that_are_queued_for_the_rate_limit() -> Result<()> {
    let mut place = Place::new()?;
    (place.limits.qps, place.limits.burst) = (0.02, 30);
    place.limits.concurrency = 100;
    let (cache, permit) = (place.watch(&[]), permit());
    cache.live.ready().await?;
    let writer = (cache.live.writer(None, None)).queueing_under(permit.permit());
    testing::drain(permit.permit());

    let maps = (0..31).map(|it| place.manifest("v1", "ConfigMap", &format!("m{it}"), "web"));
    let maps = Vec::from_iter(maps);
    let creating = futures::future::join_all(maps.iter().map(|it| writer.create(&permit, it)));
    let refusals = Vec::from_iter(creating.await.into_iter().filter_map(Result::err));
    assert_eq!(refusals, [Error::NotOwner(NotOwner::HandingOff)]);
    assert_eq!(place.objects("ConfigMap").list()?.len(), 30);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handoff_does_not_come_between_a_forced_delete_and_its_create() -> Result<()> {
    let mut place = Place::new()?;
    (place.limits.qps, place.limits.burst) = (0.5, 10);
    let (old, cache) = (place.add("ConfigMap", "a", "web")?, place.watch(&[]));
    cache.live.ready().await?;
    // These leave the delete the last write of the burst.
    for number in 0..9 {
        let map = place.manifest("v1", "ConfigMap", &format!("m{number}"), "web");
        let writer = cache.live.writer(None, None);
        writer.create(&permit(), &map).await?;
    }
    let permit = permit();
    let writer = (cache.live.writer(None, None)).queueing_under(permit.permit());
    testing::drain(permit.permit());

    let map = place.manifest("v1", "ConfigMap", "a", "web");
    let options = ApplyOptions {
        force: true,
        ..REPLACE
    };
    writer.apply(&permit, &map, &options).await?;
    assert_ne!(place.objects("ConfigMap").get("a")?.uid(), old.uid());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forced_delete_that_is_cut_short_still_has_an_outcome() -> Result<()> {
    let mut place = Place::new()?;
    let is_sent = Arc::new(tokio::sync::Notify::new());
    let sent = is_sent.clone();
    let hang = move |head: String| {
        if head.starts_with("DELETE") {
            sent.notify_one();
            return Verdict::Hang;
        }
        Verdict::Pass(head)
    };
    let _gateway = Front::gateway(&mut place, hang).await?;
    let (map, cache) = (place.add("ConfigMap", "a", "web")?, place.watch(&[]));
    cache.live.ready().await?;
    let heard = Arc::<Mutex<Vec<_>>>::default();
    let told = heard.clone();
    let writer = (cache.live.writer(None, None)).witnessed_by(Arc::new(move |_, progress| {
        (told.lock()).push(matches!(progress, tiphys_cluster::Replacing::CutShort));
    }));

    let (permit, force) = (permit(), true);
    let options = ApplyOptions { force, ..REPLACE };
    tokio::select! {
        _ = writer.apply(&permit, &map, &options) => panic!("the delete was answered"),
        () = is_sent.notified() => {}
    }
    assert_eq!(*heard.lock(), [false, true]);
    Ok(())
}
