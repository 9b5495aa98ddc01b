//! A fleet that is busy for minutes, on real processes and with the default settings.

use std::time::{Duration, Instant};

use tiphys_sandbox::fleet::{Fleet, Replicas, Workload};
use tiphys_sandbox::{Argo, Result, wait_within};

use crate::support::{config_map, tiphys};

const APPLICATIONS: usize = 120;
const OBJECTS: usize = 200;

#[test]
#[ignore = "takes ten minutes, and needs --release"]
fn one_commit_to_large_applications_is_deployed_without_alarm() -> Result<()> {
    let argo = Argo::start()?;
    let fleet = Fleet::automated(&argo, &[APPLICATIONS])?;
    for folder in 0..APPLICATIONS {
        let maps =
            (1..OBJECTS).map(|it| format!("---\n{}", config_map(&format!("m-{folder}-{it}"), "")));
        (fleet.repo()).write(format!("{folder}/rest.yaml"), maps.collect::<String>())?;
    }
    let first = fleet.commit("first")?;
    let changes = argo.applications().watch()?;
    let replicas = Replicas::start(argo.controller(&tiphys()), Workload::StatefulSet, 3)?;
    let deploy = |fleet: &Fleet, revision: &str| {
        let (began, mut waiting) = (Instant::now(), fleet.applications());
        wait_within(
            Duration::from_secs(600),
            "the commit to be deployed",
            || {
                while let Some((_, app)) = changes.next(Duration::from_millis(100))? {
                    let [sync, health] = ["sync", "health"].map(|it| &app["status"][it]["status"]);
                    assert!(
                        sync != "Unknown" && health != "Unknown",
                        "{}",
                        app["status"]["conditions"]
                    );
                    if Argo::is_synced(&app) && app["status"]["sync"]["revision"] == revision {
                        waiting.retain(|name| app["metadata"]["name"] != **name);
                    }
                }
                Ok(waiting
                    .is_empty()
                    .then(|| println!("Deployed in {:.0?}", began.elapsed())))
            },
        )
    };
    deploy(&fleet, &first)?;

    let second = fleet.commit("second")?;
    (fleet.applications().iter()).try_for_each(|name| argo.request_refresh(name))?;
    deploy(&fleet, &second)?;
    for replica in replicas.iter() {
        let metrics = replica.get("/metrics")?.body;
        let counts = metrics.lines().filter(|it| {
            it.starts_with("tiphys_takeovers") || it.starts_with("tiphys_applications ")
        });
        println!("{}", counts.collect::<Vec<_>>().join("; "));
        assert!(
            !metrics.contains("tiphys_incidents_total{"),
            "{:?}",
            replica.complaints()
        );
    }
    Ok(())
}
