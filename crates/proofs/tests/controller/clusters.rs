//! A cluster that is sick in one way, and otherwise works.

use serde_json::json;
use tiphys_argocd::names::annotation;
use tiphys_object::ObjectKey;

use tiphys_proofs::controller::judge::{Violation, phase};
use tiphys_proofs::controller::manifests::{Policy, application, config_map, hook};
use tiphys_proofs::controller::setup::{Setup, Trouble, seconds};
use tiphys_proofs::controller::simulation::{Simulation, run};

type Result = std::result::Result<(), Violation>;

fn map(app: &str, name: &str) -> ObjectKey {
    ObjectKey::new("", "ConfigMap", app, name)
}

fn exists(simulation: &Simulation, key: &ObjectKey) -> bool {
    simulation.world.state().clusters[0]
        .objects
        .contains_key(key)
}

#[test]
fn a_hard_refresh_finds_what_the_watches_do_not_tell() -> Result {
    let told = run(Setup::default(), async |simulation| {
        simulation.commit([("web", vec![config_map("a", "")])]);
        simulation.create(application("web", 0, Policy::Automated));
        simulation.settle(seconds(30)).await?;
        simulation.pass(seconds(5)).await?;

        simulation.suffer(Trouble::WatchesSilent(0), seconds(100));
        let (key, now) = (map("web", "a"), simulation.world.now());
        simulation.world.state().clusters[0].delete(&key, now);
        for (refresh, is_healed) in [("normal", false), ("hard", true)] {
            let annotations = json!({(annotation::REFRESH): refresh});
            simulation.edit("web", json!({"metadata": {"annotations": annotations}}));
            simulation.pass(seconds(10)).await?;
            assert_eq!(exists(simulation, &key), is_healed, "{refresh}");
        }
        Ok(())
    });
    told.map(drop)
}

#[test]
fn an_api_with_no_backend_holds_up_only_the_prunes_of_a_chart() -> Result {
    const NAMES: [&str; 3] = ["plain", "chart", "deleted"];

    let told = run(Setup::default(), async |simulation| {
        let both = || vec![config_map("kept", ""), config_map("extra", "")];
        simulation.commit(NAMES.map(|name| (name, both())));
        simulation.suffer(Trouble::ApiDown(0), seconds(300));
        for name in NAMES {
            simulation.create(application(name, 0, Policy::Automated));
        }
        simulation.pass(seconds(30)).await?;
        let extras = |it: &Simulation| NAMES.map(|name| exists(it, &map(name, "extra")));
        assert_eq!(extras(simulation), [true; 3]);

        simulation.commit(["plain", "chart"].map(|name| (name, vec![config_map("kept", "")])));
        simulation.delete("deleted");
        NAMES[..2].iter().for_each(|name| simulation.refresh(name));
        simulation.pass(seconds(30)).await?;
        assert_eq!(extras(simulation), [false, true, false]);
        assert!(simulation.application("deleted").is_null());
        simulation.settle(seconds(200)).await.map(drop)
    });
    told.map(drop)
}

#[test]
fn a_hook_whose_create_gets_no_reply_runs_once() -> Result {
    let tally = run(Setup::default(), async |simulation| {
        simulation.commit([("web", vec![hook("migrate", "PreSync"), config_map("a", "")])]);
        simulation.suffer(Trouble::CreatesUnanswered(0), seconds(100));
        simulation.create(application("web", 0, Policy::Automated));
        simulation.pass(seconds(60)).await?;
        assert_eq!(phase(&simulation.application("web")), "Succeeded");
        Ok(())
    })?;
    assert_eq!(tally.hooks, 1);
    Ok(())
}

#[test]
fn a_sync_that_fails_for_ever_with_no_back_off_slows_down() -> Result {
    let tally = run(Setup::default(), async |simulation| {
        let unserved =
            json!({"apiVersion": "a.example/v1", "kind": "Cog", "metadata": {"name": "a"}});
        simulation.commit([("web", vec![unserved])]);
        let mut app = application("web", 0, Policy::Manual);
        app["operation"] =
            json!({"sync": {}, "retry": {"limit": -1, "backoff": {"duration": "0"}}});
        simulation.create(app);
        simulation.pass(seconds(600)).await?;
        let retries =
            simulation.application("web")["status"]["operationState"]["retryCount"].take();
        assert!(
            (55..80).contains(&retries.as_i64().unwrap_or(0)),
            "{retries}"
        );
        Ok(())
    })?;
    assert!(tally.application_writes < 250, "{tally:?}");
    Ok(())
}
